"""Pools of channels-first data, which stays so.

Vectors run along a row. The rows under a window are first folded into one *line*, and then the
line's cells are. Each pass does a band of rows, so that no load waits for the stores before it.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import Cursor, Kernel, SharedStrideKernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.reductions.sums import Fold
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.kernels.windows.images import Sliding, row_at
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Assignment, Tensor, typical

_STRETCH = 256
"""The results of a row that are done at a time."""
_BAND = 2048
"""The cells in the lines of a band, roughly."""
_MOST_TAPS, _LONGEST_STRIDE, _SHORTEST_ROW = 13, 4, 4


def suits_planes(cpu: Cpu, data: Tensor, windows: Sequence[Window]) -> bool:
    """For data whose last axis is its channels. Narrower vectors have no masked loads."""
    *outer, last = windows
    taps = max(math.prod(window.kernel for window in outer), last.kernel * last.dilation)
    is_planar = data.is_view and data.strides[-2] == 1 and typical(last.count) >= _SHORTEST_ROW
    is_small = taps <= _MOST_TAPS and last.stride <= _LONGEST_STRIDE
    return is_planar and is_small and data.dtype == "float32" and cpu.lanes >= 8


@dataclass
class PlanePool(Sliding):
    """The last axis of `data` is its channels, but the `shape` is channels-first."""

    data: Tensor
    windows: Sequence[Window]
    fold: Fold
    shape: Shape
    dtype: str

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        (*outer, height, width), last = self.shape, self.windows[-1]
        data, epilogue = plan.stored(self.data), Epilogue(plan, work, result, len(outer))
        kernel, lanes = SharedStrideKernel(plan.cpu), plan.cpu.lanes
        reach = (last.kernel - 1) * last.dilation + 1
        band = _BAND // (min(typical(width), _STRETCH) * last.stride + 2 * lanes)
        # One more line stays all padding, and stands in for the rows that are.
        padding = kernel.scratch(self.dtype, (band + 1) * (_STRETCH * last.stride + 4 * lanes))
        identity = kernel.constant(self.fold.identity, self.dtype, lanes)
        taps = math.prod(window.kernel for window in self.windows)
        bands = dims.ceildiv(height, band)
        rows = dims.ceildiv(height, bands) if isinstance(bands, int) else band
        share = Share(plan, kernel, (*outer, bands), width, rows * taps)
        padded_at, each_band = kernel.variable(-1), kernel.argument(rows)
        with (
            share.rows() as ((*plane, number), (begin, end)),
            kernel.loop(begin, end, _STRETCH) as x,
        ):
            top, stop = number * each_band, (x + _STRETCH).at_most(end)
            count = each_band.at_most(kernel.size(height) - top)
            first = x * last.stride - kernel.size(last.before)
            length = (stop - x - 1) * last.stride + reach
            pitch = (length + 2 * lanes - 1) & -lanes
            with kernel.when(padded_at.value.differs(x)):  # else the last band's padding serves
                padded_at.value = x
                with kernel.loop(0, (each_band + 1) * pitch, lanes) as cell:
                    (padding + cell).store(identity)
            low = first.at_least(0)
            inside = ((first + length).at_most(kernel.argument(last.size)) - low).at_least(0)
            with kernel.loop(0, count) as y:
                starts = self._rows(kernel, data, [*plane, top + y], low, padding)
                self._fold_rows(kernel, starts, padding + ((y + 1) * pitch + low - first), inside)
            with kernel.loop(0, count) as y:
                for cursor in Cursor(kernel, [0]).sweep((), 0, width, lanes, (x, stop)):
                    at = cursor.position[0]
                    total = self._fold_cells(padding + ((y + 1) * pitch + (at - x) * last.stride))
                    epilogue.within(plane).finish(kernel, [(top + y, at, total)], cursor.count)
        plan.launch(kernel, share.tasks, "pool", taps * dims.product(self.shape))

    def _rows(
        self, kernel: Kernel, data: Tensor, position: Sequence[Int], column: Value, padding: Pointer
    ) -> list[Pointer]:
        """The rows under the windows of one row of the result, from a column on."""
        (batch, channel, *place), starts = position, []
        for tap in itertools.product(*(range(window.kernel) for window in self.windows[:-1])):
            row, cells = row_at(kernel, data, self.windows, [batch, *place], tap, channel)
            address = (cells > 0).select((row + column).address, padding.address)
            starts.append(Pointer(address, self.dtype))
        return starts

    def _fold_rows(self, kernel: Kernel, rows: list[Pointer], line: Pointer, count: Value) -> None:
        lanes = kernel.cpu.lanes

        def folded(at: Value, mask: Value | None = None) -> Value:
            return reduce(self.fold.combine, ((row + at).load(lanes, mask) for row in rows))

        whole = count & -lanes
        with kernel.loop(0, whole, lanes) as at:
            (line + at).store(folded(at))
        with kernel.when(whole < count):
            mask = kernel.first_lanes(count - whole, lanes)
            (line + whole).store(mask.select(folded(whole, mask), self.fold.identity))

    def _fold_cells(self, start: Pointer) -> Value:
        last, lanes = self.windows[-1], start.code.cpu.lanes
        wide = ((start + n * last.dilation).load(lanes * last.stride) for n in range(last.kernel))
        picks = [lane * last.stride for lane in range(lanes)]
        return reduce(self.fold.combine, (each.shuffle(picks) for each in wide))
