"""Writes what lowering has collected as IR, which holds no callable and no address."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from xrelay.dialects import dims, functions
from xrelay.dialects.dims import Dim
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.shape_rules import Condition, condition_dims, origins_of, where_clause
from xrelay.dialects.ir.types import TensorType
from xrelay.targets.native.dialect import (
    BindOp,
    BufferOp,
    ChooseOp,
    FunctionOp,
    GuardOp,
    IfOp,
    InputOp,
    LoopOp,
    Message,
    OutputOp,
    PlanOp,
    StepArgument,
    StepOp,
    WeightsOp,
)
from xrelay.targets.native.kernel import Address, Argument, BytesPackedAfter
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.jit import ENTRY
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import chooser_code
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.steps import Binding, Branch, Choice, Guard, Launch, Loop, Step
from xrelay.targets.native.weights import Weights


def write_plan(
    name: str, function: FuncOp, plan: Plan, passed: Sequence[Buffer], weights: Weights
) -> PlanOp:
    """`passed` are the buffers of the function's arguments and results."""
    writer = _Writer(plan, weights)
    writer.add_passed(function, passed)
    writer.add_steps(iter((*plan.guards, *plan.steps)), writer.block)
    writer.block.add_ops(writer.functions.values())
    triple, cpu, features = plan.cpu.machine
    symbols = tuple(map(dims.symbol, plan.symbols))
    head = PlanOp.of(
        title=name, triple=triple, cpu=cpu, features=features, dims=symbols, threads=plan.threads
    )
    return head.holding((), writer.block)


class _Writer:
    def __init__(self, plan: Plan, weights: Weights) -> None:
        self.block = Block()
        self.functions: dict[str, FunctionOp] = {}
        """By their text, so that equal kernels are one."""
        self._plan, self._places = plan, weights.places
        self._names: dict[Code, str] = {}
        self._values: dict[Buffer, SSAValue] = {}
        self._origins: dict[str, str] = {}
        self._following = dict(pairwise(plan.packers))
        self._memories = [self._add(ConstantOp.of(each), "memory") for each in weights.memories]

    def _add(self, op: Operation, hint: str) -> SSAValue:
        self.block.add_op(op)
        op.results[0].name_hint = hint
        return op.results[0]

    def add_passed(self, function: FuncOp, passed: Sequence[Buffer]) -> None:
        types = function.function_type
        inputs = zip(functions.input_names(function), types.inputs)
        outputs = zip(functions.output_names(function), types.outputs)
        ops = [InputOp.of(result=tensor, title=name) for name, tensor in inputs]
        self._origins = origins_of((op.title, op.tensor) for op in ops)
        results = [OutputOp.of(result=tensor, title=name) for name, tensor in outputs]
        for buffer, op in zip(passed, (*ops, *results), strict=True):
            self._values[buffer] = self._add(op, op.name.removeprefix("native."))

    def add_steps(self, steps: Iterator[Step], block: Block) -> Block:
        """Up to the end of a body. Buffers are declared outside all bodies."""
        for step in steps:
            match step:
                case Launch():
                    op = self._launch(step)
                case Choice():
                    op = self._choice(step)
                case Guard():
                    op = self._guard(step)
                case Binding(symbols, Buffer() as sizes):
                    op = BindOp.of([self._buffer(sizes)], binds=symbols)
                case Binding(symbols, sizes):
                    op = BindOp.of(binds=symbols, sizes=sizes)
                case Branch(condition):
                    bodies = [self.add_steps(steps, Block()) for _ in range(2)]
                    op = IfOp.of().holding([self._buffer(condition)], *bodies)
                case Loop(index, count, condition):
                    head = LoopOp.of(index=index, count=count)
                    tested = [self._buffer(condition)] if condition else []
                    op = head.holding(tested, self.add_steps(steps, Block()))
                case _:
                    break
            block.add_op(op)
        return block

    def _guard(self, guard: Guard) -> GuardOp:
        requirement, user = guard
        symbols = dims.symbols_of(condition_dims(requirement.condition))
        if symbols.isdisjoint(self._plan.variables):
            message = requirement.message(user), *where_clause(symbols, self._origins)
        else:  # their names would mean nothing to a user
            sizes = self._in_sizes(requirement.condition)
            message = f"{user} needs that {requirement.what} (", *sizes, ")"
        return GuardOp.of(any_of=requirement.condition, message=message)

    def _in_sizes(self, condition: Condition) -> Message:
        """The first cases, with numbers for their dims. A running plan can report only two."""
        parts: list[str | Dim] = []
        reported: set[Dim] = set()
        for left, op, right in condition:
            reported |= {dim for dim in (left, right) if self._plan.is_decided((dim,))}
            if len(reported) > 2:
                return *parts[1:], " or ..."
            left, right = (str(dim) if isinstance(dim, int) else dim for dim in (left, right))
            parts += " or ", left, f" {op} ", right
        return tuple(parts[1:])

    def _choice(self, choice: Choice) -> ChooseOp:
        code, _ = chooser_code(choice.chooser, self._plan.cpu)
        name = self._function(code, choice.chooser.__name__, optimize=False)
        return ChooseOp.of(title=name, sizes=choice.sizes, binds=choice.results)

    def _launch(self, launch: Launch) -> StepOp:
        kernel, tasks, family, source, flops = launch
        buffers = [self._buffer(a.buffer) for a in kernel.arguments if isinstance(a, Address)]
        fails = tuple(_message(source, cause) for cause in kernel.causes)
        optional = {"scratch": kernel.scratch_bytes, "flops": flops, "fails": fails}
        return StepOp.of(
            buffers,
            title=f"{family}: {source}" if source else family,
            kernel=self._function(kernel, family),
            arguments=tuple(map(self._argument, kernel.arguments)),
            tasks=tasks,
            **{name: value for name, value in optional.items() if value},
        )

    def _argument(self, argument: Argument) -> StepArgument:
        if isinstance(argument, Address):
            return (argument.element,)
        if isinstance(argument, Code):
            return self._function(argument, "function")
        if isinstance(argument, BytesPackedAfter):
            following = self._following.get(argument.buffer)
            return following.size * following.itemsize if following else 0
        return argument

    def _function(self, code: Code, kind: str, **fields: bool) -> str:
        if code not in self._names:
            if (text := code.text(ENTRY)) not in self.functions:
                name = re.sub(r"\W", "_", f"{kind}_{len(self.functions)}")
                self.functions[text] = FunctionOp.of((), None, title=name, text=text, **fields)
            self._names[code] = self.functions[text].title
        return self._names[code]

    def _buffer(self, buffer: Buffer) -> SSAValue:
        if buffer not in self._values:
            shape = (buffer.size,) if buffer.shape is None else buffer.shape
            tensor, layout = TensorType(shape, buffer.dtype), buffer.layout
            if (place := self._places.get(buffer)) is not None:
                op = WeightsOp.of([self._memories[place.memory]], tensor, offset=place.offset)
                hint = "packed" if buffer.array is None else "constant"
            else:
                fields = {} if list(layout) == sorted(layout) else {"layout": layout}
                op, hint = BufferOp.of((), tensor, **fields), "buffer"
            self._values[buffer] = self._add(op, hint)
        return self._values[buffer]


def _message(source: str, cause: str) -> Message:
    first, *rest = re.split(r"\{(\d)\}", cause)
    parts = (part if index % 2 else int(part) for index, part in enumerate(rest) if part)
    return f"{source}: {first}", *parts
