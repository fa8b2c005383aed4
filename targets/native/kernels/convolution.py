"""Direct convolution: a matrix product whose left operand is a table of addresses.

A task is a block of result pixels times a run of weight panels. It first lists, for each of its
pixels and each tap of the window, where that tap's channels are. So there is no im2col buffer,
and strides, dilation and padding cost the micro-kernel nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import Kernel, derive
from xrelay.targets.native.kernels.images import Image
from xrelay.targets.native.kernels.loops import ceildiv
from xrelay.targets.native.kernels.tiles import Epilogue, Tile, row_tiles
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.values import Pointer
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.run.caches import level2_bytes
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.tensors import Assignment, Tensor

_FEW_PIXELS, _LEAST_PIXELS, _MOST_PIXELS = 48, 64, 256
_LEAST_WORK = 100_000
"""The multiply-adds that repay handing out a task."""
_TASKS_PER_THREAD = 8


class Blocks(NamedTuple):
    """Each group has `count` blocks of pixels, and each block `runs` runs of panels."""

    tasks: int
    count: int
    runs: int


def choose_blocks(
    groups: int, pixels: int, panels: int, depth: int, pixel_bytes: int, width: int, threads: int
) -> Blocks:
    """`depth` is that of a panel, and `pixel_bytes` the data that one more pixel reads."""
    if not groups * pixels * panels:
        return Blocks(0, 1, 1)
    cache_bytes = level2_bytes()
    wanted = min(
        groups * pixels * panels * depth * width // _LEAST_WORK, threads * _TASKS_PER_THREAD
    )
    wanted = ceildiv(max(wanted, 1), groups)
    most = min(max(cache_bytes // 2 // max(pixel_bytes, 1), _LEAST_PIXELS), _MOST_PIXELS)
    if panels * depth * width * 4 <= cache_bytes // 2:  # the weights stay, so blocks can be small
        most = min(most, max(ceildiv(pixels, wanted), 12), _FEW_PIXELS)
    count = ceildiv(pixels, most)
    if count > 1:
        count = min(ceildiv(count, threads) * threads, pixels)
    runs = min(ceildiv(wanted, count), panels)
    return Blocks(groups * count * runs, count, runs)


@dataclass
class Convolution(Producer):
    """`data` is [batch, *spatial axes, channels], and `weights` [groups, *taps, inputs, outputs]."""

    data: Tensor
    weights: Tensor
    windows: Sequence[Window]
    shape: Shape
    dtype: str
    tile: Tile | None = None
    filler: int = 0

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        image = Image.of(plan, self.data, self.windows, self.filler)
        (groups, *_, inputs, outputs), places = self.weights.shape, self.shape[:-1]
        taps, pixels = math.prod(w.kernel for w in self.windows), dims.product(places)
        depth, known = taps * inputs, self.weights.array
        if known is None:
            matrices = plan.stored(plan.reshape(self.weights, (groups, depth, outputs)))
        by_group = work.reshape((*places, groups, outputs))
        by_group = by_group.transpose((len(places), *range(len(places)), len(places) + 1))
        epilogue = Epilogue(plan, by_group, result)
        tile = self.tile or Tile.fitting(plan.cpu, self.dtype, outputs)
        panels = tile.panels(outputs)
        fresh = math.prod(min(w.kernel, w.stride) for w in self.windows) * inputs * tile.itemsize
        blocks = derive(
            choose_blocks, groups, pixels, panels, depth, fresh, tile.width, plan.threads
        )

        kernel = Kernel(plan.cpu)
        height, length, all_panels = map(kernel.argument, (pixels, depth, panels))
        count, runs = map(kernel.argument, blocks[1:])
        run, block = kernel.task % runs, kernel.task // runs % count
        group = kernel.task // runs // count if groups != 1 else 0
        # Blocks end on whole tiles.
        all_tiles = (height + (tile.rows - 1)) // tile.rows
        top, bottom = (
            (all_tiles * each // count * tile.rows).at_most(height) for each in (block, block + 1)
        )
        tiles = ((bottom - top + (tile.rows - 1)) // tile.rows).at_least(1)
        table = kernel.scratch("int64", (_MOST_PIXELS + 2 * tile.rows) * taps)
        with kernel.loop(top, bottom) as pixel:  # noqa: SIM117
            with image.taps(kernel, kernel.unravel(pixel, places)) as (tap, place):
                (table + ((pixel - top) * taps + tap)).store(image.address(kernel, place))

        sums = kernel.stack(self.dtype, tile.rows * tile.width)
        multiply, channels = kernel.argument(_micro_kernel(tile)), kernel.argument(inputs)
        with kernel.loop(all_panels * run // runs, all_panels * (run + 1) // runs) as number:
            column = number * tile.width
            if known is None:
                panel = kernel.scratch(self.dtype, tile.panel_room(depth))
                tile.pack(kernel, matrices, [group], column, panel)
            else:
                panel = kernel.address(_packed(plan, tile, known))
                panel += (all_panels * group + number) * length * tile.width
            # While the tiles use this panel, each fetches its share of the next.
            share = (tiles + (tile.width * tile.itemsize - 1)) // tiles
            following = (panel + length * tile.width).view("int8")
            with row_tiles(kernel, top, bottom, tile.rows) as (index, first, taken):
                block_at = height * group + first, taken, column, tile.width
                left = table + (first - top) * taps, taps, channels * group, channels
                ahead = following + index * share * length, share
                epilogue.prefetch(kernel, *block_at)
                kernel.call(multiply, taken, *left, panel, sums, *ahead)
                epilogue.apply(kernel, *block_at, (sums, tile.width))
        flops = 2 * groups * pixels * depth * outputs * tile.terms
        plan.launch(kernel, blocks.tasks, "convolution", flops)


def _packed(plan: Plan, tile: Tile, weights: Array) -> Buffer:
    """Each group's panels, in which the taps follow one another."""
    groups, *inner, outputs = weights.shape
    starts = range(0, outputs, tile.width)
    shape = (groups, len(starts), *inner, tile.width)

    def pack(flat: Array) -> None:
        for panel, start in zip(flat.reshape(shape).swapaxes(0, 1), starts):
            panel[..., : outputs - start] = weights[..., start : start + tile.width]
            panel[..., outputs - start :] = 0

    key = "convolution", tile, weights.ctypes.data, weights.shape, weights.strides, weights.dtype
    return plan.packed(key, tile.dtype, math.prod(shape), pack)


@cache
def _micro_kernel(tile: Tile) -> Code:
    """`Tile.multiply` for rows that are in pieces: `depth` elements from `skip` after each address."""
    code = Code(tile.cpu, "int64", "pointer", *("int64",) * 3, *("pointer",) * 3, "int64")
    count, table, taps, skip, depth, panel, out, ahead, ahead_bytes = code.parameters
    lines = ceildiv(tile.width * tile.itemsize, 2 * CACHE_LINE)
    travelled, advance = code.variable(0), ahead_bytes // lines

    def prefetch() -> None:
        for _ in range(lines):
            (Pointer(ahead, "int8") + travelled.value).prefetch()
            travelled.value += advance

    for rows in range(tile.rows, 0, -1):
        with code.when(count.equals(rows)):
            sums = tile.zeros(code, rows)
            with code.loop(0, taps) as tap:
                entries = (Pointer(table, "int64") + (taps * row + tap) for row in range(rows))
                starts = [code.pointer(entry.load(), tile.dtype) + skip for entry in entries]
                piece = Pointer(panel, tile.dtype) + tap * depth * tile.width
                tile.accumulate(sums, starts, piece, depth, prefetch)
            tile.spill(sums, Pointer(out, tile.dtype), tile.width)
            code.leave()
    return code
