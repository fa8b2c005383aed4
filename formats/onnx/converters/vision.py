"""Resampling, detection, and the rarer convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import detection, pooling
from xrelay.dialects.ops import transposed_convolution as transposed
from xrelay.dialects.ops.channelwise import Lrn, PRelu
from xrelay.dialects.ops.elementwise import Maximum, Minimum
from xrelay.dialects.ops.indexing import ScatterElements
from xrelay.dialects.ops.movement import Concatenate
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.resize import Resize
from xrelay.dialects.ops.sampling import DeformableConv2d, GridSample
from xrelay.formats.onnx.converters.indexing import scalar_argument
from xrelay.formats.onnx.converters.linear import (
    by_spatial_rank,
    convolution_attributes,
    pool_attributes,
    with_bias,
)
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin
from xrelay.formats.onnx.terms import NodeOps, as_float, converts_terms

_METHODS = {"nearest": "nearest_neighbor", "bilinear": "linear"}

twin("Col2Im", transposed.Col2Im, image_shape="image_shape", block_shape="block_shape",
     strides="strides", dilation="dilations", padding="pads")  # fmt: skip
twin("LRN", Lrn, {"lean_forward": True}, size="size", bias="bias", alpha="alpha", beta="beta")


@converts("PRelu")
def prelu(node: Node) -> SSAValue:
    per_channel = node.opset < 7 and node.rank() > node.rank(1) == 1 and node.shape(1) != (1,)
    return node.emit(PRelu, node[0], node[1], axis=1 if per_channel else None)


def _given(node: Node, name: str) -> Any:
    """An optional vector. Older opsets omit one by leaving it empty."""
    argument = node.argument(name)
    return None if isinstance(argument, SSAValue) and tensor_type(argument).size == 0 else argument


def _legacy_resize(node: Node, method: str, scales: Any) -> SSAValue:
    """Before opset 11, the nearest pixel is the next one on the axes that shrink."""
    data, options = node[0], {"method": method, "coordinate_transformation_mode": "asymmetric"}
    if node.op_type == "Resize" and method == "nearest_neighbor" and scales is not None:
        known, one = node.known(scales), node.scalar(1, scales)
        if known is None or (known < 1).any():
            shrinking = node.emit(Minimum, scales, one)
            data = node.emit(Resize, data, scales=shrinking, rounding_method="ceil", **options)
            scales = node.emit(Maximum, scales, one)
    return node.emit(Resize, data, scales=scales, **options)


@converts("Resize", "Upsample")
def resize(node: Node) -> SSAValue:
    mode, scales = node.attribute("mode"), _given(node, "scales")
    attributes = {"method": _METHODS.get(mode, mode), "scales": scales}
    if node.op_type == "Upsample" or node.opset < 11:
        return _legacy_resize(node, **attributes)
    transformation = node.attribute("coordinate_transformation_mode")
    attributes |= {
        "size": _given(node, "sizes"),
        "axes": node.attribute("axes"),
        "coordinate_transformation_mode": transformation,
        "keep_aspect_ratio_policy": node.attribute("keep_aspect_ratio_policy", "stretch"),
    }
    if mode == "nearest":
        attributes["rounding_method"] = node.attribute("nearest_mode")
    else:
        attributes["antialias"] = node.attribute("antialias", 0)
        attributes["cubic_exclude"] = node.attribute("exclude_outside")
    if mode == "cubic":
        attributes["cubic_alpha"] = node.attribute("cubic_coeff_a")
    if transformation == "tf_crop_and_resize":
        attributes["roi"] = _given(node, "roi")
        attributes["extrapolation_value"] = node.attribute("extrapolation_value")
    return node.emit(Resize, node[0], **attributes)


@converts("GridSample")
def grid_sample(node: Node) -> SSAValue:
    mode = node.attribute("mode")
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    edges = {name: node.attribute(name) for name in ("padding_mode", "align_corners")}
    return node.emit(GridSample, node[0], node[1], method=method, coordinate_axis=-1, **edges)


def _grid_axis(relay: NodeOps, size: Term, dtype: str, align_corners: int) -> Term:
    """The coordinates of `size` pixels, in an image that runs from -1 to 1."""
    doubled, span = 2 * relay.positions(size).astype(dtype), size.astype(dtype)
    return (doubled / relay.maximum(span - 1, 1) if align_corners else (doubled + 1) / span) - 1


@converts_terms("AffineGrid")
def affine_grid(relay: NodeOps, theta: Term, sizes: Term, *, align_corners: int) -> Term:
    """Not by ONNX's function body, whose branches differ in rank."""
    if theta.shape[1:] not in ((2, 3), (3, 4)):
        raise Error("theta must have the shape [n, 2, 3] or [n, 3, 4]")
    rank = 2 if theta.shape[1] == 2 else 3
    columns = relay.split(relay.expand_dims(as_float(theta), 1, rank), rank + 1, axis=-1)
    *factors, grid = (relay.squeeze(column, -1) for column in columns)
    last_first = relay.split(sizes, sizes=(1,) * (rank + 2))[::-1]
    for trailing, (factor, size) in enumerate(zip(factors, last_first), 1):
        coordinates = _grid_axis(relay, size.reshape(()), grid.dtype, align_corners)
        grid = grid + factor * relay.expand_dims(coordinates, 1, trailing)
    return grid.astype(theta.dtype)


@converts("RoiAlign")
def roi_align(node: Node) -> SSAValue:
    dtype = "float64" if node.dtype(1) == "float64" else "float32"
    images = node.reshape(node.cast(node[2], dtype), (*node.shape(2), 1))
    return node.emit(
        detection.RoiAlign,
        node[0],
        node.emit(Concatenate, images, node.cast(node[1], dtype), axis=1),
        pooled_size=(node.attribute("output_height"), node.attribute("output_width")),
        spatial_scale=node.attribute("spatial_scale"),
        sample_ratio=node.attribute("sampling_ratio") or -1,
        mode="max_corner" if node.attribute("mode") == "max" else node.attribute("mode"),
        aligned=node.attribute("coordinate_transformation_mode") == "half_pixel",
    )


@converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> SSAValue:
    overlap, least = _given(node, "iou_threshold"), _given(node, "score_threshold")
    thresholds = [node.scalar(0, node[0]) if overlap is None else overlap, least]
    limited = _given(node, "max_output_boxes_per_class") is not None
    return node.emit(
        detection.NonMaxSuppression,
        node[0],
        node[1],
        *(node.as_scalar(value) for value in thresholds if value is not None),
        max_per_class=scalar_argument(node, "max_output_boxes_per_class") if limited else 0,
        center_point_box=node.attribute("center_point_box"),
    )


@converts("ConvTranspose")
def conv_transpose(node: Node) -> SSAValue:
    definition = by_spatial_rank(
        node, transposed.Conv1dTranspose, transposed.Conv2dTranspose, transposed.Conv3dTranspose
    )
    rank, attributes = node.rank() - 2, convolution_attributes(node, node[1])
    channels = dims.product(node.shape(1)[1:2]) * attributes["groups"]
    attributes["channels"] = channels if isinstance(channels, int) else None
    attributes["output_padding"] = node.attribute("output_padding") or (0,) * rank
    attributes["output_shape"] = node.attribute("output_shape", ())[-rank:] or None
    return with_bias(node, node.emit(definition, node[0], node[1], **attributes), 2)


@converts("DeformConv")
def deform_conv(node: Node) -> SSAValue:
    mask = [] if node.optional(4) is None else [node[4]]
    attributes = convolution_attributes(node, node[1])
    attributes["deformable_groups"] = node.attribute("offset_group")
    result = node.emit(DeformableConv2d, node[0], node[2], node[1], *mask, **attributes)
    return with_bias(node, result, 3)


def whole_window_means(node: Node, data: SSAValue) -> SSAValue:
    """An average pool that always divides by the window's size, also past the padding."""
    definition = by_spatial_rank(node, pooling.AvgPool1d, pooling.AvgPool2d, pooling.AvgPool3d)
    spec = definition(**pool_attributes(node))
    windows = spec.windows(ShapeRules(conditional=True), node.shape())
    widths = [(0, 0), (0, 0), *((window.before, window.overhang) for window in windows)]
    geometry = {name: getattr(spec, name) for name in ("pool_size", "strides", "dilation")}
    return node.emit(definition, node.emit(Pad, data, pad_width=widths), **geometry)


@converts_terms("LpPool", "GlobalLpPool")
def lp_pool(relay: NodeOps, x: Term, *, p: float, kernel_shape: Sequence[int] = ()) -> Term:
    if p <= 0:
        raise Error(f"p must be above 0, got {p}")
    powers = abs(as_float(x)) ** p
    if relay.node.op_type == "LpPool":
        sums = relay.term(whole_window_means(relay.node, powers.value)) * math.prod(kernel_shape)
    else:
        sums = relay.sum(powers, (0, 1), exclude=True, keepdims=True)
    return (sums ** (1 / p)).astype(x.dtype)


@converts("MaxUnpool")
def max_unpool(node: Node) -> SSAValue:
    shape, rank = node.argument("output_shape"), node.rank() - 2
    if shape is None:
        kernel, pads = node.attribute("kernel_shape"), node.attribute("pads") or (0,) * 2 * rank
        strides = node.attribute("strides") or (1,) * rank
        if (len(kernel), len(strides), len(pads)) != (rank, rank, 2 * rank):
            raise Error(f"needs a kernel size, a stride and two pads for each of {rank} axes")
        axes = zip(node.shape()[2:], strides, kernel, pads, pads[rank:])
        shape = (*node.shape()[:2], *((n - 1) * s + k - a - b for n, s, k, a, b in axes))
    zeros = node.filled(shape, 0, node[0])
    flat = (node.reshape(x, (tensor_type(x).size,)) for x in (zeros, node[1], node[0]))
    return node.reshape(node.emit(ScatterElements, *flat), tensor_type(zeros).shape)
