"""Slices and reshapes against numpy and onnxruntime, with static and with dynamic arguments."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from op_examples import build
from shape_support import results_of

import xrelay
from xrelay.dialects.definition import Example
from xrelay.dialects.ops.movement import StridedSlice
from xrelay.dialects.ops.reshape import Reshape

BOUNDS = [-(2**63), -9, -3, -2, -1, 0, 1, 2, 3, 9, 2**63 - 1]


def counting(shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def each_form(definition, data, **attributes):
    """A module and its inputs: with static dims, symbolic dims, and run-time arguments."""
    static = Example(f"f32{list(data.shape)}", **attributes)
    symbolic = Example(f"f32[{', '.join('abcd'[: data.ndim])}]", **attributes)
    names = [name for name in definition.runtime if name in attributes]
    yield lambda: build(definition, static), [data]
    yield lambda: build(definition, symbolic), [data]
    arguments = [np.array(attributes[name], np.int64) for name in names]
    yield lambda: build(definition, symbolic, names), [data, *arguments]


def check_forms(definition, data, expected, **attributes):
    for make, inputs in each_form(definition, data, **attributes):
        module = make()
        np.testing.assert_array_equal(results_of(module, *inputs)[0], expected, strict=True)
        if len(inputs) == 1:
            assert xrelay.shape_function(module)(data.shape) == [expected.shape], attributes


def check_refused(definition, data, **attributes):
    for make, inputs in each_form(definition, data, **attributes):
        with pytest.raises(xrelay.Error):
            xrelay.interpret(make(), *inputs)


def oracle(node, arguments):
    """An ONNX node on onnxruntime, as a function that gives None where the node fails."""
    inputs = "".join(f", int64[?] {name}" for name in arguments)
    text = f'<ir_version: 8, opset_import: ["" : 18]> g (float[] x{inputs}) => (float[] y)'
    model = onnx.parser.parse_model(f"{text} {{ y = {node}(x, {', '.join(arguments)}) }}")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(data, *values):
        feed = {name: np.array(value, np.int64) for name, value in zip(arguments, values)}
        try:
            return session.run(None, {"x": data, **feed})[0]
        except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
            return None

    return run


def random_slices(seed):
    rng = random.Random(seed)
    for _ in range(150):
        data = counting((2, rng.choice([0, 1, 2, 5])))
        yield data, rng.choice(BOUNDS), rng.choice(BOUNDS), rng.choice([1, 1, 2, 3, -1, -2])


def test_slices_are_numpys():
    for data, begin, end, stride in random_slices(0):
        arguments = {"begin": [begin], "end": [end], "strides": [stride], "axes": [-1]}
        check_forms(StridedSlice, data, data[:, begin:end:stride], **arguments)


def test_clamped_slices_are_onnxruntimes():
    run = oracle("Slice", ["begin", "end", "axes", "strides"])
    for data, begin, end, stride in random_slices(1):
        if stride < 0 and end == 2**63 - 1:
            continue  # onnxruntime reads this end as the front, against ONNX's definition
        arguments = {"begin": [begin], "end": [end], "axes": [-1], "strides": [stride]}
        expected = run(data, *arguments.values())
        check_forms(StridedSlice, data, expected, slice_mode="clamp", **arguments)


@pytest.mark.parametrize("allowzero", [0, 1])
def test_reshapes_are_onnxruntimes(allowzero):
    rng, run = random.Random(allowzero), oracle(f"Reshape<allowzero = {allowzero}>", ["shape"])
    accepted = 0
    for _ in range(300):
        data = counting(rng.choices([0, 1, 2, 2, 3, 4], k=rng.randint(0, 3)))
        newshape = rng.choices([-1, -1, 0, 0, 1, 2, 3, 4, 6], k=rng.randint(0, 3))
        expected = run(data, newshape)
        if expected is not None and not (allowzero and {0, -1} <= set(newshape)):
            check_forms(Reshape, data, expected, newshape=newshape, allowzero=allowzero)
            accepted += 1
        elif data.size:
            check_refused(Reshape, data, newshape=newshape, allowzero=allowzero)
    assert accepted > 30


@pytest.mark.parametrize(
    ("newshape", "reverse", "shape"),
    [
        ([0, 1, -1], False, (2, 1, 12)),
        ([0, -1, 1], False, (2, 12, 1)),
        ([1, -1, 0], False, (1, 6, 4)),
        ([-1, 1, 0], False, (6, 1, 4)),
        ([-3, 0], False, (6, 4)),
        ([0, -3], False, (2, 12)),
        ([-1, 0], True, (6, 4)),
        ([-1, 0], False, (8, 3)),
        ([0, -1], True, (3, 8)),
    ],
)
def test_relays_entries(newshape, reverse, shape):
    data = counting((2, 3, 4))
    check_forms(Reshape, data, data.reshape(shape), newshape=newshape, reverse=reverse)


@pytest.mark.parametrize(
    ("newshape", "shape"),
    [
        ([-2], (2, 3, 4)),
        ([2, -2], (2, 3, 4)),
        ([-2, 1, 1], (2, 3, 4, 1, 1)),
        ([-3, -2], (6, 4)),
        ([-4, 1, 2, -2], (1, 2, 3, 4)),
        ([2, -4, -1, 3, -2], (2, 1, 3, 4)),
        ([-4, 1, 2, -1], (1, 2, 12)),
    ],
)
def test_entries_that_change_the_rank(newshape, shape):
    data = counting((2, 3, 4))
    *early, (make, inputs) = each_form(Reshape, data, newshape=newshape)
    for make_early, _ in early:
        assert xrelay.interpret(make_early(), data).shape == shape
        assert xrelay.shape_function(make_early())(data.shape) == [shape]
    if len(shape) == len(newshape):
        assert xrelay.interpret(make(), *inputs).shape == shape
    else:
        with pytest.raises(xrelay.Error, match="changes the rank"):
            xrelay.interpret(make(), *inputs)
