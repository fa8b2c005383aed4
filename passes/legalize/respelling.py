"""The steps that replace an op by a spelling that the target takes, alone or in a pattern."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xrelay.analysis.uses import live_ops
from xrelay.backend.target import Target
from xrelay.dialects.definition import OpDef
from xrelay.dialects.functions import open_blocks
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.xdsl_internals import all_ops, cloned
from xrelay.dialects.ops.quantization import Scaled
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.replacing import Replacer
from xrelay.passes.legalize.search import has_spellings
from xrelay.passes.legalize.twins import relatives_of
from xrelay.patterns.outlining.claims import Claims
from xrelay.patterns.part import names_in
from xrelay.patterns.search import Check, Match, Matcher, veto


def respell(module: ModuleOp, offer: Offer) -> bool:
    """Respell or decompose each op that the target takes neither alone nor in a pattern."""
    kinds = {kind for kind in offer.present if _may_be_refused(kind, offer.target)}
    refused = [op for op in ops_of_kinds(module, kinds) if not offer.takes_alone(op)]
    replacer = Replacer(offer)
    if not any(map(replacer.can_respell, refused)):  # which spares `legalize` its trials
        return False
    matched = matched_ops(module, offer.target)
    for op in refused:
        if op.parent is not None and op not in matched and offer.is_open(op):
            replacer.respell(op)
    return replacer.finish()


def fit_patterns(module: ModuleOp, offer: Offer) -> bool:
    """Respell the ops around which a pattern then matches, even those that are taken alone.

    Several may have to change for one match, so for each pattern all are first tried in a copy.
    """
    changed = False
    for pattern, _ in offer.target.patterns.values():
        names = names_in(pattern)
        kinds = {kind for kind in offer.present if _may_become(kind, names, offer.target)}
        for tried in _rounds(kinds, names):
            if _fit(module, offer, names, tried):
                offer.forget()
                changed = True
    return changed


def _rounds(kinds: set[type[OpDef]], names: frozenset[str]) -> Iterator[set[type[OpDef]]]:
    """The sets of kinds to try: those that the pattern does not name, then these and one more."""
    foreign = {kind for kind in kinds if kind.name not in names}
    yield foreign
    for kind in sorted(kinds - foreign, key=lambda each: each.name):
        yield foreign | {kind}


def _fit(module: ModuleOp, offer: Offer, names: frozenset[str], kinds: set[type[OpDef]]) -> bool:
    real, ops = Replacer(offer, names), ops_of_kinds(module, kinds)
    matches = cache(partial(matched_ops, module, offer.target))

    def is_free(op: TensorOp) -> bool:
        return offer.is_open(op) and op not in matches()

    if not any(real.can_respell(op) and is_free(op) for op in ops):
        return False
    ops, copy = list(filter(is_free, ops)), cloned(module)
    copies: dict[Operation, Any] = dict(zip(all_ops(module.body), all_ops(copy.body)))
    closed = {copied for op, copied in copies.items() if op in offer.closed}
    trial = Replacer(Offer(copy, offer.target, offer.earlier, closed), names)
    spellings = [trial.respell(copies[op]) for op in ops]
    trial.finish()
    matched = matched_ops(copy, offer.target)
    for op, spelling in zip(ops, spellings):
        parts = [part for part in spelling if part.parent and not isinstance(part.spec, Scaled)]
        others = [part for part in parts if part not in matched]
        if len(others) < len(parts) and all(map(offer.takes_alone, others)):
            real.respell(op)
    return real.finish()


def _may_be_refused(kind: type[OpDef], target: Target) -> bool:
    listed = kind.name if kind.name in target.ops else "*"
    is_certain = listed in target.ops and target.ops[listed] is None
    return has_spellings(kind) and not is_certain


def _may_become(kind: type[OpDef], names: frozenset[str], target: Target) -> bool:
    if kind.decompose is not None and kind.name not in names and _may_be_refused(kind, target):
        return True
    return not names.isdisjoint(relatives_of(kind) - {kind.name})


def ops_of_kinds(module: ModuleOp, kinds: Collection[type[OpDef]]) -> list[TensorOp]:
    """The ops of these kinds in order, without those whose results nothing reads."""
    ops = (op for block in open_blocks(module) for op in live_ops(block)) if kinds else ()
    return [op for op in ops if isinstance(op, TensorOp) and op.definition in kinds]


def matched_ops(module: ModuleOp, target: Target) -> dict[Operation, list[Operation]]:
    """The ops that `merge-composite` would outline now, each with all those of its match."""
    matchers = [(Matcher(pattern), check) for pattern, check in target.patterns.values()]
    matched: dict[Operation, list[Operation]] = {}
    for block in open_blocks(module) if matchers else ():
        claims = Claims(block)
        for matcher, check in matchers:
            claims.take(matcher, partial(_veto, check), "", {})
        matched.update(claims.group_of)
    return matched


def _veto(check: Check | None, found: Match) -> str | None:
    with suppress(Exception):  # `merge-composite` reports it, if the ops are the user's own
        return veto(check, found)
    return "the check failed"
