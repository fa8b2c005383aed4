"""Quantisation: ONNX's own ops where they mean the same, and plain arithmetic elsewhere."""

import numpy as np

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import FLOAT, INTEGER, bit_width, extremes, numpy_dtype
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.elementwise import Cast, Round
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.ops.elementwise import cast, round_
from xrelay.formats.onnx.writer.ops.linear import convolve, of_each_rank
from xrelay.formats.onnx.writer.site import Site, exports

_NATIVE = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16))


def _as_dtype(site: Site, zero_point: Tensor, dtype: str) -> Tensor | None:
    """The zero point in the quantised dtype, if it is sure to fit."""
    if zero_point.dtype == dtype:
        return zero_point
    if zero_point.value is None:
        return None
    narrow = zero_point.value.astype(np.float64).astype(numpy_dtype(dtype))
    fits = np.array_equal(narrow.astype(np.float64), zero_point.value.astype(np.float64))
    return site.constant(narrow) if fits else None


def _single(site: Site, parameter: Tensor) -> Tensor:
    return site.reshape(parameter, ()) if site.size(parameter) == 1 else parameter


def _unshared(site: Site, x: Tensor, zero_point: Tensor) -> Tensor:
    """onnxruntime may turn a weight and its zero point to uint8, and fails on a shared one."""
    if x.dtype != "int8" or x.value is None or zero_point.value is None:
        return zero_point
    return site.graph.node("Constant", [], [x.dtype], value=zero_point.value)[0]


def _linear(
    site: Site, op_type: str, spec: qnn.Scaled, dtype: str, x: Tensor, scale: Tensor, zero: Tensor
) -> Tensor | None:
    """ONNX's op, for which the scale and the zero point have one shape."""
    offset = _as_dtype(site, zero, dtype)
    if offset is None:
        return None
    scale, offset = _single(site, scale), _single(site, offset)
    if scale.shape != offset.shape:
        if offset.value is None or offset.rank or not all(type(n) is int for n in scale.shape):
            return None
        offset = site.constant(np.broadcast_to(offset.value, scale.shape))  # type: ignore[arg-type]
    offset = _unshared(site, x, offset)
    if spec.block_size or bit_width(dtype) == 16:
        site.graph.model.need_opset(21)
    site.graph.model.quantizes_to_int8 |= (op_type, dtype) == ("QuantizeLinear", "int8")
    options = {"axis": spec.axis, "block_size": spec.block_size or None} if scale.rank else {}
    return site.graph.node(op_type, [x, scale, offset], [site.result.dtype], **options)[0]


def _spread(site: Site, spec: qnn.Scaled, parameter: Tensor, x: Tensor, dtype: str) -> Tensor:
    parameter = _single(site, parameter.cast(dtype))
    if parameter.rank and spec.block_size > 0:
        blocks = site.arange(x.shape[spec.axis]) / spec.block_size
        return site.op("Gather", parameter, blocks, axis=spec.axis)
    return site.along(parameter, spec.axis, x.rank) if parameter.rank else parameter


@exports("qnn.quantize")
def quantize(site: Site, spec: qnn.Quantize, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    dtype = spec.out_dtype
    is_usual = dtype in _NATIVE and {x.dtype, scale.dtype, spec.precision or x.dtype} == {"float32"}
    is_usual &= spec.ties == "even"
    if is_usual and (result := _linear(site, "QuantizeLinear", spec, dtype, x, scale, zero)):
        return result
    wide = "float64" if "float64" in (x.dtype, scale.dtype) or x.dtype in INTEGER else "float32"
    precision = spec.precision or (x.dtype if x.dtype == scale.dtype in FLOAT else wide)
    quotient = x.cast(precision) / _spread(site, spec, scale, x, precision)
    wide = "float64" if bit_width(dtype) > 16 else wide
    offset = _spread(site, spec, zero, x, wide)
    if dtype in FLOAT:
        return cast(site, Cast(dtype=dtype, saturate=spec.saturate), quotient.cast(wide) + offset)
    shifted = round_(site, Round(ties=spec.ties), quotient.cast(wide)) + offset
    least, most = map(float, extremes(numpy_dtype(dtype)))
    is_above = site.op("Greater", shifted, least)  # NaN is not, and becomes the least
    return site.op("Where", is_above, site.op("Min", shifted, most), least)


@exports("qnn.dequantize")
def dequantize(site: Site, spec: qnn.Dequantize, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    unshifted = x.dtype == "int32" and zero.value is not None and not zero.value.any()
    is_usual = (x.dtype in _NATIVE or unshifted) and scale.dtype == spec.out_dtype == "float32"
    if is_usual and (result := _linear(site, "DequantizeLinear", spec, x.dtype, x, scale, zero)):
        return result
    wide = "float64" if spec.out_dtype == "float64" else "float32"
    return (x.cast(wide) - _spread(site, spec, zero, x, wide)) * _spread(site, spec, scale, x, wide)


@exports("qnn.matmul")
def matmul(site: Site, spec: OpDef, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    first, second = _as_dtype(site, a_zero, a.dtype), _as_dtype(site, b_zero, b.dtype)
    by_column = b.rank == 2 and b_zero.shape == b.shape[1:]
    if first and second and site.size(first) == 1 and (site.size(second) == 1 or by_column):
        zeros = _single(site, first), _unshared(site, b, _single(site, second))
        return site.op("MatMulInteger", a, b, *zeros)
    centered = (x.cast("int32") - zero.cast("int32") for x, zero in ((a, a_zero), (b, b_zero)))
    return site.op("MatMul", *centered)


@exports(*of_each_rank("qnn.conv{}d"))
def convolution(site: Site, spec: qnn.QuantizedConvolution, *operands: Tensor) -> Tensor:
    x, weight, x_zero, weight_zero, *_ = operands
    if (known := weight_zero.value) is not None and len(np.unique(known)) == 1:
        weight_zero = site.constant(known.flat[0])
    zeros = _as_dtype(site, x_zero, x.dtype), _as_dtype(site, weight_zero, weight.dtype)
    is_shared = site.size(x_zero) == site.size(weight_zero) == 1  # as onnxruntime needs
    if None in zeros or not is_shared or not spec.is_on_bytes(x.dtype, weight.dtype):
        wide = "int64" if spec.out_dtype == "int64" else "int32"
        centered = (
            (data.cast(wide) - _spread(site, channels, zero, data, wide)).shaped(data.shape)
            for data, zero, channels in zip(operands, operands[2:], spec.channel_axes)
        )
        return convolve(site, spec.convolution, "Conv", *centered)
    return convolve(
        site, spec.convolution, "ConvInteger", x, weight, *(_single(site, z) for z in zeros if z)
    )


@exports("nn.bias_add")
def bias_add(site: Site, spec: BiasAdd, x: Tensor, bias: Tensor) -> Tensor | None:
    """A quantised bias goes into its `Conv`, so that a runtime can run the unit on int8."""
    node, order = x.node, list(range(x.rank))
    if node and node.op_type == "Transpose" and (before := node.inputs[0]):  # to channels last
        node, order = before.node, node.attributes["perm"]
    if bias.node is None or bias.node.op_type != "DequantizeLinear" or order[spec.axis] != 1:
        return None
    if node is None or node.op_type != "Conv" or len(node.inputs) != 2 or x.dtype != bias.dtype:
        return None
    (result,) = site.graph.node("Conv", [*node.inputs, bias], [x.dtype], **node.attributes)
    if result.node and node.name:  # the first Conv stays only if something else reads it
        result.node.name, node.name = node.name, site.graph.model.unique(node.name)
    return site.transpose(result, order)
