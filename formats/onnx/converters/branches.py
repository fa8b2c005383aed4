"""`If`."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.core import IfOp
from xrelay.dialects.errors import Error
from xrelay.formats.onnx.containers import common_form, form_of, materialize
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts

_BRANCHES = ("then_branch", "else_branch")


@converts("If")
def branch(node: Node) -> Sequence[Any]:
    """Exporters choose a rank by a test on shapes. If the test is decided, one branch is enough."""
    condition = node.as_scalar(node[0])
    op = node.builder.place(IfOp.of(condition))
    try:
        with node.scope.model.undone_on_failure():
            return _fill(node, op)
    except Error as error:
        truth = node.known(condition)
        if truth is None:
            raise
        if truth.dtype != bool:
            symbols = ", ".join(sorted(dims.symbols_of(truth.flat)))
            raise Error(f"{error}; shapes= can decide the branch by fixing {symbols}") from None
    node.builder.block.erase_op(op, safe_erase=False)
    return _run(node, _BRANCHES[not truth])


def _run(node: Node, name: str) -> list[Any]:
    graph = node.attribute(name)
    return graph.scope.nested().run_subgraph(graph.proto, ())


def _fill(node: Node, op: IfOp) -> Sequence[SSAValue]:
    builder, outcomes = node.builder, []
    for region, name in zip(op.regions, _BRANCHES):
        with builder.inside(region.block):
            outcomes.append(_run(node, name))
    if len(outcomes[0]) != len(outcomes[1]):
        raise Error("the branches differ in their number of outputs")
    forms = [common_form(map(form_of, pair), "the branches' outputs") for pair in zip(*outcomes)]
    for region, values in zip(op.regions, outcomes):
        pairs = list(zip(values, forms))
        builder.fill(region.block, lambda pairs=pairs: [materialize(builder, *p) for p in pairs])
    return builder.settle(op).results
