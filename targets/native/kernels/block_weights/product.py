"""Products with block weights. A task is a block of rows times a run of panels."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.targets.native.kernel import AnyStrideKernel, Kernel
from xrelay.targets.native.kernels.block_weights.codes import BlockWeights, Coding
from xrelay.targets.native.kernels.block_weights.dots import row_dots
from xrelay.targets.native.kernels.block_weights.panels import panel_decoder, rounded_tile
from xrelay.targets.native.kernels.block_weights.rounding import rounded_rows
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.products.few_rows import FEW_ROWS, streamed_run
from xrelay.targets.native.kernels.products.matmul import MOST_ROWS, choose_slices
from xrelay.targets.native.kernels.products.tiles import RegisterTile, fetched_share, row_tiles
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor

_WIDEST_RUN = 8
"""The most panels in a task with many rows. Each row of the result is then written in pieces of
several cache lines."""


class Runs(NamedTuple):
    tasks: Count
    runs: Count
    rows: Count
    panels_per_run: Count


def choose_runs(rows: Number, panels: Number, panel_bytes: Number, threads: Number) -> Runs:
    """Each block of rows decodes the weights again, so there are few."""
    blocks = rows.ceildiv(MOST_ROWS).at_least((2 * threads // panels).at_most(rows // 32))
    block = rows.ceildiv(blocks)
    wide = (panels // (8 * threads)).at_least(1).at_most(_WIDEST_RUN)
    run = (rows <= FEW_ROWS).select(streamed_run(panels, panel_bytes, threads), wide)
    runs = panels.ceildiv(run)
    return Runs(rows.ceildiv(block) * runs, runs, block, run)


def block_product(plan: Plan, left: Tensor, weights: BlockWeights) -> Tensor:
    """[..., depth] times the weights, in float32."""
    plan.saves_memory = True
    (*outer, depth), padded = left.shape, weights.coding(plan.cpu).depth
    left = plan.reshape(left.cast("float32"), (rows := dims.product(outer), depth))
    if depth != padded:
        given, left = left, plan.copy(Tensor.full((rows, padded), 0, "float32"))
        plan.assign(Assignment.of(given, left.slice(1, 0, depth)))
    return plan.pending(_BlockProduct(left, weights, (*outer, len(weights.words))))


@dataclass
class _BlockProduct(Producer):
    left: Tensor
    weights: BlockWeights
    shape: Shape
    dtype: str = "float32"

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        coding, rows, columns = self.weights.coding(plan.cpu), self.left.shape[0], self.shape[-1]
        left = plan.with_unit_stride(self.left)
        left = rounded_rows(plan, left, coding) if coding.rounds_left else left
        may_be_few = not dims.proves_le(FEW_ROWS + 1, rows)
        few = _in_planes(plan, left, coding) if may_be_few else None
        epilogue, tile = Epilogue(plan, work, result), _tile(coding, len(self.weights.words))
        width = tile.width
        sizes = rows, tile.panels(columns), coding.words * 4 * width, plan.threads
        tasks, *chosen = plan.choose(choose_runs, *sizes)

        kernel = AnyStrideKernel(plan.cpu)
        height, extent, runs, block_rows, run = map(kernel.argument, (rows, columns, *chosen))
        top, start = kernel.task // runs * block_rows, kernel.task % runs * run * width
        bottom, stop = (top + block_rows).at_most(height), (start + run * width).at_most(extent)
        panel_sums = (MOST_ROWS + tile.rows) * width
        all_sums = kernel.scratch("float32", _WIDEST_RUN * panel_sums)
        is_few = height <= FEW_ROWS  # the sums then lie row by row, and else panel by panel
        if few is not None:
            with kernel.when(is_few):
                operand = kernel.element(few.load, []), kernel.argument(few.strides[0])
                function, out = kernel.argument(row_dots(coding)), (all_sums, run * width)
                arrays = self._arrays(kernel, start)
                kernel.call(function, height, stop - start, *operand, *out, *arrays)
        if not dims.proves_le(rows, FEW_ROWS):
            with kernel.when(~is_few), kernel.loop(start, stop, width) as column:
                block, arrays = (top, bottom, stop - column), self._arrays(kernel, column)
                sums = all_sums + (column - start) // width * panel_sums
                _multiply_panel(plan, kernel, coding, tile, left, block, arrays, sums)
        row_step, panel_step = is_few.select(run * width, width), is_few.select(width, panel_sums)
        with kernel.loop(top, bottom) as row, kernel.loop(start, stop, width) as column:
            sums = all_sums + ((row - top) * row_step + (column - start) // width * panel_step)
            epilogue.apply(kernel, row, 1, column, width, (sums, 0))
        plan.launch(kernel, tasks, "block matmul", 2 * rows * coding.depth * columns)

    def _arrays(self, kernel: Kernel, column: Value) -> list[Pointer]:
        """Where a column starts in the words, and in each table."""
        return [kernel.element(each.load, [column]) for each in self.weights.arrays]


def _tile(coding: Coding, columns: int) -> RegisterTile:
    tile = RegisterTile.fitting(coding.cpu, "float32", columns)
    return dataclasses.replace(tile, rows=4) if coding.rounds_left else tile


def _in_planes(plan: Plan, left: Tensor, coding: Coding) -> Tensor:
    """The first few rows, as `row_dots` takes them."""
    if coding.rounds_left or coding.planes == 1:
        return left
    rows = dims.minimum(left.shape[0], FEW_ROWS)
    return plan.dense(left.slice(0, 0, rows).reshape((rows, coding.words, coding.planes)).swapped())


def _multiply_panel(
    plan: Plan,
    kernel: Kernel,
    coding: Coding,
    tile: RegisterTile,
    left: Tensor,
    block: tuple[Value, Value, Value],
    arrays: list[Pointer],
    sums: Pointer,
) -> None:
    """`block` is the first row, the end of the rows, and the number of columns."""
    (top, bottom, columns), width = block, tile.width
    (steps,) = plan.choose(choose_slices, coding.words * coding.planes, 4 * width)
    blocks = ceildiv(dims.evaluate(steps, {}), coding.planes * coding.block_words)
    words = blocks * coding.block_words
    turned, panel, entries = (
        kernel.scratch("float32", words * count * width)
        for count in (1, coding.planes, len(coding.tables))
    )
    decoder, stride = map(kernel.argument, (panel_decoder(coding, width), left.strides[0]))
    tiles = (bottom - top).ceildiv(tile.rows)
    share = fetched_share(4 * width // (1 if coding.rounds_left else coding.planes), tiles)
    with _slices(kernel, coding, tile, words, sums, tiles) as (word, count, adds):
        kernel.call(decoder, count, columns, word, turned, panel, entries, *arrays)
        following = (arrays[0] + (word + coding.words) * width).view("int8")
        if coding.rounds_left:
            function = kernel.argument(rounded_tile(coding, tile))
            with kernel.loop(0, tiles) as index:
                row, ahead = top + index * tile.rows, (following + index * share * count, share)
                start, out = kernel.element(left.load, [row]) + word, sums + (row - top) * width
                kernel.call(function, bottom - row, count, adds, start, panel, entries, out, *ahead)
        else:
            with row_tiles(kernel, top, bottom, tile.rows) as (index, row, taken):
                piece = word * coding.planes, count * coding.planes
                operand = kernel.element(left.load, [row]) + piece[0], stride
                place = sums + (row - top) * width, width
                ahead = following + index * share * piece[1], share
                tile.multiply(kernel, taken, coding.depth, operand, panel, place, ahead, piece)


@contextmanager
def _slices(
    kernel: Kernel, coding: Coding, tile: RegisterTile, words: int, sums: Pointer, tiles: Value
) -> Iterator[tuple[Value, Value, Value]]:
    """A loop that gives a slice's first word, its words, and 0 if it is to overwrite the sums.

    A rounded tile adds each run to its sums in float32. Where there are many runs, the sums
    therefore start anew now and then, and are added up in float64.
    """
    stretch = max(LONGEST_RUN * coding.run_words // words, 1) * words
    if not coding.rounds_left or coding.words <= stretch:
        with kernel.loop(0, coding.words, words) as word:
            yield word, (coding.words - word).at_most(words), word
        return
    lanes = kernel.cpu.lanes
    totals = kernel.scratch("float64", (MOST_ROWS + tile.rows) * tile.width)
    with kernel.loop(0, coding.words, stretch) as first:
        with kernel.loop(first, (first + stretch).at_most(coding.words), words) as word:
            yield word, (coding.words - word).at_most(words), word - first
        with kernel.loop(0, tiles * (tile.rows * tile.width), lanes) as at:
            total = first.equals(0).select(0, (totals + at).load(lanes))
            total += (sums + at).load(lanes).cast("float64")
            (totals + at).store(total)
            (sums + at).store(total)
