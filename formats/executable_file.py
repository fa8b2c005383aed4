"""The .xrx file: JSON in which bytes and arrays of bytes are values too.

A header is followed by the body: each buffer, aligned, and then the JSON, where a buffer is
`{"@": [is_array, offset, size]}`. Numbers are little-endian and checksums are XXH3. That of the
body is taken over those of its pieces, so that threads can read and check one piece each.
"""

import json
import os
import struct
from typing import Any

from xxhash import xxh3_64_digest, xxh3_128_digest

from xrelay.backend.hooks import BUFFER_ALIGNMENT, aligned_bytes
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats.access import accessing

VERSION = 1
_MAGIC = b"\x89XRX\r\n\x1a\n"
_FIELDS = struct.Struct("<8sQQQ8s")
"""The magic, the version, where the JSON starts and ends in the body, and the body's checksum.
Their own checksum follows. Every version keeps this much."""
_HEADER_BYTES = _FIELDS.size + 8
_PAGE = 4096
_PIECE = 2**21
"""A huge page, which is checked while the read has left it in the cache."""
_MOST_READERS = 4

PathLike = str | os.PathLike[str]


def write_contents(path: PathLike, contents: Any) -> None:
    """Whole or not at all. Equal buffers are stored once."""
    from xrelay.formats.atomic import atomic_path

    body: list[memoryview] = []
    offsets: dict[bytes, int] = {}
    end = 0

    def place(buffer: bytes | Array) -> Any:
        nonlocal end
        data = memoryview(buffer)  # type: ignore[arg-type]
        if (key := xxh3_128_digest(data)) not in offsets:
            padding = -end % (_PAGE if len(data) >= 16 * _PAGE else BUFFER_ALIGNMENT)
            body.extend((memoryview(bytes(padding)), data))
            offsets[key], end = end + padding, end + padding + len(data)
        return {"@": [not isinstance(buffer, bytes), offsets[key], len(data)]}

    text = json.dumps(contents, default=place, separators=(",", ":")).encode()
    body.append(memoryview(text))
    fields = _FIELDS.pack(_MAGIC, VERSION, end, end + len(text), _checksum(body))
    with atomic_path(os.fspath(path)) as scratch, scratch.open("wb") as file:
        file.writelines([fields, xxh3_64_digest(fields), *body])


def _checksum(body: list[memoryview]) -> bytes:
    digests, piece = [], bytearray()
    for data in body:
        while data:
            room = _PIECE - len(piece)
            piece += data[:room]
            data = data[room:]
            if len(piece) == _PIECE:
                digests.append(xxh3_64_digest(piece))
                piece.clear()
    return xxh3_64_digest(b"".join([*digests, xxh3_64_digest(piece)] if piece else digests))


def read_contents(path: PathLike) -> Any:
    """The arrays are read-only parts of one block of memory, which is not a map of the file."""
    try:
        with accessing(path, "read"), open(path, "rb", buffering=0) as file:
            start, end, checksum = _read_header(path, file.fileno())
            body = aligned_bytes(end, _PIECE if end > _PIECE else _PAGE)
            if _read_body(file.fileno(), body) != checksum:
                raise Error(f"{path} is damaged: its checksum does not match")
    except MemoryError:
        raise Error(f"cannot read {path}: not enough memory") from None
    body.flags.writeable = False

    def resolve(entries: dict[str, Any]) -> Any:
        if len(entries) != 1 or not isinstance(entries.get("@"), list):
            return entries
        is_array, offset, size = entries["@"]
        data = body[offset : offset + size]
        return data if is_array else data.tobytes()

    return json.loads(body[start:].tobytes(), object_hook=resolve)


def _read_header(path: PathLike, file: int) -> tuple[int, int, bytes]:
    header, size = os.pread(file, _HEADER_BYTES, 0), os.fstat(file).st_size
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise Error(f"{path} is not a saved executable, or is damaged: it does not start like one")
    if len(header) < _HEADER_BYTES:
        raise Error(f"{path} is truncated: it has only {size} bytes")
    if xxh3_64_digest(header[: _FIELDS.size]) != header[_FIELDS.size :]:
        raise Error(f"{path} is damaged: the checksum of its header does not match")
    _, version, start, end, checksum = _FIELDS.unpack_from(header)
    if version != VERSION:
        raise Error(f"{path} has format version {version}, but this xrelay reads version {VERSION}")
    if size != (expected := _HEADER_BYTES + end):
        state = "truncated" if size < expected else "damaged"
        raise Error(f"{path} is {state}: it has {size} bytes, and should have {expected}")
    return start, end, checksum


def _read_body(file: int, body: Array) -> bytes:
    """Fill `body`, and give its checksum."""
    starts = range(0, len(body), _PIECE)
    digests, pending, failures = dict.fromkeys(starts, b""), iter(starts), []

    def read() -> None:
        try:
            for start in pending:
                piece = rest = body[start : start + _PIECE].data
                offset = _HEADER_BYTES + start
                while rest and (count := os.preadv(file, [rest], offset)):
                    rest, offset = rest[count:], offset + count
                digests[start] = b"" if rest else xxh3_64_digest(piece)
        except OSError as error:
            failures.append(error)

    helpers = []
    if len(starts) > 2:
        from threading import Thread

        helpers = [Thread(target=read) for _ in range(min(os.cpu_count() or 1, _MOST_READERS) - 1)]
    for helper in helpers:
        helper.start()
    read()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return xxh3_64_digest(b"".join(digests.values()))
