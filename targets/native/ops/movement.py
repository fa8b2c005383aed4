"""Ops that make, reshape, slice and join tensors. Most only change strides."""

import itertools
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ir.shape_rules import ShapeRules, pad_rank, replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import creation, movement, reshape
from xrelay.dialects.ops.arrangement import ReverseReshape
from xrelay.dialects.ops.padding import Pad
from xrelay.targets.native.kernels.concatenation import deferred_copy, join, join_growing
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Index
from xrelay.targets.native.ops.elementwise import floor_mod
from xrelay.targets.native.ops.indexing import pick
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers, result_dtype, result_shape
from xrelay.targets.native.tensors import Tensor, apply, inverse

_IMAGE_RANK = 4
_LEAST_SERIES = 3


def reshaped_in_layout(plan: Plan, data: Tensor, shape: Shape) -> Tensor:
    """Where an image must be copied, the axes that were innermost in memory stay so."""
    if (view := data.try_reshape(shape)) is not None or len(shape) < _IMAGE_RANK:
        return view or plan.reshape(data, shape)
    inner = next(axis for axis in data.layout[::-1] if data.shape[axis] != 1)
    old, new = ([dims.product(s[:end]) for end in range(len(s))] for s in (data.shape, shape))
    cuts = [axis for axis, size in enumerate(old) if size in new]
    if cuts[-1] <= inner:
        return plan.reshape(data, shape)
    start, end = max(cut for cut in cuts if cut <= inner), min(cut for cut in cuts if cut > inner)

    def moved_last(start: int, end: int, rank: int) -> list[int]:
        return [*range(start), *range(end, rank), *range(start, end)]

    order = moved_last(new.index(old[start]), new.index(old[end]), len(shape))
    moved = data.transpose(moved_last(start, end, data.rank))
    return plan.reshape(moved, tuple(shape[axis] for axis in order)).transpose(inverse(order))


@lowers(reshape.Reshape, binds=True)
@lowers(reshape.Squeeze, reshape.ExpandDims, reshape.BatchFlatten, ReverseReshape)
def _reshape(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    shape = result_shape(op)
    if _repeats_heads(data, shape):
        data = deferred_copy(plan, data)
    return reshaped_in_layout(plan, data, shape)


def _repeats_heads(data: Tensor, shape: Shape) -> bool:
    """Whether it merges away the axis along which matrices repeat, which attention can undo."""
    is_repeated = data.rank > 3 and data.rank - 3 not in data.node.axes and data.shape[-3] != 1
    return is_repeated and shape[-2:] == data.shape[-2:] and data.try_reshape(shape) is None


@lowers(movement.Transpose)
def _transpose(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    return data.transpose(op.spec_as(movement.Transpose).permutation(data.rank))


@lowers(movement.BroadcastTo, creation.Full, binds=True)
def _broadcast(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    return data.cast(result_dtype(op)).broadcast(result_shape(op))


@lowers(movement.Tile, binds=True)
def _tile(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    """It has a decomposition, but the data cannot decide sizes in that."""
    rank, reps = len(result_shape(op)), op.spec_as(movement.Tile).reps
    data = data.reshape(pad_rank(data.shape, rank))
    for axis, count in enumerate(pad_rank(reps, rank)):
        data = data.insert_axes(2 * axis, (count,))
    return _reshape(plan, op, data)


def _symbolic_strides(op: TensorOp) -> str | None:
    spec = op.spec_with_stand_ins
    assert isinstance(spec, movement.StridedSlice)
    is_static = dims.is_static((*(spec.strides or ()), *(spec.axes or ())))
    return None if is_static else "native needs static strides and axes"


@lowers(movement.StridedSlice, refuse=_symbolic_strides, binds=True)
def _slice(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    spec = op.spec_as(movement.StridedSlice)
    for axis, (start, step, length) in spec.ranges(data.shape).items():
        data = data.slice(axis, start, length, step)
    return data


@lowers(movement.Split, binds=True)
def _split(plan: Plan, op: TensorOp, data: Tensor) -> list[Tensor]:
    spec = op.spec_as(movement.Split)
    axis = spec.axis % data.rank
    lengths = spec.lengths(ShapeRules(conditional=True), data.shape[axis])
    starts = itertools.accumulate(lengths, initial=0)
    return [data.slice(axis, start, length) for start, length in zip(starts, lengths)]


@lowers(movement.Concatenate, binds=True)
def _concatenate(plan: Plan, op: TensorOp, *parts: Tensor) -> Tensor:
    spec = op.spec_as(movement.Concatenate)
    shape = result_shape(op)
    axis = spec.axis % len(shape)
    fitted = [part.resized(replace_dims(shape, axis, part.shape[axis])) for part in parts]
    if (longest := _longest_of_series(op, axis)) is not None:
        return join_growing(plan, longest, fitted, axis, result_shape(longest)[axis])
    return join(plan, fitted, axis)


def _longest_of_series(op: TensorOp, axis: int) -> TensorOp | None:
    """Where concatenations each add parts to those of another, as in a dense block: the last."""
    series = []
    for user in dict.fromkeys(use.operation for use in op.inputs[0].uses):
        if isinstance(user, TensorOp) and isinstance(user.spec, movement.Concatenate):
            shape = result_shape(user)
            is_alike = user.parent is op.parent and user.spec.axis % len(shape) == axis
            if is_alike and dims.is_static([shape[axis]]):
                series.append(user)
    if len(series) < _LEAST_SERIES:
        return None
    longest = max(series, key=lambda each: len(each.inputs))
    start_alike = all(a is b for each in series for a, b in zip(each.inputs, longest.inputs))
    return longest if start_alike and op in series else None


def _symbolic_axes(op: TensorOp) -> str | None:
    spec = op.spec_with_stand_ins
    assert isinstance(spec, Pad)
    return None if dims.is_static(spec.axes or ()) else "native needs static axes"


@lowers(Pad, refuse=_symbolic_axes, binds=True)
def _pad(plan: Plan, op: TensorOp, data: Tensor, value: Tensor | None = None) -> Tensor:
    """A negative width crops: after a constant is added, but before elements are copied."""
    spec = op.spec_as(Pad)
    filler = value.cast(data.dtype) if value else Tensor.full((), 0, data.dtype)
    for axis, widths in enumerate(spec.widths(data.rank)):
        before, after = (dims.maximum(width, 0) for width in widths)
        cut, total = before - widths[0], data.shape[axis] + sum(widths)
        if before == after == 0:
            data = data.slice(axis, cut, total)
        elif spec.pad_mode == "constant":
            ends = [filler.broadcast(replace_dims(data.shape, axis, n)) for n in (before, after)]
            data = join(plan, [ends[0], data, ends[1]], axis).slice(axis, cut, total)
        else:
            data = plan.stored(data).slice(axis, cut, total - before - after)
            ends = _copied_ends(data, axis, spec.pad_mode, before, after)
            data = join(plan, [ends[0], data, ends[1]], axis)
    return data


def _copied_ends(data: Tensor, axis: int, mode: str, before: Dim, after: Dim) -> list[Tensor]:
    size = data.shape[axis]
    if mode == "edge":
        return [data.slice(axis, 0, before, 0), data.slice(axis, size - 1, after, 0)]
    if not dims.proves_le(dims.maximum(before, after), size if mode == "wrap" else size - 1):
        spans = (-before, before), (size, after)
        return [_going_round(data, axis, mode, first, count) for first, count in spans]
    if mode == "wrap":
        return [data.slice(axis, size - before, before), data.slice(axis, 0, after)]
    return [data.slice(axis, before, before, -1), data.slice(axis, size - 2, after, -1)]


def _going_round(data: Tensor, axis: int, mode: str, first: Dim, count: Dim) -> Tensor:
    """Padding that may be wider than the data, from the position `first` outside it."""
    size, shape = data.shape[axis], replace_dims(data.shape, axis, count)
    period = dims.maximum(size if mode == "wrap" else 2 * size - 2, 1)
    source = apply(floor_mod, Tensor.coordinate(shape, axis) + first, period)
    if mode == "reflect":
        source = apply(Value.at_most, source, source * -1 + period)
    return pick(data, shape, replace_dims(data.strides, axis, 0), [source * data.strides[axis]])


@lowers(creation.Dims, creation.ShapeOf, creation.NdarraySize)
def _dims(plan: Plan, op: TensorOp, *operands: Tensor) -> Tensor:
    contents: Any = op.spec.track_types(*map(tensor_type, op.inputs))
    values, dtype = contents.ravel().tolist(), result_dtype(op)
    if dims.is_static(values):
        return Tensor.constant(contents.astype(np.int64).astype(dtype))
    parts = [Tensor.full((1,), value, "int64").cast(dtype) for value in values]
    return (join(plan, parts, 0) if len(parts) > 1 else parts[0]).reshape(result_shape(op))


def _unusual_range(op: TensorOp) -> str | None:
    """Only the length may be left to the data, and a dim stands for integers of moderate size."""
    spec = op.spec_as(creation.Arange)
    is_plain = all(type(x) is int and abs(x) < 1 << 32 for x in (spec.start, spec.step))
    is_open = op.binds or op.runtime_operands
    return "native must know 'start' and 'step' as integers" if is_open and not is_plain else None


@lowers(creation.Arange, refuse=_unusual_range, binds=True)
def _arange(plan: Plan, op: TensorOp) -> Tensor:
    spec = op.spec_as(creation.Arange)
    shape, dtype = result_shape(op), result_dtype(op)
    if not isinstance(spec.start, float) and not isinstance(spec.step, float):
        return Tensor.of(shape, Index.of(spec.start, (spec.step,))).cast(dtype)
    wide = "float64" if dtype.startswith("float") else "int64"
    return (Tensor.positions(shape).cast(wide) * spec.step + spec.start).cast(dtype)
