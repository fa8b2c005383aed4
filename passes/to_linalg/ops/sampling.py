"""Ops that read an image between its pixels."""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, INTEGER
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.resize import ROUNDINGS, TIE, Resize, coordinate, cubic_weight
from xrelay.dialects.ops.sampling import DeformableConv2d, GridSample
from xrelay.dialects.ops.upsampling import Upsampler
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.ops.elementwise import to_integer
from xrelay.passes.to_linalg.scalars import INDEX, Number, Scalar, working_dtype
from xrelay.passes.to_linalg.tensors import Index, Tensor, replaced

Tap: TypeAlias = tuple[Scalar, Number]
"""A pixel's place along one axis, as a float, and its weight."""


def _cubic(distance: Scalar, alpha: float) -> Scalar:
    x: Any = abs(distance)
    far = (x < 2).select(cubic_weight(x, alpha, False), 0)
    return (x <= 1).select(cubic_weight(x, alpha, True), far)


def neighbours(at: Scalar, method: str = "bilinear") -> list[Tap]:
    low = at.floor()
    if method == "nearest":
        return [(at.rint(), 1)]
    if method == "bilinear":
        return [(low, low + 1 - at), (low + 1, at - low)]
    return [(low + step, _cubic(low + step - at, -0.75)) for step in (-1, 0, 1, 2)]


def weighted_pixels(data: Tensor, plane: Index, taps: Sequence[list[Tap]]) -> Iterator[Scalar]:
    """For each choice of one tap on every axis, the pixel times its weight; 0 outside."""
    for choice in itertools.product(*taps):
        within = [(at >= 0) & (at < size) for (at, _), size in zip(choice, data.shape[2:])]
        places = [ok.select(at, 0) for ok, (at, _) in zip(within, choice)]
        value = reduce(Scalar.__mul__, (weight for _, weight in choice), data[plane + places])
        yield reduce(Scalar.__and__, within).select(value, 0)


@lowers(GridSample)
def grid_sample(
    code: Code, spec: GridSample, result: TensorType, data: Tensor, grid: Tensor
) -> Tensor:
    dtype = working_dtype(data.dtype if data.dtype in FLOAT else grid.dtype)
    data, rank = data.astype(dtype), data.rank - 2

    def taps(share: Scalar, size: Dim) -> list[Tap]:
        low, cells = (0, size - 1) if spec.align_corners else (-0.5, size)
        span = code.scalar(cells, working_dtype(share.dtype))

        def padded(at: Scalar) -> Scalar:
            if spec.padding_mode == "reflection":
                period = (span * 2).maximum(1)
                at = span - abs(at - low - ((at - low) / period).floor() * period - span) + low
            return at if spec.padding_mode == "zeros" else at.clip(0, size - 1)

        at = (share + 1) / 2 * span + low
        found = neighbours(at if spec.method == "bicubic" else padded(at), spec.method)
        return [(padded(place), weight) for place, weight in found]

    def element(at: Index) -> Scalar:
        is_first = spec.coordinate_axis == 1
        shares = [
            grid[at[0], k, *at[2:]] if is_first else grid[at[0], *at[2:], k] for k in range(rank)
        ]
        terms = weighted_pixels(data, at[:2], list(map(taps, shares[::-1], data.shape[2:])))
        return reduce(Scalar.__add__, terms)

    return code.generate(result.shape, result.dtype, element)


@lowers(DeformableConv2d)
def deformable(code: Code, spec: DeformableConv2d, result: TensorType, *operands: Tensor) -> Tensor:
    """The samples of each tap become channels of a pointwise convolution."""
    data, offset, weight, *mask = (each.widened() for each in operands)
    windows = spec.convolution.windows(ShapeRules(conditional=True), data.shape, weight.shape)
    (batch, channels), (high, wide) = data.shape[:2], (w.kernel for w in windows)

    def sample(at: Index) -> Scalar:
        group = at[1] // (channels // spec.deformable_groups)
        tap = (group * high + at[2]) * wide + at[3]
        taps = [
            neighbours(
                offset[at[0], tap * 2 + a, *at[4:]]
                + (at[2 + a] * w.dilation + at[4 + a] * w.stride - w.before)
            )
            for a, w in enumerate(windows)
        ]
        value = reduce(Scalar.__add__, weighted_pixels(data, at[:2], taps))
        return value * mask[0][at[0], tap, *at[4:]] if mask else value

    columns = code.generate((batch, channels, high, wide, *result.shape[2:]), data.dtype, sample)
    return code.relay.nn.conv2d(
        columns.reshape((batch, channels * high * wide, *result.shape[2:])),
        weight.reshape((weight.shape[0], weight.shape[1] * high * wide, 1, 1)),
        groups=spec.groups,
    )


def _resampled(
    spec: Resize, data: Tensor, at: Index, axis: int, place: Scalar, scale: Scalar
) -> Scalar:
    code, size = data.code, data.shape[axis]

    def pixel(position: Scalar) -> Scalar:
        return data[replaced(at, axis, position.astype(INDEX).clip(0, size - 1))]

    if spec.method == "nearest_neighbor":
        tie, (direction, shift) = (place * 2).rint() / 2, ROUNDINGS[spec.rounding]
        place = (abs(place - tie) <= (abs(place) + 0.5) * TIE).select(tie, place)
        return pixel(getattr(place + shift, direction)())
    radius = 1 if spec.method == "linear" else 2
    squeeze = scale.minimum(1) if spec.antialias else code.scalar(1, "float64")
    reach = (radius / squeeze).ceil()

    def add_tap(tap: Number, total: Scalar, weights: Scalar) -> list[Scalar]:
        position = place.floor() + 1 - reach + tap
        distance = (position - place) * squeeze
        weight = (
            (1 - abs(distance)).maximum(0) if radius == 1 else _cubic(distance, spec.cubic_alpha)
        )
        if spec.cubic_exclude:
            weight = ((position >= 0) & (position < size)).select(weight, 0)
        return [total + pixel(position) * weight, weights + weight]

    sums = [code.scalar(0, data.dtype), code.scalar(0, "float64")]
    if spec.antialias:
        sums = code.loop(reach * 2, sums, add_tap)
    else:
        sums = reduce(lambda so_far, tap: add_tap(tap, *so_far), range(2 * radius), sums)
    return sums[0] / sums[1].equals(0).select(1, sums[1])


@lowers(Resize)
def resize(code: Code, spec: Resize, result: TensorType, data: Tensor) -> Tensor:
    """One axis after another. Places are worked out in float64, which decides the ties."""
    resized, mode = spec.resized_axes(data.rank), spec.coordinate_transformation_mode
    is_rounded = spec.method != "nearest_neighbor" and data.dtype not in FLOAT

    def real(number: Number) -> Scalar:
        return code.scalar(number, "float64")

    olds, news = [data.shape[a] for a in resized], [result.shape[a] for a in resized]
    if spec.scales is None:
        scales = [real(new) / real(old).maximum(1) for old, new in zip(olds, spec.size or ())]
        if spec.keep_aspect_ratio_policy != "stretch":
            is_least = spec.keep_aspect_ratio_policy == "not_larger"
            scales = [reduce(Scalar.minimum if is_least else Scalar.maximum, scales)] * len(olds)
    else:
        scales = list(map(real, spec.scales))
        for at, scale in enumerate(scales):
            if dims.is_opaque(news[at]):
                code.check(scale > 0, "a scale must be above 0")
                news[at] = code.size_from(lambda x, old: x.astype("float32") * old, scale, olds[at])
    roi = spec.roi if spec.crops and spec.roi else [0] * len(olds) + [1] * len(olds)
    changed = spec.changes(data.shape, result.shape)
    if spec.method != "nearest_neighbor":
        data = data.astype("float64") if is_rounded else data.widened()
    outside = []
    for axis, old, new, scale, start, end in zip(
        resized, olds, news, scales, roi, roi[len(olds) :]
    ):
        if axis not in changed and spec.keep_aspect_ratio_policy == "stretch":
            continue
        geometry: Any = [
            real(old),
            real(new),
            real(new - 1).maximum(1),
            scale,
            real(start),
            real(end),
        ]
        stays = (
            geometry[0].equals(new) & scale.equals(1) & real(start).equals(0) & real(end).equals(1)
        )
        stays &= not spec.resample_all

        def place_of(at: Scalar, geometry: Any = geometry, stays: Scalar = stays) -> Scalar:
            return stays.select(real(at), coordinate(mode, real(at), *geometry))

        def element(at: Index, x: Tensor = data, axis: int = axis, scale: Scalar = scale) -> Scalar:
            return _resampled(spec, x, at, axis, place_of(at[axis]), scale)

        data = code.generate(tuple(replaced(data.shape, axis, new)), data.dtype, element)
        outside.append((axis, place_of, old))

    def finished(at: Index, x: Scalar) -> Scalar:
        for axis, place_of, old in outside if spec.crops else ():
            place = place_of(at[axis])
            x = ((place < 0) | (place > old - 1)).select(spec.extrapolation_value, x)
        is_whole = result.dtype in INTEGER and (is_rounded or (spec.crops and x.is_float))
        return to_integer(x.rint(), result.dtype) if is_whole else x

    return (
        code.generate(data.shape, result.dtype, finished, data)
        if is_rounded or spec.crops
        else data
    )


@lowers(Upsampler)
def upsample(code: Code, spec: Upsampler, result: TensorType, data: Tensor) -> Tensor:
    """As its decomposition, which cannot work out a size from a scale that comes at run time."""
    plain = spec.resize(data.shape)
    sizes = list(plain.size or ())
    for at, (axis, name) in enumerate(zip(plain.axes or (), spec.runtime)):
        if dims.is_opaque(sizes[at]):
            scale = code.scalar(getattr(spec, name), "float64")
            code.check(scale > 0, "a scale must be above 0")
            sizes[at] = code.size_from(Scalar.floor, scale * data.shape[axis] + (0.5 + 2**-20))
    return code.relay.apply(plain.replace(size=sizes), data)
