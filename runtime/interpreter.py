"""The numpy interpreter: plans each function once as steps for the machine, then runs them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from xrelay.dialects import dims, functions
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.dialects.errors import Error, error_at
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import GuardOp, IfOp
from xrelay.dialects.ir.shape_rules import holds
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.ops.elementwise import Elementwise
from xrelay.dialects.ops.temporaries import reusing_memory
from xrelay.runtime import language_steps, loop_steps  # noqa: F401
from xrelay.runtime.boundary import hand_over
from xrelay.runtime.call_list import Kernel
from xrelay.runtime.function_plan import FunctionPlan, Plans, Watch, plan_step
from xrelay.runtime.machine import SIZES, Body, Frame, Run, execute, store
from xrelay.runtime.overwriting import overwriting


class Program(Plans):
    """A module that is ready to run. The module must not change while the program is in use.

    A call of a function that is named in `kernels` goes to that kernel. `watch` sees every
    tensor op that runs, and may replace its results.
    """

    def __init__(
        self,
        module: ModuleOp,
        kernels: Mapping[str, Kernel] | None = None,
        watch: Watch | None = None,
    ) -> None:
        super().__init__(kernels or {}, watch)
        self.module = module

    @np.errstate(all="ignore")
    def run(
        self, function: FuncOp, values: Sequence[Any], sizes: Mapping[str, int]
    ) -> Sequence[Any]:
        """Run a function on checked arguments. The results may share memory with anything."""
        return reusing_memory(execute, *self.plan(function).enter(values, dict(sizes)))

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """A plain call: the model's own inputs and outputs, from the initial states."""
        main = functions.get_function(self.module)
        signature = self.plan(main).signature
        values, sizes = signature.bind(args, named)
        return signature.states.split(hand_over(self.run(main, values, sizes), values))[0]

    def pure_call(self, name: str = "main") -> Callable[..., Any]:
        """The call of a function, with any states as the last inputs and results."""
        main = functions.get_function(self.module, name)
        bind = self.plan(main).signature.pure.bind

        def call(*args: Any) -> Any:
            values, sizes = bind(args, {})
            return hand_over(self.run(main, values, sizes), values)

        return call


@cache
def _is_our_elementwise(kind: type[OpDef]) -> bool:
    return issubclass(kind, Elementwise) and kind.has_compute and not kind.is_foreign


@plan_step.register
def _tensor_op(op: TensorOp, plan: FunctionPlan) -> Run:
    operands, results = plan.fetch(op.args), plan.slots(op.results)
    is_plain = _is_our_elementwise(op.definition) and not (
        op.properties and (op.mentioned_symbols or op.runtime_operands)
    )
    evaluate = None if is_plain else op.evaluator()  # a plain op needs it only to fail

    def run(frame: Frame) -> None:
        nonlocal evaluate
        evaluate = evaluate or op.evaluator()
        try:
            store(frame, results, evaluate(operands(frame), frame[SIZES]))
        except Error as error:
            raise error_at(op, error) from error.__cause__

    if (watch := plan.program.watch) is not None:

        def run_watched(frame: Frame) -> None:
            run(frame)
            store(frame, results, watch(op, operands(frame), [frame[slot] for slot in results]))

        return run_watched

    if not is_plain:
        return run
    (result,), declared = results, tensor_type(*op.results)
    compute = overwriting(op, declared) or op.spec.compute
    dtype, asarray = numpy_dtype(declared.dtype), np.asarray

    def run_directly(frame: Frame) -> None:
        """On scalars, the layers around `compute` would cost more than it does."""
        try:
            frame[result] = asarray(compute(*operands(frame)), dtype)
        except Exception:
            run(frame)  # to fail in the usual words

    return run_directly


@plan_step.register
def _guard(op: GuardOp, plan: FunctionPlan) -> Run:
    condition = op.condition

    def run(frame: Frame) -> None:
        if not holds(condition, frame[SIZES]):
            raise plan.signature.broken_guard(op, frame[SIZES])

    return run


@plan_step.register
def _if(op: IfOp, plan: FunctionPlan) -> Run:
    (condition,) = plan.slots(op.args)
    then, otherwise = (plan.body(region.block) for region in op.regions)
    return lambda frame: (then if frame[condition] else otherwise, frame)


@plan_step.register
def _call(op: CallOp, plan: FunctionPlan) -> Run:
    operands, results = plan.fetch(op.args), plan.slots(op.results)
    passed, callee, program = op.instance().sizes.items(), op.callee, plan.program
    kernel, code = program.kernels.get(op.callee_name), None

    def run(frame: Frame) -> tuple[Body, Frame] | None:
        nonlocal code
        sizes = {name: dims.evaluate(dim, frame[SIZES]) for name, dim in passed} if passed else {}
        if kernel is not None:
            return store(frame, results, kernel(operands(frame), sizes))
        code = code or program.plan(callee)  # not before, as the callee may be this function
        return code.enter(operands(frame), sizes)

    return run


def interpret(module: ModuleOp, /, *args: Any, **named: Any) -> Any:
    """Run `@main` on numpy, as the IR stands. One result is an array, and several are a tuple."""
    functions.get_function(module)
    verify_tensor_ops(module)
    return Program(module)(*args, **named)
