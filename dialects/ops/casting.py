"""The conversion of arrays between dtypes, where numpy's own does not do."""

from typing import Literal

import numpy as np

from xrelay.dialects.dtypes import FLOAT, Array, dtype_name, largest_finite, numpy_dtype

Rounding = Literal["nearest", "up", "down"]
POWERS_OF_TWO = "float8_e8m0fnu"


def convert(
    data: Array, dtype: str, saturate: bool = False, rounding: Rounding = "nearest"
) -> Array:
    """`saturate` gives the largest finite float for one out of range. `rounding` is for e8m0."""
    target = numpy_dtype(dtype)
    if data.dtype == object or dtype == "string":
        return _convert_text(data, dtype)
    if dtype == POWERS_OF_TWO:
        return _power_of_two(data, saturate, rounding)
    if saturate and dtype in FLOAT:
        largest = largest_finite(dtype)
        data = data.astype(np.float64).clip(-largest, largest)
    elif not np.can_cast(data.dtype, target, "unsafe"):
        data = data.astype(np.float32)  # ml_dtypes has no casts between some of its own types
    return np.asarray(data).astype(target, copy=False)


def _power_of_two(data: Array, saturate: bool, rounding: Rounding) -> Array:
    """The type is a bare exponent from -127 to 127, with 128 for NaN. It has no zero."""
    size = np.abs(data.astype(np.float64))
    fraction, exponent = np.frexp(size.clip(2.0**-127, 2.0**127) if saturate else size)
    carry = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[rounding]
    biased = exponent + carry + 126
    fits = np.isfinite(fraction) & (saturate | (size >= 2.0**-127)) & (biased < 255)
    return np.where(fits, biased, 255).astype(np.uint8).view(numpy_dtype(POWERS_OF_TWO))


def _convert_text(data: Array, dtype: str) -> Array:
    if dtype != "string":
        read = float if dtype in FLOAT else _read_integer
        numbers = np.array([read(text) for text in data.flat])
        return numbers.reshape(data.shape).astype(numpy_dtype(dtype))
    source = dtype_name(data.dtype)
    write = (
        _write_float if source in FLOAT else str if source == "string" else lambda x: str(int(x))
    )
    return np.array([write(x) for x in data.flat], object).reshape(data.shape)


def _read_integer(text: str) -> int:
    return int(text) if text.strip().lstrip("+-").isdigit() else int(float(text))


def _write_float(number: float) -> str:
    text = f"{float(number):.8g}"
    return "NaN" if text == "nan" else text.replace("inf", "INF")
