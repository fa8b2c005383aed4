"""Builds the module from typed functions.

A tuple stays a Python tuple of values for as long as it can, so one that is only projected,
concatenated or returned leaves no op. A tensor keeps its symbolic dims, and takes Relay's `?` only
where it enters a reference, a data value or a closure.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Region, SSAValue

from xrelay.dialects import dims, functions
from xrelay.dialects.builder import prelude, programs
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import PARTITIONED_FROM, PRIMITIVE
from xrelay.dialects.ir.core import IfOp
from xrelay.dialects.ir.types import (
    TensorType,
    TupleType,
    TypeVariable,
    parts_of,
    substitute_type,
    variables_in,
)
from xrelay.dialects.language import DataType, FnType, MatchOp, RefType, cases
from xrelay.dialects.language.types import UnsizedType
from xrelay.formats.relay_text import tree
from xrelay.formats.relay_text.declarations import Declarations
from xrelay.formats.relay_text.faults import blame, check_nesting
from xrelay.formats.relay_text.inference import Typed
from xrelay.formats.relay_text.operators import (
    UNMARKED,
    OperatorReader,
    marks_fields,
    spreads_tuple,
)
from xrelay.formats.relay_text.tree import Body, Expr, Function, Variable
from xrelay.formats.relay_text.unification import UNIT, Tensor, solved
from xrelay.formats.source_text import Source

Value: TypeAlias = SSAValue | tuple[Any, ...]
_STRING_MARKS = {
    "Composite": functions.COMPOSITE,
    "Compiler": functions.COMPILER,
    "PartitionedFromPattern": PARTITIONED_FROM,
}
MOST_COPIES = 100_000
"""The most nodes that the copies of generic local functions may add to one global."""


def _is_tuple(value: Value) -> bool:
    return isinstance(value, tuple) or isinstance(value.type, TupleType)


def _final(target: Attribute) -> Attribute:
    """A type that nothing constrains, such as that of the elements of an unused `Nil`, is `()`."""
    return solved(target, lambda _: UNIT)


class ModuleEmitter:
    def __init__(
        self, source: Source, declarations: Declarations, operators: OperatorReader
    ) -> None:
        self.source, self.declarations, self.operators = source, declarations, operators
        self.module: ModuleOp = declarations.module
        self.spread: set[str] = set()
        """The functions that return the fields of a tuple as several results."""
        self._functions: dict[str, FuncOp] = {}

    def emit(self, callees_first: Sequence[Typed]) -> None:
        for typed in sorted(callees_first, key=lambda typed: typed.function.at):
            self._functions[typed.name] = self._declare(typed)
        for typed in callees_first:
            with blame(typed.function.at):
                _FunctionEmitter(self, typed, self._functions[typed.name]).emit()

    def function(self, name: str) -> FuncOp:
        return self._functions.get(name) or prelude.require(self.module, name)

    def _declare(self, typed: Typed) -> FuncOp:
        node = typed.function
        with blame(node.at):
            *parameters, result = map(_final, typed.signature.children)
            parameters = [self._parameter(*pair) for pair in zip(node.body.variables, parameters)]
        results = [result]
        if isinstance(result, TupleType) and (typed.name == "main" or node.marks):
            self.spread.add(typed.name)
            results = result.children
        # Only recursion needs the results ahead of the body, which knows their dims better.
        ahead = results if typed.recursive else ()
        function = programs.declare_function(self.module, typed.name, parameters, ahead)
        function.location = self.source.location(node.at)
        functions.name_inputs(function, [variable.name for variable in node.body.variables])
        for mark, value in node.marks.items():
            if mark in _STRING_MARKS:
                function.attributes[_STRING_MARKS[mark]] = StringAttr(value)
        if node.marks.get("Primitive") and not node.marks.keys() & {"Composite", "Compiler"}:
            function.attributes[PRIMITIVE] = UnitAttr()
        return function

    def _parameter(self, variable: Variable, target: Attribute) -> Attribute:
        """The type with a symbol for each `?` that an argument shows."""

        def named(
            part: Attribute, path: str, written: Sequence[int | str | None] = ()
        ) -> Attribute:
            if isinstance(part, TupleType):
                return part.with_children(
                    named(c, f"{path}.{i}") for i, c in enumerate(part.children)
                )
            if not isinstance(part, UnsizedType):
                return part
            names = (dim if isinstance(dim, str) else None for dim in written or part.shape)
            return TensorType(
                (
                    dims.symbol(name or f"{path}_dim{axis}") if dim is None else dim
                    for axis, (dim, name) in enumerate(zip(part.shape, names))
                ),
                part.dtype,
            )

        written = self.declarations.dims(variable.annotation) if variable.annotation else ()
        stem = variable.name if variable.name[0] not in "?!_" else f"v{variable.at}"
        return named(target, stem, written)


class _FunctionEmitter:
    def __init__(self, owner: ModuleEmitter, typed: Typed, function: FuncOp) -> None:
        self.owner, self.typed, self.function = owner, typed, function
        self.builder = Builder(function.body.block)
        self.values: dict[Expr, Value] = {}
        self.type_arguments: dict[str, Attribute] = {}
        self._opened: dict[tuple[SSAValue, Block], SSAValue] = {}
        self._depth = self._copies = 0

    def emit(self) -> None:
        typed, builder, node = self.typed, self.builder, self.typed.function
        result = self._body(node.body, self.function.body.block.args)
        builder.location = self.owner.source.location(node.body.at)
        declared = _final(typed.signature.results[0])
        if not typed.recursive:
            if node.declared is not None:
                result = self._checked(result, declared)
            if isinstance(result, tuple):
                self.owner.spread.add(typed.name)
        parts = self._fields(result) if typed.name in self.owner.spread else (result,)
        results = [self._whole(part) for part in parts]
        if typed.recursive:
            programs.finish_declared(builder, self.function, results)
        else:
            functions.finish_function(self.function, [self._open(value) for value in results])

    # Values

    def _type(self, target: Attribute) -> Attribute:
        final = _final(target)
        return substitute_type(final, {}, self.type_arguments) if self.type_arguments else final

    def _type_of(self, node: Expr) -> Attribute:
        return self._type(self.typed.types[node])

    def _whole(self, value: Value) -> SSAValue:
        if isinstance(value, tuple):
            return programs.make_tuple(self.builder, [self._whole(field) for field in value])
        return value

    def _fields(self, value: Value) -> Sequence[Value]:
        return value if isinstance(value, tuple) else programs.unpack(self.builder, value)

    def _as(self, value: Value, target: Attribute) -> SSAValue:
        """The value with exactly this type."""
        return programs.coerce(self.builder, self._whole(value), target)

    def _open(self, value: Value) -> SSAValue:
        """The value with a name for each `?` dim, as tensor ops need."""
        if isinstance(value, tuple) or isinstance(value.type, TensorType):
            return self._whole(value)
        key = value, self.builder.block
        if key not in self._opened:
            self._opened[key] = programs.open_dims(self.builder, value)
        return self._opened[key]

    def _checked(self, value: Value, target: Attribute) -> Value:
        """The value under an annotation. It keeps what is known of the dims that are `?` there."""
        if isinstance(value, tuple):
            assert isinstance(target, TupleType)
            return tuple(map(self._checked, value, target.children))
        if isinstance(target, Tensor) and isinstance(value.type, TensorType):
            shape = (a if b is None else b for a, b in zip(value.type.shape, target.shape))
            return self._as(value, value.type.with_shape(shape))
        return self._as(value, target)

    # Nodes

    def _body(self, body: Body, arguments: Sequence[SSAValue]) -> Value:
        self._depth += 1
        check_nesting(self._depth - 1, body.at, "bodies")
        self.values.update(zip(body.variables, arguments))
        for node in self.typed.steps[body]:
            self.builder.location = self.owner.source.location(node.at)
            with blame(node.at):
                self.values[node] = self._node(node, [self.values[each] for each in node.operands])
        self._depth -= 1
        return self.values[body.result]

    def _node(self, node: Expr, operands: list[Value]) -> Value:
        builder = self.builder
        match node:
            case tree.Operator():
                return self._operator(node, operands)
            case tree.Constant():
                return builder.constant(node.data)
            case tree.Let(variable=Variable() as variable):
                (value,) = operands
                if variable.declared is not None:
                    value = self._checked(value, self._type_of(variable))
                self.values[variable] = value
            case tree.Block():
                return operands[-1]
            case tree.Tuple():
                return tuple(operands)
            case tree.Projection():
                (subject,) = operands
                if isinstance(subject, tuple):
                    return subject[node.index]
                return programs.project(builder, subject, node.index)
            case Function() if not node.type_parameters:
                return self._closure(node)
            case tree.Instance(operands=[Function() as function]):
                return self._instance(node, function)
            case tree.If():
                return self._arms(node, builder.place(IfOp.of(self._whole(operands[0]))))
            case tree.Match():
                return self._match(node, self._as(operands[0], self._type_of(node.operands[0])))
            case tree.GlobalCall():
                return self._call(node, self._arguments(node, operands))
            case tree.Construct():
                instance = self._type_of(node)
                assert isinstance(instance, DataType)
                return programs.construct(
                    builder, node.name, self._arguments(node, operands), instance
                )
            case tree.Call():
                callee, *arguments = self._arguments(node, operands)
                return programs.apply(builder, callee, arguments)[0]
        return ()

    def _arguments(self, node: Expr, operands: Sequence[Value]) -> list[SSAValue]:
        for operand, value in zip(node.operands, operands):
            if isinstance(value, tuple):
                self._type_of(operand)  # refuses a tuple that is too large to build
        return [self._whole(value) for value in operands]

    def _operator(self, node: tree.Operator, operands: Sequence[Value]) -> Value:
        builder = self.builder
        if node.name == "ref":
            cell = self._type_of(node)
            assert isinstance(cell, RefType)
            return programs.new_ref(builder, self._as(operands[0], cell.contents))
        if node.name == "ref_read":
            return programs.read_ref(builder, self._whole(operands[0]))
        if node.name == "ref_write":
            programs.write_ref(builder, *self._arguments(node, operands))
            return ()
        if marks_fields(node.name) and _is_tuple(operands[0]):
            return tuple(self._operator(node, [each]) for each in self._fields(operands[0]))
        if marks_fields(node.name) and isinstance(self._whole(operands[0]).type, UNMARKED):
            return operands[0]
        if spreads_tuple(node.name):
            operands = [y for x in operands for y in (self._fields(x) if _is_tuple(x) else (x,))]
        return self.owner.operators.build(builder, node, [self._open(each) for each in operands])

    def _call(self, node: tree.GlobalCall, arguments: Sequence[SSAValue]) -> Value:
        callee = self.owner.function(node.name)
        given, signature = self.typed.instances[node], callee.function_type
        # A call within a group that was made generic afterwards keeps the group's types.
        types = {
            name: self._type(given.get(name, TypeVariable(name)))
            for name in sorted(variables_in((*signature.inputs, *signature.outputs)))
        }
        results = programs.call(self.builder, callee, arguments, types)
        return tuple(results) if node.name in self.owner.spread else results[0]

    def _closure(self, node: Function) -> SSAValue:
        signature = self._type_of(node)
        assert isinstance(signature, FnType)

        def body(*arguments: SSAValue) -> list[SSAValue]:
            if node.itself:
                self.values[node.itself] = arguments[-1]
            return [self._whole(self._body(node.body, arguments))]

        return programs.closure(self.builder, signature, body, recursive=bool(node.itself))

    def _instance(self, node: tree.Instance, function: Function) -> SSAValue:
        """Closures are not generic, so each use of a generic local function gets a copy."""
        self._copies += len(self.typed.steps[function.body]) + 1
        if self._copies > MOST_COPIES:
            raise Error("generic local functions are used too often; define them with 'def'")
        outer = self.type_arguments
        own = {name: self._type(each) for name, each in self.typed.instances[node].items()}
        self.type_arguments = outer | own
        copy = self._closure(function)
        self.type_arguments = outer
        return copy

    def _match(self, node: tree.Match, subject: SSAValue) -> Value:
        forms = [_pattern(each) for each in node.patterns]
        bound = (cases.bound_types(self.owner.module, form, subject.type) for form in forms)
        regions = [Region(Block(arg_types=types)) for types in bound]
        op = MatchOp.of(subject, forms, regions, partial=not node.complete)
        return self._arms(node, self.builder.place(op))

    def _arms(self, node: Expr, op: IfOp | MatchOp) -> Value:
        """Fill the bodies. A tuple is several results if each body makes its own."""
        builder, blocks, location = self.builder, [r.block for r in op.regions], op.location
        target, results = self._type_of(node), []
        for body, block in zip(node.bodies, blocks):
            with builder.inside(block):
                results.append(self._body(body, block.args))
        builder.location = location
        spread = isinstance(target, TupleType) and all(isinstance(r, tuple) for r in results)
        targets = target.children if isinstance(target, TupleType) and spread else (target,)
        rows = []
        for result, block in zip(results, blocks):
            with builder.inside(block):
                rows.append([self._whole(part) for part in (result if spread else (result,))])
        joins = [_can_join([value.type for value in column]) for column in zip(*rows)]

        def yielded(row: list[SSAValue]) -> list[SSAValue]:
            return [v if join else self._as(v, t) for v, t, join in zip(row, targets, joins)]

        for row, block in zip(rows, blocks):
            builder.fill(block, partial(yielded, row))
        outputs = builder.settle(op).results
        return tuple(outputs) if spread else outputs[0]


def _can_join(types: Sequence[Attribute]) -> bool:
    """Whether the dialect can merge these types of a branch's result without a `?`."""
    plain = all(isinstance(part, TensorType | TupleType) for part in parts_of(types))
    return plain or len(set(types)) == 1


def _pattern(pattern: tree.Pattern | Variable) -> cases.Pattern:
    if isinstance(pattern, Variable):
        return cases.BIND
    return cases.WILDCARD if pattern.name == "_" else (pattern.name, *map(_pattern, pattern.fields))
