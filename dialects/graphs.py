"""Orders of a graph's nodes, and recursion, with no Python stack for the depth."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from types import GeneratorType
from typing import Any, TypeAlias, TypeVar

Node = TypeVar("Node", bound=Hashable)
Result = TypeVar("Result")

Task: TypeAlias = Generator[Any, Any, Result]
"""A call that yields the calls that it makes, and gets their results from the `yield`."""


def postorder(
    roots: Iterable[Node],
    successors: Callable[[Node], Iterable[Node]],
    seen: set[Node] | None = None,
) -> list[Node]:
    """All that the roots reach outside `seen`. Cycles aside, each follows its successors."""
    seen = set() if seen is None else seen
    order: list[Node] = []
    path: list[Node] = []
    pending: list[Iterator[Node]] = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                if following := successors(node):
                    path.append(node)
                    pending.append(iter(following))
                    break
                order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def reversed_edges(graph: Mapping[Node, Iterable[Node]]) -> dict[Node, list[Node]]:
    predecessors: dict[Node, list[Node]] = {node: [] for node in graph}
    for node, successors in graph.items():
        for successor in successors:
            predecessors[successor].append(node)
    return predecessors


def strong_components(graph: Mapping[Node, Iterable[Node]]) -> list[list[Node]]:
    """The groups of nodes that all reach each other, each after those that it reaches."""
    predecessors, seen = reversed_edges(graph), set[Node]()
    finished = postorder(graph, graph.__getitem__)
    groups = [postorder([node], predecessors.__getitem__, seen) for node in reversed(finished)]
    return [group for group in reversed(groups) if group]


def complete(task: Task[Result], start: Callable[[Any], Any] | None = None) -> Result:
    """Run a task. Each `yield` gets the result of the task that it yields, or its exception.

    With `start`, tasks yield requests, of which it makes a task or at once the result.
    """
    stack: list[Task[Any]] = [task]
    result: Any = None
    failure: Exception | None = None
    while stack:
        try:
            called = stack[-1].send(result) if failure is None else stack[-1].throw(failure)
        except StopIteration as stop:
            stack.pop()
            result, failure = stop.value, None
        except Exception as error:
            stack.pop()
            if not stack:
                raise
            failure = error
        else:
            result, failure = called if start is None else start(called), None
            if type(result) is GeneratorType:
                stack.append(result)
                result = None
    return result
