"""Relations between dims, the operations that they decide, and substitution.

These are one recursion: a relation is decided by substituting its solutions, and a substitution
decides again each `broadcast` and `select`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from xrelay.dialects.dims.order import maximum, minimum, proves_le
from xrelay.dialects.dims.polynomials import (
    Atom,
    Dim,
    Expr,
    as_atom,
    bounds,
    exact_quotient,
    floordiv,
    from_atom,
    from_terms,
    linear_atoms,
    size_of,
    symbol,
    symbol_name,
    symbols_of,
    terms_of,
)


class Relation(NamedTuple):
    """A comparison of two dims."""

    left: Dim
    op: Literal["==", "!=", "<="]
    right: Dim

    def decide(self) -> bool | None:
        """The truth of the relation, if it is the same for all values of the symbols."""
        left, op, right = self
        if op == "<=":
            return True if proves_le(left, right) else False if proves_le(right + 1, left) else None
        if left == right:
            return op == "=="
        if proves_le(left + 1, right) or proves_le(right + 1, left):
            return op == "!="
        return None

    def simplify(self) -> Relation:
        """`a == min(a, b)` is `a <= b`, and likewise for max; `3*a != 0` is `a != 0`."""
        if self.op != "<=" and self.right == 0 and len(terms := terms_of(self.left)) == 1:
            return Relation(from_terms(dict.fromkeys(terms, 1)), self.op, 0)
        for dim, other in ((self.left, self.right), (self.right, self.left)):
            atom = as_atom(other)
            if self.op == "==" and atom and atom.kind in ("min", "max") and dim in atom.args:
                rest = apply(atom.kind, [arg for arg in atom.args if arg != dim])
                return (
                    Relation(dim, "<=", rest) if atom.kind == "min" else Relation(rest, "<=", dim)
                )
        return self

    def implies(self, other: Relation) -> bool:
        """Whether `other` holds wherever this does. False means "not proved"."""
        solutions = _solve_zero(self.left - self.right) if self.op == "==" else None
        return solutions is not None and all(other.substitute(s).decide() for s in solutions)

    def negate(self) -> Relation:
        if self.op == "<=":
            return Relation(self.right + 1, "<=", self.left)
        return Relation(self.left, "!=" if self.op == "==" else "==", self.right)

    def substitute(self, values: Mapping[str, Dim]) -> Relation:
        return Relation(substitute(self.left, values), self.op, substitute(self.right, values))

    def __str__(self) -> str:
        return f"{self.left} {self.op} {self.right}"


def _solve_zero(dim: Dim) -> list[dict[str, Dim]] | None:
    """Assignments of which one at least holds when `dim == 0`, if the form is simple enough."""
    terms = terms_of(dim)
    if len(terms) == 1 and all(atom.kind == "symbol" for atom in next(iter(terms))):
        return [{atom.name: 0} for atom in next(iter(terms))]
    for atom, factor, rest in linear_atoms(dim, "symbol", "min", "max"):
        if atom.kind != "symbol":
            cases = [_solve_zero(factor * arg + rest) for arg in atom.args]
            if all(case is not None for case in cases):
                return [solution for case in cases for solution in case or ()]
        elif isinstance(rest, int):
            return [] if rest % factor else [{atom.name: -rest // factor}]
        elif abs(factor) == 1 and atom.name not in rest.symbols:
            return [{atom.name: -rest * factor}]
    return None


def solve(dim: Dim) -> dict[str, Dim]:
    """For each symbol that `dim == 0` fixes as a polynomial in the others, that polynomial."""
    return {
        atom.name: floordiv(-rest, factor)
        for atom, factor, rest in linear_atoms(dim, "symbol")
        if atom.name not in symbols_of((rest,))
        and not any(number % factor for number in terms_of(rest).values())
    }


def zero_implies_zero(premise: Dim, conclusion: Dim) -> bool:
    """Whether `conclusion == 0` wherever `premise == 0`. False means "not proved"."""
    if conclusion in (0, premise) or Relation(premise, "!=", 0).decide():
        return True
    if isinstance(premise, Expr) and exact_quotient(conclusion, premise) is not None:
        return True
    solutions = _solve_zero(premise) if isinstance(premise, Expr) else None
    return solutions is not None and all(substitute(conclusion, s) == 0 for s in solutions)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that `a` and `b` broadcast to, given that they do. It is not max: 0, 1 gives 0."""
    if a == b or b == 1:
        return a
    if a == 1 or not isinstance(b, Expr):
        return b
    if not isinstance(a, Expr):
        return a
    parts = sorted({*broadcast_parts(a), *broadcast_parts(b)}, key=lambda d: (size_of(d), str(d)))
    kept: list[Dim] = []
    for part in parts:
        # A part adds nothing if it is 1 wherever another is.
        if not any(zero_implies_zero(other - 1, part - 1) for other in kept):
            kept = [other for other in kept if not zero_implies_zero(part - 1, other - 1)] + [part]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(bounds, kept))
    return from_atom("broadcast", tuple(kept), min(lows), max(highs))


def broadcast_parts(dim: Dim) -> tuple[Dim, ...]:
    """The dims that were broadcast to give this one."""
    atom = as_atom(dim)
    return atom.args if atom is not None and atom.kind == "broadcast" else (dim,)


def select(relation: Relation, then: Dim, otherwise: Dim) -> Dim:
    truth = relation.decide()
    if truth is not None or then == otherwise:
        return then if truth else otherwise
    if relation.op == "!=":
        then, otherwise = otherwise, then
    test = relation.right - relation.left
    if relation.op != "<=":
        if zero_implies_zero(test, then - otherwise):
            return otherwise
        if next(iter(terms_of(test).values())) < 0:
            test = -test
    kind = "if_nonnegative" if relation.op == "<=" else "if_zero"
    lows, highs = zip(bounds(then), bounds(otherwise))
    return from_atom(kind, (test, then, otherwise), min(lows), max(highs))


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace symbols and simplify. With an int for every symbol, the result is an int."""
    if not isinstance(dim, Expr) or not any(name in values for name in dim.symbols):
        return dim
    if dim.size == 1 and (name := symbol_name(dim)) is not None:
        return values[name]
    total: Dim = 0
    for monomial, factor in dim.terms.items():
        term: Dim = factor
        for atom in monomial:
            term = term * _substitute_atom(atom, values)
        total = total + term
    return total


def _substitute_atom(atom: Atom, values: Mapping[str, Dim]) -> Dim:
    if atom.kind == "symbol":
        return values[atom.name] if atom.name in values else symbol(atom.name)
    return apply(atom.kind, [substitute(arg, values) for arg in atom.args])


def apply(kind: str, args: list[Dim]) -> Dim:
    """The operation that an atom of this kind stands for."""
    match kind:
        case "floordiv":
            return floordiv(*args)
        case "min":
            return minimum(*args)
        case "max":
            return maximum(*args)
        case "broadcast":
            result: Dim = 1
            for arg in args:
                result = broadcast(result, arg)
            return result
        case _:
            return select(Relation(0, "==" if kind == "if_zero" else "<=", args[0]), *args[1:])


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The dim's value. Raises `KeyError` for a symbol that has no size."""
    value = substitute(dim, sizes)
    if isinstance(value, Expr):
        raise KeyError(min(value.symbols))
    return value
