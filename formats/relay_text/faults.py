"""Faults at an offset of the text."""

from collections.abc import Iterator
from contextlib import contextmanager

from xrelay.dialects.errors import Error
from xrelay.dialects.process import DEEPEST_NESTING


class SourceError(Error):
    """The reader turns it into an error that shows the user's line."""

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
