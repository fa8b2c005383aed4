"""Reading and writing whole files, with failures as `Error`s and nothing half written."""

import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from xrelay.dialects.errors import Error
from xrelay.formats.access import accessing

_inputs: ContextVar[list[Path | str] | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting(inputs: Iterable[str]) -> Iterator[None]:
    """Within the block, these files are refused as outputs, under any name."""
    token = _inputs.set(list(inputs))
    try:
        yield
    finally:
        _inputs.reset(token)


def protect(path: Path) -> None:
    """Add a file that an input refers to, if this is within `protecting`."""
    if (inputs := _inputs.get()) is not None:
        inputs.append(path)


def require_not_input(path: Path | str) -> None:
    for each in _inputs.get() or ():
        if os.path.isfile(path) and os.path.isfile(each) and os.path.samefile(path, each):
            raise Error(f"cannot write {path}: that would destroy the input {each}")


def real_path(path: Path | str) -> Path:
    """Where the symbolic links lead."""
    return Path(os.path.realpath(path))


def is_stream(path: Path | str) -> bool:
    """Whether it is a device or a pipe, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def atomic_path(path: Path | str, like: Path | None = None) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block ends without an error.

    It gets the mode and the owner of the file `like`, by default the one that it replaces. If
    there is none, the umask decides.
    """
    require_not_input(path)
    with accessing(path, "write"):
        if is_stream(path):
            yield Path(path)
            return
        target = real_path(path)
        with scratch_file(target, like or target) as scratch:
            status = scratch.stat()
            with suppress(FileNotFoundError):
                status = (like or target).stat()
            yield scratch
            _set_access(scratch, status)
            os.replace(scratch, target)


@contextmanager
def scratch_file(beside: Path, like: Path) -> Iterator[Path]:
    """A new file for the block. It is private if `like` exists, as that may be."""
    scratch = beside.parent / f".{os.urandom(6).hex()}{beside.suffix}"
    scratch.touch(0o600 if like.exists() else 0o666, exist_ok=False)
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def _set_access(path: Path, status: os.stat_result) -> None:
    """As far as the user's rights and the file system allow."""
    for owner in (status.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, owner, status.st_gid)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(status.st_mode))


def write_file(path: Path | str, contents: str | bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def read_bytes(path: Path | str) -> bytes:
    with accessing(path, "read"):
        return Path(path).read_bytes()


def decode_text(data: bytes, name: object) -> str:
    """Lines may end in any system's way."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise Error(f"{name} is not UTF-8 text (byte {error.start})") from None


def read_text(path: Path | str) -> str:
    return decode_text(read_bytes(path), path)
