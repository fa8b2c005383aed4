"""3x3 convolutions of bytes by Winograd's method, which is exact in integers.

A *patch* of 4x4 results reads 6x6 pixels. These and the weights are taken to their values at a grid
of the points 0, 1, -1, 2, -2 and infinity, which fit in int16. There, convolving is one matrix
product for each point: 36 multiplications in the place of 144.

With no fractions, interpolating gives 576 = 9 * 64 times the results, and int32 wraps on the way.
But 9 has an inverse modulo 2 ** 32, so only the 64 costs bits, and results of 26 bits are right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import AnyShapeKernel
from xrelay.targets.native.kernels.int8.blocks import ByteWeights
from xrelay.targets.native.kernels.int8.lines import ByteImage
from xrelay.targets.native.kernels.int8.panels import Tile, multiply
from xrelay.targets.native.kernels.int8.product import choose_tasks
from xrelay.targets.native.kernels.int8.strips import StripEpilogue, each_strip, strip_width
from xrelay.targets.native.kernels.tasks import ceildiv, part
from xrelay.targets.native.kernels.windows.images import Sliding, assumed_images, positions
from xrelay.targets.native.kernels.winograd.transforms import along_both_axes
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import byte_dot, pair_dot
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.tensors import Assignment, typical

_SIDE, _CELLS = 4, 6
_SQUARE, _POINTS = (_CELLS, _CELLS), _CELLS * _CELLS
_TAPS_TO_POINTS = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 12]], np.float32
)
"""24 times the usual matrix, but for the last row, which would overflow and is halved."""
_GRID = np.kron(_TAPS_TO_POINTS, _TAPS_TO_POINTS)
_TILES = 4
"""The tiles in a block of patches."""
_FETCH_BYTES_PER_CYCLE = 5
_SIDE_TIMES_CHANNELS = 56 * 64
"""An image of unknown size is taken to shrink as its channels grow, as in a ResNet."""


def _patches(windows: Sequence[Window]) -> list[Window]:
    return [
        w._replace(kernel=_CELLS, stride=_SIDE, count=dims.ceildiv(w.count, _SIDE)) for w in windows
    ]


def suits_winograd(cpu: Cpu, image: ByteImage, weights: ByteWeights) -> bool:
    (groups, depth, outputs), windows = weights.values.shape, image.windows
    if [(w.kernel, w.stride, w.dilation) for w in windows] != [(3, 1, 1)] * 2 or groups > 1:
        return False
    if image.dtype != "uint8":  # it is for `sdot`, which has no like for int16
        return False
    if weights.excess.any() or not _is_faster(cpu, image, depth, outputs):
        return False
    return 255 * int(abs(weights.values).view(np.uint8).sum(1, np.int32).max()) < 1 << 25


def _is_faster(cpu: Cpu, image: ByteImage, depth: int, outputs: int) -> bool:
    """With VNNI there is less to gain, so Winograd's method must win even if things go badly.

    Nothing then hides the wait for its weights, and an unknown image is as small as is usual at
    this number of channels.
    """
    has_vnni, tile = byte_dot(cpu, 128) is not None, Tile.widest(cpu, pair_dot(cpu))
    images, channels = assumed_images(image.data.shape[0]), depth // 9
    sides = [
        ceildiv(_SIDE_TIMES_CHANNELS, max(channels, outputs))
        if has_vnni and not isinstance(w.count, int)
        else typical(w.count)
        for w in image.windows
    ]
    pixels, patches = (images * math.prod(ceildiv(n, by) for n in sides) for by in (1, _SIDE))
    # The cycles for one channel times a vector of outputs, as int16 and as bytes. Then those to
    # transform a vector of channels or of outputs, at one point.
    wide, narrow, transform = (0.25, 0.125, 5) if has_vnni else (0.31, 0.2, 3)
    both = patches * wide, 2 * cpu.lanes / _FETCH_BYTES_PER_CYCLE
    vectors = ceildiv(outputs, tile.width) * tile.vectors
    products = channels * vectors * (sum(both) if has_vnni else max(both))
    transforms = patches * (vectors + ceildiv(channels, 2 * cpu.lanes)) * transform
    return _POINTS * (products + transforms) < pixels * depth * ceildiv(outputs, cpu.lanes) * narrow


@dataclass
class ByteWinograd(Sliding):
    """A task is some blocks of patches times some strips."""

    image: ByteImage
    weights: ByteWeights
    shape: Shape
    dtype: str = "int32"

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        cpu, (_, depth, outputs) = plan.cpu, self.weights.values.shape
        data, windows = plan.with_unit_stride(self.image.data), _patches(self.image.windows)
        image = replace(self.image, data=data, windows=windows)
        tile, strip, channels = Tile.widest(cpu, pair_dot(cpu)), strip_width(cpu), depth // 9
        patches, steps = dims.product(positions(data, windows)), 2 * ceildiv(channels, 4)
        epilogue, kernel = StripEpilogue(plan, work, result), AnyShapeKernel(cpu)

        # The gaps take what runs over, and keep the points' matrices from the same cache sets.
        most, gap = 2 * _TILES * tile.rows, CACHE_LINE // 4
        left_pitch, sums_pitch = most * steps + gap, most * strip + gap
        cells = kernel.scratch("uint8", most * _POINTS * channels + strip)
        left, sums = (kernel.scratch("int32", _POINTS * each) for each in (left_pitch, sums_pitch))
        results = kernel.scratch("int32", _SIDE * _SIDE * strip)
        size = ceildiv(outputs, tile.width) * tile.width * _POINTS * (steps + 1)
        pack = partial(self._pack, tile.width, strip)
        panels = kernel.address(plan.packed(id(self), "int32", size, pack))

        tiles, strips = dims.ceildiv(patches, tile.rows), ceildiv(outputs, strip)
        tile_work = tile.rows * _POINTS * channels * outputs
        sizes = 1, tiles, strips, tile_work, _TILES, _TILES - 1, plan.threads
        tasks, *counts = plan.choose(choose_tasks, *sizes)
        bands, blocks, runs, all_patches, all_tiles, all_strips = map(
            kernel.argument, (*counts, patches, tiles, strips)
        )
        evaluate, product, interpolate = map(
            kernel.argument,
            (_evaluate(cpu), multiply(tile, splits=False, is_raised=False), _interpolate(cpu)),
        )
        count, words, pitch = map(kernel.argument, (channels, steps, left_pitch))
        height, width, down, across = map(
            kernel.argument, (*self.shape[1:3], *(w.count for w in windows))
        )
        span = part(all_strips, kernel.task % runs, runs)
        with kernel.loop(*part(blocks, kernel.task // runs, bands)) as number:
            top, bottom = part(all_tiles, number, blocks)
            top, bottom = top * tile.rows, (bottom * tile.rows).at_most(all_patches)
            image.gather(kernel, image.start(kernel), channels, cells, count * _POINTS, top, bottom)
            kernel.call(evaluate, left, cells, bottom - top, count, words, pitch)
            for column, lanes in each_strip(kernel, outputs, *span):
                with kernel.loop(0, _POINTS) as point, kernel.loop(0, lanes, tile.width) as start:
                    place = (
                        column * _POINTS + point * (ceildiv(lanes, tile.width) * tile.width) + start
                    )
                    own = panels + place * (words + 1)
                    operands = left + point * pitch, own, sums + (point * sums_pitch + start)
                    kernel.call(product, bottom - top, words >> 1, *operands, left, words >> 1, 0)
                with kernel.loop(top, bottom) as patch:
                    own = sums + (patch - top) * strip
                    kernel.call(interpolate, results, own, sums_pitch, lanes)
                    x, band = patch % across * _SIDE, patch // across
                    y, first = band % down * _SIDE, band // down * height
                    with kernel.loop(0, (height - y).at_most(_SIDE)) as row:
                        pixels = (first + y + row) * width + x, (width - x).at_most(_SIDE)
                        line = results + row * (_SIDE * strip), strip
                        epilogue.apply_to_strip(kernel, *pixels, column, lanes, line)
        plan.launch(kernel, tasks, "winograd", 2 * dims.product(self.shape) * depth)

    def _pack(self, width: int, strip: int, flat: Array) -> None:
        """As [strip, point, panel], each with its starts and then words of two channels."""
        _, depth, outputs = self.weights.values.shape
        missing, steps = (0, -outputs % width), 2 * ceildiv(depth // 9, 4)
        taps = self.weights.values.reshape(9, -1, outputs)
        taps = np.pad(taps, ((0, 0), (0, -(depth // 9) % 4), missing))
        words = np.stack([taps[:, 0::2], taps[:, 1::2]], -1)
        starts, size = np.pad(self.weights.starts[0], missing), _POINTS * (steps + 1)
        for column in range(0, outputs, strip):
            panels = flat[column * size :][: strip * size].reshape(_POINTS, -1, steps + 1, width)
            own = words[:, :, column : column + strip].reshape(9, steps, -1, 2 * width)
            values = _GRID @ own.swapaxes(1, 2).astype(np.float32, "C").reshape(9, -1)
            panels[:, :, 1:].view(np.int16)[:] = values.reshape(_POINTS, -1, steps, 2 * width)
            panels[:, :, 0] = 0
            # What is at the point (1, 1) goes once into every result.
            panels[_CELLS + 1, :, 0] = starts[column : column + strip].reshape(-1, width) * 576


def _evaluated(cells: Sequence[Value]) -> list[Value]:
    a, b, c, d, e, f = cells
    even, odd, near, far = e - (c << 2), d - (b << 2), e - c, (d - b) << 1
    ends = ((a - c) << 2) + near, f - d - (far << 1)
    return [ends[0], even + odd, even - odd, near + far, near - far, ends[1]]


def _interpolated(values: Sequence[Value]) -> list[Value]:
    zero, a, b, c, d, infinity = values
    even, odd, far_even, far_odd = a + b, a - b, c + d, (c - d) << 1
    last = odd + (far_odd << 2) + (infinity << 1)
    return [zero + even + far_even, odd + far_odd, even + (far_even << 2), last]


@cache
def _evaluate(cpu: Cpu) -> Code:
    """Takes bytes of [patch, cell, channel] to words of [point, patch, step]."""
    code, lanes = Code(cpu, "pointer", "pointer", *("int64",) * 4), 2 * cpu.lanes
    words, cells, patches, channels, steps, pitch = code.parameters
    with code.loop(0, patches) as patch, code.loop(0, channels, lanes) as channel:
        source = Pointer(cells, "uint8") + (patch * _POINTS * channels + channel)
        target = Pointer(words, "int16") + (2 * patch * steps + channel)
        along_both_axes(
            code,
            _SQUARE,
            (_evaluated, _evaluated),
            lambda cell: (source + channels * cell).load(lanes).cast("int16"),
            lambda point, value: (target + 2 * pitch * point).store(value),
        )
    return code


@cache
def _interpolate(cpu: Cpu) -> Code:
    """Takes a patch's sums of [point, column] to its results of [pixel, column]."""
    code, strip = Code(cpu, "pointer", "pointer", "int64", "int64"), strip_width(cpu)
    results, sums, pitch, columns = code.parameters
    ninth = pow(9, -1, 1 << 32)
    with code.loop(0, columns, cpu.lanes) as column:
        source, target = (Pointer(each, "int32") + column for each in (sums, results))
        along_both_axes(
            code,
            _SQUARE,
            (_interpolated, _interpolated),
            lambda point: (source + pitch * point).load(cpu.lanes),
            lambda pixel, value: (target + pixel * strip).store(value * ninth >> 6),
        )
    return code
