"""Softmax and normalisations."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.ops import normalization as ops
from xrelay.dialects.rules import normalize_axis
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin

twin("InstanceNormalization", ops.InstanceNorm, epsilon="epsilon")


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> SSAValue:
    """Before opset 13, all the axes from `axis` on count as one."""
    definition = ops.Softmax if node.op_type == "Softmax" else ops.LogSoftmax
    shape, axis = node.shape(), node.attribute("axis")
    first = normalize_axis(axis, len(shape))
    if node.opset >= 13 or first == len(shape) - 1:
        return node.emit(definition, node[0], axis=axis)
    rows = node.reshape(node[0], (*shape[:first], dims.product(shape[first:])))
    return node.reshape(node.emit(definition, rows), shape)


@converts("BatchNormalization")
def batch_norm(node: Node) -> Sequence[SSAValue]:
    vectors = (node.cast(vector, node.dtype()) for vector in node.tensors[1:])
    return [node.emit(ops.BatchNorm, node[0], *vectors, epsilon=node.attribute("epsilon"))]


@converts("LayerNormalization")
def layer_norm(node: Node) -> Any:
    shape, bias = node.shape(), node.optional(2)
    tail = shape[normalize_axis(node.attribute("axis"), len(shape)) :]
    fits = len(tail) == 1 and all(node.shape(i) == tail for i in (1, 2) if node.optional(i))
    if not fits or node.wants(1) or node.wants(2):
        return NotImplemented
    epsilon = node.attribute("epsilon")
    return node.emit(
        ops.LayerNorm, node[0], node[1], bias or node[1], epsilon=epsilon, center=bias is not None
    )
