"""The numpy interpreter: plans each function once as steps for the machine, then runs them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from xrelay.dialects import dims, functions
from xrelay.dialects.call import CallOp
from xrelay.dialects.core import ConstantOp, GuardOp, IfOp
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error, error_at
from xrelay.dialects.limits import nesting_room
from xrelay.dialects.rules import holds
from xrelay.dialects.tensor_op import TensorOp
from xrelay.runtime import language_steps  # noqa: F401
from xrelay.runtime.arguments import Signature
from xrelay.runtime.boundary import hand_over
from xrelay.runtime.machine import Enter, Frame, execute
from xrelay.runtime.plan import FunctionPlan, Run, plan_step

Kernel = Callable[[Sequence[Array], Mapping[str, int]], Sequence[Array]]
"""Stands in for a function: takes its arguments and the sizes of its symbols, gives its results."""


class Program:
    """A module that is ready to run. The module must not change while the program is in use.

    A call of a function that is named in `kernels` goes to that kernel.
    """

    def __init__(self, module: ModuleOp, kernels: Mapping[str, Kernel] | None = None) -> None:
        self.module, self.kernels = module, kernels or {}
        self._plans: dict[FuncOp, FunctionPlan] = {}

    def plan(self, function: FuncOp) -> FunctionPlan:
        if function not in self._plans:
            with nesting_room():
                plan = FunctionPlan(self, Signature(function), function.body.block)
            self._plans[function] = plan
        return self._plans[function]

    def run(
        self, function: FuncOp, values: Sequence[Any], sizes: Mapping[str, int]
    ) -> Sequence[Any]:
        """Run a function on checked arguments. The results may share memory with anything."""
        with np.errstate(all="ignore"):
            return execute(*self.plan(function).enter(values, dict(sizes)))

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        main = functions.get_function(self.module)
        values, sizes = self.plan(main).signature.bind(args, named)
        return hand_over(self.run(main, values, sizes), values)


@plan_step.register
def _constant(op: ConstantOp, plan: FunctionPlan) -> Run:
    results = (op.array,)
    return lambda frame: results


@plan_step.register
def _tensor_op(op: TensorOp, plan: FunctionPlan) -> Run:
    operands, evaluate = plan.slots(op.args), op.evaluator()

    def run(frame: Frame) -> Sequence[Array]:
        values = frame.values
        try:
            return evaluate([values[slot] for slot in operands], frame.sizes)
        except Error as error:
            raise error_at(op, error) from error.__cause__

    return run


@plan_step.register
def _guard(op: GuardOp, plan: FunctionPlan) -> Run:
    condition = op.condition

    def run(frame: Frame) -> Sequence[Any]:
        if not holds(condition, frame.sizes):
            raise plan.signature.broken_guard(op, frame.sizes)
        return ()

    return run


@plan_step.register
def _if(op: IfOp, plan: FunctionPlan) -> Run:
    (condition,) = plan.slots(op.args)
    then, otherwise = (plan.body(region.block) for region in op.regions)
    return lambda frame: Enter(then if frame.values[condition] else otherwise, frame)


@plan_step.register
def _call(op: CallOp, plan: FunctionPlan) -> Run:
    operands, callee, program = plan.slots(op.args), op.callee, plan.program
    passed = op.instance().sizes.items()
    kernel = program.kernels.get(op.callee_name)

    def run(frame: Frame) -> Sequence[Any] | Enter:
        arguments = [frame.values[slot] for slot in operands]
        sizes = {name: dims.evaluate(dim, frame.sizes) for name, dim in passed}
        if kernel is not None:
            return kernel(arguments, sizes)
        return program.plan(callee).enter(arguments, sizes)

    return run


def interpret(module: ModuleOp, /, *args: Any, **named: Any) -> Any:
    """Run `@main` on numpy, as the IR stands. One result is an array, and several are a tuple."""
    return Program(module)(*args, **named)
