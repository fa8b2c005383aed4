"""Pooling over regions of interest, and non-maximum suppression."""

from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import math

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.detection import NonMaxSuppression, RoiAlign, RoiPool
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.ops.sampling import Tap, neighbours, weighted_pixels
from xrelay.passes.to_linalg.ops.sorting import ascending, coordinates_of, places_of
from xrelay.passes.to_linalg.scalars import INDEX, Scalar
from xrelay.passes.to_linalg.tensors import Index, Tensor

Sides = tuple[tuple[Scalar, Scalar], ...]
"""The start and the end of a region, in y and in x."""


def _aligned_bin(spec: RoiAlign, data: Tensor, plane: Index, at: Index, sides: Sides) -> Scalar:
    code, counts, spans = data.code, [], []
    for (start, end), bins in zip(sides, spec.pooled_size):
        start, length = (
            (start - 0.5, end - start) if spec.aligned else (start, (end - start).maximum(1))
        )
        points = spec.sample_ratio if spec.sample_ratio > 0 else (length / bins).ceil()
        counts.append(code.scalar(points).maximum(0))
        spans.append((start, length / bins))

    def taps(axis: int, point: Scalar, size: Dim) -> list[Tap]:
        start, width = spans[axis]
        place = start + ((point.astype(width.dtype) + 0.5) / counts[axis] + at[axis]) * width
        near = (place >= -1) & (place <= size)
        return [(near.select(p, -1), weight) for p, weight in neighbours(place.clip(0, size - 1))]

    def step(number: Scalar, total: Scalar) -> list[Scalar]:
        both = list(map(taps, (0, 1), (number // counts[1], number % counts[1]), data.shape[2:]))
        combine = Scalar.maximum if spec.mode == "max_corner" else Scalar.__add__
        value = reduce(combine, weighted_pixels(data, plane, both))
        return [total + value if spec.mode == "avg" else total.maximum(value)]

    count, is_mean = counts[0] * counts[1], spec.mode == "avg"
    (total,) = code.loop(count, [code.scalar(0 if is_mean else -np.inf, data.dtype)], step)
    return (count > 0).select(total / count if is_mean else total, 0)


def _largest_in_bin(spec: RoiPool, data: Tensor, plane: Index, at: Index, sides: Sides) -> Scalar:
    ranges = []
    for side, place, bins, size in zip(sides, at, spec.pooled_size, data.shape[2:]):
        low, last = (x.through(math.RoundOp) for x in side)
        width = (last - low + 1).maximum(1) / bins
        edges = (width * place).floor(), (width * (place + 1)).ceil()
        first, end = ((edge + low).astype(INDEX).clip(0, size) for edge in edges)
        ranges.append((first, (end - first).maximum(0)))
    (top, high), (left, wide) = ranges
    (best,) = data.code.loop(
        high * wide,
        [data.code.scalar(-np.inf, data.dtype)],
        lambda i, best: [best.maximum(data[*plane, top + i // wide, left + i % wide])],
    )
    return (high * wide > 0).select(best, 0)


@lowers(RoiAlign, RoiPool)
def region_pool(
    code: Code, spec: RoiAlign | RoiPool, result: TensorType, data: Tensor, rois: Tensor
) -> Tensor:
    data, rois, images = data.widened(), rois.widened(), data.shape[0]
    code.check_all(rois.part(1, 0, 1), lambda x: (x >= 0) & (x < images), "a region names no image")
    pool: Any = _aligned_bin if isinstance(spec, RoiAlign) else _largest_in_bin

    def element(at: Index) -> Scalar:
        image = rois[at[0], 0].astype(INDEX).clip(0, images - 1)
        x1, y1, x2, y2 = (rois[at[0], column] * spec.spatial_scale for column in range(1, 5))
        return pool(spec, data, [image, at[1]], at[2:], ((y1, y2), (x1, x2)))

    return code.generate(result.shape, result.dtype, element)


def _overlap(spec: NonMaxSuppression, boxes: Tensor, image: Scalar, *pair: Scalar) -> Scalar:
    def side(box: Scalar, axis: int) -> tuple[Scalar, Scalar]:
        a, b = boxes[image, box, axis], boxes[image, box, axis + 2]
        return (a - b / 2, a + b / 2) if spec.center_point_box else (a.minimum(b), a.maximum(b))

    first, second = ([side(box, axis) for axis in (0, 1)] for box in pair)
    common = [(b.minimum(d) - a.maximum(c)).maximum(0) for (a, b), (c, d) in zip(first, second)]
    areas = [(y[1] - y[0]) * (x[1] - x[0]) for y, x in (first, second)]
    shared = common[0] * common[1]
    return shared / (areas[0] + areas[1] - shared)


@lowers(NonMaxSuppression)
def nms(code: Code, spec: NonMaxSuppression, result: TensorType, *operands: Tensor) -> Tensor:
    """In order of score, each box that is still kept strikes out later ones that it overlaps."""
    boxes, scores, limit, *least = operands
    shape, order = scores.shape, ascending(code, -scores, 2)

    def is_candidate(at: Index) -> Any:
        return scores[*at[:2], order[at]] > least[0][()] if least else 1

    def stays(at: Index, kept: Tensor, rank: Scalar) -> Scalar:
        is_near = _overlap(spec, boxes, at[0], order[*at[:2], rank], order[at]) > limit[()]
        return (is_near & (at[2] > rank) & (kept[*at[:2], rank] > 0)).select(0, kept[at])

    kept = code.rounds(shape[2], order.type, is_candidate, stays)
    most = dims.maximum(spec.max_per_class, 0)
    kept = code.map(
        "int64", lambda x, n: (n <= most).select(x, 0), kept, code.relay.cumsum(kept, axis=2)
    )
    rows = coordinates_of(code, places_of(code, kept.reshape((kept.size,))), shape, "int64")

    def element(at: Index, x: Scalar) -> Scalar:
        return at[1].equals(2).select(order[[rows[at[0], axis] for axis in range(3)]], x)

    return code.generate(rows.shape, "int64", element, rows)
