"""States: what a model keeps from one call to the next.

`@main` stays a pure function. Its attribute `relay.states` lists N initial values, which says that
its last N results are the next values of its last N parameters. An initial value is broadcast to
its parameter's shape, in which a dim that only states have is 0.
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp

from xrelay.dialects import dims, functions
from xrelay.dialects.dtypes import zero_of
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.types import TensorType, describe_type
from xrelay.dialects.ir.weights import WeightsAttr

STATES = "relay.states"


def initial_values(function: FuncOp) -> Sequence[WeightsAttr]:
    found = function.attributes.get(STATES)
    return found.data if isinstance(found, ArrayAttr) else ()  # type: ignore[return-value]


def mark_states(function: FuncOp, initial: Sequence[WeightsAttr]) -> None:
    """With no values, the states become ordinary inputs and outputs."""
    function.attributes.pop(STATES, None)
    if initial:
        function.attributes[STATES] = ArrayAttr(initial)


def own_output_names(function: FuncOp) -> list[str]:
    """The names of the results that a caller gets, which leaves out the states."""
    names = functions.output_names(function)
    return names[: len(names) - len(initial_values(function))]


def check_states(function: FuncOp) -> None:
    initial, signature = initial_values(function), function.function_type
    count = len(initial)
    is_listed = count and all(isinstance(each, WeightsAttr) for each in initial)
    if not is_listed or count > min(len(signature.inputs), len(signature.outputs)):
        raise Error(f"'{STATES}' must list constants, and no more than there are inputs or results")
    names = functions.input_names(function)[-count:]
    pairs = zip(signature.inputs.data[-count:], signature.outputs.data[-count:])
    for name, start, (taken, given) in zip(names, initial, pairs):
        if not (isinstance(taken, TensorType) and isinstance(given, TensorType)):
            raise Error(f"state '{name}' and its next value must be tensors")
        differ = (a != b for a, b in zip(given.shape, taken.shape) if dims.is_static((a, b)))
        if (given.dtype, given.rank) != (taken.dtype, taken.rank) or any(differ):
            found = describe_type(given)
            raise Error(f"state '{name}' is {describe_type(taken)}, but its next value is {found}")
        sizes = zip(reversed(start.data.shape), reversed(taken.shape))
        fits = all(size in (1, dim) or not dims.is_static((dim,)) for size, dim in sizes)
        if not fits or start.type.dtype != taken.dtype or start.type.rank > taken.rank:
            found = describe_type(start.type)
            raise Error(f"state '{name}' is {describe_type(taken)}, but starts as {found}")


def add_states(main: FuncOp, pairs: Mapping[str, str], starts: Sequence[WeightsAttr] = ()) -> None:
    """Make states of inputs, each paired with an output. By default they start as zeros."""
    if not isinstance(pairs, Mapping):
        raise Error(f"'state' must map names of inputs to names of outputs, got {pairs!r}")
    if not pairs:
        return
    module, initial = functions.enclosing_module(main), initial_values(main)
    if any(main in functions.references(each) for each in functions.functions(module)):
        raise Error("cannot make a state of an input of @main, because the program calls @main")
    inputs, outputs = functions.input_names(main), functions.output_names(main)
    taken = _moved_last(inputs, len(initial), list(pairs), "input")
    given = _moved_last(outputs, len(initial), list(pairs.values()), "output")
    block, declared = main.body.block, functions.declared_types(main)
    for old in [block.args[index] for index in taken[-len(pairs) :]]:
        new = block.insert_arg(old.type, len(block.args))
        new.name_hint = old.name_hint
        old.replace_all_uses_with(new)
        block.erase_arg(old)
    assert block.last_op is not None
    block.last_op.operands = [block.last_op.operands[index] for index in given]
    if functions.DECLARED in main.attributes:
        main.attributes[functions.DECLARED] = ArrayAttr(declared[index] for index in taken)
    functions.set_names(main, functions.INPUTS, [inputs[index] for index in taken])
    functions.set_names(main, functions.OUTPUTS, [outputs[index] for index in given])
    functions.update_signature(main)
    # Any dtype will do for what is no tensor, which `check_states` then refuses.
    dtypes = [getattr(each, "dtype", "bool") for each in block.arg_types[-len(pairs) :]]
    mark_states(main, [*initial, *(starts or (WeightsAttr(zero_of(each)) for each in dtypes))])
    check_states(main)


def _moved_last(names: list[str], hidden: int, chosen: list[str], what: str) -> list[int]:
    """The positions of the names, with the chosen ones last. The last `hidden` cannot be chosen."""
    own = names[: len(names) - hidden]
    for name in chosen:
        if name not in own:
            raise Error(f"state: there is no {what} '{name}'{suggestion(str(name), own)}")
        if chosen.count(name) > 1:
            raise Error(f"state: {what} '{name}' is named twice")
    last = [own.index(name) for name in chosen]
    return [*(index for index in range(len(names)) if index not in last), *last]
