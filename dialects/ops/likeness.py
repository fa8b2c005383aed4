"""Ops that take a shape or a dtype from another tensor, whose elements they never read."""

from typing import Any, ClassVar

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import BOOL, NUMBER, Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axes, pad_rank
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import broadcasting
from xrelay.dialects.ops.creation import Full
from xrelay.dialects.ops.elementwise import Cast
from xrelay.dialects.ops.reduce import Sum

_NUMERIC = NUMBER | BOOL


class Filled(OpDef, fusion=Fusion.ELEMENTWISE):
    """`full`, with a fixed value."""

    operands = ()
    examples = (Example(shape=(2, 0), dtype="int8", result="i8[2, 0]"),)
    runtime = ("shape",)
    value: ClassVar[int]
    shape: tuple[Dim, ...]
    dtype: DType = "float32"

    def infer(self, rules: ShapeRules) -> TensorType:
        if self.dtype not in _NUMERIC:
            raise Error(f"the dtype must be a number or bool, got '{self.dtype}'")
        return Full(shape=self.shape).infer(rules, TensorType((), self.dtype))

    def decompose(self, relay: Ops) -> Term:
        return relay.full(relay.const(self.value, self.dtype), self.shape)


class Zeros(Filled, name="zeros"):
    """A tensor of `shape` that holds 0."""

    value = 0


class Ones(Filled, name="ones"):
    """A tensor of `shape` that holds 1."""

    value = 1


class FilledLike(OpDef, fusion=Fusion.ELEMENTWISE):
    operands = (Operand("data", _NUMERIC),)
    examples = (Example("f32[n, 2]", result="f32[n, 2]"),)
    follow_layout = broadcasting


class ZerosLike(FilledLike, name="zeros_like"):
    """Zeros of the data's type."""

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.zeros(data.shape, data.dtype)


class OnesLike(FilledLike, name="ones_like"):
    """Ones of the data's type."""

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.ones(data.shape, data.dtype)


class FullLike(FilledLike, name="full_like"):
    """A tensor of the data's type that holds one value."""

    operands = (*FilledLike.operands, Operand("fill_value", _NUMERIC, rank=0))
    examples = (Example("f32[n, 2]", "i32[]", result="f32[n, 2]"),)

    def decompose(self, relay: Ops, data: Term, fill_value: Term) -> Term:
        return relay.full(fill_value, data.shape, data.dtype)


class Like(OpDef):
    """Another op on `data`, whose attributes come from the type of `like`."""

    operands = (Operand("data"), Operand("like"))


class CastLike(Like, name="cast_like", fusion=Fusion.ELEMENTWISE):
    """`cast` to the dtype of another tensor."""

    operands = (*Cast.operands, Operand("like"))
    examples = (Example("i32[n]", "f16[2, 3]", result="f16[n]"),)

    def decompose(self, relay: Ops, data: Term, like: Term) -> Term:
        return data.astype(like.dtype)


class BroadcastToLike(Like, name="broadcast_to_like", fusion=Fusion.BROADCAST):
    """`broadcast_to` the shape of another tensor."""

    examples = (
        Example("f32[n, 1]", "i8[2, n, m]", result="f32[2, n, m]"),
        Example("f32[2]", "f32[3]", error="broadcasts to the target"),
    )

    def decompose(self, relay: Ops, data: Term, like: Term) -> Term:
        return relay.broadcast_to(data, like.shape)


class ReshapeLike(Like, name="reshape_like", fusion=Fusion.INJECTIVE):
    """The data's dims from `lhs_begin` to `lhs_end` become the other's from `rhs_begin` on."""

    examples = (
        Example("f32[n, 6]", "i8[3, n, 2]", result="f32[3, n, 2]"),
        Example("f32[n, 6]", "f32[5, 2, 3]", lhs_begin=1, rhs_begin=-2, result="f32[n, 2, 3]"),
        Example("f32[4]", "f32[5]", error="as many elements"),
    )
    lhs_begin: int = 0
    lhs_end: int | None = None
    rhs_begin: int = 0
    rhs_end: int | None = None

    def decompose(self, relay: Ops, data: Term, like: Term) -> Term:
        shape = list(data.shape)
        shape[self.lhs_begin : self.lhs_end] = like.shape[self.rhs_begin : self.rhs_end]
        return data.reshape(tuple(shape))


class SliceLike(Like, name="slice_like", fusion=Fusion.INJECTIVE):
    """The first elements on `axes`, as many as `like` has. By default on all that both have."""

    examples = (
        Example("f32[5, 4, n]", "i8[2, 3]", result="f32[2, 3, n]"),
        Example("f32[n, m]", "f32[1, k]", axes=-1, result="f32[n, k]"),
        Example("f32[2]", "f32[3]", error="no longer than the data"),
    )
    axes: tuple[int, ...] | None = None

    def lengths(self, data: TensorType, like: TensorType) -> dict[int, Dim]:
        axes = normalize_axes(self.axes or range(min(data.rank, like.rank)), data.rank)
        return {axis: like.shape[axis] for axis in normalize_axes(axes, like.rank)}

    def decompose(self, relay: Ops, data: Term, like: Term) -> Term:
        ends = self.lengths(data.type, like.type)
        return relay.strided_slice(data, (0,) * len(ends), tuple(ends.values()), axes=tuple(ends))

    def infer(self, rules: ShapeRules, data: TensorType, like: TensorType) -> TensorType:
        lengths = self.lengths(data, like)
        for axis, length in lengths.items():
            rules.at_most(length, data.shape[axis], "the slice is no longer than the data")
        return data.with_shape(lengths.get(*pair) for pair in enumerate(data.shape))


class CollapseSumTo(OpDef, name="collapse_sum_to", fusion=Fusion.REDUCE):
    """Undoes a broadcast from `shape` by summing, as its gradient does."""

    operands = Sum.operands
    examples = (Example("f32[n, 2, m]", shape=(2, 1), result="f32[2, 1]"),)
    runtime = ("shape",)
    shape: tuple[Dim, ...]

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        rules.broadcast_to(self.shape, data.shape)
        return data.with_shape(self.shape)

    def compute(self, data: Array) -> Array:
        shape: Any = self.shape
        axes = tuple(axis for axis, dim in enumerate(pad_rank(shape, data.ndim)) if dim == 1)
        return (Sum(axis=axes).compute(data) if axes else data).reshape(shape)

    def decompose(self, relay: Ops, data: Term) -> Term:
        """Where only the run tells whether a dim is 1, the axis is split in what goes and stays."""
        split: list[Dim] = []
        summed: list[int] = []
        for old, new in zip(data.shape, pad_rank(self.shape, data.rank)):
            if old != new:
                summed.append(len(split))
                split.append(dims.select(Relation(new, "==", 1), old, 1))
            split += [new] * (old == new or new != 1)
        data = data.reshape(tuple(split))
        return (relay.sum(data, summed) if summed else data).reshape(self.shape)


class CollapseSumLike(Like, name="collapse_sum_like", fusion=Fusion.REDUCE):
    """`collapse_sum_to` the shape of another tensor."""

    operands = (*Sum.operands, Operand("like"))
    examples = (Example("f32[2, n, m]", "f32[k, 1]", result="f32[k, 1]"),)

    def decompose(self, relay: Ops, data: Term, like: Term) -> Term:
        return relay.collapse_sum_to(data, like.shape)
