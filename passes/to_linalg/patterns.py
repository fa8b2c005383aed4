"""The rewrite patterns, and the conversion of a function by them.

As in MLIR's dialect conversion, a pattern replaces an op by ops on builtin tensors, and casts their
results back to the op's types. Later patterns look through those casts, which are left unused.
A tuple becomes its tensors.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import UnrealizedConversionCastOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xrelay.dialects import dims, functions
from xrelay.dialects.builder.driver import RootedPattern
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.errors import Error, describe, error_at
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp, IfOp
from xrelay.dialects.ir.shape_rules import Requirement
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, TupleType, describe_type, symbols_shown
from xrelay.dialects.ir.xdsl_internals import new_op, ops_of
from xrelay.dialects.language.ascription import AscribeOp, OpenOp
from xrelay.dialects.language.loop import LoopOp
from xrelay.dialects.language.tuples import ProjectOp, TupleOp
from xrelay.dialects.language.types import UnsizedType
from xrelay.passes.rewriting import RuleSet
from xrelay.passes.to_linalg.loops import lower_loop
from xrelay.passes.to_linalg.lowering import Code, measured
from xrelay.passes.to_linalg.scalars import INDEX, element_type
from xrelay.passes.to_linalg.tensors import Tensor, builtin_type

_ANY_SIZE = dims.symbol("?any")
"""Stands for a `?` where only the builtin type matters."""


def leaves(types: Iterable[Attribute]) -> list[TensorType]:
    """The tensors that values of these types become."""
    found: list[TensorType] = []
    for each in types:
        if isinstance(each, TupleType):
            found += leaves(each.children)
        elif isinstance(each, TensorType | UnsizedType):
            found.append(
                TensorType([_ANY_SIZE if d is None else d for d in each.shape], each.dtype)
            )
        else:
            raise Error(f"a value of type {describe_type(each)} has no form in linalg")
    return found


def builtin_types(types: Iterable[Attribute]) -> list[Attribute]:
    return [builtin_type(each.shape, each.dtype) for each in leaves(types)]


def hidden_dims(function: func.FuncOp) -> list[str]:
    """The symbols that no parameter shows. Each becomes a trailing parameter."""
    shown = symbols_shown(functions.declared_types(function))
    return [name for name in functions.parameter_symbols(function) if name not in shown]


class Conversion(Code):
    """Converts functions. `names` has the name that each function will have."""

    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__()
        self.names = names
        self._patterns = RuleSet(Convert(self, *row) for row in PATTERNS.items())

    def wrap(self, values: Iterable[SSAValue], types: Iterable[Attribute]) -> list[Tensor]:
        tensors = [Tensor(self, x, t.shape, t.dtype) for x, t in zip(values, leaves(types))]
        return [measured(each) if _ANY_SIZE in each.shape else each for each in tensors]

    def tensors(self, values: Sequence[SSAValue]) -> list[Tensor]:
        """What converted values have become."""
        casts: list[Any] = [value.owner for value in values]
        sources = [source for cast in casts for source in cast.operands]
        return self.wrap(sources, [value.type for value in values])

    def fit(self, tensors: Iterable[Tensor], types: Iterable[Attribute]) -> list[SSAValue]:
        return [x.with_shape(each.shape).ssa for x, each in zip(tensors, leaves(types))]

    def cast_back(self, tensors: Sequence[Tensor], types: Iterable[Attribute]) -> list[SSAValue]:
        given, values = iter(tensors), list[SSAValue]()
        for each in types:
            own = [next(given) for _ in leaves([each])]
            values += self.add(
                new_op(UnrealizedConversionCastOp, {}, self.fit(own, [each]), [each])
            )
        return values

    def bind(
        self, names: Iterable[str], tensors: Sequence[Tensor], types: Sequence[Attribute]
    ) -> None:
        """Read symbols off the tensors, where their types have them as whole dims."""
        left = set(names)
        for tensor, declared in zip(tensors, leaves(types)) if left else ():
            for axis, (dim, size) in enumerate(zip(declared.shape, tensor.shape)):
                if (name := dims.symbol_name(dim)) in left:
                    left.remove(name)
                    is_known = size != dim and self._knows(size)
                    self.symbols[name] = self.value(size) if is_known else tensor.size_of(axis).ssa

    def require_shapes(
        self, tensors: Sequence[Tensor], types: Sequence[Attribute], what: str
    ) -> None:
        for tensor, declared in zip(tensors, leaves(types)):
            for size, dim in zip(tensor.shape, declared.shape):
                if dim != _ANY_SIZE and self.value(size) is not self.value(dim):
                    self.require(Requirement((Relation(size, "==", dim),), what))

    def body(self, block: Block, args: Sequence[Tensor] = ()) -> list[Tensor]:
        """Convert a block, emit its ops here, and return what it yields."""
        for arg, new in zip(block.args, self.cast_back(args, block.arg_types)):
            arg.replace_all_uses_with(new)
        emitted, user = self.ops, self.user
        for op in list(block.ops)[:-1]:
            self._patterns.match_and_rewrite(op, rewriter := PatternRewriter(op))
            if not rewriter.has_done_action:
                raise error_at(op, "has no form in linalg, and partial-eval could not remove it")
        self.ops, self.user = emitted, user
        *converted, end = block.ops
        emitted += map(block.detach_op, converted)
        results = self.tensors(end.operands)
        block.erase_op(end)
        return results

    def function(self, old: func.FuncOp, is_entry: bool) -> func.FuncOp:
        """The converted function. The old one loses its body."""
        name, declared = functions.name_of(old), functions.declared_types(old)
        hidden, results = hidden_dims(old), old.function_type.outputs.data
        try:
            parameters = builtin_types(declared) + [element_type(INDEX)] * len(hidden)
        except Error as error:
            raise _blame(old, error) from None
        with self.region(parameters) as region:
            self.user, values = f"@{name}", region.block.args
            self.symbols.update(zip(hidden[::-1], values[::-1]))
            for new, arg in zip(values, old.body.block.args):
                new.name_hint = arg.name_hint
            args = self.wrap(values, declared)
            self.bind(symbols_shown(declared), args, declared)
            if is_entry:
                what = "the inputs have the declared shapes"
                self.require_shapes(list(map(measured, args)), declared, what)
            self.add(func.ReturnOp(*self.fit(self.body(old.body.block, args), results)))
        _remove_unused(region.block)
        signature = (parameters, builtin_types(results))
        return func.FuncOp(self.names[name], signature, region, None if is_entry else "private")


def _blame(function: func.FuncOp, error: Error) -> Error:
    """The error for a parameter that cannot be converted, at the first op that reads it."""
    for arg in function.body.block.args:
        try:
            builtin_types([arg.type])
        except Error:
            for op in function.walk():
                if isinstance(op, RelayOp) and arg in op.operands:
                    return error_at(op, error)
    return Error(f"a parameter of @{functions.name_of(function)}: {error}")


def _remove_unused(block: Block) -> None:
    for op in reversed(ops_of(block)):
        may_stop = type(op) in (func.CallOp, scf.IfOp, scf.ForOp, scf.WhileOp)
        if op.results and not may_stop and all(each.first_use is None for each in op.results):
            block.erase_op(op)
        else:
            for region in op.regions:
                _remove_unused(region.block)


@dataclass
class Convert(RootedPattern):
    """Replaces the ops of one kind by what `lower(conversion, op)` emits."""

    conversion: Conversion
    root: type[RelayOp]
    lower: Callable[..., Sequence[Tensor]]

    def takes(self, kind: type[Operation]) -> bool:
        return issubclass(kind, self.root)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, self.root):
            return
        code = self.conversion
        code.ops, code.user = [], describe(op)
        try:
            results = self.lower(code, op)
            code.bind(op.bound_symbols, results, op.result_types)
            values = code.cast_back(results, op.result_types)
        except Error as error:
            raise (error if op.regions else error_at(op, error)) from None
        for new in code.ops:
            new.location = op.location
        rewriter.replace(op, code.ops, values)


def _tensor_op(code: Conversion, op: TensorOp) -> Sequence[Tensor]:
    supplied = {name: code.tensors([value])[0] for name, value in op.runtime_operands.items()}
    return code.apply(op.spec_with_stand_ins, code.tensors(op.inputs), supplied)


def _guard(code: Conversion, op: GuardOp) -> Sequence[Tensor]:
    code.user = op.located_user
    code.require(op.requirement)
    return ()


def _if(code: Conversion, op: IfOp) -> Sequence[Tensor]:
    condition = code.tensors(op.args)[0][()]
    regions = []
    for side in op.regions:
        with code.region() as region:
            code.add(scf.YieldOp(*code.fit(code.body(side.block), op.result_types)))
        regions.append(region)
    new = scf.IfOp(condition.ssa, builtin_types(op.result_types), *regions)
    return code.wrap(code.add(new), op.result_types)


def _loop(code: Conversion, op: LoopOp) -> Sequence[Tensor]:
    count: Any = op.count
    if isinstance(count, SSAValue):
        count = code.tensors([count])[0][()]
    condition = None if op.condition is None else code.tensors([op.condition])[0][()]
    carried = [value.type for value in op.carried]
    initial = code.wrap(code.fit(code.tensors(op.initial), carried), carried)
    stacks = leaves(op.result_types[len(carried) :])
    return lower_loop(
        code, count, condition, initial, stacks, op.bound_symbols, lambda x: code.body(op.body, x)
    )


def _call(code: Conversion, op: CallOp) -> Sequence[Tensor]:
    callee, instance = op.callee, op.instance()
    args = code.fit(code.tensors(op.args), functions.declared_types(callee))
    sizes: list[Dim] = [instance.sizes[name] for name in hidden_dims(callee)]
    outputs = callee.function_type.outputs.data
    args += map(code.value, sizes)
    values = code.add(func.CallOp(code.names[op.callee_name], args, builtin_types(outputs)))
    return code.wrap(values, op.result_types)


def _project(code: Conversion, op: ProjectOp) -> Sequence[Tensor]:
    whole: Any = op.args[0].type
    return code.tensors(op.args)[len(leaves(whole.children[: op.index])) :]


def _ascribe(code: Conversion, op: AscribeOp) -> Sequence[Tensor]:
    tensors = code.tensors(op.args)
    code.require_shapes(tensors, op.result_types, "the value has the declared shape")
    return tensors


PATTERNS: dict[type[RelayOp], Callable[..., Sequence[Tensor]]] = {
    TensorOp: _tensor_op,
    ConstantOp: lambda code, op: [code.constant(op.array)],
    GuardOp: _guard,
    IfOp: _if,
    LoopOp: _loop,
    CallOp: _call,
    TupleOp: lambda code, op: code.tensors(op.args),
    ProjectOp: _project,
    OpenOp: lambda code, op: code.tensors(op.args),
    AscribeOp: _ascribe,
}
