"""Builds the ops of the language. Operands are coerced to the types that their users declare."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial as bind
from itertools import count

from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Region, SSAValue

from xrelay.dialects import dims, functions
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.call import CallOp, Instance, require_count, require_types
from xrelay.dialects.ir.core import bound_in
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import (
    CompoundType,
    TensorType,
    TupleType,
    TypeVariable,
    describe_types,
    map_dims,
    parts_of,
    same_form,
    symbols_in,
    symbols_shown,
    tensors_shown,
    variables_in,
)
from xrelay.dialects.language.ascription import AscribeOp, OpenOp, can_open, opened
from xrelay.dialects.language.cases import Pattern, bound_types
from xrelay.dialects.language.closures import ApplyOp, ClosureOp
from xrelay.dialects.language.data import ConstructOp, definition_of
from xrelay.dialects.language.matching import MatchOp
from xrelay.dialects.language.references import RefOp, RefReadOp, RefWriteOp
from xrelay.dialects.language.tuples import ProjectOp, TupleOp
from xrelay.dialects.language.types import DataType, FnType, RefType, UnsizedType, type_of, unsized

Values = Sequence[SSAValue]
Body = Callable[..., Values]
"""Takes the arguments of a nested body, builds it, and returns its results."""


def module_of(builder: Builder) -> ModuleOp:
    owner = builder.block.parent_op()
    assert owner is not None
    return functions.enclosing_module(owner)


# Tuples and references


def make_tuple(builder: Builder, fields: Values) -> SSAValue:
    return builder.add(TupleOp.create(operands=fields)).results[0]


def project(builder: Builder, value: SSAValue, index: int) -> SSAValue:
    return builder.add(ProjectOp.of(value, index)).results[0]


def unpack(builder: Builder, value: SSAValue) -> list[SSAValue]:
    count = len(type_of(value, TupleType, "a tuple").children)
    return [project(builder, value, index) for index in range(count)]


def new_ref(builder: Builder, initial: SSAValue) -> SSAValue:
    return builder.add(RefOp.create(operands=(initial,))).results[0]


def read_ref(builder: Builder, reference: SSAValue) -> SSAValue:
    return builder.add(RefReadOp.create(operands=(reference,))).results[0]


def write_ref(builder: Builder, reference: SSAValue, value: SSAValue) -> None:
    if isinstance(reference.type, RefType):
        (value,) = coerce_all(builder, (value,), reference.type.children)
    builder.add(RefWriteOp.create(operands=(reference, value)))


# Dims


def coerce(builder: Builder, value: SSAValue, target: Attribute) -> SSAValue:
    """The value with a type that differs from its own in dims at most. A function is wrapped."""
    found = value.type
    if found == target:
        return value
    if isinstance(target, FnType) and same_form(target, found):
        return closure(builder, target, lambda *args: apply(builder, value, args))
    holds_function = any(isinstance(part, FnType) for part in parts_of((target,)))
    if isinstance(target, TupleType) and same_form(target, found) and holds_function:
        return make_tuple(builder, coerce_all(builder, unpack(builder, value), target.children))
    return builder.add(AscribeOp.of(value, target)).results[0]


def coerce_all(builder: Builder, values: Values, targets: Sequence[Attribute]) -> list[SSAValue]:
    """Values that cannot fit are left as they are, so that their user reports them."""
    if len(values) != len(targets):
        return list(values)
    pairs = zip(values, targets)
    return [coerce(builder, v, t) if _differ_in_dims(v.type, t) else v for v, t in pairs]


def _differ_in_dims(a: Attribute, b: Attribute) -> bool:
    return a != b and forget(a, lambda _: True) == forget(b, lambda _: True)


def forget(target: Attribute, chosen: Callable[[Dim], bool]) -> Attribute:
    """The type with `?` for the chosen dims."""
    if isinstance(target, TensorType | UnsizedType):
        shape = (None if dim is None or chosen(dim) else dim for dim in target.shape)
        return unsized(shape, target.dtype)
    if isinstance(target, CompoundType):
        return target.with_children(forget(child, chosen) for child in target.children)
    return target


def without_symbols(target: Attribute, names: frozenset[str]) -> Attribute:
    """The type with `?` for the dims that mention one of these symbols."""
    return forget(target, lambda dim: bool(names & dims.symbols_of((dim,))))


def open_dims(builder: Builder, value: SSAValue) -> SSAValue:
    """The value with a local for each `?` dim of its tensors, so that tensor ops can take them."""
    if not can_open(value.type):
        return value
    return builder.add(OpenOp.create(operands=(value,))).results[0]


# Data types


def construct(builder: Builder, constructor: str, fields: Values, instance: DataType) -> SSAValue:
    expected = definition_of(module_of(builder), instance).fields(constructor, instance)
    op = ConstructOp.of(constructor, coerce_all(builder, fields, expected), instance)
    return builder.add(op).results[0]


def match(
    builder: Builder, value: SSAValue, arms: Sequence[tuple[Pattern, Body]], partial: bool = False
) -> Values:
    module, patterns = module_of(builder), [pattern for pattern, _ in arms]
    blocks = [Block(arg_types=bound_types(module, pattern, value.type)) for pattern in patterns]
    op = builder.place(MatchOp.of(value, patterns, [Region(block) for block in blocks], partial))
    for block, (_, body) in zip(blocks, arms):
        builder.fill(block, bind(body, *block.args))
    return builder.settle(op).results


# Functions


def closure(builder: Builder, signature: FnType, body: Body, recursive: bool = False) -> SSAValue:
    """A function value. The body of a recursive one gets the closure as its last argument."""
    op = builder.place(ClosureOp.of(signature, recursive))

    def results() -> Values:
        values = coerce_all(builder, body(*op.body.args), signature.results)
        found = [value.type for value in values]
        require_types(ShapeRules(True), signature.results, found, "result", signature.describe())
        return values

    builder.fill(op.body, results)
    return builder.settle(op).results[0]


def inferred_closure(builder: Builder, parameters: Sequence[Attribute], body: Body) -> SSAValue:
    """A function value that gives what its body gives, with `?` for the dims bound inside."""
    op = builder.place(ClosureOp.of(FnType.of(parameters, ())))

    def results() -> Values:
        values, hidden = body(*op.body.args), bound_in((op.body,))
        types = [without_symbols(value.type, hidden) for value in values]
        op.properties["type"] = FnType.of(parameters, types)
        return coerce_all(builder, values, types)

    builder.fill(op.body, results)
    return builder.settle(op).results[0]


def apply(builder: Builder, function: SSAValue, args: Values) -> Values:
    if isinstance(function.type, FnType):
        args = coerce_all(builder, args, function.type.parameters)
    return builder.add(ApplyOp.create(operands=(function, *args))).results


def call(
    builder: Builder, callee: FuncOp, args: Values, types: Mapping[str, Attribute] | None = None
) -> Values:
    """Call a global function. `types` gives type variables, and the arguments fix the others."""
    parameters = callee.function_type.inputs.data
    require_count(parameters, args, "argument", f"@{callee.sym_name.data}")
    args = [
        open_dims(builder, arg) if symbols_shown((parameter,)) else arg
        for parameter, arg in zip(parameters, args)
    ]
    instance = instantiate(parameters, [arg.type for arg in args], types)
    if symbols_in(parameters) <= instance.sizes.keys():
        args = coerce_all(builder, args, [instance.apply(each) for each in parameters])
    fixed = variables_in(parameters)
    explicit = {name: each for name, each in (types or {}).items() if name not in fixed}
    return builder.add(CallOp.of(callee.sym_name.data, args, types=explicit)).results


def instantiate(
    parameters: Sequence[Attribute],
    arguments: Sequence[Attribute | None],
    types: Mapping[str, Attribute] | None = None,
) -> Instance:
    """Learn from the arguments, first from those whose dims are hardest to coerce."""
    instance = Instance(variables=dict(types or {}))
    pairs = [(wanted, found) for wanted, found in zip(parameters, arguments) if found is not None]
    for pair in sorted(pairs, key=lambda pair: isinstance(pair[0], TypeVariable)):
        instance.learn(*pair)
    return instance


def declare_function(
    module: ModuleOp, name: str, parameters: Sequence[Attribute], results: Sequence[Attribute]
) -> FuncOp:
    """A function that can be called before it has a body, as recursion needs.

    A `?` dim of a tensor among the results is decided by the data, and is a local of each caller.
    """
    function, numbers = functions.add_function(module, name, parameters), count()
    named = [opened(each, lambda: dims.symbol(f"?{next(numbers)}")) for each in results]
    function.function_type = FunctionType.from_lists(parameters, named)
    unshown = symbols_in(parameters).difference(symbols_shown(parameters))
    functions.set_names(function, functions.DIMS, sorted(unshown))
    return function


def finish_declared(builder: Builder, function: FuncOp, results: Values) -> None:
    """End the body of a function, whose calls rely on the type that it has now."""
    declared, label = function.function_type.outputs.data, f"@{function.sym_name.data}"
    require_count(declared, results, "result", label)
    if _numbered(declared) != _numbered([value.type for value in results]):
        locals_: dict[Dim, Dim] = {}
        try:
            results = [_conform(builder, *pair, locals_) for pair in zip(results, declared)]
        except Error:
            found = describe_types([value.type for value in results])
            raise Error(f"{label} declares {describe_types(declared)}, but gives {found}") from None
    functions.finish_function(function, results)


def _is_decided_by_data(dim: Dim) -> bool:
    return any(map(dims.is_local, dims.symbols_of((dim,))))


def _numbered(types: Sequence[Attribute]) -> list[Attribute]:
    """Result types as a caller sees them: with one local for each dim that the data decides."""
    names: dict[Dim, Dim] = {}

    def rename(dim: Dim) -> Dim:
        local = dims.symbol(f"?{len(names)}")
        return names.setdefault(dim, local) if _is_decided_by_data(dim) else dim

    return [map_dims(each, rename) for each in types]


def _conform(
    builder: Builder, value: SSAValue, declared: Attribute, locals_: dict[Dim, Dim]
) -> SSAValue:
    """The value with the declared type, in which `locals_` stand for those that it mentions."""
    decided = {d for t in tensors_shown((declared,)) for d in t.shape if _is_decided_by_data(d)}
    if decided:
        value = open_dims(builder, coerce(builder, value, forget(declared, decided.__contains__)))
        for old, new in zip(tensors_shown((declared,)), tensors_shown((value.type,))):
            locals_.update((a, b) for a, b in zip(old.shape, new.shape) if a not in locals_)
    return coerce(builder, value, map_dims(declared, lambda dim: locals_.get(dim, dim)))
