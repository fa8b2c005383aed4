"""Transposed convolutions in one to three spatial dims, and the folding of windows they rest on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import Example, OpDef, Operand
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import NUMBER, Array, widen
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops import sums
from xrelay.dialects.ops.convolution import Convolving, convolution_operands
from xrelay.dialects.ops.matmul import accumulators, from_accumulator, product_dtype
from xrelay.dialects.ops.windows import Window, inverse, permute, window_taps


def fold_windows(columns: Array, windows: Sequence[Window]) -> Array:
    """Add up `columns`, of shape [n, c, taps, *counts], in the cells that the windows cover."""
    spans: Any = windows
    sizes = [w.before + w.size + max(w.overhang, 0) for w in spans]
    result = sums.summable(np.zeros((*columns.shape[:2], *sizes), columns.dtype), columns.shape[2])
    unpadded = [w._replace(size=size, before=0) for w, size in zip(spans, sizes)]
    for tap, cells in enumerate(window_taps(result, unpadded, 0)):
        cells += columns[:, :, tap]
    return result[(..., *(slice(w.before, w.before + w.size) for w in spans))]


class TransposedConvolution(Convolving):
    """The gradient of a convolution. The weight is [in channels, out channels / groups, ...].

    ONNX's `output_shape` states the result's spatial dims, and `auto_pad` makes them the data's
    times the stride; either overrides `padding`.
    """

    kernel_letters = "IO"
    output_padding: tuple[int, ...] = (0,)
    output_shape: tuple[int, ...] | None = None

    def windows(self, rules: ShapeRules, data: Shape, weight: Shape) -> list[Window]:
        """The windows that move over the result. The shapes are in canonical layout."""
        stated = self.output_shape and self.per_axis("output_shape", self.output_shape, 0)
        windows = []
        before: Dim
        after: Dim
        for axis, (count, kernel, stride, dilation, extra, before, after) in enumerate(
            zip(
                data[2:],
                self.kernel(rules, weight),
                self.per_axis("strides", self.strides),
                self.per_axis("dilation", self.dilation),
                self.per_axis("output_padding", self.output_padding, 0),
                *self.pads(),
            )
        ):
            full = stride * (count - 1) + (kernel - 1) * dilation + 1 + extra
            size = full - before - after
            if stated or self.auto_pad:
                size = stated[axis] if stated else count * stride
                total = dims.maximum(full - size, 0)
                before = total // 2 if self.auto_pad == "same_upper" else total - total // 2
                after = total - before
            rules.at_most(0, size, "the padding fits in the result")
            windows.append(Window(size, kernel, stride, dilation, before, after, count))
        return windows

    def infer(self, rules: ShapeRules, data: TensorType, weight: TensorType) -> TensorType:
        of_data, of_weight, of_result = self.permutations()
        x, w = permute(data.shape, of_data), permute(weight.shape, of_weight)
        sizes = [window.size for window in self.windows(rules, x, w)]
        rules.equal(x[1], w[0], "the data has the weight's input channels")
        rules.divide(w[0], self.groups, "the groups divide the input channels")
        shape = permute((x[0], w[1] * self.groups, *sizes), inverse(of_result))
        return TensorType(shape, product_dtype(self.out_dtype, data, weight))

    def compute(self, data: Array, weight: Array) -> Array:
        of_data, of_weight, of_result = self.permutations()
        x, w = accumulators(data.transpose(of_data), weight.transpose(of_weight), self.out_dtype)
        groups, depth, taps = self.groups, len(w) // self.groups, math.prod(w.shape[2:])
        kernels = w.reshape(groups, depth, w.shape[1] * taps).swapaxes(1, 2)
        columns = sums.matmul(kernels, x.reshape(len(x), groups, depth, math.prod(x.shape[2:])))
        columns = columns.reshape(len(x), groups * w.shape[1], taps, *x.shape[2:])
        result = fold_windows(columns, self.windows(ShapeRules(), x.shape, w.shape))
        return from_accumulator(result, data, self.out_dtype).transpose(inverse(of_result))

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        weight = permute(operands[1].shape, self.permutations()[1])
        return 2 * operands[0].size * dims.product(weight[1:])


class Conv1dTranspose(TransposedConvolution, name="nn.conv1d_transpose"):
    """A transposed convolution over one spatial axis."""

    spatial_rank, operands = 1, convolution_operands(1)
    examples = (
        Example("f32[n, 2, w]", "f32[2, 3, 4]", strides=2, padding=1, result="f32[n, 3, 2*w]"),
        Example("f32[n, 2, 3]", "f32[2, 1, 3]", strides=2, output_shape=8, result="f32[n, 1, 8]"),
    )
    data_layout = "NCW"
    kernel_layout = "IOW"


class Conv2dTranspose(TransposedConvolution, name="nn.conv2d_transpose"):
    """A transposed convolution over two spatial axes."""

    spatial_rank, operands = 2, convolution_operands(2)
    examples = (
        Example("f32[n, 4, h, 2]", "f32[4, 3, 3, 3]", strides=2, groups=2, output_padding=(1, 0),
                result="f32[n, 6, 2*h+2, 5]"),
        Example("f32[1, h, w, 2]", "f32[3, 3, 1, 2]", strides=2, auto_pad="same_upper",
                data_layout="NHWC", kernel_layout="HWOI", result="f32[1, 2*h, 2*w, 1]"),
        Example("f32[1, 3, 5, 5]", "f32[4, 3, 3, 3]", error="input channels"),
    )  # fmt: skip
    strides = dilation = (1, 1)
    padding = output_padding = (0, 0)
    data_layout = "NCHW"
    kernel_layout = "IOHW"


class Conv3dTranspose(TransposedConvolution, name="nn.conv3d_transpose"):
    """A transposed convolution over three spatial axes."""

    spatial_rank, operands = 3, convolution_operands(3)
    examples = (Example("f32[n, 2, d, 1, 2]", "f32[2, 1, 1, 2, 3]", result="f32[n, 1, d, 2, 4]"),)
    data_layout = "NCDHW"
    kernel_layout = "IODHW"


class Col2Im(OpDef, name="nn.col2im"):
    """Add up the blocks in data of [n, c * block cells, positions] as an image of [n, c, ...].

    `padding` has all starts, then all ends.
    """

    operands = (Operand("data", NUMBER, rank=3),)
    examples = (
        Example("f32[n, 4*c, 6]", image_shape=(3, 4), block_shape=(2, 2), result="f32[n, c, 3, 4]"),
        Example("f32[1, 2, 5]", image_shape=(4,), block_shape=(2,), error="for each position"),
    )
    runtime = ("image_shape", "block_shape")
    image_shape: tuple[Dim, ...]
    block_shape: tuple[Dim, ...]
    strides: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()

    def windows(self) -> list[Window]:
        rank = len(self.image_shape)
        steps = self.strides or (1,) * rank, self.dilation or (1,) * rank
        padding = self.padding or (0,) * 2 * rank
        columns: Any = self.image_shape, self.block_shape, *steps, padding[:rank], padding[rank:]
        if {len(each) for each in columns} != {rank} or min(sum(steps, ())) < 1 or min(padding) < 0:
            raise Error(f"needs a block size, a positive step and padding for each of {rank} axes")
        windows = [Window(*row, count=0) for row in zip(*columns)]
        rooms = (w.size + w.before + w.after - (w.kernel - 1) * w.dilation - 1 for w in windows)
        return [w._replace(count=room // w.stride + 1) for w, room in zip(windows, rooms)]

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        batch, rows, positions = data.shape
        counts = [window.count for window in self.windows()]
        for size in (*self.block_shape, *counts):
            rules.at_most(1, size, "a block has cells and fits in the padded image")
        rules.equal(positions, dims.product(counts), "there is a block for each position")
        channels = rules.divide(rows, dims.product(self.block_shape), "the blocks are whole")
        return data.with_shape((batch, channels, *self.image_shape))

    def compute(self, data: Array) -> Array:
        windows: Any = self.windows()
        taps = math.prod(window.kernel for window in windows)
        shape = (len(data), data.shape[1] // taps, taps, *(window.count for window in windows))
        return fold_windows(widen(data).reshape(shape), windows)
