"""Pools interpolated points in the bins of regions of interest, a vector of channels at a time."""

import itertools
import math
import operator
from functools import reduce

from xrelay.dialects.ops.detection import RoiAlign
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.llvm.values import Int, Value
from xrelay.targets.native.llvm.vector_math import maximum
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor

_MOST_POINTS = 1 << 16
"""The most points along one side of a bin."""
_USUAL_COST = 40


class _Side:
    """One axis of one region."""

    def __init__(
        self, kernel: Kernel, spec: RoiAlign, ends: tuple[Value, Value], bins: int, size: Int
    ) -> None:
        start, end = (each * spec.spatial_scale for each in ends)
        self._start = start - 0.5 if spec.aligned else start
        self._bin = (end - start if spec.aligned else (end - start).at_least(1)) / bins
        self._size = kernel.unify(size)[0].cast(start.dtype)
        self.points = kernel.constant(spec.sample_ratio)
        if spec.sample_ratio <= 0:
            with kernel.when(~(self._bin <= _MOST_POINTS)):
                kernel.fail("the size of a region is too large, or is not a number")
            self.points = self._bin.intrinsic("ceil").at_least(0).cast("int64")

    def taps(self, number: Int, point: Value) -> list[tuple[Value, Value, Value]]:
        """The two pixels around a point of a bin, each with its weight and whether it counts."""
        size, code = self._size, point.code
        number, point, points = (e.cast(size.dtype) for e in code.unify(number, point, self.points))
        at = self._start + (number + (point + 0.5) / points) * self._bin
        is_near = (at >= -1) & (at <= size)
        at = is_near.select(at.at_least(0).at_most(size - 1), 0)
        low = at.intrinsic("floor")
        pairs = (low, low + 1 - at), (low + 1, at - low)
        return [(p.at_most(size - 1).cast("int64"), w, is_near & (p < size)) for p, w in pairs]


def align_regions(plan: Plan, spec: RoiAlign, data: Tensor, rois: Tensor, result: Tensor) -> None:
    """`data` is a view. It and the result are best channels-last."""
    plan.fill(rois.node)
    kernel, (count, channels, *bins) = Kernel(plan.cpu), result.shape
    corners = maximum if spec.mode == "max_corner" else operator.add
    pool, first = (operator.add, 0) if spec.mode == "avg" else (maximum, -math.inf)
    share = Share(plan, kernel, (count, *bins), 1, channels * _USUAL_COST)
    with share.rows() as ((region, *place), _):
        image, x1, y1, x2, y2 = (Cursor(kernel, [region, i]).value(rois.node) for i in range(5))
        images = kernel.argument(data.shape[0])
        with kernel.when(~((image >= 0) & (image < images.cast(image.dtype)))):
            kernel.fail("a region names image {0} of {1}", image, images)
        down, across = (
            _Side(kernel, spec, ends, number, kernel.size(size))
            for ends, number, size in zip(((y1, y2), (x1, x2)), spec.pooled_size, data.shape[2:])
        )
        points = down.points * across.points
        start = Cursor(kernel, [region, 0, *place])
        for cursor in start.sweep((), 1, channels, kernel.width(channels, registers=4)):
            total = kernel.variable(kernel.constant(first, data.dtype, cursor.lanes))
            with kernel.loop(0, down.points) as i, kernel.loop(0, across.points) as j:
                terms: list[Value] = []
                for y, x in itertools.product(down.taps(place[0], i), across.taps(place[1], j)):
                    pixel = cursor.moved(0, image.cast("int64")).moved(2, y[0]).moved(3, x[0])
                    term = pixel.vector(data.node) * (y[1] * x[1]).cast(data.dtype)
                    terms.append((y[2] & x[2]).select(term, 0))
                total.value = pool(total.value, reduce(corners, terms))
            pooled = total.value / points.cast(data.dtype) if spec.mode == "avg" else total.value
            cursor.store(result.load, (points > 0).select(pooled, 0))
    plan.launch(kernel, share.tasks, "regions")
