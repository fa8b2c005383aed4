"""Element types. A dtype is its numpy name, such as `"float32"`."""

import re
import reprlib
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xrelay.dialects.errors import Error, suggestion

Array: TypeAlias = NDArray[Any]

SIGNED = frozenset(f"int{bits}" for bits in (2, 4, 8, 16, 32, 64))
UNSIGNED = frozenset(f"u{name}" for name in SIGNED)
INTEGER = SIGNED | UNSIGNED
FLOAT = frozenset(
    (
        *("float16", "bfloat16", "float32", "float64"),
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
        *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
    )
)
BOOL = frozenset(("bool",))
NUMBER = INTEGER | FLOAT
ANY = NUMBER | BOOL | {"string"}

SPELLINGS = {
    name: name.replace("float", "f").replace("uint", "u").replace("int", "i") for name in ANY
}
"""How the IR writes each dtype: `f32`, `bf16`, `i64`, `u8`, `bool`."""


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in ANY:
        raise Error(f"unknown dtype '{name}'{suggestion(name, sorted(ANY))}")
    if name == "string":
        return np.dtype(object)
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


@cache
def dtype_name(dtype: DTypeLike) -> str:
    """Our name for a numpy dtype, or for one of our own names."""
    resolved = numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    name = "string" if resolved.kind in "OUT" else resolved.name
    if name not in ANY:
        raise Error(f"tensors of {name} are not supported")
    return name


@cache
def bit_width(name: str) -> int:
    """The bits that an element needs. In an array, one narrower than a byte takes a whole byte."""
    stated = re.search(r"\d+", name)
    return int(stated[0]) if stated else 8 * numpy_dtype(name).itemsize


def describe_dtypes(dtypes: frozenset[str]) -> str:
    families = {FLOAT: "a float", INTEGER: "an integer", NUMBER: "a number"}
    return families.get(dtypes) or (
        " or ".join(sorted(dtypes)) if len(dtypes) < 5 else "of another dtype"
    )


def holds_integers(array: Array) -> bool:
    kind = array.dtype.kind  # much cheaper than the name, which only ml_dtypes need
    return kind in "iu" or (kind != "f" and dtype_name(array.dtype) in INTEGER)


def widen(array: Array) -> Array:
    """A float array narrower than 32 bits as float32, so that sums and BLAS work on it."""
    narrow = array.dtype.itemsize < 4 and dtype_name(array.dtype) in FLOAT
    return array.astype(np.float32) if narrow else array


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and the greatest value of the dtype: the identities of max and min."""
    name = dtype_name(dtype)
    if name in FLOAT:
        return -np.inf, np.inf
    if name in BOOL:
        return False, True
    import ml_dtypes

    info = ml_dtypes.iinfo(dtype)
    return info.min, info.max


def largest_finite(name: str) -> float:
    """The largest number below infinity that a float dtype holds."""
    import ml_dtypes

    return float(ml_dtypes.finfo(numpy_dtype(name)).max)


def zero_of(name: str) -> Array:
    """The scalar that pads a tensor of this dtype: 0, False or the empty string."""
    return np.array("" if name == "string" else 0, numpy_dtype(name))


def scalar_array(value: Any, dtype: str) -> Array:
    """Python numbers, or nested lists of them, as an array. Only a float dtype may round them."""
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(numpy_dtype(dtype))
        kinds = "OUT" if dtype == "string" else "biuf"
        if given.size == 0 or (
            given.dtype.kind in kinds and (dtype in FLOAT or np.array_equal(array, given))
        ):
            return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise Error(f"{reprlib.repr(value)} is not a valid {dtype}")
