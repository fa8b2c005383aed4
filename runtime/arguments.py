"""Checks a caller's arguments against a function's parameters, and reads off the dims."""

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from xrelay.dialects import dims, functions
from xrelay.dialects.core import GuardOp
from xrelay.dialects.dtypes import numpy_dtype, scalar_array
from xrelay.dialects.errors import Error, describe_location, suggestion
from xrelay.dialects.rules import condition_dims, format_condition
from xrelay.dialects.types import TensorType, TupleType, describe_type


class Signature:
    """The parameters of a function, as a Python caller sees them."""

    def __init__(self, function: FuncOp) -> None:
        self.names = functions.input_names(function)
        self.types = functions.declared_types(function)

    def order(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The arguments in the order of the parameters."""
        names = self.names
        if len(args) > len(names):
            raise Error(f"got {len(args)} inputs, but the model takes {self._listing()}")
        for name in named:
            if name not in names:
                hint = suggestion(name, names)
                raise Error(f"there is no input '{name}' among {self._listing()}{hint}")
            if name in names[: len(args)]:
                raise Error(f"input '{name}' is given twice")
        if missing := [name for name in names[len(args) :] if name not in named]:
            raise Error(f"missing input {', '.join(map(repr, missing))}")
        return [*args, *(named[name] for name in names[len(args) :])]

    def _listing(self) -> str:
        return f"({', '.join(self.names)})"

    def bind(
        self, args: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, int]]:
        """The checked arguments, and the size of each symbol."""
        values = [
            _convert(name, expected, given)
            for name, expected, given in zip(self.names, self.types, self.order(args, named))
        ]
        sizes: dict[str, int] = {}
        for expected, value in zip(self.types, values):
            read_sizes(expected, value, sizes)
        for name, expected, value in zip(self.names, self.types, values):
            self._check_shape(name, expected, value, sizes)
        return values, sizes

    def _check_shape(
        self, name: str, expected: Attribute, value: Any, sizes: dict[str, int]
    ) -> None:
        if isinstance(expected, TupleType):
            for index, pair in enumerate(zip(expected.children, value)):
                self._check_shape(f"{name}.{index}", *pair, sizes)
        elif isinstance(expected, TensorType):
            self.check_dims(name, expected, value.shape, sizes)

    def check_dims(
        self, name: str, expected: TensorType, shape: Sequence[int], sizes: Mapping[str, int]
    ) -> None:
        pairs = zip(expected.shape, shape)
        wrong = [dim for dim, size in pairs if dims.substitute(dim, sizes) != size]
        if wrong or len(shape) != expected.rank:
            origins = (
                self.origins(dims.symbols_of(wrong), sizes) if len(shape) == expected.rank else ""
            )
            raise Error(
                f"input '{name}' must have shape {dims.format_shape(expected.shape)}, "
                f"got {list(shape)}{origins}"
            )

    def origins(self, symbols: frozenset[str], sizes: Mapping[str, int]) -> str:
        """The end of a message: the size of each symbol, and the input that it came from."""
        sources: dict[str | None, str] = {}
        for name, expected in zip(self.names, self.types):
            for axis, dim in enumerate(expected.shape if isinstance(expected, TensorType) else ()):
                sources.setdefault(dims.symbol_name(dim), f" (axis {axis} of input '{name}')")
        known = sorted(symbols & sizes.keys())
        parts = [f"{dims.symbol(s)} is {sizes[s]}{sources.get(s, '')}" for s in known]
        return f", where {' and '.join(parts)}" if parts else ""

    def broken_guard(self, guard: GuardOp, sizes: Mapping[str, int]) -> Error:
        place = describe_location(guard.location)
        origins = self.origins(dims.symbols_of(condition_dims(guard.condition)), sizes)
        return Error(
            f"{guard.user}{f' at {place}' if place else ''} needs that {guard.what}: "
            f"{format_condition(guard.condition)}{origins}"
        )


def _convert(name: str, expected: Attribute, given: Any) -> Any:
    if isinstance(expected, TupleType):
        if not isinstance(given, tuple | list) or len(given) != len(expected.children):
            raise Error(f"input '{name}' must be a tuple {describe_type(expected)}")
        pairs = enumerate(zip(expected.children, given))
        return tuple(_convert(f"{name}.{index}", *pair) for index, pair in pairs)
    if not isinstance(expected, TensorType):
        return given
    if not hasattr(given, "__array__"):
        try:
            return scalar_array(given, expected.dtype)
        except Error as error:
            raise Error(f"input '{name}': {error}") from None
    array, dtype = np.asarray(given), numpy_dtype(expected.dtype)
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "UT" if dtype.kind == "O" else array.dtype == dtype.newbyteorder():
        return array.astype(dtype)
    raise Error(f"input '{name}' must be {expected.dtype}, got {array.dtype.name}")


def read_sizes(expected: Attribute, value: Any, sizes: MutableMapping[str, int]) -> None:
    """Bind the symbols that the type shows and that have no size yet."""
    if isinstance(expected, TensorType):
        for dim, size in zip(expected.shape, value.shape):
            if (name := dims.symbol_name(dim)) is not None:
                sizes.setdefault(name, size)
    elif isinstance(expected, TupleType):
        for pair in zip(expected.children, value):
            read_sizes(*pair, sizes)


def hand_over(results: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """The results as the caller gets them: one value or a tuple, in memory that is theirs alone."""
    taken = [argument for argument in arguments if isinstance(argument, np.ndarray)]

    def own(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(own, value))
        if not isinstance(value, np.ndarray):
            return value
        private = value.flags.writeable and value.flags.c_contiguous
        if not private or any(np.may_share_memory(value, other) for other in taken):
            value = value.copy()
        taken.append(value)
        return value

    owned = tuple(map(own, results))
    return owned[0] if len(owned) == 1 else owned
