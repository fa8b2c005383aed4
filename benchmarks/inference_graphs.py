"""Small ONNX graphs whose speed is set by memory traffic, not by arithmetic."""

from typing import Any

import numpy as np
import onnx
import onnx.parser

_TEXTS = {
    "gated cell": """
    cell (float[n,4096] gates, float[n,1024] c) => (float[n,1024] h, float[n,1024] c_next) {
        i, f, g, o = Split <axis = 1, num_outputs = 4> (gates)
        input = Sigmoid(i)  forget = Sigmoid(f)  candidate = Tanh(g)  output = Sigmoid(o)
        kept = Mul(forget, c)  added = Mul(input, candidate)  c_next = Add(kept, added)
        squashed = Tanh(c_next)  h = Mul(output, squashed)
    }""",
    "box overlap": """
    overlap (float[n,4] a, float[m,4] b) => (float[n,m] iou)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}> {
        a_low, a_high = Split <axis = 1, num_outputs = 2> (a)
        b_low, b_high = Split <axis = 1, num_outputs = 2> (b)
        a_sides = Sub(a_high, a_low)  a_area = ReduceProd(a_sides, last)
        b_sides = Sub(b_high, b_low)  b_area = ReduceProd <keepdims = 0> (b_sides, last)
        rows_low = Unsqueeze(a_low, one)  rows_high = Unsqueeze(a_high, one)
        low = Max(rows_low, b_low)  high = Min(rows_high, b_high)
        span = Sub(high, low)  sides = Relu(span)
        shared = ReduceProd <keepdims = 0> (sides, last)
        both = Add(a_area, b_area)  union = Sub(both, shared)  iou = Div(shared, union)
    }""",
    "activation and RMS norm": """
    norm (float[n,1024] x, float[1024] gamma) => (float[n,1024] y)
    <int64[1] last = {-1}, float epsilon = {1e-6}> {
        gate = Sigmoid(x)  active = Mul(x, gate)
        squares = Mul(active, active)  mean = ReduceMean(squares, last)
        padded = Add(mean, epsilon)  root = Sqrt(padded)
        unit = Div(active, root)  y = Mul(unit, gamma)
    }""",
}
GRAPHS = list(_TEXTS)


def graph(name: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {_TEXTS[name]}')


def graph_inputs(name: str, rows: int) -> dict[str, Any]:
    """With 1,024 rows, a result has about a million elements."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32)

    def boxes(count: int) -> Any:
        return random.random((count, 2, 2), np.float32).cumsum(axis=1).reshape(count, 4)

    if name == "gated cell":
        return {"gates": normal(rows, 4096), "c": normal(rows, 1024)}
    if name == "box overlap":
        return {"a": boxes(rows), "b": boxes(1024)}
    return {"x": normal(rows, 1024), "gamma": normal(1024)}
