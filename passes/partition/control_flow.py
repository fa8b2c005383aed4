"""Which branches and loops go to a target whole: those of whose ops it has taken all."""

from collections.abc import Iterable

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from xrelay.analysis.uses import reads
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.core import ConstantOp, GuardOp, IfOp, YieldOp
from xrelay.dialects.ir.shape_rules import decide
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ir.xdsl_internals import body_ops, ops_of
from xrelay.dialects.language.ascription import AscribeOp, OpenOp
from xrelay.dialects.language.loop import LoopOp
from xrelay.dialects.language.types import UnsizedType
from xrelay.passes.partition.placement import TARGET, refusals, refuse, target_of


def take_control_flow(block: Block, target: str, rewriter: PatternRewriter) -> None:
    """Mark or refuse each branch and loop. Those inside them must have been offered before."""
    for op in ops_of(block):
        if type(op) in (IfOp, LoopOp) and not target_of(op) and target not in refusals(op):
            if reason := _refusal(op, target):
                refuse(op, target, reason)
                continue
            _copy_ascriptions(op, rewriter)
            for each in (op, *companions(op)):
                each.attributes[TARGET] = StringAttr(target)


def is_held(block: Block) -> bool:
    """Whether the block is in a branch or loop that a target has taken whole."""
    holder = block.parent_op()
    return holder is not None and TARGET in holder.attributes


def companions(op: Operation) -> list[Operation]:
    """The ops that hide the dims of what the op reads, and name those of what it gives.

    They go where it goes, since only tensors with all their dims cross the edge of a region.
    """
    hiding = (each.owner for each in _unsized(reads(op)))
    naming = (use.operation for each in _unsized(op.results) for use in each.uses)
    return [each for each in (*hiding, *naming) if isinstance(each, Operation)]


def _unsized(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [each for each in dict.fromkeys(values) if isinstance(each.type, UnsizedType)]


def _copy_ascriptions(op: Operation, rewriter: PatternRewriter) -> None:
    """Give the op its own copy of each ascription that it reads, which can then move with it."""
    inside = set(op.walk())
    for value in _unsized(reads(op)):
        shared = value.owner
        assert isinstance(shared, AscribeOp)
        own = rewriter.insert(shared.clone(), InsertPoint.before(op))
        rewriter.replace_uses_with_if(value, own.results[0], lambda use: use.operation in inside)
        if value.first_use is None:
            rewriter.erase(shared)


def _refusal(op: Operation, target: str) -> str | None:
    for inner in body_ops(op):
        if isinstance(inner, GuardOp) and decide(inner.condition) is False:
            return "its body cannot run with these shapes"
        is_free = isinstance(inner, ConstantOp | GuardOp | YieldOp | AscribeOp | OpenOp)
        if not is_free and target_of(inner) != target:
            return f"{short_name(inner)} in its body is not on {target}"
    values = (*reads(op), *op.results, *(x for each in body_ops(op) for x in each.results))
    hiding = [each.owner for each in _unsized(reads(op))]
    naming = [use.operation for each in _unsized(op.results) for use in each.uses]
    is_plain = (
        all(isinstance(each.type, TensorType | UnsizedType) for each in values)
        and all(isinstance(x, AscribeOp) and isinstance(x.args[0].type, TensorType) for x in hiding)
        and all(isinstance(each, OpenOp) and each.parent is op.parent for each in naming)
    )
    return None if is_plain else f"{target} passes only tensors in and out of a body"
