"""Names the inputs and outputs of regions after the source model's tensors.

A tensor has the same name in the region that gives it and in all that read it, and no other tensor
of the function has that name, so exported regions can be joined by name.
"""

from collections import Counter

from xdsl.dialects.func import FuncOp
from xdsl.ir import OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xrelay.analysis.outlined import region_target
from xrelay.dialects import functions
from xrelay.dialects.functions import INPUTS, OUTPUTS
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.xdsl_internals import ops_of
from xrelay.dialects.locations import node_name, result_name


def name_edges(function: FuncOp, rewriter: PatternRewriter) -> None:
    """Nothing is named in a function whose source did not name its tensors."""
    if OUTPUTS not in function.attributes:
        return
    ops = (op for block in functions.blocks_of(function) for op in ops_of(block))
    calls = [op for op in ops if isinstance(op, CallOp) and region_target(op)]
    body, names = function.body.block, _Names()
    names.keep(function, list(body.args), list(functions.returned(body)))
    for call in calls:
        names.keep(call.callee, list(call.args), list(call.results))
    for call in calls:
        if OUTPUTS not in call.callee.attributes:
            origins = map(_origin, call.args, call.callee.body.block.args)
            functions.set_names(call.callee, INPUTS, map(names.of, call.args, origins))
            functions.set_names(call.callee, OUTPUTS, map(names.of, call.results))
            rewriter.notify_op_modified(call.callee)


class _Names:
    def __init__(self) -> None:
        self._given: dict[SSAValue, str] = {}
        self._taken = Counter[str]()

    def keep(self, function: FuncOp, inputs: list[SSAValue], outputs: list[SSAValue]) -> None:
        """Note the names that a function already has for these values."""
        for attribute, values in ((INPUTS, inputs), (OUTPUTS, outputs)):
            for value, name in zip(values, functions.get_names(function, attribute)):
                self._given.setdefault(value, name)
                self._taken[name] = 1

    def of(self, value: SSAValue, origin: SSAValue | None = None) -> str:
        if value not in self._given:
            name = stem = (
                self._given.get(origin or value) or _source_name(origin or value) or "value"
            )
            while self._taken[name]:
                name = f"{stem}_{self._taken[stem]}"
                self._taken[stem] += 1
            self._given[value], self._taken[name] = name, 1
        return self._given[value]


def _origin(argument: SSAValue, parameter: SSAValue) -> SSAValue:
    """A tensor that was only rearranged for its reader is named after the one that it came from."""
    op = argument.op if isinstance(argument, OpResult) else None
    if op is None or op.name not in ("relay.transpose", "relay.reshape"):
        return argument
    is_for_reader = any(node_name(use.operation) == node_name(op) for use in parameter.uses)
    return op.operands[0] if is_for_reader else argument


def _source_name(value: SSAValue) -> str | None:
    while isinstance(value, OpResult) and isinstance(call := value.op, CallOp):
        if not functions.is_outlined(call.callee):
            break
        value = functions.returned(call.callee.body.block)[value.index]
    return (result_name(value) if isinstance(value, OpResult) else None) or value.name_hint
