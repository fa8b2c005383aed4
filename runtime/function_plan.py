"""Plans a function once: a slot for each value, and a step of the machine for each op."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import singledispatch
from itertools import count
from operator import itemgetter
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xrelay.analysis.uses import live_ops, reads
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import error_at
from xrelay.dialects.functions import require_body
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.language.ascription import relabelled
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.runtime.arguments import Signature, read_sizes
from xrelay.runtime.call_list import Kernel
from xrelay.runtime.machine import SIZES, Body, Fetch, Frame, Run, Step

Watch = Callable[[TensorOp, Sequence[Array], Sequence[Array]], Sequence[Array]]
"""Sees a tensor op with its operands and results, and gives the results to go on with."""


class Plans:
    """The plans of a module's functions. A call of one that is in `kernels` goes to that kernel."""

    def __init__(self, kernels: Mapping[str, Kernel], watch: Watch | None = None) -> None:
        self.kernels, self.watch = kernels, watch
        self._plans: dict[FuncOp, FunctionPlan] = {}

    def plan(self, function: FuncOp) -> "FunctionPlan":
        if function not in self._plans:
            require_body(function)
            with nesting_room(), paused_collector():
                plan = FunctionPlan(self, Signature(function), function.body.block)
            self._plans[function] = plan
        return self._plans[function]


class FunctionPlan:
    """The plan of a global function, or of a closure in it with the values that that captures."""

    def __init__(
        self,
        program: Plans,
        signature: Signature,
        block: Block,
        captured: Sequence[SSAValue] = (),
    ) -> None:
        self.program, self.signature = program, signature
        self._slots: dict[int, int] = defaultdict(count(SIZES + 1).__next__)
        """By the `id` of the value, whose own hash is slow."""
        self._constants: dict[int, Any] = {}
        given = self.slots((*block.args, *captured))
        self._body = self.body(block)
        rest = range(SIZES + 1 + len(given), SIZES + 1 + len(self._slots))
        self._rest = [self._constants.get(slot) for slot in rest]

    def enter(self, arguments: Sequence[Any], sizes: dict[str, int]) -> tuple[Body, Frame]:
        return self._body, [sizes, *arguments, *self._rest]

    def slots(self, values: Sequence[SSAValue]) -> tuple[int, ...]:
        return tuple(map(self._slots.__getitem__, map(id, values)))

    def fetch(self, values: Sequence[SSAValue]) -> Fetch:
        slots = self.slots(values)
        if len(slots) > 1:
            return itemgetter(*slots)
        return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))

    def body(self, block: Block) -> Body:
        *ops, terminator = live_ops(block)
        returned = tuple(terminator.operands)
        # A call is in tail position even if its results are then given other types.
        while ops and (source := relabelled(ops[-1])) is not None:
            (result,) = ops.pop().results
            returned = tuple(source if value is result else value for value in returned)
        read_later = set(self.slots(returned))
        backwards: list[Step] = []
        for op in reversed(ops):
            if isinstance(op, ConstantOp):
                self._constants[self._slots[id(op.results[0])]] = op.array
                continue
            is_tail = not backwards and tuple(op.results) == returned
            dead = []
            for value in (*reads(op), *op.results):
                if (slot := self._slots[id(value)]) not in read_later:
                    read_later.add(slot)
                    if _is_freed(value, block):
                        dead.append(slot)
            if dead:
                backwards.append((_release(dead), ()))
            results = self.slots(op.results)
            if "binds" in op.properties:
                backwards.append((_bind(op, results), ()))
            backwards.append((plan_step(op, self), None if is_tail else results))
        return backwards[::-1], self.fetch(returned)


def _is_freed(value: SSAValue, block: Block) -> bool:
    """Whether the block drops the value after its last use. A scalar is not worth a step."""
    kind, owner = value.type, value.owner
    if type(owner) is ConstantOp or (type(kind) is TensorType and not kind.shape):
        return False
    return block is (owner if type(owner) is Block else owner.parent)


def _release(slots: Sequence[int]) -> Run:
    def run(frame: Frame) -> None:
        for slot in slots:
            frame[slot] = None

    return run


def _bind(op: Operation, slots: Sequence[int]) -> Run:
    """Reads the sizes of the op's local symbols off its results."""

    def run(frame: Frame) -> None:
        for result, slot in zip(op.results, slots):
            read_sizes(result.type, frame[slot], frame[SIZES])

    return run


@singledispatch
def plan_step(op: Operation, plan: FunctionPlan) -> Run:
    """The function that runs one op. Each kind of op registers its own."""
    raise error_at(op, "the interpreter cannot run this op")
