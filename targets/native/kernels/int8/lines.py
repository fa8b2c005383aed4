"""Reading the windows of a channels-last image of bytes, a line of pixels at a time.

All sizes are parameters, so that the layers of a network share these functions.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.kernels.windows.images import is_pointwise
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.tensors import Tensor


class Axis(NamedTuple):
    """A `Window` in generated code."""

    size: Value
    kernel: Value
    stride: Value
    dilation: Value
    before: Value
    places: Value
    pitch: Value
    """The bytes from one cell to the next."""


@dataclass(frozen=True)
class ByteImage:
    """Bytes of [batch, *spatial axes, channels], to be read as `dtype`.

    Between int8 and uint8 the top bit is flipped, which moves every number by `shift`.
    """

    data: Tensor
    windows: Sequence[Window]
    zero: int | None
    """The zero point, if it is known. The image is padded with it."""
    dtype: str

    @property
    def shift(self) -> int:
        return int(np.iinfo(self.dtype).min) - int(np.iinfo(self.data.dtype).min)

    @property
    def filler(self) -> int:
        return self.zero or 0

    @property
    def may_be_small(self) -> bool:
        """Whether zero is read as the byte 0, as after a ReLU."""
        return self.zero == -self.shift

    @property
    def is_flat(self) -> bool:
        """Whether the windows, one after the other, are the data's own memory."""
        return self.data.is_dense and is_pointwise(self.windows)

    def start(self, kernel: Kernel) -> Pointer:
        return kernel.element(self.data.load, ())

    def arguments(self, kernel: Kernel, start: Pointer, longest: int) -> list[Int | Pointer]:
        """What `Lines` takes, to read runs of at most `longest` bytes."""
        data, dtype = self.data, self.data.dtype
        fillers = Buffer(dtype, longest, np.full(longest, self.filler, dtype))
        sizes = [abs(self.shift), data.strides[0]]
        for w, pitch in zip(self.windows, data.strides[1:]):
            sizes += w.size, w.kernel, w.stride, w.dilation, w.before, w.count, pitch
        return [start, kernel.address(fillers), *map(kernel.argument, sizes)]

    def gather(self, kernel: Kernel, start: Pointer, channels: int, *rows: Pointer | Value) -> None:
        """Copy windows of so many channels. `rows` are the matrix, its stride, top and bottom."""
        last, cpu = self.windows[-1], kernel.cpu
        together = last.kernel if (last.dilation, self.data.strides[-2]) == (1, channels) else 1
        function, copier, *sizes = map(
            kernel.argument,
            (gather_windows(cpu, len(self.windows)), copy_rows(cpu), channels, together),
        )
        source = self.arguments(kernel, start, together * channels)
        kernel.call(function, copier, *rows, *sizes, *source)


class Lines(Code):
    """A function that takes its `own` parameters, and then those of an image."""

    def __init__(self, cpu: Cpu, rank: int, *own: str) -> None:
        count = len(Axis._fields)
        super().__init__(cpu, *own, "pointer", "pointer", *("int64",) * (2 + rank * count))
        self.own = self.parameters[: len(own)]
        start, fillers, self.flip, self._batch_pitch, *sizes = self.parameters[len(own) :]
        self._start, self.fillers = Pointer(start, "uint8"), Pointer(fillers, "uint8")
        *self.outer, self.last = (Axis(*sizes[a * count :][:count]) for a in range(rank))

    @contextmanager
    def taps(self, line: Value) -> Iterator[tuple[Int, Pointer, Value]]:
        """A loop over the lines of the image that a line of the result reads.

        Gives the number of each, its first pixel, and whether it is inside the image.
        """
        position = []
        for axis in self.outer[::-1]:
            position.insert(0, line % axis.places)
            line //= axis.places
        start, inside = self._start + line * self._batch_pitch, self.constant(True, "bool")
        number: Int = 0
        with ExitStack() as loops:
            for axis, at in zip(self.outer, position):
                tap = loops.enter_context(self.loop(0, axis.kernel))
                cell = at * axis.stride + tap * axis.dilation - axis.before
                inside &= (cell >= 0) & (cell < axis.size)
                start, number = start + cell * axis.pitch, tap + number * axis.kernel
            yield number, start, inside


def covering(code: Code, count: Value, sizes: Sequence[int]) -> Iterator[int]:
    """Yields each of the falling sizes, for when it is the largest that `count` holds."""
    for larger, size in zip((0, *sizes), sizes):
        with code.when((count >= size) & (count < larger) if larger else count >= size):
            yield size


@cache
def copy_rows(cpu: Cpu) -> Code:
    """Copies runs of bytes, and flips some bits of each. The last move of a run overlaps."""
    code = Code(cpu, "pointer", "int64", "pointer", *("int64",) * 4)
    target, target_stride, source, source_stride, rows, count, flip = code.parameters
    sizes = [4 * cpu.lanes >> halvings for halvings in range((4 * cpu.lanes).bit_length())]
    for size in covering(code, count, sizes):
        bits = flip.cast("uint8").splat(size)
        with code.loop(0, rows) as row:
            start = Pointer(source, "uint8") + row * source_stride
            place = Pointer(target, "uint8") + row * target_stride
            with code.loop(0, count - size, size) if size == sizes[0] else nullcontext(0) as at:
                (place + at).store((start + at).load(size) ^ bits)
            (place + (count - size)).store((start + (count - size)).load(size) ^ bits)
    return code


@cache
def gather_windows(cpu: Cpu, rank: int) -> Code:
    """Writes the window of each pixel from `top` to `bottom` as one row of a matrix.

    `together` neighbouring taps lie next to each other in memory, and are copied as one run.
    """
    code = Lines(cpu, rank, "int64", "pointer", *("int64",) * 5)
    copier, matrix, stride, top, bottom, channels, together = code.own
    last, run = code.last, channels * together

    def copy(target: Pointer, source: Pointer, step: Int, rows: Int, count: Value) -> None:
        with code.when(rows > 0):
            code.call(copier, target, stride, source, step, rows, count, code.flip)

    with code.loop(top // last.places, (bottom - 1) // last.places + 1) as line:
        origin = line * last.places
        left, right = (top - origin).at_least(0), (bottom - origin).at_most(last.places)
        with code.loop(0, last.kernel, together) as tap:
            reach = tap * last.dilation - last.before
            # The run is wholly inside a line for the pixels from `first` to `beyond`.
            first, beyond = (
                ((edge - reach + last.stride - 1) // last.stride).at_least(left).at_most(right)
                for edge in (0, last.size - together + 1)
            )
            with code.taps(line) as (number, pixels, inside):
                column = (tap + number * last.kernel) * channels
                rows = Pointer(matrix, "uint8") + ((origin - top) * stride + column)
                end = inside.select(beyond.at_least(first), first)
                source = pixels + (first * last.stride + reach) * last.pitch
                copy(rows + first * stride, source, last.stride * last.pitch, end - first, run)
                with code.loop(0, 2) as side:
                    start = side.equals(0).select(left, end)
                    stop = side.equals(0).select(first, right)
                    copy(rows + start * stride, code.fillers, 0, stop - start, run)
                    with code.when(inside & (together > 1)), code.loop(start, stop) as x:
                        cell = x * last.stride + reach
                        low, high = cell.at_least(0), (cell + together).at_most(last.size)
                        place = rows + (x * stride + (low - cell) * channels)
                        copy(place, pixels + low * last.pitch, 0, 1, (high - low) * channels)
    return code
