"""Symbolic dims: integer expressions over named symbols, in a normal form.

A dim is an `int` or an `Expr`. Every function here takes both, so a shape rule runs unchanged on
symbols and on sizes. An `Expr` is a polynomial over atoms; an atom is a symbol, or an operation
that a polynomial cannot express. `==` compares normal forms: equal forms have equal values, but
different forms may have equal values too.

There are three kinds of symbol:

- `n`: bound by a function's parameters. It is 0 or more.
- `?3`: a *local*, bound by the op whose data decides it. It is 0 or more.
- `!3`: *opaque*, any integer. It stands for run-time data during inference and never enters the IR.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

AtomKind = Literal["symbol", "floordiv", "min", "max", "broadcast", "if_zero", "if_nonnegative"]
KEYWORDS = frozenset(
    "floordiv min max broadcast select or if runtime true false none inf nan".split()  # noqa: SIM905
)
_BARE_NAME = re.compile(r"[A-Za-z_]\w*|[?!]\d+", re.ASCII)
_PROOF_DEPTH = 4
_MOST_PARTS = 16


class _Node:
    """What atoms and expressions share. The text is canonical, so it is the identity."""

    __slots__ = ("high", "low", "size", "symbols", "text")
    text: str
    low: float
    high: float
    symbols: frozenset[str]
    size: int

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.text == other.text  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


class Atom(_Node):
    __slots__ = ("args", "kind", "name")

    def __init__(
        self, kind: AtomKind, args: tuple[Dim, ...], low: float, high: float, name: str = ""
    ) -> None:
        self.kind: AtomKind = kind
        self.args, self.name, self.low, self.high = args, name, low, high
        self.symbols = frozenset((name,)) if kind == "symbol" else symbols_of(args)
        self.size = 1 + sum(map(size_of, args))
        self.text = _atom_text(kind, args, name)

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Expr(_Node):
    """A polynomial that is not a constant. `terms` maps sorted atoms to their coefficient."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        atoms = [atom for monomial in terms for atom in monomial]
        self.symbols = frozenset[str]().union(*(atom.symbols for atom in atoms))
        self.size = sum(atom.size for atom in atoms)
        ranges = [_term_range(monomial, factor) for monomial, factor in terms.items()]
        self.low = sum(low for low, _ in ranges)
        self.high = sum(high for _, high in ranges)
        self.text = _polynomial_text(self.terms)

    def __add__(self, other: Dim) -> Dim:
        return _combine(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return _combine(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _combine(other, self, -1)

    def __neg__(self) -> Dim:
        return self * -1

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floordiv(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - floordiv(other, self) * self


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


# Symbols


@lru_cache(maxsize=4096)
def symbol(name: str) -> Expr:
    low = -math.inf if name.startswith("!") else 0
    return Expr({(Atom("symbol", (), low, math.inf, name),): 1})


_opaque_numbers = itertools.count()


def opaque() -> Expr:
    """A new stand-in for an integer that only the run can tell."""
    return symbol(f"!{next(_opaque_numbers)}")


def is_opaque(dim: Dim) -> bool:
    return isinstance(dim, Expr) and any(name[0] == "!" for name in dim.symbols)


def is_local(name: str) -> bool:
    return name.startswith("?")


def symbol_name(dim: Dim) -> str | None:
    """The name of a dim that is a bare symbol."""
    atom = _as_atom(dim)
    return atom.name if atom is not None and atom.kind == "symbol" else None


def symbols_of(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset[str]().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def size_of(dim: Dim) -> int:
    """The number of atoms in the dim's text."""
    return dim.size if isinstance(dim, Expr) else 0


def is_static(dims: Iterable[object]) -> bool:
    return not any(isinstance(dim, Expr) for dim in dims)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


# Polynomials


def terms_of(dim: Dim) -> Terms:
    if isinstance(dim, Expr):
        return dim.terms
    return {(): int(dim)} if dim else {}


def _from_terms(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(terms) if any(terms) else terms.get((), 0)


def _from_atom(kind: AtomKind, args: tuple[Dim, ...], low: float, high: float) -> Dim:
    return int(low) if low == high else Expr({(Atom(kind, args, low, high),): 1})


def _as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def _linear_atoms(dim: Dim, *kinds: AtomKind) -> Iterable[tuple[Atom, int, Dim]]:
    """Each way to write `dim` as `factor * atom + rest` with an atom of one of these kinds."""
    terms = terms_of(dim)
    for monomial, factor in terms.items():
        if len(monomial) == 1 and monomial[0].kind in kinds:
            yield monomial[0], factor, _from_terms({**terms, monomial: 0})


@lru_cache(maxsize=16384)
def _combine(a: Dim, b: Dim, sign: int) -> Dim:
    terms = dict(terms_of(a))
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return _from_terms(terms)


@lru_cache(maxsize=16384)
def _multiply(a: Dim, b: Dim) -> Dim:
    terms: Terms = {}
    for (left, p), (right, q) in itertools.product(terms_of(a).items(), terms_of(b).items()):
        monomial = tuple(sorted(left + right))
        terms[monomial] = terms.get(monomial, 0) + p * q
    return _from_terms(terms)


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """The polynomial `q` with `a == q * b`, by long division."""
    divisor, divisor_factor = next(iter(b.terms.items()))
    quotient: Dim = 0
    while a != 0:
        leading, factor = next(iter(terms_of(a).items()))
        atoms = list(leading)
        for atom in divisor:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % divisor_factor:
            return None
        step = _from_terms({tuple(atoms): factor // divisor_factor})
        quotient, a = quotient + step, a - step * b
    return quotient


# Ranges and proofs


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and the greatest value that the dim might take; either may be infinite."""
    return (dim.low, dim.high) if isinstance(dim, Expr) else (dim, dim)


def _term_range(monomial: Monomial, factor: int) -> tuple[float, float]:
    low: float = factor
    high: float = factor
    for atom in monomial:
        corners = [a * b if a and b else 0 for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
    return low, high


def proves_le(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` for all values of the symbols. False means "not proved"."""
    difference = b - a
    return _nonnegative(difference, _PROOF_DEPTH) if isinstance(difference, Expr) else b - a >= 0  # type: ignore[operator]


@lru_cache(maxsize=16384)
def _nonnegative(dim: Dim, depth: int) -> bool:
    low, high = bounds(dim)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    for atom, factor, rest in itertools.islice(_linear_atoms(dim, "min", "max", "floordiv"), 3):
        if atom.kind != "floordiv":
            quantifier = all if (atom.kind == "min") == (factor > 0) else any
            if quantifier(_nonnegative(factor * arg + rest, depth - 1) for arg in atom.args):
                return True
        elif isinstance(divisor := atom.args[1], int):
            # x - (d - 1) <= d * (x // d) <= x, and an integer above -1 is at least 0.
            scaled = atom.args[0] - (divisor - 1 if factor > 0 else 0)
            if _nonnegative(factor * scaled + divisor * rest + divisor - 1, depth - 1):
                return True
    return False


def _solve_zero(dim: Dim) -> list[dict[str, Dim]] | None:
    """Assignments of which one at least holds when `dim == 0`, if the form is simple enough."""
    terms = terms_of(dim)
    if len(terms) == 1 and all(atom.kind == "symbol" for atom in next(iter(terms))):
        return [{atom.name: 0} for atom in next(iter(terms))]
    for atom, factor, rest in _linear_atoms(dim, "symbol", "min", "max"):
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
        for atom, factor, rest in _linear_atoms(dim, "symbol")
        if atom.name not in symbols_of((rest,))
        and not any(number % factor for number in terms_of(rest).values())
    }


def zero_implies_zero(premise: Dim, conclusion: Dim) -> bool:
    """Whether `conclusion == 0` wherever `premise == 0`. False means "not proved"."""
    if conclusion in (0, premise) or Relation(premise, "!=", 0).decide():
        return True
    if isinstance(premise, Expr) and _exact_quotient(conclusion, premise) is not None:
        return True
    solutions = _solve_zero(premise) if isinstance(premise, Expr) else None
    return solutions is not None and all(substitute(conclusion, s) == 0 for s in solutions)


# Operations


def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`. The value is unspecified where `b` is 0, so a rule requires that it is not."""
    if isinstance(b, Expr):
        exact = _exact_quotient(a, b)
        if exact is not None:
            return exact
        natural = bounds(a)[0] >= 0 and b.low >= 0
        low, high = (0, bounds(a)[1]) if natural else (-math.inf, math.inf)
        return _from_atom("floordiv", (a, b), low, high)
    if b == 0:
        return 0
    if not isinstance(a, Expr):
        return a // b
    return _divide_by_constant(a, b) if b > 0 else floordiv(-a, -b)


@lru_cache(maxsize=16384)
def _divide_by_constant(a: Expr, b: int) -> Dim:
    whole = {m: c // b for m, c in a.terms.items() if c % b == 0 or not m}
    quotient = _from_terms(whole)
    rest = a - quotient * b
    if not isinstance(rest, Expr):
        return quotient
    common = math.gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    if common > 1:
        reduced = _from_terms({m: c // common for m, c in rest.terms.items()})
        return quotient + floordiv(reduced, b // common)
    for atom, factor, others in _linear_atoms(rest, "floordiv"):
        # (x // d + y) // b == (x + d*y) // (d*b)
        if factor == 1 and isinstance(inner := atom.args[1], int):
            return quotient + floordiv(atom.args[0] + inner * others, inner * b)
    low, high = (x if math.isinf(x) else x // b for x in (rest.low, rest.high))
    return quotient + _from_atom("floordiv", (rest, b), low, high)


def ceildiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return floordiv(a + b - 1, b)


def minimum(*dims: Dim) -> Dim:
    return _extremum("min", dims) if not is_static(dims) else min(dims)  # type: ignore[type-var]


def maximum(*dims: Dim) -> Dim:
    return _extremum("max", dims) if not is_static(dims) else max(dims)  # type: ignore[type-var]


@lru_cache(maxsize=16384)
def _extremum(kind: Literal["min", "max"], dims: tuple[Dim, ...]) -> Dim:
    def beats(a: Dim, b: Dim) -> bool:
        return proves_le(a, b) if kind == "min" else proves_le(b, a)

    def prune(candidates: Iterable[Dim]) -> list[Dim]:
        kept: list[Dim] = []
        for dim in sorted(set(candidates), key=lambda d: (size_of(d), str(d))):
            if not any(beats(other, dim) for other in kept):
                kept = [other for other in kept if not beats(dim, other)] + [dim]
        return kept

    def flatten(dim: Dim) -> list[Dim]:
        for atom, factor, rest in _linear_atoms(dim, "min", "max"):
            if (atom.kind == kind) == (factor > 0):
                return [factor * arg + rest for arg in atom.args]
        return [dim]

    # Flatten all the way or not at all, so that the text of the result parses to the same form.
    args = flat = prune(dims)
    for _ in range(_MOST_PARTS):
        parts = [part for dim in flat for part in flatten(dim)]
        if len(flat) == 1 or parts == flat:
            args = flat
            break
        if len(parts) > _MOST_PARTS:
            break
        flat = prune(parts)
    if kind == "min" and isinstance(cap := args[0], int) and cap > 0:
        args = prune(_cap_factors(dim, cap) for dim in args)
    if len(args) == 1:
        return args[0]
    args.sort(key=lambda dim: (isinstance(dim, int), str(dim)))
    pick = min if kind == "min" else max
    lows, highs = zip(*map(bounds, args))
    return _from_atom(kind, tuple(args), pick(lows), pick(highs))


def _cap_factors(dim: Dim, cap: int) -> Dim:
    """A dim with the same minimum with `cap`: `min(2*n, 1)` is `min(n, 1)`."""
    terms = terms_of(dim)
    if any(factor < 0 or any(atom.low < 0 for atom in atoms) for atoms, factor in terms.items()):
        return dim
    return _from_terms({atoms: min(factor, cap) for atoms, factor in terms.items()})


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
    return _from_atom("broadcast", tuple(kept), min(lows), max(highs))


def broadcast_parts(dim: Dim) -> tuple[Dim, ...]:
    """The dims that were broadcast to give this one."""
    atom = _as_atom(dim)
    return atom.args if atom is not None and atom.kind == "broadcast" else (dim,)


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
            return Relation(_from_terms(dict.fromkeys(terms, 1)), self.op, 0)
        for dim, other in ((self.left, self.right), (self.right, self.left)):
            atom = _as_atom(other)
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
    return _from_atom(kind, (test, then, otherwise), min(lows), max(highs))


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


# Text


def quote(text: str) -> str:
    """A string literal in MLIR's syntax. It never holds a slash, so `//` is always an operator."""
    escaped = (
        char if char.isprintable() and char not in '"\\/' else _escape(char) for char in text
    )
    return f'"{"".join(escaped)}"'


def _escape(char: str) -> str:
    return "".join(f"\\{byte:02X}" for byte in char.encode(errors="replace"))


def _atom_text(kind: AtomKind, args: tuple[Dim, ...], name: str) -> str:
    if kind == "symbol":
        return name if _BARE_NAME.fullmatch(name) and name not in KEYWORDS else quote(name)
    if kind == "floordiv":
        return "//".join(
            str(arg) if isinstance(arg, int) or symbol_name(arg) else f"({arg})" for arg in args
        )
    if kind in ("if_zero", "if_nonnegative"):
        test = f"{args[0]} == 0" if kind == "if_zero" else f"0 <= {args[0]}"
        return f"select({test}, {args[1]}, {args[2]})"
    return f"{kind}({', '.join(map(str, args))})"


def _polynomial_text(terms: Terms) -> str:
    text = ""
    for monomial, factor in terms.items():
        alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and text))
        parts = [a.text if alone or a.kind != "floordiv" else f"({a.text})" for a in monomial]
        if abs(factor) != 1 or not monomial:
            parts.insert(0, str(abs(factor)))
        text += ("-" if factor < 0 else "+" if text else "") + "*".join(parts)
    return text


def format_shape(shape: Iterable[Dim | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
