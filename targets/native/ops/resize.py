"""Resizing, which keeps the image's layout."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import cast

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Relation, Shape, select
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.resize import ROUNDINGS, TIE, Resize, coordinate, cubic_weight
from xrelay.targets.native.kernels.strided_loops import SHORT_ROW
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Buffer, Index, Load
from xrelay.targets.native.ops.elementwise import along
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.registry import floats_only, lowers, result_dtype, result_shape
from xrelay.targets.native.tensors import Assignment, Tensor, apply, inverse, typical


def _changes(op: TensorOp) -> dict[int, float | None]:
    """The axes to resample, each with its stated scale. Those that are dims were refused."""
    changes = op.spec_as(Resize).changes(tensor_type(op.inputs[0]).shape, result_shape(op))
    return cast(dict[int, float | None], changes)


def _unusual_resize(op: TensorOp) -> str | None:
    spec = op.spec_as(Resize)
    if spec.antialias or spec.crops:
        return "native does not resize with antialiasing, or to a region"
    if spec.keep_aspect_ratio_policy != "stretch":
        return "native does not keep an aspect ratio"
    if op.runtime_operands.keys() - {"size"} or not dims.is_static(spec.scales or ()):
        return "native must know the scales before the program runs"
    if op.binds and not op.runtime_operands:
        return "native must know the result's shape before the op runs"
    return None if spec.method == "nearest_neighbor" else floats_only(op)


def _coordinate(at: Value, old: Value, new: Value, scale: float | None, mode: str) -> Value:
    ratio = new / old if scale is None else scale
    return coordinate(mode, at, old, new, (new - 1).at_least(1), ratio)


def _nearest(at: Value, rounding: str) -> Value:
    tie, (direction, shift) = (at * 2).intrinsic("rint") / 2, ROUNDINGS[rounding]
    at = (abs(at - tie) <= (abs(at) + 0.5) * TIE).select(tie, at)
    return (at + shift).intrinsic(direction)


def _clipped(cell: Value, last: Value) -> Value:
    return cell.at_most(last).at_least(0).cast("int64")


def _mixed(low: Value, high: Value, share: Value) -> Value:
    return low * (1 - share) + high * share


def _cubic_weight(cell: Value, at: Value, old: Value, alpha: float, excludes: bool) -> Value:
    distance = abs(cell - at)
    near, far = (cubic_weight(distance, alpha, is_near) for is_near in (True, False))
    weight = (distance <= 1).select(near, far)
    return ((cell >= 0) & (cell < old)).select(weight, 0) if excludes else weight


def _share(weight: Value, total: Value) -> Value:
    return weight / total.equals(0).select(1, total)


def _resampled(
    plan: Plan, spec: Resize, data: Tensor, axis: int, count: Dim, scale: float | None
) -> Tensor:
    data = plan.stored(data)
    old, shape, load = data.shape[axis], replace_dims(data.shape, axis, count), data.load
    like = Tensor.full(shape, 0, "int64")
    positions = Tensor.positions((count,)).cast("float64")
    mode = spec.coordinate_transformation_mode
    at = apply(_coordinate, positions, old, count, parameters=(scale, mode))
    # The interpreter leaves an axis alone if its stated size turns out to be the old one.
    same = select(Relation(old, "==", count), int(scale is None and not spec.resample_all), 0)

    def unless_same(new: Tensor, kept: Tensor) -> Tensor:
        return apply(Value.select, Tensor.full(new.shape, same, "bool"), kept, new, dtype=new.dtype)

    def picked(cells: Tensor) -> Tensor:
        offsets = plan.stored(apply(_clipped, cells, old - 1, dtype="int64") * data.strides[axis])
        index = Index.of(load.index.offset, replace_dims(data.strides, axis, 0))
        return Tensor.of(shape, Load.of(load.buffer, index, along(offsets, axis, like).node))

    if spec.method == "nearest_neighbor":
        cells = apply(_nearest, at, parameters=(spec.rounding,))
        return picked(unless_same(cells, positions))
    low = apply(Value.intrinsic, at, parameters=("floor",))
    if spec.method == "linear":
        share = along(plan.stored((at - low).cast(data.dtype)), axis, like)
        mixed = apply(_mixed, picked(low), picked(low + 1), share)
    else:
        cells = [low + step for step in range(-1, 3)]
        options = spec.cubic_alpha, spec.cubic_exclude
        weights = [apply(_cubic_weight, each, at, old, parameters=options) for each in cells]
        total = reduce(operator.add, weights)
        shares = (plan.stored(apply(_share, each, total).cast(data.dtype)) for each in weights)
        terms = (picked(cell) * along(share, axis, like) for cell, share in zip(cells, shares))
        mixed = reduce(operator.add, terms)
    return mixed if same == 0 else unless_same(mixed, picked(positions))


def _evenly_picked(
    plan: Plan, spec: Resize, data: Tensor, axis: int, count: Dim, scale: float | None
) -> Tensor | None:
    """Nearest neighbours that need no gather: a slice, or a few repeats along the last axis."""
    old = data.shape[axis]
    if spec.method != "nearest_neighbor" or not isinstance(old, int) or not isinstance(count, int):
        return None
    repeats = max(count // old, 1)
    if repeats > (SHORT_ROW if axis == data.rank - 1 else 1):
        return None
    alone = spec.replace(axes=(0,), size=None if scale else (count,), scales=scale and (scale,))
    picks = alone.compute(np.arange(old))
    first, step = int(picks[0]), int(picks[min(repeats, count - 1)] - picks[0])
    if count % repeats or (picks != first + np.arange(count) // repeats * step).any():
        return None
    picked = plan.stored(data).slice(axis, first, count // repeats, step)
    shape = replace_dims(data.shape, axis, count)
    return plan.reshape(picked.insert_axes(axis + 1, (repeats,)), shape)


@dataclass
class _Resizing(Producer):
    """A gather has no layout of its own. This keeps the data's, whose axes are in `order`."""

    spec: Resize
    changes: dict[int, float | None]
    data: Tensor
    sizes: Shape
    order: Sequence[int]
    priority = -1

    def __post_init__(self) -> None:
        self.shape, self.dtype = tuple(self.sizes[axis] for axis in self.order), self.data.dtype

    def _shrinks(self, axis: int) -> bool:
        scale = self.changes[axis]
        return scale < 1 if scale else typical(self.sizes[axis]) < typical(self.data.shape[axis])

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        """Only the innermost axis needs gathers, so it goes when the image is smallest."""
        plan.fill(work.value.node, but=[result])
        work, data, order = work.transpose(inverse(self.order)), self.data, self.order
        if work.target.layout != order and typical(data.size) < typical(work.size):
            order = work.target.layout
            data = plan.copy(data, order)  # which costs less before it grows
        data = data.transpose(order)
        changed = [axis for axis in order if axis in self.changes]
        first = list(filter(self._shrinks, changed))
        for axis in (*first, *(axis for axis in reversed(changed) if axis not in first)):
            place, count, scale = order.index(axis), self.sizes[axis], self.changes[axis]
            even = _evenly_picked(plan, self.spec, data, place, count, scale)
            data = even or _resampled(plan, self.spec, data, place, count, scale)
        plan.assign_with(work, result, data.transpose(inverse(order)))


@lowers(Resize, refuse=_unusual_resize, binds=True)
def _resize(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    shape, changes = result_shape(op), _changes(op)
    if 0 in shape:
        return Tensor.full(shape, 0, result_dtype(op))
    resizing = _Resizing(op.spec_as(Resize), changes, data, shape, data.layout)
    return plan.pending(resizing).transpose(inverse(data.layout)).cast(result_dtype(op))
