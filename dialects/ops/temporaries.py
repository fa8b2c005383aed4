"""Memory for the results of numpy semantics, which a run of a program uses again and again.

The C library returns the memory of a freed array to the system, and the next array then spends
longer on page faults than on its arithmetic.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from xrelay.dialects.dtypes import Array

Result = TypeVar("Result")

_REUSED_BYTES = range(128 << 10, 4 << 20)
"""The C library keeps smaller blocks itself, and numpy asks for huge pages for larger ones."""
_MOST_SPARES = 12
_ALIGNMENT = 64

_spares: ContextVar[deque[memoryview] | None] = ContextVar("spares", default=None)


def reusing_memory(function: Callable[..., Result], *args: Any) -> Result:
    """Call the function. Until it returns, the arrays of `empty` leave their memory to others."""
    token = _spares.set(spares := deque(maxlen=_MOST_SPARES))
    try:
        return function(*args)
    finally:
        _spares.reset(token)
        spares.clear()


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`np.empty`, for numbers."""
    size = math.prod(shape) * dtype.itemsize
    if size not in _REUSED_BYTES or (spares := _spares.get()) is None:
        return np.empty(shape, dtype)
    memory = _take(spares, size)
    # This is the base of every view, so it dies with the last of them.
    flat = np.frombuffer(memory, dtype)
    weakref.finalize(flat, spares.append, memory).atexit = False
    return flat.reshape(shape)


def out_like(array: Array) -> Array | None:
    """The `out` of a ufunc whose result is like this array, or None to leave it to numpy."""
    is_reused = array.nbytes in _REUSED_BYTES and array.flags.c_contiguous
    return empty(array.shape, array.dtype) if is_reused else None


def _take(spares: deque[memoryview], size: int) -> memoryview:
    """The latest spare of this size, which is likeliest to be in a cache, or else a new block."""
    for _ in range(len(spares)):
        if len(memory := spares.pop()) == size:
            return memory
        spares.appendleft(memory)
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size].data
