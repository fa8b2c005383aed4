"""Places the buffers of a region: constants once, and the rest in a workspace that calls reuse."""

from collections.abc import Iterable, Sequence

import numpy as np

from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.tensors import typical

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20


def aligned_bytes(count: int) -> Array:
    """Large blocks start on a huge page, which numpy asks the system to use for them."""
    alignment = _HUGE_PAGE if count >= _HUGE_PAGE // 2 else CACHE_LINE
    block = np.empty(count + (2 * alignment if alignment == _HUGE_PAGE else alignment), np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + count]


def lay_out(sizes: Iterable[int]) -> list[int]:
    """Where each block starts, and where the last ends.

    Each takes an odd number of cache lines, so that blocks do not compete for the same sets.
    """
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + (-(-size // CACHE_LINE) | 1) * CACHE_LINE)
    return starts


def share_slots(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], list[list[Dim]]]:
    """Give each buffer a slot, from the buffers that each step uses. Also the bytes each must hold.

    A buffer takes the free slot nearest to its size, and of those the one freed last, which is
    the likeliest to be in the cache.
    """
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    slots: dict[Buffer, int] = {}
    contents: list[dict[Dim, None]] = []
    capacities: list[int] = []
    free: list[int] = []
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in slots:
                continue
            size = buffer.size * buffer.itemsize
            need = typical(size)
            if free:
                slot = min(
                    free[::-1], key=lambda s: (capacities[s] < need, abs(capacities[s] - need))
                )
                free.remove(slot)
            else:
                slot = len(contents)
                contents.append({})
                capacities.append(0)
            slots[buffer], contents[slot][size] = slot, None
            capacities[slot] = max(capacities[slot], need)
        free += [slots[buffer] for buffer in buffers if last_use[buffer] == step]
    return slots, [list(sizes) for sizes in contents]
