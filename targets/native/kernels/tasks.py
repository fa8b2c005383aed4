"""How rows of work are cut into tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.llvm.values import Int, Value
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.steps import Steps

_LEAST_WORK = 20_000
"""The operations on elements that repay handing out a task."""
_TASKS_PER_THREAD = 8
_CHUNK = 64
"""A row is cut at multiples of this, which all vector widths divide."""


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def part(total: Int, number: Value, parts: Value) -> tuple[Value, Value]:
    """The start and end of one of so many nearly equal parts."""
    return number * total // parts, (number + 1) * total // parts


class Shares(NamedTuple):
    """A task is `rows` rows, or one of the `chunks` pieces of a row, each `columns` long."""

    tasks: Count
    rows: Count
    chunks: Count
    columns: Count


def spread(wanted: Number, threads: Number) -> Number:
    """At most one task for each thread. Once sharing a step pays, tasks may be half as large."""
    return (wanted > 1).select((2 * wanted).at_most(threads), 1)


def share_rows(rows: Number, columns: Number, cost: Number, threads: Number) -> Shares:
    """`cost` is that of one element."""
    wanted = (rows * columns * cost // _LEAST_WORK).at_most(threads * _TASKS_PER_THREAD)
    is_many = (wanted > threads) & (threads > 1)
    wanted = is_many.select(wanted - wanted % threads, spread(wanted, threads))
    piece = columns.ceildiv(wanted.ceildiv(rows)).rounded_up(_CHUNK)
    block, chunks = rows.ceildiv(wanted), columns.ceildiv(piece)
    return Shares(rows.ceildiv(block) * chunks, block, chunks, piece)


class Share:
    """Deals the rows of a shape to the tasks of a kernel, in pieces if they are few."""

    def __init__(self, plan: Steps, kernel: Kernel, outer: Shape, columns: Dim, cost: Dim) -> None:
        self._kernel, self._outer, self._columns = kernel, outer, columns
        sizes = dims.product(outer), columns, cost, plan.threads
        self.tasks, *self._shares = plan.choose(share_rows, *sizes)

    @contextmanager
    def groups(self, size: int) -> Iterator[tuple[Value, Int, tuple[Int, Int]]]:
        """A loop over this task's rows, so many at a time.

        Gives the number of the first, their count, and the span of their columns.
        """
        kernel = self._kernel
        rows, chunks, columns = map(kernel.argument, self._shares)
        block, chunk = kernel.task // chunks, kernel.task % chunks
        start, first = chunk * columns, block * rows
        span = start, kernel.minimum(start + columns, kernel.size(self._columns))
        end = kernel.minimum(first + rows, kernel.argument(dims.product(self._outer)))
        with kernel.loop(first, end, size) as row:
            yield row, 1 if size == 1 else kernel.minimum(end - row, size), span

    @contextmanager
    def rows(self) -> Iterator[tuple[list[Int], tuple[Int, Int]]]:
        """A loop over this task's rows. Gives a row's position, and the span of its columns."""
        with self.groups(1) as (row, _, span):
            yield self._kernel.unravel(row, self._outer), span
