"""Attention of a few queries, as in a decoder's step, whose time goes to reading keys and values.

They are read where they lie, once for all the heads that share them. Tasks are runs of keys, so
a few heads keep many threads busy. There are four steps: the scores, the passes over their rows,
the weighted sum of each run, and the total of those.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Relation, Shape
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.concatenation import Piece
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.reductions.rows import Passes, RowGroup
from xrelay.targets.native.kernels.tasks import Share, ceildiv, part
from xrelay.targets.native.llvm.shuffles import joined, sums_of_lanes
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Load
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.tensors import Tensor

_MOST_QUERIES = 8
"""For more, it pays to pack the keys and values."""
_LARGEST_HEAD = 512
_ROWS_AT_ONCE = 4
_KEYS_AT_ONCE = 2
_LEAST_RUN = 32
_WIDEST_SWEEP = 32
"""The passes write whole vectors of at most so many lanes."""


@dataclass
class Operands:
    """Queries are [..., rows, depth]. Keys and values have a row for each key, and are in pieces.

    The passes turn `read`, the scores, into weights.
    """

    queries: Tensor
    keys: Sequence[Piece]
    values: Sequence[Piece]
    read: Load
    passes: Passes

    @property
    def length(self) -> Dim:
        return self.passes.space.shape[-1]

    @property
    def columns(self) -> Dim:
        return self.values[0].tensor.shape[-1]


def few_rows(operands: Operands) -> Dim:
    """The queries of a head if these kernels are to take them, and otherwise 0."""
    *_, rows, depth = operands.queries.shape
    has_rows_in_memory = all(
        each.index.strides[-1] in (0, 1)
        for piece in (*operands.keys, *operands.values)
        for each in nodes.loads(piece.tensor.node)
    )
    fits = all(isinstance(n, int) and 0 < n <= _LARGEST_HEAD for n in (depth, operands.columns))
    is_encoder = rows == operands.length
    if is_encoder or not (fits and has_rows_in_memory and operands.queries.dtype == "float32"):
        return 0
    return dims.select(Relation(rows, "<=", _MOST_QUERIES), rows, 0)


class Runs(NamedTuple):
    number: Count


def choose_runs(keys: Number) -> Runs:
    """An even number. It decides the order of the sums, so it must not depend on the threads."""
    return Runs((keys < 2 * _LEAST_RUN).select(1, 2 * keys.ceildiv(LONGEST_RUN)))


def _streamed(tensor: Tensor) -> Load | None:
    """The load that brings the tensor's rows from memory."""
    loads = (each for each in nodes.loads(tensor.node) if each.is_strided)
    return next((e for e in loads if e.index.strides[-1] == 1 and e.index.strides[-2] != 0), None)


class FewQueries:
    """A *head* here is one of keys. Its *rows* are the queries of all heads that share it."""

    def __init__(self, plan: Plan, operands: Operands, rows: Dim) -> None:
        self._plan, self._operands = plan, operands
        *batch, queries, self._depth = operands.queries.shape
        pieces = (*operands.keys, *operands.values)
        used = max(
            (a for each in pieces for a in each.tensor.node.axes if a < len(batch)), default=-1
        )
        self._heads: Shape = tuple(batch[: used + 1])
        self._group: Shape = (*batch[used + 1 :], queries)
        self._rows = dims.product(batch[used + 1 :]) * rows
        usual = dims.product(dim for dim in self._group if isinstance(dim, int))
        assert isinstance(usual, int)
        self._at_once = ceildiv(usual, ceildiv(usual, _ROWS_AT_ONCE)) if usual else 1
        (self._runs,) = plan.choose(choose_runs, operands.length)
        heads = dims.product(self._heads)
        self._tasks, self._all_rows = heads * self._runs * dims.minimum(rows, 1), heads * self._rows
        self._stride = dims.ceildiv(operands.length, _WIDEST_SWEEP) * _WIDEST_SWEEP
        self._scores = plan.allocate((self._all_rows, self._stride), "float32").load.buffer
        sums = self._all_rows, self._runs, operands.columns
        self._sums = plan.allocate(sums, "float32").load.buffer

    def emit(self, epilogue: Epilogue) -> None:
        self._score()
        self._weigh()
        self._sum_runs()
        self._add_runs(epilogue)

    @contextmanager
    def _blocks(self, kernel: Kernel) -> Iterator[tuple[list[Int], list[Value]]]:
        """Loops over the task's rows. Gives its head's position, and the numbers of a few rows."""
        head, rows = kernel.task // kernel.argument(self._runs), kernel.argument(self._rows)
        position = self._position(kernel, head)
        with kernel.loop(0, rows, self._at_once) as first:
            yield (
                position,
                [head * rows + (first + n).at_most(rows - 1) for n in range(self._at_once)],
            )

    def _spans(
        self, kernel: Kernel, pieces: Sequence[Piece]
    ) -> Iterator[tuple[Piece, Value, Value]]:
        """Where the task's run starts and ends in each piece."""
        runs = kernel.argument(self._runs)
        first, end = part(kernel.size(self._operands.length), kernel.task % runs, runs)
        for piece in pieces:
            start, length = kernel.size(piece.start), kernel.size(piece.tensor.shape[-2])
            yield piece, (first - start).at_least(0), (end - start).at_most(length)

    def _fetcher(
        self, kernel: Kernel, tensor: Tensor, afterwards: Tensor | None = None
    ) -> Callable[[Value, int], None]:
        """Fetches the thread's next run, some elements in each step of this one's.

        After the last that it was dealt, that is its first of what it reads `afterwards`.
        The steps take the run's halves in turn, since two streams come faster than one.
        """
        read, size = _streamed(tensor), tensor.shape[-1]
        if read is None:
            return lambda step, count: None
        assert isinstance(size, int)
        runs, tasks, threads = map(kernel.argument, (self._runs, self._tasks, self._plan.threads))
        thread = kernel.task * threads // tasks
        goes_on = (kernel.task + 1) * threads < (thread + 1) * tasks
        later = afterwards and _streamed(afterwards)
        at_last = (thread * tasks + threads - 1) // threads if later else kernel.task
        task = goes_on.select(kernel.task + 1, at_last)
        first, end = part(kernel.size(self._operands.length), task % runs, runs)
        position, loads = [*self._position(kernel, task // runs), first], (read, later or read)
        start = goes_on.select(*(kernel.element(each, position).address for each in loads))
        stride = kernel.size(read.index.strides[-2])
        half = ((end - first + 1) >> 1) * stride

        def fetch(step: Value, count: int) -> None:
            along, bits = step >> 1, (ceildiv(size, count) - 1).bit_length()
            offset = (step & 1) * half + (along >> bits) * stride + (along & 2**bits - 1) * count
            place = Pointer(start, read.buffer.dtype) + offset
            for line in range(0, min(count, size), CACHE_LINE // read.buffer.itemsize):
                (place + line).prefetch()

        return fetch

    def _position(self, kernel: Kernel, head: Value) -> list[Int]:
        return [*kernel.unravel(head, self._heads), *[0] * (len(self._group) - 1)]

    def _score_row(self, kernel: Kernel, row: Value) -> Pointer:
        return kernel.address(self._scores) + row * kernel.size(self._stride)

    def _score(self) -> None:
        kernel, operands, depth = Kernel(self._plan.cpu), self._operands, self._depth
        assert isinstance(depth, int)
        lanes, queries, axis = kernel.cpu.lanes, operands.queries, operands.queries.rank - 1
        asking = [kernel.stack("float32", depth + lanes) for _ in range(self._at_once)]
        squares = [kernel.stack("float32", lanes * lanes) for _ in asking]

        def multiply(keys: Tensor, places: Sequence[list[Int]]) -> list[list[Value]]:
            """The products of each key with each query, whose lanes are yet to be added."""
            zero = kernel.constant(0, "float32", lanes)
            totals = [[kernel.variable(zero) for _ in asking] for _ in places]
            for cursor in Cursor(kernel, places[0]).sweep((), axis, depth, lanes):
                rows = [(each + cursor.position[-1]).load(lanes, cursor.mask) for each in asking]
                for place, sums in zip(places, totals):
                    key = cursor.moved(axis - 1, place[-2]).vector(keys.node)
                    key = key if (mask := cursor.mask) is None else mask.select(key, 0)
                    for row, total in zip(rows, sums):
                        total.value = row.multiply_add(key, total.value)
            return [[total.value for total in sums] for sums in totals]

        fetch = self._fetcher(kernel, operands.keys[0].tensor, operands.values[0].tensor)
        with self._blocks(kernel) as (head, rows):
            for row, place in zip(rows, asking):
                start = Cursor(kernel, [*kernel.unravel(row, queries.shape[:-1]), 0])
                for cursor in start.sweep(queries.roots, axis, depth, lanes):
                    (place + cursor.position[-1]).store(cursor.vector(queries.node))
            for (offset, keys), first, end in self._spans(kernel, operands.keys):
                with kernel.loop(first, end, lanes) as key:
                    count = (end - key).at_most(lanes)
                    with kernel.loop(0, count, _KEYS_AT_ONCE) as lane:
                        numbers = [key + lane + n for n in range(_KEYS_AT_ONCE)]
                        for number in numbers if offset == 0 else ():
                            fetch(number - first, depth)
                        places = [[*head, number.at_most(end - 1), 0] for number in numbers]
                        for n, products in enumerate(multiply(keys, places)):
                            for square, vector in zip(squares, products):
                                (square + (lane + n) * lanes).store(vector)
                    for row, square in zip(rows, squares):
                        scores = sums_of_lanes(
                            [(square + n * lanes).load(lanes) for n in range(lanes)]
                        )
                        place = self._score_row(kernel, row) + (key + kernel.size(offset))
                        with kernel.when(count.equals(lanes)):
                            place.store(scores)
                        with kernel.when(count < lanes):
                            place.store(scores, kernel.first_lanes(count, lanes))
        flops = 2 * self._all_rows * operands.length * depth
        self._plan.launch(kernel, self._tasks, "scores", flops)

    def _weigh(self) -> None:
        kernel, passes = Kernel(self._plan.cpu), self._operands.passes
        cost, stride = (self._operands.length + 16) * passes.cost, kernel.size(self._stride)
        share = Share(self._plan, kernel, (self._all_rows,), 1, cost)
        with share.groups(_ROWS_AT_ONCE) as (first, count, _):
            shape, rows = passes.space.shape[:-1], self._score_row(kernel, first)
            group = RowGroup(count, _ROWS_AT_ONCE, lambda n: kernel.unravel(first + n, shape))
            for offset, cursor in passes.along(
                kernel, group, {self._operands.read: (rows, stride)}
            ):
                place = rows + (offset * stride + cursor.position[-1])
                place.store(cursor.vector(passes.last[0]))
        self._plan.launch(kernel, share.tasks, "weights")

    def _sum_runs(self) -> None:
        kernel, operands = Kernel(self._plan.cpu), self._operands
        columns, axis = operands.columns, operands.queries.rank - 1
        assert isinstance(columns, int)
        registers = (kernel.cpu.registers - 4) // self._at_once
        lanes = kernel.width(columns, 1 << registers.bit_length() - 1)
        runs = kernel.argument(self._runs)
        fetch = self._fetcher(kernel, operands.values[0].tensor)
        zero = kernel.constant(0, "float32", min(lanes, kernel.cpu.lanes))
        vectors = [list(range(at, at + zero.lanes)) for at in range(0, lanes, zero.lanes)]
        with self._blocks(kernel) as (head, rows):
            weights = [self._score_row(kernel, row) for row in rows]
            for cursor in Cursor(kernel, [*head, 0, 0]).sweep((), axis, columns, lanes):
                column = cursor.position[-1]
                totals = [[kernel.variable(zero) for _ in vectors] for _ in rows]
                for (offset, values), first, end in self._spans(kernel, operands.values):
                    steps = column // lanes * (end - first) - first
                    with kernel.loop(first, end) as key:
                        if offset == 0:
                            fetch(steps + key, lanes)
                        factors = [(row + (key + kernel.size(offset))).load() for row in weights]
                        value = cursor.moved(axis - 1, key).vector(values.node)
                        for picks, *sums in zip(vectors, *totals):  # this order spills nothing
                            vector = value.shuffle(picks)
                            for factor, total in zip(factors, sums):
                                total.value = vector.multiply_add(factor, total.value)
                for row, sums in zip(rows, totals):
                    place = (row * runs + kernel.task % runs) * columns + column
                    whole = joined([total.value for total in sums])
                    (kernel.address(self._sums) + place).store(whole, cursor.mask)
        flops = 2 * self._all_rows * operands.length * columns
        self._plan.launch(kernel, self._tasks, "weighted sums", flops)

    def _add_runs(self, epilogue: Epilogue) -> None:
        kernel, columns = Kernel(self._plan.cpu), self._operands.columns
        assert isinstance(columns, int)
        lanes, runs = 2 * kernel.cpu.lanes, kernel.argument(self._runs)
        width = ceildiv(columns, lanes) * lanes
        result = kernel.stack("float32", width)
        share = Share(self._plan, kernel, (self._all_rows,), 1, (self._runs + 4) * columns)
        with share.groups(1) as (row, _, _):
            for cursor in Cursor(kernel, [0]).sweep((), 0, columns, lanes):
                total = kernel.variable(kernel.constant(0, "float64", lanes))
                with kernel.loop(row * runs, (row + 1) * runs) as run:
                    place = kernel.address(self._sums) + (run * columns + cursor.position[0])
                    total.value += place.load(lanes, cursor.mask).cast("float64")
                (result + cursor.position[0]).store(total.value.cast("float32"))
            epilogue.apply(kernel, row, 1, 0, width, (result, width))
        self._plan.launch(kernel, share.tasks, "attention total")
