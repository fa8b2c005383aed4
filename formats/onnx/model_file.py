"""Reads a model's file.

Parsing a binary file whole would hold each weight three times: in the file's bytes, in the message
and in its array. So the large initializers are read straight into arrays, and protobuf parses the
rest. Most of the time goes on the arrays' page faults, so other threads read while the nodes are
converted.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

import onnx.parser
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats.access import accessing
from xrelay.formats.atomic import read_text
from xrelay.formats.onnx.memory import Blocks
from xrelay.runtime.crew import Crew

RawData: TypeAlias = dict[str, Callable[[], Array]]
"""By an initializer's name, a function that waits until its bytes are read, and returns them."""

_LARGE, _WORTH_A_THREAD, _PIECE = 4096, 256 << 10, 8 << 20
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


@contextmanager
def read_model(path: Path) -> Iterator[tuple[ModelProto, RawData]]:
    """The file is open, and is being read, until the `with` ends."""
    if path.suffix.lower() == ".onnxtxt":
        yield _parse_text(path), {}
        return
    with ExitStack() as stack:
        with _reporting(path):
            file = stack.enter_context(path.open("rb"))
            found = _Splitter(path, file, stack.enter_context(Crew())).split()
        yield found


def _parse_text(path: Path) -> ModelProto:
    try:
        return onnx.parser.parse_model(read_text(path))
    except (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        (cause,) = error.args if len(error.args) == 1 else (error,)
        text = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        raise Error(f"{path} is not valid ONNX text: {' '.join(text.split())[:300]}") from None


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        with accessing(path, "read"):
            yield
    except (DecodeError, ValueError):
        raise Error(f"{path} is truncated, or is not an ONNX model") from None


def _fill(array: Array, file: BinaryIO) -> None:
    if file.readinto(array.data) != array.size:  # type: ignore[attr-defined]
        raise DecodeError


class _Splitter:
    """Splits a binary file into a message and the bytes of its large initializers."""

    def __init__(self, path: Path, file: BinaryIO, crew: Crew) -> None:
        self._path, self._file, self._crew = path, file, crew
        self._size, self._blocks = os.fstat(file.fileno()).st_size, Blocks()

    def split(self) -> tuple[ModelProto, RawData]:
        model, weights = ModelProto(), {}
        rest, graph_rest = bytearray(), bytearray()
        for graph_end in self._large_fields(self._size, ModelProto.GRAPH_FIELD_NUMBER, rest):
            for end in self._large_fields(
                graph_end, GraphProto.INITIALIZER_FIELD_NUMBER, graph_rest
            ):
                tensor, header, raw = model.graph.initializer.add(), bytearray(), None
                for raw_end in self._large_fields(end, TensorProto.RAW_DATA_FIELD_NUMBER, header):
                    raw = self._start_reading(raw_end)
                tensor.ParseFromString(bytes(header))
                if raw is not None:
                    weights[tensor.name] = raw
            model.graph.MergeFromString(bytes(graph_rest))
            graph_rest.clear()
        model.MergeFromString(bytes(rest))
        return model, weights

    def _start_reading(self, end: int) -> Callable[[], Array]:
        """Moves on to `end`. The result gives the bytes up to there."""
        start = self._file.tell()
        array = self._blocks.take(end - start, self._size - start)
        if array.size < _WORTH_A_THREAD:
            _fill(array, self._file)
            return lambda: array
        pieces = [
            partial(self._read_apart, array[offset : offset + _PIECE], start + offset)
            for offset in range(0, array.size, _PIECE)
        ]
        for piece in pieces:
            self._crew.start(piece)
        self._file.seek(end)

        def wait() -> Array:
            for piece in pieces:
                self._crew.result(piece)
            return array

        return wait

    def _read_apart(self, array: Array, start: int) -> None:
        with _reporting(self._path), self._path.open("rb") as file:
            if not os.path.sameopenfile(file.fileno(), self._file.fileno()):
                raise Error(f"{self._path} was replaced while it was being read")
            file.seek(start)
            _fill(array, file)

    def _large_fields(self, end: int, number: int, rest: bytearray) -> Iterator[int]:
        """Walk a message. Stop at the contents of each large field of this number, which the caller
        reads up to the offset that is yielded. The other fields are copied to `rest`."""
        file, stop = self._file, self._file.tell()  # `tell` is a system call, so we count
        while stop < end:
            head = bytearray()
            field, kind = divmod(self._varint(head), 8)
            if kind in _FIXED_WIDTHS:
                length = _FIXED_WIDTHS[kind]
            elif kind in (_VARINT, _DELIMITED):
                length = self._varint(head) * (kind == _DELIMITED)
            else:
                raise DecodeError
            if (stop := stop + len(head) + length) > end:
                raise DecodeError
            if field == number and length >= _LARGE:
                yield stop
            else:
                rest += head + file.read(length)

    def _varint(self, copy: bytearray) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := self._file.read(1)):
                break
            copy += byte
            value |= (byte[0] & 127) << shift
            if byte[0] < 128:
                return value
        raise DecodeError
