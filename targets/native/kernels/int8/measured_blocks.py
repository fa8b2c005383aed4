"""A block for processors whose products of bytes saturate."""

from functools import cached_property

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernels.int8 import measuring
from xrelay.targets.native.kernels.int8.blocks import Block, Call
from xrelay.targets.native.kernels.int8.lines import ByteImage
from xrelay.targets.native.kernels.int8.panels import RUN_BYTES, WORD, Tile
from xrelay.targets.native.kernels.int8.short_sums import multiply_measured
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import byte_dot
from xrelay.targets.native.llvm.values import Int, Pointer, Value


def repays_measuring(cpu: Cpu, image: ByteImage, values: Array) -> bool:
    has_pairs_only = byte_dot(cpu, 0) != byte_dot(cpu, 128)
    return has_pairs_only and _rarity(cpu, image, values) > 0


def _rarity(cpu: Cpu, image: ByteImage, values: Array) -> int:
    _, depth, outputs = values.shape
    return measuring.rarity(cpu, depth, outputs, not image.may_be_small)


class MeasuredBlock(Block):
    """It subtracts the zero point itself, and sums in 16 bits if what is left is small enough."""

    multiple, fixed_rows, fixed_vectors = RUN_BYTES, measuring.ROWS, measuring.VECTORS
    zero: Value
    """The zero point, as the bytes are read."""

    @property
    def is_signed(self) -> bool:
        return not self.image.may_be_small

    @cached_property
    def offset(self) -> int:
        values = self.weights.values
        return max(int(values.max()), -int(values.min()), 1) if self.is_signed else 0

    def _clear(self) -> None:
        """Stale bytes that fill up a row would look large."""
        if self.weights.values.shape[1] < self.depth:
            with self.kernel.loop(1, self.rows.value + 1) as row:
                end = self.bytes + (row * self.stride - self.multiple)
                end.store(self.zero.cast("uint8").splat(self.multiple))

    def _prepare(self, rows: Pointer, flip: Int) -> None:
        kernel, values, runs = self.kernel, self.weights.values, self.depth // self.multiple
        depth, is_signed, size = self.depth, self.is_signed, measuring.LEVELS * runs * 2

        def pack(flat: Array) -> None:
            flat[:] = measuring.limits(values, depth, is_signed).ravel()

        limits = self._packed(values, "int16", len(values) * size, pack)
        limits += self.group * kernel.argument(size)
        self.strays = self._room(runs * measuring.STRAY * WORD)
        measure = kernel.argument(measuring.measure(kernel.cpu, is_signed))
        rarity = kernel.argument(_rarity(kernel.cpu, self.image, values))
        sizes = self.rows.value, kernel.argument(runs), rarity, flip, self.zero, self._raised
        memory = rows, limits, self.rearranged, self.strays, self.split_panel
        self.is_short = kernel.call(measure, *sizes, *memory).differs(0)
        with kernel.when(~self.is_short):
            self._split(rows, flip, self.zero)

    def _call(self, tile: Tile) -> Call:
        function = self.kernel.argument(multiply_measured(tile, self.is_signed))
        short = function, self.rearranged.address, self.strays.address
        return Call(*map(self.is_short.select, short, super()._call(tile)))
