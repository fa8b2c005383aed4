"""Softmax, normalisations, and ops with one parameter for each channel."""

from collections.abc import Sequence

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, NUMBER, Array, widen
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axes, normalize_axis
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, along_axis, moved_axis
from xrelay.dialects.ops import sums, temporaries


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis of a tensor."""
    return vector.reshape(len(vector), *(1,) * (rank - 1 - axis % rank))


def require_channels(rules: ShapeRules, data: TensorType, axis: int, *vectors: TensorType) -> None:
    channels = data.shape[normalize_axis(axis, data.rank)]
    for vector in vectors:
        rules.equal(vector.shape[0], channels, "there is one parameter for each channel")


def channel_operands(*names: str) -> tuple[Operand, ...]:
    return (Operand("data", FLOAT, min_rank=1), *(Operand(n, like="data", rank=1) for n in names))


class BiasAdd(OpDef, name="nn.bias_add", fusion=Fusion.BROADCAST):
    """Add a vector along `axis`."""

    operands = (Operand("data", NUMBER, min_rank=1), Operand("bias", like="data", rank=1))
    examples = (
        Example("f32[n, c, 2]", "f32[c]", result="f32[n, c, 2]"),
        Example("f32[n, 3]", "f32[2]", axis=-1, error="for each channel"),
    )
    axis: int = 1
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType, bias: TensorType) -> TensorType:
        require_channels(rules, data, self.axis, bias)
        return data

    def compute(self, data: Array, bias: Array) -> Array:
        return data + along(bias, self.axis, data.ndim)

    def decompose(self, relay: Ops, data: Term, bias: Term) -> Term:
        return data + bias.along(self.axis, data.rank)


class AlongOneAxis(OpDef, fusion=Fusion.ANCHOR):
    operands = (Operand("data", FLOAT, min_rank=1),)
    examples = (Example("f32[n, m]", axis=0, result="f32[n, m]"),)
    axis: int = -1
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        normalize_axis(self.axis, data.rank)
        return data

    def shifted(self, data: Array) -> Array:
        x = widen(data)
        largest = x.max(self.axis, keepdims=True, initial=-np.inf)
        return np.subtract(x, largest, out=temporaries.out_like(x))


class Softmax(AlongOneAxis, name="nn.softmax"):
    """`exp(data)` over its sum along `axis`."""

    def compute(self, data: Array) -> Array:
        """A narrow float is rounded after each step, as in ONNX's definition."""

        def rounded(x: Array) -> Array:
            return widen(x.astype(data.dtype, copy=False))

        shifted = rounded(self.shifted(data))
        powers = rounded(np.exp(shifted, out=shifted))
        total = sums.total(powers, (self.axis,), keepdims=True)
        powers /= np.where(np.isinf(rounded(total)), total, rounded(total))
        return powers

    def decompose(self, relay: Ops, data: Term) -> Term:
        x = data.widened()
        powers = relay.exp(x - relay.max(x, self.axis, keepdims=True))
        return powers / relay.sum(powers, self.axis, keepdims=True)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return 5 * results[0].size


class LogSoftmax(AlongOneAxis, name="nn.log_softmax"):
    """The logarithm of `nn.softmax`."""

    def compute(self, data: Array) -> Array:
        """The largest power is 1. It stays out of the sum, where it would swallow the others."""
        shifted = self.shifted(data)
        largest = shifted == 0
        ties = largest.sum(self.axis, keepdims=True, dtype=shifted.dtype) - 1
        others = sums.total(np.where(largest, 0, np.exp(shifted)), (self.axis,), keepdims=True)
        return shifted - np.log1p(others + ties)

    def decompose(self, relay: Ops, data: Term) -> Term:
        x = data.widened()
        shifted = x - relay.max(x, self.axis, keepdims=True)
        return shifted - relay.log(relay.sum(relay.exp(shifted), self.axis, keepdims=True))


class Normalization(OpDef, fusion=Fusion.ANCHOR):
    """`gamma` and `beta` lie along `axis`, and apply if `scale` and `center` say so."""

    operands = channel_operands("gamma", "beta")
    axis: int = 1
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def infer(self, rules: ShapeRules, data: TensorType, *vectors: TensorType) -> TensorType:
        require_channels(rules, data, self.axis, *vectors)
        return data

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        """The batch stays in front, where the norms of each sample look for it."""
        moved = along_axis(self, axes) if axes[0] == 0 else None
        return moved and moved._replace(results=[axes, None])

    def affine(self, x: Term, gamma: Term, beta: Term) -> Term:
        x = x * gamma.widened().along(self.axis, x.rank) if self.scale else x
        return x + beta.widened().along(self.axis, x.rank) if self.center else x

    def standardized(self, relay: Ops, data: Term, axes: Sequence[int]) -> Term:
        """The data with mean 0 and variance 1 over the axes."""
        x = data.widened()
        centered = x - relay.mean(x, axes, keepdims=True)
        variance = relay.mean(centered * centered, axes, keepdims=True)
        return centered * relay.rsqrt(variance + self.epsilon)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return 5 * results[0].size


class LayerNorm(Normalization, name="nn.layer_norm"):
    """Normalise to mean 0 and variance 1 along `axis`, then scale and shift."""

    examples = (Example("f32[n, s, 4]", "f32[4]", "f32[4]", result="f32[n, s, 4]"),)
    axis = -1

    def decompose(self, relay: Ops, data: Term, gamma: Term, beta: Term) -> Term:
        return self.affine(self.standardized(relay, data, [self.axis]), gamma, beta)


class InstanceNorm(Normalization, name="nn.instance_norm"):
    """Normalise each channel of each sample to mean 0 and variance 1, then scale and shift."""

    operands = (Operand("data", FLOAT, min_rank=3), *Normalization.operands[1:])
    examples = (Example("f32[n, 2, w]", "f32[2]", "f32[2]", result="f32[n, 2, w]"),)

    def decompose(self, relay: Ops, data: Term, gamma: Term, beta: Term) -> Term:
        axes = [axis for axis in range(1, data.rank) if axis != self.axis % data.rank]
        return self.affine(self.standardized(relay, data, axes), gamma, beta)


class GroupNorm(Normalization, name="nn.group_norm"):
    """Each sample's `num_groups` runs of neighbouring channels are normalised apart."""

    operands = (Operand("data", FLOAT, min_rank=2), *Normalization.operands[1:])
    examples = (
        Example("f32[n, 4, w]", "f32[4]", "f32[4]", num_groups=2, result="f32[n, 4, w]"),
        Example("f32[n, 2, 6]", "f32[6]", "f32[6]", num_groups=3, axis=-1, result="f32[n, 2, 6]"),
        Example("f32[n, 4]", "f32[4]", "f32[4]", num_groups=3, error="groups divide the channels"),
    )
    positional = ("num_groups", "axis", "epsilon", "center", "scale")
    num_groups: int = 1

    def infer(self, rules: ShapeRules, data: TensorType, *vectors: TensorType) -> TensorType:
        axis = normalize_axis(self.axis, data.rank)
        if axis == 0 or self.num_groups < 1:
            raise Error("needs at least one group, along an axis other than the first")
        rules.divide(data.shape[axis], self.num_groups, "the groups divide the channels")
        return super().infer(rules, data, *vectors)

    def decompose(self, relay: Ops, data: Term, gamma: Term, beta: Term) -> Term:
        axis, shape = self.axis % data.rank, data.shape
        run = dims.floordiv(shape[axis], self.num_groups) * dims.product(shape[axis + 1 :])
        grouped = data.reshape((*shape[:axis], self.num_groups, run))
        x = self.standardized(relay, grouped, [*range(1, axis), axis + 1])
        return self.affine(x.reshape(shape), gamma, beta)


class RmsNorm(OpDef, name="nn.rms_norm", fusion=Fusion.ANCHOR):
    """The data over its root mean square along `axis`, times `gamma`."""

    operands = channel_operands("gamma")
    examples = (Example("f32[n, s, 4]", "f32[4]", result="f32[n, s, 4]"),)
    axis: int = -1
    epsilon: float = 1e-5
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType, gamma: TensorType) -> TensorType:
        require_channels(rules, data, self.axis, gamma)
        return data

    def decompose(self, relay: Ops, data: Term, gamma: Term) -> Term:
        x = data.widened()
        inverse = relay.rsqrt(relay.mean(x * x, self.axis, keepdims=True) + self.epsilon)
        return x * inverse * gamma.widened().along(self.axis, x.rank)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return 4 * results[0].size


class L2Normalize(OpDef, name="nn.l2_normalize", fusion=Fusion.ANCHOR):
    """`data / sqrt(max(sum of squares, eps))`. No `axis` means all."""

    operands = (Operand("data", FLOAT),)
    examples = (Example("f32[n, c, 2]", eps=1e-3, axis=1, result="f32[n, c, 2]"),)
    eps: float
    axis: tuple[int, ...] | None = None

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        normalize_axes(self.axis or (), data.rank)
        return data

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout:
        moved = [moved_axis(axis, axes) for axis in self.axis or ()]
        return Relayout(self.replace(axis=moved or None), [axes], [axes])

    def decompose(self, relay: Ops, data: Term) -> Term:
        x = data.widened()
        return x / relay.sqrt(relay.maximum(relay.sum(x * x, self.axis, keepdims=True), self.eps))


class BatchNorm(Normalization, name="nn.batch_norm"):
    """Inference with the given statistics, which are also the second and third result."""

    operands = channel_operands("gamma", "beta", "moving_mean", "moving_var")
    examples = (
        Example("f32[n, c, h]", "f32[c]", "f32[c]", "f32[c]", "f32[c] in 1..2",
                result=("f32[n, c, h]", "f32[c]", "f32[c]")),
    )  # fmt: skip

    def infer(self, rules: ShapeRules, data: TensorType, *vectors: TensorType) -> list[TensorType]:  # type: ignore[override]
        require_channels(rules, data, self.axis, *vectors)
        return [data, *[data.with_shape((data.shape[self.axis],))] * 2]

    def decompose(
        self, relay: Ops, data: Term, gamma: Term, beta: Term, mean: Term, var: Term
    ) -> list[Term]:
        scale = relay.rsqrt(var.widened() + self.epsilon).along(self.axis, data.rank)
        centered = data.widened() - mean.widened().along(self.axis, data.rank)
        return [self.affine(centered * scale, gamma, beta), mean, var]
