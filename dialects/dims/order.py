"""Proofs that one dim is at most another, and the minimum and maximum that rest on them."""

import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from xrelay.dialects.dims.polynomials import (
    Dim,
    Expr,
    bounds,
    from_atom,
    from_terms,
    is_static,
    linear_atoms,
    size_of,
    terms_of,
)

_PROOF_DEPTH = 4
_MOST_PARTS = 16


def proves_le(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` for all values of the symbols. False means "not proved"."""
    difference = b - a
    return _nonnegative(difference, _PROOF_DEPTH) if isinstance(difference, Expr) else b - a >= 0  # type: ignore[operator]


@lru_cache(maxsize=16384)
def _nonnegative(dim: Dim, depth: int) -> bool:
    low, high = bounds(dim)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    for atom, factor, rest in itertools.islice(linear_atoms(dim, "min", "max", "floordiv"), 3):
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
        for atom, factor, rest in linear_atoms(dim, "min", "max"):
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
    return from_atom(kind, tuple(args), pick(lows), pick(highs))


def _cap_factors(dim: Dim, cap: int) -> Dim:
    """A dim with the same minimum with `cap`: `min(2*n, 1)` is `min(n, 1)`."""
    terms = terms_of(dim)
    if any(factor < 0 or any(atom.low < 0 for atom in atoms) for atoms, factor in terms.items()):
        return dim
    return from_terms({atoms: min(factor, cap) for atoms, factor in terms.items()})
