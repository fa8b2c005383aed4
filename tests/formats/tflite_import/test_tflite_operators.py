"""Each operator against LiteRT, on generated cases, in floats and in each quantised form.

`XRELAY_SEEDS=50 pytest ...` draws more cases, and `XRELAY_COMPILE=1` runs them compiled too.
"""

import os

import numpy as np
import pytest
from tflite_cases import CASES, Case, Draw, In, graph_of, quantized_graph
from tflite_support import (
    T,
    assert_agrees,
    ints,
    litert,
    model_bytes,
)

import xrelay
from xrelay.formats.tflite import converters  # noqa: F401
from xrelay.formats.tflite.registry import CONVERTERS

SEEDS = int(os.environ.get("XRELAY_SEEDS", 2))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "DIV"])
def test_arithmetic_on_plain_integers(kind, tmp_path):
    for activation in range(4):
        options = (kind.title(), {"fusedActivationFunction": activation})
        drawn = Case([In(np.int32([-7, 7, -9, 20])), ints(2, -2, -4, 3)], options)
        compare(graph_of(kind, drawn, [T(dtype="int32")]), tmp_path / "model.tflite")


@pytest.mark.parametrize("scale", [None, 0.5])
def test_moving_data_copies_the_integers_whatever_the_scales(scale, tmp_path):
    drawn = Case([In(np.int8([[1, -128], [50, 7]]), scale=0.1), ints(4)])
    compare(graph_of("RESHAPE", drawn, [T(dtype="int8", scale=scale)]), tmp_path / "model.tflite")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("size", [2, 3, 6])
def test_an_average_of_bytes_breaks_ties_as_litert_does(dtype, size, tmp_path):
    data = np.random.default_rng(0).integers(0, 256, (1, 12, 12, 16)).astype(dtype)
    window = {"filterHeight": size, "filterWidth": size, "strideH": 1, "strideW": 1}
    coding = {"scale": 0.37, "zero_point": 101}
    drawn = Case([In(data, **coding)], ("Pool2D", window))
    graph = graph_of("AVERAGE_POOL_2D", drawn, [T(dtype=dtype, **coding)])
    compare(graph, tmp_path / "model.tflite", steps=0)


def compare(graph, path, steps=0):
    path.write_bytes(content := model_bytes(graph))
    arrays = [each.data for each in graph.inputs]
    module, is_mediapipe = xrelay.load(path), graph.ops[0].kind == "Convolution2DTransposeBias"
    found = xrelay.interpret(module, *arrays)
    if is_mediapipe:  # only XNNPACK has it, which needs the result's shape
        graph.outputs[0].shape = found.shape
        content = model_bytes(graph)
    expected = litert(content, xnnpack=is_mediapipe)(*arrays)
    assert_agrees(found, expected, steps)
    if os.environ.get("XRELAY_COMPILE"):
        assert_agrees(xrelay.compile(module)(*arrays), expected, steps)
    return expected


@pytest.mark.parametrize("kind", CASES)
def test_operator_agrees_with_litert(kind, tmp_path):
    make, forms, scales = CASES[kind]
    for seed in range(SEEDS):
        drawn, path = make(Draw([seed, *kind.encode()]), kind), tmp_path / "model.tflite"
        graph = graph_of(kind, drawn, [T(dtype=each) for each in drawn.outputs])
        results = [drawn.inputs[0].data] if kind == "QUANTIZE" else compare(graph, path)
        for dtype in forms:
            compare(quantized_graph(kind, drawn, results, dtype, scales), path, steps=1)


def test_every_operator_has_a_case():
    in_whole_models = {
        *("IF", "WHILE", "STABLEHLO_COMPOSITE", "DENSIFY", "RFFT2D", "REAL", "IMAG", "COMPLEX_ABS"),
        *("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
    }
    assert CONVERTERS.keys() == CASES.keys() | in_whole_models
