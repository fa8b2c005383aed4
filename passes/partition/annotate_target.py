"""annotate-target: mark each op with the first target that takes it, or with why none does."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xrelay.analysis.outlined import composite_of
from xrelay.analysis.quantized import DEQUANTIZE, QUANTIZE, Unit, quantized_units
from xrelay.analysis.uses import live_ops
from xrelay.backend.target import Target
from xrelay.dialects.errors import short_name
from xrelay.dialects.functions import enclosing_module
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.xdsl_internals import ops_of
from xrelay.passes.inline import dissolve, undo_fusion
from xrelay.passes.partition.base import Notes, PartitioningPass
from xrelay.passes.partition.int8_units import refusal_outside_units, unit_refusal
from xrelay.passes.partition.near_misses import near_misses
from xrelay.passes.partition.placement import (
    AND,
    IN_UNIT,
    OUTSIDE_UNITS,
    SHARED,
    TARGET,
    UNREAD,
    refusals,
    refuse,
)
from xrelay.passes.per_function import blocks_to_rewrite, rewrite_functions


@dataclass
class AnnotateOps(RewritePattern):
    """Offers a target each op that none has taken, and that it has not refused before."""

    target: Target

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        name = self.target.name
        mark = StringAttr(name)
        for block in blocks_to_rewrite(op):
            answers = self._answers(block)
            if self.target.quantized and self._dissolve_refused(op, answers, rewriter):
                answers = self._answers(block)
            for offered, reason in answers.items():
                if reason is None:
                    offered.attributes[TARGET] = mark
                else:
                    refuse(offered, name, reason)
                rewriter.notify_op_modified(offered)

    def _dissolve_refused(
        self, function: Operation, answers: dict[Operation, str | None], rewriter: PatternRewriter
    ) -> bool:
        """A match of a pattern that is not quantised becomes plain ops again, for others."""
        calls = {
            op for op, why in answers.items() if why and self.target.owns(composite_of(op) or "")
        }
        if calls and isinstance(function, FuncOp):
            dissolve(enclosing_module(function), [function], calls.__contains__)
            rewriter.notify_op_modified(function)
        return bool(calls)

    def _answers(self, block: Block) -> dict[Operation, str | None]:
        """Why the target refuses each op that is offered, or None if it takes it."""
        target, live = self.target, set(live_ops(block))
        answers: dict[Operation, str | None] = {}
        earlier: dict[Operation, str] = {}
        for op in ops_of(block):
            if TARGET in op.attributes:
                continue
            if op.attributes and (reason := refusals(op).get(target.name)) is not None:
                earlier[op] = reason
            elif isinstance(op, TensorOp):
                answers[op] = target.refusal(op) if op in live else UNREAD
            elif (composite := composite_of(op)) is not None:
                reason = None if target.owns(composite) else f"{target.name} has no {composite}"
                answers[op] = reason if op in live else UNREAD
        answers.update(near_misses(target, block, answers))
        units = quantized_units(answers | earlier)
        if target.quantized:
            self._require_int8(answers, units)
        reasons = answers | earlier
        for unit in units:
            if blocker := next((op for op in (*unit.body, *unit.ops) if reasons.get(op)), None):
                reason = f"{IN_UNIT} {short_name(blocker)}: {reasons[blocker]}"
                answers.update({op: reason for op in unit.ops if op in answers and not answers[op]})
        return answers

    def _require_int8(self, answers: dict[Operation, str | None], units: list[Unit]) -> None:
        """Take the pairs of units, which the target need not list, and nothing else on floats."""
        unit_of = {op: unit for unit in units for op in unit.ops}
        for op, reason in answers.items():
            if reason == UNREAD:
                continue
            if (unit := unit_of.get(op)) is None:
                answers[op] = self._joined(op, reason, refusal_outside_units(op))
            elif op.name in (QUANTIZE, DEQUANTIZE):
                answers[op] = None
            elif op is unit.core:
                is_split = any(TARGET in each.attributes for each in unit.ops)
                own = reason or ("another target has a part of its unit" if is_split else None)
                answers[op] = self._joined(op, own, unit_refusal(unit))

    def _joined(self, op: Operation, own: str | None, as_int8: str | None) -> str | None:
        """The reason to report, of the target's `own` and of why the op is not on int8.

        The target's own counts where `legalize` or quantising would not help.
        """
        if own is None or as_int8 in (None, SHARED):
            return own or as_int8
        is_lacking = (
            as_int8 != OUTSIDE_UNITS and own == f"{self.target.name} has no {short_name(op)}"
        )
        reads_pair = any(getattr(each.owner, "name", "") == DEQUANTIZE for each in op.operands)
        return f"{own}{AND}{as_int8}" if is_lacking and reads_pair else as_int8


@dataclass(frozen=True)
class AnnotateTarget(PartitioningPass):
    """Mark each tensor op and composite with the first target that takes it."""

    name = "annotate-target"

    def partition(self, module: ModuleOp, notes: Notes) -> None:
        self.require_targets()
        undo_fusion(module)
        for target in self.targets:
            rewrite_functions(AnnotateOps(target), module)
