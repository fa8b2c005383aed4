"""A block of a product: some rows of bytes in a thread's memory, and the ways to multiply them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.kernels.int8 import short_sums
from xrelay.targets.native.kernels.int8.lines import ByteImage, copy_rows
from xrelay.targets.native.kernels.int8.panels import WORD, Tile, multiply, split_rows
from xrelay.targets.native.kernels.int8.strips import strip_width
from xrelay.targets.native.kernels.strided_loops import ceildiv
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import Dot, byte_dot
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan

_SUMS_BYTES = 12 << 10
"""Those of a block's strip, which stay in the level 1 cache."""


class ByteWeights(NamedTuple):
    values: Array
    """The int8 of [groups, depth, outputs]."""
    excess: Array
    """What is to be added to all the values of each output."""
    starts: Array
    """What the sum of each output starts from."""


class _Call(NamedTuple):
    """A `Multiplier`, and those of its arguments that depend on which it is."""

    function: Value
    left: Value
    extra: Value


class Block:
    """Rows of one group's windows, and their `sums` for one strip."""

    multiple = WORD
    """Rows are filled up to a multiple of so many bytes, which meet weights of 0."""

    def __init__(
        self,
        plan: Plan,
        kernel: Kernel,
        image: ByteImage,
        dot: Dot,
        weights: ByteWeights,
        group: Value,
    ) -> None:
        self.plan, self.kernel, self.image = plan, kernel, image
        self.weights, self.group = weights, group
        cpu, (groups, depth, self.outputs) = plan.cpu, weights.values.shape
        self.depth, self.tile = ceildiv(depth, self.multiple) * self.multiple, self._tile(cpu, dot)
        self.is_flat = image.is_flat and groups == 1 and depth == self.depth
        self.splits, width = dot.terms != WORD, strip_width(cpu)
        self.tile_rows = self._tile_rows()
        fitting = min(_SUMS_BYTES // (width * WORD), cpu.level2_bytes // 2 // depth)
        self.tiles = max(fitting // self.tile_rows, 2)
        """So many are best, and there is room for twice as many."""
        self.stride, self.rows = kernel.argument(self.depth), kernel.variable(0)
        self._steps = kernel.argument(ceildiv(depth, WORD))
        self.offset = self._raise_by()
        self._offset = kernel.argument(self.offset)
        self.sums = self._room(width * WORD).view("int32")
        self.bytes = self._room(self.depth)
        self.rearranged = self._room(2 * self.splits * self.depth)
        self.split_panel = kernel.scratch("int16", self.splits * self.depth * self.tile.width)

    def _tile(self, cpu: Cpu, dot: Dot) -> Tile:
        return Tile.widest(cpu, dot)

    def _tile_rows(self) -> int:
        return next(self.tile.across(self.outputs))[1].rows

    def _raise_by(self) -> int:
        """What is added to the panels' bytes."""
        return 0

    def _room(self, row_bytes: int) -> Pointer:
        size = 2 * self.tiles * self.tile_rows * row_bytes + strip_width(self.plan.cpu)
        return self.kernel.scratch("uint8", size)

    def gather(self, top: Value, bottom: Value) -> None:
        kernel, image, cpu = self.kernel, self.image, self.plan.cpu
        depth = self.weights.values.shape[1]
        self.rows.value = bottom - top
        if self.is_flat:
            self._prepare(
                image.start(kernel) + top * self.stride, kernel.argument(abs(image.shift))
            )
        else:
            channels = depth // math.prod(window.kernel for window in image.windows)
            start = image.start(kernel) + self.group * kernel.argument(channels)
            self._clear()
            image.gather(kernel, start, channels, self.bytes, self.stride, top, bottom)
            self._prepare(self.bytes, 0)
        if self.weights.excess.any():
            self.row_sums = self._room(strip_width(cpu) * WORD).view("int32")
            ones = self._panels(np.ones((1, depth, 1), np.int8), np.zeros((1, 1), np.int32))
            self._run(self._call(Tile(cpu, self.tile.dot, 1)), ones, self.row_sums)

    def multiply(self, column: Value, count: int) -> None:
        """Fill `sums` for so many columns."""
        kernel, (values, excess, starts) = self.kernel, self.weights
        lanes, width = kernel.cpu.lanes, strip_width(kernel.cpu)
        column += self.group * kernel.argument(ceildiv(self.outputs, lanes) * lanes)
        panels = self._panels(values, starts)
        for start, tile in self.tile.across(count):
            panel = panels + (column + start) * ((self.stride >> 2) + 1)
            self._run(self._call(tile), panel, self.sums + start)
        if excess.any():
            excess = np.pad(excess, ((0, 0), (0, -self.outputs % lanes))).ravel()
            factors = (kernel.address(Buffer("int32", excess.size, excess)) + column).load(count)
            with kernel.loop(0, self.rows.value * width, width) as at:
                place = self.sums + at
                place.store(place.load(count) + factors * (self.row_sums + at).load())

    def _clear(self) -> None:
        """Before the windows are copied to `bytes`."""

    def _prepare(self, rows: Pointer, flip: Int) -> None:
        """Make the left operand, from rows whose bytes have some bits to flip."""
        if self.is_flat:
            copier = self.kernel.argument(copy_rows(self.plan.cpu))
            self.kernel.call(copier, self.bytes, 0, rows, 0, 1, self.rows.value * self.stride, flip)
        if self.splits:
            self._split(self.bytes, 0, 0)

    def _split(self, rows: Pointer, flip: Int, zero: Int) -> None:
        function = self.kernel.argument(split_rows(self.plan.cpu))
        self.kernel.call(function, self.rearranged, rows, self.rows.value * self.stride, flip, zero)

    def _call(self, tile: Tile) -> _Call:
        left, extra = (self.rearranged, self.split_panel) if self.splits else (self.bytes,) * 2
        return _Call(self.kernel.argument(multiply(tile, self.splits)), left.address, extra.address)

    def _run(self, call: _Call, panel: Pointer, sums: Pointer) -> None:
        function, left, extra = call
        sizes = self.stride >> 2, self._offset
        self.kernel.call(function, self.rows.value, self._steps, left, panel, sums, extra, *sizes)

    def _panels(self, values: Array, starts: Array) -> Pointer:
        (groups, _, columns), tile, depth = values.shape, self.tile, self.depth
        size = groups * ceildiv(columns, tile.cpu.lanes) * tile.cpu.lanes * (depth // WORD + 1)
        pack = partial(tile.pack, starts=starts, weights=values, depth=depth, offset=self.offset)
        return self._packed(values, "int32", size, pack)

    def _packed(
        self, values: Array, dtype: str, size: int, pack: Callable[[Array], None]
    ) -> Pointer:
        return self.kernel.address(self.plan.packed((id(values), dtype), dtype, size, pack))


def _rarity(cpu: Cpu, image: ByteImage, values: Array) -> int:
    _, depth, outputs = values.shape
    return short_sums.rarity(cpu, depth, outputs, not image.may_be_small)


class MeasuredBlock(Block):
    """It subtracts the zero point itself, and sums in 16 bits if what is left is small enough."""

    multiple = short_sums.RUN_BYTES
    zero: Value
    """The zero point, as the bytes are read."""

    @staticmethod
    def suits(cpu: Cpu, image: ByteImage, values: Array) -> bool:
        has_pairs_only = byte_dot(cpu, 0) != byte_dot(cpu, 128)
        return has_pairs_only and _rarity(cpu, image, values) > 0

    def _tile(self, cpu: Cpu, dot: Dot) -> Tile:
        return Tile(cpu, dot, short_sums.VECTORS)

    def _tile_rows(self) -> int:
        return short_sums.ROWS

    def _raise_by(self) -> int:
        values = self.weights.values
        return max(int(values.max()), -int(values.min()), 1) if self.is_signed else 0

    @property
    def is_signed(self) -> bool:
        return not self.image.may_be_small

    def _clear(self) -> None:
        """Stale bytes that fill up a row would look large."""
        if self.weights.values.shape[1] < self.depth:
            with self.kernel.loop(1, self.rows.value + 1) as row:
                end = self.bytes + (row * self.stride - self.multiple)
                end.store(self.zero.cast("uint8").splat(self.multiple))

    def _prepare(self, rows: Pointer, flip: Int) -> None:
        kernel, values, depth, is_signed = (
            self.kernel,
            self.weights.values,
            self.depth,
            self.is_signed,
        )
        runs = depth // self.multiple

        def pack(flat: Array) -> None:
            flat[:] = short_sums.limits(values, depth, is_signed).ravel()

        size = short_sums.LEVELS * runs * 2
        limits = self._packed(values, "int16", len(values) * size, pack)
        limits += self.group * kernel.argument(size)
        self.strays = self._room(runs * short_sums.STRAY * WORD)
        memory = rows, limits, self.rearranged, self.strays, self.split_panel
        rarity = _rarity(kernel.cpu, self.image, values)
        measure = kernel.argument(short_sums.measure(kernel.cpu, is_signed))
        sizes = (
            self.rows.value,
            self.stride >> 4,
            kernel.argument(rarity),
            flip,
            self.zero,
            self._offset,
        )
        self.is_short = kernel.call(measure, *sizes, *memory).differs(0)
        with kernel.when(~self.is_short):
            self._split(rows, flip, self.zero)

    def _call(self, tile: Tile) -> _Call:
        function = self.kernel.argument(short_sums.multiply_measured(tile, self.is_signed))
        short = function, self.rearranged.address, self.strays.address
        return _Call(*map(self.is_short.select, short, super()._call(tile)))
