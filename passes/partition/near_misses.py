"""Why an op that a target has only in its patterns is in no composite.

It is worked out after the matching, and only for the ops that are left, so a match pays nothing.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

from xdsl.ir import Block, Operation

from xrelay.analysis.outlined import composite_of
from xrelay.analysis.quantized import unit_of
from xrelay.backend.target import Target
from xrelay.dialects.errors import describe, short_name
from xrelay.passes.neighbours import readers_of
from xrelay.passes.partition.int8_units import refusal_outside_units, unit_refusal
from xrelay.passes.partition.merge_composite import match_refusal
from xrelay.passes.partition.placement import target_of
from xrelay.patterns.outlining.claims import Claims
from xrelay.patterns.part import Part, Subject, names_in, op_of
from xrelay.patterns.search import Match, Matcher, Search

_MOST_ROOTS = 32
"""So many ops after a refused one are tried as the root of a pattern."""


class _SearchFor(Search):
    """A search whose mismatch is that of the furthest attempt which included the given op."""

    def __init__(self, matcher: Matcher, root: Subject, op: Operation) -> None:
        super().__init__(matcher, root)
        self._op = op

    def note_failure(self, pattern: Part, subject: Subject, earlier: Subject | None) -> None:
        if any(part.takes_op and op_of(each) is self._op for part, each in self.bound):
            super().note_failure(pattern, subject, earlier)


class _Pattern:
    def __init__(self, target: Target, name: str, pattern: Part) -> None:
        self.target, self.name, self.pattern = target, name, pattern
        self.op_names = names_in(pattern)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.pattern)

    def miss(self, op: Operation, claims: Claims) -> tuple[float, str]:
        """How near the pattern came to holding the op, and what failed."""
        misses = [(0, self._lacks_reader(op))]
        for root in self._roots(op):
            search = _SearchFor(self.matcher, root.results[0], op)
            for found in (each for each in search.matches() if op in each.ops):
                obstacle = claims.obstacle(found, claims.members(found))
                return math.inf, obstacle or self._refusal(found, op)
            if search.progress:
                misses.append((search.progress, search.mismatch().reason))
        return max(misses, key=lambda miss: miss[0])

    def _refusal(self, found: Match, op: Operation) -> str:
        """Why a match that could be outlined was not."""
        for each in found.ops:
            if (taker := target_of(each)) not in (None, self.target.name):
                return f"{taker} comes first, and takes {describe(each)}"
        reason = match_refusal(self.target, self.name, found)
        if reason is None and self.target.quantized:
            unit = unit_of(op)
            reason = unit_refusal(unit) if unit else refusal_outside_units(op)
        return reason or "merge-composite has not outlined it"

    def _roots(self, op: Operation) -> Iterator[Operation]:
        """The op and those after it, as far as the pattern could reach."""
        reached, roots = [op], self.matcher.op_names
        for each in reached:
            if roots is None or each.name in roots:
                yield each
            for user in readers_of(each):
                fits = user.results and short_name(user) in self.op_names
                if fits and user not in reached and len(reached) < _MOST_ROOTS:
                    reached.append(user)

    def _lacks_reader(self, op: Operation) -> str:
        """Follows the op's readers to the first that the pattern does not have."""
        while (readers := readers_of(op)) and short_name(readers[0]) in self.op_names:
            if short_name(readers[0]) == short_name(op):
                break
            op = readers[0]
        if not readers or not readers[0].results:
            return f"it is {self.pattern!r}, but the result of {describe(op)} is returned"
        taken = composite_of(readers[0])
        reader = f"an op that is in {taken} already" if taken else describe(readers[0])
        return f"it is {self.pattern!r}, but {describe(op)} is read by {reader}"


def near_misses(
    target: Target, block: Block, answers: Mapping[Operation, str | None]
) -> dict[Operation, str]:
    """A truer reason for each refused op that the target does not list, but has in a pattern."""
    patterns: dict[str, list[_Pattern]] = {}
    for name, (pattern, _) in target.patterns.items():
        known = _Pattern(target, name, pattern)
        for op_name in known.op_names.difference(target.ops):
            patterns.setdefault(f"relay.{op_name}", []).append(known)
    if not patterns or "*" in target.ops:
        return {}
    reasons: dict[Operation, str] = {}
    claims = None
    for op, answer in answers.items():
        if op.name in patterns and answer == f"{target.name} has no {short_name(op)}":
            claims = claims or Claims(block)
            misses = ((*each.miss(op, claims), each.name) for each in patterns[op.name])
            _, why, name = max(misses, key=lambda miss: miss[0])
            reasons[op] = f"pattern {name} does not fit: {why}"
    return reasons
