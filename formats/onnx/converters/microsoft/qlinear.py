"""The ops of its own domain that onnxruntime's quantiser writes in the operator form."""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import SSAValue

from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.elementwise import Add, Divide, Floor, Multiply
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.windows import inverse
from xrelay.formats.onnx.converters.quantization import dequantize, quantize, zero_point_at
from xrelay.formats.onnx.converters.vision import whole_window_means
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import CONVERTERS, converts
from xrelay.formats.onnx.terms import MICROSOFT, standard_node

_SAFE_SCALES = 2.0**-50, 2.0**50
"""Between these, float32 holds a product of two dequantised values."""

converts("QuantizeLinear", domain=MICROSOFT)(quantize)
converts("DequantizeLinear", domain=MICROSOFT)(dequantize)


def _quantized(node: Node, value: SSAValue, scale: SSAValue, index: int, dtype: str) -> SSAValue:
    """The result, whose zero point is the input at `index`."""
    return node.emit(qnn.Quantize, value, scale, zero_point_at(node, index, dtype), out_dtype=dtype)


def _in_floats(
    node: Node, inputs: Sequence[int], output: int, compute: Callable[..., SSAValue]
) -> SSAValue:
    """Dequantise, compute, quantise. `inputs` are the positions of the tensors, each followed by
    its scale and zero point, and `output` is that of the result's scale.

    Where a dequantised value might overflow, only ratios of the scales are used.
    """
    scales, of_result, factor = [node[index + 1] for index in inputs], node[output], None
    one = node.scalar(1, of_result)
    is_safe = all(_is_safe(node.known(scale)) for scale in (*scales, of_result))
    if node.op_type == "QLinearSoftmax":
        of_result = _whole_steps(node, of_result)
    elif node.op_type == "QLinearMul" and not is_safe:
        factor = node.emit(Divide, node.emit(Multiply, *scales), of_result)
        scales, of_result = [one, one], one
    elif node.op_type != "QLinearSigmoid" and not is_safe:
        scales, of_result = [node.emit(Divide, scale, of_result) for scale in scales], one
    values = (
        node.emit(qnn.Dequantize, node[i], scale, zero_point_at(node, i + 2, node.dtype(i)))
        for i, scale in zip(inputs, scales)
    )
    result = node.emit(Multiply, compute(*values), factor) if factor else compute(*values)
    return _quantized(node, result, of_result, output + 1, node.dtype(inputs[0]))


def _whole_steps(node: Node, scale: SSAValue) -> SSAValue:
    """The scale of onnxruntime's softmax, which has a whole number of steps from 0 to 1."""
    known, one = node.known(scale), node.scalar(1, scale)
    if known is not None and known.all() and not (1 / known % 1).any():
        return scale
    return node.emit(Divide, one, node.emit(Floor, node.emit(Divide, one, scale)))


def _is_safe(scale: Array | None) -> bool:
    least, most = _SAFE_SCALES
    return scale is not None and all(least <= abs(each) <= most for each in scale.flat)


def _standard_node(node: Node, *inputs: SSAValue) -> Node:
    """The standard op of the same name on these inputs, with this node's attributes."""
    op_type, opset = node.op_type.removeprefix("QLinear"), node.attribute("opset", 13)
    attributes = {name: value for name, value in node.attributes.items() if name != "opset"}
    return standard_node(node, op_type, opset, inputs, **attributes)


def _standard(node: Node, *inputs: SSAValue) -> SSAValue:
    twin = _standard_node(node, *inputs)
    results = CONVERTERS["", twin.op_type](twin)
    return results if isinstance(results, SSAValue) else results[0]


@converts("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax", domain=MICROSOFT)
def unary(node: Node) -> SSAValue:
    if node.op_type == "QLinearSoftmax":
        node.attributes.setdefault("axis", -1)
    return _in_floats(node, [0], 3, partial(_standard, node))


@converts("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def pool(node: Node) -> SSAValue:
    """With `count_include_pad`, even a window that reaches past the padding counts whole."""

    def channels_first(data: SSAValue) -> SSAValue:
        if node.attribute("count_include_pad") and node.attribute("ceil_mode"):
            return whole_window_means(_standard_node(node, data), data)
        return _standard(node, data)

    def channels_last(data: SSAValue) -> SSAValue:
        order = (0, node.rank() - 1, *range(1, node.rank() - 1))
        means = channels_first(node.emit(Transpose, data, axes=order))
        return node.emit(Transpose, means, axes=inverse(order))

    compute = channels_last if node.attribute("channels_last") else channels_first
    return _in_floats(node, [0], 3, compute)


@converts("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(node: Node) -> SSAValue:
    return _in_floats(node, [0, 3], 6, partial(_standard, node))


@converts("QLinearWhere", domain=MICROSOFT)
def where(node: Node) -> SSAValue:
    return _in_floats(node, [1, 4], 7, partial(_standard, node, node[0]))


@converts("QLinearConcat", domain=MICROSOFT)
def concatenate(node: Node) -> SSAValue:
    return _in_floats(node, range(2, len(node.inputs), 3), 0, partial(_standard, node))


@converts("QGemm", domain=MICROSOFT)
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
    factor = node.times(node.emit(Multiply, node[1], node[4]), node.attribute("alpha", 1.0))
    result = node.emit(Multiply, node.cast(sums, "float32"), factor)
    if node.optional(7) is None:
        return result
    return _quantized(node, result, node[7], 8, node.dtype(8 if node.optional(8) else 0))
