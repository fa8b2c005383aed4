"""Constant data: never changed, compared bit for bit, and printed exactly."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from xdsl.ir import Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from xrelay.dialects.dtypes import FLOAT, INTEGER, Array, dtype_name, numpy_dtype
from xrelay.dialects.ir.dropped_weights import count_weights
from xrelay.dialects.ir.syntax import format_literal, parse_literal
from xrelay.dialects.ir.types import TensorType, format_shape_and_dtype, parse_shape_and_dtype
from xrelay.dialects.ir.weights_file import WeightsFile, digest, named_weights_file
from xrelay.dialects.ir.xdsl_internals import resume_from

INLINE_ELEMENTS = 64
"""A larger constant prints as a key, and its bytes go to the weights file."""

_PLAIN_NUMBERS = re.compile(r"\[[-+\d.e, ]*\]")

_printed: WeakValueDictionary[str, "WeightsAttr"] = WeakValueDictionary()
"""The live constants that have been printed as keys, so that their text parses in this process."""
_copies: WeakValueDictionary[tuple[object, ...], "WeightsAttr"] = WeakValueDictionary()
"""The latest copy of each of the callers' arrays, by where and how that lies in memory."""


class WeightsAttr(Data[Any]):
    """A read-only view of an array that nobody else holds. For a caller's array, use `copied`."""

    name = "relay.weights"

    def __init__(self, array: Array) -> None:
        view = array.astype(object) if array.dtype.kind in "UT" else array.view()
        view.flags.writeable = False
        object.__setattr__(self, "data", view)
        count_weights(self, view.nbytes if all(view.strides) else compact(view).nbytes)

    @cached_property
    def type(self) -> TensorType:
        return TensorType.of(self.data)

    @property
    def _is_splat(self) -> bool:
        return self.data.size > 1 and compact(self.data).size == 1

    @property
    def is_stored(self) -> bool:
        return self.data.size > INLINE_ELEMENTS and self.data.dtype != object and not self._is_splat

    @cached_property
    def key(self) -> str:
        """A digest of the bytes, which names them in a weights file."""
        return digest(raw_bytes(self.data))

    @cached_property
    def _fingerprint(self) -> int:
        sample = self.data.flat[:: self.data.size // 16 + 1]
        return hash((self.type, tuple(sample) if sample.dtype == object else sample.tobytes()))

    def __hash__(self) -> int:
        return self._fingerprint

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, WeightsAttr) or hash(self) != hash(other):
            return False
        if self.type != other.type or self.data.dtype == object:
            return self.type == other.type and np.array_equal(self.data, other.data)
        if self.data.size <= INLINE_ELEMENTS:
            return self.data.tobytes() == other.data.tobytes()
        a, b = np.broadcast_arrays(compact(self.data), compact(other.data))
        return np.array_equal(raw_bytes(a), raw_bytes(b))

    @classmethod
    def new(cls, params: Any) -> "WeightsAttr":
        return cls(params)

    def format_contents(self, inline: bool = False) -> str:
        """`inline` prints even a large constant in full."""
        if self.is_stored and not inline:
            _printed[self.key] = self
            return f'stored "{self.key}"'
        array = compact(self.data).reshape(()) if self._is_splat else self.data
        values = None if self.is_stored else _decimal(array)
        if values is None:
            return f'bytes "{raw_bytes(array).tobytes().hex()}"'
        return format_literal(values if array.ndim else values[0])

    def print_parameter(self, printer: Printer) -> None:
        contents = self.format_contents(isinstance(printer, InlinePrinter))
        printer.print_string(f"<{contents} : {format_shape_and_dtype(self.type)}>")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Array:
        with parser.in_angle_brackets():
            contents = parse_contents(parser)
            parser.parse_punctuation(":")
            return decode_contents(parser, contents, TensorType(*parse_shape_and_dtype(parser)))


class InlinePrinter(Printer):
    """Prints large constants in full, so that the text needs no weights file."""


def copied(array: Array) -> WeightsAttr:
    """What a caller's array holds now. All uses of a large, unchanged array share one copy."""
    if not array.dtype.isnative:
        return WeightsAttr(array.astype(array.dtype.newbyteorder()))
    if array.size <= INLINE_ELEMENTS and all(array.strides):
        return WeightsAttr(array.copy())
    if _is_immutable(array):
        return WeightsAttr(array)
    place = (array.ctypes.data, array.shape, array.strides, array.dtype)
    if (known := _copies.get(place)) is not None and known == WeightsAttr(array):
        return known
    stored = compact(array).copy(order="K")
    whole = stored if stored.shape == array.shape else np.broadcast_to(stored, array.shape)
    weights = _copies[place] = WeightsAttr(whole)
    return weights


def _is_immutable(memory: object) -> bool:
    """A read-only flag does not say so: the array may be a view, or a mapped file."""
    while isinstance(memory, np.ndarray | memoryview):
        memory = memory.base if isinstance(memory, np.ndarray) else memory.obj
    return isinstance(memory, bytes)


def compact(array: Array) -> Array:
    """The array without the repetitions of its broadcast axes."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def raw_bytes(array: Array) -> Array:
    """The array's bytes in row-major order; a view if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _decimal(array: Array) -> tuple[Any, ...] | None:
    """The elements as short Python values, unless these lose bits, as a NaN's payload does."""
    flat = array.reshape(-1)
    if array.dtype == object:
        return tuple(flat)
    if dtype_name(array.dtype) in FLOAT:
        with np.errstate(all="ignore"):
            values = tuple(float(str(x)) for x in flat)
    else:
        values = tuple(flat.tolist())
    return values if np.array(values, array.dtype).tobytes() == flat.tobytes() else None


def parse_contents(parser: AttrParser) -> Any:
    """Bytes as a uint8 array, or else a literal."""
    if numbers := _PLAIN_NUMBERS.match(parser.lexer.input.content, parser.pos):
        with suppress(ValueError):  # many times faster than token by token
            values = json.loads(numbers[0])
            resume_from(parser, numbers.end())
            return values
    if parser.parse_optional_keyword("bytes"):
        try:
            return np.frombuffer(bytes.fromhex(parser.parse_str_literal()), np.uint8)
        except ValueError:
            parser.raise_error("expected pairs of hexadecimal digits")
    if not parser.parse_optional_keyword("stored"):
        return parse_literal(parser)
    key = parser.parse_str_literal()
    if (stored := _weights_file(parser)) is not None:
        return raw_bytes(stored[key])
    if (live := _printed.get(key)) is None:
        parser.raise_error(
            "this constant's data is not in the text, which names no weights file; "
            "write the module with xrelay.save or xrelay-opt -o"
        )
    return raw_bytes(live.data)


def supply_weights(parser: AttrParser, weights: Mapping[str, Array]) -> None:
    """Let the parser find stored constants here, by key."""
    vars(parser)["weights_file"] = weights


def _weights_file(parser: AttrParser) -> WeightsFile | Mapping[str, Array] | None:
    cache = vars(parser)
    if "weights_file" not in cache:
        source = Path(parser.lexer.input.name)
        path = named_weights_file(parser.lexer.input.content, source)
        cache["weights_file"] = None if path is None else WeightsFile(path, source)
    return cache["weights_file"]


def decode_contents(parser: AttrParser, contents: Any, tensor: TensorType) -> Array:
    """The array that the text stands for. One value fills the shape, and takes no memory."""
    dtype = numpy_dtype(tensor.dtype)
    shape: Any = tensor.shape
    try:
        if isinstance(contents, np.ndarray):
            array = contents.view(dtype)
            if dtype.kind == "b" and contents.max(initial=0) > 1:
                raise ValueError("a bool is neither 0 nor 1")
            return np.broadcast_to(array[0], shape) if array.size == 1 else array.reshape(shape)
        values = np.array(contents, dtype=object)
        allowed = (int, float) if tensor.dtype in FLOAT else str if dtype.kind == "O" else int
        if not all(isinstance(value, allowed) for value in values.flat):
            raise ValueError("an element is of another type")
        with np.errstate(all="ignore"):
            array = np.array(contents, dtype)
        if tensor.dtype in INTEGER and array.tolist() != values.tolist():
            raise ValueError("an element is out of range")
        return array.reshape(shape) if array.ndim else np.broadcast_to(array, shape)
    except (ValueError, TypeError, OverflowError) as error:
        parser.raise_error(f"the data does not fit <{format_shape_and_dtype(tensor)}>: {error}")
