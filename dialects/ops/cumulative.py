"""Running sums and products."""

from typing import ClassVar

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import DType, Example, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import BOOL, NUMBER, Array, numpy_dtype, widen
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import along_axis
from xrelay.dialects.ops import sums


class Cumulative(OpDef):
    """Along `axis`, or over the flattened data. `exclusive` leaves each element itself out."""

    operands = (Operand("data", NUMBER | BOOL),)
    examples = (
        Example("f32[n, m]", axis=-1, exclusive=True, reverse=True, result="f32[n, m]"),
        Example("bool[n, 2]", dtype="int32", result="i32[2*n]"),
        Example("f32[n]", axis=1, error="out of range"),
    )
    runtime = ("axis",)
    combine: ClassVar[np.ufunc]
    axis: Dim | None = None
    dtype: DType = ""
    exclusive: bool | None = False
    reverse: bool = False
    follow_layout = along_axis

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if isinstance(self.axis, int):
            normalize_axis(self.axis, data.rank)
        shape = (data.size,) if self.axis is None else data.shape
        return TensorType(shape, self.dtype or data.dtype)

    def compute(self, data: Array) -> Array:
        data = widen(data.astype(numpy_dtype(self.dtype)) if self.dtype else data)
        axis = dims.evaluate(self.axis or 0, {})
        rows = np.moveaxis(data.reshape(-1) if self.axis is None else data, axis, 0)
        step = -1 if self.reverse else 1
        rows = sums.summable(rows, len(rows)) if self.combine is np.add else sums.multipliable(rows)
        totals = self.combine.accumulate(rows[::step], 0)
        if self.exclusive:
            totals = np.roll(totals, 1, 0)
            totals[:1] = self.combine.identity
        return np.moveaxis(totals[::step], 0, axis)


class Cumsum(Cumulative, name="cumsum"):
    """The running sum along `axis`, or over the flattened data."""

    combine = np.add


class Cumprod(Cumulative, name="cumprod"):
    """The running product along `axis`, or over the flattened data."""

    combine = np.multiply
