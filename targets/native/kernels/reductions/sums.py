"""Sums whose rounding error does not grow with their length.

Each addition to a float32 may lose 6e-8 of it. So terms are summed in short *runs* that start from
zero, and where there are many runs, their totals are added in float64.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.values import Pointer, Strided, Value

MOST_PIECES = 32
"""A product's depth is cut into at most so many pieces, since each ends rounded to float32."""
LONGEST_IN_FLOAT32 = 32 * LONGEST_RUN
MOST_TILE_ROWS = 8


def needs_runs(dtype: str, terms: Dim) -> bool:
    return dtype == "float32" and not dims.proves_le(terms, LONGEST_RUN)


def equal_run(steps: Value, longest: int) -> Value:
    """The length of the fewest runs that are nearly equal, whose ends a processor can predict."""
    runs = (steps.ceildiv(longest)).at_least(1)
    return ((steps + runs - 1) // runs).at_least(1)


class Fold(NamedTuple):
    """An associative and commutative operation."""

    combine: Callable[[Value, Value], Value]
    identity: float

    def needs_runs(self, dtype: str, terms: Dim) -> bool:
        return self.combine is operator.add and needs_runs(dtype, terms)


class Totals:
    """So many vectors that a loop folds into, in `steps` steps of some `terms` each."""

    def __init__(
        self, kernel: Kernel, fold: Fold, start: Value, steps: Dim, count: int = 1, terms: int = 1
    ) -> None:
        self._kernel, self._run, self._lanes = kernel, max(LONGEST_RUN // terms, 1), start.lanes
        self.running = [kernel.variable(start) for _ in range(count)]
        self._earlier: list[Pointer] = []
        """The sums of the finished runs. They are in memory, to leave the loop its registers."""
        if fold.needs_runs(start.dtype, steps * terms):
            self._earlier = [kernel.scratch("float64", start.lanes) for _ in range(count)]
        self._left, self._runs = kernel.variable(self._run), kernel.variable(0)

    def end_step(self) -> None:
        if not self._earlier:
            return
        self._left.value -= 1
        with self._kernel.when(self._left.value.equals(0)):
            for earlier, running in zip(self._earlier, self.running):
                before = self._runs.value.equals(0).select(0, earlier.load(self._lanes))
                earlier.store(before + running.value.cast("float64"))
                running.value = 0
            self._left.value, self._runs.value = self._run, self._runs.value + 1

    def results(self) -> list[Value]:
        for earlier, running in zip(self._earlier, self.running):
            with self._kernel.when(self._runs.value > 0):
                running.value += earlier.load(self._lanes).cast("float32")
        return [each.value for each in self.running]


class TileRuns:
    """Adds runs over `depth` steps to a float32 tile in `out`, which holds `done` steps so far."""

    def __init__(
        self,
        code: Code,
        rows: Value,
        width: int,
        out: Strided,
        done: Value,
        depth: Value,
    ) -> None:
        self._code, self._rows, self._width, self._out = code, rows, width, out
        self._adds, self._is_first = code.variable(done), code.variable(1)
        self._is_long = done + depth > LONGEST_IN_FLOAT32

    @contextmanager
    def adding(self) -> Iterator[Value]:
        """The body sums one run. It adds it to `out`, or overwrites that if it is given 0."""
        yield self._adds.value
        code, width, (out, stride) = self._code, self._width, self._out
        lanes, wide = code.cpu.lanes, code.stack("float64", MOST_TILE_ROWS * width)
        with (
            code.when(self._is_long),
            code.loop(0, self._rows) as row,
            code.loop(0, width, lanes) as column,
        ):
            place, kept = out + (row * stride + column), wide + (row * width + column)
            total = self._is_first.value.differs(0).select(0, kept.load(lanes))
            total += place.load(lanes).cast("float64")
            kept.store(total)
            place.store(total)
        self._adds.value, self._is_first.value = self._is_long.select(0, 1), 0
