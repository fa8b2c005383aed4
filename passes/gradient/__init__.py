"""`gradient`: reverse-mode differentiation of `@main`.

`flow` finds the values that the gradient flows through, and `rules` has the derivative of each
primitive. `sweep` applies the rules to first-order code. For any other program, `backpropagator`
ties such sweeps together with references and closures, which `partial-eval` removes where it can.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from xrelay.dialects import functions
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, describe_type
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.language import ClosureOp
from xrelay.dialects.ops.likeness import OnesLike
from xrelay.dialects.process import nesting_room
from xrelay.dialects.state import initial_values
from xrelay.passes.decompose import decomposing
from xrelay.passes.gradient.backpropagator import back_propagate
from xrelay.passes.gradient.duals import holds_floats
from xrelay.passes.gradient.rules import lacks_gradient
from xrelay.passes.gradient.sweep import is_first_order, or_zeros, sweep
from xrelay.passes.inline import Inline
from xrelay.passes.partial_eval import partial_eval
from xrelay.passes.rewriting import RelayPass, RuleSet, rewrite_to_fixpoint, transforming
from xrelay.passes.simplify.dead_code import remove_dead_code

Choice = Iterable[str | int] | str | int | None


@dataclass(frozen=True)
class Gradient(RelayPass):
    """Make `@main` give its first result and that result's gradients: `gradient{wrt=w,b}`."""

    name = "gradient"

    wrt: tuple[str | int, ...] = ()
    of: str | int = 0

    def run(self, module: ModuleOp) -> None:
        new = gradient(module, self.wrt or None, of=self.of)
        module.body.detach_block(module.body.block)
        new.body.move_blocks(module.body)


def gradient(module: ModuleOp, wrt: Choice = None, *, of: str | int = 0) -> ModuleOp:
    """A new module, whose `@main` returns the first result and the gradients of that result's sum.

    There is one gradient for each float input, or for each that `wrt` gives by name or position.
    `of` chooses another result, such as a gradient.
    """
    main = functions.get_function(module)
    inputs, outputs = functions.input_names(main), functions.output_names(main)
    signature = main.function_type
    (result,) = _positions(module, [of], outputs, signature.outputs.data, "result")
    states = len(initial_values(main))
    if wrt is None:
        own = signature.inputs.data[: len(inputs) - states]
        wrt = [index for index, each in enumerate(own) if holds_floats(module, each)]
        if not wrt:
            raise Error("@main has no float input to take a gradient for")
    wrt = wrt if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]
    chosen = _positions(module, wrt, inputs, signature.inputs.data, "input")
    new = module.clone()
    with nesting_room(), transforming(new):
        verify_tensor_ops(new)
        _prepare(new)
        kept = range(len(outputs) - states, len(outputs))
        main = _differentiate(new, chosen, result, kept)
        functions.name_inputs(main, inputs)
        names = _result_names(outputs[result], [inputs[index] for index in chosen])
        functions.set_names(main, functions.OUTPUTS, names + [outputs[index] for index in kept])
        remove_dead_code(new)
    return new


def _positions(
    module: ModuleOp,
    given: Iterable[object],
    names: list[str],
    types: Sequence[Attribute],
    noun: str,
) -> list[int]:
    positions: list[int] = []
    for each in given:
        if isinstance(each, str) and each in names:
            position = names.index(each)
        elif isinstance(each, Integral) and 0 <= int(each) < len(names):
            position = int(each)
        else:
            raise Error(f"@main has no {noun} {each!r}{suggestion(str(each), names)}")
        if not holds_floats(module, types[position]):
            found = describe_type(types[position])
            raise Error(f"a gradient needs floats, but the {noun} '{names[position]}' is {found}")
        positions.append(position)
    return positions


def _result_names(first: str, inputs: Sequence[str]) -> list[str]:
    names = {first: None}
    for name in inputs:
        name = f"grad_{name}"
        while name in names:
            name = f"grad_{name}"
        names[name] = None
    return list(names)


def _prepare(module: ModuleOp) -> None:
    """Make as much of the program first-order as pays."""
    Inline().run(module)
    # The sweep would build these parts again, and they would draw other numbers.
    rewrite_to_fixpoint(RuleSet([decomposing(lambda op: op.definition.stateful)]), module)
    if not _is_plain(module) and any(map(_gains_by_evaluation, module.walk())):
        partial_eval(module)


def _gains_by_evaluation(op: Operation) -> bool:
    """Whether to evaluate the program first, since that may remove this op.

    Such an op has no gradient, or is control flow that would choose a back-propagator at run time.
    """
    if isinstance(op, TensorOp):
        return lacks_gradient(op)
    is_control = bool(op.regions) and not isinstance(op, ModuleOp | FuncOp | ClosureOp)
    return is_control and not is_first_order(op)


def _is_plain(module: ModuleOp) -> bool:
    *ops, end = functions.get_function(module).body.ops
    types = (*end.operand_types, *functions.get_function(module).function_type.inputs)
    return all(map(is_first_order, ops)) and all(isinstance(each, TensorType) for each in types)


def _differentiate(module: ModuleOp, wrt: Sequence[int], of: int, kept: Sequence[int]) -> FuncOp:
    """The new `@main`, whose last results are the `kept` ones of the old."""
    source = functions.get_function(module)
    block = source.body.block
    if _is_plain(module):
        *ops, end = block.ops
        result, *others = (end.operands[index] for index in (of, *kept))
        builder, args = Builder(block), [block.args[index] for index in wrt]
        block.erase_op(end)
        seeds: list[tuple[SSAValue, SSAValue]] = [(result, builder.emit(OnesLike(), result))]
        gradients = or_zeros(builder, sweep(builder, ops, args, seeds), args)
        functions.finish_function(source, [result, *gradients, *others])
        return source
    main = functions.add_function(module, "main", block.arg_types)
    main.attributes = dict(source.attributes)
    results = back_propagate(Builder(main.body.block), source, wrt, of, kept)
    functions.finish_function(main, results)
    main.sym_name, main.sym_visibility = StringAttr("main"), None
    for function in set(functions.functions(module)).difference(functions.callees_first([main])):
        module.body.block.erase_op(function)
    return main
