"""Windows that keep channels apart: pools and depthwise convolutions.

Vectors run along the channels. A few neighbours in a row of the result are folded together, so
that each weight, and each pixel that their windows share, is loaded once.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.images import Image, covered, positions
from xrelay.targets.native.kernels.loops import Share
from xrelay.targets.native.kernels.rows import Fold
from xrelay.targets.native.kernels.tiles import Epilogue
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor, apply

_NEIGHBOURS = 4
_LONGEST_UNROLLED = 9
"""Taps along the last axis. A longer window is a loop over pieces."""
_FEW_CHANNELS = 3
_MOST_SLICES = 25
_ALL_CHANNELS = 1 << 40


def fold_windows(
    plan: Plan, data: Tensor, windows: Sequence[Window], fold: Fold, weights: Tensor | None = None
) -> Tensor:
    """Fold each window of channels-last data, times `weights` of [taps, channels] if given."""
    shape = (*positions(data, windows), data.shape[-1])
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
    return functools.reduce(functools.partial(apply, fold.combine), terms)


@dataclass
class Channelwise(Producer):
    data: Tensor
    windows: Sequence[Window]
    fold: Fold
    weights: Tensor | None
    shape: Shape
    dtype: str

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        image = Image.of(plan, self.data, self.windows, self.fold.identity)
        weights = self.weights and plan.with_unit_stride(self.weights)
        epilogue = Epilogue(plan, work, result)
        (*outer, width, channels), last = self.shape, self.windows[-1]
        taps = math.prod(window.kernel for window in self.windows)
        piece = max(n for n in range(1, _LONGEST_UNROLLED + 1) if last.kernel % n == 0)
        pieces = last.kernel // piece
        # For each neighbour and each tap of a piece, how far along the row its pixel is.
        reads = [
            [n * last.stride + t * last.dilation for t in range(piece)] for n in range(_NEIGHBOURS)
        ]
        cells = sorted({cell for each in reads for cell in each})

        kernel = Kernel(plan.cpu)
        lanes = kernel.width(channels)
        table = kernel.scratch("int64", taps // piece * len(cells))
        sums, stride = (
            kernel.scratch(self.dtype, _NEIGHBOURS * (channels + lanes)),
            kernel.size(channels + lanes),
        )
        share = Share(plan, kernel, tuple(outer), width, channels * (taps + 4))

        def fold_piece(cursor: Cursor, number: Value, totals: list[Value]) -> list[Value]:
            channel, entries = cursor.position[-1], table + number * len(cells)
            factors = [
                Cursor(kernel, [number * piece + tap, channel], 1, lanes, cursor.count).vector(
                    weights.node
                )
                for tap in range(piece if weights else 0)
                if weights
            ]
            for index, cell in enumerate(cells):
                pixel: Pointer = kernel.pointer((entries + index).load(), self.dtype)
                value = (pixel + channel).load(lanes, cursor.mask)
                for n, each in enumerate(reads):
                    if cell in each and weights:
                        totals[n] = value.multiply_add(factors[each.index(cell)], totals[n])
                    elif cell in each:
                        totals[n] = self.fold.combine(totals[n], value)
            return totals

        with (
            share.rows() as (position, (start, stop)),
            kernel.loop(start, stop, _NEIGHBOURS) as first,
        ):
            with image.taps(kernel, position) as (tap, row), kernel.loop(0, pieces) as part:
                at = first * last.stride + part * (piece * last.dilation)
                entries = table + (part + tap * pieces) * len(cells)
                for index, cell in enumerate(cells):
                    place = image.moved(kernel, row, len(outer) - 1, at + cell)
                    (entries + index).store(image.address(kernel, place))
            for cursor in Cursor(kernel, [0, 0]).sweep((), 1, channels, lanes):
                identity = kernel.constant(self.fold.identity, self.dtype, lanes)
                totals = [kernel.variable(identity) for _ in reads]
                with kernel.loop(0, taps // piece) as number:
                    folded = fold_piece(cursor, number, [total.value for total in totals])
                    for total, value in zip(totals, folded):
                        total.value = value
                for n, total in enumerate(totals):
                    (sums + (stride * n + cursor.position[-1])).store(total.value)
            strides = [dims.product(self.shape[axis + 1 : -1]) for axis in range(len(outer))]
            pixel, taken = (
                first + kernel.dot(position, tuple(strides)),
                (stop - first).at_most(_NEIGHBOURS),
            )
            epilogue.apply(kernel, pixel, taken, 0, _ALL_CHANNELS, (sums, stride))
        family, flops = ("depthwise", 2 * taps) if weights else ("pool", taps)
        plan.launch(kernel, share.tasks, family, flops * dims.product(self.shape))
