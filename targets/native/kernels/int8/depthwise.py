"""Depthwise convolutions of bytes, with the processor's dot product of bytes.

For a piece of a line of the result, the lines that it reads are first woven together in fours, so
that a word holds one channel of four pixels above one another. One instruction then sums a column
of the window.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernel import AnyShapeKernel, Kernel
from xrelay.targets.native.kernels.int8.lines import ByteImage, Lines, covering
from xrelay.targets.native.kernels.int8.panels import WORD, as_words, pinned
from xrelay.targets.native.kernels.int8.strips import StripEpilogue, each_strip, strip_width
from xrelay.targets.native.kernels.tasks import Share, ceildiv
from xrelay.targets.native.kernels.windows.images import Sliding, piece_of, shared_cells
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import Dot
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.shuffles import joined
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Assignment

NEIGHBOURS = 7
"""So many pixels are summed together, so that they share the loads of weights and words."""
_MOST_PIXELS = 56
_PIECE = 16
_WORDS = 4096
"""So many words are woven at a time, and stay in the level 1 cache."""


class Folder(NamedTuple):
    """Emits the code that sums the windows of some pixels of a line."""

    prepare: Callable[[Value, Value, Value], None]
    """Takes the line, the first pixel and their count."""
    fold: Callable[[Value, Value, int], None]
    """Takes that count, and the first column and the width of a strip."""


@dataclass
class ByteDepthwise(Sliding):
    """`starts` plus the windows times `weights` of [*taps, channels], which fit the `dot`."""

    image: ByteImage
    dot: Dot
    weights: Array
    starts: Array
    shape: Shape
    dtype: str = "int32"

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        image, cpu = replace(self.image, data=plan.dense(self.image.data)), plan.cpu
        epilogue = StripEpilogue(plan, work, result)
        (*outer, width, _), (*_, across, channels) = self.shape, self.weights.shape
        fitting = min(_WORDS // (self._planes * channels * image.windows[-1].stride), _MOST_PIXELS)
        longest, strip = max(fitting // NEIGHBOURS, 1) * NEIGHBOURS, strip_width(cpu)

        kernel = AnyShapeKernel(cpu)
        sums = kernel.scratch("int32", (1 + longest) * strip) + strip
        prepare, fold = self.folder(kernel, image, longest, sums)
        most, strips = map(kernel.argument, (longest, ceildiv(channels, strip)))
        cost = channels * self._planes * across // 2 + channels
        share = Share(plan, kernel, tuple(outer), width, cost)
        with share.groups(1) as (line, _, span), kernel.loop(*span, most) as first:
            count = (span[1] - first).at_most(most)
            prepare(line, first, count)
            pixel = line * kernel.argument(width) + first
            for column, lanes in each_strip(kernel, channels, 0, strips):
                fold(count, column, lanes)
                epilogue.apply_to_strip(kernel, pixel, count, column, lanes, (sums, strip))
        flops = 2 * self.weights.size * dims.product(self.shape[:-1])
        plan.launch(kernel, share.tasks, "depthwise", flops)

    @property
    def _planes(self) -> int:
        return ceildiv(math.prod(self.weights.shape[:-2]), WORD)

    def folder(self, kernel: Kernel, image: ByteImage, longest: int, sums: Pointer) -> Folder:
        """For up to so many pixels, whose `sums` are one strip wide."""
        cpu, last, (*_, across, channels) = kernel.cpu, image.windows[-1], self.weights.shape
        cells = (longest - 1) * last.stride + (across - 1) * last.dilation + 1
        plane = (ceildiv(cells * channels, strip_width(cpu)) + 1) * strip_width(cpu)
        words = kernel.scratch("int32", self._planes * plane)
        table = kernel.scratch("int64", self._planes * WORD)
        weave = kernel.argument(_weave(cpu, len(image.windows)))
        function = kernel.argument(_fold(cpu, self.dot, piece_of(last), last.stride, last.dilation))
        *sizes, taps = map(kernel.argument, (channels, self._planes, plane, across))
        height = kernel.argument(1 + self._planes * across)
        weights = kernel.address(self._packed(cpu.lanes))
        source = image.arguments(kernel, image.start(kernel), cells * channels)

        def prepare(line: Value, first: Value, count: Value) -> None:
            kernel.call(weave, words, table, line, first, count, *sizes, *source)

        def fold(count: Value, column: Value, lanes: int) -> None:
            own = sums, words + column, weights + column * height
            kernel.call(function, *own, count, lanes, *sizes, taps)

        return Folder(prepare, fold)

    def _packed(self, lanes: int) -> Buffer:
        """For each vector of channels: its starts, and its words by plane and tap."""
        *_, across, channels = self.weights.shape
        words = as_words(self.weights.reshape(-1, across * channels), self._planes * WORD)
        rows = np.vstack(
            [self.starts, np.ascontiguousarray(words).view(np.int32).reshape(-1, channels)]
        )
        rows = np.pad(rows, ((0, 0), (0, -channels % lanes)))
        vectors = np.ascontiguousarray(rows.reshape(len(rows), -1, lanes).swapaxes(0, 1))
        return Buffer("int32", vectors.size, vectors)


def _woven(lines: list[Value]) -> Value:
    """The words of four vectors of bytes."""
    count = lines[0].lanes
    if count == 1:
        return lines[0].code.pack(lines).bitcast("int32")
    # x86 weaves fast only within pieces of 16 bytes, so each is first given what it will end with.
    pieces = count // _PIECE
    order = [quarter * pieces + piece for piece in range(pieces) for quarter in range(WORD)]
    lines = [pinned(each.bitcast("int32").shuffle(order)).bitcast("uint8") for each in lines]

    def interleaved(a: Value, b: Value, dtype: str) -> list[Value]:
        """The lower halves of each piece, and the upper ones."""
        half = _PIECE * 4 // BITS[a.dtype]
        lower = [at + n for at in range(a.lanes) if not at & half for n in (0, a.lanes)]
        orders = lower, [at + half for at in lower]
        return [pinned(a.shuffle(order, b)).bitcast(dtype) for order in orders]

    low, high = (interleaved(a, b, "int16") for a, b in (lines[:2], lines[2:]))
    return joined([each for a, b in zip(low, high) for each in interleaved(a, b, "int32")])


@cache
def _weave(cpu: Cpu, rank: int) -> Code:
    """Writes the words for `count` pixels of a line of the result, from `first` on."""
    code = Lines(cpu, rank, "pointer", "pointer", *("int64",) * 6)
    words, addresses, line, first, count, pitch, planes, plane = code.own
    last, table, lanes = code.last, Pointer(addresses, "int64"), cpu.lanes
    start = first * last.stride - last.before
    stop = start + (count - 1) * last.stride + (last.kernel - 1) * last.dilation + 1
    low = start.at_least(0).at_most(stop)
    high = stop.at_most(last.size).at_least(low)
    before, size, total = (low - start) * pitch, (high - low) * pitch, (stop - start) * pitch
    (table + (planes - 1) * WORD).store(code.fillers.as_integer().splat(WORD))
    with code.taps(line) as (number, pixels, inside):
        address = (pixels + low * pitch).as_integer()
        (table + number).store(inside.select(address, code.fillers.as_integer()))
    flip = code.flip.cast("uint8")
    padding = (code.fillers.load() ^ flip).splat(WORD * lanes).bitcast("int32")
    with code.loop(0, planes) as index:
        target = Pointer(words, "int32") + index * plane
        lines = [code.pointer((table + (index * WORD + n)).load(), "uint8") for n in range(WORD)]
        with code.loop(0, before, lanes) as at:
            (target + at).store(padding)
        for step in covering(code, size, (WORD * lanes, 1)):
            bits = flip.splat(step)
            with code.loop(0, size, step) as following:
                at = following.at_most(size - step)
                (target + (before + at)).store(_woven([(n + at).load(step) ^ bits for n in lines]))
        with code.loop(before + size, total, lanes) as at:
            (target + at).store(padding)
    return code


@cache
def _fold(cpu: Cpu, dot: Dot, piece: int, stride: int, dilation: int) -> Code:
    """Sums the windows of `count` pixels, for the channels of a strip.

    The taps along a line are taken a `piece` at a time.
    """
    code = Code(cpu, *("pointer",) * 3, *("int64",) * 6)
    sums, words, weights = (Pointer(each, "int32") for each in code.parameters[:3])
    count, channels, pitch, planes, plane, across = code.parameters[3:]
    lanes, strip = cpu.lanes, strip_width(cpu)
    with code.loop(0, channels, lanes) as channel, code.loop(0, count, NEIGHBOURS) as first:
        own = weights + channel * (planes * across + 1)
        totals = [code.variable(own.load(lanes)) for _ in range(NEIGHBOURS)]
        with code.loop(0, planes) as index, code.loop(0, across, piece) as start:
            row = own + (index * across + start + 1) * lanes
            factors = [(row + number * lanes).load(lanes) for number in range(piece)]
            cells = words + (index * plane + (first * stride + start * dilation) * pitch + channel)
            for cell, meeting in shared_cells(NEIGHBOURS, piece, stride, dilation).items():
                values = (cells + cell * pitch).load(lanes)
                for neighbour, tap in meeting:
                    total = totals[neighbour]
                    total.value = pinned(dot.multiply_add(values, factors[tap], total.value))
        for neighbour, total in enumerate(totals):
            (sums + ((first + neighbour) * strip + channel)).store(total.value)
    return code
