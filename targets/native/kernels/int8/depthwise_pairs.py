"""Depthwise convolutions of bytes, on a processor that multiplies only pairs of int16 exactly.

The window is cut into *parts* of up to three lines, and each adds to the sums in turn. Taps are
paired with the one below them, and in an odd line with the one beside them. Pixels are widened and
woven in registers. A table has their addresses, so padding costs the sums nothing.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.kernels.int8.depthwise import NEIGHBOURS, ByteDepthwise, Folder
from xrelay.targets.native.kernels.int8.lines import ByteImage, Lines
from xrelay.targets.native.kernels.int8.panels import pinned
from xrelay.targets.native.kernels.int8.strips import strip_width
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.kernels.windows.images import piece_of
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import pair_dot
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.nodes import Buffer

_Tap = tuple[int, int]
"""A line, and a place along it."""
_PIECE = 8
"""x86 weaves fast only within so many int16."""


class _Part(NamedTuple):
    lines: int
    taps: int
    stride: int
    dilation: int

    @property
    def pairs(self) -> list[tuple[_Tap, _Tap]]:
        """In an odd line of an odd length, the last pair overlaps the one before."""
        last, end = self.lines - 1, self.taps - 1
        below = [((0, tap), (1, tap)) for tap in range(self.taps)] if self.lines > 1 else []
        firsts = (max(min(tap, end - 1), 0) for tap in range(0, self.taps * (self.lines % 2), 2))
        return below + [((last, tap), (last, min(tap + 1, end))) for tap in firsts]

    def words(self, weights: Array, lanes: int) -> Array:
        """From int16 of [lines, taps, vectors, channels] to words of [vectors, pair, 2 * lanes]."""
        taps = [tap for pair in self.pairs for tap in pair]
        once = [weights[tap] * (tap not in taps[:n]) for n, tap in enumerate(taps)]
        pairs = np.stack([np.stack(once[first::2], 1) for first in (0, 1)], -1)
        return np.ascontiguousarray(pairs[:, :, _woven_order(lanes)]).view(np.int32)[..., 0]


def _woven_order(lanes: int) -> list[int]:
    """The channels of two woven vectors: the lower halves of all pieces, then the upper ones."""
    return sorted(range(2 * lanes), key=lambda channel: channel & _PIECE // 2)


@dataclass
class PairedDepthwise(ByteDepthwise):
    def folder(self, kernel: Kernel, image: ByteImage, longest: int, sums: Pointer) -> Folder:
        cpu, last, (*taps, across, channels) = kernel.cpu, image.windows[-1], self.weights.shape
        lines, piece, count = math.prod(taps), piece_of(last), min(channels, 2 * cpu.lanes)
        heights = [3] if lines == 3 else [min(lines - y, 2) for y in range(0, lines, 2)]
        parts = [_Part(height, piece, last.stride, last.dilation) for height in heights]
        starts, words = self._packed_for(parts, cpu.lanes, count)
        cells = ceildiv((longest - 1) * last.stride + (across - 1) * last.dilation + 1, 4) * 4
        table = kernel.scratch("int64", lines * cells)
        locate = kernel.argument(_locate(cpu, len(image.windows)))
        source = image.arguments(kernel, image.start(kernel), channels)
        sizes = cells, channels, 2 * len(parts), across, piece, last.dilation
        pitch, total, bottom, end, step, dilation = map(kernel.argument, sizes)
        fresh = kernel.address(Buffer("int32", starts.size, starts))
        weights = kernel.address(Buffer("int32", sum(a.size for a in words), np.concatenate(words)))
        # All parts but those of the last lines are alike.
        functions = [
            kernel.argument(_fold(cpu, parts[n], image.data.dtype, count)) for n in (0, -1)
        ]
        lengths = [kernel.argument(words[n].size) for n in (0, -1)]

        def prepare(line: Value, first: Value, pixels: Value) -> None:
            kernel.call(locate, table, pitch, line, first, pixels, *source)

        def fold(pixels: Value, column: Value, lanes: int) -> None:
            done = kernel.variable(0)
            with kernel.loop(0, bottom, 2) as y, kernel.loop(0, end, step) as x:
                function, length = ((y + 2 < bottom).select(*each) for each in (functions, lengths))
                memory = sums, table + (y * pitch + x * dilation), weights + done.value, fresh
                kernel.call(function, *memory, pixels, column, lanes, total, pitch, x + y)
                done.value += length

        return Folder(prepare, fold)

    def _packed_for(self, parts: list[_Part], lanes: int, count: int) -> tuple[Array, list[Array]]:
        """The starts, and each part's words. A vector has `count` channels; the last overlaps."""
        *_, across, channels = self.weights.shape
        firsts = np.arange(0, channels, 2 * lanes).clip(max=channels - count)
        order = firsts[:, None] + np.arange(2 * lanes) % count
        weights = self.weights.reshape(-1, across, channels).astype(np.int16)[..., order]
        words = []
        for number, x in itertools.product(range(len(parts)), range(0, across, parts[0].taps)):
            words.append(parts[number].words(weights[2 * number :, x:], lanes).ravel())
            # The first part may set a channel twice, but the others must add to it only once.
            weights[:, :, -1, : -channels % count] = 0
        return self.starts[order].astype(np.int32), words


@cache
def _locate(cpu: Cpu, rank: int) -> Code:
    """Writes the addresses of the pixels that `count` results of a line read, from `first` on."""
    code = Lines(cpu, rank, "pointer", *("int64",) * 4)
    table, pitch, line, first, count = code.own
    last, fillers, lanes = code.last, code.fillers.as_integer(), code.vector(range(4))
    start, rounded = first * last.stride - last.before, (count - 1) // NEIGHBOURS * NEIGHBOURS
    cells = (rounded + (NEIGHBOURS - 1)) * last.stride + (last.kernel - 1) * last.dilation + 1
    offsets = (lanes + start) * last.pitch
    with code.taps(line) as (number, pixels, inside):
        size = inside.select(last.size, 0)
        with code.loop(0, cells, lanes.lanes) as cell:
            places = lanes + (start + cell)
            addresses = offsets + (pixels + cell * last.pitch).as_integer()
            found = ((places >= 0) & (places < size)).select(addresses, fillers)
            (Pointer(table, "int64") + (pitch * number + cell)).store(found)
    return code


def _widened(lines: list[Pointer], dtype: str, channel: Value, count: int, y: int, x: int) -> Value:
    """So many channels of a pixel, repeated to fill a vector."""
    code, lanes = channel.code, 2 * channel.code.cpu.lanes
    numbers = (code.pointer((lines[y] + x).load(), dtype) + channel).load(count).cast("int16")
    return numbers.shuffle([n % count for n in range(lanes)]) if count > 1 else numbers.splat(lanes)


@cache
def _fold(cpu: Cpu, part: _Part, dtype: str, count: int) -> Code:
    """Adds a part to the sums of a strip, or if it is the first to `starts`.

    A vector has `count` channels. The last may overlap, and then write before a row's start.
    """
    code, lanes, dot = Code(cpu, *("pointer",) * 4, *("int64",) * 6), cpu.lanes, pair_dot(cpu)
    sums, table, weights, starts = map(
        Pointer, code.parameters, ("int32", "int64", "int32", "int32")
    )
    pixels, column, columns, channels, pitch, is_later = code.parameters[4:]
    strip, order, pairs = strip_width(cpu), _woven_order(lanes), part.pairs
    halves, back = (order[:lanes], order[lanes:]), np.argsort(order).reshape(2, lanes).tolist()
    uses: dict[tuple[_Tap, ...], list[tuple[int, int]]] = {}
    for neighbour, (number, pair) in itertools.product(range(NEIGHBOURS), enumerate(pairs)):
        cells = tuple((y, neighbour * part.stride + x * part.dilation) for y, x in pair)
        uses.setdefault(cells, []).append((neighbour, number))

    with code.loop(column, column + columns, 2 * lanes) as vector:
        channel, own = vector.at_most(channels - count), weights + vector * len(pairs)
        target, adds = sums + (channel - column), is_later.differs(0)
        prior = Pointer(adds.select(target.address, (starts + vector).address), "int32")
        step = adds.select(strip, 0)
        with code.loop(0, pixels, NEIGHBOURS) as first:
            lines = [table + (line * pitch + first * part.stride) for line in range(part.lines)]

            widened = cache(partial(_widened, lines, dtype, channel, count))
            totals = [[code.constant(0, "int32", lanes)] * 2 for _ in range(NEIGHBOURS)]
            left = [len(pairs)] * NEIGHBOURS
            for cells in sorted(uses, key=lambda cells: cells[1][::-1]):
                a, b = (widened(*cell) for cell in cells)
                woven = [a.shuffle([n + o for n in h for o in (0, 2 * lanes)], b) for h in halves]
                for neighbour, number in uses[cells]:
                    both = totals[neighbour]
                    for half, words in enumerate(woven):
                        factors = (own + (2 * number + half) * lanes).load(lanes)
                        both[half] = dot.multiply_add(words, factors, both[half])
                    both[1] = pinned(both[1])
                    left[neighbour] -= 1
                    for half, picks in enumerate(back if left[neighbour] == 0 else ()):
                        before = (prior + ((first + neighbour) * step + half * lanes)).load(lanes)
                        place = target + first * strip + (neighbour * strip + half * lanes)
                        place.store(both[0].shuffle(picks, both[1]) + before)
    return code
