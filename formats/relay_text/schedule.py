"""Decides where and when each node of the graph runs.

As in Relay's A-normal form, a node runs once, in the innermost body that holds all its uses, just
before the first of them. A node without a use does not run.
"""

from collections.abc import Sequence

from xrelay.dialects.graphs import postorder
from xrelay.formats.relay_text.faults import check_nesting
from xrelay.formats.relay_text.tree import Body, Expr, Function, Variable

Schedule = dict[Body, list[Expr]]
"""The nodes of each body of one global function, in the order that they run."""


def _parts(node: Expr) -> Sequence[Expr]:
    return [*node.operands, *(b.result for b in node.bodies)] if node.bodies else node.operands


def schedule(function: Function) -> Schedule:
    order = postorder([function.body.result], _parts)
    parents: dict[Body, Body] = {}
    depths = {function.body: 0}
    homes = {function.body.result: function.body}

    def use(node: Expr, body: Body) -> None:
        other = homes.get(node, body)
        while other is not body:
            body, other = (
                (parents[body], other) if depths[body] > depths[other] else (body, parents[other])
            )
        homes[node] = body

    for node in reversed(order):
        home = homes[node]
        for operand in node.operands:
            use(operand, home)
        for body in node.bodies:
            parents[body], depths[body] = home, depths[home] + 1
            check_nesting(depths[body], node.at, "bodies")
            use(body.result, body)
    steps: Schedule = {body: [] for body in depths}
    for node in order:
        if not isinstance(node, Variable):
            steps[homes[node]].append(node)
    return steps
