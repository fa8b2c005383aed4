"""Ops that make a tensor from dims and scalars."""

import math
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand, dim_array
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import FLOAT, INTEGER, Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.movement import require_sizes


def _index_dtype(dtype: str) -> str:
    if dtype not in INTEGER:
        raise Error(f"the dtype must be an integer, got '{dtype}'")
    return dtype


class ShapeOf(OpDef, name="shape_of"):
    """The dims from `start` to `end`, which count as in a Python slice."""

    examples = (
        Example("f32[n, 3]", result="i32[2]"),
        Example("f32[n, m, 3]", start=-2, dtype="int64", result="i64[2]"),
    )
    dtype: DType = "int32"
    start: int = 0
    end: int | None = None

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return TensorType((len(data.shape[self.start : self.end]),), _index_dtype(self.dtype))

    def compute(self, data: Array) -> Array:
        return np.array(data.shape[self.start : self.end], np.int64)

    def track_types(self, *operands: TensorType) -> Array:
        return dim_array(operands[0].shape[self.start : self.end])


class NdarraySize(OpDef, name="ndarray_size"):
    """The number of elements."""

    examples = (Example("f32[n, 3]", result="i32[]"),)
    dtype: DType = "int32"

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return TensorType((), _index_dtype(self.dtype))

    def compute(self, data: Array) -> Array:
        return np.array(data.size, np.int64)

    def track_types(self, *operands: TensorType) -> Array:
        return dim_array(operands[0].size)


class Dims(OpDef, name="dims", fusion=Fusion.INJECTIVE):
    """A constant whose elements are dims. `simplify` reduces shape arithmetic to it."""

    operands = ()
    examples = (Example(values=(2, 3), shape=(2,), result="i64[2]"),)
    values: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType = "int64"

    def infer(self, rules: ShapeRules) -> TensorType:
        require_sizes(rules, self.shape)
        rules.equal(len(self.values), math.prod(self.shape), "the values fill the shape")
        return TensorType(self.shape, "bool" if self.dtype == "bool" else _index_dtype(self.dtype))

    def compute(self) -> Array:
        """A value that the dtype cannot hold wraps, as in a cast."""
        return np.array([each % 2**64 for each in self.values], np.uint64).reshape(self.shape)

    def track_types(self, *operands: TensorType) -> Array:
        return dim_array(self.values).reshape(self.shape)


class Full(OpDef, name="full", fusion=Fusion.ELEMENTWISE):
    """A tensor of `shape` that holds one value."""

    operands = (Operand("fill_value", rank=0),)
    examples = (Example("f32[]", shape=(2, 0), result="f32[2, 0]"),)
    runtime = ("shape",)
    moves_data = True
    shape: tuple[Dim, ...]
    dtype: DType = ""

    def infer(self, rules: ShapeRules, fill_value: TensorType) -> TensorType:
        require_sizes(rules, self.shape)
        return TensorType(self.shape, self.dtype or fill_value.dtype)

    def compute(self, fill_value: Array) -> Array:
        shape: Any = self.shape
        return np.broadcast_to(fill_value, shape)

    def track(self, *operands: Array) -> Any:
        return None if self.dtype == "bool" else self.compute(*operands)


class Arange(OpDef, name="arange", fusion=Fusion.INJECTIVE):
    """`start + i * step`, up to but not including `stop`.

    For an integer dtype, `start` and `step` are truncated once the length is worked out.
    """

    operands = ()
    examples = (
        Example(start=1, stop=8, step=3, dtype="int64", result="i64[3]"),
        Example(start=1.0, stop=0.0, step=-0.25, result="f32[4]"),
        Example(start=0, stop=1, step=0, error="the step is not 0"),
    )
    runtime = ("start", "stop", "step")
    start: Dim | float = 0
    stop: Dim | float
    step: Dim | float = 1
    dtype: DType = "float32"

    def length(self, rules: ShapeRules) -> Dim:
        start, stop, step = (
            int(x) if isinstance(x, float) and x.is_integer() else x
            for x in (self.start, self.stop, self.step)
        )
        if not isinstance(step, float):
            rules.require(Relation(step, "!=", 0), what="the step is not 0")
        if isinstance(start, float) or isinstance(stop, float) or isinstance(step, float):
            if not dims.is_static((start, stop, step)):
                return rules.fresh()
            return max(math.ceil((stop - start) / step), 0)  # type: ignore[operator]
        if dims.proves_le(1, step):
            return dims.maximum(dims.ceildiv(stop - start, step), 0)
        return dims.maximum(-dims.floordiv(start - stop, step), 0)

    def infer(self, rules: ShapeRules) -> TensorType:
        return TensorType((self.length(rules),), self.dtype or "float32")

    def compute(self) -> Array:
        dtype = self.dtype or "float32"
        wide = np.float64 if dtype in FLOAT else np.int64
        length, start, step = np.array([self.length(ShapeRules()), self.start, self.step], wide)
        return (start + np.arange(length, dtype=wide) * step).astype(numpy_dtype(dtype))
