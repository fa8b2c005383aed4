"""The syntax tree. `at` is an offset in the text. Resolving names makes the tree a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from xdsl.ir import Attribute as Type

T = TypeVar("T")


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def node(cls: type[T]) -> type[T]:
    """Nodes compare by identity, which is what sharing means."""
    return dataclass(eq=False, repr=False)(cls)


class TypeSyntax(NamedTuple):
    """`head` is a name, or "Tensor", "fn", "ref", "()" for a tuple, or "(T)" for `(T)`."""

    at: int
    head: str
    args: Sequence[TypeSyntax] = ()
    """For a function the parameters, then the result. For a tensor the dtype."""
    dims: Sequence[int | str | Meta | None] = ()
    binds: Sequence[str] = ()


class Attribute(NamedTuple):
    at: int
    name: str
    value: Any


@node
class Expr:
    at: int
    operands: list[Expr] = field(default_factory=list, kw_only=True)
    bodies: Sequence[Body] = field(default=(), kw_only=True)


@node
class Body:
    """Code that runs on a condition, or later. `variables` are bound on entry."""

    result: Expr
    variables: Sequence[Variable] = ()

    def __post_init__(self) -> None:
        self.at = self.result.at  # stays, when a name resolves to a node that is written elsewhere


@node
class Variable(Expr):
    """A declaration. Once names are resolved, it stands for each of its uses too."""

    length: int
    annotation: TypeSyntax | None = None
    name: str = ""
    declared: Type | None = None


@node
class Local(Expr):
    """A use of `%name`, with any `.0` after it, since a name may hold dots too."""

    length: int


@node
class Global(Expr):
    name: str


@node
class Name(Expr):
    """A constructor or an operator."""

    name: str


@node
class Literal(Expr):
    text: str


@node
class Meta(Expr):
    """`meta[key][index]`"""

    key: str
    index: int
    end: int

    def __str__(self) -> str:
        return f"meta[{self.key}][{self.index}]"


@node
class Constant(Expr):
    data: Any
    widens: bool = False
    """A literal of a version that wrote 64-bit scalars like 32-bit ones."""


@node
class Call(Expr):
    """The operands are the callee, then the arguments."""

    attributes: Sequence[Attribute] = ()


@node
class GlobalCall(Expr):
    name: str


@node
class Construct(Expr):
    name: str


@node
class Instance(Expr):
    """One use of a local function that has type parameters."""


@node
class Operator(Expr):
    """A use of a tensor operator, or of `ref`, `ref_read` or `ref_write`."""

    name: str
    attributes: dict[str, Any] = field(default_factory=dict)


@node
class Tuple(Expr):
    pass


@node
class Projection(Expr):
    index: int


@node
class If(Expr):
    pass


@node
class Pattern:
    """A constructor with its fields, a tuple if `name` is empty, or the wildcard `_`."""

    at: int
    name: str
    fields: Sequence[Pattern | Variable] = ()


@node
class Match(Expr):
    patterns: Sequence[Pattern | Variable]
    complete: bool


@node
class Function(Expr):
    type_parameters: Sequence[str] = ()
    annotation: TypeSyntax | None = None
    attributes: Sequence[Attribute] = ()
    declared: Type | None = None
    """The type of the result."""
    itself: Variable | None = None
    """The variable by which a local function calls itself."""
    marks: dict[str, Any] = field(default_factory=dict)
    """The values of the attributes that the IR keeps."""

    @property
    def body(self) -> Body:
        return self.bodies[0]


@node
class Let(Expr):
    """A statement. Without a variable it only evaluates its operand."""

    variable: Variable | None = None


@node
class GraphBinding(Expr):
    name: str


@node
class FreeVariable(Expr):
    variable: Variable


@node
class Block(Expr):
    """The operands are statements, then the result."""


class Constructor(NamedTuple):
    at: int
    name: str
    fields: Sequence[TypeSyntax]


class TypeDefinition(NamedTuple):
    at: int
    name: str
    parameters: Sequence[str]
    constructors: Sequence[Constructor]


class FunctionDefinition(NamedTuple):
    at: int
    name: str
    function: Function


class Module(NamedTuple):
    types: list[TypeDefinition]
    functions: list[FunctionDefinition]
    bare: Expr | None = None
    """The whole text, where it is an expression."""
