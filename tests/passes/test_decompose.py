"""Decompositions: each says what its op's numpy code does, and takes a user's op everywhere."""

import numpy as np
import pytest
from op_examples import EXAMPLES, argument, build, random_inputs, with_other_dtypes
from shape_support import results_of
from test_onnx_export import check_export

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.dialects.definition import OpDef, Operand
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.verify import verify
from xrelay.formats.onnx.writer import to_onnx
from xrelay.passes.decompose import Decompose

DECOMPOSED = [key for key, (op, example) in EXAMPLES.items() if op.decompose and not example.error]


def tensor_ops(module):
    return [op for op in module.walk() if isinstance(op, TensorOp)]


def decomposed(module):
    copy = module.clone()
    Decompose().run(copy)
    verify(copy)
    return copy


def assert_agree(whole, parts, inputs):
    try:
        expected = results_of(whole, *inputs)
    except xrelay.Error:
        return False
    for found, wanted in zip(results_of(parts, *inputs), expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if found.dtype.kind == "f":
            tolerance = max(20 * np.finfo(found.dtype).eps, 1e-12)
            np.testing.assert_allclose(found, wanted, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(found, wanted)
    return True


@pytest.mark.parametrize("key", DECOMPOSED)
def test_a_decomposition_agrees_with_its_op(key):
    (definition, example), rng = EXAMPLES[key], np.random.default_rng(0)
    variants = with_other_dtypes(definition, example, ["f16", "f64", "u8", "bool"])
    for index, (variant, whole) in enumerate([(example, build(definition, example)), *variants]):
        parts, main = decomposed(whole), functions.get_function(whole)
        assert [op.name for op in tensor_ops(parts) if op.definition.decompose] == []
        assert functions.get_function(parts).function_type == main.function_type
        symbols = functions.parameter_symbols(main)
        choices = [[size] * len(symbols) for size in ((4,) if index else (0, 1, 4))]
        choices += rng.choice([0, 1, 2, 5], (0 if index else 4, len(symbols))).tolist()
        inputs = [random_inputs(whole, variant, dict(zip(symbols, c)), rng) for c in choices]
        assert sum(assert_agree(whole, parts, each) for each in inputs)
    for name in definition.runtime:
        sizes = dict.fromkeys(symbols, 4)
        if (supplier := argument(definition, example, name, sizes)) is not None:
            whole = build(definition, example, [name])
            inputs = [*random_inputs(whole, example, sizes, rng)[:-1], supplier]
            assert assert_agree(whole, decomposed(whole), inputs)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


X = np.random.default_rng(0).uniform(-4, 4, (2, 3, 4, 2)).astype(np.float32)
V = np.float32([1, 2, 3])
C = V[:, None, None]


def squares_of(*offsets):
    """The sum of the squares in the channels of X at these offsets."""
    return np.einsum("ij,njhw->nihw", sum(np.eye(3, k=offset) for offset in offsets), X * X)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda x: relay.nn.silu(x), X / (1 + np.exp(-X))),
        (lambda x: relay.nn.hard_sigmoid(x, 0.2), np.clip(X / 5 + 0.5, 0, 1)),
        (lambda x: relay.nn.hard_swish(x), X * np.clip(X + 3, 0, 6) / 6),
        (lambda x: relay.nn.layer_norm(x, V, -V, axis=1), standardized(X, 1) * C - C),
        (lambda x: relay.nn.instance_norm(x, V, V, center=False), standardized(X, (2, 3)) * C),
        (lambda x: relay.nn.batch_norm(x, V, V, -V, V, scale=False)[0], (X + C) / C**0.5 + C),
        (lambda x: relay.variance(x, axis=(1, 3), unbiased=True), X.var((1, 3), ddof=1)),
        (lambda x: relay.nn.global_avg_pool2d(x), X.mean((2, 3), keepdims=True)),
        (lambda x: relay.nn.global_max_pool2d(x, "NHWC"), X.max((1, 2), keepdims=True)),
        (lambda x: relay.nn.lrn(x, 2, alpha=1), X / (2 + squares_of(0, -1) / 2) ** 0.75),
        (lambda x: relay.nn.lrn(x, 3, alpha=3, beta=0.6), X / (2 + squares_of(-1, 0, 1)) ** 0.6),
        (
            lambda x: relay.nn.lrn(x, 2, bias=-1, alpha=2, beta=-2, lean_forward=True),
            X * (squares_of(0, 1) - 1) ** 2,
        ),
        (lambda x: relay.nn.dropout(x)[1], np.ones_like(X)),
        (lambda x: relay.full_like(x, np.int8(7)) + relay.zeros_like(x), np.full_like(X, 7)),
        (lambda x: relay.collapse_sum_like(x, C), X.sum((0, 2, 3))[:, None, None]),
        (lambda x: relay.slice_like(x, np.ones((1, 2))), X[:1, :2]),
        (
            lambda x: relay.layout_transform(x, "NCHW", "NHCW2h"),
            X.reshape(2, 3, 2, 2, 2).transpose(0, 2, 1, 4, 3),
        ),
    ],
)
def test_ops_that_have_no_numpy_code(program, expected):
    module = relay.trace(program, x=relay.tensor(("n", 3, 4, 2)))
    np.testing.assert_allclose(xrelay.interpret(module, X), expected, 1e-4, 1e-4)


def test_a_users_op_needs_only_a_decomposition(own_ops):
    class Center(OpDef, name="my.center"):
        def decompose(self, relay, data):
            mean = relay.sum(data, axis=0) / data.shape[0]
            return data - mean, mean

    class Layer(OpDef, name="my.layer"):
        operands = (Operand("data", FLOAT), Operand("weight"))

        def decompose(self, relay, data, weight):
            hidden = relay.nn.silu(relay.my.center(data)[0] @ weight)
            return relay.nn.softmax(hidden @ relay.transpose(weight))

    module = relay.trace(
        lambda x, w: relay.my.layer(x, w), x=relay.tensor(("n", 3)), w=relay.tensor((3, "k"))
    )
    x, w = X[0, :, :, 0].T, X[1, :, :, 0] / 4
    hidden = (x - x.mean(0)) @ w
    powers = np.exp(hidden / (1 + np.exp(-hidden)) @ w.T)
    expected = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(xrelay.interpret(module, x, w), expected, 1e-4)
    for target in ("native", "onnxruntime"):
        exe = xrelay.compile(module, [target])
        assert exe.kernels and not exe.report.fallbacks
        assert [short_name(op) for op in tensor_ops(exe.module)] == ["my.layer"]
        np.testing.assert_allclose(exe(x, w), expected, 1e-4)
    check_export(module, [x, w])


def test_a_part_may_have_a_shape_that_the_data_decides(own_ops):
    class Places(OpDef, name="my.places"):
        def decompose(self, relay, data):
            found = relay.argwhere(data > 0)
            return found + relay.ones(found.shape, found.dtype)

    module = relay.trace(lambda x: relay.my.places(x), x=relay.tensor(("n",)))
    x = np.float32([1, -1, 2])
    for each in (module, decomposed(module)):
        assert xrelay.compile(each)(x).tolist() == [[1], [3]]
        check_export(each, [x])


def test_messages_name_the_users_op(own_ops):
    class Halve(OpDef, name="my.halve"):
        def compute(self, data):
            return data / 2

        def infer(self, rules, data):
            return data

    class Outer(OpDef, name="my.outer"):
        def decompose(self, relay, data):
            return relay.my.halve(relay.exp(data))

    class Ratio(OpDef, name="my.ratio"):
        def decompose(self, relay, data):
            return 6 / data

    with pytest.raises(xrelay.Error, match=r"my\.outer at .*exp: operand 'data' must be a float"):
        relay.trace(lambda x: relay.my.outer(x), x=relay.tensor((2,), "int32"))
    module = relay.trace(lambda x: relay.my.outer(x), x=relay.tensor((2,)))
    assert "native has no my.halve, which my.outer needs" in str(xrelay.compile(module).report)
    with pytest.raises(xrelay.Error, match=r"my\.outer at .*ONNX has no my\.halve"):
        to_onnx(module)
    exe = xrelay.compile(relay.trace(lambda x: relay.my.ratio(x), x=relay.tensor((2,), "int32")))
    assert not exe.report.fallbacks
    with pytest.raises(xrelay.Error, match=r"my\.ratio at .*division by zero"):
        exe(np.int32([1, 0]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda relay, x: relay.my.bad(x), "cannot be a part of itself"),
        (lambda relay, x: x if x > 0 else -x, "cannot read a tensor's elements"),
        (lambda relay, x: relay.tanhh(x), "did you mean 'tanh'"),
        (lambda relay, x: relay.sum(x), r"its decomposition gives .*, but its rule"),
        (lambda relay, x: None, "cannot use None as a tensor"),
    ],
)
def test_a_faulty_decomposition_is_a_clear_error(own_ops, body, message):
    class Bad(OpDef, name="my.bad"):
        def infer(self, rules, data):
            return data

        decompose = staticmethod(body)

    module = relay.trace(lambda x: relay.my.bad(x), x=relay.tensor((2,)))
    for use in (lambda m: xrelay.interpret(m, V[:2]), xrelay.compile, to_onnx, decomposed):
        with pytest.raises(xrelay.Error, match=rf"my\.bad at .*{message}"):
            use(module)


def test_native_checks_what_the_parts_need_and_the_rule_forgot(own_ops):
    class Loose(OpDef, name="my.loose"):
        operands = (Operand("a"), Operand("b"))

        def infer(self, rules, a, b):
            return a

        def decompose(self, relay, a, b):
            return a + b

    types = {"a": relay.tensor(("n",)), "b": relay.tensor(("m",))}
    exe = xrelay.compile(relay.trace(lambda a, b: relay.my.loose(a, b), **types))
    assert not exe.report.fallbacks and exe(V, V).tolist() == [2, 4, 6]
    with pytest.raises(xrelay.Error, match=r"my\.loose at .*the shapes broadcast"):
        exe(V, V[:2])


def test_numpy_code_that_takes_more_sizes_than_the_parts_stays_on_numpy(own_ops):
    class Lenient(OpDef, name="my.lenient"):
        operands = (Operand("a"), Operand("b"))

        def infer(self, rules, a, b):
            return a

        def compute(self, a, b):
            return a + np.resize(b, a.shape)

        def decompose(self, relay, a, b):
            return a + b

    types = {"a": relay.tensor(("n",)), "b": relay.tensor(("m",))}
    exe = xrelay.compile(relay.trace(lambda a, b: relay.my.lenient(a, b), **types))
    assert "needs that the shapes broadcast" in exe.report.fallbacks[0].reason
    assert exe(V, V[:2]).tolist() == [2, 4, 4]


def test_a_subclass_with_other_numpy_code_does_not_inherit_the_decomposition(own_ops):
    from xrelay.dialects.ops.elementwise import Relu

    class Relu6(Relu, name="my.relu6"):
        def compute(self, data):
            return data.clip(0, 6)

    module = relay.trace(lambda x: relay.my.relu6(x), x=relay.tensor((1,)))
    assert xrelay.compile(module)(np.float32([9])) == [6]


def test_with_a_target_only_what_it_then_takes_is_decomposed():
    def program(x):
        return relay.nn.gelu(relay.nn.silu(relay.nn.relu(x)))

    module = relay.trace(program, x=relay.tensor((2,)))
    target = xrelay.Target("npu", ["nn.relu", "maximum", "multiply", "sigmoid"])
    xrelay.apply(module, "decompose", targets=[target])
    assert list(map(short_name, tensor_ops(module))) == [
        "nn.relu",
        "sigmoid",
        "multiply",
        "nn.gelu",
    ]
