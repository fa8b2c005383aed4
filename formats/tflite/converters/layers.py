"""Convolutions, products, pooling, normalisation and resizing. All are channels-last."""

import struct
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.channelwise import Lrn
from xrelay.dialects.ops.convolution import Conv2d, Conv3d
from xrelay.dialects.ops.elementwise import Multiply, Sqrt
from xrelay.dialects.ops.matmul import Dense, Matmul
from xrelay.dialects.ops.movement import Take
from xrelay.dialects.ops.normalization import BiasAdd, L2Normalize, LogSoftmax, Softmax
from xrelay.dialects.ops.pooling import AvgPool2d, MaxPool2d
from xrelay.dialects.ops.resize import Resize
from xrelay.dialects.ops.transposed_convolution import Conv2dTranspose, Conv3dTranspose
from xrelay.formats.tflite.converters.elementwise import fused_activation
from xrelay.formats.tflite.model_file import Scales, Tensor
from xrelay.formats.tflite.node import Node, is_quantized
from xrelay.formats.tflite.registry import converts, option, twin

_SAME = 0
_SAME_IN_C = 1
"""MediaPipe's options are a struct of the C interface, which numbers the paddings from 1."""
_TIES_AWAY = 1 - 2**-21
"""A scale that rounds a mean of bytes to the nearest, and a tie away from zero, in any runtime."""


def _steps(node: Node, axes: str) -> dict[str, tuple[int, ...]]:
    dilations = (node.operator.options.get(f"Dilation{axis}Factor", 1) for axis in axes)
    strides = (node.option(f"Stride{axis}") for axis in axes)
    return {"strides": tuple(strides), "dilation": tuple(dilations)}


def _windows(node: Node, axes: str = "HW") -> dict[str, Any]:
    return _steps(node, axes) | {"auto_pad": "same_upper" * (node.option("Padding") == _SAME)}


def _biased(node: Node, product: SSAValue, index: int = 2, data: int = 0) -> SSAValue:
    if not node.has(index):
        return product
    bias = node.bias(index, data)
    return node.emit(BiasAdd, product, node.reshape(bias, (tensor_type(bias).size,)), axis=-1)


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(node: Node) -> SSAValue:
    layout = "OHWI" if node.operator.kind == "CONV_2D" else "IHWO"
    groups = node.shape()[-1] // node.shape(1)[layout.index("I")]
    if not isinstance(groups, int):  # the file leaves the channels open
        multiplier = node.option("DepthMultiplier") or 1
        groups = 1 if layout == "OHWI" else node.shape(1)[-1] // multiplier
    layouts = {"data_layout": "NHWC", "kernel_layout": layout}
    product = node.emit(Conv2d, node[0], node[1], groups=groups, **layouts, **_windows(node))
    return _biased(node, product)


@converts("CONV_3D")
def convolution_3d(node: Node) -> SSAValue:
    layouts = {"data_layout": "NDHWC", "kernel_layout": "DHWIO"}
    return _biased(node, node.emit(Conv3d, node[0], node[1], **layouts, **_windows(node, "DHW")))


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_convolution(node: Node) -> SSAValue:
    """The first input is the result's shape, which settles the padding."""
    definition, axes, layout = Conv2dTranspose, "HW", "OHWI"
    if node.operator.kind == "CONV_3D_TRANSPOSE":
        definition, axes, layout = Conv3dTranspose, "DHW", "DHWOI"
    steps, kernel = _steps(node, axes), [node.shape(1)[layout.index(axis)] for axis in axes]
    spans = zip(node.shape(2)[1:], kernel, steps["strides"], steps["dilation"])
    whole = [(n - 1) * stride + (k - 1) * dilation + 1 for n, k, stride, dilation in spans]
    wanted = list(map(node.as_dim, node.entries(0)[1:-1]))
    cut = [dims.maximum(n - size, 0) for n, size in zip(whole, wanted, strict=True)]
    added = [size + each - n for n, size, each in zip(whole, wanted, cut)]
    before = [each // 2 for each in cut]

    def product(**padding: Any) -> SSAValue:
        layouts = {"data_layout": f"N{axes}C", "kernel_layout": layout}
        return node.emit(definition, node[2], node[1], **layouts, **steps, **padding)

    if dims.is_static((*cut, *added)):
        padding = (*before, *(each - each // 2 for each in cut))
        return _biased(node, product(padding=padding, output_padding=added), 3, 2)
    result = product(output_padding=[stride - 1 for stride in steps["strides"]])
    for axis, (start, size) in enumerate(zip(before, wanted), 1):
        result = node.emit(Take, result, node.positions(size, start), axis=axis, mode="raise")
    return _biased(node, result, 3, 2)


@converts("Convolution2DTransposeBias")
def mediapipe_transposed_convolution(node: Node) -> SSAValue:
    if len(options := node.operator.custom_options) < 12:
        raise Error("its options must hold the padding and two strides")
    padding, across, down = struct.unpack_from("<3i", options)
    attributes = {"strides": (down, across), "auto_pad": "same_upper" * (padding == _SAME_IN_C)}
    layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
    return _biased(node, node.emit(Conv2dTranspose, node[0], node[1], **layouts, **attributes))


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> SSAValue:
    """The data is flattened as it is stored, so that the product is a unit by itself."""
    if node.option("WeightsFormat"):
        raise Error("shuffled weights are not supported")
    data, shape, depth = node.raw(0), node.shape(), node.shape(1)[-1]
    if not node.option("KeepNumDims"):
        data = node.reshape(data, (dims.floordiv(dims.product(shape), depth), depth))
    return _biased(node, node.emit(Dense, node.real(data, node.tensor(0)), node[1]))


twin("BATCH_MATMUL", Matmul, 2, transpose_a=option("AdjX", bool), transpose_b=option("AdjY", bool))


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: Node) -> SSAValue:
    size = node.option("FilterHeight"), node.option("FilterWidth")
    attributes = {"pool_size": size, "layout": "NHWC", **_windows(node)}
    if node.operator.kind == "L2_POOL_2D":
        squares = node.emit(Multiply, node[0], node[0])
        return node.emit(Sqrt, node.emit(AvgPool2d, squares, **attributes))
    definition = MaxPool2d if node.operator.kind == "MAX_POOL_2D" else AvgPool2d
    has_ties = bool(attributes["auto_pad"]) or size[0] * size[1] % 2 == 0
    is_bytes = is_quantized(tensor := node.tensor(0)) and tensor.dtype in ("int8", "uint8")
    if definition is AvgPool2d and has_ties and is_bytes and fused_activation(node) == "NONE":
        # LiteRT averages the stored bytes, and a later layer can magnify a tie that goes otherwise.
        steps = node.dequantize(node.raw(0), _in_steps_of(1, tensor))
        mean = node.emit(AvgPool2d, steps, **attributes)
        return node.quantize(mean, _in_steps_of(_TIES_AWAY, tensor))
    return node.emit(definition, node[0], **attributes)


def _in_steps_of(scale: float, tensor: Tensor) -> Tensor:
    return tensor._replace(quantization=Scales(np.full(1, scale, "f4"), np.zeros(1, "i8"), 0))


@converts("SOFTMAX")
def softmax(node: Node) -> SSAValue:
    return node.emit(Softmax, node.times(node[0], node.option("Beta")))


twin("LOG_SOFTMAX", LogSoftmax)
twin("L2_NORMALIZATION", L2Normalize, eps=1e-12, axis=(-1,))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> SSAValue:
    """TFLite's `alpha` scales the sum of the squares, and ours their mean."""
    size = 2 * node.option("Radius") + 1
    alpha, beta, bias = (float(node.option(name)) for name in ("Alpha", "Beta", "Bias"))
    return node.emit(Lrn, node[0], size=size, axis=-1, alpha=alpha * size, beta=beta, bias=bias)


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> SSAValue:
    mode = "half_pixel" if node.option("HalfPixelCenters") else "asymmetric"
    mode = "align_corners" if node.option("AlignCorners") else mode
    attributes = {"size": node.argument(1), "axes": (1, 2), "coordinate_transformation_mode": mode}
    if node.operator.kind == "RESIZE_NEAREST_NEIGHBOR":
        rounding = "floor" if mode == "asymmetric" else "round_prefer_ceil"
        attributes |= {"method": "nearest_neighbor", "rounding_method": rounding}
    return node.emit(Resize, node[0], **attributes)
