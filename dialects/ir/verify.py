"""Verification that names the user's line or node, and never prints the module.

Beyond xDSL's checks it sees that values and symbols are defined before they are used.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from xrelay.dialects import functions
from xrelay.dialects.errors import Error, error_at
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import describe_types, symbols_in, symbols_shown
from xrelay.dialects.ir.xdsl_internals import all_ops, operands_of, type_of
from xrelay.dialects.process import nesting_room
from xrelay.dialects.state import STATES, check_states


@nesting_room()
def verify(module: ModuleOp) -> None:
    """Raise `Error` for the first fault in the module."""
    names: set[str] = set()
    for op in module.ops:
        if isinstance(op, FuncOp):
            if op.sym_name.data in names:
                raise error_at(op, f"@{op.sym_name.data} is defined twice")
            names.add(op.sym_name.data)
            _check_signature(op)
    for op in module.ops:
        if isinstance(op, FuncOp):
            _check_block(op.body.block, set(), set(functions.parameter_symbols(op)))
        else:
            _check_op(op)


def verify_tensor_ops(module: ModuleOp) -> None:
    """The part of `verify` that an edit of an op can break. Equal ops count as one."""
    ops = (
        op for op in all_ops(module.body) if isinstance(op, TensorOp) and not op.is_as_inferred()
    )
    distinct = {
        (op.name, *op.properties.items(), *map(type_of, (*operands_of(op), *op.results))): op
        for op in ops
    }
    for op in distinct.values():
        _check_op(op)


def _check_signature(function: FuncOp) -> None:
    label = f"@{function.sym_name.data}"
    if len(function.body.blocks) != 1:
        raise error_at(function, f"{label} must have a body of one block")
    block, signature = function.body.block, function.function_type
    if not isinstance(block.last_op, ReturnOp):
        raise error_at(function, f"{label} must end in func.return")
    if tuple(block.arg_types) != signature.inputs.data:
        raise error_at(function, f"the parameters of {label} differ from its type")
    if (found := tuple(block.last_op.operand_types)) != signature.outputs.data:
        declared = describe_types(signature.outputs.data)
        raise error_at(
            block.last_op, f"{label} declares ({declared}), but returns ({describe_types(found)})"
        )
    counts = (
        (len(functions.input_names(function)), len(block.args)),
        (len(functions.declared_types(function)), len(block.args)),
        (len(functions.output_names(function)), len(found)),
    )
    if any(listed != actual for listed, actual in counts):
        raise error_at(function, f"the attributes of {label} miscount its inputs or outputs")
    if STATES in function.attributes:
        try:
            check_states(function)
        except Error as error:
            raise error_at(function, error) from None
    tensors = [each for each in block.arg_types if each.name == "relay.tensor"]
    if free := symbols_in(tensors).difference(functions.parameter_symbols(function)):
        raise error_at(function, f"no parameter of {label} has '{min(free)}' as a whole dim")


def _check_block(block: Block, values: set[SSAValue], symbols: set[str]) -> None:
    """`values` and `symbols` are those in scope; they are left as they were."""
    own_values: list[SSAValue] = list(block.args)
    own_symbols = {*symbols_shown(block.arg_types), *symbols_in(block.arg_types)} - symbols
    values.update(own_values)
    symbols |= own_symbols
    for op in block.ops:
        if not values.issuperset(op.operands):
            raise error_at(op, "uses a value before or outside its definition")
        if op.next_op is not None and op.has_trait(IsTerminator):
            raise error_at(op, "must be the last op of its block")
        for region in op.regions:
            for inner in region.blocks:
                _check_block(inner, values, symbols)
        _check_op(op)
        if isinstance(op, RelayOp) and op.properties:
            if free := op.mentioned_symbols - symbols:
                raise error_at(op, f"nothing binds the dim '{min(free)}'")
            if twice := op.bound_symbols & symbols:
                raise error_at(op, f"the dim '{min(twice)}' is bound twice")
            own_symbols |= op.bound_symbols
            symbols |= op.bound_symbols
        own_values.extend(op.results)
        values.update(op.results)
    values.difference_update(own_values)
    symbols -= own_symbols


def _check_op(op: Operation) -> None:
    try:
        if isinstance(op, RelayOp):
            op.check()
        else:
            op.verify_()
    except (Error, VerifyException) as error:
        raise error_at(op, error) from None
