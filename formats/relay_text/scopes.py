"""Resolves names, which turns the syntax tree into a graph.

`%0 = e;` is not a let: it names a node, and each use of `%0` becomes that node. The table of these
names covers the module, and the first definition wins. A later one counts only where the first
reads a variable that is out of scope, so that functions written by hand can each start at `%0`.

Operators, constructors and globals are only ever called; as a value, each becomes a function that
calls it. A closed function with attributes such as `Composite` becomes a global.
"""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from xrelay.dialects.builder import prelude
from xrelay.dialects.errors import suggestion
from xrelay.dialects.graphs import complete
from xrelay.dialects.ir.types import TypeVariable
from xrelay.dialects.language import FnType
from xrelay.formats.relay_text import operators, tree
from xrelay.formats.relay_text.constants import Constants
from xrelay.formats.relay_text.declarations import Declarations, TypeScope
from xrelay.formats.relay_text.faults import SourceError, check_nesting
from xrelay.formats.relay_text.tree import Body, Expr, Function, Variable

MARKS = ("Composite", "Compiler", "Primitive", "PartitionedFromPattern")
_FIELD = re.compile(r"\.[0-9]{1,9}$")
_MOST_FIELDS = 200

Steps = Generator[Expr, Expr, Any]
"""Yields each part that it wants resolved, and is sent the result. So depth takes no stack."""


@dataclass
class _Entry:
    """What a variable stands for. `level` is its place among those in scope."""

    name: str
    value: Expr
    level: int
    in_scope: bool = True
    used: bool = False


@dataclass
class _Extent:
    """A graph binding or a function, and the innermost of the outer variables that it reads."""

    level: int
    innermost: _Entry | None = None

    @property
    def escaped(self) -> _Entry | None:
        return self.innermost if self.innermost and not self.innermost.in_scope else None


class Resolver:
    def __init__(self, text: str, declarations: Declarations, constants: Constants) -> None:
        self._text, self._declarations, self._constants = text, declarations, constants
        self.functions: dict[str, Function] = {}
        self._names: dict[str, list[_Entry]] = {}
        self._stack: list[_Entry] = []
        self._graph: dict[str, tuple[Expr, _Extent]] = {}
        self._extents: list[_Extent] = []
        self._types: TypeScope = {}
        self._free: list[Variable] | None = None
        self._numbers: dict[str, Iterator[int]] = {}

    def resolve(self, module: tree.Module) -> dict[str, Function]:
        for at, name, function in module.functions:
            if self.functions.setdefault(name, function) is not function:
                raise SourceError(at, f"@{name} is defined twice")
        for _, name, function in module.functions:
            self._free = [] if name == "main" else None
            self._run(self._function(function))
            if name == "main":
                self._finish_main(function)
        if module.bare is not None:
            self._free = []
            self._finish_main(self._bare_main(module.bare))
        self._constants.finish()
        return self.functions

    def _bare_main(self, expression: Expr) -> Function:
        value = self._run(self._value(expression))
        inner = value.operands[0] if isinstance(value, tree.Instance) else value
        if not isinstance(inner, Function) or inner.itself:
            inner = Function(value.at, bodies=(Body(value),))
        self.functions["main"] = inner
        return inner

    def _finish_main(self, main: Function) -> None:
        """Free variables become parameters, and the parameters in `params` become constants."""
        body, kept, bound = main.body, [], []
        for variable in (*body.variables, *(self._free or ())):
            if (value := self._constants.parameter(variable)) is None:
                kept.append(variable)
            else:
                bound.append(tree.Let(variable.at, variable, operands=[value]))
        body.variables = kept
        body.result = tree.Block(body.result.at, operands=[*bound, body.result])

    def _run(self, steps: Steps) -> Any:
        return complete(steps, lambda part: self._leaf(part) or self._compound(part))

    # Variables

    def _spelling(self, node: Variable | tree.Local) -> str:
        return self._text[node.at + 1 : node.at + node.length]

    def _declare(self, variable: Variable, free: bool = False) -> _Entry:
        variable.name = self._spelling(variable)
        if variable.annotation:
            variable.declared = self._declarations.read(variable.annotation, self._types)
        entry = _Entry(variable.name, variable, -1 if free else len(self._stack))
        entries = self._names.setdefault(entry.name, [])
        entries.insert(0 if free else len(entries), entry)
        if not free:
            self._stack.append(entry)
        return entry

    def _declare_all(self, variables: Sequence[Variable]) -> None:
        names: set[str] = {"_"}
        for variable in variables:
            if (name := self._declare(variable).name) in names and name != "_":
                raise SourceError(variable.at, f"%{name} is declared twice")
            names.add(name)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        level = len(self._stack)
        yield
        while len(self._stack) > level:
            entry = self._stack.pop()
            entry.in_scope = False
            self._names[entry.name].pop()

    @contextmanager
    def _extent(self, at: int) -> Iterator[_Extent]:
        self._extents.append(_Extent(len(self._stack)))
        check_nesting(len(self._extents) // 2, at, "bodies")
        yield self._extents[-1]
        self._extents.pop()

    def _read(self, entry: _Entry) -> None:
        entry.used = True
        for extent in self._extents:
            inner = extent.innermost
            if entry.level < extent.level and (inner is None or inner.level < entry.level):
                extent.innermost = entry

    def _local(self, node: tree.Local) -> Expr:
        """The longest name that is in scope, and projections for the `.0` after it."""
        name, fields = self._spelling(node), []
        while (value := self._lookup(name, node.at)) is None:
            if (
                not (field := _FIELD.search(name, max(len(name) - 10, 0)))
                or len(fields) > _MOST_FIELDS
            ):
                hint = suggestion(f"%{name}", (f"%{entry.name}" for entry in self._stack[-500:]))
                raise SourceError(node.at, f"%{name} is not defined here{hint}")
            fields.append((node.at + 1 + field.start(), int(field.group()[1:])))
            name = name[: field.start()]
        for at, index in reversed(fields):
            value = tree.Projection(at, index, operands=[self._as_value(value, at)])
        return value

    def _lookup(self, name: str, at: int) -> Expr | None:
        if entries := self._names.get(name):
            if not isinstance(entries[-1].value, tree.Global):
                self._read(entries[-1])
            return entries[-1].value
        if name not in self._graph:
            return None
        value, extent = self._graph[name]
        if extent.escaped:
            raise SourceError(
                at, f"%{name} reads %{extent.escaped.name}, which is not defined here"
            )
        if extent.innermost:
            self._read(extent.innermost)
        return value

    # Expressions

    def _leaf(self, node: Expr) -> Expr | None:
        match node:
            case tree.Local():
                return self._local(node)
            case tree.Literal():
                return self._constants.literal(node)
            case tree.Meta():
                return self._constants.tensor(node)
            case tree.Name() | tree.Global():
                return node
        return None

    def _value(self, node: Expr) -> Steps:
        return self._as_value((yield node), node.at)

    def _as_value(self, node: Expr, at: int) -> Expr:
        if isinstance(node, Function) and node.type_parameters:
            return tree.Instance(at, operands=[node])
        if not isinstance(node, tree.Name | tree.Global):
            return node
        names = self._parameter_names(node)
        if not names and isinstance(node, tree.Name):
            return self._call(at, node, [], ())
        variables = [Variable(at, 0, name=name) for name in names]
        return Function(at, bodies=(Body(self._call(at, node, [*variables], ()), variables),))

    def _parameter_names(self, callee: tree.Name | tree.Global) -> list[str]:
        if isinstance(callee, tree.Global):
            if callee.name in self.functions:
                return [self._spelling(each) for each in self.functions[callee.name].body.variables]
            arity = len(self._standard_signature(callee).parameters)
        elif owner := self._declarations.owner(callee.name):
            arity = len(owner.constructors[callee.name])
        else:
            arity = operators.arity(self._operator_name(callee))
        return [f"arg{index}" for index in range(arity)]

    def _standard_signature(self, callee: tree.Global) -> FnType:
        if callee.name not in prelude.FUNCTIONS:
            hint = suggestion(callee.name, [*self.functions, *prelude.FUNCTIONS])
            raise SourceError(callee.at, f"@{callee.name} is not defined{hint}")
        signature = prelude.FUNCTIONS[callee.name].signature
        prelude.add_types(self._declarations.module, (signature,))
        return signature

    def _operator_name(self, callee: tree.Name) -> str:
        if callee.name in operators.UNREAD:
            raise SourceError(callee.at, f"Relay's operator '{callee.name}' is not supported")
        if not operators.exists(callee.name):
            hint = suggestion(
                callee.name, [*operators.names(), *self._declarations.constructor_names]
            )
            hint = f"; did you mean %{callee.name}?" if self._names.get(callee.name) else hint
            raise SourceError(callee.at, f"unknown operator or constructor '{callee.name}'{hint}")
        return callee.name

    def _compound(self, node: Expr) -> Steps:
        if isinstance(node, tree.Block):
            return (yield from self._block(node))
        if isinstance(node, Function):
            with self._extent(node.at) as extent:
                yield from self._function(node)
            closed = extent.innermost is None and not self._types
            return self._lift(node) if node.marks and closed else node
        if isinstance(node, tree.Call):
            callee, *arguments = node.operands
            callee, attributes, values = (yield callee), list(node.attributes), []
            for each in arguments:
                if isinstance(each, tree.Meta) and each.key.endswith("Attrs"):
                    attributes.append(tree.Attribute(each.at, "", each))
                else:
                    values.append(self._as_value((yield each), each.at))
            return self._call(node.at, callee, values, attributes)
        for index, operand in enumerate(node.operands):
            node.operands[index] = yield from self._value(operand)
        for index, body in enumerate(node.bodies):
            with self._scope():
                if isinstance(node, tree.Match):
                    body.variables = self._pattern_variables(node.patterns[index], 0)
                    self._declare_all(body.variables)
                body.result = yield from self._value(body.result)
        return node

    def _call(
        self, at: int, callee: Expr, values: list[Expr], attributes: Sequence[tree.Attribute]
    ) -> Expr:
        if isinstance(callee, tree.Global):
            if callee.name not in self.functions:
                self._standard_signature(callee)
            return tree.GlobalCall(at, callee.name, operands=values)
        if not isinstance(callee, tree.Name):
            return tree.Call(at, operands=[self._as_value(callee, at), *values])
        if self._declarations.owner(callee.name):
            return tree.Construct(at, callee.name, operands=values)
        name = self._operator_name(callee)
        if name in operators.DEVICE_ANNOTATIONS and len(values) == 1:
            return values[0]
        given: dict[str, Any] = {}
        for place, key, value in attributes:
            if key in given:
                raise SourceError(place, f"the attribute '{key}' is given twice")
            if not operators.ignores(name, key):
                given[key] = self._constants.attribute(value, place)
        return tree.Operator(at, name, given, operands=values)

    def _block(self, block: tree.Block) -> Steps:
        *statements, result = block.operands
        kept: list[Expr] = []
        with self._scope():
            for statement in statements:
                if isinstance(statement, tree.GraphBinding):
                    with self._extent(statement.at) as extent:
                        value = yield statement.operands[0]
                    if statement.name not in self._graph or self._graph[statement.name][1].escaped:
                        self._graph[statement.name] = value, extent
                elif isinstance(statement, tree.FreeVariable):
                    self._free_variable(statement.variable)
                elif isinstance(statement, tree.Let) and (yield from self._let(statement)):
                    kept.append(statement)
            result = yield result
        if not kept:
            return result
        block.operands = [*kept, self._as_value(result, block.at)]
        return block

    def _free_variable(self, variable: Variable) -> None:
        if self._free is None:
            raise SourceError(variable.at, "only @main or a bare expression can have a free_var")
        if any(entry.level < 0 for entry in self._names.get(self._spelling(variable), ())):
            raise SourceError(variable.at, f"%{self._spelling(variable)} is declared twice")
        self._declare(variable, free=True)
        self._free.append(variable)

    def _let(self, let: tree.Let) -> Steps:
        """Whether the statement stays. A global or a generic function needs no evaluation."""
        entry = let.variable and self._declare(let.variable)
        value = yield let.operands[0]
        if entry and entry.used:
            if not isinstance(value, Function) or value.itself:
                message = f"%{entry.name} is used in its own value, which only a function may do"
                raise SourceError(let.at, message)
            value.itself = let.variable
        generic = isinstance(value, Function) and value.type_parameters
        if (
            entry
            and let.variable
            and (generic or (isinstance(value, tree.Global) and not let.variable.declared))
        ):
            entry.value = value
            return False
        let.operands[0] = self._as_value(value, let.at)
        return True

    def _pattern_variables(self, pattern: tree.Pattern | Variable, depth: int) -> list[Variable]:
        if isinstance(pattern, Variable):
            return [pattern]
        check_nesting(depth, pattern.at, "patterns")
        if pattern.name not in ("", "_") and not self._declarations.owner(pattern.name):
            hint = suggestion(pattern.name, self._declarations.constructor_names)
            raise SourceError(pattern.at, f"unknown constructor '{pattern.name}'{hint}")
        return [
            each for part in pattern.fields for each in self._pattern_variables(part, depth + 1)
        ]

    # Functions

    def _function(self, function: Function) -> Steps:
        outer = self._types
        # A type parameter that hides an outer one gets a name of its own.
        own = {n: f"{n}_{function.at}" if n in outer else n for n in function.type_parameters}
        function.type_parameters = list(own.values())
        self._types = {**outer, **{name: TypeVariable(unique) for name, unique in own.items()}}
        for at, key, value in function.attributes:
            if key in MARKS:
                function.marks[key] = self._constants.attribute(value, at)
                if not isinstance(function.marks[key], int if key == "Primitive" else str):
                    raise SourceError(at, f"this is not a valid value of '{key}'")
        with self._scope():
            self._declare_all(function.body.variables)
            if function.annotation:
                function.declared = self._declarations.read(function.annotation, self._types)
            function.body.result = yield from self._value(function.body.result)
        self._types = outer

    def _lift(self, function: Function) -> Expr:
        """Make a global of a closed function, named after its marks."""
        stem = function.marks.get("Composite") or function.marks.get("Compiler") or "fused"
        name = stem = re.sub(r"\W", "_", stem, flags=re.ASCII)
        numbers = self._numbers.setdefault(stem, count(1))
        while name in self.functions or name in prelude.FUNCTIONS or name == "main":
            name = f"{stem}_{next(numbers)}"
        self.functions[name] = function
        return tree.Global(function.at, name)
