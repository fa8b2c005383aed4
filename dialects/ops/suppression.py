"""Relay's forms of non-maximum suppression, whose results have fixed shapes, over `vision.nms`."""

from typing import Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, INTEGER, NUMBER
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.detection import require_boxes
from xrelay.dialects.ops.positions import columns, counting

_JUST_UNDER = 1 - 2**-24
"""A float32 times this is the one before it, so that `>` then means `>=`."""


def count_of(relay: Ops, kept: Term) -> Term:
    return relay.sum(kept.astype("int32"), -1)


def _picked(relay: Ops, kept: Term, order: Term, fill: int, table: Term) -> Term:
    """The rows of each image's table in this order, with `fill` for those that are not kept."""
    rows = relay.take(table, order, 1, batch_dims=1)
    return relay.where(relay.expand_dims(kept, 2) if rows.rank > 2 else kept, rows, fill)


def to_front(relay: Ops, kept: Term, fill: int, *tables: Term) -> list[Term]:
    """Each image's kept rows in their order, and then `fill`."""
    order = relay.argsort(kept.astype("int32"), is_ascend=False)
    return [_picked(relay, relay.gather(kept, 1, order), order, fill, each) for each in tables]


def survivors(relay: Ops, boxes: Term, scores: Term, wanted: Term, limit: Term, most: Dim) -> Term:
    """For each image, class and box: is it wanted, and not overlapped by a better survivor?"""
    scores = relay.where(wanted, scores.astype("float32"), -np.inf)
    limit = relay.clip(limit, 0, 1)
    rows = relay.vision.nms(boxes.astype("float32"), scores, limit, -np.inf, max_per_class=most)
    marks = relay.ones_like(*columns(relay, rows, 0))
    return relay.scatter_nd(relay.zeros(scores.shape, "int64"), rows, marks, index_axis=-1) > 0


def _scalar(value: Term, dtype: str) -> Term:
    return value.reshape(()).astype(dtype)


def _require_scalars(rules: ShapeRules, *operands: TensorType) -> None:
    for each in operands:
        rules.equal(each.size, 1, "a limit or threshold is one number")


class BoxTable(OpDef):
    """Each image has a table with a row for each box. An `id_index` of -1 means no class column."""

    id_index: int = 0
    score_index: int = 1

    def check_columns(self, rules: ShapeRules, data: TensorType, *others: int) -> None:
        for column in (max(self.id_index, 0), self.score_index, *others):
            rules.at_most(0, column, "no column is negative")
            rules.at_most(column + 1, data.shape[2], "the rows have the named columns")


class GetValidCounts(BoxTable, name="vision.get_valid_counts"):
    """The boxes above the threshold that have a class: their number, their rows and their places.

    Spare rows and places are -1.
    """

    operands = (Operand("data", FLOAT, rank=3), Operand("score_threshold", NUMBER))
    examples = (
        Example("f32[b, n, 6]", "f32[]", result=("i32[b]", "f32[b, n, 6]", "i32[b, n]")),
        Example("f32[1, 2, 6]", "f32[]", score_index=6, error="the named columns"),
    )

    def infer(self, rules: ShapeRules, data: TensorType, threshold: TensorType) -> list[TensorType]:
        self.check_columns(rules, data)
        _require_scalars(rules, threshold)
        return [TensorType(data.shape[:1], "int32"), data, TensorType(data.shape[:2], "int32")]

    def decompose(self, relay: Ops, data: Term, threshold: Term) -> list[Term]:
        score, kind = columns(relay, data, self.score_index, max(self.id_index, 0))
        kept = score > _scalar(threshold, data.dtype)
        kept = relay.logical_and(kept, kind >= 0) if self.id_index >= 0 else kept
        places = relay.broadcast_to(counting(relay, data.shape[1]), kept.shape)
        return [count_of(relay, kept), *to_front(relay, kept, -1, data, places)]


class TableSuppression(BoxTable, name="vision.non_max_suppression"):
    """Sort the first `valid_count` rows by score, and strike out with -1 each that a better one of
    its class overlaps by `iou_threshold` or more. A threshold of 0 or less changes nothing.

    Only the best `top_k` take part, and `max_output_size` stay; -1 is no limit. A box with no score
    above 0, or with a negative class, is compared with none. With `return_indices` the results are
    the survivors' entries of `indices`, in front, and their number.
    """

    operands = (
        Operand("data", FLOAT, rank=3),
        Operand("valid_count", INTEGER, rank=1),
        Operand("indices", INTEGER),
        Operand("max_output_size", INTEGER),
        Operand("iou_threshold", FLOAT),
    )
    examples = (
        Example("f32[b, n, 6]", "i32[b] in 0..9", "i32[b, n]", "i32[]", "f32[] in 0..1",
                result=("i32[b, n]", "i32[b, 1]")),
        Example("f32[b, n, 5]", "i32[b] in 0..9", "i32[b, n]", "i32[]", "f32[] in -1..1", top_k=3,
                coord_start=1, score_index=0, id_index=-1, return_indices=False,
                invalid_to_bottom=True, result="f32[b, n, 5]"),
    )  # fmt: skip
    positional = (
        *("force_suppress", "top_k", "coord_start", "score_index", "id_index"),
        *("return_indices", "invalid_to_bottom"),
    )
    force_suppress: bool = False
    top_k: int = -1
    coord_start: int = 2
    return_indices: bool = True
    invalid_to_bottom: bool = False

    def infer(self, rules: ShapeRules, *operands: TensorType) -> list[TensorType]:
        data, counts, indices, *limits = operands
        self.check_columns(rules, data, self.coord_start, self.coord_start + 3)
        _require_scalars(rules, *limits)
        rules.equal(counts.size, data.shape[0], "there is a count for each image")
        if not self.return_indices:
            return [data]
        rules.equal_shapes(indices.shape, data.shape[:2], "there is an index for each box")
        return [TensorType(data.shape[:2], "int32"), TensorType((data.shape[0], 1), "int32")]

    def unsuppressed(self, relay: Ops, rows: Term, listed: Term, limit: Term) -> Term:
        score, kind = columns(relay, rows, self.score_index, max(self.id_index, 0))
        compared = relay.logical_and(listed, score > 0)
        compared = relay.logical_and(compared, kind >= 0) if self.id_index >= 0 else compared
        wanted = relay.expand_dims(compared, 1)
        if self.id_index >= 0 and not self.force_suppress:
            kinds = relay.unique(relay.where(compared, kind.widened(), 0), trim=True)[0]
            is_kind = relay.equal(relay.expand_dims(kind.widened(), 1), kinds.along(0, 2))
            wanted = relay.logical_and(wanted, is_kind)
        boxes = relay.strided_slice(rows, self.coord_start, self.coord_start + 4, axes=2)
        scores = relay.expand_dims(score, 1)
        alive = survivors(relay, boxes, scores, wanted, limit * _JUST_UNDER, rows.shape[1])
        return relay.where(compared, relay.any(alive, 1), listed)

    def decompose(self, relay: Ops, *operands: Term) -> list[Term]:
        data, counts, indices, most, limit = operands
        most, limit = _scalar(most, "int64"), _scalar(limit, "float32")
        places = counting(relay, data.shape[1])
        valid = places < counts.astype("int64").along(0, 2)
        score = relay.where(valid, columns(relay, data, self.score_index)[0].widened(), -np.inf)
        order = relay.argsort(score, is_ascend=False, dtype="int64")
        listed = relay.logical_and(valid, places < self.top_k) if self.top_k > 0 else valid
        kept = self.unsuppressed(relay, relay.take(data, order, 1, batch_dims=1), listed, limit)
        counted = relay.logical_and(kept, relay.gather(score, 1, order) > 0).astype("int64")
        has_room = relay.logical_or(most < 0, relay.cumsum(counted, 1) - counted < most)
        kept = relay.where(limit > 0, relay.logical_and(kept, has_room), valid)
        order = relay.where(limit > 0, order, places)
        if self.return_indices:
            found = _picked(relay, kept, order, -1, indices.astype("int32"))
            return [
                *to_front(relay, found >= 0, -1, found),
                count_of(relay, found >= 0).along(0, 2),
            ]
        rows = _picked(relay, kept, order, -1, data)
        if self.invalid_to_bottom:
            return to_front(relay, columns(relay, rows, 0)[0] >= 0, -1, rows)
        return [rows]


class AllClassSuppression(OpDef, name="vision.all_class_non_max_suppression"):
    """`vision.nms`, where an overlap of just `iou_threshold` suppresses too. Spare rows are 0.

    "onnx" gives all rows (image, class, box) and their number. "tensorflow" gives for each image
    the rows (class, box), their scores and their number. A maximum of 0 or less is no limit.
    """

    operands = (
        Operand("boxes", FLOAT, rank=3),
        Operand("scores", FLOAT, rank=3),
        Operand("max_output_boxes_per_class", INTEGER),
        Operand("iou_threshold", FLOAT),
        Operand("score_threshold", FLOAT),
    )
    examples = (
        Example("f32[b, n, 4]", "f32[b, 2, n]", "i32[]", "f32[] in 0..1", "f32[]",
                result=("i64[2*b*n, 3]", "i64[1]")),
        Example("f32[b, 3, 4]", "f32[b, 2, 3]", "i64[1]", "f32[1] in -1..1", "f32[1]",
                output_format="tensorflow", result=("i64[b, 6, 2]", "f32[b, 6]", "i64[b]")),
    )  # fmt: skip
    output_format: Literal["onnx", "tensorflow"] = "onnx"

    def infer(self, rules: ShapeRules, *operands: TensorType) -> list[TensorType]:
        boxes, scores, *limits = operands
        batch, classes, count = scores.shape
        require_boxes(rules, boxes, batch, count)
        _require_scalars(rules, *limits)
        if self.output_format == "onnx":
            return [TensorType((scores.size, 3), "int64"), TensorType((1,), "int64")]
        shape = (batch, classes * count)
        rows, counts = TensorType((*shape, 2), "int64"), TensorType((batch,), "int64")
        return [rows, TensorType(shape, "float32"), counts]

    def decompose(self, relay: Ops, *operands: Term) -> list[Term]:
        boxes, scores, most, limit, least = operands
        most, limit, shape = _scalar(most, "int64"), _scalar(limit, "float32"), scores.shape
        wanted = relay.logical_and(scores > _scalar(least, scores.dtype), limit > 0)
        alive = survivors(relay, boxes, scores, wanted, limit * _JUST_UNDER, shape[2])
        order = relay.argsort(scores, is_ascend=False, dtype="int64")
        kept = relay.gather(alive, 2, order)
        has_room = relay.logical_or(most <= 0, relay.cumsum(kept.astype("int64"), 2) <= most)
        is_flat = self.output_format == "onnx"
        table = (1, scores.size) if is_flat else (shape[0], shape[1] * shape[2])
        kept = relay.logical_and(kept, has_room).reshape(table)
        axes = (0, 1) if is_flat else (1,)
        labels = [relay.broadcast_to(counting(relay, shape[a], a, 3), shape) for a in axes]
        rows = relay.stack([each.reshape(table) for each in (*labels, order)], 2)
        if is_flat:
            return [relay.squeeze(*to_front(relay, kept, 0, rows), 0), count_of(relay, kept)]
        best = relay.gather(scores, 2, order).reshape(table)
        return [*to_front(relay, kept, 0, rows, best), count_of(relay, kept)]


class RegularSuppression(OpDef, name="vision.regular_non_max_suppression"):
    """TFLite's suppression in each of the last `num_classes` columns of `scores`.

    For each image it gives the best survivors' boxes, classes and scores, and their number.
    Spare entries are 0.
    """

    operands = (Operand("boxes", FLOAT, rank=3), Operand("scores", FLOAT, rank=3))
    examples = (
        Example("f32[b, n, 4]", "f32[b, n, 3]", max_detections_per_class=2, max_detections=3,
                num_classes=2, iou_threshold=0.5, score_threshold=0.1,
                result=("f32[b, 3, 4]", "f32[b, 3]", "f32[b, 3]", "i32[b]")),
    )  # fmt: skip
    max_detections_per_class: int
    max_detections: int
    num_classes: int
    iou_threshold: float
    score_threshold: float

    def infer(self, rules: ShapeRules, boxes: TensorType, scores: TensorType) -> list[TensorType]:
        batch, count, classes = scores.shape
        require_boxes(rules, boxes, batch, count)
        rules.at_most(1, min(self.num_classes, self.max_detections), "there is something to detect")
        rules.at_most(self.num_classes, classes, "there is a score for each class")
        each = TensorType((batch, self.max_detections), "float32")
        return [each.with_shape((*each.shape, 4)), each, each, TensorType((batch,), "int32")]

    def decompose(self, relay: Ops, boxes: Term, scores: Term) -> list[Term]:
        (batch, count, classes), most = scores.shape, self.max_detections
        scores = relay.strided_slice(scores, classes - self.num_classes, classes, axes=2)
        scores = scores.transpose((0, 2, 1))
        low, high = relay.split(boxes, 2, -1)
        proper = relay.where(relay.all(low < high, 2, keepdims=True), boxes, 0)
        wanted, limit = scores >= self.score_threshold, relay.const(self.iou_threshold)
        alive = survivors(relay, proper, scores, wanted, limit, self.max_detections_per_class)
        flat = relay.where(alive, scores.widened(), -np.inf)
        flat = flat.reshape((batch, self.num_classes * count))
        flat = relay.nn.pad(flat, pad_value=-np.inf, pads=(0, most), axes=1)
        best, places = relay.topk(flat, most, dtype="int64")
        kept, stride = best > -np.inf, dims.maximum(count, 1)
        spare = relay.nn.pad(boxes, pads=(0, 1), axes=1)  # an empty table has nothing to take
        labels = (relay.where(kept, each, 0) for each in (places // stride, best))
        return [_picked(relay, kept, places % stride, 0, spare), *labels, count_of(relay, kept)]
