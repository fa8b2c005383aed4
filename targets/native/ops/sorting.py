"""Ops that order or search elements, and non-maximum suppression."""

import operator
from collections.abc import Sequence

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.detection import NonMaxSuppression
from xrelay.dialects.ops.sorting import Argsort, Argwhere, Sort, Sorting, TopK
from xrelay.targets.native.kernels.concatenation import join
from xrelay.targets.native.kernels.indexing.sorting import keys_of, order_of, true_positions
from xrelay.targets.native.kernels.indexing.suppression import suppress
from xrelay.targets.native.llvm.dtypes import wider
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.llvm.vector_math import maximum, minimum
from xrelay.targets.native.ops.indexing import pick
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers, result_dtype
from xrelay.targets.native.tensors import Tensor, apply, inverse


@lowers(Sort, Argsort, TopK, binds=True)
def _sort(plan: Plan, op: TensorOp, data: Tensor) -> Tensor | list[Tensor]:
    spec, data = op.spec_as(Sorting), plan.stored(data)
    axis = spec.axis % data.rank
    wanted = spec.count(data.shape[axis]) if isinstance(spec, TopK) else data.shape[axis]
    moved = [*range(axis), *range(axis + 1, data.rank), axis]
    keys = keys_of(data.transpose(moved), descending=not spec.is_ascend)
    order = order_of(plan, keys, wanted).transpose(inverse(moved))
    strides = replace_dims(data.strides, axis, 0)
    values = pick(data, order.shape, strides, [order * data.strides[axis]])
    if isinstance(spec, TopK):
        return spec.chosen(values, order.cast(spec.dtype or "int32"))
    return values if isinstance(spec, Sort) else order.cast(result_dtype(op))


def _coordinate(position: Value, step: Value, length: Value) -> Value:
    return position // step.at_least(1) % length.at_least(1)


def _coordinates(positions: Tensor, shape: Shape) -> list[Tensor]:
    if len(shape) == 1:
        return [positions]
    steps: Sequence[Dim] = [dims.product(shape[axis + 1 :]) for axis in range(len(shape))]
    return [apply(_coordinate, positions, *each, cost=20) for each in zip(steps, shape)]


def _side_by_side(plan: Plan, columns: Sequence[Tensor]) -> Tensor:
    """Vectors, or matrices, as the columns of a matrix."""
    parts = [each.insert_axes(each.rank, (1,)) for each in columns]
    return parts[0] if len(parts) == 1 else join(plan, parts, columns[0].rank)


@lowers(Argwhere, binds=True)
def _argwhere(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    positions, dtype = true_positions(plan, data.cast("bool")), result_dtype(op)
    if data.rank == 0:
        return Tensor.full((positions.size, 0), 0, dtype)
    return _side_by_side(plan, _coordinates(positions, data.shape)).cast(dtype)


@lowers(NonMaxSuppression, binds=True)
def _suppress(
    plan: Plan,
    op: TensorOp,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    least: Tensor | None = None,
) -> Tensor:
    spec, (images, classes, count) = op.spec_as(NonMaxSuppression), scores.shape
    boxes = plan.stored(boxes.resized((images, count, 4)))
    y, x, *others = (boxes.slice(2, each, 1).reshape((images, count)) for each in range(4))
    pairs = list(zip((y, x), others))
    if spec.center_point_box:
        low, high = ([at + size * half for at, size in pairs] for half in (-0.5, 0.5))
    else:
        low, high = ([apply(each, *pair) for pair in pairs] for each in (minimum, maximum))
    measures = _side_by_side(plan, [*low, *high, (high[0] - low[0]) * (high[1] - low[1])])
    passes = Tensor.full(scores.shape, True, "bool")
    if least is not None:
        wide = wider(scores.dtype, least.dtype)
        floor = least.cast(wide).broadcast(scores.shape)
        passes = apply(operator.gt, scores.cast(wide), floor, dtype="bool")
    limit = limit.cast(wider(limit.dtype, boxes.dtype))
    most = dims.minimum(count, dims.maximum(spec.max_per_class, 0))
    keys = keys_of(apply(Value.__neg__, scores))
    chosen, counts = suppress(plan, measures, keys, passes, limit, most)

    shape = images, classes, most
    ends = counts.insert_axes(2, (most,))
    rows = true_positions(plan, apply(operator.lt, Tensor.coordinate(shape, 2), ends, dtype="bool"))
    numbers = pick(chosen, rows.shape, (0,), [rows])
    return _side_by_side(plan, [*_coordinates(rows, shape)[:2], numbers])
