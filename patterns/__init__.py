"""Relay's pattern language, under Relay's names. docs/reference/patterns.md is its manual."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.ir import Attribute, SSAValue

from xrelay.dialects.dims import Dim
from xrelay.patterns.outlining.claims import partition
from xrelay.patterns.pattern import (
    AltPattern,
    AttrPattern,
    CallPattern,
    ConstantPattern,
    DataTypePattern,
    DominatorPattern,
    OpPattern,
    Pattern,
    ShapePattern,
    TupleGetItemPattern,
    TuplePattern,
    TypePattern,
    VariadicPattern,
    VarPattern,
    WildcardPattern,
)
from xrelay.patterns.rewriter import DFPatternCallback, Rewrite, rewrite
from xrelay.patterns.search import Match, Matcher, Mismatch, match
from xrelay.patterns.structure import (
    ExprPattern,
    FunctionPattern,
    IfPattern,
    LetPattern,
    RootsPattern,
)
from xrelay.patterns.text import parse_pattern

__all__ = [
    "AltPattern",
    "AttrPattern",
    "CallPattern",
    "ConstantPattern",
    "DFPattern",
    "DFPatternCallback",
    "DataTypePattern",
    "DominatorPattern",
    "ExprPattern",
    "FunctionPattern",
    "IfPattern",
    "LetPattern",
    "Match",
    "Matcher",
    "Mismatch",
    "Pattern",
    "Rewrite",
    "ShapePattern",
    "TupleGetItemPattern",
    "TuplePattern",
    "TypePattern",
    "VarPattern",
    "WildcardPattern",
    "dominates",
    "has_attr",
    "has_dtype",
    "has_shape",
    "has_type",
    "is_constant",
    "is_expr",
    "is_if",
    "is_let",
    "is_op",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "match",
    "parse_pattern",
    "partition",
    "rewrite",
    "roots",
    "variadic",
    "wildcard",
]  # fmt: skip

DFPattern = Pattern


def wildcard(name: str | None = None) -> WildcardPattern:
    """Anything. With a name, a match offers the value as `match[name]`."""
    return WildcardPattern(name)


def is_var(name: str = "") -> Pattern:
    """A parameter, of this name if one is given."""
    return VarPattern(name)


def is_constant(value: Any = None) -> Pattern:
    """A constant; with `value`, one whose elements equal it."""
    return ConstantPattern(value)


def is_expr(expr: Any) -> Pattern:
    """A value that is computed as `expr` is. A number or an array stands for an equal constant."""
    value = getattr(expr, "ssa", expr)
    return ExprPattern(value) if isinstance(value, SSAValue) else ConstantPattern(value)


def is_op(op_name: str) -> Pattern:
    """An op by Relay's name for it, to be called with patterns for its operands."""
    return OpPattern(op_name)


def is_tuple(fields: Sequence[Pattern] | None) -> Pattern:
    """A tuple, or the operands of a variadic op such as `concatenate`. None is any fields."""
    return TuplePattern(fields)


def is_tuple_get_item(tuple_value: Pattern, index: int | None = None) -> Pattern:
    """One result of an op that has several, or one field of a tuple. None is any index."""
    return TupleGetItemPattern(tuple_value, index)


def is_if(cond: Pattern, true_branch: Pattern, false_branch: Pattern) -> Pattern:
    return IfPattern(cond, true_branch, false_branch)


def is_let(var: Pattern, value: Pattern, body: Pattern) -> Pattern:
    return LetPattern(var, value, body)


def has_type(ttype: Attribute, pattern: Pattern | None = None) -> Pattern:
    return (pattern or wildcard()).has_type(ttype)


def has_dtype(dtype: Any, pattern: Pattern | None = None) -> Pattern:
    return (pattern or wildcard()).has_dtype(dtype)


def has_shape(shape: Iterable[Dim | str | None], pattern: Pattern | None = None) -> Pattern:
    return (pattern or wildcard()).has_shape(shape)


def has_attr(attrs: Mapping[str, Any], pattern: Pattern | None = None) -> Pattern:
    return (pattern or wildcard()).has_attr(attrs)


def dominates(parent: Pattern, path: Pattern, child: Pattern) -> Pattern:
    """`child`, where all routes back from it cross only `path` ops until they meet at `parent`."""
    return DominatorPattern(parent, path, child)


def variadic(each: Pattern | None = None, at_least: int = 0) -> Pattern:
    """Among an op's operands, any number of adjacent ones that each fit `each`."""
    return VariadicPattern(each or wildcard(), at_least)


def roots(*patterns: Pattern) -> Pattern:
    """Several values that are matched together, and become the results of one composite."""
    return RootsPattern(*patterns)
