"""What ops meant before opset 7, and the experimental ops of that time that onnxruntime runs."""

from collections.abc import Callable
from typing import Any

from onnx import TensorProto
from xdsl.ir import SSAValue

from xrelay.dialects.decomposition import Term
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ops.movement import Tile
from xrelay.dialects.ops.padding import Pad
from xrelay.formats.onnx.converters import elementwise, indexing, movement, random, vision  # noqa: F401  (registers what is changed here)
from xrelay.formats.onnx.converters.activations import softplus
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import CONVERTERS, Converter, converts
from xrelay.formats.onnx.terms import NodeOps, converts_terms, plus, times

OldConverter = Callable[[Node, Converter], Any]
"""Is also given the converter of the later opsets."""


def before(opset: int, *op_types: str) -> Callable[[OldConverter], OldConverter]:
    def register(old: OldConverter) -> OldConverter:
        def by_opset(later: Converter) -> Converter:
            return lambda node: old(node, later) if node.opset < opset else later(node)

        CONVERTERS.update({("", name): by_opset(CONVERTERS["", name]) for name in op_types})
        return old

    return register


@before(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
def broadcast_by_attribute(node: Node, later: Converter) -> Any:
    """The second operand's dims start at `axis` of the first's."""
    if not node.attribute("broadcast") or "axis" not in node.attributes or not node.rank(1):
        return later(node)
    axis = normalize_axis(node.attribute("axis"), node.rank())
    if axis + node.rank(1) > node.rank() and set(node.shape(1)) != {1}:
        raise Error(f"{node.rank(1)} dims from axis {axis} do not fit in rank {node.rank()}")
    trailing = (1,) * (node.rank() - axis - node.rank(1))
    return later(node.changed(node[0], node.reshape(node[1], (*node.shape(1), *trailing))))


@before(6, "Cast")
def cast_by_name(node: Node, later: Converter) -> Any:
    return later(node.changed(to=TensorProto.DataType.Value(node.attribute("to").upper())))


@before(4, "Concat")
def concatenate_channels(node: Node, later: Converter) -> Any:
    return later(node.changed(axis=node.attribute("axis", 1)))


@before(2, "Pad")
def pad(node: Node, later: Converter) -> Any:
    return later(node.changed(pads=node.attribute("paddings")))


@before(7, "Upsample")
def upsample(node: Node, later: Converter) -> Any:
    scales = 1, 1, node.attribute("height_scale"), node.attribute("width_scale")
    return later(node.changed(scales=scales))


@before(6, "Tile")
def tile_one_axis(node: Node, _: Converter) -> SSAValue:
    count, axis = (node.static(node.as_scalar(node[i]), w) for i, w in ((1, "tiles"), (2, "axis")))
    axis = normalize_axis(int(axis), node.rank())
    return node.emit(
        Tile, node[0], reps=[int(count) if a == axis else 1 for a in range(node.rank())]
    )


@before(7, "BatchNormalization")
def batch_norm(node: Node, later: Converter) -> Any:
    """Vectors run along the channels, whatever `spatial` says."""
    training = node.attributes.get("is_test") == 0
    return later(node.changed(training_mode=training, spatial=node.rank(1) == 1))


@before(7, "Dropout")
def dropout(node: Node, later: Converter) -> Any:
    if node.attributes.get("is_test") != 0:
        return later(node)
    ratio, training = node.constant(node.attribute("ratio")), node.constant(True)
    result, mask = later(node.changed(node[0], ratio, training))
    return result, node.cast(mask, node.dtype())


@converts_terms("Affine")
def affine(relay: NodeOps, x: Term, *, alpha: float, beta: float) -> Term:
    return x * alpha + beta


@converts_terms("Scale", "ImageScaler")
def scale(relay: NodeOps, x: Term, *, scale: float) -> Term:
    bias = relay.node.attributes.get("bias")
    return plus(times(x, scale), bias and relay.const(bias, x.dtype).along(1, x.rank))


@converts_terms("ScaledTanh", "ParametricSoftplus")
def scaled_activation(relay: NodeOps, x: Term, *, alpha: float, beta: float) -> Term:
    x = times(x, beta)
    return times(relay.tanh(x) if relay.node.op_type == "ScaledTanh" else softplus(relay, x), alpha)


@converts("Crop")
def crop(node: Node) -> SSAValue:
    """`scale`, if it is given, is the height and width of the result."""
    left, top, right, bottom = node.attribute("border")
    if "scale" in node.attributes:
        (height, width), (*_, rows, columns) = node.attribute("scale"), node.shape()
        bottom, right = rows - top - height, columns - left - width
    return node.emit(Pad, node[0], pad_width=((0, 0), (0, 0), (-top, -bottom), (-left, -right)))
