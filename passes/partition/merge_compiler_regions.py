"""merge-compiler-regions: number the regions of each target, and give up those not worth having.

Targets go in order of priority, and each sees the regions of those before it as single nodes, so
that regions never form a cycle. Only here does it turn out which ops a target really keeps. So each
later target matches its patterns anew on what is left, and is offered what was given up.

A region that exceeds its target's `max_bytes` is split; see `memory_bound.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse
from numbers import Real

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i64
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xrelay.analysis.outlined import can_offload, composite_of, tensor_ops
from xrelay.analysis.schedule import Dependencies, Effects, nested_ops
from xrelay.analysis.workload import Sizes, Workload, is_top_level
from xrelay.backend.hooks import describe_exception
from xrelay.backend.target import Target
from xrelay.dialects.functions import enclosing_function, enclosing_module, find_function
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.xdsl_internals import ops_of, set_ops
from xrelay.passes.inline import dissolve
from xrelay.passes.partition import placement
from xrelay.passes.partition.annotate_target import AnnotateOps
from xrelay.passes.partition.base import Notes, PartitioningPass
from xrelay.passes.partition.control_flow import is_held, take_control_flow
from xrelay.passes.partition.levels import BlockGraph, settled_groups
from xrelay.passes.partition.memory_bound import oversized, split
from xrelay.passes.partition.merge_composite import OutlineComposites
from xrelay.passes.partition.placement import REGION, refusals, refuse, target_of
from xrelay.passes.partition.survey import Survey
from xrelay.passes.per_function import blocks_to_rewrite, rewrite_functions


@dataclass
class MergeRegions(RewritePattern):
    """Groups the ops that one target has taken, and that are in no region yet."""

    target: Target
    next_number: int = 0
    survey: Survey | None = None
    """If given, it notes each block before its ops are grouped."""
    effects: Effects | None = None
    """The callees' effects, which a pass works out once instead of for each block."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        name, blocks = self.target.name, blocks_to_rewrite(op)
        for block in blocks if self.target.control_flow else ():
            take_control_flow(block, name, rewriter)
        for block in filterfalse(is_held, blocks):
            ops = [each for each in ops_of(block) if target_of(each) == name]
            self.next_number = max(self.next_number, placement.unused_number(ops))
            taken = dict.fromkeys(each for each in ops if REGION not in each.attributes)
            if taken or self.survey:
                graph = BlockGraph(block, self.effects)
                if taken and "*" in self.target.ops and is_top_level(ops[0]):
                    graph.spare_host(taken)
                if self.survey:
                    self.survey.add(graph, taken)
                self._merge(block, graph, taken)
                if taken and self.target.max_bytes is not None:
                    rewriter.notify_op_modified(op)
                for each in taken:
                    rewriter.notify_op_modified(each)

    def _merge(self, block: Block, graph: BlockGraph, taken: dict[Operation, None]) -> None:
        name, is_bounded = self.target.name, bool(taken) and self.target.max_bytes is not None
        reasons = dict.fromkeys(taken, f"it only fills a tensor that is first read outside {name}")
        if is_bounded:
            reasons |= (too_large := oversized(list(taken), self.target))
            wholes = graph.regions(taken.keys() - too_large.keys())
            regions = [part for each in wholes for part in split(each, graph.sources, self.target)]
            self._keep_order(block, regions)
        else:
            regions = graph.regions(taken)
        for region in regions:
            if reason := self._too_small(region) or self._too_costly(region):
                reasons.update(dict.fromkeys(region, reason))
                continue
            number = IntegerAttr(self.next_number, i64)
            self.next_number += 1
            for op in region:
                op.attributes[REGION] = number
                del reasons[op]
        for op, reason in reasons.items():
            for each in nested_ops(op):
                if target_of(each):
                    refuse(each, name, reason)

    def _keep_order(self, block: Block, regions: list[list[Operation]]) -> None:
        """Put each region's ops side by side, in the order for which its memory was planned."""
        planned = {op: region for region in regions for op in region}
        groups = settled_groups(ops_of(block)) | {op: region[0] for op, region in planned.items()}
        runs = Dependencies(block, self.effects).schedule(groups)
        set_ops(block, [op for run in runs for op in planned.get(run[0], run)])

    def _too_small(self, region: list[Operation]) -> str | None:
        name, least = self.target.name, self.target.min_ops
        if len(region) >= least:
            return None
        size = sum(1 for op in region for _ in tensor_ops(op))
        ops = "1 op" if size == 1 else f"{size} ops"
        return f"a region of {ops}, {name} needs at least {least}" if size < least else None

    def _too_costly(self, region: list[Operation]) -> str | None:
        target = self.target
        if target.cost is None:
            return None
        sizes = Sizes.nominal(find_function(enclosing_module(region[0]), "main"))
        try:
            cost = target.cost(Workload(region, sizes))
        except Exception as error:
            raise target.error(f"the cost callback failed: {describe_exception(error)}") from error
        if isinstance(cost, bool) or not isinstance(cost, Real):
            raise target.error(f"the cost callback must return a number, got {cost!r}")
        return None if cost <= 0 else f"its region on {target.name} does not repay its transfers"


@dataclass(frozen=True)
class MergeCompilerRegions(PartitioningPass):
    """Group annotated ops into the fewest regions."""

    name = "merge-compiler-regions"

    def partition(self, module: ModuleOp, notes: Notes) -> None:
        marked, effects = placement.marked_ops(module), Effects()
        targets, number = self.targets_of(marked), placement.unused_number(marked)
        has_news = _dissolve_provisional_composites(module, marked, self.targets[1:])
        for rank, target in enumerate(targets):
            if rank > 0:
                has_news |= rewrite_functions(OutlineComposites(target), module)
            for each in self.targets[rank:] if has_news else ():
                rewrite_functions(AnnotateOps(each), module)
            notes.surveys.append(survey := Survey(target))
            rewrite_functions(merge := MergeRegions(target, number, survey, effects), module)
            given_up = [op for op in survey.annotated if REGION not in op.attributes]
            _dissolve_given_up_composites(module, given_up, target)
            number, has_news = merge.next_number, bool(given_up)


def _dissolve_provisional_composites(
    module: ModuleOp, marked: list[Operation], later: Sequence[Target]
) -> bool:
    """Inline the composites that were matched before earlier targets had settled, if any."""
    names = {name for target in later for name in target.patterns}
    free = (op for op in marked if isinstance(op, CallOp) and REGION not in op.attributes)
    calls = [call for call in free if composite_of(call) in names] if names else []
    _dissolve(module, calls)
    return bool(calls)


def _dissolve_given_up_composites(module: ModuleOp, ops: list[Operation], target: Target) -> None:
    """Inline them, so that other targets can take their ops. Each op keeps the call's reason."""
    calls = [op for op in ops if isinstance(op, CallOp)]
    for call, inner in _dissolve(module, calls):
        if can_offload(inner):
            refuse(inner, target.name, refusals(call)[target.name])


def _dissolve(module: ModuleOp, calls: list[CallOp]) -> list[tuple[CallOp, Operation]]:
    callers = dict.fromkeys(map(enclosing_function, calls))
    return dissolve(module, callers, set(calls).__contains__) if calls else []
