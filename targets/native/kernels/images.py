"""What convolutions and pools share: a channels-last image, and the windows that slide over it.

Nothing is copied to pad an image. A kernel asks for the address of a pixel, and for one outside
the image it is given the address of a row of fillers.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ops.windows import Window
from xrelay.dialects.rules import replace_dims
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.kernels.joins import join
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.transpose((0, *range(2, tensor.rank), 1))


def channels_first(tensor: Tensor) -> Tensor:
    return tensor.transpose((0, tensor.rank - 1, *range(1, tensor.rank - 1)))


def positions(data: Tensor, windows: Sequence[Window]) -> Shape:
    """The result's shape without its channels."""
    return data.shape[0], *(window.count for window in windows)


def reach(window: Window, count: Dim) -> Dim:
    """The cells from the first to the last that `count` neighbouring windows cover."""
    return (count - 1) * window.stride + (window.kernel - 1) * window.dilation + 1


def padded(plan: Plan, data: Tensor, axis: int, widths: tuple[Dim, Dim], filler: Any) -> Tensor:
    if widths == (0, 0):
        return data
    shapes = (replace_dims(data.shape, axis, width) for width in widths)
    before, after = (Tensor.full(shape, filler, data.dtype) for shape in shapes)
    return join(plan, [before, data, after], axis)


def covered(plan: Plan, data: Tensor, axis: int, window: Window, filler: Any) -> tuple[Tensor, Dim]:
    """The data with the padding that the windows reach, and where the first of them starts."""
    before = dims.maximum(window.before, 0)
    after = dims.maximum(reach(window, window.count) - window.before - window.size, 0)
    return padded(plan, data, axis, (before, after), filler), before - window.before


class Place(NamedTuple):
    """Where some of a pixel's coordinates lead, and whether they are all in the image."""

    start: Pointer
    inside: Value


@dataclass(frozen=True)
class Image:
    """`data` is a view of [batch, *spatial axes, channels] whose channels are contiguous."""

    data: Tensor
    windows: Sequence[Window]
    fillers: Buffer

    @staticmethod
    def of(plan: Plan, data: Tensor, windows: Sequence[Window], filler: Any = 0) -> "Image":
        channels = data.shape[-1]
        if isinstance(channels, int):
            fillers = Buffer(data.dtype, channels, np.full(channels, filler, data.dtype))
        else:
            fillers = plan.dense(Tensor.full((channels,), filler, data.dtype)).load.buffer
        return Image(plan.with_unit_stride(data), windows, fillers)

    def origin(self, kernel: Kernel, batch: Int) -> Place:
        return Place(kernel.element(self.data.load, [batch]), kernel.constant(True, "bool"))

    def moved(self, kernel: Kernel, place: Place, axis: int, at: Int) -> Place:
        """Add a coordinate along a spatial axis, which counts from the start of the padding."""
        window = self.windows[axis]
        (cell,) = kernel.unify(at - kernel.size(window.before))
        inside = (cell >= 0) & (cell < kernel.size(window.size))
        start = place.start + cell * kernel.size(self.data.strides[axis + 1])
        return Place(start, place.inside & inside)

    def address(self, kernel: Kernel, place: Place) -> Value:
        """Of the pixel's channels or of the fillers, as an int64."""
        chosen = place.inside.select(place.start.address, kernel.address(self.fillers).address)
        return kernel.assign("int64", 1, f"ptrtoint {chosen} to i64")

    @contextmanager
    def taps(self, kernel: Kernel, position: Sequence[Int]) -> Iterator[tuple[Int, Place]]:
        """Loop over the window at a result's position, along the axes that the position has."""
        place, number = self.origin(kernel, position[0]), 0
        with ExitStack() as loops:
            for axis, (at, window) in enumerate(zip(position[1:], self.windows)):
                tap = loops.enter_context(kernel.loop(0, window.kernel))
                place = self.moved(kernel, place, axis, tap * window.dilation + at * window.stride)
                number = tap + number * window.kernel
            yield number, place
