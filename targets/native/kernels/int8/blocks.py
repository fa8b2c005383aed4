"""A block of a product: some rows of bytes in a thread's memory, and the ways to multiply them."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.kernels.int8.lines import ByteImage, copy_rows
from xrelay.targets.native.kernels.int8.panels import WORD, Tile, multiply, split_rows
from xrelay.targets.native.kernels.int8.strips import strip_width
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.dots import Dot
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan

_SUMS_BYTES = 12 << 10
"""The bytes of the sums of a block's strip, which stay in the level 1 cache."""


class ByteWeights(NamedTuple):
    values: Array
    """The int8 of [groups, depth, outputs]."""
    excess: Array
    """What is to be added to all the values of each output."""
    starts: Array
    """What the sum of each output starts from."""


class Call(NamedTuple):
    """A `Multiplier`, and those of its arguments that depend on which it is."""

    function: Value
    left: Value
    extra: Value


class Block:
    """Rows of one group's windows, and their `sums` for one strip."""

    multiple = WORD
    """Rows are filled up to a multiple of so many bytes, which meet weights of 0."""
    fixed_rows = fixed_vectors = 0
    """The size of a tile. With 0, the number of registers decides."""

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
        self.depth = ceildiv(depth, self.multiple) * self.multiple
        self.tile = Tile(cpu, dot, self.fixed_vectors or Tile.widest(cpu, dot).vectors)
        self.is_flat = image.is_flat and groups == 1 and depth == self.depth
        self.splits, width = dot.terms != WORD, strip_width(cpu)
        self.tile_rows = self.fixed_rows or next(self.tile.across(self.outputs))[1].rows
        fitting = min(_SUMS_BYTES // (width * WORD), cpu.level2_bytes // 2 // depth)
        self.tiles = max(fitting // self.tile_rows, 2)
        """The best number of tiles in a block; there is room for twice as many."""
        self.stride, self.rows = kernel.argument(self.depth), kernel.variable(0)
        self._steps, self._raised = map(kernel.argument, (ceildiv(depth, WORD), self.offset))
        self.sums = self._room(width * WORD).view("int32")
        self.bytes = self._room(self.depth)
        self.rearranged = self._room(2 * self.splits * self.depth)
        self.split_panel = kernel.scratch("int16", self.splits * self.depth * self.tile.width)

    @cached_property
    def offset(self) -> int:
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
            flip = kernel.argument(abs(image.shift))
            self._prepare(image.start(kernel) + top * self.stride, flip)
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
        """A subclass may prepare `bytes` before the windows are copied there."""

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

    def _call(self, tile: Tile) -> Call:
        left, extra = (self.rearranged, self.split_panel) if self.splits else (self.bytes,) * 2
        function = self.kernel.argument(multiply(tile, self.splits, self.offset > 0))
        return Call(function, left.address, extra.address)

    def _run(self, call: Call, panel: Pointer, sums: Pointer) -> None:
        function, left, extra = call
        sizes = self.stride >> 2, self._raised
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
