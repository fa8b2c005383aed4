"""Convolutions and matrix products of bytes. A task is some blocks of pixels times some strips.

The windows of a block are first copied into the rows of a small matrix, which stays in the cache.
So padding, strides, few channels and the bytes' sign cost the multiplication nothing.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.targets.native.kernel import AnyShapeKernel, Kernel
from xrelay.targets.native.kernels.int8.blocks import Block, ByteWeights
from xrelay.targets.native.kernels.int8.lines import ByteImage
from xrelay.targets.native.kernels.int8.measured_blocks import MeasuredBlock
from xrelay.targets.native.kernels.int8.strips import StripEpilogue, each_strip, strip_width
from xrelay.targets.native.kernels.tasks import ceildiv, part
from xrelay.targets.native.kernels.windows.images import is_pointwise, positions, unless_scattered
from xrelay.targets.native.llvm.dots import Dot
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor

_LEAST_WORK = 150_000
"""The multiply-adds that repay handing out a task."""
_EPILOGUE_WORK = 16
"""The multiply-adds that take as long as finishing one sum."""
_TASKS_PER_THREAD = 8
_LEAST_TILES = 4
"""So many tiles of rows repay fetching all the weights."""


class Tasks(NamedTuple):
    """In each group, the `blocks` are dealt to `bands`, and each band has `runs` of strips."""

    tasks: Count
    bands: Count
    blocks: Count
    runs: Count


def choose_tasks(
    groups: Number,
    tiles: Number,
    strips: Number,
    work: Number,
    block: Number,
    least: Number,
    threads: Number,
) -> Tasks:
    """`work` is that of one tile of rows, and `block` the tiles that a block should have.

    Threads share out the rows if each gets the `least` tiles. Else they share out the strips, and
    each copies the windows for itself.
    """
    wanted = (tiles * work // _LEAST_WORK).at_least(1)
    busy = threads.ceildiv(groups).at_most(wanted)
    blocks = ((tiles + block // 2) // block).at_least(1)
    is_tall = tiles >= busy * least
    blocks = is_tall.select(blocks.rounded_up(busy), blocks.at_least(busy // strips)).at_most(tiles)
    is_narrow = (tiles < busy * least) & (strips > 1) & (strips < busy)  # too few to go round
    blocks = is_narrow.select(blocks.at_least(4 * busy // strips).at_most(tiles), blocks)
    bands = blocks.at_most(wanted.at_most(busy * _TASKS_PER_THREAD) // busy * busy)
    shares = (strips % busy).equals(0).select(busy, 2 * busy)  # more, to even them out
    runs = (bands % busy).equals(0).select(1, shares.ceildiv(bands))
    runs = is_narrow.select(strips, runs).at_most(strips)
    return Tasks(groups * bands * runs, bands, blocks, runs)


@dataclass
class ByteProduct(Producer):
    """The windows of an image times weights.

    The result may have any `shape` that ends in all outputs and has the pixels in their order.
    """

    image: ByteImage
    dot: Dot
    weights: ByteWeights
    shape: Shape
    zero: Tensor | None = None
    """The data's zero point, if the product is to subtract it, with a `MeasuredBlock`."""
    dtype: str = "int32"

    def align(self, work: Assignment, result: Buffer) -> Assignment | None:
        return unless_scattered(work.aligned(result, self._grouped))

    @property
    def _grouped(self) -> Shape:
        groups, _, outputs = self.weights.values.shape
        return *self.shape[:-1], groups, outputs

    def _block(self, plan: Plan, kernel: Kernel, image: ByteImage, group: Value) -> Block:
        operands = plan, kernel, image, self.dot, self.weights, group
        if self.zero is None:
            return Block(*operands)
        if image.zero is None:
            zero = kernel.element(plan.stored(self.zero).load, ()).load().cast("int64")
        else:
            zero = kernel.argument(image.zero)
        block = MeasuredBlock(*operands)
        block.zero = zero + kernel.argument(image.shift)
        return block

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        image = replace(self.image, data=plan.with_unit_stride(self.image.data))
        (groups, depth, outputs), axis = self.weights.values.shape, len(self.shape) - 1
        by_group = work.reshape(self._grouped).transpose((axis, *range(axis), axis + 1))
        epilogue = StripEpilogue(plan, by_group, result, outer=1)
        pixels, width = dims.product(positions(image.data, image.windows)), strip_width(plan.cpu)

        kernel = AnyShapeKernel(plan.cpu)
        group, task = kernel.task % kernel.argument(groups), kernel.task // kernel.argument(groups)
        block = self._block(plan, kernel, image, group)
        tiles, strips = dims.ceildiv(pixels, block.tile_rows), ceildiv(outputs, width)
        tile_work = dims.minimum(pixels, block.tile_rows) * (depth + _EPILOGUE_WORK) * outputs
        weights_stay = depth * outputs <= plan.cpu.level2_bytes // 2
        least = min(block.tiles // 2, _LEAST_TILES) if weights_stay else 2 * block.tiles
        sizes = groups, tiles, strips, tile_work, block.tiles, least, plan.threads
        tasks, *counts = plan.choose(choose_tasks, *sizes)
        bands, blocks, runs, height, all_tiles, all_strips, rows = map(
            kernel.argument, (*counts, pixels, tiles, strips, block.tile_rows)
        )
        span, epilogue.outer = part(all_strips, task % runs, runs), [group]
        with kernel.loop(*part(blocks, task // runs, bands)) as number:
            top, bottom = part(all_tiles, number, blocks)
            top, bottom = top * rows, (bottom * rows).at_most(height)
            block.gather(top, bottom)
            for column, count in each_strip(kernel, outputs, *span):
                epilogue.prefetch(kernel, top, bottom - top, column, count)
                block.multiply(column, count)
                epilogue.apply_to_strip(
                    kernel, top, bottom - top, column, count, (block.sums, width)
                )
        family = "matmul" if is_pointwise(image.windows) else "convolution"
        plan.launch(kernel, tasks, family, 2 * pixels * self.weights.values.size)
