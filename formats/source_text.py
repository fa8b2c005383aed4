"""A user's text, and the locations and messages that point into it."""

import re
from bisect import bisect_right
from functools import cached_property

from xdsl.dialects.builtin import FileLineColLoc

from xrelay.dialects.errors import Error, source_error
from xrelay.dialects.locations import line_location

_LINE_END = re.compile(r"\r\n?|\n")


class Source:
    """`at` is an offset in the text. The text may be a part of its file, from `first_line` on."""

    def __init__(self, text: str, filename: str, first_line: int = 1) -> None:
        self.text, self.filename, self._first_line = text, filename, first_line

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_END.finditer(self.text))]

    def _position(self, at: int) -> tuple[int, int]:
        index = bisect_right(self._line_starts, at) - 1
        return index + self._first_line, at - self._line_starts[index] + 1

    def location(self, at: int) -> FileLineColLoc:
        return line_location(self.filename, *self._position(at))

    def error(self, at: int, cause: object) -> Error:
        """It shows the line. A cause from the builder names the place too, which is left out."""
        line, column = self._position(at)
        text = _LINE_END.split(self.text[at - column + 1 :], 1)[0]
        cause = str(cause).replace(f" at {self.filename}:{line}:{column}:", ":")
        return source_error(self.filename, line, column, text, cause)
