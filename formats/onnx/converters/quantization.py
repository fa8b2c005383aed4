"""Quantised models, in the quantise-dequantise form and in the operator form."""

from xdsl.ir import SSAValue

from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.elementwise import Divide, Multiply
from xrelay.dialects.ops.packed_weights import DequantizePacked
from xrelay.formats.onnx.converters.linear import by_spatial_rank, convolution_attributes, with_bias
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts


def zero_point_at(node: Node, index: int, dtype: str) -> SSAValue:
    return node.constant(0, dtype) if node.optional(index) is None else node[index]


def _granularity(node: Node) -> dict[str, int]:
    return {"axis": node.attribute("axis", 1), "block_size": node.attribute("block_size", 0)}


@converts("QuantizeLinear")
def quantize(node: Node) -> SSAValue:
    given = "uint8" if node.optional(2) is None else node.dtype(2)
    dtype = node.dtype_attribute("output_dtype", given)
    if node.optional(2) is not None and dtype != given:
        raise Error(f"output_dtype is {dtype}, but the zero point is {given}")
    attributes = {
        "out_dtype": dtype,
        "saturate": node.attribute("saturate", 1),
        **_granularity(node),
    }
    if node.attribute("precision"):
        attributes["precision"] = node.dtype_attribute("precision")
    return node.emit(qnn.Quantize, node[0], node[1], zero_point_at(node, 2, dtype), **attributes)


@converts("DequantizeLinear")
def dequantize(node: Node) -> SSAValue:
    operands = node[0], node[1], zero_point_at(node, 2, node.dtype())
    dtype = node.dtype_attribute("output_dtype", node.dtype(1))
    return node.emit(qnn.Dequantize, *operands, out_dtype=dtype, **_granularity(node))


@converts("DequantizePacked")
def dequantize_packed(node: Node) -> SSAValue:
    attributes = {name: node.attribute(name) for name in ("format", "shape")}
    dtype = node.dtype_attribute("output_dtype")
    return node.emit(DequantizePacked, node[0], out_dtype=dtype, **attributes)


def _per_row(node: Node, parameter: SSAValue) -> SSAValue:
    """A vector of parameters for the left matrix has one for each row."""
    found = tensor_type(parameter)
    is_vector = found.rank == 1 and found.size != 1
    return node.reshape(parameter, (found.size, 1)) if is_vector else parameter


def _shared(node: Node, zero_point: SSAValue) -> SSAValue:
    """Exporters repeat one zero point for each channel. Back ends do better with a scalar."""
    known = node.known(zero_point)
    if known is None or known.size < 2 or (known != known.flat[0]).any():
        return zero_point
    return node.constant(known.flat[0], tensor_type(zero_point).dtype)


def _integer_product(node: Node, data: int, weight: int, *zero_points: int) -> SSAValue:
    """The int32 matrix product or convolution of the inputs at these indices."""
    zeros = [zero_point_at(node, z, node.dtype(x)) for z, x in zip(zero_points, (data, weight))]
    zeros[1] = _shared(node, zeros[1])
    if "MatMul" in node.op_type:
        zeros[0] = _per_row(node, zeros[0])
        return node.emit(qnn.QuantizedMatmul, node[data], node[weight], *zeros)
    definition = by_spatial_rank(
        node, qnn.QuantizedConv1d, qnn.QuantizedConv2d, qnn.QuantizedConv3d
    )
    attributes = convolution_attributes(node, node[weight])
    return node.emit(definition, node[data], node[weight], *zeros, **attributes)


@converts("MatMulInteger", "ConvInteger")
def integer_product(node: Node) -> SSAValue:
    return _integer_product(node, 0, 1, 2, 3)


@converts("QLinearMatMul", "QLinearConv")
def requantized_product(node: Node) -> SSAValue:
    """The exact sums, times one float32 factor, rounded to the result's dtype."""
    sums = _integer_product(node, 0, 3, 2, 5)
    of_data, of_weight, of_result = (node.cast(node[index], "float32") for index in (1, 4, 6))
    if node.op_type == "QLinearMatMul":
        of_data = _per_row(node, of_data)
    else:
        if node.rank(4):
            of_weight = node.reshape(of_weight, (*node.shape(4), *(1,) * (node.rank() - 2)))
        sums = with_bias(node, sums, 8)
    factor = node.emit(Divide, node.emit(Multiply, of_data, of_weight), node.as_scalar(of_result))
    scaled = node.emit(Multiply, node.cast(sums, "float32"), factor)
    one, zero_point = node.scalar(1, scaled), node.as_scalar(node[7])
    return node.emit(qnn.Quantize, scaled, one, zero_point, out_dtype=node.dtype(7))
