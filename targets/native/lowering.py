"""Lowers a region to a plan: op by op to lazy tensors, which are stored where fused groups end."""

from collections.abc import Container, Mapping, Sequence
from functools import lru_cache, partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

import xrelay.targets.native.ops  # noqa: F401
from xrelay.analysis.uses import captures
from xrelay.dialects import functions
from xrelay.dialects.errors import describe, error_at
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp, IfOp
from xrelay.dialects.ir.shape_rules import Requirement
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, describe_type, tensor_type
from xrelay.dialects.language.ascription import AscribeOp, OpenOp
from xrelay.dialects.language.loop import LoopOp
from xrelay.passes.decompose import decomposition_of
from xrelay.passes.size_checks import gather_checks
from xrelay.targets.native import control_flow, decided, nodes
from xrelay.targets.native.grouping import stored_values
from xrelay.targets.native.llvm.dtypes import NARROW
from xrelay.targets.native.narrow import widened
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import LOWERINGS
from xrelay.targets.native.storing import stored_for_readers
from xrelay.targets.native.tensors import Assignment, Tensor

_LARGEST_EXPRESSION = 160
"""Slices of slices can multiply the nodes, so an expression of more is stored."""


def _passed(value: SSAValue) -> Tensor:
    tensor = tensor_type(value)
    return Tensor.dense(Buffer(tensor.dtype, tensor.size), tensor.shape)


def _checked(op: Operation, tensor: Tensor, declared: TensorType) -> Tensor:
    """The tensor with the IR's own dims. A lowering that gives another type is at fault."""
    lowered = TensorType(tensor.shape, tensor.dtype)
    if lowered.dtype != declared.dtype or not lowered.may_have_shape_of(declared):
        found = describe_type(lowered)
        raise error_at(op, f"native lowered it to {found}, not {describe_type(declared)}")
    return tensor.resized(declared.shape)


@nodes.interning()
def lower(function: FuncOp, plan: Plan) -> Sequence[Buffer]:
    """Add the function's steps to the plan. Returns the buffers of its arguments and results."""
    block = function.body.block
    for condition, guard in gather_checks(function)[function].items():
        plan.require(Requirement(condition, guard.what), guard.located_user)
    tensors: dict[SSAValue, Tensor] = {arg: _passed(arg) for arg in block.args}
    returned = functions.returned(block)
    outputs = [_passed(value) for value in returned]
    passed = [tensor.load.buffer for tensor in (*tensors.values(), *outputs)]
    _lower_block(plan, block, tensors, dict(zip(returned, outputs)))
    for value, output in zip(returned, outputs):
        if tensors[value] is not output:  # an argument, a constant, or a value returned twice
            plan.assign(Assignment.of(tensors[value], output))
    return passed


def _lower_block(
    plan: Plan, block: Block, tensors: dict[SSAValue, Tensor], homes: Mapping[SSAValue, Tensor]
) -> None:
    leaving = stored_values(block)
    for op in block.ops:
        if isinstance(op, GuardOp):
            decided.require_late(plan, [op.requirement], op.located_user)
        elif isinstance(op, RelayOp) and not isinstance(op, ConstantOp):
            plan.source = describe(op) if op.results else plan.source
            if plan.decided or plan.is_nested:
                decided.require_late(plan, decided.requirements_of(op))
        _lower_op(plan, op, tensors, leaving, homes)


def _lower_body(
    plan: Plan, tensors: dict[SSAValue, Tensor], block: Block, arguments: Sequence[Tensor]
) -> list[Tensor]:
    source = plan.source
    tensors.update(zip(block.args, arguments))
    _lower_block(plan, block, tensors, {})
    plan.source = source
    return [tensors[value] for value in functions.returned(block)]


def _results_of(plan: Plan, op: Operation, tensors: dict[SSAValue, Tensor]) -> Sequence[Tensor]:
    if isinstance(op, TensorOp):
        lowering, operands = LOWERINGS.get(op.definition), [tensors[each] for each in op.inputs]
        if lowering and not lowering.keeps_narrow:
            operands = list(map(widened, operands))
        if op.runtime_operands:
            op = decided.with_attributes_read(plan, op, tensors)
        lowered = (lowering.lower if lowering else _by_parts)(plan, op, *operands)
        return [lowered] if isinstance(lowered, Tensor) else lowered
    if isinstance(op, IfOp | LoopOp):
        tensors.update({each: plan.settled(tensors[each]) for each in captures(op)})
        lower_body = partial(_lower_body, plan, tensors)
        if isinstance(op, IfOp):
            return control_flow.branch(plan, op, tensors[op.args[0]], lower_body)
        return control_flow.loop(plan, op, tensors, lower_body)
    if isinstance(op, AscribeOp):
        return [control_flow.ascribed(plan, tensors[op.args[0]], op.type)]
    return [tensors[op.args[0]]] if isinstance(op, OpenOp) else []


def _lower_op(
    plan: Plan,
    op: Operation,
    tensors: dict[SSAValue, Tensor],
    leaving: Container[SSAValue],
    homes: Mapping[SSAValue, Tensor],
) -> None:
    """Enter the op's results in `tensors`. Those `leaving` are stored, and some have `homes`."""
    if isinstance(op, ConstantOp):
        tensors[op.results[0]] = Tensor.constant(op.array)
        return
    results = _results_of(plan, op, tensors)
    if "binds" in op.properties and isinstance(op, RelayOp):
        results = decided.bind_results(plan, op, results)
    for value, tensor in zip(op.results, results):
        if isinstance(value.type, TensorType):
            if value.type.dtype in NARROW and tensor.dtype == "float32":
                tensor = tensor.cast(value.type.dtype)
            tensor = _checked(op, tensor, value.type)
        if value in homes:
            plan.assign(Assignment.of(tensor, homes[value]))
            tensor = homes[value]
        elif (value in leaving and value.first_use is not None) or _is_large(tensor):
            tensor = stored_for_readers(plan, value, tensor)
        tensors[value] = tensor


def _is_large(tensor: Tensor) -> bool:
    return len(nodes.walk(tensor.roots)) > _LARGEST_EXPRESSION


def _by_parts(plan: Plan, op: TensorOp, *operands: Tensor) -> list[Tensor]:
    """The decomposition is lowered in place, so steps and messages keep the name of the whole."""
    block, guards = decomposition_of(op)
    for requirement in guards:
        plan.require(requirement)
    tensors: dict[SSAValue, Tensor] = dict(zip(block.args, operands))
    for part in block.ops:
        _lower_op(plan, part, tensors, _stored_inside(block), {})
    return [tensors[value] for value in functions.returned(block)]


@lru_cache(maxsize=256)
def _stored_inside(decomposition: Block) -> set[SSAValue]:
    return stored_values(decomposition).difference(functions.returned(decomposition))
