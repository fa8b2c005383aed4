"""What convolutions and pools share: a channels-last image, and the windows that slide over it.

Nothing is copied to pad an image. A kernel asks for the address of a pixel, and for one outside
the image it is given the address of a row of fillers.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.concatenation import join
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor, typical

_LONGEST_PIECE = 9
_FAR = 16


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.transpose((0, *range(2, tensor.rank), 1))


def channels_first(tensor: Tensor) -> Tensor:
    return tensor.transpose((0, tensor.rank - 1, *range(1, tensor.rank - 1)))


def positions(data: Tensor, windows: Sequence[Window]) -> Shape:
    """The result's shape without its channels."""
    return data.shape[0], *(window.count for window in windows)


def assumed_images(batch: Dim) -> int:
    """In the choice of a kernel, an unknown batch counts as one image."""
    return batch if isinstance(batch, int) else 1


def is_pointwise(windows: Sequence[Window]) -> bool:
    return all((w.kernel, w.stride, w.before, w.count) == (1, 1, 0, w.size) for w in windows)


@lru_cache(maxsize=256)
def _padding(window: Window) -> tuple[Dim, Dim]:
    """How far the windows reach before the data, and after it."""
    return dims.maximum(window.before, 0), dims.maximum(window.overhang, 0)


def cells_inside(window: Window) -> list[int] | None:
    """For each tap, at how many positions it meets the data. None if a size is not known."""
    sizes: Any = window.size, window.before, window.count
    if not dims.is_static(sizes):
        return None
    size, before, count = sizes
    starts = (tap * window.dilation - before for tap in range(window.kernel))
    ends = ((-(at // window.stride), -((at - size) // window.stride)) for at in starts)
    return [max(min(end, count) - max(first, 0), 0) for first, end in ends]


def share_inside(window: Window) -> float:
    """Roughly the part of a dilated window's taps that are not in the padding."""
    inside = cells_inside(window)
    if inside is None or window.dilation == 1:
        return 1
    return sum(inside) / (window.kernel * typical(window.count))


def _is_below(cell: Value, size: Int) -> Value:
    """Whether `0 <= cell < size`."""
    return cell.cast("uint64") < cell.code.unify(size)[0].cast("uint64")


def row_at(
    kernel: Kernel,
    data: Tensor,
    windows: Sequence[Window],
    position: Sequence[Int],
    taps: Sequence[Int],
    channel: Int,
) -> tuple[Pointer, Value]:
    """The row of the data that the outer `taps` meet, and its cells: none if it is padding."""
    cells, size = [], kernel.argument(windows[-1].size)
    for at, tap, window in zip(kernel.unify(*position)[1:], taps, windows):
        cells.append(at * window.stride + tap * window.dilation - kernel.size(window.before))
        size = _is_below(cells[-1], kernel.size(window.size)).select(size, 0)
    return kernel.element(data.load, [position[0], *cells, 0, channel]), size


def lanes_inside(first: Value, size: Value, lanes: int) -> Value:
    """The mask of the cells from `first` on that are in a row of this size."""
    before, inside = ((edge - first).at_least(0).at_most(lanes) for edge in (0, size))
    return first.code.first_lanes(inside, lanes) & ~first.code.first_lanes(before, lanes)


def padded(plan: Plan, data: Tensor, axis: int, widths: tuple[Dim, Dim], filler: float) -> Tensor:
    if widths == (0, 0):
        return data
    shapes = (replace_dims(data.shape, axis, width) for width in widths)
    before, after = (Tensor.full(shape, filler, data.dtype) for shape in shapes)
    return join(plan, [before, data, after], axis)


def covered(
    plan: Plan, data: Tensor, axis: int, window: Window, filler: float
) -> tuple[Tensor, Dim]:
    """The data with the padding that the windows reach, and where the first of them starts."""
    widths = _padding(window)
    return padded(plan, data, axis, widths, filler), widths[0] - window.before


def piece_of(window: Window) -> int:
    """How many neighbouring taps straight-line code handles at a time."""
    return max(n for n in range(1, _LONGEST_PIECE + 1) if window.kernel % n == 0)


def shared_cells(
    neighbours: int, taps: int, stride: int, dilation: int
) -> dict[int, list[tuple[int, int]]]:
    """For each distance along a row, in order, the neighbouring windows and taps that meet it."""
    uses: dict[int, list[tuple[int, int]]] = {}
    for neighbour, tap in itertools.product(range(neighbours), range(taps)):
        uses.setdefault(neighbour * stride + tap * dilation, []).append((neighbour, tap))
    return dict(sorted(uses.items()))


class Sliding(Producer):
    """A producer of a channels-last image."""

    def align(self, work: Assignment, result: Buffer) -> Assignment | None:
        return unless_scattered(work.aligned(result, self.shape))


def unless_scattered(work: Assignment | None) -> Assignment | None:
    """Writing many channels far apart is slower than storing them together and transposing."""
    if work is None or min(typical(work.shape[-1]), typical(work.target.strides[-1])) >= _FAR:
        return None
    return work


def epilogue_by_group(plan: Plan, work: Assignment, result: Buffer, shape: Shape) -> Epilogue:
    """For a `shape` that ends in the groups and their channels. A group is given to `within`."""
    *places, groups, channels = range(len(shape))
    return Epilogue(plan, work.reshape(shape).transpose((groups, *places, channels)), result, 1)


def channel_vectors(
    kernel: Kernel,
    position: Sequence[Int],
    channels: Dim,
    lanes: int,
    span: tuple[Int, Int] | None = None,
) -> Iterator[Cursor]:
    """A loop over channels. The last vector overlaps the one before, if there surely is one."""
    axis, (start, end) = len(position), span or (0, kernel.size(channels))
    if not dims.proves_le(lanes, channels):
        yield from Cursor(kernel, [*position, 0]).sweep((), axis, channels, lanes, span)
        return
    with kernel.loop(start, end, lanes) as channel:
        yield Cursor(kernel, [*position, channel.at_most(end - lanes)], axis, lanes)


def compute_pixel(kernel: Kernel, data: Tensor, number: Int, out: Pointer) -> None:
    """Write the channels of the pixel that has this number in row-major order."""
    data, _ = data.coalesce(data.rank - 1)
    position, channels = kernel.unravel(number, data.shape[:-1]), data.shape[-1]
    for cursor in channel_vectors(kernel, position, channels, kernel.width(channels, 1)):
        (out + cursor.position[-1]).store(cursor.vector(data.node), cursor.mask)


@dataclass
class _Interleaved(Sliding):
    parts: Mapping[tuple[int, ...], Tensor]
    steps: Sequence[int]
    shape: Shape
    dtype: str

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        plan.fill(work.value.node, but=[result])
        for phase, part in self.parts.items():
            piece = work
            for axis, (start, step) in enumerate(zip(phase, self.steps), 1):
                piece = piece.slice(axis, start, part.shape[axis], step)
            plan.assign_with(piece, result, part)


def interleaved(
    plan: Plan,
    part: Callable[[Sequence[int]], Tensor],
    steps: Sequence[int],
    shape: Shape,
    dtype: str,
) -> Tensor:
    """An image from its *phases*: `part` gives the cells that are whole steps from a first one."""
    parts = {phase: part(phase) for phase in itertools.product(*map(range, steps))}
    if len(parts) == 1:
        return next(iter(parts.values()))
    return plan.pending(_Interleaved(parts, steps, shape, dtype))


@dataclass(frozen=True)
class Image:
    """`data` is a view of [batch, *spatial axes, channels] whose channels are contiguous."""

    data: Tensor
    windows: Sequence[Window]
    fillers: Buffer

    @staticmethod
    def of(plan: Plan, data: Tensor, windows: Sequence[Window], filler: float = 0) -> "Image":
        channels = data.shape[-1]
        if isinstance(channels, int):
            fillers = Buffer(data.dtype, channels, np.full(channels, filler, data.dtype))
        else:
            fillers = plan.dense(Tensor.full((channels,), filler, data.dtype)).load.buffer
        return Image(plan.with_unit_stride(data), windows, fillers)

    @property
    def is_padded(self) -> bool:
        return any(_padding(window) != (0, 0) for window in self.windows)

    def list_taps(
        self, kernel: Kernel, position: Sequence[Int], table: Pointer, cells: Sequence[int] = ()
    ) -> None:
        """Fill a table of int64s with the addresses of the window at a position of the result.

        Given `cells`, it lists the pixels that lie so far along the row from the start of each
        piece, instead of the piece's own taps.
        """
        last, piece = self.windows[-1], piece_of(self.windows[-1])
        cells = cells or range(0, piece * last.dilation, last.dilation)
        address = kernel.element(self.data.load, position[:1]).as_integer()
        inside, number = kernel.constant(True, "bool"), 0
        with ExitStack() as loops:
            for axis, (at, window) in enumerate(zip(position[1:], self.windows), 1):
                is_last = axis == len(self.windows)
                step, offsets = (piece, kernel.vector(cells)) if is_last else (1, 0)
                index = loops.enter_context(kernel.loop(0, window.kernel // step))
                number = index + number * (window.kernel // step)
                cell = (
                    index * (step * window.dilation)
                    + at * kernel.argument(window.stride)
                    - kernel.size(window.before)
                )
                stride = kernel.size(self.data.strides[axis] * self.fillers.itemsize)
                address = address + cell * stride + offsets * stride
                if _padding(window) != (0, 0) or cells[-1] >= piece * last.dilation:
                    inside &= _is_below(cell + offsets, kernel.size(window.size))
            fillers = kernel.address(self.fillers).as_integer()
            chosen = inside.splat(len(cells)).select(address, fillers)
            (table + number * len(cells)).store(chosen)
