"""Layers that pass over the zeros in their data, which are about half of what a ReLU gives.

The register tile is a *pair* of neighbouring pixels, whose zeros are mostly in the same channels.
A task first makes a *mask* for each pair, with a bit for each channel in which either is not zero.
The micro-kernel then takes only the steps whose bits are set. So low a tile loads many weights,
so a panel is used in pieces that stay in the level 1 cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import AnyShapeKernel, Kernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.products.bfloat16 import uses_bf16
from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.kernels.reductions.sums import MOST_PIECES
from xrelay.targets.native.kernels.tasks import ceildiv, part
from xrelay.targets.native.kernels.windows.convolution import PixelBlocks, is_finite, packed_panels
from xrelay.targets.native.kernels.windows.images import (
    Image,
    Sliding,
    assumed_images,
    compute_pixel,
    is_pointwise,
    positions,
)
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Number
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.tensors import Assignment, Tensor, typical

SPARSE_SPEED = 1.5
"""How many times as fast as the direct kernel this one is."""
_WORD = 64
"""The channels in one word of a mask."""
_PIECE_BYTES = 28 << 10
_VECTORS = 6, 4
"""With fewer, each multiply-add would wait for the one before. Each costs time to compile."""
_MOST_PADDING = 1.15
"""Wider panels than so many times the outputs lose more than the zeros gain."""
_LEAST_CHANNELS = 48
_PIXELS_PER_LANE = 4
"""With fewer, the time goes on fetching the weights, which the dense kernels do faster."""
_LEAST_WEIGHTS = 16 << 10
"""A smaller layer gains too little to repay compiling another kernel."""
_SMALL_BLOCK, _LEAST_BLOCK, _LARGEST_BLOCK = 24, 100, 128
_TASKS_PER_THREAD = 4
_FEW_PIXELS = 8
"""These need too few of the weights to fetch them all."""
_FINISHED = 4
"""The epilogue finishes so many pixels at a time."""


def sparse_convolution(
    plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window]
) -> Sliding | None:
    """For channels-last data with many zeros, and `weights` of [groups, *taps, inputs, outputs]."""
    known, cpu = weights.array, plan.cpu
    if known is None or known.dtype != np.float32 or not _suits(cpu) or uses_bf16(plan):
        return None
    (groups, *taps, inputs, outputs), places = known.shape, positions(data, windows)
    needed = ceildiv(outputs, cpu.lanes)
    vectors = min(_VECTORS, key=lambda count: ceildiv(needed, count) * (count + 0.5))
    gains = (
        inputs >= _LEAST_CHANNELS
        and known.size >= _LEAST_WEIGHTS
        and _assumed_pixels(places) >= _PIXELS_PER_LANE * cpu.lanes
        and ceildiv(needed, vectors) * vectors <= _MOST_PADDING * needed
    )
    if groups > 1 or not gains or data.layout[-1] != data.rank - 1:
        return None
    tile = RegisterTile(cpu, "float32", 2, vectors)
    depth = _piece_depth(tile, inputs)
    roundings = depth + math.prod(taps) * ceildiv(inputs, depth)
    if roundings > LONGEST_RUN + MOST_PIECES or not is_finite(weights):
        return None
    return _Sparse(data, known[0], windows, (*places, outputs), tile)


def _suits(cpu: Cpu) -> bool:
    """Intel's AVX-512 multiplies on two of the ports that finding the next step needs."""
    return cpu.lanes == 8 or (cpu.lanes == 16 and cpu.name.startswith("znver"))


def _assumed_pixels(places: Shape) -> float:
    """An image of unknown size is taken to be large, but a sequence may be one token."""
    batch, *sizes = places
    if sum(not isinstance(size, int) for size in sizes) > 1:
        return assumed_images(batch) * typical(dims.product(sizes))
    return assumed_images(batch) * max(dims.bounds(dims.product(sizes))[0], 1)


def _piece_depth(tile: RegisterTile, inputs: int) -> int:
    """Whole words, unless one piece holds all the channels."""
    most = _PIECE_BYTES // tile.step_bytes
    if inputs <= most:
        return inputs
    words = ceildiv(inputs, _WORD)
    return ceildiv(words, ceildiv(words, most // _WORD)) * _WORD


def choose_blocks(
    pixels: Number,
    panels: Number,
    pixel_bytes: Number,
    weights: Number,
    room: Number,
    threads: Number,
) -> PixelBlocks:
    """`pixel_bytes` is the data that one more pixel reads, and `room` the cache to fill."""
    wanted = threads * _TASKS_PER_THREAD
    count = pixels.ceildiv((room // pixel_bytes).at_least(_LEAST_BLOCK).at_most(_LARGEST_BLOCK))
    weights_stay = weights * 4 <= room  # so blocks can be small
    count = weights_stay.select(count.at_least(wanted.at_most(pixels // _SMALL_BLOCK)), count)
    count = count.at_least((2 * threads).ceildiv(panels).at_most(pixels // _FEW_PIXELS))
    count = (2 * count > threads).select(
        count.rounded_up(threads).at_most(pixels.ceildiv(2)), count
    )
    # Each run of panels makes the block's masks again.
    runs = (count < threads).select(wanted.ceildiv(count), 1).at_most(panels)
    return PixelBlocks(count * runs, count, runs)


@dataclass
class _Sparse(Sliding):
    """Channels-last `data` with finite `weights` of [*taps, inputs, outputs]."""

    data: Tensor
    weights: Array
    windows: Sequence[Window]
    shape: Shape
    tile: RegisterTile
    dtype = "float32"

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        (*window, inputs, outputs), tile = self.weights.shape, self.tile
        pixels, panels = dims.product(self.shape[:-1]), ceildiv(outputs, tile.width)
        fresh = math.prod(min(w.kernel, w.stride) for w in self.windows) * inputs * tile.itemsize
        sizes = fresh, self.weights.size, plan.cpu.level2_bytes // 2, plan.threads
        tasks, *blocks = plan.choose(choose_blocks, pixels, panels, *sizes)

        kernel, taps = AnyShapeKernel(plan.cpu), math.prod(window)
        height, count, runs, all_panels = map(kernel.argument, (pixels, *blocks, panels))
        top, end = (2 * at for at in part((height + 1) // 2, kernel.task // runs, count))
        table, rows = self._addresses(plan, kernel, top, end, height), end.at_most(height) - top
        sums = kernel.scratch(self.dtype, _LARGEST_BLOCK * tile.width)
        masks = kernel.scratch("int64", _LARGEST_BLOCK // 2 * taps * ceildiv(inputs, _WORD))
        channels, depth = map(kernel.argument, (inputs, _piece_depth(tile, inputs)))
        function = kernel.argument(_mask_function(plan.cpu, inputs % tile.lanes != 0))
        kernel.call(function, rows, table, taps, channels, masks)

        epilogue, words = Epilogue(plan, work, result), kernel.argument(ceildiv(inputs, _WORD))
        weights = kernel.address(packed_panels(plan, tile, self.weights[None]))
        width = kernel.argument(tile.width)
        # While the pairs use one piece of the panel, each fetches its share of the next.
        share = (depth * width * (2 * tile.itemsize) // rows + (CACHE_LINE - 1)) & -CACHE_LINE
        share = (rows > _FEW_PIXELS).select(share, 0)
        with (
            kernel.loop(*part(all_panels, kernel.task % runs, runs)) as number,
            kernel.loop(0, taps) as tap,
            kernel.loop(0, channels, depth) as channel,
            kernel.loop(0, rows, _FINISHED) as row,
        ):
            steps, done = (channels - channel).at_most(depth), tap * channels + channel
            piece = weights + (number * channels * taps + done) * width
            taken, out = (rows - row).at_most(_FINISHED), sums + row * width
            block = top + row, taken, number * width, tile.width
            is_last = (done + steps).equals(channels * taps)
            with kernel.when(is_last):
                epilogue.prefetch_in_part(kernel, *block)
            with kernel.loop(row >> 1, (row + taken + 1) >> 1) as pair:
                following = (piece + steps * width).view("int8") + pair * share
                with kernel.loop(0, share, CACHE_LINE, cold=True) as offset:
                    (following + offset).prefetch()
                left = [each + channel for each in _pair(table + tap, pair * 2, taps)]
                own = masks + ((pair * taps + tap) * words + channel // _WORD)
                function, given = kernel.argument(_micro_kernel(tile)), sums + pair * 2 * width
                kernel.call(function, *left, steps, own, piece, given, done)
            with kernel.when(is_last):
                epilogue.apply_in_part(kernel, *block, out)
        plan.launch(kernel, tasks, "sparse", 2 * pixels * self.weights.size)

    def _addresses(
        self, plan: Plan, kernel: Kernel, top: Value, end: Value, pixels: Value
    ) -> Pointer:
        """A table of each pixel's taps. A last pixel with no neighbour is paired with itself."""
        *window, inputs, _ = self.weights.shape
        table = kernel.scratch("int64", _LARGEST_BLOCK * (taps := math.prod(window)))
        with kernel.loop(0, end - top, cold=True) as row:
            pixel, entries = (top + row).at_most(pixels - 1), table + row * taps
            if self.data.is_view or not is_pointwise(self.windows):
                image = Image.of(plan, self.data, self.windows)
                image.list_taps(kernel, kernel.unravel(pixel, self.shape[:-1]), entries)
            else:
                plan.fill(self.data.node)
                own = kernel.scratch(self.dtype, _LARGEST_BLOCK * inputs)
                own += row * kernel.size(inputs)
                compute_pixel(kernel, self.data, pixel, own)
                entries.store(own.as_integer())
        return table


def _pair(table: Pointer, first: Value, taps: Int) -> list[Pointer]:
    return [table.code.pointer((table + (first + n) * taps).load(), "float32") for n in range(2)]


@cache
def _mask_function(cpu: Cpu, is_ragged: bool) -> Code:
    """Takes a table of each pixel's taps to a mask for each pair and tap."""
    code = Code(cpu, "int64", "pointer", "int64", "int64", "pointer")
    (count, table, taps, channels, masks), lanes = code.parameters, cpu.lanes
    words, bits = channels.ceildiv(_WORD), f"uint{lanes}"
    with code.loop(0, count, 2) as first, code.loop(0, taps) as tap:
        rows = _pair(Pointer(table, "int64") + tap, first, taps)
        mask = Pointer(masks, "int64") + ((first >> 1) * taps + tap) * words
        (mask + (words - 1)).store(code.constant(0))
        with code.loop(0, channels.ceildiv(lanes)) as at:
            inside = code.first_lanes(channels - at * lanes, lanes) if is_ragged else None
            a, b = ((row + at * lanes).load(lanes, inside).bitcast("int32") for row in rows)
            (mask.view(bits) + at).store((a | b).bitcast("float32").differs(0).as_bits())
    return code


@cache
def _micro_kernel(tile: RegisterTile) -> Code:
    """A pair's rows times a piece of a panel. Unless `done` is 0, it adds to the sums in `out`."""
    code = Code(tile.cpu, "pointer", "pointer", "int64", *("pointer",) * 3, "int64")
    *rows, depth, mask, piece, out, done = code.parameters
    for sums in tile.registers(code, code.constant(2), Pointer(out, tile.dtype), tile.width, done):
        with code.loop(0, depth.ceildiv(_WORD)) as word:
            bits = code.variable((Pointer(mask, "int64") + word).load())
            starts = [Pointer(row, tile.dtype) + word * _WORD for row in rows]
            weights = Pointer(piece, tile.dtype) + word * (_WORD * tile.width)
            with code.when(bits.value.differs(0)), code.forever() as end:
                k = code.call("llvm.cttz.i64", bits.value, code.constant(True, "bool"))
                factors = [(start + k).load().splat(tile.lanes) for start in starts]
                for vector, totals in enumerate(zip(*sums)):
                    right = (weights + k * tile.width + vector * tile.lanes).load(tile.lanes)
                    for factor, total in zip(factors, totals):
                        total.value = factor.multiply_add(right, total.value)
                bits.value &= bits.value - 1
                with code.when(bits.value.equals(0)):
                    code.jump(end)
    return code
