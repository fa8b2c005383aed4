"""Pools that are given the size of their result, and choose their windows to fit."""

from typing import Any, ClassVar

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation, Shape
from xrelay.dialects.dtypes import INTEGER, NUMBER, Array, dtype_name
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, replace_dims
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import by_layout
from xrelay.dialects.ops.elementwise import Divide
from xrelay.dialects.ops.reduce import Max, Mean, Reduction, Sum
from xrelay.dialects.ops.windows import spatial_axes

_MOST_SLICES = 16
"""A slice for each cell of an adaptive pool runs faster than indices do, but is more code."""


class AdaptivePool(OpDef, fusion=Fusion.ANCHOR):
    """Cell `i` of `n` covers the data from `floor(i * size / n)` to `ceil((i + 1) * size / n)`.

    The mean of integers truncates.
    """

    kind: ClassVar[type[Reduction]]
    output_size: tuple[Dim, ...] | None = None
    layout: str = ""
    follow_layout = by_layout

    def cells(self, shape: Shape) -> dict[int, Dim]:
        """The size of the result on each pooled axis."""
        axes, sizes = spatial_axes(self.layout, len(shape)), self.output_size
        if sizes and len(sizes) not in (1, len(axes)):
            raise Error(f"'output_size' must be one number or {len(axes)}")
        return dict(zip(axes, sizes * len(axes))) if sizes else {}

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        cells = self.cells(data.shape)
        for axis, count in cells.items():
            rules.at_most(1, count, "'output_size' is 1 or more")
            rules.require(Relation(data.shape[axis], "!=", 0), what="a pooled axis is not empty")
        return data.with_shape(cells.get(*pair) for pair in enumerate(data.shape))

    def compute(self, data: Array) -> Array:
        if self.kind is Mean and dtype_name(data.dtype) in INTEGER:
            totals = self._compute(Sum, data.astype(np.int64))
            return Divide().compute(totals, self._compute(Sum, np.ones(data.shape, np.int64)))
        return self._compute(self.kind, data)

    def _compute(self, kind: type[Reduction], data: Array) -> Array:
        cells: Any = self.cells(data.shape)
        for axis, count in cells.items():
            size, reduce = data.shape[axis], kind(axis=(axis,), keepdims=True).compute
            spans = (slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count))
            parts = [reduce(data[(slice(None),) * axis + (span,)]) for span in spans]
            data = np.concatenate(parts, axis)
        return data

    def decompose(self, relay: Ops, data: Term) -> Term:
        if self.kind is Mean and data.dtype in INTEGER:
            cells = self.cells(data.shape)
            image = [dim if axis in cells else 1 for axis, dim in enumerate(data.shape)]
            areas = self._parts(relay, Sum, relay.ones(image, "int64"))
            return self._parts(relay, Sum, data.astype("int64")) / areas
        return self._parts(relay, self.kind, data.widened())

    def _parts(self, relay: Ops, kind: type[Reduction], x: Term) -> Term:
        def pooled(x: Term, *axes: int) -> Term:
            return relay.apply(kind(axis=axes, keepdims=True), x)

        cells = self.cells(x.shape)
        if whole := [axis for axis, count in cells.items() if count == 1]:
            x = pooled(x, *whole)
        for axis, count in cells.items():
            size, shape = x.shape[axis], x.shape
            if size == count:
                continue
            if isinstance(count, int) and size % count == 0:
                split = x.reshape(replace_dims(shape, axis, count, size // count))
                x = pooled(split, axis + 1).reshape(replace_dims(shape, axis, count))
            elif isinstance(count, int) and count <= _MOST_SLICES:
                ends = ((i * size // count, -(-(i + 1) * size // count)) for i in range(count))
                spans = (relay.strided_slice(x, *pair, axes=axis) for pair in ends)
                x = relay.concatenate([pooled(span, axis) for span in spans], axis)
            else:
                x = self._by_indices(relay, kind, x, axis, count)
        return x

    def _by_indices(
        self, relay: Ops, kind: type[Reduction], x: Term, axis: int, count: Dim
    ) -> Term:
        """Take the longest span for every cell, and hide what lies past the cell's end."""
        size, cell = x.shape[axis], relay.arange(stop=count, dtype="int64").along(0, 2)
        start, stop = cell * size / count, ((cell + 1) * size + (count - 1)) / count
        longest = dims.minimum(dims.ceildiv(size, count) + 1, size)
        places = start + relay.arange(stop=longest, dtype="int64")
        spans = relay.take(x, relay.minimum(places, stop - 1), axis=axis)
        if kind is Max:
            return relay.max(spans, axis + 1)
        inside = (places < stop).reshape((count, longest, *(1,) * (x.rank - 1 - axis)))
        totals = relay.sum(relay.where(inside, spans, 0), axis + 1)
        if kind is Sum:
            return totals
        return totals / (stop - start).reshape((count,)).astype(x.dtype).along(axis, x.rank)


class AdaptiveAvgPool1d(AdaptivePool, name="nn.adaptive_avg_pool1d"):
    """Average one spatial axis in `output_size` windows."""

    kind, operands, layout = Mean, (Operand("data", NUMBER, rank=3),), "NCW"
    examples = (Example("f32[n, 2, w]", output_size=3, result="f32[n, 2, 3]"),)


class AdaptiveAvgPool2d(AdaptivePool, name="nn.adaptive_avg_pool2d"):
    """Average two spatial axes in `output_size` windows."""

    kind, operands, layout = Mean, (Operand("data", NUMBER, rank=4),), "NCHW"
    examples = (
        Example("f32[n, h, 5, 2]", output_size=(2, 3), layout="NHWC", result="f32[n, 2, 3, 2]"),
        Example("f32[1, 1, h, w]", result="f32[1, 1, h, w]"),
        Example("f32[1, 1, 4, 4]", output_size=(1, 1, 1), error="one number or 2"),
        Example("i8[n, 2, h, 5] in -99..99", output_size=(17, 2), result="i8[n, 2, 17, 2]"),
    )


class AdaptiveAvgPool3d(AdaptivePool, name="nn.adaptive_avg_pool3d"):
    """Average three spatial axes in `output_size` windows."""

    kind, operands, layout = Mean, (Operand("data", NUMBER, rank=5),), "NCDHW"
    examples = (Example("f32[n, 1, d, 3, 3]", output_size=2, result="f32[n, 1, 2, 2, 2]"),)


class AdaptiveMaxPool1d(AdaptivePool, name="nn.adaptive_max_pool1d"):
    """The maxima of `output_size` windows over one spatial axis."""

    kind, operands, layout = Max, (Operand("data", NUMBER, rank=3),), "NCW"
    examples = AdaptiveAvgPool1d.examples


class AdaptiveMaxPool2d(AdaptivePool, name="nn.adaptive_max_pool2d"):
    """The maxima of `output_size` windows over two spatial axes."""

    kind, operands, layout = Max, (Operand("data", NUMBER, rank=4),), "NCHW"
    examples = AdaptiveAvgPool2d.examples


class AdaptiveMaxPool3d(AdaptivePool, name="nn.adaptive_max_pool3d"):
    """The maxima of `output_size` windows over three spatial axes."""

    kind, operands, layout = Max, (Operand("data", NUMBER, rank=5),), "NCDHW"
    examples = AdaptiveAvgPool3d.examples
