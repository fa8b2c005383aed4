"""`If`."""

from collections.abc import Sequence
from typing import Any

from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts


@converts("If")
def branch(node: Node) -> Sequence[Any]:
    then, otherwise = node.attribute("then_branch"), node.attribute("else_branch")
    return node.builder.branch(
        node.as_scalar(node[0]),
        lambda: then.scope.nested().run_subgraph(then.proto, ()),
        lambda: otherwise.scope.nested().run_subgraph(otherwise.proto, ()),
    )
