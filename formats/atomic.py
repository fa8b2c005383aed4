"""Reading and writing whole files, with failures as `Error`s and nothing half written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xrelay.dialects.errors import Error


@contextmanager
def atomic_path(path: Path | str) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block ends without an error."""
    try:
        if Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir():
            yield Path(path)  # a device or a pipe, which must not be replaced
            return
        target = Path(path).resolve()
        scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
        try:
            yield scratch
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


def write_file(path: Path | str, contents: str | bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def read_bytes(path: Path | str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None


def decode_text(data: bytes, name: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{name} is not UTF-8 text (byte {error.start})") from None


def read_text(path: Path | str) -> str:
    return decode_text(read_bytes(path), path)
