"""Pools over sliding windows, and over whole images."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Shape, proves_le
from xrelay.dialects.dtypes import FLOAT, NUMBER, Array, dtype_name, extremes, widen
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import by_layout
from xrelay.dialects.ops.elementwise import Divide
from xrelay.dialects.ops.reduce import Max, Mean, Reduction
from xrelay.dialects.ops.sums import summable
from xrelay.dialects.ops.windows import (
    Window,
    Windowed,
    inverse,
    layout_permutation,
    permute,
    spatial_letters,
    window_taps,
)


class Pool(Windowed):
    """With `ceil_mode`, ONNX drops a last window that starts in the padding, and Relay does not."""

    positional = ("pool_size", "strides", "dilation", "padding", "layout")
    pool_size: tuple[int, ...]
    layout: str = ""
    ceil_mode: bool = False
    drop_padded_window: bool = False
    follow_layout = by_layout

    @property
    def permutation(self) -> tuple[int, ...]:
        return layout_permutation(self.layout, "NC" + spatial_letters(self.spatial_rank))

    def windows(self, rules: ShapeRules, data: Shape) -> list[Window]:
        """The shape is in canonical layout."""
        return self.slide(rules, data[2:], self.pool_size, self.ceil_mode, self.drop_padded_window)

    def pooled(self, rules: ShapeRules, data: TensorType) -> TensorType:
        x = permute(data.shape, self.permutation)
        shape = (*x[:2], *(window.count for window in self.windows(rules, x)))
        return data.with_shape(permute(shape, inverse(self.permutation)))

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return results[0].size * math.prod(self.per_axis("pool_size", self.pool_size))


class MaxPool(Pool):
    """NaN wins. With `return_indices`, a second result has the flat index of each maximum in the
    canonical data; `storage_order=1` counts the spatial axes in column-major order."""

    return_indices: bool = False
    storage_order: int = 0

    def may_miss_data(self, data: Shape) -> bool:
        """Whether a window may hold only padding, and so give minus infinity."""
        windows = self.windows(ShapeRules(conditional=True), permute(data, self.permutation))
        rounds_up = self.ceil_mode and not self.drop_padded_window
        for size, kernel, stride, dilation, before, after, count in windows:
            extent = (kernel - 1) * dilation + 1
            if dilation > 1 and (before or after) and not proves_le(dilation, size):
                return True
            overhang = after + (stride - 1 if rounds_up else 0)
            if not self.auto_pad and not (
                proves_le(before, extent - 1)
                and (
                    proves_le(overhang, extent - 1)
                    or proves_le((count - 1) * stride, before + size - 1)
                )
            ):
                return True
        return False

    def infer(self, rules: ShapeRules, data: TensorType) -> list[TensorType]:
        result = self.pooled(rules, data)
        return [result, result.with_dtype("int64")] if self.return_indices else [result]

    def compute(self, data: Array) -> list[Array]:
        x = widen(data.transpose(self.permutation))
        windows = self.windows(ShapeRules(), x.shape)
        taps = list(window_taps(x, windows, extremes(x.dtype)[0]))
        results = [reduce(np.maximum, taps)]
        if self.return_indices:
            flat = np.arange(x.size)
            if self.storage_order:
                spatial = range(x.ndim - 1, 1, -1)
                flat = flat.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *spatial)
            found = np.full(results[0].shape, -1)
            for tap, index in zip(taps, window_taps(flat.reshape(x.shape), windows, -1)):
                found = np.where((found < 0) & ((tap == results[0]) | (tap != tap)), index, found)
            results.append(found)
        return [result.transpose(inverse(self.permutation)) for result in results]


class AvgPool(Pool):
    """The divisor counts real cells, and with `count_include_pad` the declared padding too.

    The mean of integers truncates.
    """

    count_include_pad: bool = False

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return self.pooled(rules, data)

    def compute(self, data: Array) -> Array:
        x = data.transpose(self.permutation)
        x = widen(x) if dtype_name(x.dtype) in FLOAT else x.astype(np.int64)
        windows = self.windows(ShapeRules(), x.shape)
        x = summable(x, math.prod(window.kernel for window in windows))
        total = reduce(np.add, window_taps(x, windows, 0))
        if self.count_include_pad:
            windows = [w._replace(size=w.size + w.before + w.after, before=0) for w in windows]
        sizes: Any = [window.size for window in windows]
        cells = reduce(np.add, window_taps(np.ones(sizes, x.dtype), windows, 0))
        return Divide().compute(total, np.maximum(cells, 1)).transpose(inverse(self.permutation))


class MaxPool1d(MaxPool, name="nn.max_pool1d"):
    """The maximum of each window over one spatial axis."""

    spatial_rank, operands, layout = 1, (Operand("data", NUMBER, rank=3),), "NCW"
    examples = (Example("f32[n, 2, w]", pool_size=2, result="f32[n, 2, w-1]"),)


class MaxPool2d(MaxPool, name="nn.max_pool2d"):
    """The maximum of each window over two spatial axes."""

    spatial_rank, operands, layout = 2, (Operand("data", NUMBER, rank=4),), "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)
    examples = (
        Example("f32[n, c, h, w]", pool_size=3, strides=2, padding=1, return_indices=True,
                result=("f32[n, c, (h+1) floordiv 2, (w+1) floordiv 2]",
                        "i64[n, c, (h+1) floordiv 2, (w+1) floordiv 2]")),
        Example("u8[1, 5, 4, c]", pool_size=(2, 1), strides=2, padding=(1, 0), ceil_mode=True,
                drop_padded_window=True, layout="NHWC", result="u8[1, 3, 2, c]"),
    )  # fmt: skip


class MaxPool3d(MaxPool, name="nn.max_pool3d"):
    """The maximum of each window over three spatial axes."""

    spatial_rank, operands, layout = 3, (Operand("data", NUMBER, rank=5),), "NCDHW"
    examples = (Example("f32[n, 1, d, 2, 3]", pool_size=2, result="f32[n, 1, d-1, 1, 2]"),)


class AvgPool1d(AvgPool, name="nn.avg_pool1d"):
    """The mean of each window over one spatial axis."""

    spatial_rank, operands, layout = 1, (Operand("data", NUMBER, rank=3),), "NCW"
    examples = (*MaxPool1d.examples, Example("i8[n, 2, 4]", pool_size=3, result="i8[n, 2, 2]"))


class AvgPool2d(AvgPool, name="nn.avg_pool2d"):
    """The mean of each window over two spatial axes."""

    spatial_rank, operands, layout = 2, (Operand("data", NUMBER, rank=4),), "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)
    examples = (
        Example("f32[n, c, h, 5]", pool_size=3, strides=(1, 3), padding=1, ceil_mode=True,
                count_include_pad=True, result="f32[n, c, h, 3]"),
    )  # fmt: skip


class AvgPool3d(AvgPool, name="nn.avg_pool3d"):
    """The mean of each window over three spatial axes."""

    spatial_rank, operands, layout = 3, (Operand("data", NUMBER, rank=5),), "NCDHW"
    examples = MaxPool3d.examples


class GlobalPool(OpDef, fusion=Fusion.ANCHOR):
    operands = (Operand("data", NUMBER, rank=4),)
    examples = (Example("f32[n, h, w, 2]", layout="NHWC", result="f32[n, 1, 1, 2]"),)
    kind: ClassVar[type[Reduction]]
    layout: str = "NCHW"
    follow_layout = by_layout

    @property
    def reduction(self) -> Reduction:
        return self.kind(axis=layout_permutation(self.layout, "NCHW")[2:], keepdims=True)

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return self.reduction.infer(rules, data)

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.apply(self.reduction, data)


class GlobalAvgPool2d(GlobalPool, name="nn.global_avg_pool2d"):
    """The mean of each channel of an image."""

    kind = Mean


class GlobalMaxPool2d(GlobalPool, name="nn.global_max_pool2d"):
    """The maximum of each channel of an image."""

    kind = Max
