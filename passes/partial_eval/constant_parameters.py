"""Moves weights into the functions that stay, where a back end can fold and pack them."""

from collections import defaultdict
from collections.abc import Mapping

from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xrelay.dialects import functions
from xrelay.dialects.builder.graph import Builder, leading_guards
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.passes.partial_eval.module_facts import is_opaque

Calls = dict[FuncOp, list[CallOp]]


def constant_parameters(calls: Calls) -> dict[SSAValue, WeightsAttr]:
    """The parameters that only one constant reaches, however often calls pass it on."""
    parameters = {arg for function in calls for arg in function.body.block.args}
    passed_to: dict[SSAValue, list[SSAValue]] = defaultdict(list)
    for function, sites in calls.items():
        for call in sites:
            for arg, parameter in zip(call.args, function.body.block.args):
                passed_to[arg].append(parameter)
    reaching = {arg: _weights(arg) for arg in passed_to if arg not in parameters}
    pending = list(reaching)
    while pending:
        arg = pending.pop()
        for parameter in passed_to.get(arg, ()):
            weights = reaching[arg]
            if weights is not None and (
                weights.type != parameter.type or reaching.get(parameter, weights) != weights
            ):
                weights = None
            if parameter not in reaching or reaching[parameter] != weights:
                reaching[parameter] = weights
                pending.append(parameter)
    return {
        arg: found for arg, found in reaching.items() if found is not None and arg in parameters
    }


def _weights(value: SSAValue) -> WeightsAttr | None:
    owner = value.owner
    return owner.weights if isinstance(owner, ConstantOp) and owner.array.ndim else None


def bind_constant_parameters(module: ModuleOp) -> bool:
    """Move each constant parameter into its function, and say whether there were any."""
    calls: Calls = defaultdict(list)
    for op in module.walk():
        if isinstance(op, CallOp) and op.callee.sym_visibility and not is_opaque(op.callee):
            calls[op.callee].append(op)
    constants = constant_parameters(calls)
    for function, sites in calls.items():
        bound = {arg.index: constants[arg] for arg in function.body.block.args if arg in constants}
        if bound:
            for call in sites:
                call.operands = [arg for i, arg in enumerate(call.operands) if i not in bound]
            builder = entry_builder(function)
            replace_parameters(function, {i: builder.constant(each) for i, each in bound.items()})
    return bool(constants)


def entry_builder(function: FuncOp) -> Builder:
    """Builds at the start of the function, after the guards on its inputs."""
    block = function.body.block
    guards = leading_guards(block)
    return Builder(block, guards[-1].next_op if guards else block.first_op, function.location)


def replace_parameters(function: FuncOp, values: Mapping[int, SSAValue]) -> None:
    """Put values in the place of the parameters at these positions."""
    block, names = function.body.block, functions.input_names(function)
    kept = [index for index in range(len(names)) if index not in values]
    if functions.DECLARED in function.attributes:
        declared = functions.declared_types(function)
        function.attributes[functions.DECLARED] = ArrayAttr(declared[index] for index in kept)
    for parameter, value in [(block.args[index], value) for index, value in values.items()]:
        parameter.replace_all_uses_with(value)
        block.erase_arg(parameter)
    if functions.INPUTS in function.attributes or function.sym_visibility is None:
        functions.set_names(function, functions.INPUTS, [names[index] for index in kept])
    functions.update_signature(function)
