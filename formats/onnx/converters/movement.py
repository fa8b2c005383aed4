"""Constants, shapes, and ops that only move elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder import relay_operators
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.ops.blocks import DepthToSpace, SpaceToDepth
from xrelay.dialects.ops.creation import Arange, Full, NdarraySize, ShapeOf
from xrelay.dialects.ops.movement import BroadcastTo, Split, StridedSlice, Take, Tile, Transpose
from xrelay.dialects.ops.reshape import BatchFlatten, ExpandDims
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin

twin("DepthToSpace", DepthToSpace, block_size="blocksize", mode="mode")
twin("Expand", BroadcastTo, {"mutual": True}, shape="shape")
twin("Gather", Take, {"mode": "raise"}, axis="axis")
twin("Shape", ShapeOf, {"dtype": "int64"}, start="start", end="end")
twin("Size", NdarraySize, {"dtype": "int64"})
for _name in ("Slice", "DynamicSlice"):
    twin(_name, StridedSlice, {"slice_mode": "clamp"},
         begin="starts", end="ends", axes="axes", strides="steps")  # fmt: skip
twin("SpaceToDepth", SpaceToDepth, block_size="blocksize", mode="mode")
twin("Tile", Tile, reps="repeats")
twin("Transpose", Transpose, axes="perm")
twin("Unsqueeze", ExpandDims, axis="axes")

_LITERAL_DTYPES = {"int": np.int64, "float": np.float32, "string": object}


@converts("Constant")
def constant(node: Node) -> WeightsAttr:
    if len(node.attributes) != 1:
        raise Error("needs exactly one value")
    ((name, value),) = node.attributes.items()
    dtype = _LITERAL_DTYPES.get(name.removeprefix("value_").removesuffix("s"))
    return WeightsAttr(np.asarray(value, dtype))


@converts("ConstantOfShape")
def constant_of_shape(node: Node) -> SSAValue:
    fill = node.attribute("value", np.zeros((), np.float32))
    return node.emit(Full, node.constant(fill.reshape(())), shape=node[0])


@converts("Range")
def arange(node: Node) -> SSAValue:
    start, stop, step = map(node.as_scalar, node.tensors)
    return node.emit(Arange, start=start, stop=stop, step=step, dtype=node.dtype())


@converts("Reshape")
def reshape(node: Node) -> SSAValue:
    shape, allowzero = node.literal_argument("shape"), node.attribute("allowzero", 0)
    return relay_operators.reshape(node.builder, node[0], newshape=shape, allowzero=allowzero)


@converts("Flatten")
def flatten(node: Node) -> SSAValue:
    shape, axis = node.shape(), node.attribute("axis")
    axis = axis if axis == len(shape) else normalize_axis(axis, len(shape))
    if axis == 1:
        return node.emit(BatchFlatten, node[0])
    return node.reshape(node[0], (dims.product(shape[:axis]), dims.product(shape[axis:])))


@converts("Split")
def split(node: Node) -> Sequence[SSAValue]:
    axis, count = node.attribute("axis", 0), node.output_count
    sizes: Any = node.argument("split", node.attribute("split"))
    if node.opset < 2 and isinstance(sizes, SSAValue):  # it has the data's dtype there
        sizes = node.cast(sizes, "int64")
    if sizes is None and node.attribute("num_outputs", count) != count:
        raise Error(f"'num_outputs' is not the number of outputs, {count}")
    if sizes is None and node.opset >= 18:
        dim = node.shape()[normalize_axis(axis, node.rank())]
        if dim % count != 0:
            part = dims.ceildiv(dim, count)
            sizes = (*(part,) * (count - 1), dim - part * (count - 1))
    if sizes is None:
        return node.emit_all(Split, node[0], indices_or_sections=count, axis=axis)
    return node.emit_all(Split, node[0], sizes=sizes, axis=axis)
