"""Hindley-Milner inference, with the tensor operators as relations.

An operator or a projection gets its type once its operands' types are known, which may be later,
and even in a caller. Globals are typed callees first. One that nothing constrains is generic in
its unannotated types; a local function is generic only in the type parameters that it lists.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Attribute

from xrelay.dialects.builder import prelude
from xrelay.dialects.errors import Error
from xrelay.dialects.graphs import strong_components
from xrelay.dialects.ir.call import require_count
from xrelay.dialects.ir.types import (
    TensorType,
    TupleType,
    TypeVariable,
    substitute_type,
    variables_in,
)
from xrelay.dialects.language import FnType, RefType
from xrelay.formats.relay_text import tree
from xrelay.formats.relay_text.declarations import Declarations
from xrelay.formats.relay_text.faults import SourceError, blame
from xrelay.formats.relay_text.operator_types import Relations
from xrelay.formats.relay_text.operators import is_binary
from xrelay.formats.relay_text.schedule import Schedule, schedule
from xrelay.formats.relay_text.tree import Body, Expr, Function, Variable
from xrelay.formats.relay_text.unification import (
    UNIT,
    MismatchError,
    Solver,
    Tensor,
    Unknown,
    describe,
    head,
    solved,
    unknowns_in,
)

TypeArguments = dict[str, Attribute]


@dataclass
class Typed:
    """A global function, and what inference found out about it."""

    name: str
    function: Function
    steps: Schedule
    signature: FnType
    type_parameters: list[str]
    recursive: bool = False
    settled: bool = False
    """Its callers have no say in its type."""
    types: dict[Expr, Attribute] = field(default_factory=dict)
    instances: dict[Expr, TypeArguments] = field(default_factory=dict)


def _declared(node: Variable | Function) -> Attribute:
    return Unknown() if node.declared is None else node.declared


def _signature(function: Function) -> FnType:
    return FnType.of([_declared(each) for each in function.body.variables], [_declared(function)])


class Inference:
    def __init__(self, declarations: Declarations, relations: Relations) -> None:
        self._declarations, self._relations, self._solver = declarations, relations, Solver()
        self._globals: dict[str, Typed] = {}
        self._waiting: dict[object, Expr] = {}
        """Each node whose relation cannot be solved yet."""

    def run(self, functions: Mapping[str, Function]) -> list[Typed]:
        """The typed globals. Recursion aside, each follows its callees."""
        callees: dict[str, list[str]] = {}
        for name, function in functions.items():
            steps, parameters = schedule(function), list(function.type_parameters)
            self._globals[name] = Typed(name, function, steps, _signature(function), parameters)
            calls = (n for nodes in steps.values() for n in nodes if isinstance(n, tree.GlobalCall))
            callees[name] = [call.name for call in calls if call.name in functions]
        ordered: list[Typed] = []
        for names in strong_components(callees):
            group, before = [self._globals[name] for name in names], len(self._waiting)
            outside = {callee for name in names for callee in callees[name]}.difference(names)
            for typed in group:
                typed.recursive = len(names) > 1 or typed.name in callees[typed.name]
                with blame(typed.function.at):
                    self._function(typed, typed.function, typed.signature)
                self._solver.resume()
            if len(self._waiting) <= before and all(self._globals[n].settled for n in outside):
                self._generalize(group)
            ordered += group
        self._check_complete()
        return ordered

    def _generalize(self, group: Sequence[Typed]) -> None:
        if any(typed.name == "main" for typed in group):
            return
        names = []
        for typed in group:
            with blame(typed.function.at):
                for unknown in unknowns_in(typed.signature):
                    names.append(f"_{len(names)}")
                    self._solver.unify(unknown, TypeVariable(names[-1]))
        for typed in group:
            typed.type_parameters += names
            typed.settled = True

    def _check_complete(self) -> None:
        """Blame a variable where one is to blame, since that is where an annotation goes."""
        main = self._globals.get("main")
        inputs = set(main.function.body.variables if main else ())
        for typed in self._globals.values() if self._waiting else [main] if main else ():
            for node, found in typed.types.items():
                if isinstance(node, Variable) and (node in inputs or self._waiting):
                    unknown = head(found)
                    if isinstance(unknown, Unknown) and (node in inputs or unknown.data.waiting):
                        message = f"cannot infer the type of %{node.name}; annotate it"
                        raise SourceError(node.at, message)
        for node in self._waiting.values():
            raise SourceError(node.at, "cannot infer the types of the operands; annotate them")

    def _equate(self, expected: Attribute, found: Attribute, at: int, what: str) -> Attribute:
        try:
            return self._solver.unify(expected, found)
        except MismatchError:
            message = f"{what} must be {describe(expected)}, got {describe(found)}"
            raise SourceError(at, message) from None

    # Bodies

    def _function(self, typed: Typed, function: Function, signature: FnType) -> None:
        body = function.body
        typed.types.update(zip(body.variables, signature.parameters))
        if function.itself:
            expected, name = _declared(function.itself), f"%{function.itself.name}"
            if not function.type_parameters:
                self._equate(expected, signature, function.at, name)
            typed.types[function.itself] = signature
        self._equate(signature.results[0], self._body(typed, body), body.at, "the result")

    def _body(self, typed: Typed, body: Body) -> Attribute:
        for node in typed.steps[body]:
            with blame(node.at):
                operands = [self._type_of(typed, operand, node) for operand in node.operands]
                typed.types[node] = self._node(typed, node, operands)
            self._solver.resume()
        return self._type_of(typed, body.result, body.result)

    def _type_of(self, typed: Typed, node: Expr, user: Expr) -> Attribute:
        if node not in typed.types:
            assert isinstance(node, Variable)
            raise SourceError(user.at, f"this runs where %{node.name} is not defined")
        return typed.types[node]

    def _node(self, typed: Typed, node: Expr, operands: list[Attribute]) -> Attribute:
        match node:
            case tree.Operator():
                return self._operator(typed, node, operands)
            case tree.Constant():
                return TensorType.of(node.data)
            case tree.Let(variable=Variable() as variable):
                if variable.declared is not None:
                    what = f"the value of %{variable.name}"
                    self._equate(variable.declared, operands[0], node.at, what)
                typed.types[variable] = (
                    operands[0] if variable.declared is None else variable.declared
                )
            case tree.Block():
                return operands[-1]
            case tree.Tuple():
                return TupleType.of(operands)
            case tree.Projection():
                return self._relate(node, lambda: _field(operands[0], node.index))
            case Function():
                self._function(typed, node, signature := _signature(node))
                return signature
            case tree.Instance(operands=[Function() as function]):
                return self._instantiate(typed, node, operands[0], function.type_parameters)
            case tree.If():
                self._equate(TensorType((), "bool"), operands[0], node.at, "the condition")
                return self._arms(typed, node)
            case tree.Match():
                for pattern in node.patterns:
                    self._pattern(typed, pattern, operands[0])
                return self._arms(typed, node)
            case tree.GlobalCall():
                signature, parameters = self._global_signature(node.name)
                callee = self._instantiate(typed, node, signature, parameters)
                return self._apply(node, callee, operands, f"@{node.name}")
            case tree.Construct():
                return self._apply(node, self._constructor(node.name), operands, node.name)
            case tree.Call():
                return self._apply(node, operands[0], operands[1:], "the function")
        return UNIT

    def _arms(self, typed: Typed, node: Expr) -> Attribute:
        if not node.bodies:
            raise Error("a match needs at least one arm")
        result = self._body(typed, node.bodies[0])
        for body in node.bodies[1:]:
            what = "like the branch before, this one"
            result = self._equate(result, self._body(typed, body), body.at, what)
        return result

    def _pattern(self, typed: Typed, pattern: tree.Pattern | Variable, subject: Attribute) -> None:
        if isinstance(pattern, Variable):
            declared = _declared(pattern)
            typed.types[pattern] = self._equate(declared, subject, pattern.at, f"%{pattern.name}")
            return
        if pattern.name == "_" and not pattern.fields:
            return
        if pattern.name:
            if pattern.name == "_":
                raise SourceError(pattern.at, "the wildcard has no fields")
            *fields, whole = self._constructor(pattern.name).children
            with blame(pattern.at):
                require_count(fields, pattern.fields, "field", pattern.name)
        else:
            fields = [Unknown() for _ in pattern.fields]
            whole = TupleType.of(fields)
        self._equate(subject, whole, pattern.at, "the pattern")
        for pair in zip(pattern.fields, fields):
            self._pattern(typed, *pair)

    # Calls

    def _global_signature(self, name: str) -> tuple[Attribute, Sequence[str]]:
        if name in self._globals:
            return self._globals[name].signature, self._globals[name].type_parameters
        signature = prelude.FUNCTIONS[name].signature
        return signature, sorted(variables_in((signature,)))

    def _instantiate(
        self, typed: Typed, use: Expr, generic: Attribute, parameters: Sequence[str]
    ) -> Attribute:
        arguments = typed.instances[use] = {name: Unknown() for name in parameters}
        return substitute_type(solved(generic), {}, arguments) if arguments else generic

    def _constructor(self, name: str) -> FnType:
        owner = self._declarations.owner(name)
        assert owner is not None
        instance = owner.generic_type.with_children(
            Unknown(stretches=True) for _ in owner.parameters
        )
        return FnType.of(owner.fields(name, instance), (instance,))

    def _apply(self, node: Expr, callee: Attribute, args: list[Attribute], name: str) -> Attribute:
        if isinstance(head(callee), Unknown):
            self._solver.unify(callee, FnType.of([Unknown() for _ in args], (Unknown(),)))
        if not isinstance(signature := head(callee), FnType):
            raise Error(f"only a function can be called, got {describe(callee)}")
        require_count(signature.parameters, args, "argument", name)
        for index, pair in enumerate(zip(signature.parameters, args)):
            self._equate(*pair, node.at, f"argument {index} of {name}")
        return signature.results[0]

    # Relations

    def _relate(self, node: Expr, rule: Callable[[], Attribute | list[Unknown]]) -> Attribute:
        """The type that a rule gives. It may instead name unknowns, and is run again on any."""
        answer = rule()
        if not isinstance(answer, list):
            return answer
        result, awaited = Unknown(), set[Unknown]()

        def wait(unknowns: list[Unknown]) -> None:
            for unknown in unknowns:
                if unknown not in awaited:
                    awaited.add(unknown)
                    unknown.data.waiting.append(retry)

        def retry() -> None:
            if result in self._waiting:
                with blame(node.at):
                    if isinstance(answer := rule(), list):
                        wait(answer)
                    else:
                        del self._waiting[result]
                        self._equate(result, answer, node.at, "for its uses, this")

        self._waiting[result] = node
        wait(answer)
        return result

    def _operator(self, typed: Typed, node: tree.Operator, operands: list[Attribute]) -> Attribute:
        if node.name in ("ref", "ref_read", "ref_write"):
            cell = RefType.of(contents := Unknown())
            *parameters, result = {
                "ref": (contents, cell),
                "ref_read": (cell, contents),
                "ref_write": (cell, contents, UNIT),
            }[node.name]
            return self._apply(node, FnType.of(parameters, (result,)), operands, node.name)

        def rule() -> Attribute | list[Unknown]:
            known = [solved(operand) for operand in operands]
            if not all(isinstance(each, Tensor) for each in known):
                for index, weight in self._relations.implied_weights(node, known):
                    known[index] = solved(self._solver.unify(known[index], weight))
                if unknowns := [unknown for each in known for unknown in unknowns_in(each)]:
                    return unknowns[:1] + unknowns[1:][-1:]
            _widen_literals(typed, node, known)
            return self._relations.result_type(node, known)

        return self._relate(node, rule)


def _field(subject: Attribute, index: int) -> Attribute | list[Unknown]:
    found = head(subject)
    if isinstance(found, Unknown):
        return [found]
    if not isinstance(found, TupleType) or index >= len(found.children):
        raise Error(f"{describe(found)} has no field {index}")
    return found.children[index]


def _widen_literals(typed: Typed, node: tree.Operator, types: list[Attribute]) -> None:
    """In the old format, a bare `1` beside a 64-bit operand has that operand's dtype."""
    for index, operand in enumerate(node.operands if len(types) == 2 else ()):
        if isinstance(operand, tree.Constant) and operand.widens and is_binary(node.name):
            dtype = getattr(types[1 - index], "dtype", "")
            if dtype.endswith("64") and np.can_cast(operand.data.dtype, dtype):
                operand.data = operand.data.astype(dtype)
                types[index] = typed.types[operand] = TensorType.of(operand.data)
