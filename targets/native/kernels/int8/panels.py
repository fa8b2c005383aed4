"""Panels of int8 weights, and the function that multiplies rows of bytes by one.

A panel is a row of int32 that the sums start from, and then for each *step* of the depth a row of
words, each with four weights of one column. A processor that cannot multiply bytes exactly splits
a word into two of int16: its even bytes, and its odd ones.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernels.int8.strips import strip_width
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.code import Code, Variable
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import Dot
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.run.memory import CACHE_LINE

WORD = 4
RUN = 4
"""So many steps are summed in 16 bits at least, where that is done."""
RUN_BYTES = RUN * WORD
_MOST_ROWS = 8
"""Each row needs a register for its address."""


def pinned(vector: Value) -> Value:
    """The same, but LLVM computes these in their order. In its own, it runs out of registers."""
    code, words = vector.code, vector.bitcast("int32")
    if {8: "+avx", 16: "+avx512f"}.get(words.lanes) not in code.cpu.feature_string.split(","):
        return vector
    asm = f'call {words.type} asm sideeffect "", "=v,0"({words})'
    return code.assign("int32", words.lanes, asm).bitcast(vector.dtype)


def as_words(numbers: Array, depth: int) -> Array:
    """[..., depth, columns] as [..., steps, columns, 4], with zeros up to so great a depth."""
    *outer, known, columns = numbers.shape
    if known < depth:
        numbers = np.pad(numbers, (*((0, 0) for _ in outer), (0, depth - known), (0, 0)))
    return numbers.reshape(*outer, depth // WORD, WORD, columns).swapaxes(-1, -2)


@dataclass(frozen=True)
class Tile:
    """The sums that are in registers at a time, for a panel so many `vectors` wide."""

    cpu: Cpu
    dot: Dot
    vectors: int

    @staticmethod
    def widest(cpu: Cpu, dot: Dot) -> "Tile":
        return Tile(cpu, dot, cpu.registers // 8)

    @property
    def width(self) -> int:
        return self.vectors * self.cpu.lanes

    @property
    def rows(self) -> int:
        free = self.cpu.registers - self.vectors - 1 - self.dot.temporaries
        return min(free // self.vectors, _MOST_ROWS)

    def across(self, columns: int) -> Iterator[tuple[int, "Tile"]]:
        """The first column and the tile of each panel. The last may be narrower."""
        for start in range(0, columns, self.width):
            vectors = min(ceildiv(columns - start, self.cpu.lanes), self.vectors)
            yield start, Tile(self.cpu, self.dot, vectors)

    def pack(self, flat: Array, starts: Array, weights: Array, depth: int, offset: int) -> None:
        """Fill int32s with the panels of each of the [groups, depth, columns] weights."""
        groups, _, columns = weights.shape
        height, flat = depth // WORD + 1, flat.reshape(groups, -1)
        words = np.ascontiguousarray(as_words(weights, depth)).view(np.int32)[..., 0]
        for start, tile in self.across(columns):
            panel = flat[:, start * height :][:, : tile.width * height].reshape(groups, height, -1)
            count = min(columns - start, tile.width)
            panel[:, 0, :count] = starts[:, start : start + count]
            panel[:, 1:, :count] = words[..., start : start + count]
            panel[..., count:] = 0
            if offset:
                panel[:, 1:].view(np.uint8)[...] += np.uint8(offset)

    def load(self, row: Pointer) -> list[Value]:
        lanes = self.cpu.lanes
        return [(row + vector * lanes).load(lanes) for vector in range(self.vectors)]

    def places(self, sums: Pointer, rows: int) -> list[list[Pointer]]:
        """Where each vector of some rows is, in a block of sums that is one strip wide."""
        stride, columns = strip_width(self.cpu), range(0, self.width, self.cpu.lanes)
        return [[sums + (row * stride + column) for column in columns] for row in range(rows)]


class Multiplier(Code):
    """A function for `sums = left @ panel`, where a *raised* panel's bytes are `offset` too great.

    The `stride` of the left's rows counts steps. What is `extra` depends on the function.
    """

    def __init__(self, tile: Tile, is_raised: bool) -> None:
        super().__init__(tile.cpu, "int64", "int64", *("pointer",) * 4, "int64", "int64")
        self.tile = tile
        self.rows, self.steps, *pointers, self.stride, self.offset = self.parameters
        self.left, self.starts, self._sums, self.extra = (Pointer(p, "int32") for p in pointers)
        self.weights = self.starts + tile.width
        self._offsets = self.offset.cast("int16").splat(2 * tile.cpu.lanes) if is_raised else 0
        self._pairs = "uint16" if is_raised else "int16"

    def places(self, top: Value, rows: int) -> list[list[Pointer]]:
        return self.tile.places(self._sums + top * strip_width(self.cpu), rows)

    def tiles(self, *heights: int) -> Iterator[tuple[Value, list[list[Pointer]]]]:
        """Loops over the rows. Yields the first, and its places, for each height of a tile."""
        done = self.variable(0)
        for height in heights:
            with self.loop(done.value, self.rows - (height - 1), height) as top:
                yield top, self.places(top, height)
                done.value = top + height

    def split_step(self, step: Value) -> Iterator[Sequence[Value]]:
        """A step's vectors of weights as int16: those of the even bytes, and of the odd ones."""
        words = self.tile.load(self.weights + step * self.tile.width)
        pairs = [each.bitcast(self._pairs) for each in words]
        halves = [(each << 8) >> 8 for each in pairs], [each >> 8 for each in pairs]
        return ([(each - self._offsets).bitcast("int32") for each in half] for half in halves)

    def prefetcher(self, calls: Value, parts: int = 1) -> Callable[[], None]:
        """So many calls of it fetch the next panel, as far as one line a call can."""
        size = (self.stride * parts + 1) * (self.tile.width * WORD)
        ahead, advance = self.variable(self.starts.as_integer() + size), self.variable(0)
        with self.when(calls > 0):
            advance.value = (size // calls + 1).at_most(CACHE_LINE)

        def prefetch() -> None:
            self.pointer(ahead.value, "int8").prefetch()
            ahead.value += advance.value

        return prefetch


@cache
def multiply(tile: Tile, splits: bool, is_raised: bool) -> Code:
    """With a dot of int16, a step of the rows has two words.

    So has a step of the panel, unless the function `splits` it, with `extra` as room for that.
    """
    code, dot, lanes = Multiplier(tile, is_raised), tile.dot, tile.cpu.lanes
    parts, weights = WORD // dot.terms, code.extra if splits else code.weights

    def add(sums: list[list[Variable]], rows: list[Pointer], vectors: Sequence[Value]) -> None:
        for row, totals in zip(rows, sums):
            left = row.load().splat(lanes)
            for total, vector in zip(totals, vectors):
                added = dot.multiply_add(left, vector, total.value)
                total.value = pinned(added) if parts > 1 and len(rows) > 2 else added

    if splits:
        with code.when(code.rows >= tile.rows), code.loop(0, code.steps) as step:
            for part, vectors in enumerate(code.split_step(step)):
                (places,) = tile.places(weights + (step * 2 + part) * tile.width, 1)
                for place, vector in zip(places, vectors):
                    place.store(vector)
    prefetch = code.prefetcher(
        (code.rows // tile.rows + code.rows % tile.rows // 2) * code.steps,
        1 if splits else parts,
    )
    for top, places in code.tiles(tile.rows, 2, 1):
        starts = tile.load(code.starts)
        sums = [[code.variable(start) for start in starts] for _ in places]
        rows = [_apart(code.left + (top + n) * code.stride * parts) for n in range(len(places))]
        with code.loop(0, code.steps) as step:
            if splits and len(places) < tile.rows:
                halves: Iterable[Sequence[Value]] = code.split_step(step)
            else:
                first = weights + step * (parts * tile.width)
                halves = (tile.load(first + part * tile.width) for part in range(parts))
            for part, vectors in enumerate(halves):
                add(sums, [row + step * parts + part for row in rows], vectors)
            if len(places) > 1:
                prefetch()
        for row_places, totals in zip(places, sums):
            for place, total in zip(row_places, totals):
                place.store(total.value)
    return code


def _apart(row: Pointer) -> Pointer:
    """The same, in a register of its own. LLVM would derive it from another row's at each step."""
    return row.code.pointer(row.as_integer().intrinsic("expect", 0), row.dtype)


def split_bytes(numbers: Value, flip: Value, zero: Value) -> Value:
    """Each word as its two of int16, with some bits flipped and then less `zero`."""
    order = [word + byte for word in range(0, numbers.lanes, WORD) for byte in (0, 2, 1, 3)]
    return (numbers ^ flip.cast("uint8")).shuffle(order).cast("int16") - zero.cast("int16")


@cache
def split_rows(cpu: Cpu) -> Code:
    """It may run on to a multiple of 16 bytes."""
    code, count = Code(cpu, "pointer", "pointer", *("int64",) * 3), 16
    target, source, size, flip, zero = code.parameters
    with code.loop(0, size, count) as at:
        numbers = (Pointer(source, "uint8") + at).load(count)
        (Pointer(target, "int16") + at).store(split_bytes(numbers, flip, zero))
    return code
