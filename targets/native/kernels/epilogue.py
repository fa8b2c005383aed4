"""The work that follows a product or a pool, done on each block of its results."""

import copy
from collections.abc import Iterable, Sequence
from functools import partial

from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.shuffles import joined
from xrelay.targets.native.llvm.values import Int, Pointer, Strided, Value
from xrelay.targets.native.nodes import Buffer, Index, Load, Node
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.tensors import Assignment

_AHEAD = 8
"""The target is fetched so many rows before it is written."""
_COSTLY = 12
"""The cost of an epilogue that computes for longer than it waits for memory."""
_TOGETHER = 4
"""So many vectors are finished as one, so that their long chains of instructions interleave."""


class Epilogue:
    """The work that a contraction does on its sums while they are in the nearest cache.

    Its last axis is the columns. All the others are the rows, numbered in row-major order, but
    for the first `outer`, where a position is given to `within`.
    """

    def __init__(self, plan: Plan, work: Assignment, result: Buffer, outer: int = 0) -> None:
        plan.fill(work.value.node, but=[result])
        self._work, _ = work.coalesce(*range(1, outer + 1), work.rank - 1)
        self._read = self._work.read_of(result)
        self.outer: Sequence[Int] = ()
        self.is_costly = nodes.total_cost(work.value.node) >= _COSTLY

    def within(self, position: Sequence[Int]) -> "Epilogue":
        narrowed = copy.copy(self)
        narrowed.outer = position
        return narrowed

    def _position(self, kernel: Kernel, row: Int) -> list[Int]:
        return [*self.outer, *kernel.unravel(row, self._work.shape[len(self.outer) : -1])]

    def prefetch(self, kernel: Kernel, row: Int, rows: Int, column: Int, width: int) -> None:
        """Start to fetch the memory that `apply` will read and write for the same block."""
        with kernel.loop(row, row + rows, cold=True) as number:
            self._prefetch_row(kernel, [*self._position(kernel, number), column], width)

    def prefetch_in_part(
        self, kernel: Kernel, row: Value, rows: Value, column: Value, width: int
    ) -> None:
        """`prefetch`, in a function of its own."""
        assert not self.outer
        kernel.call_part(partial(self.prefetch, width=width), row, rows, column)

    def _prefetch_row(self, kernel: Kernel, position: Sequence[Int], width: int) -> None:
        kernel.prefetch(self._work.value, position, width)
        kernel.prefetch(self._work.target, position, width, writing=True)

    def finish(
        self, kernel: Kernel, vectors: Sequence[tuple[Int, Int, Value]], count: Int | None = None
    ) -> None:
        """Finish sums from their registers, in order. Each has its row and column before it.

        Only the first `count` lanes are used, if given.
        """
        work, read, lanes = self._work, self._read, vectors[0][-1].lanes
        assert isinstance(read, Load)
        leaves = nodes.outermost(work.roots[:1], lambda node: isinstance(node, Load | Index))
        step = ceildiv(len(vectors), ceildiv(len(vectors), _TOGETHER))
        for first in range(0, len(vectors), step):
            cursors: list[Cursor] = []
            for row, at, sums in vectors[first : first + step]:
                position = [*self._position(kernel, row), at]
                cursors.append(Cursor(kernel, position, work.rank - 1, lanes, count, {read: sums}))
            known = {leaf: joined([each.vector(leaf) for each in cursors]) for leaf in leaves}
            together = Cursor(kernel, [], lanes=lanes * len(cursors), known=known)
            wide = together.vector(work.value.node)
            for start, cursor in zip(range(0, wide.lanes, lanes), cursors):
                own = wide.shuffle(list(range(start, start + lanes))) if len(cursors) > 1 else wide
                cursor.store(work.target.load, own)
                if (first * lanes + start) * work.target.load.buffer.itemsize % CACHE_LINE == 0:
                    *outer, row, at = cursor.position
                    kernel.element(work.target.load, [*outer, row + _AHEAD, at]).prefetch(True)

    def apply_in_part(
        self,
        kernel: Kernel,
        row: Value,
        rows: Value,
        column: Value,
        width: int,
        sums: Pointer,
        fetches_next: bool = False,
    ) -> None:
        """`apply` to dense sums, in a function of its own, so that layers share all other code."""
        assert not self.outer

        def write(part: Kernel, row: Value, rows: Value, column: Value, block: Value) -> None:
            given = Pointer(block, sums.dtype), width
            self.apply(part, row, rows, column, width, given, fetches_next)

        kernel.call_part(write, row, rows, column, sums.address)

    def apply(
        self,
        kernel: Kernel,
        row: Int,
        rows: Int,
        column: Int,
        width: int,
        sums: Strided,
        fetches_next: bool = False,
    ) -> None:
        """Finish the block at `row` and `column`, which is a multiple of `width`.

        `sums` points at the block, with the stride of its rows. Columns past the end are skipped.
        With `fetches_next`, the block to its right is prefetched on the way.
        """
        work, (block, stride) = self._work, sums
        extent, target = work.shape[-1], work.target.load
        lanes = min(width & -width, kernel.cpu.registers // 8 * kernel.cpu.lanes)
        end = column + width
        span = column, end if extent % width == 0 else kernel.minimum(end, kernel.size(extent))
        assert isinstance(self._read, Load)
        with kernel.loop(0, rows) as offset:
            position = self._position(kernel, offset + row)
            if fetches_next:
                self._prefetch_row(kernel, [*position, end], width)
            given: dict[Node, Pointer] = {self._read: block + (offset * stride - column)}
            cursors: Iterable[Cursor]
            if lanes == width and extent % width == 0:  # a loop would load its constants again
                cursors = [Cursor(kernel, [*position, column], work.rank - 1, lanes, rows=given)]
            else:
                start = Cursor(kernel, [*position, 0], rows=given)
                cursors = start.sweep(work.roots[:1], work.rank - 1, extent, lanes, span)
            for cursor in cursors:
                cursor.store(target, cursor.value(work.value.node))
