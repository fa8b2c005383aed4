"""Two products with row-wise work between them, which never store the matrix in the middle.

A task packs the keys and values of one head. Then, a few queries at a time, it computes whole
rows of scores, runs the passes of the softmax (or whatever stands there) on them, and multiplies
by the values. Since rows are whole, masks of `-inf` and NaN behave as they do unfused.
A few queries do not repay the packing, and go to `few_queries.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import AnyShapeKernel, Cursor, Kernel
from xrelay.targets.native.kernels.attention.few_queries import FewQueries, Operands, few_rows
from xrelay.targets.native.kernels.concatenation import deferred_shapes, pieces
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.products.matmul import Product
from xrelay.targets.native.kernels.products.tiles import RegisterTile, row_tiles
from xrelay.targets.native.kernels.reductions.rows import Passes, RowGroup
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer, Load, Node
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Assignment, Space, Tensor, typical

_LONGEST_PREFETCH = 128
_ROWS_AHEAD = 16
_TILES_AT_ONCE = 4
_MANY_KEYS = 512
"""With so many keys, more tiles of queries share each panel while it is in a near cache."""
_LEAST_BLOCK = 48
"""Queries enough to repay packing the keys and values again."""


class Queries(NamedTuple):
    tasks: Count
    blocks: Count
    rows: Count
    tiles: Count


def choose_queries(heads: Number, rows: Number, keys: Number, threads: Number) -> Queries:
    wanted = (heads % threads).equals(0).select(1, (4 * threads).ceildiv(heads))
    block = rows.ceildiv(wanted.at_most(rows // _LEAST_BLOCK))
    tiles = (keys < _MANY_KEYS).select(_TILES_AT_ONCE // 2, _TILES_AT_ONCE)
    return Queries(heads * rows.ceildiv(block), rows.ceildiv(block), block, tiles)


@dataclass
class FusedAttention(Product):
    """A product whose left operand may be row-wise work on a pending product of the same rows."""

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        passes = Passes(self.left, self.left.rank - 1)
        found = self._scores(passes)
        if found is None:
            super().emit(plan, work, result)
            return
        read, scores = found
        plan.fill(*passes.space.roots, but=[*passes.results, read.buffer])
        passes.space = _along_keys(plan, passes.space)
        operands = _operands(scores, read, passes, self.right)
        parts = (*operands.keys, *operands.values)
        plan.fill(operands.queries.node, *(each.tensor.node for each in parts))
        if (few := few_rows(operands)) != 0:
            FewQueries(plan, operands, few).emit(Epilogue(plan, work, result))
        if (many := self.left.shape[-2] - few) != 0:
            epilogue = Epilogue(plan, work, result, outer=work.rank - 2)
            _emit(plan, operands, many, epilogue, work.shape[:-2])

    def _scores(self, passes: Passes) -> tuple[Load, Product] | None:
        reads = nodes.loads(*passes.space.roots)
        for read in reads:
            product = read.buffer.producer
            if (
                isinstance(product, Product)
                and product.tile is self.tile is None
                and (product.left.rank, product.dtype) == (self.left.rank, self.dtype)
                and product.shape == self.left.shape
                and read is Tensor.dense(read.buffer, product.shape).node
                and sum(each.buffer is read.buffer for each in reads) == 1
            ):
                return read, product
        return None


def _along_keys(plan: Plan, space: Space) -> Space:
    """With dense copies of the masks and biases in which a query's elements lie apart."""
    copies: dict[Node, Node] = {}
    for load in nodes.loads(*space.roots):
        if load.is_strided and load.buffer.producer is None and typical(load.index.strides[-1]) > 1:
            shape = tuple(dim if axis in load.axes else 1 for axis, dim in enumerate(space.shape))
            copies[load] = plan.dense(Tensor.of(shape, load)).node
    return space.substitute(copies) if copies else space


def _operands(scores: Product, read: Load, passes: Passes, values: Tensor) -> Operands:
    """Heads that were repeated for a group of queries get the group as an axis of its own."""
    tensors, batch = [scores.left, scores.right.swapped(), values], scores.shape[:-2]
    for shape in deferred_shapes(scores.right)[:1]:
        spaces = *tensors, passes.space, Tensor.of(scores.shape, read)
        if dims.product(shape[:-2]) == dims.product(batch):
            split: list[Any] = [e.try_reshape((*shape[:-2], *e.shape[-2:])) for e in spaces]
            if None not in split:
                *tensors, passes.space, reading = split
                read, passes.outer = reading.load, len(shape) - 1
    queries, keys, values = tensors
    axis = keys.rank - 2
    return Operands(queries, pieces(keys, axis), pieces(values, axis), read, passes)


def _prefetch_row(kernel: Kernel, tensor: Tensor, position: Sequence[Int]) -> None:
    kernel.prefetch(tensor, [*position, 0], min(typical(tensor.shape[-1]), _LONGEST_PREFETCH))


def _pack_keys(kernel: Kernel, tile: RegisterTile, keys: Tensor, batch: list[Int]) -> Pointer:
    *_, count, depth = keys.shape
    panels = kernel.scratch(
        tile.dtype, tile.panels(count) * tile.width * depth + tile.panel_room(0)
    )
    with kernel.loop(0, kernel.size(count), tile.width) as key:
        tile.pack(kernel, keys.swapped(), batch, key, panels + key * kernel.size(depth))
    return panels


def _pack_values(
    kernel: Kernel, tile: RegisterTile, operands: Operands, batch: list[Int]
) -> Pointer:
    keys, columns, size = operands.length, operands.columns, kernel.size
    panels = kernel.scratch(
        tile.dtype, tile.panels(columns) * tile.width * keys + tile.panel_room(0)
    )
    firsts = [(panels + size(start) * tile.width, values) for start, values in operands.values]
    if any(values.is_column_major for _, values in firsts):
        # These write past their end, so they must be packed in the order of memory.
        with kernel.loop(0, size(columns), tile.width) as column:
            for first, values in firsts:
                tile.pack(kernel, values, batch, column, first + column * size(keys))
        return panels
    for first, values in firsts:  # whole rows are quicker to read
        with kernel.loop(0, size(values.shape[-2])) as key:
            _prefetch_row(kernel, values, [*batch, key + _ROWS_AHEAD])
            with kernel.loop(0, size(columns), tile.width) as column:
                row = first + (column * size(keys) + key * tile.width)
                tile.pack_row(kernel, values, [*batch, key], column, row)
    return panels


def _room(tile: RegisterTile, columns: Dim) -> Dim:
    """A row of whole vectors, of a length that does not make its neighbours share cache sets."""
    return dims.ceildiv(columns, 4 * tile.width) * 4 * tile.width + 2 * tile.cpu.lanes


def _emit(plan: Plan, operands: Operands, rows: Dim, epilogue: Epilogue, outer: Shape) -> None:
    """`rows` are the queries of a head, or 0 where other kernels take them.

    `outer` is the shape of the heads as the epilogue has them.
    """
    queries, passes, dtype = operands.queries, operands.passes, operands.queries.dtype
    (*batch, _, depth), keys, columns = queries.shape, operands.length, operands.columns
    first, second = (RegisterTile.fitting(plan.cpu, dtype, n) for n in (keys, columns))
    first, heads, height = first.for_depth(depth), dims.product(batch), _TILES_AT_ONCE * second.rows
    tasks, *blocks = plan.choose(choose_queries, heads, rows, keys, plan.threads)

    kernel = AnyShapeKernel(plan.cpu)
    size = kernel.size
    count, block, tiles = map(kernel.argument, blocks)
    head, top = kernel.task // count, kernel.task % count * block
    position, bottom = kernel.unravel(head, batch), kernel.minimum(top + block, size(rows))
    following = kernel.unravel(head + 1, batch)
    key_panels = [_pack_keys(kernel, first, each.tensor, position) for each in operands.keys]
    value_panels = _pack_values(kernel, second, operands, position)
    score_room = _room(first, keys + (len(operands.keys) - 1) * first.width)
    query_stride, stride = size(_room(first, depth)), size(score_room)
    query_rows = kernel.scratch(dtype, height * _room(first, depth))
    score_rows = kernel.scratch(dtype, height * score_room)
    sums = kernel.scratch(dtype, height * second.width), second.width
    epilogue = epilogue.within(kernel.unravel(head, outer))

    with row_tiles(kernel, top, bottom, second.rows, tiles) as (_, row, taken):

        def fetch(offset: Value) -> None:
            """The rows of a head are far apart, and often in another core's cache."""
            at = row + offset
            epilogue.prefetch(kernel, at, 1, 0, min(typical(columns), _LONGEST_PREFETCH))
            choices = zip([*position, at + taken], [*following, at + taken - bottom])
            _prefetch_row(kernel, queries, [(at + taken < bottom).select(*e) for e in choices])
            for pieces_of in (operands.keys, operands.values):
                _prefetch_row(kernel, pieces_of[-1].tensor, [*following, at])

        with kernel.loop(0, taken) as offset:
            start, lanes = Cursor(kernel, [*position, row + offset, 0]), kernel.width(depth, 4)
            for cursor in start.sweep(queries.roots, queries.rank - 1, depth, lanes):
                place = query_rows + (offset * query_stride + cursor.position[-1])
                place.store(cursor.vector(queries.node))
        for piece, panels in zip(operands.keys, key_panels):
            with kernel.loop(0, size(piece.tensor.shape[-2]), first.width) as key:
                left = query_rows, query_stride
                out = score_rows + (key + size(piece.start)), stride
                first.multiply(kernel, taken, depth, left, panels + key * size(depth), out)
        group = RowGroup(taken, height, lambda offset: [*position, row + offset], fetch)
        for offset, cursor in passes.along(kernel, group, {operands.read: (score_rows, stride)}):
            place = score_rows + (offset * stride + cursor.position[-1])
            place.store(cursor.vector(passes.last[0]))
        with kernel.loop(0, size(columns), second.width) as column:
            panel = value_panels + column * size(keys)
            # With nothing to prefetch, it still shares the micro-kernel of other products.
            second.multiply(kernel, taken, keys, (score_rows, stride), panel, sums, (panel, 0))
            epilogue.apply(kernel, row, taken, column, second.width, sums)
    plan.launch(kernel, tasks, "attention", 2 * heads * rows * keys * (depth + columns))
