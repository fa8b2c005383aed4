"""The memory that outlives calls: packed weights, and the constants that kernels read."""

from collections.abc import Callable
from ctypes import c_size_t
from functools import partial
from typing import NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.runtime.crew import Crew
from xrelay.targets.native.kernel import Address
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.run.machine_code import PROCESS
from xrelay.targets.native.run.memory import aligned_block, padded
from xrelay.targets.native.steps import Launch

_LARGEST_COPY = 256 << 10
"""A constant of more bytes, such as a table of embeddings, is read where it is."""


class Place(NamedTuple):
    memory: int
    offset: int
    """The bytes up to the buffer's first element."""


class Weights:
    """Gives each constant buffer a place in one of the `memories`. `pack` fills the first."""

    def __init__(self, plan: Plan) -> None:
        self.places: dict[Buffer, Place] = {}
        self._fills: list[tuple[int, int, Callable[[Array], None]]] = []
        self._end, self._saves_memory = 0, plan.saves_memory
        for buffer, pack in plan.packers.items():
            size = dims.evaluate(buffer.size, {}) * buffer.itemsize
            self.places[buffer] = self._reserve(size, partial(_as_dtype, pack, buffer.dtype))
        apart: list[Array] = []
        spans: dict[tuple[int, int], Place] = {}
        for buffer, array in _constants(plan).items():
            span = _span(array)
            start = span.ctypes.data
            if (key := (start, span.size)) not in spans:
                if span.size > _LARGEST_COPY or buffer.stays:
                    apart.append(span)
                    spans[key] = Place(len(apart), 0)
                else:
                    spans[key] = self._reserve(span.size, partial(np.copyto, src=span))
            memory, offset = spans[key]
            self.places[buffer] = Place(memory, offset + array.ctypes.data - start)
        self.memories = [aligned_block(self._end), *apart]

    def _reserve(self, size: int, fill: Callable[[Array], None]) -> Place:
        start = self._end
        self._fills.append((start, size, fill))
        self._end += padded(size)
        return Place(0, start)

    def start_packing(self, crew: Crew) -> None:
        for each in sorted(self._fills, key=lambda fill: -fill[1]):  # so that threads end together
            crew.start(self._fill, *each)

    def pack(self, crew: Crew) -> None:
        self.start_packing(crew)
        for each in self._fills:
            crew.result(self._fill, *each)
        if self._saves_memory and hasattr(PROCESS, "malloc_trim"):
            PROCESS.malloc_trim(c_size_t(0))  # glibc would keep all that LLVM's threads have freed

    def _fill(self, start: int, size: int, fill: Callable[[Array], None]) -> None:
        block = self.memories[0]
        fill(block[start : start + size])
        block[start + size : start + padded(size)] = 0


def _as_dtype(pack: Callable[[Array], None], dtype: str, room: Array) -> None:
    pack(room.view(numpy_dtype(dtype)))


def _constants(plan: Plan) -> dict[Buffer, Array]:
    kernels = (step.kernel for step in plan.steps if isinstance(step, Launch))
    read = (a.buffer for kernel in kernels for a in kernel.arguments if isinstance(a, Address))
    return {buffer: buffer.array for buffer in read if buffer.array is not None}


def _span(array: Array) -> Array:
    """The bytes from the array's lowest element to its highest."""
    rising = array[(*(slice(None, None, -1 if step < 0 else 1) for step in array.strides), ...)]
    low, high = np.lib.array_utils.byte_bounds(rising) if array.size else (0, 0)
    count = (high - low) // array.itemsize
    return np.lib.stride_tricks.as_strided(rising, (count,), (array.itemsize,)).view(np.uint8)
