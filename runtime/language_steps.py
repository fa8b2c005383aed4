"""How the ops of the language run."""

from collections.abc import Sequence
from typing import Any

from xrelay.dialects import dims
from xrelay.dialects.errors import error_at
from xrelay.dialects.functions import enclosing_module
from xrelay.dialects.language import (
    ApplyOp,
    AscribeOp,
    ClosureOp,
    ConstructOp,
    MatchOp,
    OpenOp,
    ProjectOp,
    RefOp,
    RefReadOp,
    RefWriteOp,
    TupleOp,
)
from xrelay.dialects.language.patterns import BIND, TUPLE, Pattern
from xrelay.dialects.uses import captures
from xrelay.runtime.machine import Enter, Frame
from xrelay.runtime.plan import FunctionPlan, Run, plan_step
from xrelay.runtime.values import Data, Reference, data_class, typed_tensors


class Closure:
    """A function value: its code, and the values and sizes that it captured."""

    __slots__ = ("captured", "plan", "recursive", "sizes")

    def __init__(
        self, plan: FunctionPlan, recursive: bool, captured: list[Any], sizes: dict[str, int]
    ) -> None:
        self.plan, self.recursive, self.captured, self.sizes = plan, recursive, captured, sizes

    def __repr__(self) -> str:
        return "<function>"


@plan_step.register
def _tuple(op: TupleOp, plan: FunctionPlan) -> Run:
    fields = plan.slots(op.args)
    return lambda frame: (tuple([frame.values[slot] for slot in fields]),)


@plan_step.register
def _project(op: ProjectOp, plan: FunctionPlan) -> Run:
    (value,), index = plan.slots(op.args), op.index
    return lambda frame: (frame.values[value][index],)


@plan_step.register
def _ref(op: RefOp, plan: FunctionPlan) -> Run:
    (initial,) = plan.slots(op.args)
    return lambda frame: (Reference(frame.values[initial]),)


@plan_step.register
def _read(op: RefReadOp, plan: FunctionPlan) -> Run:
    (reference,) = plan.slots(op.args)
    return lambda frame: (frame.values[reference].value,)


@plan_step.register
def _write(op: RefWriteOp, plan: FunctionPlan) -> Run:
    reference, value = plan.slots(op.args)

    def run(frame: Frame) -> Sequence[Any]:
        frame.values[reference].value = frame.values[value]
        return ()

    return run


@plan_step.register
def _closure(op: ClosureOp, plan: FunctionPlan) -> Run:
    captured, recursive = captures(op), op.itself is not None
    code, slots = (
        FunctionPlan(plan.program, plan.signature, op.body, captured),
        plan.slots(captured),
    )
    return lambda frame: (Closure(code, recursive, [frame.values[s] for s in slots], frame.sizes),)


@plan_step.register
def _apply(op: ApplyOp, plan: FunctionPlan) -> Run:
    function, *operands = plan.slots(op.args)

    def run(frame: Frame) -> Enter:
        closure = frame.values[function]
        arguments = [frame.values[slot] for slot in operands]
        if closure.recursive:
            arguments.append(closure)
        return closure.plan.enter(arguments + closure.captured, dict(closure.sizes))

    return run


@plan_step.register
def _construct(op: ConstructOp, plan: FunctionPlan) -> Run:
    fields, constructor, kind = plan.slots(op.args), op.constructor, data_class(op.definition)
    return lambda frame: (kind(constructor, *[frame.values[slot] for slot in fields]),)


def _fits(pattern: Pattern, value: Any, bound: list[Any]) -> bool:
    if isinstance(pattern, str):
        if pattern == BIND:
            bound.append(value)
        return True
    if pattern[0] != TUPLE:
        if value.constructor != pattern[0]:
            return False
        value = value.fields
    return all(_fits(inner, field, bound) for inner, field in zip(pattern[1:], value))


@plan_step.register
def _match(op: MatchOp, plan: FunctionPlan) -> Run:
    (subject,) = plan.slots(op.args)
    arms = [
        (pattern, plan.slots(region.block.args), plan.body(region.block))
        for pattern, region in zip(op.patterns, op.regions)
    ]

    def run(frame: Frame) -> Enter:
        value = frame.values[subject]
        for pattern, slots, body in arms:
            if _fits(pattern, value, bound := []):
                for slot, part in zip(slots, bound):
                    frame.values[slot] = part
                return Enter(body, frame)
        found = f"this {value.constructor}" if isinstance(value, Data) else "the value"
        raise error_at(op, f"no pattern matches {found}")

    return run


@plan_step.register
def _open(op: OpenOp, plan: FunctionPlan) -> Run:
    (value,) = plan.slots(op.args)
    return lambda frame: (frame.values[value],)


@plan_step.register
def _ascribe(op: AscribeOp, plan: FunctionPlan) -> Run:
    (slot,), target, module = plan.slots(op.args), op.type, enclosing_module(op)
    reads_data = any(found is None for found, _ in op.checks)
    pairs = [(found, wanted) for found, wanted in op.checks if found is not None]

    def run(frame: Frame) -> Sequence[Any]:
        value, sizes = frame.values[slot], frame.sizes
        for pair in pairs:
            found, wanted = (dims.evaluate(dim, sizes) for dim in pair)
            if found != wanted:
                raise error_at(op, f"expected a dim of {wanted}, got {found}")
        for tensor, array in typed_tensors(module, target, value) if reads_data else ():
            shape = [None if dim is None else dims.evaluate(dim, sizes) for dim in tensor.shape]
            if any(dim not in (None, size) for dim, size in zip(shape, array.shape)):
                expected = dims.format_shape(shape)
                raise error_at(op, f"expected the shape {expected}, got {list(array.shape)}")
        return (value,)

    return run
