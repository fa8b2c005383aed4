"""`If`."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import IfOp
from xrelay.formats.onnx.containers import common_form, form_of, materialize
from xrelay.formats.onnx.node import Node

_BRANCHES = ("then_branch", "else_branch")


def branch(node: Node) -> Sequence[Any]:
    """Exporters choose a rank by a test on shapes. If the test is decided, one branch is enough."""
    condition = node.as_scalar(node[0])
    op = node.builder.place(IfOp.of(condition))
    try:
        return _fill(node, op)
    except Error as error:
        failure, truth = error, node.known(condition)
    node.builder.block.erase_op(op, safe_erase=False)
    if truth is None:
        raise failure
    if truth.dtype == bool:
        return _run(node, _BRANCHES[not truth])
    if isinstance(failure, _BranchError):
        return _other_branch(node, truth.item(), failure)
    symbols = ", ".join(sorted(dims.symbols_of(truth.flat)))
    raise type(failure)(f"{failure}; shapes= can decide the branch by fixing {symbols}")


class _BranchError(Error):
    """The branch of this name cannot be converted."""

    def __init__(self, name: str, cause: Error) -> None:
        super().__init__(str(cause))
        self.name = name


def _other_branch(node: Node, truth: Dim, failure: _BranchError) -> list[Any]:
    """One branch cannot run, so the dims must choose the other."""
    then = failure.name != _BRANCHES[0]
    what = f"the dims avoid its {failure.name} ({failure})"
    node.builder.require(Relation(truth, "!=" if then else "==", 0), what, node.op_type)
    return _run(node, _BRANCHES[not then])


def _run(node: Node, name: str) -> list[Any]:
    return node.attribute(name).run(())


def _fill(node: Node, op: IfOp) -> Sequence[SSAValue]:
    builder, outcomes = node.builder, []
    for region, name in zip(op.regions, _BRANCHES):
        with builder.inside(region.block):
            try:
                outcomes.append(_run(node, name))
            except Error as error:
                raise _BranchError(name, error) from error
    if len(outcomes[0]) != len(outcomes[1]):
        raise Error("the branches differ in their number of outputs")
    forms = [common_form(map(form_of, pair), "the branches' outputs") for pair in zip(*outcomes)]
    for region, values in zip(op.regions, outcomes):
        pairs = list(zip(values, forms))
        builder.fill(region.block, lambda pairs=pairs: [materialize(builder, *p) for p in pairs])
    return builder.settle(op).results
