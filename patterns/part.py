"""What the matcher needs of a pattern: the ways in which it could fit a value or an op."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from xrelay.dialects import functions
from xrelay.dialects.errors import Error, describe
from xrelay.dialects.ir import xdsl_internals
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.tensor_op import TensorOp

Subject: TypeAlias = SSAValue | Operation
"""What a pattern is tried on: a value, or in callee position an op."""


class Repeated(NamedTuple):
    """A goal that is one of many for its pattern, so that the pattern binds afresh."""

    pattern: Part
    subject: Subject
    shares: bool = False
    """Whether a part that also occurs outside the repetition keeps its one binding."""


Goal: TypeAlias = "tuple[Part, Subject] | Repeated"
Ways: TypeAlias = Iterable[Sequence[Goal]]
"""The alternatives by which a pattern may fit. Each lists what else must then fit."""

FITS: Ways = ((),)
FAILS: Ways = ()


class Progress(Protocol):
    """What a part may ask of the search that tries it."""

    def binding(self, pattern: Part) -> Subject | None:
        """What a pattern outside any repetition has bound so far."""
        ...

    def fits(self, pattern: Part, subject: Subject) -> bool:
        """Whether a pattern would fit, were nothing bound."""
        ...


class Part:
    """A pattern as the matcher sees it. `pattern.Pattern` adds what users call."""

    children: Sequence[Part] = ()
    repeated: Sequence[Part] = ()
    """Sub-patterns that may be tried on many values in one match."""
    name: str | None = None
    """The name under which a match offers what this pattern binds."""
    takes_op = False
    """Whether the op that defines the bound value is part of the match."""
    is_leaf = False
    binds_constant = False
    """Whether a constant that it matches moves into the composite."""
    is_recursive = False
    has_roots = False
    """Whether its children are the roots of the match."""
    is_function = False
    """Whether it fits a function, and not what that returns."""
    alias: tuple[Part, Part] | None = None
    """A part, and the pattern for which it stands in the whole match."""

    def ways(self, subject: Any, search: Progress) -> Ways:
        raise NotImplementedError

    def implied(self, subject: Subject) -> Iterable[tuple[Part, object]]:
        """Its parts that fit what only Relay's view of the subject has, each with that."""
        return ()

    def op_names(self) -> frozenset[str] | None:
        """The only ops that the pattern can fit, or None if there is no telling."""
        return None

    def complaint(self, subject: Subject) -> str:
        """Why `ways` found none."""
        return f"expected {self!r}, found {describe_subject(subject)}"

    def text(self, depth: int) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.text(3)


def objection(verdict: object, source: str) -> str | None:
    """The reason in a check's answer: a string is one, and a false value is one unexplained."""
    if isinstance(verdict, str):
        return verdict or f"{source} refused it"
    return None if verdict else f"{source} refused it"


def checked(*patterns: Any) -> tuple[Part, ...]:
    for each in patterns:
        if not isinstance(each, Part):
            raise Error(f"expected a pattern such as wildcard() or is_op(...), got {each!r}")
    return patterns


def parts(pattern: Part, repeated: bool = True) -> list[Part]:
    """The pattern and all below it, each once, the operands of a call from left to right."""
    found: dict[Part, None] = {}
    stack = [pattern]
    while stack:
        if (current := stack.pop()) not in found:
            found[current] = None
            stack += reversed((*current.children, *(current.repeated if repeated else ())))
    return list(found)


def names_in(pattern: Part) -> frozenset[str]:
    """The names of the ops that the pattern mentions."""
    return frozenset(name for part in parts(pattern) for name in part.op_names() or ())


def op_of(subject: Subject) -> Operation | None:
    if isinstance(subject, OpResult):
        return subject.op
    return subject if isinstance(subject, Operation) else None


def operands_of(op: Operation) -> Sequence[SSAValue]:
    """The operands that a pattern lists: neither witnesses nor those that supply attributes."""
    if not op.properties or not isinstance(op, RelayOp):
        return xdsl_internals.operands_of(op)
    return op.inputs if isinstance(op, TensorOp) else op.args


def describe_subject(subject: Subject) -> str:
    if (op := op_of(subject)) is None:
        name = parameter_name(subject)
        return f"parameter '{name}'" if name else "a parameter"
    index = subject.index if isinstance(subject, OpResult) else 0
    return f"result {index} of {describe(op)}" if index else describe(op)


def parameter_name(value: Subject) -> str | None:
    if not isinstance(value, BlockArgument):
        return None
    owner = value.block.parent_op()
    names = functions.get_names(owner, functions.INPUTS) if isinstance(owner, FuncOp) else []
    return names[value.index] if names else value.name_hint


def listing(patterns: Iterable[Part], depth: int) -> str:
    return ", ".join(each.text(depth - 1) for each in patterns) if depth > 0 else "..."
