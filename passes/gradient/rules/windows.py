"""Rules for convolutions and pools. They need no scatter, only products, slices and selects."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ops import pooling
from xrelay.dialects.ops.convolution import Conv1d, Conv2d, Conv3d, Convolution, Convolving
from xrelay.dialects.ops.transposed_convolution import (
    Col2Im,
    Conv1dTranspose,
    Conv2dTranspose,
    Conv3dTranspose,
    TransposedConvolution,
)
from xrelay.dialects.ops.windows import Window, inverse
from xrelay.passes.gradient.rules.movement import padded
from xrelay.passes.gradient.rules.table import RuleOps, Terms, derivative

_CONVOLUTIONS = Conv1d, Conv2d, Conv3d
_TRANSPOSED = Conv1dTranspose, Conv2dTranspose, Conv3dTranspose
_LARGE_IMAGE = 256
"""From so many pixels on, each image gets a product of its own, which stays in the cache."""


def _channels_last(image: Term) -> Term:
    return image.transpose((0, *range(2, image.rank), 1))


def _channels_first(image: Term) -> Term:
    return image.transpose((0, image.rank - 1, *range(1, image.rank - 1)))


def _covered(image: Term, windows: Sequence[Window], fill: float = 0) -> Term:
    """A channels-last image, padded and cropped to what the windows reach."""
    return padded(image, {a: (w.before, w.overhang) for a, w in enumerate(windows, 1)}, fill)


def _taps(image: Term, axis: int, window: Window) -> list[Term]:
    """For each place in the kernel, the cells of a covered image that it meets along one axis."""
    span = dims.maximum((window.count - 1) * window.stride + 1, 0)
    starts = range(0, window.kernel * window.dilation, window.dilation)
    return [image.relay.strided_slice(image, s, s + span, window.stride, axis) for s in starts]


def _columns(image: Term, windows: Sequence[Window]) -> Term:
    """The cells of each window of an image, as [n, *counts, taps * channels]."""
    columns = _covered(_channels_last(image), windows)
    for axis, window in reversed(list(enumerate(windows, 1))):
        columns = image.relay.concatenate(_taps(columns, axis, window), -1)
    return columns


def _all_taps(image: Term, windows: Sequence[Window], fill: float = 0) -> list[Term]:
    """For each place in the kernel in row-major order, the cells of a channels-last image."""
    taps = [_covered(image, windows, fill)]
    for axis, window in enumerate(windows, 1):
        taps = [tap for each in taps for tap in _taps(each, axis, window)]
    return taps


def _kernel_gradient(image: Term, grad: Term, windows: Sequence[Window], groups: int) -> Term:
    """For the convolution of `image` whose result has `grad`. All have canonical layouts."""
    relay, kernel = image.relay, [window.kernel for window in windows]
    taps, inputs, outputs = math.prod(kernel), image.shape[1] // groups, grad.shape[1] // groups
    parts, rows, grad = grad.shape[0], dims.product(grad.shape[2:]), _channels_last(grad)
    if inputs == outputs == 1:  # depthwise: too thin for a matrix product
        products = (tap * grad for tap in _all_taps(_channels_last(image), windows))
        sums = relay.stack([relay.sum(each, -1, exclude=True) for each in products], 1)
        return sums.reshape((groups, 1, *kernel))
    if not dims.proves_le(_LARGE_IMAGE, rows):
        parts, rows = 1, parts * rows
    cells = _columns(image, windows).reshape((parts, rows, taps, groups, inputs))
    cells = cells.transpose((0, 3, 1, 2, 4)).reshape((parts, groups, rows, taps * inputs))
    factors = grad.reshape((parts, rows, groups, outputs)).transpose((0, 2, 3, 1))
    sums = factors @ cells if parts == 1 else relay.sum(factors @ cells, 0)
    return _channels_first(sums.reshape((groups * outputs, *kernel, inputs)))


@derivative(*_CONVOLUTIONS)
def _convolution(
    spec: Convolution, relay: RuleOps, grad: Term, result: Term, data: Term, weight: Term
) -> Terms:
    orders = spec.permutations()
    x, w, g = map(Term.transpose, (data, weight, grad.astype(data.dtype)), orders)
    windows = spec.windows(ShapeRules(conditional=True), x.shape, w.shape)
    back = _TRANSPOSED[len(windows) - 1](**_steps(spec, windows))
    starts, ends = [w.before for w in windows], [w.overhang for w in windows]
    if dims.is_static((*starts, *ends)):
        crops, extra = ([dims.maximum(sign * end, 0) for end in ends] for sign in (1, -1))
        of_x = relay.apply(back.replace(padding=starts + crops, output_padding=extra), g, w)
    else:
        widths = {axis: (-a, -b) for axis, (a, b) in enumerate(zip(starts, ends), 2)}
        of_x = padded(relay.apply(back, g, w), widths)
    of_w = _kernel_gradient(x, g, windows, spec.groups)
    return of_x.transpose(inverse(orders[0])), of_w.transpose(inverse(orders[1]))


@derivative(*_TRANSPOSED)
def _transposed(
    spec: TransposedConvolution, relay: RuleOps, grad: Term, result: Term, data: Term, weight: Term
) -> Terms:
    orders = spec.permutations()
    x, w, g = map(Term.transpose, (data, weight, grad.astype(data.dtype)), orders)
    windows = spec.windows(ShapeRules(conditional=True), x.shape, w.shape)
    back = _CONVOLUTIONS[len(windows) - 1](**_steps(spec, windows))
    of_x = relay.apply(back, _channels_first(_covered(_channels_last(g), windows)), w)
    of_w = _kernel_gradient(g, x, windows, spec.groups)
    return of_x.transpose(inverse(orders[0])), of_w.transpose(inverse(orders[1]))


def _steps(spec: Convolving, windows: Sequence[Window]) -> dict[str, Any]:
    """The attributes that a convolution and its transpose have in common."""
    shared = {name: getattr(spec, name) for name in ("strides", "dilation", "groups")}
    return {**shared, "kernel_size": [window.kernel for window in windows]}


@derivative(Col2Im)
def _col2im(spec: Col2Im, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    if not dims.is_static(spec.block_shape):
        raise Error("for a gradient, 'block_shape' must be known before the program runs")
    windows = spec.replace(image_shape=grad.shape[2:]).windows()
    shape = grad.shape[0], data.shape[2], dims.product(spec.block_shape), grad.shape[1]
    return _columns(grad, windows).reshape(shape).transpose((0, 3, 2, 1)).reshape(data.shape)


def _spread(grad: Term, windows: Sequence[Window], winners: Term | None = None) -> Term:
    """Add each window's gradient to its cells, or to the one that `winners` numbers in it.

    The images are channels-last. Each axis is cut into tiles of one stride. A tile hears from the
    window that starts in it and from a few before, and which of their taps lie where is constant.
    """
    relay, (batch, *_, channels) = grad.relay, grad.shape
    reaches = [(w.kernel - 1) * w.dilation // w.stride for w in windows]
    tiles = [w.count + reach for w, reach in zip(windows, reaches)]
    numbers = np.full([(reach + 1) * w.stride for w, reach in zip(windows, reaches)], -1, np.int32)
    kernel = [w.kernel for w in windows]
    cells = tuple(slice(0, w.kernel * w.dilation, w.dilation) for w in windows)
    numbers[cells] = np.arange(math.prod(kernel)).reshape(kernel)
    margins = {axis: (reach, reach) for axis, reach in enumerate(reaches, 1)}
    sources = [padded(each, margins) for each in (grad, winners) if each is not None]
    terms = []
    for lags in itertools.product(*(range(reach + 1) for reach in reaches)):
        own = numbers[tuple(slice(d * w.stride, (d + 1) * w.stride) for d, w in zip(lags, windows))]
        taps = relay.const(own.reshape(*(n for w in windows for n in (1, w.stride)), 1))
        begin = [reach - lag for reach, lag in zip(reaches, lags)]
        end, axes = list(map(add, begin, tiles)), list(margins)
        shape = (batch, *(n for count in tiles for n in (count, 1)), channels)
        shifted, *chosen = (
            relay.strided_slice(s, begin, end, axes=axes).reshape(shape) for s in sources
        )
        terms.append(relay.where(relay.equal(*chosen, taps) if chosen else taps >= 0, shifted, 0))
    sizes = [count * w.stride for count, w in zip(tiles, windows)]
    widths = [(-w.before, w.before + w.size - size) for w, size in zip(windows, sizes)]
    return padded(reduce(add, terms).reshape((batch, *sizes, channels)), dict(enumerate(widths, 1)))


@derivative(pooling.MaxPool1d, pooling.MaxPool2d, pooling.MaxPool3d)
def _max_pool(
    spec: pooling.MaxPool, relay: RuleOps, grad: Terms, result: Terms, data: Term
) -> Terms:
    """Of equal cells, the first gets the gradient."""
    firsts = (each if isinstance(each, Term) else each[0] for each in (grad, result, data))
    g, y, x = (
        _channels_last(each.transpose(spec.permutation)) for each in firsts if each is not None
    )
    windows = spec.windows(ShapeRules(conditional=True), data.transpose(spec.permutation).shape)
    taps = _all_taps(x, windows, -math.inf)
    winners = relay.full(relay.const(len(taps) - 1, "int32"), y.shape)
    for number in reversed(range(len(taps) - 1)):
        winners = relay.where(relay.equal(taps[number], y), relay.const(number, "int32"), winners)
    return _channels_first(_spread(g, windows, winners)).transpose(inverse(spec.permutation))


@derivative(pooling.AvgPool1d, pooling.AvgPool2d, pooling.AvgPool3d)
def _average_pool(spec: pooling.AvgPool, relay: RuleOps, grad: Term, _: Term, data: Term) -> Terms:
    windows = spec.windows(ShapeRules(conditional=True), data.transpose(spec.permutation).shape)
    share = _channels_last(grad.transpose(spec.permutation))
    for axis, w in enumerate(windows, 1):
        first, end = (-w.before, w.size + w.after) if spec.count_include_pad else (0, w.size)
        starts = relay.arange(w.count, dtype="int64") * w.stride - w.before
        at = relay.expand_dims(starts, 1) + np.arange(w.kernel, dtype=np.int64) * w.dilation
        cells = relay.sum(relay.logical_and(at >= first, at < end).astype(share.dtype), 1)
        share = share / relay.maximum(cells, 1).along(axis, share.rank)
    return _channels_first(_spread(share, windows)).transpose(inverse(spec.permutation))
