"""The values that the text writes or points to: literals, metadata, and the caller's `params`."""

import math
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from xrelay.dialects.dtypes import FLOAT, Array, dtype_name, scalar_array
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.types import TensorType, describe_type
from xrelay.formats.relay_text.declarations import DTYPES
from xrelay.formats.relay_text.faults import SourceError, check_nesting
from xrelay.formats.relay_text.lexical import CleanText
from xrelay.formats.relay_text.metadata import Metadata
from xrelay.formats.relay_text.parser import split_number
from xrelay.formats.relay_text.tree import Constant, Literal, Meta, Variable

_KINDS = {"f": "float", "i": "int", "u": "uint"}
_LISTED = 10


class Constants:
    def __init__(self, code: CleanText, metadata: Metadata, params: Mapping[str, Any]) -> None:
        self._code, self._metadata, self._params = code, metadata, params
        self._used: set[str] = set()
        self._unbound: list[str] = []
        self._arrays: dict[str, Array] = {}
        self._missing: dict[str, Meta] = {}

    def literal(self, node: Literal) -> Constant:
        if node.text in ("True", "False"):
            return Constant(node.at, np.array(node.text == "True"))
        value, suffix = split_number(node.text, node.at)
        dtype = self._literal_dtype(node, value, suffix)
        try:
            array = scalar_array(value, dtype)
            if dtype in FLOAT and math.isinf(array) and "inf" not in node.text:
                raise Error(f"{node.text} is too large for {dtype}")
        except Error as error:
            raise SourceError(node.at, error) from None
        return Constant(node.at, array, widens=self._code.is_old and not suffix)

    def _literal_dtype(self, node: Literal, value: float, suffix: str) -> str:
        if suffix:
            return _KINDS[suffix[0]] + (suffix[1:] or "32")
        # Before TVM had a suffix for 64 bits, only the comment told.
        stated = self._code.type_comments.get(node.at + len(node.text))
        if stated in ("int64", "float64"):
            return stated
        if isinstance(value, int):
            return "int32" if -(2**31) <= value < 2**31 else "int64"
        if not self._code.is_old:
            raise SourceError(node.at, f"a float needs a suffix: write {node.text}f")
        return "float64"

    def tensor(self, reference: Meta) -> Constant:
        """A constant of the metadata or of `params`. `finish` reports those that are in neither."""
        key = str(reference)
        if reference.key != "relay.Constant":
            raise SourceError(reference.at, f"{key} is not a tensor constant")
        if key not in self._arrays:
            if key in self._params:
                self._arrays[key] = self._supplied(reference)
            elif self._metadata.has(reference):
                self._arrays[key] = self._metadata[reference]
                if not isinstance(self._arrays[key], np.ndarray):
                    raise SourceError(reference.at, f"the metadata of {key} is not a tensor")
            else:
                self._missing.setdefault(key, reference)
        return Constant(reference.at, self._arrays.get(key))

    def _stated_type(self, reference: Meta) -> TensorType | None:
        """The type in the comment that TVM printed after a constant."""
        shape, _, dtype = self._code.type_comments.get(reference.end, "").rpartition(" ")
        if (dtype := DTYPES.get(dtype.rstrip("]"))) is None:
            return None
        return TensorType(map(int, re.findall(r"\b\d{1,19}", shape)), dtype)

    def _supplied(self, reference: Meta) -> Array:
        stated = self._stated_type(reference)
        array = self._take(str(reference), reference.at, stated and stated.dtype)
        if stated is not None and (found := TensorType.of(array)) != stated:
            message = f"is {describe_type(stated)}, but params gives {describe_type(found)}"
            raise SourceError(reference.at, f"{reference} {message}")
        return array

    def parameter(self, variable: Variable) -> Constant | None:
        """The value that `params` gives to a parameter of @main."""
        name = variable.name
        # TVM prints a "v" in front of a name that does not start with a letter.
        spellings = [name, name[1:]] if name[0] == "v" and not name[1:2].isalpha() else [name]
        key = next((each for each in spellings if each in self._params), None)
        if key is None:
            self._unbound.append(name)
            return None
        dtype = getattr(variable.declared, "dtype", None)
        return Constant(variable.at, self._take(key, variable.at, dtype))

    def _take(self, key: str, at: int, dtype: str | None) -> Array:
        self._used.add(key)
        given = self._params[key]
        try:
            if dtype and not hasattr(given, "__array__"):
                return scalar_array(given, dtype)
            array = np.asarray(given)
            if dtype_name(array.dtype) not in DTYPES:
                raise Error("it is not an array of numbers")
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        except (Error, ValueError) as error:
            raise SourceError(at, f"params[{key!r}]: {error}") from None

    def attribute(self, value: Any, at: int, depth: int = 0) -> Any:
        """An attribute's value, with its meta references looked up."""
        check_nesting(depth, at, "lists")
        if isinstance(value, list):
            return tuple(self.attribute(item, at, depth + 1) for item in value)
        return self._metadata[value] if isinstance(value, Meta) else value

    def finish(self) -> None:
        """Report missing constants, and names in `params` that look like mistakes."""
        if self._missing:
            self._report_missing()
        for name in map(str, (key for key in self._params if key not in self._used)):
            # TVM's own files hold weights that the program no longer reads.
            if not self._used or get_close_matches(name, self._unbound[:100], cutoff=0.8):
                hint = suggestion(name, self._unbound)
                raise Error(f"params has '{name}', which is not a parameter of @main{hint}")

    def _report_missing(self) -> None:
        def entry(reference: Meta) -> str:
            stated = self._stated_type(reference)
            return f"{reference} ({describe_type(stated)})" if stated else str(reference)

        missing = sorted(self._missing.values(), key=lambda reference: reference.index)
        listing = ", ".join(map(entry, missing[:_LISTED]))
        if others := missing[_LISTED:]:
            listing += f", and the numbers {_ranges([each.index for each in others])}"
        raise SourceError(
            next(iter(self._missing.values())).at,
            f"the text has no data for {listing}. Dump it with show_meta_data=True, or supply the "
            f"constants through params, as in params={{{str(missing[0])!r}: array}}",
        )


def _ranges(numbers: list[int]) -> str:
    """Ascending numbers as `1 to 4, 7`."""
    members = set(numbers)
    starts, ends = ([n for n in numbers if n + step not in members] for step in (-1, 1))
    return ", ".join(f"{a} to {b}" if a < b else str(a) for a, b in zip(starts, ends))
