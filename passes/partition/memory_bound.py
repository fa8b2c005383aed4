"""Splits a region into parts that each fit a target's `max_bytes`.

The region's ops are put in an order that can run, and each part is a stretch of that order, so the
parts form no cycle. Filling parts from the front gives the fewest, and the latest place for each
cut; filling them from the back gives the earliest. Between these, the cuts are chosen that the
fewest bytes cross. A part fits if its memory plan does: the very plan that its back end will get.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from heapq import nsmallest
from itertools import accumulate, chain, pairwise

from xdsl.ir import Operation, SSAValue

from xrelay.analysis.lifetimes import Lifetimes
from xrelay.analysis.quantized import quantized_units
from xrelay.analysis.workload import Sizes
from xrelay.backend.steps import steps_of
from xrelay.backend.target import Target
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.types import symbols_in

_PLACES_TRIED = 8
"""For each cut, this many of the cheapest places are tried."""

Node = tuple[Operation, ...]
"""Ops that no cut may separate, in order: a quantised unit, or else one op."""
Sources = Mapping[Operation, Sequence[Operation]]
"""The ops that must run before each op."""


def oversized(ops: Sequence[Operation], target: Target) -> dict[Operation, str]:
    """The reason for each op that cannot fit the target even in a region of its own."""
    reasons: dict[Operation, str] = {}
    holds = f"{target.name} holds {_limit(target):,} bytes"
    for node in _nodes(ops):
        lifetimes = _lifetimes([node], target)
        if names := ", ".join(sorted(symbols_in(lifetimes.types.values()))):
            reasons |= dict.fromkeys(node, f"its size depends on {names}, {holds}; pin the shapes")
        elif (size := lifetimes.peak_bytes(Sizes())) > _limit(target):
            reasons |= dict.fromkeys(node, f"it needs {size:,} bytes, {holds}")
    return reasons


def split(region: Sequence[Operation], before: Sources, target: Target) -> list[list[Operation]]:
    """The parts, each with its ops in the order that they must keep. No op may be `oversized`."""
    tried = (_Cuts(order, target).best() for order in _orders(_nodes(region), before))
    return min(tried, key=lambda each: (len(each[1]), each[0]))[1]


def _limit(target: Target) -> int:
    assert target.max_bytes is not None
    return target.max_bytes


def _nodes(ops: Sequence[Operation]) -> list[Node]:
    members = set(ops)
    units = [tuple(unit.ops) for unit in quantized_units(ops) if members.issuperset(unit.ops)]
    node_of = {op: unit for unit in units for op in unit}
    return [node for op in ops if (node := node_of.get(op, (op,)))[-1] is op]


def _lifetimes(nodes: Iterable[Node], target: Target) -> Lifetimes:
    steps = [step.ops for node in nodes for step in steps_of(node, bool(target.quantized))]
    members = {op for ops in steps for op in ops}
    results = (value for ops in steps for value in ops[-1].results)
    outputs = [x for x in results if any(use.operation not in members for use in x.uses)]
    return Lifetimes(steps, outputs, target.bind_constants)


def _orders(nodes: list[Node], before: Sources) -> list[list[Node]]:
    """The model's own order, and one that finishes each branch before it starts the next.

    In both, what is made from constants alone comes just before its first reader.
    """
    node_of = {op: node for node in nodes for op in node}
    sources: dict[Node, list[Node]] = {}
    is_weight: dict[Node, bool] = {}
    for node in nodes:
        found = (node_of.get(each) for op in node for each in before[op])
        others = [each for each in found if each is not None and each is not node]
        sources[node] = sorted(others, key=is_weight.__getitem__)
        is_weight[node] = all(
            isinstance(owner := value.owner, ConstantOp)
            or (owner in node_of and is_weight.get(node_of[owner], True))  # type: ignore[index]
            for op in node
            for value in op.operands
        )
    read = {each for node in nodes for each in sources[node]}
    own = postorder((n for n in nodes if not (is_weight[n] and n in read)), sources.__getitem__)
    by_branch = postorder((n for n in nodes if n not in read), sources.__getitem__)
    return [own] if own == by_branch else [own, by_branch]


class _Cuts:
    """Cut `i` lies before node `i`."""

    def __init__(self, nodes: list[Node], target: Target) -> None:
        self.nodes, self.limit = nodes, _limit(target)
        self.lifetimes = _lifetimes(nodes, target)
        self.size_of = self.lifetimes.bytes_at(Sizes())
        counts = (1 if target.quantized else len(node) for node in nodes)
        self.step_at = list(accumulate(counts, initial=0))
        self.fits: Callable[[int, int], bool] = cache(self._fits)

    def _fits(self, start: int, end: int) -> bool:
        part = range(self.step_at[start], self.step_at[end])
        return end - start <= 1 or self.lifetimes.plan(self.size_of, part).peak_bytes <= self.limit

    def best(self) -> tuple[int, list[list[Operation]]]:
        """The bytes that cross the cuts, and the parts."""
        count, crossing = len(self.nodes), self._crossing()
        latest = _fill(count, self.fits)
        from_back = _fill(count, lambda start, end: self.fits(count - end, count - start))
        earliest = [count - cut for cut in reversed(from_back)]
        # For each place tried for a cut: the least cost up to it, and the cut before it.
        routes: dict[int, tuple[int, int]] = {0: (0, 0)}
        before = [0]
        # Cuts are counted from the end, as the two fillings may differ where a plan has gaps.
        for index, (low, high) in enumerate(pairwise(latest), 1 - len(latest)):
            first = max(low + 1, earliest[max(index, -len(earliest))])
            window = range(high, first - 1, -1)
            places = sorted({high, *nsmallest(_PLACES_TRIED, window, key=crossing.__getitem__)})
            for end in places:
                reach = bisect_left(before, True, key=lambda start: self.fits(start, end))
                starts = sorted(before[reach:] or before[-1:], key=routes.__getitem__)
                if (start := next((x for x in starts if self.fits(x, end)), None)) is not None:
                    routes[end] = routes[start][0] + crossing[end], start
            before = [place for place in places if place in routes]
        cuts = [count]
        while cuts[-1]:
            cuts.append(routes[cuts[-1]][1])
        parts = (self.nodes[start:end] for start, end in pairwise(reversed(cuts)))
        return routes[count][0], [[op for node in part for op in node] for part in parts]

    def _crossing(self) -> list[int]:
        """For each cut, the bytes of the values that are touched on both of its sides."""
        spans: dict[SSAValue, tuple[int, int]] = {}
        for step, access in enumerate(self.lifetimes.accesses):
            for value in chain(*access):
                spans[value] = spans.get(value, (step,))[0], step
        changes = [0] * (self.step_at[-1] + 1)
        for value, (first, last) in spans.items():
            changes[first + 1] += self.size_of[value]
            changes[last + 1] -= self.size_of[value]
        totals = list(accumulate(changes))
        return [totals[step] for step in self.step_at]


def _fill(count: int, fits: Callable[[int, int], bool]) -> list[int]:
    """The cuts from 0 to `count`, with each part as long as fits. Doubling finds the length."""
    cuts = [0]
    while (start := cuts[-1]) < count:
        good, bad = start + 1, count + 1
        while bad - good > 1:
            end = min(2 * good - start, count) if bad > count else (good + bad) // 2
            good, bad = (end, bad) if fits(start, end) else (good, end)
        cuts.append(good)
    return cuts
