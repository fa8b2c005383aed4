"""Twins among the convolutions, the pools and the reductions over an image."""

import math
from functools import partial
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import FLOAT, extremes, numpy_dtype
from xrelay.dialects.ir.shape_rules import ShapeRules, replace_dims
from xrelay.dialects.ir.tensor_op import spec_of
from xrelay.dialects.ops import get_definition
from xrelay.dialects.ops.adaptive_pooling import AdaptiveAvgPool2d, AdaptiveMaxPool2d, AdaptivePool
from xrelay.dialects.ops.convolution import Conv2d, Convolution, Convolving
from xrelay.dialects.ops.normalization import BatchNorm
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.pooling import (
    AvgPool,
    AvgPool2d,
    GlobalAvgPool2d,
    GlobalMaxPool2d,
    GlobalPool,
    MaxPool,
    MaxPool2d,
    Pool,
)
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.dialects.ops.reduce import Max, Mean, Reduction
from xrelay.dialects.ops.windows import Window, Windowed, permute
from xrelay.passes.legalize.twins.spelling import Twin, weight_elements
from xrelay.passes.simplify.batch_norm import scale_and_shift

IMAGE_LAYOUTS: dict[tuple[int, ...], str] = {(2, 3): "NCHW", (1, 2): "NHWC"}
"""The layout of an image, by the axes of its height and width."""
_PER_AXIS = {"strides": 1, "dilation": 1, "pool_size": 1, "kernel_size": 1, "output_padding": 0}
"""Each such attribute, with its entry for an axis on which the window does not move."""


def spatial_axes(spec: Convolution | Pool) -> tuple[int, ...]:
    return (spec.permutation if isinstance(spec, Pool) else spec.permutations()[0])[2:]


def _windows(spec: Convolution | Pool, data: Term, *weight: Term) -> list[Window]:
    if isinstance(spec, Pool):
        return spec.windows(ShapeRules(), permute(data.shape, spec.permutation))
    shapes = map(permute, (data.shape, weight[0].shape), spec.permutations())
    return spec.windows(ShapeRules(), *shapes)


def as_two_dimensional(spec: Windowed, relay: Ops, *operands: Term) -> Term | None:
    """An op on rows is one on images of height 1."""
    given = spec.attributes
    if given.get("return_indices") or given.get("output_shape"):
        return None
    for name in given.keys() & _PER_AXIS:
        given[name] = given[name] and (_PER_AXIS[name], *given[name])
    (before,), (after,) = spec.pads()
    given["padding"] = (0, before, 0, after)
    names = ("data_layout", "kernel_layout") if isinstance(spec, Convolving) else ("layout",)
    axes = [(given[name] or "NCW").index("W") for name in names]
    images = [x.reshape(replace_dims(x.shape, a, 1, x.shape[a])) for x, a in zip(operands, axes)]
    given |= {name: given[name].replace("W", "HW") for name in given if name.endswith("layout")}
    return relay.apply(get_definition(spec.name.replace("1d", "2d"))(**given), *images)


def with_stated_padding(spec: Convolution | Pool, relay: Ops, *operands: Term) -> Term | None:
    windows = _windows(spec, *operands)
    padding = (*(each.before for each in windows), *(each.after for each in windows))
    if not spec.auto_pad or not dims.is_static(padding) or getattr(spec, "ceil_mode", False):
        return None
    return relay.apply(spec.replace(auto_pad="", padding=padding), *operands)


def with_padding_apart(
    spec: Convolution | Pool, relay: Ops, data: Term, *weight: Term
) -> Term | None:
    """`nn.pad`, then the op with no padding and no `ceil_mode`."""
    plain: dict[str, Any] = {"auto_pad": "", "padding": (0,) * 2 * spec.spatial_rank}
    widths: list[tuple[dims.Dim, dims.Dim]] = [(0, 0)] * data.rank
    for axis, window in zip(spatial_axes(spec), _windows(spec, data, *weight)):
        after = window.after
        if isinstance(spec, Pool) and spec.ceil_mode:
            after = dims.maximum(window.overhang, 0)
            plain |= {"ceil_mode": False, "drop_padded_window": False}
        widths[axis] = (window.before, after)
    if not any(width != 0 for pair in widths for width in pair):
        return relay.apply(spec.replace(**plain), data, *weight) if len(plain) > 2 else None
    if isinstance(spec, AvgPool) and (spec.ceil_mode or not spec.count_include_pad):
        return None
    if isinstance(spec, MaxPool) and spec.return_indices:
        return None
    least = extremes(numpy_dtype(data.dtype))[0]
    fill = [relay.const(least, data.dtype)] if isinstance(spec, MaxPool) else []
    padded = relay.apply(Pad(pad_width=tuple(widths)), data, *fill)
    return relay.apply(spec.replace(**plain), padded, *weight)


def _as_image(spec: Reduction, data: Term) -> tuple[Term, str] | None:
    """The data as an image, and its layout, such that the reduced axes are height and width."""
    axes, shape = spec.axes(data.rank), data.shape
    if data.rank == 4 and axes in IMAGE_LAYOUTS:
        return data, IMAGE_LAYOUTS[axes]
    if not axes or axes[-1] - axes[0] >= len(axes):
        return None
    outer, inner = shape[: axes[0]], shape[axes[-1] + 1 :]
    area = dims.product(shape[axes[0] : axes[-1]]), shape[axes[-1]]
    if inner:
        return data.reshape((dims.product(outer), *area, dims.product(inner))), "NHWC"
    return data.reshape((dims.product(outer[:1]), dims.product(outer[1:]), *area)), "NCHW"


def reduction_as_pool(goal: type[OpDef], spec: Reduction, relay: Ops, data: Term) -> Term | None:
    if data.dtype == "bool" or (found := _as_image(spec, data)) is None:
        return None
    image, layout = found
    if issubclass(goal, GlobalPool):
        return relay.apply(goal(layout=layout), image)
    area = [image.shape[layout.index(letter)] for letter in "HW"]
    if not dims.is_static(area) or 0 in area:
        return None
    size: Any = {"output_size": (1, 1)} if issubclass(goal, AdaptivePool) else {"pool_size": area}
    return relay.apply(goal(layout=layout, **size), image)


def global_as_pool(goal: type[OpDef], spec: GlobalPool, relay: Ops, data: Term) -> Term | None:
    return reduction_as_pool(goal, spec.reduction, relay, data)


def adaptive_as_pool(goal: type[Pool], spec: AdaptivePool, relay: Ops, data: Term) -> Term | None:
    pairs = [(data.shape[axis], count) for axis, count in spec.cells(data.shape).items()]
    if not pairs or not all(dims.is_static(pair) and pair[0] % pair[1] == 0 for pair in pairs):
        return None
    size: Any = [whole // count for whole, count in pairs]
    return relay.apply(goal(pool_size=size, strides=size, layout=spec.layout), data)


def _tiles(spec: Pool, data: Term) -> list[int] | None:
    """The window's size, if the windows cover the data once and exactly."""
    windows = _windows(spec, data)
    for w in windows:
        if (w.before, w.after, w.dilation) != (0, 0, 1) or w.count * w.kernel != w.size:
            return None
        if w.count != 1 and w.stride != w.kernel:
            return None
    return None if getattr(spec, "return_indices", False) else [w.kernel for w in windows]


def pool_as_reduction(goal: type[Reduction], spec: Pool, relay: Ops, data: Term) -> Term | None:
    axes = spatial_axes(spec)
    is_whole = _tiles(spec, data) == [data.shape[axis] for axis in axes]
    return relay.apply(goal(axis=axes, keepdims=True), data) if is_whole else None


def pool_in_two(spec: Pool, relay: Ops, data: Term) -> Term | None:
    """A large window as two that are about its root in size."""
    sizes = _tiles(spec, data)
    if sizes is None or (isinstance(spec, AvgPool) and data.dtype not in FLOAT):
        return None
    first = [max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0) for n in sizes]
    if max(first) == 1:
        return None
    for size in ([n // k for n, k in zip(sizes, first)], first):
        data = relay.apply(spec.replace(pool_size=size, strides=size), data)
    return data


def average_as_convolution(spec: AvgPool2d, relay: Ops, data: Term) -> Term | None:
    channels, is_padded = data.shape[spec.permutation[1]], spec.auto_pad or any(spec.padding)
    if data.dtype not in ("float32", "float64") or not isinstance(channels, int) or not channels:
        return None
    if spec.ceil_mode or (is_padded and not spec.count_include_pad):
        return None
    size = spec.per_axis("pool_size", spec.pool_size)
    weight = np.full((channels, 1, *size), 1 / math.prod(size), data.dtype)
    window = {name: getattr(spec, name) for name in Windowed.defaults}
    sizes: dict[str, Any] = {"groups": channels, "channels": channels, "kernel_size": size}
    return relay.nn.conv2d(data, weight, data_layout=spec.layout, **window, **sizes)


def batch_norm_as_convolution(
    spec: BatchNorm, relay: Ops, data: Term, *vectors: Term
) -> list[Term] | None:
    """A depthwise convolution, for quantised data. With a scale each, int8 holds its weights."""
    layout = {1: "NCHW", 3: "NHWC"}.get(spec.axis % 4) if data.rank == 4 else None
    if not layout or data.dtype != "float32" or not spec_of(data.value, Dequantize):
        return None
    arrays = [array for array in map(weight_elements, vectors) if array is not None]
    if len(arrays) < len(vectors) or not (found := scale_and_shift(spec, arrays, "float32")):
        return None
    weight, bias = found
    sizes: dict[str, Any] = {"groups": len(bias), "channels": len(bias), "kernel_size": (1, 1)}
    scaled = relay.nn.conv2d(data, weight.reshape(-1, 1, 1, 1), data_layout=layout, **sizes)
    return [relay.nn.bias_add(scaled, bias, spec.axis), *vectors[2:]]


def _pools(
    reduction: type[Reduction],
    whole: type[GlobalPool],
    pool: type[Pool],
    adaptive: type[AdaptivePool],
) -> list[Twin]:
    goals = (whole, pool, adaptive)
    return [
        *(Twin(reduction, goal, partial(reduction_as_pool, goal)) for goal in goals),
        *(Twin(whole, goal, partial(global_as_pool, goal)) for goal in goals[1:]),
        Twin(whole, reduction, whole.decompose),
        Twin(adaptive, pool, partial(adaptive_as_pool, pool)),
        Twin(pool, reduction, partial(pool_as_reduction, reduction)),
        Twin(pool, pool, pool_in_two, rounds=reduction is Mean),
    ]


_FAMILIES = ("nn.conv{}d", "nn.max_pool{}d", "nn.avg_pool{}d")
_PADDED = [get_definition(name.format(rank)) for name in _FAMILIES for rank in (1, 2, 3)]

TWINS = (
    *(Twin(kind, kind, with_stated_padding) for kind in _PADDED),
    *(Twin(kind, kind, with_padding_apart) for kind in _PADDED),
    *(
        Twin(get_definition(name.format(1)), get_definition(name.format(2)), as_two_dimensional)
        for name in (*_FAMILIES, "nn.conv{}d_transpose")
    ),
    *_pools(Mean, GlobalAvgPool2d, AvgPool2d, AdaptiveAvgPool2d),
    *_pools(Max, GlobalMaxPool2d, MaxPool2d, AdaptiveMaxPool2d),
    Twin(AvgPool2d, Conv2d, average_as_convolution, rounds=True),
    Twin(BatchNorm, Conv2d, batch_norm_as_convolution, rounds=True),
)
