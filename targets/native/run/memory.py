"""The alignment of workspaces and weights."""

import ctypes
from typing import Any, TypeVar

from xrelay.backend.hooks import aligned_bytes
from xrelay.dialects.dtypes import Array

Size = TypeVar("Size", bound=Any)

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20


def aligned_block(count: int) -> Array:
    """Large blocks lie on whole huge pages, which numpy asks the system to use for them."""
    if count < _HUGE_PAGE // 2:
        return aligned_bytes(count, CACHE_LINE)
    return aligned_bytes(count + _HUGE_PAGE, _HUGE_PAGE)[:count]


def address_of(array: Array) -> int:
    """Of a writable array with elements. It takes a fraction of the time of `array.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def padded(size: Size) -> Size:
    """An odd number of cache lines, so that blocks in a row do not compete for the same sets."""
    return (size + (CACHE_LINE - 1)) // (2 * CACHE_LINE) * (2 * CACHE_LINE) + CACHE_LINE
