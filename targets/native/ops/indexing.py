"""Ops that read or write the elements that a tensor of indices names."""

from collections.abc import Sequence
from functools import partial

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Add, Maximum, Minimum, Multiply
from xrelay.dialects.ops.indexing import (
    NEGATIVE_INDEX,
    AlongAxis,
    ByCoordinates,
    Gather,
    GatherNd,
    Nonnegative,
    ScatterElements,
    ScatterNd,
)
from xrelay.dialects.ops.movement import Take
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.targets.native.kernels.block_weights.codes import BlockWeights
from xrelay.targets.native.kernels.indexing.scatters import scatter
from xrelay.targets.native.kernels.reductions.sums import needs_runs
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Index, Literal, Load
from xrelay.targets.native.ops.block_weights import decoded_rows
from xrelay.targets.native.ops.elementwise import floor_mod, function_of
from xrelay.targets.native.ops.reductions import folded, largest
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers, result_dtype, result_shape
from xrelay.targets.native.tensors import Assignment, Tensor, apply, typical

_OUTSIDE = "index {0} is out of range for an axis of size {1}"


def _huge_indices(op: TensorOp) -> str | None:
    return "native has no uint64 indices" if tensor_type(op.inputs[1]).dtype == "uint64" else None


def _is_outside(index: Value, length: Value) -> Value:
    return (index < -length) | (index >= length)


def _has_nothing_to_pick(index: Value, length: Value) -> Value:
    return length.equals(0)


def _clipped(index: Value, length: Value) -> Value:
    return index.at_most(length - 1).at_least(0)


def _from_front(index: Value, length: Value) -> Value:
    """Clipped as well, in case another thread writes to the indices after their check."""
    return _clipped((index < 0).select(index + length, index), length)


def _coordinates(plan: Plan, indices: Tensor, length: Dim, mode: str = "raise") -> Tensor:
    """Indices that are safe to follow. A step before stops the call if any is out of range."""
    known, wide = indices.array, plan.settled(indices).cast("int64")
    if mode in ("clip", "wrap"):
        if not dims.proves_le(1, length):
            plan.require_none(apply(_has_nothing_to_pick, wide, length, dtype="bool"), _OUTSIDE)
        return apply(_clipped if mode == "clip" else floor_mod, wide, length)
    reach = (
        None if known is None else max(int(known.max(initial=-1)) + 1, -int(known.min(initial=0)))
    )
    if reach is None or not dims.proves_le(reach, length):
        plan.require_none(apply(_is_outside, wide, length, dtype="bool"), _OUTSIDE)
    return apply(_from_front, wide, length)


def _is_negative(index: Value) -> Value:
    return index < 0


@lowers(Nonnegative)
def _nonnegative(plan: Plan, op: TensorOp, indices: Tensor) -> Tensor:
    indices = plan.settled(indices)
    plan.require_none(apply(_is_negative, indices, dtype="bool"), NEGATIVE_INDEX)
    return indices


def pick(data: Tensor, shape: Shape, strides: Shape, offsets: Sequence[Tensor]) -> Tensor:
    """The view `data`, walked with new strides from the sum of the offsets."""
    load = data.load
    index = Index.of(load.index.offset, (0 if d == 1 else s for d, s in zip(shape, strides)))
    extra = [sum(offsets[1:], offsets[0]).resized(shape).node] if offsets else []
    return Tensor.of(shape, Load.of(load.buffer, index, *extra))


def _rows(numbers: Tensor, matrix: Tensor) -> Tensor:
    offsets = (numbers * matrix.strides[0]).insert_axes(numbers.rank, matrix.shape[1:])
    return pick(matrix, offsets.shape, (*(0,) * numbers.rank, matrix.strides[1]), [offsets])


@lowers(Take, refuse=_huge_indices)
def _take(plan: Plan, op: TensorOp, data: Tensor, indices: Tensor) -> Tensor:
    spec = op.spec_as(Take)
    data = plan.reshape(data, (data.size,)) if spec.axis is None else data
    axis, batch, shape = (spec.axis or 0) % data.rank, spec.batch_dims, result_shape(op)
    length, picked = data.shape[axis], indices.shape[batch:]
    if isinstance(data.node, BlockWeights):
        rows = partial(_rows, _coordinates(plan, indices, length, spec.mode))
        return decoded_rows(plan, data.node, shape[-1], rows)

    def only(position: Dim) -> Tensor:
        one = data.slice(axis, position, 1)
        return one.reshape(replace_dims(data.shape, axis)).insert_axes(axis, picked)

    if isinstance(counter := indices.node, Index) and not counter.axes:
        count = plan.counts.get(counter.offset)
        if count is not None and dims.proves_le(count, length):
            return only(counter.offset)
    coordinates = _coordinates(plan, indices, length, spec.mode)
    index = indices.node.value if isinstance(indices.node, Literal) else None
    checked = spec.mode in ("raise", "fast") and indices.size == 1
    if index is not None and (checked or (index >= 0 and dims.proves_le(index + 1, length))):
        return only(index if index >= 0 else length + index)
    data = plan.stored(data)
    if (table := data.array) is not None:
        plan.looked_up.append(table)
    offsets = coordinates * data.strides[axis]
    offsets = offsets.insert_axes(indices.rank, data.shape[axis + 1 :])
    offsets = offsets.insert_axes(batch, data.shape[batch:axis])
    return pick(data, shape, replace_dims(data.strides, axis, *(0,) * len(picked)), [offsets])


def _along_axis(plan: Plan, op: TensorOp, data: Tensor, indices: Tensor) -> Tensor:
    spec = op.spec_as(AlongAxis)
    axis = spec.axis % data.rank
    offsets = _coordinates(plan, indices, data.shape[axis]) * data.strides[axis]
    return pick(data, indices.shape, replace_dims(data.strides, axis, 0), [offsets])


def _by_coordinates(plan: Plan, op: TensorOp, data: Tensor, indices: Tensor) -> Tensor:
    spec = op.spec_as(ByCoordinates)
    indices = plan.settled(indices)
    index_axis, batch = spec.index_axis % indices.rank, getattr(spec, "batch_dims", 0)
    positions = replace_dims(indices.shape, index_axis)
    end = batch + dims.evaluate(indices.shape[index_axis], {})
    offsets = []
    for axis in range(batch, end):
        column = indices.slice(index_axis, axis - batch, 1).reshape(positions)
        offset = _coordinates(plan, column, data.shape[axis]) * data.strides[axis]
        offsets.append(offset.insert_axes(len(positions), data.shape[end:]))
    strides = (*data.strides[:batch], *(0,) * (len(positions) - batch), *data.strides[end:])
    return pick(data, (*positions, *data.shape[end:]), strides, offsets)


def _named_elements(plan: Plan, op: TensorOp, view: Tensor, indices: Tensor) -> Tensor:
    find = _along_axis if isinstance(op.spec, AlongAxis) else _by_coordinates
    return find(plan, op, view, indices)


@lowers(Gather, GatherNd, refuse=_huge_indices)
def _gather(plan: Plan, op: TensorOp, data: Tensor, indices: Tensor) -> Tensor:
    return _named_elements(plan, op, plan.stored(data), indices)


_COMBINATIONS = {"add": Add, "mul": Multiply, "min": Minimum, "max": Maximum}


def _combination(op: TensorOp) -> str:
    spec = op.spec
    return spec.reduction if isinstance(spec, ScatterElements) else op.spec_as(ScatterNd).mode


def _unusual_scatter(op: TensorOp) -> str | None:
    how, dtype = _combination(op), result_dtype(op)
    if how == "mean" or (how != "update" and dtype == "bool"):
        return f"native cannot scatter {dtype} by '{how}'"
    return _huge_indices(op)


@lowers(ScatterElements, ScatterNd, refuse=_unusual_scatter)
def _scatter(plan: Plan, op: TensorOp, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Where many updates may meet, they are combined in float64."""
    how, dtype = _combination(op), data.dtype
    is_long = how in ("add", "mul") and needs_runs(dtype, _most_for_one_place(op, indices))
    widens_all = is_long and typical(data.size) <= 2 * typical(updates.size)
    result = plan.copy(data.cast("float64") if widens_all else data)
    places = _named_elements(plan, op, result, indices)

    def combine_into(totals: Tensor, when: Tensor | None = None) -> None:
        new = updates.resized(places.shape).cast(totals.dtype)
        new = new if how == "update" else function_of(_COMBINATIONS[how], totals, new)
        scatter(plan, Assignment.of(new, totals), when)

    if widens_all or not is_long:
        combine_into(places)
        return result.cast(dtype)
    is_crowded = None
    if isinstance(op.spec, ScatterNd) and updates.rank >= indices.rank:  # slices are cheap to count
        most = _most_met(plan, op, data, indices)
        is_crowded = plan.copy(apply(Value.__gt__, most, LONGEST_RUN, dtype="bool"))
        combine_into(places, plan.copy(apply(Value.__invert__, is_crowded)))
    wide = plan.allocate(data.shape, "float64").load.buffer  # touched only at the places
    totals = Tensor.of(places.shape, Load.of(wide, *places.load.args))
    scatter(plan, Assignment.of(places.cast("float64"), totals), is_crowded)
    combine_into(totals, is_crowded)
    scatter(plan, Assignment.of(totals.cast(dtype), places), is_crowded)
    return result


def _most_met(plan: Plan, op: TensorOp, data: Tensor, indices: Tensor) -> Tensor:
    """How many updates the busiest slice gets."""
    depth = dims.evaluate(indices.shape[op.spec_as(ByCoordinates).index_axis], {})
    counts = plan.copy(Tensor.full(data.shape[:depth], 0, "int64"))
    places = _by_coordinates(plan, op, counts, indices)
    scatter(plan, Assignment.of(places + 1, places))
    return folded(plan, counts, range(depth), largest("int64")).reshape(())


def _most_for_one_place(op: TensorOp, indices: Tensor) -> Dim:
    """How many of a scatter's updates can meet."""
    if isinstance(op.spec, AlongAxis):
        return indices.shape[op.spec.axis]
    index_axis = op.spec_as(ByCoordinates).index_axis % indices.rank
    return dims.product(replace_dims(indices.shape, index_axis))
