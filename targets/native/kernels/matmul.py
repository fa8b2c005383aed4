"""Matrix products. A task is a block of rows times one panel of the right operand."""

from dataclasses import dataclass
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.targets.native.kernel import Kernel, derive
from xrelay.targets.native.kernels.loops import ceildiv
from xrelay.targets.native.kernels.tiles import Epilogue, Tile, row_tiles
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor

_BLOCK_BYTES = 256 << 10
"""Of the left operand, to stay in the level 2 cache while panels pass by."""
_LEAST_BLOCK = 64
"""Rows enough that fetching or packing a panel is hidden behind its use."""
_LEAST_WORK = 60_000
"""The multiply-adds that repay handing out tasks."""


class Blocks(NamedTuple):
    tasks: int
    count: int
    rows: int
    panels_per_task: int


def choose_blocks(
    batch: int,
    rows: int,
    panels: int,
    row_bytes: int,
    panel_work: int,
    tile_rows: int,
    threads: int,
) -> Blocks:
    """`panel_work` is the multiply-adds of one row with one panel."""
    if not batch * rows * panels:
        return Blocks(0, 1, 1, 1)
    count = max(min(ceildiv(rows * row_bytes, _BLOCK_BYTES), rows // _LEAST_BLOCK), 1)
    if batch == 1 and rows >= threads * _LEAST_BLOCK:
        count = ceildiv(count, threads) * threads  # each thread keeps its rows from step to step
    if batch * rows * panels * panel_work < _LEAST_WORK:
        return Blocks(batch, 1, rows, panels)
    count = max(count, min(ceildiv(4 * threads, batch * panels), rows // (2 * tile_rows)))
    block = ceildiv(rows, count)
    count = ceildiv(rows, block)
    return Blocks(batch * count * panels, count, block, 1)


@dataclass
class Product(Producer):
    """[..., rows, depth] times [..., depth, columns], with the same batch axes or with none.

    The result may have any `shape` that ends in the columns and has the rows in their order.
    """

    left: Tensor
    right: Tensor
    shape: Shape
    dtype: str
    tile: Tile | None = None

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        left, right = plan.with_unit_stride(self.left), self.right
        plan.fill(right.node)
        epilogue = Epilogue(plan, work, result)
        (*batch, rows, depth), columns = left.shape, right.shape[-1]
        tile = self.tile or Tile.fitting(plan.cpu, self.dtype, columns)
        panels, count = tile.panels(columns), dims.product(batch)
        sizes = depth * tile.itemsize, depth * tile.width, tile.rows, plan.threads
        blocks = derive(choose_blocks, count, rows, panels, *sizes)

        kernel = Kernel(plan.cpu)
        height, length, stride = map(kernel.argument, (rows, depth, left.strides[-2]))
        block_rows, run, all_panels = map(kernel.argument, (*blocks[2:], panels))
        first_panel = kernel.task * run % all_panels
        block = kernel.task * run // all_panels
        matrix, top = block // kernel.argument(blocks.count), block % kernel.argument(blocks.count)
        top = top * block_rows
        position, bottom = kernel.unravel(matrix, batch), kernel.minimum(top + block_rows, height)
        tiles = (bottom - top + (tile.rows - 1)) // tile.rows
        sums = kernel.stack(self.dtype, tile.rows * tile.width), tile.width
        weights = right.array if right.rank == 2 else None

        with kernel.loop(first_panel, first_panel + run) as number:
            column = number * tile.width
            if weights is None:
                panel = kernel.scratch(self.dtype, tile.panel_room(depth))
                tile.pack(kernel, right, position, column, panel)
            else:
                panel = kernel.address(tile.pack_constant(plan, weights)) + column * length
            # While the tiles use this panel, each fetches its share of the next.
            share = (tiles + (tile.width * tile.itemsize - 1)) // tiles
            following = (panel + length * tile.width).view("int8")
            with row_tiles(kernel, top, bottom, tile.rows) as (index, first, taken):
                start = kernel.element(left.load, position) + first * stride
                ahead = None if weights is None else (following + index * share * length, share)
                block_at = matrix * height + first, taken, column, tile.width
                epilogue.prefetch(kernel, *block_at)
                tile.multiply(kernel, taken, length, (start, stride), panel, sums, ahead)
                epilogue.apply(kernel, *block_at, sums)
        flops = 2 * count * rows * depth * columns * tile.terms
        plan.launch(kernel, blocks.tasks, "matmul", flops)
