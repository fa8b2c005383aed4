"""The text of dims and literals inside the IR."""

from typing import Any, Literal, NamedTuple

from xdsl.parser import AttrParser

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Expr, Relation
from xrelay.dialects.ir.xdsl_internals import resume_from

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "nan": float("nan")}


class Runtime(NamedTuple):
    """An argument that an operand supplies. `known` has the entries known early, else None."""

    known: tuple[Dim | None, ...] = ()


def format_dim(dim: Dim | Relation) -> str:
    """The IR spells `//` as `floordiv`, because two slashes start a comment."""
    return str(dim).replace("//", " floordiv ")


def parse_dim(parser: AttrParser) -> Dim:
    total = _parse_term(parser)
    while True:
        if parser.parse_optional_punctuation("+"):
            total = total + _parse_term(parser)
        elif parser.parse_optional_punctuation("-"):
            total = total - _parse_term(parser)
        else:
            return total


def _parse_term(parser: AttrParser) -> Dim:
    value = _parse_factor(parser)
    while True:
        if parser.parse_optional_punctuation("*"):
            value = value * _parse_factor(parser)
        elif parser.parse_optional_keyword("floordiv"):
            value = dims.floordiv(value, _parse_factor(parser))
        else:
            return value
        if dims.size_of(value) > 10_000:
            parser.raise_error("this dim is too large an expression")


def _parse_factor(parser: AttrParser) -> Dim:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return number
    if parser.parse_optional_punctuation("?"):
        return dims.symbol(f"?{parser.parse_integer(allow_boolean=False, allow_negative=False)}")
    if parser.parse_optional_punctuation("("):
        value = parse_dim(parser)
        parser.parse_punctuation(")")
        return value
    if kind := parser.parse_optional_keyword_in(("min", "max", "broadcast")):
        args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_dim(parser))
        return dims.apply(kind, args) if args else parser.raise_error(f"{kind} needs an argument")
    if parser.parse_optional_keyword("select"):
        with parser.in_parens():
            relation = parse_relation(parser)
            parser.parse_punctuation(",")
            then = parse_dim(parser)
            parser.parse_punctuation(",")
            return dims.select(relation, then, parse_dim(parser))
    name = parser.parse_optional_identifier() or _parse_optional_text(parser)
    if not name or name[0] == "!" or (name[0] == "?" and not name[1:].isdecimal()):
        parser.raise_error("expected a dim")
    return dims.symbol(name)


def _parse_optional_text(parser: AttrParser) -> str | None:
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    data = parser.parse_optional_bytes_literal()
    return None if data is None else data.decode(errors="replace")


def format_relation(relation: Relation) -> str:
    """The IR spells `!=` as `<>`, because `!` starts a type."""
    left, op, right = relation
    return f"{format_dim(left)} {'<>' if op == '!=' else op} {format_dim(right)}"


def parse_relation(parser: AttrParser) -> Relation:
    left = parse_dim(parser)
    op: Literal["==", "!=", "<="]
    if parser.parse_optional_punctuation("<"):
        op = "!=" if parser.parse_optional_punctuation(">") else "<="
    else:
        parser.parse_punctuation("=", " in a comparison of dims")
        op = "=="
    if op != "!=":
        parser.parse_punctuation("=", " in a comparison of dims")
    return Relation(left, op, parse_dim(parser))


def format_literal(value: Any) -> str:
    """The text of an attribute's value. Different values have different texts."""
    if type(value) is int:  # as most are
        return str(value)
    match value:
        case None | bool():
            return str(value).lower()
        case float():
            mantissa, e, exponent = repr(value).partition("e")
            return f"{mantissa}{'.0' if e and '.' not in mantissa else ''}{e}{exponent}"
        case str():
            return dims.quote(value)
        case Expr():
            text = format_dim(value)
            return f"({text})" if text[0] == '"' else text
        case Relation():
            return f"if({format_relation(value)})"
        case Runtime():
            return f"runtime{format_literal(value.known) if value.known else ''}"
        case tuple():
            return f"[{', '.join(map(format_literal, value))}]"
        case _:
            return str(value)


def parse_literal(parser: AttrParser) -> Any:
    items = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parse_literal(parser)
    )
    if items is not None:
        return tuple(items)
    if (text := _parse_optional_text(parser)) is not None:
        return text
    if parser.parse_optional_keyword("if"):
        with parser.in_parens():
            return parse_relation(parser)
    if parser.parse_optional_keyword("runtime"):
        return Runtime(parse_known_entries(parser))
    start = parser.pos
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if word := parser.parse_optional_keyword_in(_WORDS if sign > 0 else ("inf",)):
        return _WORDS[word] if sign > 0 else -float("inf")
    if (number := parser.parse_optional_float(allow_negative=False)) is not None:
        return sign * number
    resume_from(parser, start)  # the sign belongs to a dim
    return parse_dim(parser)


def parse_known_entries(parser: AttrParser) -> tuple[Dim | None, ...]:
    entries = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE,
        lambda: None if parser.parse_optional_keyword("none") else parse_dim(parser),
    )
    return tuple(entries or ())
