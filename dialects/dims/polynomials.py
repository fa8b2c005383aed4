"""The normal form: polynomials over atoms, with their ranges, sums, products and quotients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, TypeAlias

from xrelay.dialects.dims.text import symbol_text

AtomKind = Literal["symbol", "floordiv", "min", "max", "broadcast", "if_zero", "if_nonnegative"]
_NO_SYMBOLS = frozenset[str]()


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
        self.symbols = _NO_SYMBOLS.union(*[atom.symbols for atom in atoms])
        self.size = sum(atom.size for atom in atoms)
        ranges = [_term_range([(a.low, a.high) for a in m], factor) for m, factor in terms.items()]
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
    atom = as_atom(dim)
    return atom.name if atom is not None and atom.kind == "symbol" else None


def symbols_of(dims: Iterable[Dim]) -> frozenset[str]:
    return _NO_SYMBOLS.union(*[dim.symbols for dim in dims if isinstance(dim, Expr)])


def size_of(dim: Dim) -> int:
    """The number of atoms in the dim's text."""
    return dim.size if isinstance(dim, Expr) else 0


def is_static(dims: Iterable[object]) -> bool:
    return Expr not in map(type, dims)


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


def from_terms(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(terms) if any(terms) else terms.get((), 0)


def from_atom(kind: AtomKind, args: tuple[Dim, ...], low: float, high: float) -> Dim:
    return int(low) if low == high else Expr({(Atom(kind, args, low, high),): 1})


def as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def linear_atoms(dim: Dim, *kinds: AtomKind) -> Iterable[tuple[Atom, int, Dim]]:
    """Each way to write `dim` as `factor * atom + rest` with an atom of one of these kinds."""
    terms = terms_of(dim)
    for monomial, factor in terms.items():
        if len(monomial) == 1 and monomial[0].kind in kinds:
            yield monomial[0], factor, from_terms({**terms, monomial: 0})


@lru_cache(maxsize=16384)
def _combine(a: Dim, b: Dim, sign: int) -> Dim:
    terms = dict(terms_of(a))
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return from_terms(terms)


@lru_cache(maxsize=16384)
def _multiply(a: Dim, b: Dim) -> Dim:
    terms: Terms = {}
    for (left, p), (right, q) in itertools.product(terms_of(a).items(), terms_of(b).items()):
        monomial = tuple(sorted(left + right))
        terms[monomial] = terms.get(monomial, 0) + p * q
    return from_terms(terms)


def exact_quotient(a: Dim, b: Expr) -> Dim | None:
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
        step = from_terms({tuple(atoms): factor // divisor_factor})
        quotient, a = quotient + step, a - step * b
    return quotient


# Ranges


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and the greatest value that the dim might take; either may be infinite."""
    return (dim.low, dim.high) if isinstance(dim, Expr) else (dim, dim)


@lru_cache(maxsize=16384)
def bounds_up_to(dim: Dim, most: int) -> tuple[float, float]:
    """Like `bounds`, while no symbol is further than `most` from 0."""

    def of_atom(atom: Atom) -> tuple[float, float]:
        reach = [max(map(abs, bounds_up_to(arg, most))) for arg in atom.args]
        if atom.kind == "floordiv":
            divisor = atom.args[1]
            reach = [-(-reach[0] // divisor) if isinstance(divisor, int) else reach[0]]
        elif atom.kind in ("if_zero", "if_nonnegative"):
            del reach[0]
        furthest = max(reach, default=most)
        return max(atom.low, -furthest), min(atom.high, furthest)

    ranges = [_term_range(map(of_atom, atoms), factor) for atoms, factor in terms_of(dim).items()]
    return sum(low for low, _ in ranges), sum(high for _, high in ranges)


def _term_range(ranges: Iterable[tuple[float, float]], factor: int) -> tuple[float, float]:
    low: float = factor
    high: float = factor
    for ends in ranges:
        corners = [a * b if a and b else 0 for a in (low, high) for b in ends]
        low, high = min(corners), max(corners)
    return low, high


# Division


def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`. The value is unspecified where `b` is 0, so a rule requires that it is not."""
    if isinstance(b, Expr):
        exact = exact_quotient(a, b)
        if exact is not None:
            return exact
        natural = bounds(a)[0] >= 0 and b.low >= 0
        low, high = (0, bounds(a)[1]) if natural else (-math.inf, math.inf)
        return from_atom("floordiv", (a, b), low, high)
    if b == 0:
        return 0
    if not isinstance(a, Expr):
        return a // b
    return _divide_by_constant(a, b) if b > 0 else floordiv(-a, -b)


@lru_cache(maxsize=16384)
def _divide_by_constant(a: Expr, b: int) -> Dim:
    whole = {m: c // b for m, c in a.terms.items() if c % b == 0 or not m}
    quotient = from_terms(whole)
    rest = a - quotient * b
    if not isinstance(rest, Expr):
        return quotient
    common = math.gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    if common > 1:
        reduced = from_terms({m: c // common for m, c in rest.terms.items()})
        return quotient + floordiv(reduced, b // common)
    for atom, factor, others in linear_atoms(rest, "floordiv"):
        # (x // d + y) // b == (x + d*y) // (d*b)
        if factor == 1 and isinstance(inner := atom.args[1], int):
            return quotient + floordiv(atom.args[0] + inner * others, inner * b)
    low, high = (x if math.isinf(x) else x // b for x in (rest.low, rest.high))
    return quotient + from_atom("floordiv", (rest, b), low, high)


def ceildiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return floordiv(a + b - 1, b)


# Text


def _is_bare(dim: Dim) -> bool:
    return isinstance(dim, int) or dim.text in map(symbol_text, dim.symbols)


def _atom_text(kind: AtomKind, args: tuple[Dim, ...], name: str) -> str:
    if kind == "symbol":
        return symbol_text(name)
    if kind == "floordiv":
        return "//".join(str(arg) if _is_bare(arg) else f"({arg})" for arg in args)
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
