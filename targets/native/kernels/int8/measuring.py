"""Proves from the data that sums of bytes fit in 16 bits.

Without a dot product of bytes, x86's fastest multiplier is `vpmaddubsw`, whose int16 saturate. But
most activations are near their zero point. Over a *run* of four steps each int16 sums eight
products, and no part of that sum exceeds the length of the eight bytes, as a vector, times the
length of the weights. So the rows are measured first. A run that is proved safe takes 5
multiplications in the place of 8, and a *chain* of runs that are safe together 4 for each further
one. A row's run that is not safe is left out, and added afterwards as a *stray* of int16.

One operand must be unsigned. After a ReLU that is the data. Else the data is *signed*, and the
weights are raised by an *offset*. A chain then starts from minus the offset times its data: int16
may wrap on the way, as long as no pair of products saturates.
"""

from collections.abc import Sequence
from functools import cache, reduce

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernels.int8.one_row import write_digits
from xrelay.targets.native.kernels.int8.panels import (
    RUN,
    RUN_BYTES,
    WORD,
    as_words,
    pinned,
    split_bytes,
)
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import paired_products
from xrelay.targets.native.llvm.values import Pointer, Value

ROWS = 6
"""The rows of a tile, which share their chains."""
VECTORS = 2
"""The vectors across a tile. With more, LLVM spills its sums."""
_LANES = 8
"""Measuring has a tile's rows side by side, in the words of a vector."""
RECORD = RUN * ROWS + _LANES
"""The words for a tile's run: [step, row], each row's start, and the length of the chain."""
STARTS, LENGTH = RUN * ROWS, RECORD - 1
STRAY = 2 + 2 * RUN
"""The words for a stray: its row, its run, and its split words. Their count comes before all."""
LEVELS = 4
"""A chain has 1, 2, 4 or 8 runs, and starts at a multiple of that."""
AS_DIGITS = -1
"""In the place of the strays' count, it says that a lone row was written as digits."""
_RARITY_IN_ONE_ROW = 16
_LARGEST = 32767


def rarity(cpu: Cpu, depth: int, columns: int, is_signed: bool) -> int:
    """With more than one stray in so many runs, splitting all words is the faster. 0 if always.

    The numbers are cycles for one row's run.
    """
    panels = ceildiv(columns, VECTORS * cpu.lanes)
    filled = ceildiv(depth, WORD) / (ceildiv(depth, RUN_BYTES) * RUN)
    measuring, stray = 7 if is_signed else 2.5, 60 + 22 * panels
    gain = panels * (9.9 * filled - 6.3) - measuring
    return round(stray / gain) if gain > 1 else 0


def limits(weights: Array, depth: int, is_signed: bool) -> Array:
    """The most that `measure` may find, for weights of [groups, depth, columns].

    It is [groups, level, first run, half of a word].
    """
    words = np.ascontiguousarray(as_words(weights, depth).swapaxes(-1, -2))  # numpy is faster so
    groups, steps, _, columns = words.shape
    runs = words.reshape(groups, steps // RUN, RUN, 2, 2, columns)
    # With unsigned data, positive and negative weights can only cancel.
    parts = [runs] if is_signed else [extreme(runs, 0) for extreme in (np.maximum, np.minimum)]
    squares = np.stack([np.square(w, dtype=np.int16).sum((2, 4), np.int32) for w in parts])
    most = np.zeros((groups, LEVELS, steps // RUN, 2), np.int16)
    for level in range(LEVELS):
        largest = squares.max((0, -1), initial=1)
        # `measure` finds at least 127/255 of each byte's square.
        found = np.minimum(_LARGEST**2 * 127 // 255 // largest, _LARGEST - 1)
        most[:, level, : found.shape[1] << level : 1 << level] = found
        squares = squares[:, :, :-1:2] + squares[:, :, 1::2]
    return most


def _side_by_side(rows: Sequence[Value]) -> list[Value]:
    """From each row's words of a run, each step's words of all rows. The last lanes repeat some."""
    both = list(range(_LANES))
    a, b, c, d = (rows[n].shuffle(both, rows[n + RUN if n + RUN < ROWS else n]) for n in range(RUN))

    def woven(x: Value, y: Value, picks: tuple[int, ...]) -> list[Value]:
        orders = ([at + half + n for at in (0, RUN) for n in picks] for half in (0, 2))
        return [pinned(x.shuffle(order, y)) for order in orders]

    upper, lower = (woven(x, y, (0, 8, 1, 9)) for x, y in ((a, b), (c, d)))
    return [each for x, y in zip(upper, lower) for each in woven(x, y, (0, 1, 8, 9))]


def _saturated_sum(left: Value, right: Value) -> Value:
    return left.intrinsic("sadd.sat", right)


def _half_squares(sizes: Value) -> Value:
    return paired_products(sizes, ((sizes.cast("uint16") + 1) >> 1).cast("uint8").at_most(127))


class _Measure(Code):
    """The source's bytes have some bits to `flip`. `squares` is room for a vector a run."""

    def __init__(self, cpu: Cpu, is_signed: bool) -> None:
        super().__init__(cpu, *("int64",) * 6, *("pointer",) * 5)
        self.rows, self.runs, self.rarity, self.flip, self.zero, self.offset = self.parameters[:6]
        source, *rest = self.parameters[6:]
        self.is_signed, self.source = is_signed, Pointer(source, "uint8")
        self.limits, self.records, self.strays, self.squares = (Pointer(p, "int32") for p in rest)
        self.count, self.given_up = self.variable(0), ""
        bytes_ = self.flip ^ (128 * is_signed), self.zero ^ 128, self.offset, self.constant(1)
        self._flips, self._zeros, self._offsets, self._ones = (
            each.cast("int8").splat(WORD * _LANES) for each in bytes_
        )
        largest = _LARGEST // (2 * self.offset).at_least(1)
        self._largest_pairs = largest.cast("int16").splat(2 * _LANES)

    def limit(self, index: Value) -> Value:
        return (self.limits + index).load().splat(_LANES).bitcast("int16")

    def write_tile(self, top: Value, records: Pointer) -> None:
        lines = ((top + row).at_most(self.rows - 1) * self.runs for row in range(ROWS))
        rows = [(self.source + line * RUN_BYTES).view("int32") for line in lines]
        with self.loop(0, self.runs) as run:
            words = _side_by_side([(row + run * RUN).load(RUN) for row in rows])
            self._write_run(top, run, records + run * RECORD, words)

    def _write_run(self, top: Value, run: Value, record: Pointer, words: list[Value]) -> None:
        steps = sizes = [each.bitcast("uint8") ^ self._flips for each in words]
        if self.is_signed:
            steps = [each.cast("int8").intrinsic("ssub.sat", self._zeros) for each in steps]
            sizes = [abs(each).cast("uint8") for each in steps]
        squares = reduce(_saturated_sum, map(_half_squares, sizes))
        is_over, starts = squares > self.limit(run), self.constant(0, "int16", 2 * _LANES)
        if self.is_signed:
            pairs = reduce(Value.at_least, (paired_products(each, self._ones) for each in sizes))
            is_cut = (reduce(Value.at_least, sizes) >= 127).cast("uint8").bitcast("int16")
            is_over |= is_cut.differs(0) | (pairs > self._largest_pairs)
            starts -= sum((paired_products(self._offsets, each) for each in steps), starts)
        places = [*(record + step * ROWS for step in range(RUN + 1)), self.squares + run * _LANES]
        vectors = [each.bitcast("int32") for each in (*steps, starts, squares)]
        for place, vector in zip(places, vectors):
            place.store(vector)
        with self.when(is_over.as_bits().differs(0)):
            is_stray = is_over.cast("int16").bitcast("int32").differs(0)
            for place, vector in zip(places, vectors):
                place.store(is_stray.select(0, vector))
            self._add_strays(top, run, is_stray.as_bits().cast("int64"))
        (record + LENGTH).store(self.constant(1))

    def _add_strays(self, top: Value, run: Value, bits: Value) -> None:
        """Every row is written, and the next overwrites one that is no stray."""
        with self.loop(top, (top + ROWS).at_most(self.rows)) as row:
            stray = self.strays + (self.count.value * STRAY + 1)
            numbers = (self.source + (row * self.runs + run) * RUN_BYTES).load(RUN_BYTES)
            stray.store(self.pack([row, run]))
            (stray + 2).view("int16").store(split_bytes(numbers, self.flip, self.zero))
            self.count.value += (bits >> (row - top)) & 1
        seen = (top + 2 * ROWS).at_most(self.rows)  # and a tile more, to be lenient at first
        rarity = (self.rows < ROWS).select(2, self.rarity)  # few rows would split words as slowly
        rarity = self.rows.equals(1).select(_RARITY_IN_ONE_ROW, rarity)
        with self.when(self.count.value * rarity > seen * self.runs):
            self.jump(self.given_up)

    def join_chains(self, records: Pointer) -> None:
        """If two chains are safe together, then so was each."""
        with self.loop(1, LEVELS) as level:
            length = self.constant(1) << level
            with self.loop(0, self.runs - length + 1, length) as run:
                halves = run, run + (length >> 1)
                places = [(self.squares + at * _LANES).view("int16") for at in halves]
                squares = _saturated_sum(*(each.load(2 * _LANES) for each in places))
                places[0].store(squares)
                is_over = (squares > self.limit(level * self.runs + run)).as_bits().differs(0)
                first, second = (records + at * RECORD for at in halves)
                own = (first + LENGTH).load()
                if self.is_signed:
                    a, b = ((each + STARTS).view("int16") for each in (first, second))
                    a.store(a.load(2 * _LANES) + is_over.select(0, b.load(2 * _LANES)))
                (first + LENGTH).store(is_over.select(own, length.cast("int32")))


@cache
def measure(cpu: Cpu, is_signed: bool) -> Code:
    """Writes the records and the strays, or else a lone row's digits. Returns 0 if neither."""
    code = _Measure(cpu, is_signed)
    with code.block() as code.given_up:
        if is_signed:  # one row takes as long to measure as a tile, and is often a wild input
            with code.when(code.rows.equals(1)):
                code.jump(code.given_up)
        with code.loop(0, code.rows, ROWS) as top:
            records = code.records + top // ROWS * code.runs * RECORD
            code.write_tile(top, records)
            code.join_chains(records)
        code.strays.store(code.count.value)
        code.leave(1)
    with code.when(code.rows > 1):
        code.leave(0)
    write_digits(code, code.records, code.source, code.runs, code.flip, code.zero)
    code.strays.store(code.constant(AS_DIGITS))
    code.leave(1)
    return code
