"""Says why a path cannot be read or written. A saved executable imports this, so it is light."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from xrelay.dialects.errors import Error


@contextmanager
def accessing(path: str | os.PathLike[str], verb: str) -> Iterator[None]:
    """Where the system refuses the path, or fails within the block, raise "cannot VERB PATH"."""
    try:
        is_valid = b"\0" not in os.fsencode(path)
    except UnicodeEncodeError:
        is_valid = False
    if not is_valid:
        raise Error(f"cannot {verb} {os.fspath(path)!r}: it has a character that no path may have")
    try:
        yield
    except OSError as error:
        raise Error(f"cannot {verb} {path}: {error.strerror or error}") from None
