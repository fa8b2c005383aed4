"""The canonical text of a dim, which is also its identity."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xrelay.dialects.dims.polynomials import AtomKind, Dim, Terms

KEYWORDS = frozenset(
    "floordiv min max broadcast select or if runtime true false none inf nan".split()  # noqa: SIM905
)
_BARE_NAME = re.compile(r"[A-Za-z_]\w*|[?!]\d+", re.ASCII)


def quote(text: str) -> str:
    """A string literal in MLIR's syntax. It never holds a slash, so `//` is always an operator."""
    escaped = (
        char if char.isprintable() and char not in '"\\/' else _escape(char) for char in text
    )
    return f'"{"".join(escaped)}"'


def _escape(char: str) -> str:
    return "".join(f"\\{byte:02X}" for byte in char.encode(errors="replace"))


def _symbol_text(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) and name not in KEYWORDS else quote(name)


def _is_bare(dim: Dim) -> bool:
    return isinstance(dim, int) or dim.text in map(_symbol_text, dim.symbols)


def atom_text(kind: AtomKind, args: tuple[Dim, ...], name: str) -> str:
    if kind == "symbol":
        return _symbol_text(name)
    if kind == "floordiv":
        return "//".join(str(arg) if _is_bare(arg) else f"({arg})" for arg in args)
    if kind in ("if_zero", "if_nonnegative"):
        test = f"{args[0]} == 0" if kind == "if_zero" else f"0 <= {args[0]}"
        return f"select({test}, {args[1]}, {args[2]})"
    return f"{kind}({', '.join(map(str, args))})"


def polynomial_text(terms: Terms) -> str:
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
