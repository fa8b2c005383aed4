"""The error that a user's input can cause, and the words that say where.

A saved executable runs without xDSL, so importing this does not import that.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.ir import Attribute, Operation


class Error(Exception):
    """Base of every error that a user's input can cause."""

    __module__ = "xrelay"


def describe_location(location: Attribute) -> str | None:
    from xdsl.dialects.builtin import FileLineColLoc, NameLoc

    if isinstance(location, NameLoc):
        return f"node '{location.desc.data}'"
    if isinstance(location, FileLineColLoc):
        return f"{location.filename.data}:{location.line.data}:{location.column.data}"
    return None


def short_name(op: Operation) -> str:
    """Relay's name for the op: `nn.relu` for `relay.nn.relu`."""
    return op.name.removeprefix("relay.")


def describe(op: Operation) -> str:
    """The op and its place in the user's source, for a message."""
    place = describe_location(op.location)
    return f"{short_name(op)} at {place}" if place else short_name(op)


def error_at(op: Operation, cause: object) -> Error:
    return Error(f"{describe(op)}: {cause}")


def suggestion(given: object, valid: Iterable[str]) -> str:
    """The end of a message about a misspelt name, or nothing if no valid name is near."""
    from difflib import get_close_matches

    name = str(given)
    names = [each for each in valid if each != name]
    nearest = [each for each in names if each.rpartition(".")[2] == name.lower()]
    nearest = nearest or get_close_matches(name, names, n=1, cutoff=0.5)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


def source_error(file: str, line: int, column: int, source: str, cause: object) -> Error:
    """An error that shows the user's line, or a part of a long one, with a caret at the column."""
    start = max(column - 61, 0) if len(source) > 120 else 0
    excerpt = "".join(c if c.isprintable() else " " for c in source[start : start + 120]).rstrip()
    return Error(f"{file}:{line}:{column}: {cause}\n  {excerpt}\n  {' ' * (column - 1 - start)}^")
