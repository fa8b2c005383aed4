"""Layers that work on or across channels: parametric ReLU and local response normalisation."""

import numpy as np

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dtypes import FLOAT, NUMBER, Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, along_axis, broadcasting
from xrelay.dialects.ops.normalization import along, require_channels


class PRelu(OpDef, name="nn.prelu", fusion=Fusion.BROADCAST):
    """`alpha * data` below zero. `alpha` lies along `axis`, or broadcasts if that is None."""

    operands = (Operand("data", NUMBER), Operand("alpha", like="data"))
    examples = (
        Example("f32[n, c, 2]", "f32[c]", result="f32[n, c, 2]"),
        Example("f32[n, 3, 2]", "f32[3, 1]", axis=None, result="f32[n, 3, 2]"),
        Example("f32[n, 3]", "f32[2]", error="for each channel"),
    )
    axis: int | None = 1

    def infer(self, rules: ShapeRules, data: TensorType, alpha: TensorType) -> TensorType:
        if self.axis is None:
            rules.broadcast_to(alpha.shape, data.shape)
        elif alpha.rank != 1:
            raise Error(f"operand 'alpha' must be a vector, got rank {alpha.rank}")
        else:
            require_channels(rules, data, self.axis, alpha)
        return data

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        return (broadcasting if self.axis is None else along_axis)(self, axes, *operands)

    def compute(self, data: Array, alpha: Array) -> Array:
        slope = alpha if self.axis is None else along(alpha, self.axis, data.ndim)
        return np.where(data < 0, data * slope, data)

    def decompose(self, relay: Ops, data: Term, alpha: Term) -> Term:
        slope = alpha if self.axis is None else alpha.along(self.axis, data.rank)
        return relay.where(data < 0, data * slope, data)


class Lrn(OpDef, name="nn.lrn"):
    """`data / (bias + alpha * mean of squares) ** beta`, over `size` neighbours along `axis`.

    An even window has its extra neighbour before the element in Relay, and with `lean_forward`
    after it, as in ONNX.
    """

    operands = (Operand("data", FLOAT, min_rank=1),)
    examples = (
        Example("f32[n, c, 2, 2]", size=3, result="f32[n, c, 2, 2]"),
        Example("f32[n, c]", size=0, error="1 or more"),
    )
    size: int = 5
    axis: int = 1
    bias: float = 2.0
    alpha: float = 1e-4
    beta: float = 0.75
    lean_forward: bool = False
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        normalize_axis(self.axis, data.rank)
        if self.size < 1:
            raise Error("'size' must be 1 or more")
        return data

    def decompose(self, relay: Ops, data: Term) -> Term:
        x, axis = data.widened(), self.axis % data.rank
        before, channels = (self.size - self.lean_forward) // 2, x.shape[axis]
        squares = relay.nn.pad(x * x, pads=(before, self.size - 1 - before), axes=axis)
        first, *others = (
            relay.strided_slice(squares, at, at + channels, axes=axis) for at in range(self.size)
        )
        base = sum(others, first) * (self.alpha / self.size) + self.bias
        if min(self.bias, self.beta) <= 0 or self.alpha < 0:
            return x / base**self.beta
        if self.beta == 0.75:  # roots and logarithms are far cheaper than a power
            root = relay.sqrt(base)
            return x / (root * relay.sqrt(root))
        return x / relay.exp(relay.log(base) * self.beta)
