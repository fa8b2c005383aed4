"""Windows that keep channels apart: pools and depthwise convolutions.

Vectors run along the channels. A few neighbours in a row of the result are folded together, so
that each weight, and each pixel that their windows share, is loaded once.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import Cursor, SharedStrideKernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.reductions.sums import Fold, Totals
from xrelay.targets.native.kernels.tasks import Share, ceildiv
from xrelay.targets.native.kernels.windows.images import (
    Image,
    Sliding,
    channel_vectors,
    channels_last,
    covered,
    piece_of,
    positions,
    shared_cells,
)
from xrelay.targets.native.kernels.windows.plane_pools import PlanePool, suits_planes
from xrelay.targets.native.llvm.code import Variable
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Assignment, Tensor, apply

_NEIGHBOURS = 8, 7, 6, 5, 4
_SLAB = 256
"""So many channels, or up to twice that, are done at a time: their rows stay in the cache."""
_LEAST_BAND = 64
_FEW_CHANNELS = 3
_MOST_SLICES = 25


def fold_windows(
    plan: Plan, data: Tensor, windows: Sequence[Window], fold: Fold, weights: Tensor | None = None
) -> Tensor:
    """Fold each window of channels-last data, times `weights` of [taps, channels] if given."""
    shape = (*positions(data, windows), data.shape[-1])
    if weights is None and suits_planes(plan.cpu, data, windows):
        planes = shape[0], shape[-1], *shape[1:-1]
        return channels_last(plan.pending(PlanePool(data, windows, fold, planes, data.dtype)))
    taps = list(itertools.product(*(range(window.kernel) for window in windows)))
    if len(taps) > _MOST_SLICES or not dims.proves_le(shape[-1], _FEW_CHANNELS):
        return plan.pending(Channelwise(data, windows, fold, weights, shape, data.dtype))
    # So few channels would not fill a vector. A plain loop over shifted copies does.
    starts = []
    for axis, window in enumerate(windows, 1):
        data, start = covered(plan, data, axis, window, fold.identity)
        starts.append(start)
    data, terms = plan.stored(data), []
    for number, tap in enumerate(taps):
        term = data
        for axis, (window, start, at) in enumerate(zip(windows, starts, tap), 1):
            term = term.slice(axis, start + at * window.dilation, window.count, window.stride)
        terms.append(term * weights.slice(0, number, 1).broadcast(shape) if weights else term)
    return reduce(partial(apply, fold.combine), terms)


class Bands(NamedTuple):
    bands: Count
    height: Count


def choose_bands(rows: Number, width: Number, slabs: Number, threads: Number) -> Bands:
    """The 1x1 layers around give each thread a band of rows, or with few pixels, some channels."""
    bands = ((slabs > 1) & (rows * width >= threads * _LEAST_BAND)).select(threads, 1)
    height = rows.ceildiv(bands)
    return Bands(rows.ceildiv(height), height)


@dataclass
class Channelwise(Sliding):
    data: Tensor
    windows: Sequence[Window]
    fold: Fold
    weights: Tensor | None
    shape: Shape
    dtype: str
    group: int = 1
    """So many channels mix, and each tap has a row of weights for each. They share a vector."""

    @cached_property
    def _neighbours(self) -> int:
        """As many as waste the least of a row. With a stride, two vectors of fewer do better."""
        width = self.shape[-2]
        if self.windows[-1].stride > 1:
            return _NEIGHBOURS[-1]
        if not isinstance(width, int):
            return _NEIGHBOURS[0]
        return min(_NEIGHBOURS, key=lambda count: ceildiv(width, count) * (count + 1))

    @cached_property
    def _uses(self) -> dict[int, list[tuple[int, int]]]:
        last = self.windows[-1]
        return shared_cells(self._neighbours, piece_of(last), last.stride, last.dilation)

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        image = Image.of(plan, self.data, self.windows, self.fold.identity)
        weights = self.weights and plan.with_unit_stride(self.weights)
        epilogue = Epilogue(plan, work, result)
        *outer, width, channels = self.shape
        taps = math.prod(window.kernel for window in self.windows)
        pieces = taps // piece_of(self.windows[-1])
        terms = piece_of(self.windows[-1]) * self.group

        kernel = SharedStrideKernel(plan.cpu)
        lanes = kernel.width(channels, 2 if self._neighbours == _NEIGHBOURS[-1] else 1)
        table = kernel.scratch("int64", pieces * len(self._uses))
        identity = kernel.constant(self.fold.identity, self.dtype, lanes)
        slabs = max(channels // _SLAB, 1) if isinstance(channels, int) else 1
        length = dims.ceildiv(channels, slabs * lanes) * lanes
        slabs = dims.ceildiv(channels, length) if slabs > 1 else 1
        cost = length * (taps * self.group + 4)
        rows = dims.product(outer)
        bands, height = plan.choose(choose_bands, rows, width, slabs, plan.threads)
        share = Share(plan, kernel, (bands * slabs, height), width, cost)
        all_slabs, band_rows = map(kernel.argument, (slabs, height))
        with (
            share.rows() as ((part, offset), span),
            kernel.when((row := part // all_slabs * band_rows + offset) < kernel.argument(rows)),
            kernel.loop(*span, self._neighbours) as first,
        ):
            position = kernel.unravel(row, outer)
            start = part % all_slabs * kernel.argument(length)
            own = start, (start + kernel.argument(length)).at_most(kernel.size(channels))
            image.list_taps(kernel, [*position, first], table, list(self._uses))
            left = row * kernel.size(width)
            pixels = [(first + n).at_most(span[1] - 1) + left for n in range(self._neighbours)]
            for cursor in channel_vectors(kernel, [0], channels, lanes, own):
                totals = Totals(kernel, self.fold, identity, pieces, self._neighbours, terms)
                with kernel.loop(0, pieces) as piece:
                    self._fold_piece(cursor, table, piece, weights, totals.running)
                    totals.end_step()
                sums = zip(pixels, itertools.repeat(cursor.position[-1]), totals.results())
                # Neighbours past the end land on the last one, which is stored after them.
                epilogue.finish(kernel, list(sums)[::-1], cursor.count)
        family, flops = ("depthwise", 2 * taps * self.group) if weights else ("pool", taps)
        plan.launch(kernel, share.tasks, family, flops * dims.product(self.shape))

    def _fold_piece(
        self,
        cursor: Cursor,
        table: Pointer,
        piece: Value,
        weights: Tensor | None,
        totals: Sequence[Variable],
    ) -> None:
        length, group = piece_of(self.windows[-1]), self.group
        rows: list[Value] = []
        if weights:
            stride = cursor.kernel.stride(weights.strides[0])
            row = cursor.kernel.element(
                weights.load, [piece * (length * group), cursor.position[-1]]
            )
            for _ in range(length * group):
                rows.append(row.load(cursor.lanes, cursor.mask))
                row += stride
        for member in range(group):
            factors = rows[member::group]
            picks = [lane - lane % group + member for lane in range(cursor.lanes)]
            for index, uses in enumerate(self._uses.values()):
                address = (table + (piece * len(self._uses) + index)).load()
                pixel = cursor.kernel.pointer(address, self.dtype) + cursor.position[-1]
                value = pixel.load(cursor.lanes, cursor.mask).shuffle(picks)
                for neighbour, tap in uses:
                    total = totals[neighbour]
                    if factors:
                        total.value = value.multiply_add(factors[tap], total.value)
                    else:
                        total.value = self.fold.combine(total.value, value)
