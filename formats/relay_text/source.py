"""A text file, and messages that point into it."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from xdsl.dialects.builtin import FileLineColLoc

from xrelay.dialects.errors import Error, source_error
from xrelay.dialects.locations import line_location
from xrelay.dialects.process import DEEPEST_NESTING

_LINE_END = re.compile(r"\r\n?|\n")


class SourceError(Error):
    """A fault at an offset of the text. `Source.explain` makes it the error that the user sees."""

    def __init__(self, at: int, message: object) -> None:
        super().__init__(str(message))
        self.at = at


@contextmanager
def blame(at: int) -> Iterator[None]:
    """Give an offset to the errors that have none."""
    try:
        yield
    except SourceError:
        raise
    except Error as error:
        raise SourceError(at, error) from None


def check_nesting(depth: int, at: int, what: str) -> None:
    if depth > DEEPEST_NESTING:
        raise SourceError(at, f"{what} nest more than {DEEPEST_NESTING} deep")


class Source:
    def __init__(self, text: str, filename: str) -> None:
        self.text, self.filename = text, filename

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_END.finditer(self.text))]

    def position(self, at: int) -> tuple[int, int]:
        """The line and the column of an offset, counted from 1."""
        line = bisect_right(self._line_starts, at)
        return line, at - self._line_starts[line - 1] + 1

    def location(self, at: int) -> FileLineColLoc:
        return line_location(self.filename, *self.position(at))

    def explain(self, error: SourceError) -> Error:
        line, column = self.position(error.at)
        text = _LINE_END.split(self.text[error.at - column + 1 :], 1)[0]
        # The builder's messages name the place too.
        cause = str(error).replace(f" at {self.filename}:{line}:{column}:", ":")
        return source_error(self.filename, line, column, text, cause)
