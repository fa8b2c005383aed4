"""The strided element-wise loop, and how rows of work are cut into tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import AnyShapeKernel, AnySizeKernel, Cursor, Kernel
from xrelay.targets.native.llvm.shuffles import joined, transposed
from xrelay.targets.native.llvm.values import Int, Value
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.steps import Steps
from xrelay.targets.native.tensors import Assignment, Tensor, typical

_LEAST_WORK = 20_000
"""The operations on elements that repay handing out a task."""
_TASKS_PER_THREAD = 8
_SQUARE = 16
SHORT_ROW = 4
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
    """Tasks for up to one each. Once a step pays for being shared, they may be half as large."""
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


def _each_vector(
    plan: Steps, kernel: Kernel, work: Assignment | Tensor, family: str
) -> Iterator[Cursor]:
    """Loop over the whole space. The kernel is launched once the loops have been filled."""
    *outer, columns = work.shape
    share = Share(plan, kernel, tuple(outer), columns, nodes.total_cost(*work.roots))
    streamed = (each.buffer for each in nodes.loads(*work.roots) if len(outer) in each.axes)
    lanes = kernel.width(columns, 1 if any(each.itemsize == 8 for each in streamed) else 2)
    with share.rows() as (position, span):
        row = Cursor(kernel, [*position, 0])
        yield from row.sweep(work.roots[:1], len(outer), columns, lanes, span)
    plan.launch(kernel, share.tasks, family)


def emit_assignment(plan: Steps, work: Assignment) -> None:
    """The loops follow the target's layout."""
    work, _ = work.transpose(work.target.layout).coalesce()
    family = "copy" if work.value.is_view else "loop"
    if _has_short_rows(work):
        _emit_interleaving(plan, work, family)
        return
    if (turned := _as_transpose(work)) is not None:
        _emit_transpose(plan, turned, family)
        return
    for cursor in _each_vector(plan, _kernel_for(plan, work), work, family):
        cursor.store(work.target.load, cursor.value(work.value.node))


def _kernel_for(plan: Steps, work: Assignment) -> Kernel:
    """Loops share their code, unless a row is too short to repay dividing or has gaps."""
    if isinstance(work.value.node, nodes.Literal):
        return _AnyIntegerKernel(plan.cpu)
    is_long = typical(work.shape[-1]) >= (_CHUNK // 4 if work.rank <= 2 else 8 * _CHUNK)
    is_dense = all(each.strides[-1] in (0, 1) for each in work.indexes)
    return (AnyShapeKernel if is_long and is_dense else Kernel)(plan.cpu)


def _has_short_rows(work: Assignment) -> bool:
    """Whether the rows are too short for a vector, and follow one another in the target."""
    columns = work.shape[-1]
    is_short = work.rank > 1 and columns in range(2, SHORT_ROW + 1)
    if not is_short or work.target.strides[-2:] != (columns, 1):
        return False
    return work.value.is_column_major or (work.value.is_view and work.value.strides[-2:] == (1, 0))


def _emit_interleaving(plan: Steps, work: Assignment, family: str) -> None:
    """Vectors run down the columns, and are shuffled into rows, as in a shuffle of channels."""
    kernel, (*outer, rows, columns) = Kernel(plan.cpu), work.shape
    count, lanes = typical(columns), plan.cpu.lanes
    share = Share(plan, kernel, tuple(outer), rows, nodes.total_cost(*work.roots) * count)
    with share.rows() as (position, span):
        for cursor in Cursor(kernel, [*position, 0, 0]).sweep((), len(outer), rows, lanes, span):
            parts = [cursor.moved(work.rank - 1, n).vector(work.value.node) for n in range(count)]
            picks = [n * lanes + lane for lane in range(lanes) for n in range(count)]
            filled = None if cursor.count is None else cursor.count * count
            whole = Cursor(kernel, cursor.position, work.rank - 1, len(picks), filled)
            whole.store(work.target.load, joined(parts).shuffle(picks))
    plan.launch(kernel, share.tasks, family)


def _as_transpose(work: Assignment) -> Assignment | None:
    """The work with loads that run along its last axis but one, if its stores run across them."""
    last, target = work.rank - 1, work.target
    if target.strides[last] != 1 or target.load.buffer.itemsize != 4:
        return None
    for axis in range(last):
        turned = work.transpose((*range(axis), *range(axis + 1, last), axis, last))
        if turned.value.is_column_major and min(map(typical, turned.shape[-2:])) >= _SQUARE // 2:
            return turned
    return None


def _emit_transpose(plan: Steps, work: Assignment, family: str) -> None:
    """Squares are turned in registers, so that whole cache lines are both read and written."""
    kernel, (*outer, rows, columns) = AnySizeKernel(plan.cpu), work.shape
    value, down, across = work.value.node, work.rank - 2, work.rank - 1
    square = kernel.stack(value.dtype, _SQUARE * _SQUARE)
    lines = [square + line * _SQUARE for line in range(_SQUARE)]
    cost = nodes.total_cost(*work.roots) * _SQUARE
    share = Share(plan, kernel, (*outer, dims.ceildiv(rows, _SQUARE)), columns, cost)
    with share.rows() as ((*position, band), span):
        top = band * _SQUARE
        height = kernel.minimum(kernel.size(rows) - top, _SQUARE)
        for cursor in Cursor(kernel, [*position, top, 0]).sweep((), across, columns, _SQUARE, span):
            left = cursor.position[across]
            with kernel.loop(0, _SQUARE if cursor.count is None else cursor.count) as line:
                count = None if rows % _SQUARE == 0 else height
                column = Cursor(kernel, [*position, top, line + left], down, _SQUARE, count)
                (square + line * _SQUARE).store(column.vector(value))
            for line, vector in zip(lines, transposed([each.load(_SQUARE) for each in lines])):
                line.store(vector)
            with kernel.loop(0, height) as line:
                vector = (square + line * _SQUARE).load(_SQUARE)
                cursor.moved(down, line + top).store(work.target.load, vector)
    plan.launch(kernel, share.tasks, family)


class _AnyIntegerKernel(Kernel):
    """So that checks against different lengths share their code, and so do fills."""

    def literal(self, node: nodes.Literal) -> Value:
        return self.argument(int(node.value)) if node.dtype == "int64" else super().literal(node)


def emit_check(plan: Steps, wrong: Tensor, cause: str) -> None:
    wrong, _ = wrong.transpose(wrong.layout).coalesce()
    kernel = _AnyIntegerKernel(plan.cpu)
    for cursor in _each_vector(plan, kernel, wrong, "check"):
        found, mask = cursor.vector(wrong.node), cursor.mask
        found = found if mask is None else found & mask
        with kernel.when(found.fold(lambda a, b: a | b)):
            tested = map(cursor.vector, wrong.node.args if "{" in cause else ())
            faults = (found.select(each.cast("int64"), -(1 << 63)) for each in tested)
            kernel.fail(cause, *(each.fold(Value.at_least) for each in faults))
