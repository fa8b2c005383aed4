"""Convolutions in one to three spatial dims."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from xrelay.dialects.definition import DType, Example, Operand, static_int
from xrelay.dialects.dims import Dim, Shape, product
from xrelay.dialects.dtypes import NUMBER, Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, channels_first, moved_letters
from xrelay.dialects.ops import sums
from xrelay.dialects.ops.matmul import accumulators, from_accumulator, product_dtype
from xrelay.dialects.ops.windows import (
    Window,
    Windowed,
    inverse,
    layout_permutation,
    permute,
    spatial_letters,
    window_taps,
)


class Convolving(Windowed):
    """An empty layout is the canonical one: NCHW for data, and for the result that of the data.

    `channels` and `kernel_size` repeat what the weight's shape says, for patterns to read.
    """

    positional = ("strides", "padding", "dilation", "groups", "channels", "kernel_size")
    kernel_letters: ClassVar[str] = "OI"
    """The channel axes of the canonical weight."""
    groups: int = 1
    channels: int | None = None
    kernel_size: tuple[int, ...] | None = None
    data_layout: str = ""
    kernel_layout: str = ""
    out_layout: str = ""
    out_dtype: DType = ""

    def permutations(self) -> list[tuple[int, ...]]:
        """The transposes of data, weight and result to their canonical layouts."""
        letters = spatial_letters(self.spatial_rank)
        return [
            layout_permutation(self.data_layout, "NC" + letters),
            layout_permutation(self.kernel_layout, self.kernel_letters + letters),
            layout_permutation(self.out_layout or self.data_layout, "NC" + letters),
        ]

    def image_layouts(self, *operands: TensorType) -> tuple[str, ...]:
        layout = self.data_layout or channels_first(self.spatial_rank + 2)
        return layout, self.out_layout or layout

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        """Channels last go with the kernel layout OHWI, and others with the canonical one."""
        letters = spatial_letters(self.spatial_rank)
        is_last = self.image_layouts()[0][axes[-1]] == "C"
        return self.with_layouts(axes, f"O{letters}I" if is_last else self.kernel_letters + letters)

    def with_layouts(self, axes: Axes, kernel_layout: str) -> Relayout:
        """The op on transposed data and a weight in this layout. The result is like the data."""
        data, result = self.image_layouts()
        kernel = self.kernel_layout or self.kernel_letters + spatial_letters(self.spatial_rank)
        new = moved_letters(data, axes)
        return Relayout(
            self.replace(data_layout=new, kernel_layout=kernel_layout, out_layout=""),
            [axes, layout_permutation(kernel, kernel_layout)],
            [layout_permutation(result, new)],
        )

    def kernel(self, rules: ShapeRules, weight: Shape) -> tuple[int, ...]:
        """The kernel's size, from a weight in canonical layout."""
        if self.groups < 1:
            raise Error("'groups' must be 1 or more")
        if self.kernel_size is None:
            return tuple(static_int(dim, "the kernel's size") for dim in weight[2:])
        kernel = self.per_axis("kernel_size", self.kernel_size)
        rules.equal_shapes(weight[2:], kernel, "the weight has the stated kernel_size")
        return kernel


class Convolution(Convolving):
    def windows(self, rules: ShapeRules, data: Shape, weight: Shape) -> list[Window]:
        """The shapes are in canonical layout."""
        return self.slide(rules, data[2:], self.kernel(rules, weight))

    def infer(self, rules: ShapeRules, data: TensorType, weight: TensorType) -> TensorType:
        of_data, of_weight, of_result = self.permutations()
        x, w = permute(data.shape, of_data), permute(weight.shape, of_weight)
        counts = [window.count for window in self.windows(rules, x, w)]
        rules.equal(x[1], w[1] * self.groups, "the data has the weight's input channels")
        rules.divide(w[0], self.groups, "the groups divide the output channels")
        shape = permute((x[0], w[0], *counts), inverse(of_result))
        return TensorType(shape, product_dtype(self.out_dtype, data, weight))

    def compute(self, data: Array, weight: Array) -> Array:
        of_data, of_weight, of_result = self.permutations()
        x, w = accumulators(data.transpose(of_data), weight.transpose(of_weight), self.out_dtype)
        windows = self.windows(ShapeRules(), x.shape, w.shape)
        counts: Any = [window.count for window in windows]
        taps = list(window_taps(x, windows, 0))
        batch, groups, depth = len(x), self.groups, math.prod(w.shape[1:])
        if w.shape[:2] == (groups, 1):  # depthwise: too thin for BLAS
            factors = w.reshape(groups, len(taps), *(1,) * len(counts)).swapaxes(0, 1)
            result = sums.summable(taps[0] * factors[0], len(taps))
            for tap, factor in zip(taps[1:], factors[1:]):
                result += tap * factor
        else:
            columns = np.stack(taps, 2) if len(taps) > 1 else taps[0]
            columns = columns.reshape(batch, groups, depth, math.prod(counts))
            result = sums.matmul(w.reshape(groups, len(w) // groups, depth), columns)
        result = from_accumulator(result.reshape(batch, len(w), *counts), data, self.out_dtype)
        return result.transpose(inverse(of_result))

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        weight = permute(operands[1].shape, self.permutations()[1])
        return 2 * results[0].size * product(weight[1:])


def convolution_operands(spatial_rank: int) -> tuple[Operand, ...]:
    return tuple(Operand(name, NUMBER, rank=spatial_rank + 2) for name in ("data", "weight"))


class Conv1d(Convolution, name="nn.conv1d"):
    """A convolution over one spatial axis."""

    spatial_rank, operands = 1, convolution_operands(1)
    examples = (Example("f32[n, 2, w]", "f32[4, 2, 3]", dilation=2, result="f32[n, 4, w-4]"),)
    data_layout = "NCW"
    kernel_layout = "OIW"


class Conv2d(Convolution, name="nn.conv2d"):
    """A convolution over two spatial axes."""

    spatial_rank, operands = 2, convolution_operands(2)
    examples = (
        Example("f32[n, 3, h, w]", "f32[4, 3, 3, 3]", strides=(2, 1), padding=1,
                result="f32[n, 4, (h+1) floordiv 2, w]"),
        Example("f32[n, h, 5, 4]", "f32[1, 3, 1, 4]", groups=4, data_layout="NHWC",
                kernel_layout="HWIO", result="f32[n, h, 3, 4]"),
        Example("f32[1, 4, h, 3]", "f32[6, 2, 2, 2]", groups=2, auto_pad="same_lower",
                result="f32[1, 6, h, 3]"),
        Example("f32[1, 3, 5, 5]", "f32[4, 2, 3, 3]", error="input channels"),
    )  # fmt: skip
    strides = dilation = (1, 1)
    padding = (0, 0)
    data_layout = "NCHW"
    kernel_layout = "OIHW"


class Conv3d(Convolution, name="nn.conv3d"):
    """A convolution over three spatial axes."""

    spatial_rank, operands = 3, convolution_operands(3)
    examples = (Example("f32[n, 2, d, 3, 3]", "f32[1, 2, 1, 2, 3]", result="f32[n, 1, d, 2, 1]"),)
    data_layout = "NCDHW"
    kernel_layout = "OIDHW"
