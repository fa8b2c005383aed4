"""The host's caches, which decide the sizes of blocks and never an answer."""

from functools import cache
from pathlib import Path

_USUAL_BYTES = 512 << 10


@cache
def level2_bytes() -> int:
    """The size of the largest cache that a core has to itself."""
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(text.strip().removesuffix("K")) << 10, 256 << 10), 2 << 20)
    except (OSError, ValueError):
        return _USUAL_BYTES
