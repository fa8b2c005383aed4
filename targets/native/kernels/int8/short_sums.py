"""Sums of bytes in 16 bits, where the data proves that they fit.

Without a dot product of bytes, x86's fastest multiplier is `vpmaddubsw`, whose int16 saturate. But
what follows a ReLU is mostly small. Over a *run* of four steps each int16 sums eight products, and
no part of that sum exceeds the length of the eight bytes, as a vector, times the length of the
positive or of the negative weights. So the rows are measured first. A run that is proved safe takes
9 instructions in the place of 16, and two that are safe together take 17. Any other multiplies one
byte of each pair at a time.

With weights of 7 bits, a run of one step is always safe, and the weights alone prove it for most
pairs of steps.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cache, partial

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernels.int8.panels import WORD, Multiplier, Tile, as_words, pinned
from xrelay.targets.native.llvm import dots
from xrelay.targets.native.llvm.code import Code, Variable
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value

RUN = 4
ROWS = 6
"""Those of a tile, which share their verdicts."""
RUN_BYTES = RUN * WORD
MEASURED = 2 * RUN_BYTES
"""The bytes that are measured at a time. A row must be a multiple of it."""
_LARGEST = 32767
_MOST_UNSAFE = 3
"""With more than one unsafe run in so many, splitting all words is the faster."""


_Words = Callable[[Value], list[Pointer]]
"""Where each row of a tile has the words of a run."""


class _Verdict(IntEnum):
    SAFE_WITH_NEXT = 0
    SAFE = 1
    UNSAFE = 2


def _paired_products(left: Value, right: Value) -> Value:
    """`vpmaddubsw`"""
    zero = left.code.constant(0, "int32", left.lanes)
    return dots.code_chain(left.code.cpu, 1).dot.multiply_add(left, right, zero).bitcast("int16")


def verdicts_on_steps(weights: Array, depth: int, tile: Tile) -> Array:
    """For each vector of columns, those of the panel that it is in. No weight is above 64."""
    words = _by_rows(as_words(weights, depth))
    groups, steps, _, columns = words.shape
    pairs = words.reshape(groups, steps // 2, 2, 2, 2, columns)
    sums = [abs(each.sum((2, 4), np.int16)).max(2) for each in _by_sign(pairs)]
    over = np.maximum(*sums) > _LARGEST // 255
    verdicts = []
    for start, own in tile.across(columns):
        is_over = np.repeat(over[..., start : start + own.width].any(-1), 2, axis=-1)
        verdicts += [np.where(is_over, _Verdict.SAFE, _Verdict.SAFE_WITH_NEXT)] * own.vectors
    return np.stack(verdicts, 1).ravel()


def _by_rows(words: Array) -> Array:
    """[..., steps, 4, columns], copied in that order, since numpy is slow on short inner axes."""
    return np.ascontiguousarray(words.swapaxes(-1, -2))


def _by_sign(weights: Array) -> Iterator[Array]:
    return (extreme(weights, 0) for extreme in (np.maximum, np.minimum))


def limits(weights: Array, depth: int) -> Array:
    """The most that `measure` may find, for weights of [groups, depth, columns].

    For each two runs, it is a vector for them apart and one for them together.
    """
    words = as_words(weights, depth)
    groups, _, columns, _ = words.shape
    runs = _by_rows(words).reshape(groups, depth // MEASURED, 2, RUN, 2, 2, columns)
    signs = (each.astype(np.int16) for each in _by_sign(runs))
    squares = np.stack([(w * w).sum((3, 5), np.int32) for w in signs])
    apart, together = squares.max((0, -1)), squares.sum(3, keepdims=True).max((0, -1))
    largest = np.stack(np.broadcast_arrays(apart, together), 2).clip(1)
    # `measure` finds at least half of each byte's square, but for 255, where it is 254/255 of that.
    most = np.minimum(_LARGEST**2 * 127 // 255 // largest, _LARGEST - 1)
    return np.repeat(most[..., None, :], RUN, -2).ravel()


def _plus_neighbours(sums: Value, distance: int) -> Value:
    return sums.intrinsic("sadd.sat", sums.shuffle([at ^ distance for at in range(sums.lanes)]))


def _half_squares(row: Value) -> list[Value]:
    """Each int16 gets the sum for its half of the words: over its run, and over both runs."""
    halves = ((row.cast("uint16") + 1) >> 1).cast("uint8").at_most(127)
    sums = _paired_products(row.bitcast("int32"), halves.bitcast("int32"))
    apart = _plus_neighbours(_plus_neighbours(sums, 2), 4)
    return [apart, _plus_neighbours(apart, 8)]


@cache
def measure(cpu: Cpu) -> Code:
    """Writes a verdict on each run of each tile, and copies the rows as [tile, run, row, bytes].

    It gives up and returns 0 if too many runs are unsafe.
    """
    code, lanes = Code(cpu, "int64", "int64", *("pointer",) * 4), MEASURED // 2
    rows, depth, *pointers = code.parameters
    source, allowed, target, verdicts = (Pointer(each, "uint8") for each in pointers)
    runs, unsafe = depth // RUN_BYTES, code.variable(0)
    with code.loop(0, rows, ROWS) as top:
        starts = [source + (top + row).at_most(rows - 1) * depth for row in range(ROWS)]
        with code.loop(0, runs, 2) as run:
            most, k = [code.constant(0, "int16", lanes)] * 2, run * RUN_BYTES
            for number, start in enumerate(starts):
                row = (start + k).load(MEASURED)
                most = list(map(Value.at_least, most, _half_squares(row)))
                for at in (0, RUN_BYTES):
                    place = target + (top * depth + (k + at) * ROWS + number * RUN_BYTES)
                    place.store(row.shuffle(list(range(at, at + RUN_BYTES))))
            bounds = ((allowed + (2 * k + at)).view("int16").load(lanes) for at in (0, MEASURED))
            apart, together = ((a > b).cast("int16").bitcast("int32") for a, b in zip(most, bounds))
            for index in range(2):
                is_unsafe = apart.lane(index * RUN).differs(0)
                safe = _Verdict.SAFE if index else together.lane(0).differs(0).cast("int64")
                (verdicts + (top // ROWS * runs + run + index)).store(
                    is_unsafe.select(_Verdict.UNSAFE, safe)
                )
                unsafe.value += is_unsafe.cast("int64")
        with code.when(unsafe.value * _MOST_UNSAFE > (top // ROWS + 2) * runs):
            code.leave(0)
    code.leave(1)
    return code


class _ShortMultiplier(Multiplier):
    """`extra` holds the verdicts. The int32 sums are in memory, and each run adds to them."""

    def __init__(self, tile: Tile, run: int) -> None:
        super().__init__(tile)
        self._run, self.runs, lanes = run, self.steps >> run.bit_length() - 1, tile.cpu.lanes
        self._prefetch = self.prefetcher(self.rows // ROWS * self.runs)
        # As a constant, it would take a register from the sums all along.
        self._ones = self.pointer(self.stack("int32", lanes).as_integer(), "int32")
        self._ones.store(self.constant(0x10001, "int32", lanes))

    def each_run(self, grid: list[list[Pointer]], verdicts: Pointer, words: _Words) -> None:
        """Sums one tile, whose places are the `grid`."""
        places, done = [place for row in grid for place in row], self.variable(0)
        for place, start in zip(places, self.tile.load(self.starts) * len(grid)):
            place.store(start)
        with self.forever() as end:
            run = done.value
            verdict, done.value = (verdicts + run).load(), run + 1
            with self.block() as added:
                if self._run > 1:
                    with self.when(verdict.equals(_Verdict.UNSAFE)):
                        self._add_unsafe(places, words, run)
                        self.jump(added)
                zero = self.constant(0, "int16", 2 * self.cpu.lanes)
                sums = [self.variable(zero) for _ in places]
                self._add_run(sums, words, run)
                with self.when(verdict.equals(_Verdict.SAFE_WITH_NEXT)):
                    self._add_run(sums, words, run + 1)
                    done.value = run + 2
                self._widen(places, (total.value for total in sums))
            with self.when(done.value >= self.runs):
                self.jump(end)

    def _products(self, words: list[Pointer], step: Int, weights: list[Value]) -> Iterator[Value]:
        for row in words:
            word = (row + step).load().splat(self.cpu.lanes)
            yield from (_paired_products(word, vector) for vector in weights)

    def _weights(self, run: Value, step: Int) -> list[Value]:
        width = self.tile.width
        return self.tile.load(self.weights + run * (self._run * width) + step * width)

    def _add_run(self, sums: list[Variable], words: _Words, run: Value) -> None:
        rows = words(run)
        for step in range(self._run):
            for total, each in zip(sums, self._products(rows, step, self._weights(run, step))):
                total.value = pinned(total.value + each)
        self._prefetch()

    def _add_unsafe(self, places: list[Pointer], words: _Words, run: Value) -> None:
        sums = [self.variable(place.load(self.cpu.lanes)) for place in places]
        with self.loop(0, 2 * self._run) as half:
            mask = self.constant(0x00FF00FF, "int32") << (half & 1).cast("int32") * 8
            weights = [each & mask for each in self._weights(run, half >> 1)]
            for total, pairs in zip(sums, self._products(words(run), half >> 1, weights)):
                total.value = pinned(
                    self._plus(total.value, pairs, self._ones.load(self.cpu.lanes))
                )
        for place, total in zip(places, sums):
            place.store(total.value)

    def _widen(self, places: list[Pointer], sums: Iterable[Value]) -> None:
        ones = self._ones.load(self.cpu.lanes)
        for place, pairs in zip(places, sums):
            place.store(self._plus(place.load(ones.lanes), pairs, ones))

    def _plus(self, total: Value, pairs: Value, ones: Value) -> Value:
        return dots.pair_dot(self.cpu).multiply_add(pairs, ones, total)


@cache
def multiply_measured(tile: Tile) -> Code:
    """For the rows and the verdicts that `measure` leaves."""
    code = _ShortMultiplier(tile, RUN)
    for top, grid in code.tiles(ROWS, 1):
        left = code.left + (top // ROWS * ROWS * code.steps + top % ROWS * RUN)
        rows = [left + row * RUN for row in range(len(grid))]
        verdicts = code.extra.view("uint8") + top // ROWS * code.runs
        code.each_run(grid, verdicts, partial(_moved, rows, ROWS * RUN))
    return code


@cache
def multiply_paired(tile: Tile) -> Code:
    """For plain rows, and `verdicts_on_steps`."""
    code = _ShortMultiplier(tile, 1)
    for top, grid in code.tiles(ROWS, 1):
        rows = [code.left + (top + row) * code.steps for row in range(len(grid))]
        code.each_run(grid, code.extra.view("uint8"), partial(_moved, rows, 1))
    return code


def _moved(rows: list[Pointer], stride: int, run: Value) -> list[Pointer]:
    return [row + run * stride for row in rows]
