"""Writes a set of files into a directory: all or none, and over no file but its own."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import xxhash

from xrelay.dialects.errors import Error
from xrelay.formats.access import accessing
from xrelay.formats.atomic import atomic_path

Pieces: TypeAlias = Iterable[bytes | memoryview]

MANIFEST = ".xrelay-files"
"""The digest of each file as it was written."""


def write_directory(directory: Path, files: Mapping[str, Pieces]) -> None:
    """A file is replaced only if an earlier call wrote it, and it has not changed since."""
    with accessing(directory, "write"):
        digests = _written(directory)
        for name in files:
            path = directory / name
            if os.path.lexists(path) and not (
                path.is_file() and digests.get(name) == _digest(path)
            ):
                raise _not_ours(path)
        with _made(directory), ExitStack() as replacing:  # each takes its place at the end
            manifest = replacing.enter_context(atomic_path(directory / MANIFEST))
            for name, pieces in files.items():
                scratch = replacing.enter_context(atomic_path(directory / name))
                with scratch.open("wb") as file:
                    file.writelines(pieces)
                digests[name] = _digest(scratch)
            manifest.write_text(json.dumps(digests, indent=2) + "\n")


def _not_ours(path: Path) -> Error:
    return Error(
        f"cannot write {path}: it is not as an earlier export left it; "
        "move it away, or choose another directory"
    )


def _written(directory: Path) -> dict[str, str]:
    try:
        return dict(json.loads((directory / MANIFEST).read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise _not_ours(directory / MANIFEST) from None


def _digest(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def _made(directory: Path) -> Iterator[None]:
    """The directories that it has to make go again if the block fails."""
    missing = [each for each in (directory, *directory.parents) if not each.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in missing:
            with suppress(OSError):
                each.rmdir()
        raise
