"""Layers with so few weights that all of them stay near the core, such as a network's first.

A sum is then too short to repay listing addresses, or a call for each tile. So a few pixels meet
all the panels in one loop, and their sums are finished straight from the registers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import Kernel, SharedStrideKernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.kernels.tasks import Share, ceildiv
from xrelay.targets.native.kernels.windows.images import (
    Sliding,
    compute_pixel,
    lanes_inside,
    row_at,
)
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Strided, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Assignment, Tensor, dense_strides, typical

_MOST_WEIGHTS = 16 << 10
_LEAST_PIXELS, _LEAST_ROW = 128, 24
_ALL_TILES, _COMPUTED_TILES = 1 << 40, 2
"""The tiles that are taken at a time: of data in memory, and of data that is computed."""
_STRETCH = 120
"""The pixels of a row whose data is copied at a time. The height of every tile divides it."""


def is_thin(weights: Array, shape: Shape) -> bool:
    """For `weights` of [*taps, inputs, outputs], and a result of this shape."""
    depth, pixels = math.prod(weights.shape[:-1]), typical(dims.product(shape[:-1]))
    is_small = depth <= LONGEST_RUN and weights.size <= _MOST_WEIGHTS
    return weights.dtype == np.float32 and is_small and pixels >= _LEAST_PIXELS


def suits_lines(last: Window) -> bool:
    """Whether the rows fill the tiles, and most of what is copied for them is used."""
    is_compact = last.dilation == 1 and last.stride <= last.kernel
    return is_compact and typical(last.count) >= _LEAST_ROW


def _tile(cpu: Cpu, outputs: int) -> RegisterTile:
    """With 16 registers, three vectors are worth having where they waste less than two."""
    tiles = [RegisterTile.fitting(cpu, "float32", outputs)]
    tiles += [RegisterTile(cpu, "float32", 4, 3)] * (cpu.registers == 16)
    return min(tiles, key=lambda tile: ceildiv(outputs, tile.width) * tile.width)


@dataclass
class _Thin(Sliding):
    """Data with constant `weights` of [*taps, inputs, outputs]. The channels are its last axis."""

    data: Tensor
    weights: Array
    shape: Shape
    dtype = "float32"

    def _multiply(
        self,
        plan: Plan,
        kernel: Kernel,
        epilogue: Epilogue,
        pixels: tuple[Int, Int],
        left: Strided,
        offsets: Array | None = None,
    ) -> None:
        """`pixels` is the first and their number, and `left` their data and its stride.

        With `offsets`, those are where a pixel's terms lie, and whole tiles may be read.
        """
        (first, count), (start, stride), outputs = pixels, left, self.weights.shape[-1]
        tile = _tile(plan.cpu, outputs)
        lanes, width = tile.lanes, ceildiv(outputs, tile.width) * tile.width
        weights = kernel.address(self._packed(plan, tile, width))
        depth = math.prod(self.weights.shape[:-1])
        steps, last = kernel.argument(depth), kernel.argument(max(outputs - lanes, 0))
        filled, zero = None if outputs >= lanes else outputs, kernel.constant(0, self.dtype, lanes)
        table = None if offsets is None else Buffer("int64", depth, offsets.ravel())
        with kernel.loop(0, count, tile.rows) as at:
            numbers = [(at + row).at_most(count - 1) for row in range(tile.rows)]
            rows = [start + number * stride for number in numbers]
            with kernel.loop(0, kernel.argument(width), tile.width) as column:
                sums = [[kernel.variable(zero) for _ in range(tile.vectors)] for _ in rows]
                panel = weights + column * steps
                with kernel.loop(0, steps) as k:
                    if table is None:
                        tile.step(sums, rows, panel, k)
                    else:
                        offset = (kernel.address(table) + k).load()
                        corner = start + (at * stride + offset)
                        moved = [corner + row * stride for row in range(tile.rows)]
                        tile.step(sums, moved, panel + k * tile.width, kernel.constant(0))
                columns = [(column + v * lanes).at_most(last) for v in range(tile.vectors)]
                vectors = [
                    (first + number, place, total.value)
                    for number, totals in zip(numbers, sums)
                    for place, total in zip(columns, totals)
                ]
                # Rows past the end land on the last one, whose own sums are stored after them.
                epilogue.finish(kernel, vectors[::-1], filled)

    def _packed(self, plan: Plan, tile: RegisterTile, width: int) -> Buffer:
        """A vector that would reach past the last column ends there, and repeats some."""
        outputs = self.weights.shape[-1]
        starts = np.minimum(range(0, width, tile.lanes), max(outputs - tile.lanes, 0))
        columns = np.add.outer(starts, range(tile.lanes)).ravel()
        return tile.pack_constant(
            plan, self.weights.reshape(-1, outputs).take(columns, 1, mode="clip")
        )

    @property
    def _cost(self) -> int:
        """The cost of one pixel, in operations on elements."""
        return self.weights.size // 4

    @property
    def _flops(self) -> dims.Dim:
        return 2 * self.weights.size * dims.product(self.shape[:-1])


class ThinPointwise(_Thin):
    """Data that is not in memory as rows is computed for a few pixels at a time."""

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        pixels, inputs = dims.product(self.shape[:-1]), self.weights.shape[-2]
        plan.fill(self.data.node)
        data, _ = self.data.coalesce(self.data.rank - 1)
        if data.is_view:
            data = plan.with_unit_stride(plan.reshape(data, (pixels, inputs)))
        epilogue, kernel = Epilogue(plan, work, result), SharedStrideKernel(plan.cpu)
        tile_rows = _tile(plan.cpu, self.weights.shape[-1]).rows
        share = Share(plan, kernel, (dims.ceildiv(pixels, tile_rows),), 1, self._cost * tile_rows)
        with share.groups(_ALL_TILES if data.is_view else _COMPUTED_TILES) as (first, tiles, _):
            top = first * tile_rows
            stride = kernel.argument(data.strides[0] if data.is_view else inputs)
            count = (kernel.argument(pixels) - top).at_most(tiles * tile_rows)
            if data.is_view:
                rows = kernel.element(data.load, []) + top * stride
            else:
                rows = kernel.scratch(self.dtype, _COMPUTED_TILES * tile_rows * inputs)
                with kernel.loop(0, count) as row:
                    compute_pixel(kernel, data, top + row, rows + row * stride)
            self._multiply(plan, kernel, epilogue, (top, count), (rows, stride))
        plan.launch(kernel, share.tasks, "thin", self._flops)


@dataclass
class ThinConvolution(_Thin):
    """A task copies the *lines* of data that a stretch of a row reads, with their padding.

    Channels-first data has a line for each channel, so it needs no change of layout.
    """

    windows: Sequence[Window]

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        data, inputs, last = plan.stored(self.data), self.weights.shape[-2], self.windows[-1]
        if data.strides[-2] != 1 and data.strides[-2:] != dense_strides(data.shape)[-2:]:
            data = plan.dense(data)
        unit = 1 if data.strides[-2] == 1 else inputs
        epilogue, kernel = Epilogue(plan, work, result), Kernel(plan.cpu)
        grid = *(window.kernel for window in self.windows[:-1]), inputs // unit
        lanes = plan.cpu.lanes
        length = ceildiv(((_STRETCH - 1) * last.stride + last.kernel) * unit, lanes) * lanes
        lines = kernel.scratch(self.dtype, math.prod(grid) * length)
        starts = np.arange(math.prod(grid)).reshape(-1, 1, grid[-1]) * length
        offsets = starts + np.arange(last.kernel)[:, None] * unit + np.arange(unit)

        *outer, width, _ = self.shape
        share = Share(plan, kernel, tuple(outer), width, self._cost)
        with share.rows() as (position, (begin, end)), kernel.loop(begin, end, _STRETCH) as x:
            count = (end - x).at_most(_STRETCH)
            first = (x * last.stride - kernel.size(last.before)) * unit
            with kernel.loop(0, math.prod(grid)) as line:
                *taps, channel = kernel.unravel(line, grid)
                source, size = row_at(kernel, data, self.windows, position, taps, channel)
                needed = ((count - 1) * last.stride + last.kernel) * unit
                _copy_padded(kernel, source, size * unit, first, needed, lines + line * length)
            pixel = x + kernel.dot(position, dense_strides((*outer, width)))
            left = lines, last.stride * unit
            self._multiply(plan, kernel, epilogue, (pixel, count), left, offsets)
        plan.launch(kernel, share.tasks, "thin", self._flops)


def _copy_padded(
    code: Code, source: Pointer, size: Value, first: Value, count: Value, target: Pointer
) -> None:
    """Copy whole vectors from the element `first` on. Outside the source's `size` are zeros."""
    lanes = code.cpu.lanes
    with code.loop(0, count, lanes) as offset, code.block() as copied:
        at = first + offset
        with code.when((at >= 0) & (at + lanes <= size)):
            (target + offset).store((source + at).load(lanes))
            code.jump(copied)
        (target + offset).store((source + at).load(lanes, lanes_inside(at, size, lanes)))
