"""Ops that permute, slice, join and repeat tensors."""

import math
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand, static_int
from xrelay.dialects.dims import Dim, Relation, Shape
from xrelay.dialects.dtypes import INTEGER, Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import (
    ShapeRules,
    normalize_axes,
    normalize_axis,
    pad_rank,
    replace_dims,
)
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, along_axis, moved_axis, without_axes

_ENDLESS = 2**31 - 1
"""Exporters write "to the end" as this or more. A guard sees that no symbolic dim reaches it."""
_UNREACHABLE = 2**56
"""No memory holds an axis so long, so a bound from here on needs no guard."""


class Movement(OpDef, fusion=Fusion.INJECTIVE):
    moves_data = True


class Transpose(Movement, name="transpose"):
    """Put the axes in the order of `axes`, or reverse them."""

    examples = (
        Example("f32[a, b, 3]", axes=(-1, 0, 1), result="f32[3, a, b]"),
        Example("f32[a, b]", result="f32[b, a]"),
        Example("f32[a, b]", axes=(0,), error="all 2 axes"),
    )
    axes: tuple[int, ...] | None = None

    def permutation(self, rank: int) -> tuple[int, ...]:
        if self.axes is None:
            return tuple(reversed(range(rank)))
        if len(self.axes) != rank:
            raise Error(f"axes {list(self.axes)} must name all {rank} axes")
        return normalize_axes(self.axes, rank)

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return data.with_shape(data.shape[axis] for axis in self.permutation(data.rank))

    def compute(self, data: Array) -> Array:
        return data.transpose(self.axes)


class Concatenate(Movement, name="concatenate"):
    """Join tensors along `axis`."""

    operands = (Operand("data", min_rank=1, variadic=True),)
    examples = (
        Example("f32[n, a]", "f32[n, 2]", "f32[n, a]", axis=-1, result="f32[n, 2*a+2]"),
        Example("f32[2, 3]", "f32[2, 4]", error="the other dims are equal"),
    )
    axis: int = 0

    def infer(self, rules: ShapeRules, first: TensorType, *others: TensorType) -> TensorType:
        axis = normalize_axis(self.axis, first.rank)
        rest, total = replace_dims(first.shape, axis), first.shape[axis]
        for other in others:
            if other.rank != first.rank:
                raise Error(f"cannot join tensors of rank {first.rank} and {other.rank}")
            shape = replace_dims(other.shape, axis)
            rest = rules.equal_shapes(rest, shape, "the other dims are equal")
            total = total + other.shape[axis]
        return first.with_shape((*rest[:axis], total, *rest[axis:]))

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout:
        spec = self.replace(axis=moved_axis(self.axis, axes))
        return Relayout(spec, [axes] * len(operands), [axes])

    def compute(self, *data: Array) -> Array:
        return np.concatenate(data, self.axis)


class Split(Movement, name="split"):
    """Cut into a number of equal sections or at indices, as Relay does, or into given `sizes`."""

    operands = (Operand("data", min_rank=1),)
    examples = (
        Example("f32[2*n, 3]", indices_or_sections=2, result=("f32[n, 3]", "f32[n, 3]")),
        Example(
            "f32[n, m]", indices_or_sections=(2,), axis=-1, result=("f32[n, 2]", "f32[n, m-2]")
        ),
        Example("f32[n, 5]", sizes=(4, 1), axis=1, result=("f32[n, 4]", "f32[n, 1]")),
        Example("f32[5]", indices_or_sections=2, error="the sections are equal"),
    )
    runtime = ("sizes",)
    indices_or_sections: int | tuple[Dim, ...] | None = None
    axis: int = 0
    sizes: tuple[Dim, ...] | None = None
    follow_layout = along_axis

    def lengths(self, rules: ShapeRules, dim: Dim) -> Shape:
        cuts, sizes = self.indices_or_sections, self.sizes
        if isinstance(cuts, int) and sizes is None and 0 < cuts <= 2**16:
            return (rules.divide(dim, cuts, "the sections are equal"),) * cuts
        if isinstance(cuts, tuple) and sizes is None:
            sizes = tuple(end - start for start, end in pairwise((0, *cuts, dim)))
        elif cuts is not None or not sizes:
            raise Error("needs a number of sections, or indices, or sizes")
        rules.equal(sum(sizes), dim, "the sizes add up to the dim")
        for size in sizes:
            rules.at_most(0, size, "no part has a negative size")
            rules.limit(size, dim)
        return sizes

    def infer(self, rules: ShapeRules, data: TensorType) -> list[TensorType]:
        axis = normalize_axis(self.axis, data.rank)
        lengths = self.lengths(rules, data.shape[axis])
        return [data.with_shape(replace_dims(data.shape, axis, length)) for length in lengths]

    def compute(self, data: Array) -> tuple[Array, ...]:
        lengths: Any = self.lengths(ShapeRules(), data.shape[self.axis])
        return tuple(np.split(data, np.cumsum(lengths[:-1], dtype=int), self.axis))


class StridedSlice(Movement, name="strided_slice"):
    """Python's slices on `axes`, or on the leading axes.

    In mode "size", `end` is a length, and a negative one means the rest. Mode "clamp" is ONNX's:
    as "end", but a backward slice that begins before the data begins at its first element.
    """

    examples = (
        Example("f32[n, h]", begin=1, end=5, axes=-1, result="f32[n, min(h, 5)-min(h, 1)]"),
        Example("f32[n]", begin=-1, end=-(2**63), strides=-1, result="f32[n]"),
        Example("f32[n]", begin=0, end=2**63 - 1, strides=2, result="f32[(n+1) floordiv 2]"),
        Example("f32[6, 4]", begin=(1, 2), end=(3, -1), slice_mode="size", result="f32[3, 2]"),
        Example("f32[n, 4]", begin=0, end=2**63 - 1, strides=(1, -1), result="f32[n, 3]"),
        Example("f32[n]", begin=0, end=1, strides=0, error="a stride cannot be 0"),
    )
    runtime = ("begin", "end", "strides", "axes")
    begin: tuple[Dim, ...]
    end: tuple[Dim, ...]
    strides: tuple[Dim, ...] | None = None
    slice_mode: Literal["end", "size", "clamp"] = "end"
    axes: tuple[Dim, ...] | None = None

    def ranges(self, shape: Shape) -> dict[int, tuple[Dim, Dim, Dim]]:
        """The first index, the stride and the length on each sliced axis."""
        count = max(len(self.begin), len(self.end), len(self.strides or ()))
        if self.axes is not None and not len(self.axes) == len(self.begin) == len(self.end):
            raise Error("begin, end and axes must have the same length")
        axes = normalize_axes(range(count) if self.axes is None else self.axes, len(shape))
        strides = () if self.slice_mode == "size" else self.strides or ()
        result = {}
        for index, axis in enumerate(axes):
            stride = strides[index] if index < len(strides) else 1
            if stride == 0:
                raise Error("a stride cannot be 0")
            if not isinstance(stride, int):
                result[axis] = dims.opaque(), stride, dims.opaque()
                continue
            whole = (0, 2**63) if stride > 0 else (-1, 0)  # as in Relay, this drops element 0
            begin = self.begin[index] if index < len(self.begin) else whole[0]
            end = self.end[index] if index < len(self.end) else whole[1]
            result[axis] = self._range(begin, end, stride, shape[axis])
        return result

    def _range(self, begin: Dim, end: Dim, stride: int, dim: Dim) -> tuple[Dim, Dim, Dim]:
        low, high = (0, dim) if stride > 0 else (-1, dim - 1)
        start = _clamp_index(begin, dim, low, high)
        if self.slice_mode == "clamp" and stride < 0:
            start = dims.minimum(dims.maximum(start, 0), high)
        if self.slice_mode == "size":
            stop = dims.select(Relation(0, "<=", end), dims.minimum(start + end, dim), dim)
        else:
            stop = _clamp_index(end, dim, low, high)
        span = stop - start if stride > 0 else start - stop
        return start, stride, dims.ceildiv(dims.maximum(span, 0), abs(stride))

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if not dims.is_static(self.axes or ()):
            return data.with_shape(rules.fresh(dim) for dim in data.shape)
        shape = list(data.shape)
        for index, (axis, (_, _, length)) in enumerate(self.ranges(data.shape).items()):
            for bound in (*self.begin[index : index + 1], *self.end[index : index + 1]):
                far = abs(bound) if isinstance(bound, int) else 0
                if _ENDLESS <= far < _UNREACHABLE and not isinstance(shape[axis], int):
                    rules.at_most(shape[axis], far - 1, "the slice's bound lies beyond the axis")
            shape[axis] = rules.fresh(shape[axis]) if dims.is_opaque(length) else length
        return data.with_shape(shape)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        sliced = list(self.ranges(operands[0].shape))
        if not len(sliced) == len(self.begin) == len(self.end):
            return None
        return Relayout(self.replace(axes=[moved_axis(a, axes) for a in sliced]), [axes], [axes])

    def compute(self, data: Array) -> Array:
        index = [slice(None)] * data.ndim
        for axis, (start, stride, length) in self.ranges(data.shape).items():
            stop: Any = start + stride * length
            index[axis] = slice(start, stop if stop >= 0 else None, stride) if length else slice(0)
        return data[(*index, ...)]


def _clamp_index(index: Dim, dim: Dim, low: Dim, high: Dim) -> Dim:
    """A slice bound counted from the front, where a negative one counts from the end."""
    if isinstance(index, int) and not isinstance(dim, int) and abs(index) >= _ENDLESS:
        return high if index > 0 else low
    from_front, from_end = dims.minimum(index, high), dims.maximum(index + dim, low)
    return dims.select(Relation(0, "<=", index), from_front, from_end)


class BroadcastTo(Movement, name="broadcast_to", fusion=Fusion.BROADCAST):
    """Stretch to `shape`. With `mutual`, as in ONNX's Expand, a 1 in `shape` stretches too."""

    examples = (
        Example("f32[n, 1]", shape=(2, dims.symbol("n"), 3), result="f32[2, n, 3]"),
        Example("f32[n, 1]", shape=(1, 3), mutual=True, result="f32[n, 3]"),
        Example("f32[2]", shape=(3,), error="broadcasts to the target"),
    )
    runtime = ("shape",)
    shape: tuple[Dim, ...]
    mutual: bool = False

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        require_sizes(rules, self.shape)
        if self.mutual:
            return data.with_shape(rules.broadcast(data.shape, self.shape))
        rules.broadcast_to(data.shape, self.shape)
        return data.with_shape(self.shape)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        return _with_entries_moved(self, "shape", axes)

    def compute(self, data: Array) -> Array:
        shape: Any = self.shape
        return np.broadcast_to(
            data, np.broadcast_shapes(data.shape, shape) if self.mutual else shape
        )


def _with_entries_moved(spec: OpDef, attribute: str, axes: Axes) -> Relayout | None:
    """For an op whose attribute has an entry for each of the last axes."""
    entries = pad_rank(getattr(spec, attribute), len(axes))
    if len(entries) > len(axes):
        return None
    return Relayout(spec.replace(**{attribute: [entries[axis] for axis in axes]}), [axes], [axes])


def require_sizes(rules: ShapeRules, shape: Shape) -> None:
    for dim in shape:
        rules.at_most(0, dim, "no size is negative")


def check_repeats(data: Array, *counts: int) -> None:
    """numpy's `repeat` and `tile` crash if the size of their result overflows."""
    if data.size * math.prod(filter(None, counts)) >= 2**63:
        raise Error("not enough memory: the sizes overflow 64 bits")


class Tile(Movement, name="tile", fusion=Fusion.BROADCAST):
    """Repeat the whole tensor, `reps` times along each axis."""

    examples = (Example("f32[n, 2]", reps=(3, 2, 1), result="f32[3, 2*n, 2]"),)
    runtime = ("reps",)
    reps: tuple[Dim, ...]

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        require_sizes(rules, self.reps)
        rank = max(data.rank, len(self.reps))
        pairs = zip(pad_rank(data.shape, rank), pad_rank(self.reps, rank))
        return data.with_shape(dim * count for dim, count in pairs)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        return _with_entries_moved(self, "reps", axes)

    def compute(self, data: Array) -> Array:
        reps = [static_int(count, "reps") for count in self.reps]
        check_repeats(data, *reps)
        return np.tile(data, reps)

    def decompose(self, relay: Ops, data: Term) -> Term:
        rank = max(data.rank, len(self.reps))
        pairs = list(zip(pad_rank(self.reps, rank), pad_rank(data.shape, rank)))
        spread = data.reshape(tuple(each for _, dim in pairs for each in (1, dim)))
        copies = relay.broadcast_to(spread, sum(pairs, ()))
        return copies.reshape(tuple(count * dim for count, dim in pairs))


class Take(Movement, name="take"):
    """Pick along `axis`, or from the flattened data.

    An index out of range is clipped or wrapped. In mode "raise", which is ONNX's, and in Relay's
    unchecked mode "fast", a negative one counts from the end and any other is an error.
    """

    operands = (Operand("data"), Operand("indices", INTEGER))
    examples = (
        Example("f32[n, 5]", "i64[m, 3] in -5..4", axis=-1, mode="raise", result="f32[n, m, 3]"),
        Example("f32[n, 5, 2]", "i64[] in -5..4", axis=-2, mode="raise", result="f32[n, 2]"),
        Example("f32[2, 3]", "i32[n]", result="f32[n]"),
        Example("f32[n, 4]", "i32[n, 3]", axis=1, batch_dims=1, mode="wrap", result="f32[n, 3]"),
    )
    axis: int | None = None
    batch_dims: int = 0
    mode: Literal["clip", "wrap", "fast", "raise"] = "clip"

    def infer(self, rules: ShapeRules, data: TensorType, indices: TensorType) -> TensorType:
        shape = (data.size,) if self.axis is None else data.shape
        axis, batch = normalize_axis(self.axis or 0, len(shape)), self.batch_dims
        if not 0 <= batch <= min(axis, indices.rank):
            raise Error(f"batch_dims {batch} must be between 0 and the axis")
        rules.equal_shapes(shape[:batch], indices.shape[:batch], "the batch dims are equal")
        return data.with_shape(replace_dims(shape, axis, *indices.shape[batch:]))

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        if self.axis is None or self.batch_dims or operands[1].rank > 1:
            return None
        result = axes if operands[1].rank else without_axes(axes, [self.axis % len(axes)])
        return Relayout(self.replace(axis=moved_axis(self.axis, axes)), [axes], [result])

    def compute(self, data: Array, indices: Array) -> Array:
        data = data.reshape(-1) if self.axis is None else data
        axis, batch = (self.axis or 0) % data.ndim, self.batch_dims
        length = data.shape[axis]
        if indices.size and (length == 0 or self.mode in ("raise", "fast")):
            check_indices(indices, length)
        elif indices.size:
            wide = indices if indices.dtype == np.uint64 else indices.astype(np.int64)
            indices = wide % length if self.mode == "wrap" else wide.clip(0, length - 1)
        indices = indices.astype(np.intp, copy=False)
        if batch == 0:
            return data[(slice(None),) * axis + (indices, ...)]
        shape = replace_dims(data.shape, axis, *indices.shape[batch:])
        result = np.empty(shape, data.dtype)  # type: ignore[arg-type]
        for position in np.ndindex(*data.shape[:batch]):
            result[position] = np.take(data[position], indices[position], axis - batch)
        return result

    def track(self, *operands: Array) -> Any:
        data, indices = operands
        return (
            self.compute(data, indices.astype(np.int64)) if dims.is_static(indices.flat) else None
        )


def check_indices(indices: Array, length: int) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -length <= index < length:
            raise Error(f"index {index} is out of range for an axis of size {length}")
