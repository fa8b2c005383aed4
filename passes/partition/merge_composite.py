"""`merge-composite`: outline each match of a target's patterns as a composite function.

Targets, and each target's patterns, go in order of priority. Roots are tried from outputs to
inputs. A match is passed over if it overlaps an earlier one, if something outside uses an inner
value, if it would close a cycle, or if its check vetoes it; it then blocks no other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xrelay.backend.hooks import describe_exception
from xrelay.backend.target import Target
from xrelay.dialects.errors import describe
from xrelay.dialects.functions import COMPOSITE, is_outlined
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.passes.inline import undo_fusion
from xrelay.passes.partition import placement
from xrelay.passes.partition.base import Notes, PartitioningPass
from xrelay.passes.per_function import blocks_to_rewrite, rewrite_functions
from xrelay.patterns.outlining.claims import Claims
from xrelay.patterns.outlining.outliner import Group, outline
from xrelay.patterns.search import Match, Matcher, veto


class OutlineComposites(RewritePattern):
    """Outlines the matches of a target's patterns, but for ops that an `earlier` target takes."""

    def __init__(self, target: Target, earlier: Sequence[Target] = ()) -> None:
        self.target, self.earlier = target, earlier
        self._matchers = {name: Matcher(pattern) for name, (pattern, _) in target.patterns.items()}

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        for block in blocks_to_rewrite(op) if self._matchers else ():
            groups = self._groups(block)
            outline(block, groups, rewriter)
            for inner in [each for group in groups for each in group.ops if each.attributes]:
                placement.take_back_offer(inner, self.target.name)
                rewriter.notify_op_modified(inner)

    def _groups(self, block: Block) -> list[Group]:
        claims, groups = Claims(block), []
        claims.reserve(placement.merged_regions(claims.ops))
        for name, matcher in self._matchers.items():
            mark = {COMPOSITE: StringAttr(name)}
            groups += claims.take(matcher, partial(self._refusal, name), name, mark)
        return groups

    def _refusal(self, name: str, found: Match) -> str | None:
        if _is_one_outlined_call(found):
            return "it is outlined already"  # and would be again, without end
        for earlier in self.earlier:
            for op in found.ops:
                if isinstance(op, TensorOp) and earlier.refusal(op) is None:
                    return f"{earlier.name} comes first, and takes {describe(op)}"
        return match_refusal(self.target, name, found)


def match_refusal(target: Target, name: str, found: Match) -> str | None:
    """Why a target's layout, static shapes or check of its pattern vetoes a match, or None."""
    for op in found.ops if target.layout or target.static_shapes else ():
        if isinstance(op, TensorOp) and (reason := target.form_refusal(op)):
            return reason
    try:
        return veto(target.patterns[name][1], found)
    except Exception as error:
        cause = f"the check of '{name}' failed on {describe(found.root)}"
        raise target.error(f"{cause}: {describe_exception(error)}") from error


def _is_one_outlined_call(found: Match) -> bool:
    call = found.root
    if type(call) is not CallOp or not is_outlined(call.callee):
        return False
    beside = (op for op in found.ops if op is not call and op.parent is call.parent)
    return all(isinstance(op, ConstantOp) for op in beside)


@dataclass(frozen=True)
class MergeComposite(PartitioningPass):
    """Outline each match of a target's patterns as a composite function."""

    name = "merge-composite"

    def partition(self, module: ModuleOp, notes: Notes) -> None:
        self.require_targets()
        if any(target.patterns for target in self.targets):
            undo_fusion(module)
            for rank, target in enumerate(self.targets):
                rewrite_functions(OutlineComposites(target, self.targets[:rank]), module)
