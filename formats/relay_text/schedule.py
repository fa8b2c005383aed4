"""Decides where and when each node of the graph runs.

As in Relay's A-normal form, a node runs once, in the innermost body that holds all its uses, just
before the first of them. A node without a use does not run.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from xrelay.formats.relay_text.source import check_nesting
from xrelay.formats.relay_text.tree import Body, Expr, Function, Variable

Node = TypeVar("Node", bound=Hashable)
Schedule = dict[Body, list[Expr]]
"""The nodes of each body of one global function, in the order that they run."""


def postorder(
    roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]], seen: set[Node]
) -> list[Node]:
    """All that the roots reach outside `seen`. Cycles aside, each follows its successors."""
    order: list[Node] = []
    path: list[Node] = []
    pending: list[Iterator[Node]] = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(successors(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def _parts(node: Expr) -> Sequence[Expr]:
    return [*node.operands, *(b.result for b in node.bodies)] if node.bodies else node.operands


def schedule(function: Function) -> Schedule:
    order = postorder([function.body.result], _parts, set())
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


def recursion_groups(callees: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """The strongly connected components of the call graph, callees first."""
    callers: dict[str, list[str]] = {name: [] for name in callees}
    for name, called in callees.items():
        for callee in called:
            callers[callee].append(name)
    seen: set[str] = set()
    finished = postorder(callees, callees.__getitem__, set())
    groups = [postorder([name], callers.__getitem__, seen) for name in reversed(finished)]
    return [group for group in reversed(groups) if group]
