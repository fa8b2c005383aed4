"""The ops of object detectors: pooling over regions of interest, and non-maximum suppression."""

from functools import reduce
from typing import Any, Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, Array, widen
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.sampling import Tap, neighbours, require_pixels, weighted_pixels


class RegionPool(OpDef, fusion=Fusion.ANCHOR):
    """Each row of `rois` is (image, x1, y1, x2, y2), and is pooled into `pooled_size` bins."""

    operands = (Operand("data", FLOAT, rank=4), Operand("rois", FLOAT, rank=2))
    examples = (
        Example("f32[4, c, h, 5]", "f32[n, 5] in 0..3", pooled_size=(2, 3),
                result="f32[n, c, 2, 3]"),
        Example("f32[1, 1, 4, 4]", "f32[n, 4]", pooled_size=(2, 2), error="a region has 5"),
    )  # fmt: skip
    pooled_size: tuple[int, ...]
    spatial_scale: float = 1.0
    layout: Literal["NCHW"] = "NCHW"

    def infer(self, rules: ShapeRules, data: TensorType, rois: TensorType) -> TensorType:
        if len(self.pooled_size) != 2 or min(self.pooled_size) < 1:
            raise Error("'pooled_size' must be 2 numbers of 1 or more")
        require_pixels(rules, data)
        rules.equal(rois.shape[1], 5, "a region has 5 numbers")
        return data.with_shape((rois.shape[0], data.shape[1], *self.pooled_size))

    def pool(self, image: Array, start: Array, end: Array) -> Any:
        """The bins of one region, whose corners are (y, x) in pixels."""
        raise NotImplementedError

    def compute(self, data: Array, rois: Array) -> Array:
        images = widen(data)
        result = np.empty((len(rois), data.shape[1], *self.pooled_size), images.dtype)
        for row, roi in enumerate(widen(rois)):
            if not 0 <= roi[0] < len(data):
                raise Error(f"a region names image {roi[0]:g} of {len(data)}")
            start, end = roi[1:].reshape(2, 2)[:, ::-1] * self.spatial_scale
            result[row] = self.pool(images[int(roi[0])], start, end)
        return result


class RoiAlign(RegionPool, name="vision.roi_align"):
    """Pool `sample_ratio` squared interpolated points in each bin; by default, one for each pixel.

    `aligned` shifts the regions by half a pixel, and lets them be smaller than one. Mode
    "max_corner" is ONNX's maximum, which is over the four weighted terms of each interpolation.
    """

    positional = ("pooled_size", "spatial_scale", "sample_ratio")
    sample_ratio: int = -1
    mode: Literal["avg", "max", "max_corner"] = "avg"
    aligned: bool = False

    def taps(self, start: Any, end: Any, bins: int, size: int) -> list[Tap]:
        """The pixels and weights that the points read on one axis, shaped [bins, points]."""
        start, length = (start - 0.5, end - start) if self.aligned else (start, max(end - start, 1))
        points = self.sample_ratio if self.sample_ratio > 0 else max(int(np.ceil(length / bins)), 0)
        within = (np.arange(points, dtype=start.dtype) + 0.5) / points
        at = start + (np.arange(bins, dtype=start.dtype)[:, None] + within) * (length / bins)
        near = (at >= -1) & (at <= size)
        return [(np.where(near, p, -1), weight) for p, weight in neighbours(at.clip(0, size - 1))]

    def pool(self, image: Array, start: Array, end: Array) -> Any:
        rows, columns = map(self.taps, start, end, self.pooled_size, image.shape[1:])
        taps = [
            [(at[None, :, :, None, None], weight[None, :, :, None, None]) for at, weight in rows],
            [(at[None, None, None], weight[None, None, None]) for at, weight in columns],
        ]
        combine = np.maximum if self.mode == "max_corner" else np.add
        points = reduce(combine, weighted_pixels(image[None], taps))[0]
        if points.size == 0:
            return 0
        return points.mean((2, 4)) if self.mode == "avg" else points.max((2, 4))


class RoiPool(RegionPool, name="vision.roi_pool"):
    """The maximum of the whole pixels that each bin touches, or 0 if there are none."""

    def pool(self, image: Array, start: Array, end: Array) -> Any:
        first, last = (np.trunc(x + np.copysign(0.5, x)) for x in (start, end))
        ranges = []
        for low, length, bins in zip(first, np.maximum(last - first + 1, 1), self.pooled_size):
            edges = np.arange(bins + 1, dtype=start.dtype) * (length / bins)
            pairs = zip(np.floor(edges[:-1]) + low, np.ceil(edges[1:]) + low)
            ranges.append([slice(max(int(a), 0), max(int(b), 0)) for a, b in pairs])
        result = np.zeros((len(image), *self.pooled_size), image.dtype)
        for y, x in np.ndindex(*self.pooled_size):
            if (cells := image[:, ranges[0][y], ranges[1][x]]).size:
                result[:, y, x] = cells.max((1, 2))
        return result


def require_boxes(rules: ShapeRules, boxes: TensorType, batch: Dim, count: Dim) -> None:
    what = "there are 4 coordinates and a score for each box"
    rules.equal_shapes(boxes.shape, (batch, count, 4), what)


class NonMaxSuppression(OpDef, name="vision.nms"):
    """Rows (image, class, box) of the best boxes that overlap no better one by more than the
    threshold. A box is two opposite corners, or with `center_point_box` its centre and size."""

    operands = (
        Operand("boxes", FLOAT, rank=3),
        Operand("scores", FLOAT, rank=3),
        Operand("iou_threshold", FLOAT, rank=0),
        Operand("score_threshold", FLOAT, rank=0, optional=True),
    )
    examples = (
        Example("f32[b, n, 4]", "f32[b, 2, n]", "f32[] in 0..1", "f32[]", max_per_class=3,
                result="i64[?0, 3]"),
        Example("f32[1, 5, 4]", "f32[1, 2, 6]", "f32[]", max_per_class=1, error="for each box"),
    )  # fmt: skip
    runtime = ("max_per_class",)
    max_per_class: Dim
    center_point_box: bool = False

    def infer(
        self, rules: ShapeRules, boxes: TensorType, scores: TensorType, *_: TensorType
    ) -> TensorType:
        images, classes, count = scores.shape
        require_boxes(rules, boxes, images, count)
        if not dims.is_opaque(self.max_per_class):
            count = dims.minimum(count, dims.maximum(self.max_per_class, 0))
        return TensorType((rules.fresh(images * classes * count), 3), "int64")

    def compute(
        self, boxes: Array, scores: Array, limit: Array, least: Array | None = None
    ) -> Array:
        first, second = np.split(widen(boxes), 2, -1)
        if self.center_point_box:
            low, high = first - second / 2, first + second / 2
        else:
            low, high = np.minimum(first, second), np.maximum(first, second)
        areas, rows = (high - low).prod(-1), []
        for image, kind in np.ndindex(*scores.shape[:2]):
            score = widen(scores[image, kind])
            left = np.arange(len(score)) if least is None else np.flatnonzero(score > least)
            left = left[np.argsort(-score[left], stable=True)]
            for _ in range(min(dims.evaluate(self.max_per_class, {}), len(left))):
                if len(left) == 0:
                    break
                best, left = left[0], left[1:]
                rows.append((image, kind, best))
                top = np.minimum(high[image, best], high[image, left])
                shared = (top - np.maximum(low[image, best], low[image, left])).clip(0).prod(-1)
                left = left[~(shared / (areas[image, best] + areas[image, left] - shared) > limit)]
        return np.array(rows, np.int64).reshape(-1, 3)
