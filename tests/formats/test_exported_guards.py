"""An exported model fails wherever its module does."""

from itertools import islice

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_support import assert_same, model
from op_examples import EXAMPLES, build

import xrelay
from xrelay import relay
from xrelay.dialects import dims, functions
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.dialects.ir.shape_rules import holds
from xrelay.formats.onnx.writer import export, to_onnx

LEVELS = onnxruntime.GraphOptimizationLevel
REFUSALS = (xrelay.Error, *(getattr(onnxruntime.capi.onnxruntime_pybind11_state, name)
            for name in ("Fail", "InvalidArgument", "RuntimeException")))  # fmt: skip


def engines(module):
    """The export on onnxruntime, without and with its optimisations, and loaded again."""
    onnx.checker.check_model(exported := to_onnx(module), full_check=True)
    names = [each.name for each in exported.graph.input]
    for level in (LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = level
        session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
        yield lambda *args, session=session: session.run(None, dict(zip(names, args)))[0]
    again = xrelay.load(exported)
    yield lambda *args: xrelay.interpret(again, *args)
    yield lambda *args: xrelay.compile(again)(*args)


def ones(*shape):
    return np.ones(shape, np.float32)


def fold(x, y):
    """ONNX's Reshape to [-1, 2] would take any even size."""
    return relay.reshape(x, (y.shape[0], 2))


def twice(y):
    return relay.concatenate([y, y])


def pair(y):
    return relay.stack([y, y], axis=1)


@relay.function(relay.tensor(("a",)), relay.tensor(("b",)), result=relay.tensor(("b", 2)))
def called(x, y):
    return fold(x, y)


PROGRAMS = {
    "plain": lambda x, y, k: fold(x, y),
    "branch": lambda x, y, k: relay.if_(k > 0, lambda: relay.sum(fold(x, y)), lambda: 0.0),
    "unused branch": lambda x, y, k: (relay.if_(k > 0, lambda: fold(x, y), lambda: pair(y)), x)[1],
    "unused loop": lambda x, y, k: (relay.loop(lambda _: x + twice(y), count=k), x)[1],
    "loop": lambda x, y, k: relay.loop(lambda _, v: v + relay.sum(fold(x, y)), 0.0, count=k),
    "call": lambda x, y, k: relay.if_(k > 0, lambda: relay.sum(called(x, y)), lambda: 0.0),
    "data": lambda x, y, k: fold(relay.argwhere(x), y),
    "ascription": lambda x, y, k: relay.ascribe(relay.argwhere(x), relay.tensor((6, 1), "int32")),
    "only a shape is read": lambda x, y, k: relay.shape_of(x + twice(y)),
}


@pytest.mark.parametrize("passes", ["", "fuse-ops"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_guard_holds_wherever_it_stands(name, passes):
    vectors = {"x": relay.tensor(("n",)), "y": relay.tensor(("m",))}
    module = relay.trace(PROGRAMS[name], **vectors, k=relay.tensor((), "int64"))
    xrelay.apply(module, passes or [])
    good, bad = [(ones(6), ones(3), np.array(2))], (ones(8), ones(3), np.array(2))
    if name in ("branch", "unused branch", "unused loop", "loop", "call"):
        good.append((*bad[:2], np.array(0)))
    with pytest.raises(xrelay.Error):
        xrelay.interpret(module, *bad)
    for run in engines(module):
        for inputs in good:
            assert_same(run(*inputs), xrelay.interpret(module, *inputs))
        with pytest.raises(REFUSALS):
            run(*bad)


def test_inputs_that_share_a_dim_do_not_broadcast():
    module = relay.trace(lambda x, y: x + y, x=relay.tensor(("n",)), y=relay.tensor(("n",)))
    for run in engines(module):
        with pytest.raises(REFUSALS, match="'y'"):
            run(ones(3), ones(1))


def guards_of(module):
    main = functions.get_function(module)
    return [op.condition for op in main.body.ops if op.name == "relay.guard"]


def test_each_op_fails_for_the_sizes_that_its_guards_refuse():
    rng, tried = np.random.default_rng(0), 0
    for definition, example in EXAMPLES.values():
        if example.error or not guards_of(module := build(definition, example, ())):
            continue
        main = functions.get_function(module)
        symbols, types = functions.parameter_symbols(main), functions.declared_types(main)
        if not all(hasattr(np, each.dtype) for each in (*types, *main.function_type.outputs)):
            continue
        draws = ({name: int(rng.integers(5)) for name in symbols} for _ in range(12))
        conditions = [c for c in guards_of(module) if "?" not in str(c)]
        refused = [sizes for sizes in draws if not all(holds(c, sizes) for c in conditions)]
        try:
            runs = list(engines(module))[:3] if refused else ()
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            continue
        for sizes in refused:
            shapes = [[max(dims.evaluate(dim, sizes), 0) for dim in t.shape] for t in types]
            inputs = [np.ones(shape, numpy_dtype(t.dtype)) for shape, t in zip(shapes, types)]
            for run in runs:
                tried += 1
                with pytest.raises(REFUSALS):
                    run(*inputs)
                    pytest.fail(f"{definition.name} takes {shapes}")
    assert tried > 300


@pytest.mark.parametrize("passes", ["", "fuse-ops"])
def test_what_a_node_refuses_is_not_checked_again(passes):
    module = xrelay.load(
        model("""
    g (float[n, k] x, float[m, 6] w, float[j] b) => (float[?, 4] y) <int64[2] s = {-1, 4}> {
      p = MatMul(x, w)
      q = Add(p, b)
      y = Reshape(q, s)
    }""")
    )
    assert len(guards_of(module)) == 3
    xrelay.apply(module, passes or [])
    exported = to_onnx(module)
    checks = [node.name for node in exported.graph.node if " needs that " in node.name]
    assert not checks


def test_trusted_inputs_are_not_checked():
    module = relay.trace(fold, x=relay.tensor(("n", 3)), y=relay.tensor(("m",)))
    exported = export(functions.get_function(module), trusted=True).proto()
    assert [node.op_type for node in exported.graph.node] == ["Reshape"]


@pytest.mark.parametrize(
    ("program", "good", "bad"),
    [
        (lambda x, s: relay.broadcast_to(x, s), [3, 2], [1, 2]),
        (lambda x, s: relay.collapse_sum_to(x, s), [1, 1], [2, 1]),
        (lambda x, s: relay.one_hot(x.astype("int32"), 1.0, 0.0, s), 2, -1),
    ],
)
def test_sizes_that_are_given_at_run_time_are_checked(program, good, bad):
    module = relay.trace(program, x=relay.tensor((3, 1)), s=relay.tensor(np.shape(good), "int64"))
    for run in engines(module):
        inputs = ones(3, 1), np.array(good)
        assert_same(run(*inputs), xrelay.interpret(module, *inputs))
        with pytest.raises(REFUSALS):
            run(ones(3, 1), np.array(bad))


@pytest.mark.parametrize(
    ("program", "shape", "good", "bad"),
    [
        (lambda x, s: relay.sum(x, axis=s), (2, 3, 2), [0, -1], [2, -1]),
        (lambda x, s: relay.squeeze(x, axis=s), (1, 3, 1), [-1, 0], [0, 0]),
        (lambda x, s: relay.expand_dims(x, axis=s), (2, 3), [0, 2], [0, -4]),
        (lambda x, s: relay.nn.pad(x, pads=[1, 0, 0, 1], axes=s), (2, 3), [1, 0], [1, -1]),
        (lambda x, s: relay.reshape(x, s, allowzero=True), (0, 3), [-1, 3], [-1, 0]),
        (lambda x, s: relay.reshape(x, s, allowzero=True), (0, 3), [5, 0], [0, -1]),
    ],
)
def test_axes_and_shapes_that_onnxruntime_would_guess_at_are_refused(program, shape, good, bad):
    module = relay.trace(program, x=relay.tensor(shape), s=relay.tensor((2,), "int64"))
    for run in islice(engines(module), 3):
        inputs = ones(*shape), np.array(good)
        assert_same(run(*inputs), xrelay.interpret(module, *inputs))
        with pytest.raises(REFUSALS):
            run(ones(*shape), np.array(bad))
