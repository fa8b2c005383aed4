"""Memory for the results of numpy semantics, which a run of a program uses again and again.

The C library returns the memory of a freed array to the system, and the next array then spends
longer on page faults than on its arithmetic.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from itertools import accumulate
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xrelay.dialects.dtypes import Array

Result = TypeVar("Result")

REUSED_BYTES = range(128 << 10, 4 << 20)
"""The C library keeps smaller blocks itself, and numpy asks for huge pages for larger ones."""
_MOST_BLOCKS = 16
_KEPT_BYTES = 8 << 20
"""At most so many wait for the next run, in the whole process."""
_ALIGNMENT = 64

Blocks: TypeAlias = list[tuple[memoryview, weakref.ref[Array]]]
"""Memory, and the array that last had it. The latest come first."""

_of_this_run: ContextVar[Blocks | None] = ContextVar("blocks", default=None)
_of_last_run: deque[Blocks] = deque(maxlen=1)


def reusing_memory(function: Callable[..., Result], *args: Any) -> Result:
    """Call the function. Until it returns, `empty` gives out the memory of its dead arrays."""
    try:
        blocks = _of_last_run.pop()
    except IndexError:
        blocks = []
    token = _of_this_run.set(blocks)
    try:
        return function(*args)
    finally:
        _of_this_run.reset(token)
        if blocks:
            totals = accumulate(len(memory) for memory, _ in blocks)
            del blocks[sum(total <= _KEPT_BYTES for total in totals) :]
        _of_last_run.append(blocks)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`np.empty`, for numbers."""
    size = math.prod(shape) * dtype.itemsize
    if size not in REUSED_BYTES or (blocks := _of_this_run.get()) is None:
        return np.empty(shape, dtype)
    memory = _take(blocks, size)
    flat = np.frombuffer(memory, dtype)  # the base of every view, so it dies with the last of them
    blocks.insert(0, (memory, weakref.ref(flat)))
    return flat.reshape(shape)


def out_like(array: Array) -> Array | None:
    """The `out` of a ufunc whose result is like this array, or None to leave it to numpy."""
    is_reused = array.nbytes in REUSED_BYTES and array.flags.c_contiguous
    return empty(array.shape, array.dtype) if is_reused else None


def _take(blocks: Blocks, size: int) -> memoryview:
    """The latest free block of this size, which is likeliest to be in a cache, or a new one."""
    for index, (memory, user) in enumerate(blocks):
        if len(memory) == size and user() is None:
            del blocks[index]
            return memory
    del blocks[_MOST_BLOCKS - 1 :]
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size].data
