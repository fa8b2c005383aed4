"""Ops that order or search elements. Ties keep their order, and NaN counts as the largest."""

from typing import Literal, TypeVar

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import DType, Example, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import BOOL, NUMBER, Array, dtype_name, widen, zero_of
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis, replace_dims
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import along_axis

T = TypeVar("T")


class Sorting(OpDef):
    operands = (Operand("data", NUMBER, min_rank=1),)
    axis: int = -1
    is_ascend: bool = True
    follow_layout = along_axis

    def order(self, data: Array) -> Array:
        if self.is_ascend:
            return np.argsort(widen(data), self.axis, stable=True)
        backwards = np.argsort(np.flip(widen(data), self.axis), self.axis, stable=True)
        return data.shape[self.axis] - 1 - np.flip(backwards, self.axis)


class Sort(Sorting, name="sort"):
    """The elements in order along `axis`."""

    examples = (Example("f32[n, 3]", axis=0, is_ascend=False, result="f32[n, 3]"),)

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        normalize_axis(self.axis, data.rank)
        return data

    def compute(self, data: Array) -> Array:
        return np.take_along_axis(data, self.order(data), self.axis)


class Argsort(Sorting, name="argsort"):
    """The positions that put the elements in order along `axis`."""

    examples = (Example("f32[n, 3]", result="i32[n, 3]"),)
    dtype: DType = "int32"

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        normalize_axis(self.axis, data.rank)
        return data.with_dtype(self.dtype or "int32")

    def compute(self, data: Array) -> Array:
        return self.order(data)


class TopK(Sorting, name="topk"):
    """The first `k` in order. A `k` below 1 means all, unless `allowzero`, as in ONNX."""

    examples = (
        Example("f32[n, m]", k=2, result=("f32[n, 2]", "i32[n, 2]")),
        Example("i8[n, 2]", k=0, axis=0, ret_type="values", result="i8[n, 2]"),
        Example("f32[n]", k=0, allowzero=True, ret_type="indices", result="i32[0]"),
        Example("f32[3]", k=4, error="k is at most the size"),
    )
    runtime = ("k",)
    positional = ("k", "axis", "ret_type", "is_ascend", "dtype")
    is_ascend = False
    k: Dim = 1
    ret_type: Literal["both", "values", "indices"] = "both"
    dtype: DType = "int32"
    allowzero: bool = False

    def count(self, dim: Dim) -> Dim:
        return self.k if self.allowzero else dims.select(Relation(1, "<=", self.k), self.k, dim)

    def chosen(self, values: T, indices: T) -> list[T]:
        return {"both": [values, indices], "values": [values], "indices": [indices]}[self.ret_type]

    def infer(self, rules: ShapeRules, data: TensorType) -> list[TensorType]:
        axis = normalize_axis(self.axis, data.rank)
        count = self.count(data.shape[axis])
        rules.at_most(0, count, "k is not negative")
        rules.at_most(count, data.shape[axis], "k is at most the size of the axis")
        count = rules.fresh(data.shape[axis]) if dims.is_opaque(count) else count
        values = data.with_shape(replace_dims(data.shape, axis, count))
        return self.chosen(values, values.with_dtype(self.dtype or "int32"))

    def compute(self, data: Array) -> list[Array]:
        count = dims.evaluate(self.count(data.shape[self.axis]), {})
        indices = self.order(data).take(np.arange(count), self.axis)
        return self.chosen(np.take_along_axis(data, indices, self.axis), indices)


class Argwhere(OpDef, name="argwhere"):
    """The coordinates of the elements that are not 0, one row for each."""

    operands = (Operand("data", NUMBER | BOOL),)
    examples = (Example("f32[n, 3]", result="i32[?0, 2]"), Example("bool[]", result="i32[?0, 0]"))
    dtype: DType = "int32"

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return TensorType((rules.fresh(data.size), data.rank), self.dtype or "int32")

    def compute(self, data: Array) -> Array:
        return np.argwhere(widen(data))


class Unique(OpDef, name="unique"):
    """The distinct elements, or slices along `axis`, sorted or in the order they first appear.

    The results are those values, where each first appears, and which of them each element is.
    Relay then gives their number, and pads the others with zeros to the data's length; with
    `trim`, as in ONNX, it does neither. `return_counts` adds how often each appears.
    """

    examples = (
        Example("i32[n]", result=("i32[n]", "i32[n]", "i32[n]", "i32[1]")),
        Example("f32[2, n]", axis=1, trim=True, sorted=False, return_counts=True, dtype="int64",
                result=("f32[2, ?0]", "i64[?0]", "i64[n]", "i64[?0]")),
        Example("string[n, 2]", trim=True, result=("string[?0]", "i32[?0]", "i32[2*n]")),
    )  # fmt: skip
    sorted: bool = True
    return_counts: bool = False
    axis: int | None = None
    trim: bool = False
    dtype: DType = "int32"

    def arranged(self, values: T, first: T, inverse: T, number: T, counts: T) -> list[T]:
        return [values, first, inverse, *[number][self.trim :], *[counts][: self.return_counts]]

    def infer(self, rules: ShapeRules, data: TensorType) -> list[TensorType]:
        shape = (data.size,) if self.axis is None else data.shape
        axis = normalize_axis(self.axis or 0, len(shape))
        count = rules.fresh(shape[axis]) if self.trim else shape[axis]
        lengths = count, shape[axis], 1, count
        vectors = [TensorType((length,), self.dtype or "int32") for length in lengths]
        return self.arranged(data.with_shape(replace_dims(shape, axis, count)), *vectors)

    def compute(self, data: Array) -> list[Array]:
        data, axis = (data.reshape(-1), 0) if self.axis is None else (data, self.axis)
        # Ranks stand in for the elements, since numpy compares slices of plain numbers only.
        ranks = np.unique(widen(data), return_inverse=True)[1].reshape(data.shape)
        _, first, inverse, counts = np.unique(ranks, True, True, True, axis)
        if not self.sorted:
            order = np.argsort(first)
            first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
        number = np.array([len(first)])
        if not self.trim:
            first, counts = (np.pad(x, (0, data.shape[axis] - len(x))) for x in (first, counts))
        values = data.take(first, axis)
        np.moveaxis(values, axis, 0)[number[0] :] = zero_of(dtype_name(data.dtype))
        return self.arranged(values, first, inverse.reshape(-1), number, counts)
