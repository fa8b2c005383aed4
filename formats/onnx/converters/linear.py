"""Matrix products, convolutions and pools."""

from collections.abc import Sequence
from typing import Any, TypeVar

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder import relay_operators
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import pooling
from xrelay.dialects.ops.convolution import Conv1d, Conv2d, Conv3d
from xrelay.dialects.ops.elementwise import Add
from xrelay.dialects.ops.matmul import Dense, Matmul
from xrelay.dialects.ops.movement import BroadcastTo
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.dialects.ops.reduce import Max, Mean
from xrelay.dialects.ops.windows import Window
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin

T = TypeVar("T")

twin("MatMul", Matmul)


@converts("Gemm")
def gemm(node: Node) -> SSAValue:
    if node.rank(1) != 2 or (node.rank(0) != 2 and node.opset < 29):
        raise Error("the operands must be matrices")
    swap_a, swap_b = node.attribute("transA"), node.attribute("transB")
    if swap_b and not swap_a:
        result = node.emit(Dense, node[0], node[1])
    else:
        result = node.emit(Matmul, node[0], node[1], transpose_a=swap_a, transpose_b=swap_b)
    alpha, beta, bias = node.attribute("alpha"), node.attribute("beta"), node.optional(2)
    whole = node.dtype() in FLOAT or (alpha.is_integer() and beta.is_integer())
    dtype = node.dtype() if whole else "float64"
    result = node.times(node.cast(result, dtype), alpha)
    if bias is not None and beta != 0:
        shape = tensor_type(result).shape
        pairs = zip(node.shape(2)[::-1], shape[::-1])
        if node.rank(2) > len(shape) or any(dim not in (1, goal) for dim, goal in pairs):
            bias = node.emit(BroadcastTo, bias, shape=shape)
        result = node.emit(Add, result, node.times(node.cast(bias, dtype), beta))
    return node.cast(result, node.dtype())


def by_spatial_rank(node: Node, *definitions: T) -> T:
    """Of the definitions for one, two and three spatial dims, the one for the first input."""
    if not 3 <= node.rank() < 3 + len(definitions):
        raise Error(f"the data must be of rank 3 to {2 + len(definitions)}, got {node.rank()}")
    return definitions[node.rank() - 3]


def window_attributes(node: Node) -> dict[str, Any]:
    """The attributes of a `Windowed` op."""
    rank, auto_pad = node.rank() - 2, node.attribute("auto_pad", "NOTSET")
    attributes: dict[str, Any] = {
        "strides": node.attribute("strides") or (1,) * rank,
        "dilation": node.attribute("dilations") or (1,) * rank,
    }
    if auto_pad in ("NOTSET", ""):
        attributes["padding"] = node.attribute("pads") or (0,) * 2 * rank
    elif auto_pad != "VALID":
        attributes["auto_pad"] = auto_pad.lower()
    return attributes


def convolution_attributes(node: Node, weight: SSAValue) -> dict[str, Any]:
    shape = tensor_type(weight).shape
    kernel = node.attribute("kernel_shape") or (shape[2:] if dims.is_static(shape[2:]) else None)
    channels = shape[0] if shape and isinstance(shape[0], int) else None
    sizes = {"groups": node.attribute("group"), "channels": channels, "kernel_size": kernel}
    return window_attributes(node) | sizes


@converts("Conv")
def conv(node: Node) -> SSAValue:
    definition = by_spatial_rank(node, Conv1d, Conv2d, Conv3d)
    result = node.emit(definition, node[0], node[1], **convolution_attributes(node, node[1]))
    return with_bias(node, result, 2)


def with_bias(node: Node, result: SSAValue, index: int) -> SSAValue:
    """Add the input at `index` to each channel, if it is given."""
    return result if (bias := node.optional(index)) is None else node.emit(BiasAdd, result, bias)


def pool_attributes(node: Node) -> dict[str, Any]:
    ceil_mode = bool(node.attribute("ceil_mode"))
    rounding = {"ceil_mode": ceil_mode, "drop_padded_window": ceil_mode}
    return {"pool_size": node.attribute("kernel_shape"), **window_attributes(node), **rounding}


@converts("MaxPool")
def max_pool(node: Node) -> Sequence[SSAValue]:
    definition = by_spatial_rank(node, pooling.MaxPool1d, pooling.MaxPool2d, pooling.MaxPool3d)
    attributes = pool_attributes(node)
    if node.wants(1):
        attributes |= {"return_indices": True, "storage_order": node.attribute("storage_order")}
    return relay_operators.max_pool(node.builder, definition, node[0], **attributes)


@converts("AveragePool")
def average_pool(node: Node) -> SSAValue:
    definition = by_spatial_rank(node, pooling.AvgPool1d, pooling.AvgPool2d, pooling.AvgPool3d)
    include = node.attribute("count_include_pad", False)
    spec = definition(count_include_pad=include, **pool_attributes(node))
    if (
        include
        and spec.ceil_mode
        and any(map(_overhangs, spec.windows(ShapeRules(), node.shape())))
    ):
        raise Error(
            "with count_include_pad, ONNX and onnxruntime disagree on the divisor of a dilated "
            "window that ceil_mode lets reach past the padding"
        )
    return node.builder.emit(spec, node[0])


def _overhangs(window: Window) -> bool:
    return window.dilation > 1 and not dims.proves_le(window.overhang, window.after)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> SSAValue:
    is_max = node.op_type == "GlobalMaxPool"
    if node.rank() == 4:
        return node.emit(pooling.GlobalMaxPool2d if is_max else pooling.GlobalAvgPool2d, node[0])
    axes = tuple(range(2, node.rank()))
    return (
        node.emit(Max if is_max else Mean, node[0], axis=axes, keepdims=True) if axes else node[0]
    )
