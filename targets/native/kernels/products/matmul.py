"""Matrix products. A task is a block of rows times some panels of the right operand."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import dtype_name
from xrelay.targets.native.kernel import AnyShapeKernel, BytesPackedAfter, Kernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.products.few_rows import (
    FEW_ROWS,
    MOST_PANELS,
    PANEL_ROOM,
    narrowest,
    streamed_run,
    streaming_kernel,
)
from xrelay.targets.native.kernels.products.tiles import RegisterTile, fetched_share, row_tiles
from xrelay.targets.native.kernels.reductions.sums import MOST_PIECES
from xrelay.targets.native.llvm.dtypes import NARROW
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor

_BLOCK_BYTES = 256 << 10
"""So much of the left operand stays in the level 2 cache while panels pass by."""
_LEAST_BLOCK = 64
"""Rows enough that fetching a panel is hidden behind its use. Packing one takes more."""
MOST_ROWS = 256
_SLICE_BYTES = 48 << 10
"""A panel is used a slice of its depth at a time, so that it and the next stay in the cache."""
_LEAST_SLICE = 384
"""Steps enough to repay reading and writing the sums."""
_WIDEST_ROW, _PACKED_ELEMENTS = 256, 1 << 17
"""Panels are packed several at a time, since short pieces of long rows are slow to read."""
_LEAST_WORK = 60_000
"""The multiply-adds that repay handing out tasks."""


class Blocks(NamedTuple):
    tasks: Count
    blocks: Count
    rows: Count
    panels_per_task: Count


def choose_blocks(
    batch: Number,
    rows: Number,
    panels: Number,
    row_bytes: Number,
    panel_work: Number,
    tile_rows: Number,
    least_block: Number,
    widest: Number,
    few_rows: Number,
    threads: Number,
) -> Blocks:
    """`panel_work` is the multiply-adds of one row with one panel. A task may pack `widest`.

    Up to `few_rows` are streamed.
    """
    count = (rows * row_bytes).ceildiv(_BLOCK_BYTES).at_most(rows // least_block)
    count = count.at_least(rows.ceildiv(MOST_ROWS))
    keeps_rows = batch.equals(1) & (rows >= threads * least_block)  # each thread, between steps
    count = keeps_rows.select(count.rounded_up(threads), count)
    count = count.at_least((4 * threads).ceildiv(batch * panels).at_most(rows // (2 * tile_rows)))
    # With few rows the time goes on reading the weights, which many cores do much faster.
    work = batch * rows.at_least((threads // 2).at_most(4)) * panels * panel_work
    is_small = (work < _LEAST_WORK) & (rows <= MOST_ROWS)
    block = is_small.select(rows, rows.ceildiv(count))
    count = rows.ceildiv(block)
    run = widest.at_most(_PACKED_ELEMENTS // panel_work).at_most(
        batch * count * panels // (4 * threads)
    )
    long = is_small.select(MOST_PANELS, streamed_run(panels, 4 * panel_work, threads))
    run = (rows <= few_rows).select(long, is_small.select(panels, run)).at_most(panels).at_least(1)
    return Blocks(batch * count * panels.ceildiv(run), count, block, run)


class Slices(NamedTuple):
    depth: Count


def choose_slices(depth: Number, step_bytes: Number) -> Slices:
    return choose_pieces(depth, (_SLICE_BYTES // step_bytes).at_least(_LEAST_SLICE))


def choose_pieces(depth: Number, deepest: Number) -> Slices:
    count = depth.ceildiv(deepest).at_most(MOST_PIECES)
    return Slices(depth.ceildiv(count).rounded_up(16).at_least(1))


@dataclass
class Product(Producer):
    """[..., rows, depth] times [..., depth, columns], with the same batch axes or with none.

    The result may have any `shape` that ends in the columns and has the rows in their order.
    """

    left: Tensor
    right: Tensor
    shape: Shape
    dtype: str
    tile: RegisterTile | None = None

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        left, right = plan.with_unit_stride(self.left), self.right
        plan.fill(right.node)
        epilogue = Epilogue(plan, work, result)
        (*batch, rows, depth), columns = left.shape, right.shape[-1]
        tile = self.tile or RegisterTile.fitting(plan.cpu, self.dtype, columns)
        panels, count = tile.panels(columns), dims.product(batch)
        weights, few = right.array if right.rank == 2 else None, range(0)
        fewest, most = dims.bounds(rows)
        if weights is not None:
            few = range(int(max(fewest, 1)), int(min(most, FEW_ROWS)) + 1)
            weights = narrowest(weights) if few else weights
            if (dtype := dtype_name(weights.dtype)) in NARROW:
                tile = replace(tile, narrow=dtype)
        packs_rows = weights is None and not right.is_column_major
        least_block = MOST_ROWS if weights is None else _LEAST_BLOCK
        widest = _WIDEST_ROW // tile.width if packs_rows else 1
        sizes = (
            depth * tile.itemsize,
            depth * tile.width,
            tile.rows,
            least_block,
            widest,
            FEW_ROWS if few else 0,
            plan.threads,
        )
        blocks = plan.choose(choose_blocks, count, rows, panels, *sizes)

        kernel = AnyShapeKernel(plan.cpu)
        height, length, stride = map(kernel.argument, (rows, depth, left.strides[-2]))
        tasks, all_blocks, block_rows, run, all_panels = map(kernel.argument, (*blocks, panels))
        runs = (all_panels + run - 1) // run
        first_panel, block = kernel.task % runs * run, kernel.task // runs
        end_panel = (first_panel + run).at_most(all_panels)
        matrix, top = block // all_blocks, block % all_blocks * block_rows
        position, bottom = kernel.unravel(matrix, batch), kernel.minimum(top + block_rows, height)
        step_bytes = tile.step_bytes
        if tile.needs_runs(depth):  # the sums are written after each run anyway
            (sliced,) = plan.choose(choose_pieces, depth, tile.longest_run)
        else:
            (sliced,) = plan.choose(choose_slices, depth, step_bytes)
        slice_depth = kernel.argument(sliced)
        in_one_call = sliced if dims.proves_le(sliced, tile.longest_run) else depth
        tiles = (bottom - top).ceildiv(tile.rows)
        share = fetched_share(step_bytes, tiles)
        sum_rows = MOST_PANELS * PANEL_ROOM if few else MOST_ROWS
        all_sums = kernel.scratch(self.dtype, sum_rows * tile.width)
        packed = None if weights is None else tile.pack_constant(plan, weights)

        is_few = height <= (FEW_ROWS if few else 0)
        if packed and few:
            slice_depth = is_few.select(length.at_least(1), slice_depth)
            with kernel.when(is_few):
                function = kernel.argument(streaming_kernel(tile, few, depth))
                first_weight = kernel.address(packed) + first_panel * tile.width * length
                operands = kernel.element(left.load, position), stride, end_panel - first_panel
                kernel.call(function, height, length, *operands, first_weight, all_sums)

        # The extra step keeps panels out of each other's cache sets.
        room = tile.panel_room(depth + 1)
        own = kernel.scratch(self.dtype, 0 if packed else room * (blocks[3] if packs_rows else 1))
        spacing = kernel.argument(room) if packs_rows else 0
        if packs_rows:
            with kernel.loop(0, length) as k, kernel.loop(first_panel, end_panel) as number:
                row = own + ((number - first_panel) * spacing + k * tile.width)
                tile.pack_row(kernel, right, [*position, k], number * tile.width, row)

        with kernel.loop(first_panel, end_panel) as number:
            column = number * tile.width
            if packed is None:
                panel, onward = own + (number - first_panel) * spacing, kernel.constant(0)
                if not packs_rows:
                    tile.pack(kernel, right, position, column, panel)
            else:
                panel = kernel.address(packed) + column * length
                target = _next_panel(plan, kernel, packed, number, all_panels, all_blocks, tasks)
                onward = target - number * length * step_bytes
            with kernel.loop(0, length.at_least(1), slice_depth) as k:
                steps = (length - k).at_most(slice_depth)
                is_last = (k + steps).equals(length)
                following = panel.view("int8") + is_last.select(onward, (k + steps) * step_bytes)
                part = panel + k * tile.width
                # A light epilogue waits for memory, which the next tile's work hides.
                is_light = is_last & kernel.argument(int(epilogue.is_costly)).equals(0)
                together = is_light.select(1, tiles)
                with row_tiles(kernel, top, bottom, tile.rows, together) as (index, first, taken):
                    start = kernel.element(left.load, position) + (first * stride + k), stride
                    kept = (length > slice_depth).select(first - top, 0)
                    kept = is_few.select((number - first_panel) * PANEL_ROOM, kept) if few else kept
                    sums = all_sums + kept * tile.width, tile.width
                    ahead = packed and (following + index * share * steps, share)
                    block_at = matrix * height + first, taken, column, tile.width
                    with kernel.when(is_light & ~is_few):
                        epilogue.prefetch_in_part(kernel, *block_at)
                    if not few or most > FEW_ROWS:
                        with kernel.when(~is_few):
                            tile.multiply(
                                kernel, taken, in_one_call, start, part, sums, ahead, (k, steps)
                            )
                    with kernel.when(is_last):
                        epilogue.apply_in_part(kernel, *block_at, sums[0], epilogue.is_costly)
        flops = 2 * count * rows * depth * columns * tile.terms
        plan.launch(kernel, blocks[0], "matmul", flops)


def _next_panel(
    plan: Plan,
    kernel: Kernel,
    packed: Buffer,
    panel: Value,
    panels: Value,
    blocks: Value,
    tasks: Value,
) -> Value:
    """The bytes from the start of the weights to the panel that this thread will want next.

    After the last task that it was dealt, that is its first of the next product's weights.
    """
    size, threads = map(kernel.argument, (packed.size * packed.itemsize, plan.threads))
    thread, then = ((kernel.task + n) * threads // tasks for n in (0, 1))
    part = kernel.argument(BytesPackedAfter(packed)) * thread // threads
    onward = size + blocks.equals(1).select(part, 0)
    return thread.equals(then).select((panel + 1) % panels * (size // panels), onward)
