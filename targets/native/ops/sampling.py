"""Ops that read an image between its pixels."""

import itertools
import operator
from functools import partial, reduce

from xrelay.dialects.dims import Dim
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.detection import RoiAlign
from xrelay.dialects.ops.sampling import GridSample
from xrelay.targets.native.kernels.windows.images import channels_first
from xrelay.targets.native.kernels.windows.regions import align_regions
from xrelay.targets.native.llvm.dtypes import wider
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.ops.elementwise import floor_mod
from xrelay.targets.native.ops.indexing import pick
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import floats_only, lowers, result_shape
from xrelay.targets.native.tensors import Tensor, apply, typical

_MANY_CHANNELS = 8
"""From here on, vectors run along the channels, and not across positions with gathers."""


def _channels_last(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def _with_channels_last(plan: Plan, data: Tensor) -> Tensor:
    if data.is_view and data.strides[1] in (0, 1):
        return plan.stored(data)
    return plan.copy(data, _channels_last(data.rank))


def _position(coordinate: Value, size: Value, padding: str, align_corners: bool) -> Value:
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    at = (coordinate + 1) / 2 * span + low
    if padding == "reflection":
        at = span.equals(0).select(at, span + low - abs(floor_mod(at - low, span * 2) - span))
    return at if padding == "zeros" else at.at_least(0).at_most(size - 1)


def _offset(pixel: Value, size: Value) -> Value:
    """-1 outside the image."""
    return ((pixel >= 0) & (pixel < size)).select(pixel, -1).cast("int64")


def _taps(
    plan: Plan, spec: GridSample, coordinates: Tensor, size: Dim
) -> list[tuple[Tensor, Tensor]]:
    """The pixels along one axis, and their weights."""
    at = apply(_position, coordinates, size, parameters=(spec.padding_mode, spec.align_corners))
    at = plan.copy(at)
    if spec.method == "nearest":
        nearest = apply(Value.intrinsic, at, parameters=("rint",))
        pairs = [(nearest, Tensor.full(at.shape, 1, at.dtype))]
    else:
        low = apply(Value.intrinsic, at, parameters=("floor",))
        pairs = [(low, low + 1 - at), (low + 1, at - low)]
    if spec.padding_mode != "zeros":  # the pixel past the last has no weight
        pairs = [(apply(Value.at_most, pixel, size - 1), weight) for pixel, weight in pairs]
    return [(apply(_offset, pixel, size, dtype="int64"), weight) for pixel, weight in pairs]


def _unusual_sampling(op: TensorOp) -> str | None:
    is_cubic = op.spec_as(GridSample).method == "bicubic"
    return "native has no bicubic sampling" if is_cubic else floats_only(op)


def _term(pixel: Value, weight: Value, offset: Value) -> Value:
    return (offset >= 0).select(pixel.cast(weight.dtype) * weight, 0)


@lowers(GridSample, refuse=_unusual_sampling)
def _grid_sample(plan: Plan, op: TensorOp, data: Tensor, grid: Tensor) -> Tensor:
    spec, shape, rank = op.spec_as(GridSample), result_shape(op), data.rank
    is_deep = typical(shape[1]) >= _MANY_CHANNELS
    data = _with_channels_last(plan, data) if is_deep else plan.stored(data)
    grid = plan.stored(grid)
    if spec.coordinate_axis == -1:
        grid = channels_first(grid)
    taps = [
        _taps(plan, spec, grid.slice(1, rank - 1 - axis, 1), data.shape[axis])
        for axis in range(2, rank)
    ]
    wide, terms = wider(data.dtype, grid.dtype), list[Tensor]()
    for choice in itertools.product(*taps):
        pixels, weights = zip(*choice)
        least = reduce(partial(apply, Value.at_most), pixels)
        steps = (apply(Value.at_least, at, 0) * s for at, s in zip(pixels, data.strides[2:]))
        parts = reduce(operator.add, steps), reduce(operator.mul, weights), least
        offset, weight, least = (each.resized(shape) for each in parts)
        read = pick(data, shape, (*data.strides[:2], *[0] * (rank - 2)), [offset])
        terms.append(apply(_term, read, weight.cast(wide), least, dtype=wide))
    total = reduce(operator.add, terms).cast(data.dtype)
    return plan.copy(total, _channels_last(rank) if is_deep else None)


@lowers(RoiAlign)
def _roi_align(plan: Plan, op: TensorOp, data: Tensor, rois: Tensor) -> Tensor:
    result = plan.allocate(result_shape(op), data.dtype, _channels_last(4))
    align_regions(plan, op.spec_as(RoiAlign), _with_channels_last(plan, data), rois, result)
    return result
