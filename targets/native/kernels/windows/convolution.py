"""Direct convolution: a matrix product whose left operand is a table of addresses.

A task is a block of result pixels times a run of weight panels. It first lists, for each of its
pixels and each tap of the window, where that tap's channels are. So there is no im2col buffer,
and strides, dilation and padding cost the micro-kernel nothing. It passes over a tap that is in
the padding for all the pixels of its tile.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import AnyShapeKernel, Kernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.products.tiles import RegisterTile, fetched_share, row_tiles
from xrelay.targets.native.kernels.reductions.sums import MOST_PIECES, TileRuns, equal_run
from xrelay.targets.native.kernels.tasks import part
from xrelay.targets.native.kernels.windows.images import Image, epilogue_by_group, unless_scattered
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan, Producer, identity_of
from xrelay.targets.native.tensors import Assignment, Tensor

_FEW_PIXELS, _LEAST_PIXELS, _MOST_PIXELS = 48, 64, 256
_ROOM = _MOST_PIXELS + 16
"""A block ends on a whole tile, which can make it longer."""
_LEAST_WORK = 100_000
"""The multiply-adds that repay handing out a task."""
_TASKS_PER_THREAD = 8
_PIECES_IN_CACHE = 8
"""A panel is used in pieces, so many of which would fill the level 2 cache."""
_MULTIPLY_PARAMETERS = "int64", "pointer", *("int64",) * 5, "pointer", *("pointer", "int64") * 2


def deepest_piece(tile: RegisterTile) -> int:
    return tile.cpu.level2_bytes // (_PIECES_IN_CACHE * tile.width * tile.itemsize)


def is_finite(weights: Tensor) -> bool:
    """Whether it is known that the weights times zero are zero."""
    return (known := weights.array) is not None and bool(np.isfinite(known).all())


class PixelBlocks(NamedTuple):
    """Each of the blocks of pixels has so many runs of panels."""

    tasks: Count
    blocks: Count
    runs: Count


def choose_blocks(
    pixels: Number,
    panels: Number,
    panel_size: Number,
    pixel_bytes: Number,
    room: Number,
    threads: Number,
) -> PixelBlocks:
    """`pixel_bytes` is the data that one more pixel reads, and `room` the cache to fill."""
    wanted = pixels * panels * panel_size // _LEAST_WORK
    wanted = wanted.at_most(threads * _TASKS_PER_THREAD).at_least(1)
    most = (room // pixel_bytes).at_least(_LEAST_PIXELS).at_most(_MOST_PIXELS)
    few = pixels.ceildiv(wanted).at_least(12).at_most(_FEW_PIXELS)
    weights_stay = panels * panel_size * 4 <= room  # so blocks can be small
    count = pixels.ceildiv(weights_stay.select(few, most))
    count = (count > 1).select(count.rounded_up(threads).at_most(pixels), count)
    runs = wanted.ceildiv(count).at_most(panels)
    return PixelBlocks(count * runs, count, runs)


@dataclass
class ConvolutionKernel(Producer):
    """Channels-last `data` with `weights` of [groups, *taps, inputs, outputs]."""

    data: Tensor
    weights: Tensor
    windows: Sequence[Window]
    shape: Shape
    dtype: str
    tile: RegisterTile | None = None

    def align(self, work: Assignment, result: Buffer) -> Assignment | None:
        """With the groups apart, a shuffle of the channels can be part of the epilogue."""
        return unless_scattered(work.aligned(result, self._grouped))

    @property
    def _grouped(self) -> Shape:
        return *self.shape[:-1], self.weights.shape[0], self.weights.shape[-1]

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        image = Image.of(plan, self.data, self.windows)
        (groups, *_, inputs, outputs), places = self.weights.shape, self.shape[:-1]
        taps, pixels = math.prod(w.kernel for w in self.windows), dims.product(places)
        depth, weights = taps * inputs, self.weights
        if weights.array is None:
            weights = plan.stored(plan.reshape(weights, (groups, depth, outputs)))
        epilogue = epilogue_by_group(plan, work, result, self._grouped)
        tile = self.tile or RegisterTile.fitting(plan.cpu, self.dtype, outputs)
        panels = groups * tile.panels(outputs)
        fresh = math.prod(min(w.kernel, w.stride) for w in self.windows) * inputs * tile.itemsize
        sizes = depth * tile.width, fresh, plan.cpu.level2_bytes // 2, plan.threads
        tasks, *blocks = plan.choose(choose_blocks, pixels, panels, *sizes)

        kernel = AnyShapeKernel(plan.cpu)
        height, count, runs = map(kernel.argument, (pixels, *blocks))
        all_tiles = height.ceildiv(tile.rows)
        top, bottom = part(all_tiles, kernel.task // runs, count)
        top, bottom = top * tile.rows, (bottom * tile.rows).at_most(height)
        table = kernel.scratch("int64", _ROOM * taps)
        with kernel.loop(top, bottom) as pixel:
            image.list_taps(kernel, kernel.unravel(pixel, places), table + (pixel - top) * taps)

        may_skip = image.is_padded and tile.terms == 1 and is_finite(weights)
        idle = kernel.address(image.fillers).as_integer() * kernel.argument(int(may_skip))
        block = _Block(kernel, tile, table, top, bottom, taps, inputs, idle)
        with kernel.loop(*part(kernel.argument(panels), kernel.task % runs, runs)) as number:
            group = number // kernel.argument(tile.panels(outputs))
            column = number % kernel.argument(tile.panels(outputs)) * tile.width
            if (known := self.weights.array) is None:
                panel = kernel.scratch(self.dtype, tile.panel_room(depth))
                tile.pack(kernel, weights, [group], column, panel)
            else:
                panel = kernel.address(packed_panels(plan, tile, known))
                panel += number * kernel.argument(depth * tile.width)
            block.multiply(panel, group, column, epilogue.within([group]))
        flops = 2 * groups * pixels * depth * outputs * tile.terms
        plan.launch(kernel, tasks, "convolution", flops)


@dataclass
class _Block:
    """The pixels from `top` to `bottom`, with the addresses of their taps in `table`."""

    kernel: Kernel
    tile: RegisterTile
    table: Pointer
    top: Value
    bottom: Value
    taps: int
    inputs: Dim
    idle: Value
    """The address of taps that add nothing, or 0."""

    def multiply(self, panel: Pointer, group: Value, column: Value, epilogue: Epilogue) -> None:
        kernel, tile, taps, top = self.kernel, self.tile, self.taps, self.top
        inputs, deepest = kernel.argument(self.inputs), deepest_piece(tile)
        in_pieces = not dims.proves_le(taps * self.inputs, deepest)
        sums = kernel.scratch(tile.dtype, (_ROOM if in_pieces else tile.rows) * tile.width)
        tiles = ((self.bottom - top).ceildiv(tile.rows)).at_least(1)
        share = fetched_share(tile.step_bytes, tiles)
        with ExitStack() as loops:
            tap, channel, count, length = 0, 0, taps, inputs
            if in_pieces:
                longest = (inputs * (2 * taps) // MOST_PIECES).at_least(deepest)
                together = (longest // inputs.at_least(1)).at_least(1)
                pieces = _pieces(kernel, taps, inputs, together, longest)
                tap, count, channel, length = loops.enter_context(pieces)
            done, depth = inputs * tap + channel, length * count
            piece, is_last = panel + done * tile.width, (done + depth).equals(inputs * taps)
            following = (piece + depth * tile.width).view("int8")
            with row_tiles(kernel, top, self.bottom, tile.rows) as (index, first, taken):
                out = sums + (first - top) * tile.width if in_pieces else sums
                entries = self.table + ((first - top) * taps + tap)
                left = entries, self.idle, taps, count, inputs * group + channel, length
                ahead = following + index * share * depth, share
                with kernel.when(is_last):
                    epilogue.prefetch(kernel, first, taken, column, tile.width)
                functions = [kernel.argument(_micro_kernel(tile))]
                if tile.needs_runs(taps * self.inputs):
                    in_runs = _in_runs(tile.cpu, tile.width, tile.longest_run)
                    functions.insert(0, kernel.argument(in_runs))
                kernel.call(*functions, taken, *left, piece, out, done, *ahead)
                with kernel.when(is_last):
                    epilogue.apply(kernel, first, taken, column, tile.width, (out, tile.width))


def packed_panels(plan: Plan, tile: RegisterTile, weights: Array) -> Buffer:
    """Each group's panels, in which the taps follow one another."""
    groups, *inner, outputs = weights.shape
    starts = range(0, outputs, tile.width)
    shape = (groups, len(starts), *inner, tile.width)

    def pack(flat: Array) -> None:
        for panel, start in zip(flat.reshape(shape).swapaxes(0, 1), starts):
            panel[..., : outputs - start] = weights[..., start : start + tile.width]
            panel[..., outputs - start :] = 0

    key = "convolution", tile, identity_of(weights)
    return plan.packed(key, tile.dtype, math.prod(shape), pack)


@cache
def _micro_kernel(tile: RegisterTile) -> Code:
    """A product whose rows are in pieces, which start `skip` after the addresses in a table.

    Unless `done` is 0, it adds to the sums that are in `out`.
    """
    code = Code(tile.cpu, *_MULTIPLY_PARAMETERS)
    count, table, idle, stride, taps, skip, depth = code.parameters[:7]
    panel, out, done, ahead, ahead_bytes = code.parameters[7:]
    prefetch = None
    if tile.vectors > 1:  # a tile of one vector has no load to spare
        prefetch = tile.prefetcher(code, Pointer(ahead, "int8"), ahead_bytes)
    for sums in tile.registers(code, count, Pointer(out, tile.dtype), tile.width, done):
        with code.loop(0, taps) as tap:
            entries = (Pointer(table, "int64") + (stride * row + tap) for row in range(len(sums)))
            addresses = [entry.load() for entry in entries]
            with code.block() as end:
                first, *others = addresses
                with code.when(first.equals(idle)):
                    different = reduce(operator.or_, (a ^ idle for a in others), first ^ idle)
                    with code.when(different.equals(0)):
                        code.jump(end)
                starts = [code.pointer(address, tile.dtype) + skip for address in addresses]
                piece = Pointer(panel, tile.dtype) + tap * depth * tile.width
                tile.accumulate(code, sums, starts, piece, depth, prefetch)
    return code


@cache
def _in_runs(cpu: Cpu, width: int, longest: int) -> Code:
    """Takes a float32 micro-kernel and its arguments, and calls it for each run of the depth."""
    code = Code(cpu, "int64", *_MULTIPLY_PARAMETERS)
    multiply, count, table, idle, stride, taps, skip, depth = code.parameters[:8]
    panel, out, done, ahead, ahead_bytes = code.parameters[8:]
    sums = TileRuns(code, count, width, (Pointer(out, "float32"), width), done, taps * depth)
    together = (longest // depth.at_least(1)).at_least(1)
    pieces = _pieces(code, taps, depth, together, equal_run(depth, longest))
    with pieces as (tap, number, channel, length), sums.adding() as adds:
        k = tap * depth + channel
        left = Pointer(table, "int64") + tap, idle, stride, number, skip + channel, length
        following = Pointer(ahead, "int8") + k * ahead_bytes, ahead_bytes
        right = Pointer(panel, "float32") + k * width
        code.call(multiply, count, *left, right, out, adds, *following)
    return code


@contextmanager
def _pieces(
    code: Code, taps: Int, channels: Value, together: Value, longest: Int
) -> Iterator[tuple[Value, Value, Value, Value]]:
    """A loop over pieces of a window: so many whole taps together, or some channels of one.

    Gives the first tap, the number of taps, the first channel and the number of channels.
    """
    with code.loop(0, taps, together) as tap, code.loop(0, channels.at_least(1), longest) as first:
        yield tap, (taps - tap).at_most(together), first, (channels - first).at_most(longest)
