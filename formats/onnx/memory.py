"""The memory that a model's weights are read into."""

import numpy as np

from xrelay.dialects.dtypes import Array

_CACHE_LINE = 64
_SMALL, _LARGEST_BLOCK = 32 << 10, 32 << 20


class Blocks:
    """Cuts arrays from large blocks, for which numpy asks the system for huge pages.

    Those take fewer faults to fill, and kernels that read weights in place run faster on them.
    """

    def __init__(self) -> None:
        self._rest: Array = np.empty(0, np.uint8)

    def take(self, size: int, most: int) -> Array:
        """So many bytes, not cleared. No more than `most` are yet to be read, these included."""
        if size < _SMALL:  # it would keep a block alive
            return np.empty(size, np.uint8)
        if size > _LARGEST_BLOCK // 2:
            return _aligned(np.empty(size + _CACHE_LINE, np.uint8))[:size]
        if size > self._rest.size:
            self._rest = _aligned(np.empty(min(most, _LARGEST_BLOCK) + _CACHE_LINE, np.uint8))
        taken, self._rest = self._rest[:size], _aligned(self._rest[size:])
        return taken


def _aligned(memory: Array) -> Array:
    return memory[-memory.ctypes.data % _CACHE_LINE :]
