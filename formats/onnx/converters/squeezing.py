"""`Squeeze`. Without axes, a symbolic dim decides the rank, which must be static.

Such a node becomes an `If` on that dim, which takes in later nodes until the ranks agree again. If
they never do, a guard requires that the dim is not 1. `sinking.py` moves the nodes.
"""

from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Relation
from xrelay.dialects.ops.reshape import Squeeze
from xrelay.formats.onnx.containers import RanksDiffer
from xrelay.formats.onnx.converters.branches import branch
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts
from xrelay.formats.onnx.sinking import CHOICES


def _open_axes(node: Node) -> list[int]:
    return [a for a, dim in enumerate(node.shape()) if Relation(dim, "==", 1).decide() is None]


@converts("Squeeze")
def squeeze(node: Node) -> SSAValue:
    if (axes := node.literal_argument("axes")) is not None:
        return node.emit(Squeeze, node[0], axis=axes)
    choices, open_axes = node.attribute(CHOICES, ()), _open_axes(node)
    if len(choices) < len(open_axes):
        raise RanksDiffer("a dim decides the rank")
    ones = [axis for axis, is_one in zip(open_axes, choices) if is_one]
    return node.emit(Squeeze, node.emit(Squeeze, node[0], axis=ones) if ones else node[0])


@converts("If")
def branch_on_dim(node: Node) -> Any:
    """An `If` that stands for a `Squeeze` reads the data, and tests its next open dim."""
    if CHOICES not in node.attributes:
        return branch(node)
    dim = node.shape()[_open_axes(node)[len(node.attribute(CHOICES))]]
    truth = dims.select(Relation(dim, "==", 1), 1, 0)
    condition: Any = node.dim_value(truth, "bool")
    try:
        return branch(node.changed(condition))
    finally:
        if condition.first_use is None:
            node.builder.block.erase_op(condition.owner)
