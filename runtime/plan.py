"""Plans a function once: a slot for each value, and a step of the machine for each op."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import TYPE_CHECKING, Any

from xdsl.ir import Block, Operation, SSAValue

from xrelay.dialects.base import RelayOp
from xrelay.dialects.errors import error_at
from xrelay.dialects.language.ascription import relabelled
from xrelay.dialects.uses import live_ops, reads
from xrelay.runtime.arguments import Signature, read_sizes
from xrelay.runtime.machine import Body, Enter, Frame, Step

if TYPE_CHECKING:
    from xrelay.runtime.interpreter import Program

Run = Callable[[Frame], Sequence[Any] | Enter]


class FunctionPlan:
    """The plan of a global function, or of a closure in it with the values that that captures."""

    def __init__(
        self,
        program: "Program",
        signature: Signature,
        block: Block,
        captured: Sequence[SSAValue] = (),
    ) -> None:
        self.program, self.signature = program, signature
        self._slots: dict[SSAValue, int] = {}
        given = self.slots((*block.args, *captured))
        self._body = self.body(block)
        self._blanks = [None] * (len(self._slots) - len(given))

    def enter(self, arguments: Sequence[Any], sizes: dict[str, int]) -> Enter:
        return Enter(self._body, Frame([*arguments, *self._blanks], sizes))

    def slots(self, values: Sequence[SSAValue]) -> tuple[int, ...]:
        return tuple(self._slots.setdefault(value, len(self._slots)) for value in values)

    def body(self, block: Block) -> Body:
        *ops, terminator = live_ops(block)
        returned = tuple(terminator.operands)
        # A call is in tail position even if its results are then given other types.
        while ops and (source := relabelled(ops[-1])) is not None:
            (result,) = ops.pop().results
            returned = tuple(source if value is result else value for value in returned)
        read_later = set(returned)
        steps: list[Step] = []
        for op in reversed(ops):
            touched = dict.fromkeys((*reads(op), *op.results))
            dead = [v for v in touched if v not in read_later and _block_of(v) is block]
            read_later.update(touched)
            is_tail = not steps and tuple(op.results) == returned
            results = self.slots(op.results)
            bind = _binder(op, results)
            steps.append(Step(plan_step(op, self), results, self.slots(dead), bind, is_tail))
        return Body(steps[::-1], self.slots(returned))


def _block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


def _binder(op: Operation, slots: tuple[int, ...]) -> Callable[[Frame], None] | None:
    if not isinstance(op, RelayOp) or not op.binds:
        return None

    def bind(frame: Frame) -> None:
        for result, slot in zip(op.results, slots):
            read_sizes(result.type, frame.values[slot], frame.sizes)

    return bind


@singledispatch
def plan_step(op: Operation, plan: FunctionPlan) -> Run:
    """The function that runs one op. Each kind of op registers its own."""
    raise error_at(op, "the interpreter cannot run this op")
