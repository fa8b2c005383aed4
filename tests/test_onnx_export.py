"""ONNX export: it passes the checker, and onnxruntime and our own reader agree with the source."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as failures
from op_examples import EXAMPLES, argument, build, random_inputs

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.dialects.dtypes import FLOAT, dtype_name
from xrelay.formats.onnx.writer import to_onnx, write_onnx
from xrelay.patterns import parse_pattern
from xrelay.runtime.samples import sample_inputs

CASES = Path(__file__).parent / "cases"
VALID = [key for key, (_, example) in EXAMPLES.items() if not example.error]
FAILURES = (
    failures.Fail,
    failures.InvalidArgument,
    failures.NotImplemented,
    failures.RuntimeException,
)
NO_RUNTIME_FORM = {"argmax", "argmin", "contrib_reverse_reshape"}
"""ONNX cannot take their attributes from an input."""


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def run(engine, inputs):
    return engine.run(None, {each.name: array for each, array in zip(engine.get_inputs(), inputs)})


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def assert_same(found, expected, values=True):
    for a, b in zip(listed(found), listed(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if values and dtype_name(b.dtype) in FLOAT:
            tolerance = 1e-4 if b.dtype.itemsize > 2 else 2e-2
            np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)
        elif values:
            np.testing.assert_array_equal(a, b)


def check_export(module, inputs):
    model = to_onnx(module)
    onnx.checker.check_model(model, full_check=True)
    expected = xrelay.interpret(module, *inputs)
    assert_same(run(session(model), inputs), expected)
    assert_same(xrelay.interpret(xrelay.load(model), *inputs), expected)
    return model


def declined(error):
    """onnxruntime may lack a kernel or a case of one, but must not find the model at fault."""
    assert re.search("NOT_IMPLEMENTED|support|locale|Pad reflect", str(error), re.I), error


def check_example(key, supplied):
    definition, example = EXAMPLES[key]
    module = build(definition, example, supplied)
    model = to_onnx(module)
    onnx.checker.check_model(model, full_check=True)
    again, main = xrelay.load(model), functions.get_function(module)
    types = (*main.function_type.inputs, *main.function_type.outputs)
    try:
        passable = all(hasattr(np, each.dtype) or each.dtype == "string" for each in types)
        engine = session(model) if passable else None
    except FAILURES as error:
        engine = declined(error)
    rng, ran = np.random.default_rng(0), 0
    while ran < 3:
        sizes = {n: int(rng.choice([1, 2, 3, 4, 6])) for n in functions.parameter_symbols(main)}
        inputs = random_inputs(module, example, sizes, rng)
        inputs[len(inputs) - len(supplied) :] = [
            argument(definition, example, name, sizes) for name in supplied
        ]
        try:
            expected = xrelay.interpret(module, *inputs)
        except xrelay.Error:
            ran += 1 / 50
            continue
        ran += 1
        assert_same(xrelay.interpret(again, *inputs), expected, not definition.stateful)
        if not all(each.size for each in listed(expected)):
            continue  # onnxruntime refuses some empty results
        try:
            found = run(engine, inputs) if engine else None
        except FAILURES as error:
            found = declined(error)
        if found is not None:
            assert_same(found, expected, not definition.stateful)


@pytest.mark.parametrize("key", VALID)
def test_example(key):
    check_example(key, ())


@pytest.mark.parametrize("key", [key for key in VALID if EXAMPLES[key][0].runtime])
def test_example_with_attributes_given_at_run_time(key):
    definition, example = EXAMPLES[key]
    supplied = [name for name in definition.runtime if example.attributes.get(name) is not None]
    attributes = example.attributes
    if (
        definition.name in NO_RUNTIME_FORM
        or attributes.get("exclude")
        or (definition.name == "reshape" and attributes.get("reverse"))
    ):
        with pytest.raises(xrelay.Error, match="before the program runs"):
            check_example(key, supplied)
    elif min(attributes.get("newshape") or (0,)) >= -1:
        check_example(key, supplied)


@pytest.mark.parametrize("path", sorted(CASES.glob("*.onnxtxt")), ids=lambda path: path.stem)
def test_cases_with_every_fused_group_as_a_function(path):
    module = xrelay.load(path)
    inputs, _ = sample_inputs(module)
    xrelay.apply(module, "simplify,fuse-ops")
    check_export(module, list(inputs.values()))


def layers(x):
    weight = np.linspace(-1, 1, 400, dtype=np.float32).reshape(20, 20)
    return relay.tanh(relay.nn.relu(x @ weight + weight[0])) @ weight


def test_regions_and_composites_are_functions_that_share_initializers():
    module = relay.trace(layers, x=relay.tensor(("n", 20)))
    patterns = {"linear": parse_pattern("nn.relu(nn.matmul(x, const) + const)")}
    xrelay.partition(module, [xrelay.Target("npu", ops=["nn.matmul"], patterns=patterns)])
    model = check_export(module, [np.ones((3, 20), np.float32)])
    marks = [entry.value for each in model.functions for entry in each.metadata_props]
    assert marks == ["npu.linear", "npu", "npu"]
    assert [list(each.dims) for each in model.graph.initializer] == [[20, 20]]


def test_a_dim_that_no_input_of_a_region_shows_becomes_an_input():
    def program(x):
        total = relay.sum(x)
        return relay.broadcast_to(total, (2 * x.shape[0],))

    module = relay.trace(program, x=relay.tensor(("n",)))
    xrelay.partition(module, [xrelay.Target("npu", ops=["broadcast_to"])])
    check_export(module, [np.ones(3, np.float32)])
    _, region = functions.functions(module)
    engine = session(to_onnx(module, region.sym_name.data))
    assert engine.get_inputs()[-1].name == "n"
    assert_same(run(engine, [np.array(5, np.float32), np.array(2)]), np.full(4, 5, np.float32))


def test_outputs_that_are_inputs_constants_or_repeats():
    module = relay.trace(lambda x: (x, *[-x] * 2, np.ones(99)), **{"t": relay.tensor((2,))})
    check_export(module, [np.ones(2, np.float32)])


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_and_data_dependent_dims(sign):
    def program(x):
        found = relay.if_(
            relay.sum(x) > 0, lambda: relay.argwhere(x > 1), lambda: relay.argwhere(x)
        )
        return relay.arange(stop=found.shape[0] // 2 + 1)

    check_export(relay.trace(program, x=relay.tensor(("n",))), [sign * np.float32([0, 1, 2, 3, 1])])


@pytest.mark.parametrize("rounds", [0, 3])
def test_tail_recursion_is_a_loop(tmp_path, rounds):
    path = tmp_path / "loop.mlir"
    path.write_text("""
    !i = !relay.tensor<[], i64>
    !v = !relay.tensor<[n], f32>
    func.func @main(%k: !i, %x: !v) -> !v {
      %y = relay.call @loop(%k, %x) : !v
      func.return %y : !v
    }
    func.func private @loop(%k: !i, %x: !v) -> !v {
      %one = relay.constant 1 : !i
      %done = relay.less(%k, %one)
      %y = relay.if(%done) do {
        %last = relay.negative(%x)
        relay.yield(%last)
      } else {
        %next = relay.subtract(%k, %one)
        %twice = relay.add(%x, %x)
        %rest = relay.call @loop(%next, %twice) : !v
        relay.yield(%rest)
      }
      func.return %y : !v
    }""")
    model = check_export(xrelay.load(path), [np.array(rounds), np.float32([1, 2])])
    assert "Loop" in [node.op_type for node in model.functions[0].node]


def test_a_refusal_lists_the_ops_and_writes_nothing(tmp_path):
    with pytest.raises(xrelay.Error, match=r"cannot export these ops to ONNX: .*ref"):
        xrelay.save(xrelay.load(CASES / "ref-write-in-one-branch.rly"), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_external_data(tmp_path):
    module, x = relay.trace(layers, x=relay.tensor(("n", 20))), np.ones((3, 20), np.float32)
    xrelay.apply(module, "fuse-ops")
    write_onnx(module, path := tmp_path / "a.onnx", external_data=True)
    assert (tmp_path / "a.onnx.data").stat().st_size == 1600
    onnx.checker.check_model(path, full_check=True)
    assert_same(run(session(path), [x]), xrelay.interpret(module, x))
    assert_same(xrelay.interpret(xrelay.load(path), x), xrelay.interpret(module, x))


@pytest.mark.parametrize("length", [1, 2, 5])
def test_reflections_and_backward_slices_of_a_short_axis(length):
    def program(x, end):
        return relay.nn.pad(x, ((4, 1),), pad_mode="reflect"), relay.strided_slice(
            x, [0], end, [-1]
        )

    module = relay.trace(program, x=relay.tensor(("n",)), end=relay.tensor((1,), "int64"))
    check_export(module, [np.arange(length, dtype=np.float32), np.array([2**63 - 1])])


@pytest.mark.parametrize(
    "program",
    [
        lambda x: relay.nn.avg_pool2d(x, pool_size=2, padding=1, layout="NHWC"),
        lambda x: relay.nn.avg_pool2d(x, pool_size=2, auto_pad="same_lower", layout="CNWH"),
        lambda x: relay.nn.conv2d(x, x, padding=1, data_layout="NHWC", kernel_layout="OHWI"),
        lambda x: relay.sum(relay.transpose(relay.transpose(x, (1, 0, 2, 3))), axis=1),
        lambda x: x + relay.arange(2, 12, 2.5, dtype="int32"),
    ],
)
def test_integers_that_are_padded_after_a_transpose_or_counted_by_a_float(program):
    x = np.arange(96, dtype=np.int32).reshape(3, 2, 4, 4)
    check_export(relay.trace(program, x=relay.tensor(x.shape, x.dtype)), [x])
