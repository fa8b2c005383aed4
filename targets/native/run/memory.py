"""The memory of workspaces, weights and results."""

import ctypes
import math
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xrelay.backend.hooks import aligned_bytes
from xrelay.dialects.dtypes import Array

Size = TypeVar("Size", bound=Any)
_Kind: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_MANY_RESULTS = 16
_MOST_LENT = 4
"""A decoder needs two stacks at a time, and a caller may keep a prompt's."""


def aligned_block(count: int) -> Array:
    """Large blocks lie on whole huge pages, which numpy asks the system to use for them."""
    if count < _HUGE_PAGE // 2:
        return aligned_bytes(count, CACHE_LINE)
    return aligned_bytes(count + _HUGE_PAGE, _HUGE_PAGE)[:count]


def address_of(array: Array) -> int:
    """The array must be writable and have elements. This is much quicker than `array.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def padded(size: Size) -> Size:
    """An odd number of cache lines, so that blocks in a row do not compete for the same sets."""
    return (size + (CACHE_LINE - 1)) // (2 * CACHE_LINE) * (2 * CACHE_LINE) + CACHE_LINE


class _Lender:
    """Makes results of one shape and dtype as parts of one array, a *stack*.

    Once its caller has dropped them all, its memory serves the next call. The C library would give
    it back to the system, and fault each page in again.
    """

    def __init__(self) -> None:
        self._spares: deque[Array] = deque(maxlen=1)
        self._lent: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def results(self, count: int, kind: _Kind) -> Iterator[Array]:
        shape, dtype = kind
        if len(self._lent) >= _MOST_LENT:  # the caller collects results, and each holds a stack
            return (np.empty(shape, dtype) for _ in range(count))
        size = count * math.prod(shape) * dtype.itemsize
        try:
            block = self._spares.pop()
        except IndexError:
            block = None
        if block is None or not size <= len(block) <= 2 * size:
            block = aligned_block(size * 9 // 8)  # a cache is a little longer in each call
        whole = np.frombuffer(block[:size].data, dtype)  # the base of every view that follows
        weakref.finalize(whole, self._spares.append, block).atexit = False
        self._lent[id(whole)] = whole
        return iter(whole.reshape(count, *shape))


class Stacks:
    """Many results of one shape and dtype, such as a decoder's cache, are made together."""

    def __init__(self) -> None:
        self._lenders: dict[int, _Lender] = defaultdict(_Lender)

    def allocator(self, results: Sequence[_Kind]) -> Callable[[], list[Array]] | None:
        """What makes an array for each result, or None if few are alike."""
        counts = Counter(results) if len(results) >= _MANY_RESULTS else {}
        kinds = [kind for kind, count in counts.items() if count >= _MANY_RESULTS and kind[0]]
        sources = [kinds.index(each) if each in kinds else -1 for each in results]

        def allocate() -> list[Array]:
            parts = [self._lenders[n].results(counts[kind], kind) for n, kind in enumerate(kinds)]
            return [
                np.empty(*kind) if n < 0 else next(parts[n]) for n, kind in zip(sources, results)
            ]

        return allocate if kinds else None
