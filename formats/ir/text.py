"""Parses and prints the IR."""

import re
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, ModuleOp, UnknownLoc, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, Region, TypeAttribute
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span

from xrelay.dialects.dialect import new_context
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.weights import INLINE_ELEMENTS, InlinePrinter, WeightsAttr, supply_weights
from xrelay.dialects.ir.xdsl_internals import resume_from
from xrelay.dialects.process import DEEPEST_NESTING, nesting_room
from xrelay.dialects.state import initial_values
from xrelay.formats.source_text import Source

FORMAT_VERSION = 1
_VERSION = re.compile(r"^// xrelay format version (\S+)", re.MULTILINE)
_UNKNOWN_OP = re.compile(r"Operation (.*) is not registered")
_TENSOR_TYPE = re.compile(r"!relay\.tensor<\[[\w ,+*()?-]*\], \w+>")
_COMMENT_OR_STRING = re.compile(r'//.*|"(?:[^"\\\n\v\f]|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+("?)')


def _check_strings(text: str, name: str) -> None:
    """xDSL's lexer takes exponential time on a string that does not end."""
    for found in _COMMENT_OR_STRING.finditer(text):
        if found[1] == "":
            span = Span(found.start(), found.end(), Input(text, name))
            raise ParseError(span, "this string has no closing quote, or a bad escape")


class _LocatingParser(Parser):
    """Gives each op without a location its line, and limits the nesting."""

    def __init__(self, context: Context, source: Source) -> None:
        super().__init__(context, source.text, source.filename)
        self._source, self._depth = source, 0
        self._types: dict[str, TypeAttribute | None] = {}

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = self._source.location(start)
        return op

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        self._depth += 1
        if self._depth > DEEPEST_NESTING + 3:  # the module, the function, and this attempt
            self.raise_error(f"bodies nest more than {DEEPEST_NESTING} deep")
        region = super().parse_optional_region(arguments)
        self._depth -= 1
        return region

    def parse_optional_type(self) -> TypeAttribute | None:
        """A module repeats a few tensor types, whose tokens would be most of the work."""
        found = _TENSOR_TYPE.match(self.lexer.input.content, self.pos)
        if found is None:
            return super().parse_optional_type()
        if found[0] in self._types:
            resume_from(self, found.end())
        else:
            self._types[found[0]] = super().parse_optional_type()
        return self._types[found[0]]

    def parse_optional_str_literal(self) -> str | None:
        """xDSL prints text beyond ASCII with escapes, but takes that for bytes when it reads it."""
        data = self.parse_optional_bytes_literal()
        return super().parse_optional_str_literal() if data is None else data.decode()


def parse_ir(
    text: str,
    name: str,
    context: Context | None = None,
    first_line: int = 1,
    implicit_module: bool = True,
    weights: Mapping[str, Array] | None = None,
) -> ModuleOp:
    """The module that the text spells, not yet verified. `weights` stands in for a weights file."""
    found = _VERSION.search(text)
    if found and found[1] != str(FORMAT_VERSION):
        raise Error(
            f"{name} has format version {found[1]}, but this xrelay reads version {FORMAT_VERSION}"
        )
    if not text.strip():
        raise Error(f"{name} is empty")
    parser, source = None, Source(text, name, first_line)
    try:
        _check_strings(text, name)
        with nesting_room():
            parser = _LocatingParser(context or new_context(), source)
            if weights is not None:
                supply_weights(parser, weights)
            return parser.parse_module(implicit_module)
    except ParseError as error:
        position, cause = error.span.start, error.msg
        if parser and (unknown := _UNKNOWN_OP.fullmatch(cause)):
            hint = suggestion(unknown[1], (op.name for op in parser.ctx.loaded_ops))
            position = max(text.rfind(unknown[1], 0, parser.pos), 0)
            cause = f"unknown op '{unknown[1]}'{hint}"
    except (
        DiagnosticException,
        ValueError,
        KeyError,
        TypeError,
        AssertionError,
        OverflowError,
    ) as error:
        # xDSL lets these out of some malformed attributes and ops.
        position, cause = parser.pos if parser else 0, str(error).partition("\n")[0] or "malformed"
    if cause.startswith("Unexpected character"):  # which xDSL quotes raw, and may be invisible
        cause = f"unexpected character {text[position]!r}"
    raise source.error(position, cause)


def stored_constants(module: ModuleOp) -> list[WeightsAttr]:
    """The constants that print as keys."""
    constants = [op.weights for op in module.walk() if isinstance(op, ConstantOp)]
    constants += [each for op in module.ops if type(op) is FuncOp for each in initial_values(op)]
    return [each for each in constants if each.is_stored]


class _ExactPrinter(Printer):
    """Prints builtin constants as their bytes. xDSL changes some floats, and unpacks them all."""

    def print_attribute(self, attribute: Attribute) -> None:
        if not isinstance(attribute, DenseIntOrFPElementsAttr) or _prints_well(attribute):
            return super().print_attribute(attribute)
        dense: Any = attribute
        for text in ('dense<"0x', dense.data.data.hex(), '"> : '):
            self.print_string(text)
        self.print_attribute(dense.type)


def _prints_well(dense: Any) -> bool:
    element = dense.get_element_type()
    is_integer = element.name in ("integer_type", "index")
    return len(dense) == 0 or element == i1 or (is_integer and len(dense) <= INLINE_ELEMENTS)


class _ExactInlinePrinter(_ExactPrinter, InlinePrinter):
    pass


def print_ir(module: ModuleOp, inline: bool = False, **options: Any) -> str:
    """`options` are those of xDSL's printer. `inline` prints large constants in full."""
    stream = StringIO()
    with nesting_room():
        kind = _ExactInlinePrinter if inline else _ExactPrinter
        kind(stream=stream, **options).print_op(module)
    return stream.getvalue() + "\n"
