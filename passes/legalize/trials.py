"""Keeps the steps of `legalize` away from the ops that their target will not get.

Only partitioning shows which those are: a pattern may not match, and a region may be given up. So
the steps run on a copy first, which is then partitioned. An op that was changed in vain is closed,
and the trial is repeated. Once none was, the module takes over the code of the copy. A new op is
traced to the op that it stands for by its location.
"""

from collections.abc import Callable, Sequence
from copy import copy

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xrelay.analysis.outlined import tensor_ops
from xrelay.backend.target import Target
from xrelay.dialects.functions import find_function, functions, name_of, open_blocks
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.xdsl_internals import cloned, ops_of
from xrelay.dialects.ops.elementwise import BitwiseXor, Cast
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.neighbours import neighbours_of
from xrelay.passes.partition import placement
from xrelay.passes.partition.annotate_target import AnnotateTarget
from xrelay.passes.partition.base import Notes
from xrelay.passes.partition.merge_compiler_regions import MergeCompilerRegions
from xrelay.passes.partition.merge_composite import MergeComposite

Step = Callable[[ModuleOp, Offer], bool]
"""A step says whether it changed the module. It calls `is_open` only on ops it would change."""

GivenUp = dict[tuple[TensorOp, Target], str]
"""Why a target took an op in its changed form and then gave it up, for example as too large."""

MOST_TRIALS = 4
"""Closing an op can cost its neighbours their region, and so on, but seldom for long."""

_AT_EDGES = (Quantize, Dequantize, Cast, BitwiseXor, Transpose)
"""What converts a value's numbers or layout for a region, and may well stay outside it."""


class _AskedError(Exception):
    """A step has a change in mind."""


class _Tripwire:
    """Stands for the closed ops, and stops the first step that is about to change an op."""

    def __contains__(self, op: object) -> bool:
        raise _AskedError


class _Copy:
    """A copy of a module. No two of its tensor ops share one location object."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = cloned(module)
        self.of = dict(zip(_open_ops(module), _open_ops(self.module)))
        self._originals = {copied: op for op, copied in self.of.items()}
        self._locations = [copy(op.location) for op in self.of]  # held, so that no id is used again
        self._by_location = dict(zip(map(id, self._locations), self.of))
        for copied, location in zip(self._originals, self._locations):
            copied.location = location

    def origin(self, op: Operation) -> TensorOp | None:
        """The op of the original module that one of the copy is, or stands for."""
        return self._by_location.get(id(op.location))

    def is_new(self, op: TensorOp) -> bool:
        old = self._originals.get(op)
        return old is None or (old.properties, old.result_types) != (op.properties, op.result_types)

    def move_into(self, module: ModuleOp) -> None:
        """Give each function of the original module the body that it has in the copy."""
        for function in functions(module):
            if (copied := find_function(self.module, name_of(function))) is None:
                module.body.block.erase_op(function)
                continue
            for block in list(function.body.blocks):
                function.body.erase_block(block, safe_erase=False)
            copied.body.move_blocks(function.body)


def legalize(
    module: ModuleOp, targets: Sequence[Target], steps: Sequence[Step], given_up: GivenUp
) -> bool:
    """Run the steps on the ops that the last of the targets gets. True if they changed any."""
    *earlier, target = targets
    if not _has_work(module, target, steps):
        return False
    closed: set[TensorOp] = set()
    if earlier:
        closed, _ = _partitioned(module, earlier)
    for _ in range(MOST_TRIALS):
        trial = _Copy(module)
        if not _run(steps, Offer(trial.module, target, closed={trial.of[op] for op in closed})):
            return False
        in_vain = _changed_in_vain(trial, targets, given_up) - closed
        if not in_vain:
            trial.move_into(module)
            for op, refuser in list(given_up):
                given_up[trial.of.get(op, op), refuser] = given_up.pop((op, refuser))
            return True
        closed |= in_vain
    return _run(steps, Offer(module, target, closed=closed))


def _has_work(module: ModuleOp, target: Target, steps: Sequence[Step]) -> bool:
    """Whether any step would change the module. Most need none, and must not pay for a copy."""
    try:
        return _run(steps, Offer(module, target, closed=_Tripwire()))
    except _AskedError:
        return True


def _run(steps: Sequence[Step], offer: Offer) -> bool:
    changed = False
    for step in steps:
        if step(offer.module, offer):
            offer.forget()
            changed = True
    return changed


def _changed_in_vain(trial: _Copy, targets: Sequence[Target], given_up: GivenUp) -> set[TensorOp]:
    parts: dict[TensorOp, list[TensorOp]] = {}
    for op in _open_ops(trial.module):
        if (origin := trial.origin(op)) is not None:
            parts.setdefault(origin, []).append(op)
    new = {op for ops in parts.values() for op in ops if trial.is_new(op)}
    working = {op for op in new if not (op.definition.moves_data or _is_at_edge(op))}
    placed, reasons = _partitioned(trial.module, targets)
    for op, reason in reasons.items():
        if (origin := trial.origin(op)) and not _is_at_edge(origin):
            given_up[origin, targets[-1]] = reason
    if not placed:
        return set(trial.of)
    left_out = {origin for origin, ops in parts.items() if placed.isdisjoint(ops)}
    changed = {origin for origin, ops in parts.items() if not new.isdisjoint(ops)}
    stranded = working - placed
    found = {origin for origin in changed if not stranded.isdisjoint(parts[origin])}
    seen: set[TensorOp] = set()
    for origin in changed & left_out:
        if not _is_at_edge(origin):
            found.add(origin)
            continue
        group = postorder([origin], lambda op: filter(_is_at_edge, _beside(op)), seen)
        if left_out.issuperset(other for op in group for other in (op, *_beside(op))):
            found.update(group)
    return found


def _is_at_edge(op: TensorOp) -> bool:
    return op.definition in _AT_EDGES


def _beside(op: Operation) -> list[TensorOp]:
    return [other for other in neighbours_of(op) if isinstance(other, TensorOp)]


def _partitioned(
    module: ModuleOp, targets: Sequence[Target]
) -> tuple[set[TensorOp], dict[TensorOp, str]]:
    """The ops that would get into a region, and why the last target would give up others."""
    trial, notes = _Copy(module), Notes()
    for kind in (MergeComposite, AnnotateTarget, MergeCompilerRegions):
        kind(tuple(targets)).partition(trial.module, notes)
    members = (op for op in placement.marked_ops(trial.module) if placement.REGION in op.attributes)
    placed = (trial.origin(op) for member in members for op in tensor_ops(member))
    reasons = {
        origin: reason
        for op in notes.surveys[len(targets) - 1].annotated
        if isinstance(op, TensorOp) and (origin := trial.origin(op))
        if (reason := placement.refusals(op).get(targets[-1].name))
    }
    return set(filter(None, placed)), reasons


def _open_ops(module: ModuleOp) -> list[TensorOp]:
    return [op for block in open_blocks(module) for op in ops_of(block) if isinstance(op, TensorOp)]
