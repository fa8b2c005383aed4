"""Sums in numpy whose rounding error does not grow with their length."""

import math

import numpy as np

from xrelay.dialects.dtypes import Array, widen
from xrelay.dialects.ops import temporaries

LONGEST_RUN = 256
"""At the very worst, a float32 sum of so many terms loses 1.5e-5 of the sum of their magnitudes."""
_SMALL = 1024
"""An operand of fewer elements is not worth the search for memory."""
_LONGEST_FOR_BLAS = 8192
"""BLAS cuts a product into runs itself, but adds up their totals in float32."""


def summable(array: Array, terms: int) -> Array:
    """The array in a dtype in which so many terms can be added one after another."""
    array = widen(array)
    return array.astype(np.float64) if array.dtype == np.float32 and terms > LONGEST_RUN else array


def multipliable(array: Array) -> Array:
    """The array in a dtype in which a running product neither drifts nor leaves the range early."""
    array = widen(array)
    return array.astype(np.float64) if array.dtype == np.float32 else array


def total(array: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """numpy sums in pairs only along an axis that is contiguous."""
    array = widen(array)
    in_pairs = len(axes) == 1 and array.strides[axes[0]] == array.itemsize
    is_short = math.prod(array.shape[axis] for axis in axes) <= LONGEST_RUN
    if array.dtype != np.float32 or in_pairs or is_short:
        return array.sum(axes, keepdims=keepdims)
    return array.sum(axes, np.float64, keepdims=keepdims).astype(np.float32)


def matmul(a: Array, b: Array) -> Array:
    depth = a.shape[-1]
    if a.dtype != np.float32 or depth <= _LONGEST_FOR_BLAS:
        return a @ b if a.size < _SMALL else np.matmul(a, b, out=_room_for_product(a, b))
    runs = (slice(start, start + LONGEST_RUN) for start in range(0, depth, LONGEST_RUN))
    parts = (a[..., run] @ (b[..., run, :] if b.ndim > 1 else b[run]) for run in runs)
    return np.asarray(sum(parts, np.float64(0)), np.float32)


def _room_for_product(a: Array, b: Array) -> Array | None:
    if a.ndim < 2 or b.ndim < 2 or a.shape[:-2] != b.shape[:-2] or a.dtype != b.dtype:
        return None
    return temporaries.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
