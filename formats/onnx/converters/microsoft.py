"""The ops of its own domain that onnxruntime's quantiser writes in the operator form."""

from collections.abc import Sequence

from onnx import NodeProto
from xdsl.ir import SSAValue

from xrelay.dialects.errors import Error
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.elementwise import Add, Multiply
from xrelay.dialects.ops.movement import Transpose
from xrelay.formats.onnx.converters.quantization import zero_point_at
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import CONVERTERS, converts
from xrelay.formats.onnx.schemas import find_signature

DOMAIN = "com.microsoft"


def _dequantized(node: Node, index: int) -> SSAValue:
    """The input at `index`, which its scale and zero point follow."""
    zero_point = zero_point_at(node, index + 2, node.dtype(index))
    return node.emit(qnn.Dequantize, node[index], node[index + 1], zero_point)


def _quantized(node: Node, value: SSAValue, index: int, dtype: str) -> SSAValue:
    """The result, whose scale and zero point are the inputs from `index` on."""
    zero_point = zero_point_at(node, index + 1, dtype)
    return node.emit(qnn.Quantize, value, node[index], zero_point, out_dtype=dtype)


def _in_floats(node: Node, inputs: Sequence[SSAValue]) -> SSAValue:
    """The standard op of the same name, with this node's attributes."""
    if node.attribute("channels_last"):
        raise Error("'channels_last' is not supported")
    op_type, opset = node.op_type.removeprefix("QLinear"), node.attribute("opset", 13)
    values = {str(index): value for index, value in enumerate(inputs)}
    scope, signature = node.scope.nested(values=values), find_signature("", op_type, opset)
    twin = Node(NodeProto(op_type=op_type), scope, opset, signature, list(values), node.attributes)
    results = CONVERTERS["", op_type](twin)
    return results if isinstance(results, SSAValue) else results[0]


@converts(
    *("QLinearAveragePool", "QLinearGlobalAveragePool"),
    *("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"),
    domain=DOMAIN,
)
def unary(node: Node) -> SSAValue:
    if node.op_type == "QLinearSoftmax":
        node.attributes.setdefault("axis", -1)
    return _quantized(node, _in_floats(node, [_dequantized(node, 0)]), 3, node.dtype())


@converts("QLinearAdd", "QLinearMul", domain=DOMAIN)
def binary(node: Node) -> SSAValue:
    result = _in_floats(node, [_dequantized(node, 0), _dequantized(node, 3)])
    return _quantized(node, result, 6, node.dtype())


@converts("QLinearWhere", domain=DOMAIN)
def where(node: Node) -> SSAValue:
    result = _in_floats(node, [node[0], _dequantized(node, 1), _dequantized(node, 4)])
    return _quantized(node, result, 7, node.dtype(1))


@converts("QLinearConcat", domain=DOMAIN)
def concatenate(node: Node) -> SSAValue:
    parts = [_dequantized(node, index) for index in range(2, len(node.inputs), 3)]
    return _quantized(node, _in_floats(node, parts), 0, node.dtype(2))


@converts("QGemm", domain=DOMAIN)
def gemm(node: Node) -> SSAValue:
    """The bias is added to the exact sums. Without a scale of its own, the result is a float."""
    a, b = (
        node.emit(Transpose, node[index]) if node.attribute(name) else node[index]
        for index, name in ((0, "transA"), (3, "transB"))
    )
    zero_points = (zero_point_at(node, index + 2, node.dtype(index)) for index in (0, 3))
    sums = node.emit(qnn.QuantizedMatmul, a, b, *zero_points)
    if (bias := node.optional(6)) is not None:
        sums = node.emit(Add, sums, bias)
    factor = node.emit(Multiply, node[1], node[4])
    factor = node.emit(Multiply, factor, node.scalar(node.attribute("alpha", 1.0), factor))
    result = node.emit(Multiply, node.cast(sums, "float32"), factor)
    if node.optional(7) is None:
        return result
    return _quantized(node, result, 7, node.dtype(8 if node.optional(8) else 0))
