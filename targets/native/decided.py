"""Lowering where the data decides dims: attributes that operands supply, and dims that ops bind."""

from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.shape_rules import Requirement, ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, tensor_type
from xrelay.dialects.ops.detection import NonMaxSuppression
from xrelay.dialects.ops.movement import StridedSlice
from xrelay.dialects.ops.reshape import Reshape
from xrelay.dialects.ops.sorting import TopK
from xrelay.passes.decompose import decomposing, decomposition_of, scratch_builder
from xrelay.passes.rewriting import RuleSet, rewrite_to_fixpoint
from xrelay.targets.native.kernels.indexing.new_shapes import read_new_shape
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import LOWERINGS, result_shape
from xrelay.targets.native.tensors import Tensor, apply, dense_strides

_FARTHEST = 1 << 56
"""Beyond any axis, and near enough that sums of it do not overflow."""
_BOUNDED = StridedSlice, NonMaxSuppression, TopK


def decompose_binders(module: ModuleOp) -> None:
    """A decomposition that binds dims joins the function, where they get names of their own."""
    if any(isinstance(op, TensorOp) and _has_binding_parts(op) for op in module.walk()):
        rewrite_to_fixpoint(RuleSet([decomposing(_has_binding_parts)]), module)


def _has_binding_parts(op: TensorOp) -> bool:
    if op.definition in LOWERINGS or op.definition.decompose is None:
        return False
    parts = (each for each in decomposition_of(op).block.ops if isinstance(each, TensorOp))
    return bool(op.binds) or any(each.binds or _has_binding_parts(each) for each in parts)


def requirements_of(op: RelayOp) -> list[Requirement]:
    rules = ShapeRules(conditional=True)
    op.infer(rules)
    return rules.requirements


def require_late(plan: Plan, requirements: Iterable[Requirement], user: str = "") -> None:
    """Add the guards that could not be gathered for the start of the call."""
    for each in requirements:
        if plan.is_late(each):
            plan.require(each, user)


def _positive_part(number: Value, sign: Value) -> Value:
    return (number.at_least(-_FARTHEST).at_most(_FARTHEST) * sign).at_least(0)


def _is_too_far(number: Value) -> Value:
    return (number < -_FARTHEST) | (number > _FARTHEST)


def read_numbers(plan: Plan, numbers: Tensor, name: str, is_bound: bool) -> list[Dim]:
    """The elements as dims. A symbol is never negative, so each is the difference of two.

    A bound means the same anywhere beyond its axis, so it may be of any size.
    """
    wide = plan.reshape(numbers.cast("int64"), (numbers.size,))
    if not is_bound and numbers.dtype == "int64":
        cause = f"'{name}' holds {{0}}, but sizes beyond 2^56 may overflow"
        plan.require_none(apply(_is_too_far, wide, dtype="bool"), cause)
    both = wide.insert_axes(1, (2,))
    signs = Tensor.coordinate(both.shape, 1) * -2 + 1
    parts = plan.read_sizes(apply(_positive_part, both, signs), name)
    return [above - below for above, below in zip(parts[::2], parts[1::2])]


def _reshape_read(plan: Plan, op: TensorOp, tensors: Mapping[SSAValue, Tensor]) -> Reshape:
    """The dims that the op does not bind stay, once the run has shown that they are right."""
    data, newshape = (tensors[each] for each in op.args)
    sizes, rules = read_new_shape(plan, op.spec_as(Reshape), data.shape, newshape), ShapeRules()
    for axis, dim in enumerate(result_shape(op)):
        if op.bound_symbols.isdisjoint(dims.symbols_of([dim])):
            rules.equal(sizes[axis], dim, "newshape gives the result's type")
            sizes[axis] = dim
    require_late(plan, rules.requirements)
    return Reshape(newshape=tuple(sizes), allowzero=True)


def with_attributes_read(plan: Plan, op: TensorOp, tensors: Mapping[SSAValue, Tensor]) -> TensorOp:
    """An op that does the same, but has dims where operands supply this one's attributes."""
    if isinstance(op.spec, Reshape):
        spec = _reshape_read(plan, op, tensors)
    else:
        changes: dict[str, Dim | tuple[Dim, ...]] = {}
        for name, value in op.runtime_operands.items():
            read = read_numbers(plan, tensors[value], name, isinstance(op.spec, _BOUNDED))
            known = getattr(op.spec, name).known or (None,) * len(read)
            entries = tuple(each if given is None else given for each, given in zip(read, known))
            changes[name] = entries if tensors[value].rank else entries[0]
        spec = op.spec.replace(**changes)
    builder = scratch_builder([tensor_type(each) for each in op.inputs], spec)
    twin = builder.add(TensorOp.of(spec, builder.block.args))
    require_late(plan, requirements_of(twin))
    return twin


def bind_results(plan: Plan, op: RelayOp, results: Sequence[Tensor]) -> list[Tensor]:
    """Give the dims that the op binds the sizes of its lowered results, and those the op's dims."""
    own, sizes, renamed = op.bound_symbols, dict[Dim, Dim](), list[Tensor]()
    for value, tensor in zip(op.results, results):
        shape = value.type.shape if isinstance(value.type, TensorType) else tensor.shape
        pairs = zip(shape, tensor.shape)
        sizes |= {dim: size for dim, size in pairs if dims.symbol_name(dim) in own and dim != size}
        renamed.append(with_equal_dims(tensor, shape))
    plan.bind(list(sizes), list(sizes.values()))
    return renamed


def with_equal_dims(tensor: Tensor, shape: dims.Shape) -> Tensor:
    """As `resized`, but a dense tensor stays one."""
    if tensor.is_dense:
        return tensor.remap(shape, lambda offset, _: (offset, dense_strides(shape)))
    return tensor.resized(shape)
