"""Frees the weights of dropped modules before more are made.

The IR is a cycle of references, so only Python's collector can tell that nobody holds any op of a
module. It counts objects and not bytes, and would let gigabytes wait. So each kind of work that
makes weights runs it first, if much of what its earlier runs made is still there. The first load
or compilation of a process never pays for that.
"""

import gc
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WORTH_COLLECTING = 2**24
_WORTH_COUNTING = 2**12

_Holders = list[tuple[weakref.ref[object], int]]
"""Objects that hold weights, with the bytes of each."""

_recent: defaultdict[str, _Holders] = defaultdict(list)
"""What each kind of work has made since it last collected."""
_survivors: _Holders = []
_making: ContextVar[_Holders | None] = ContextVar("making", default=None)


@contextmanager
def making_weights(kind: str) -> Iterator[None]:
    """Surrounds or decorates work such as "load" or "compile"."""
    if _making.get() is not None:
        yield
        return
    recent = _recent[kind]
    # The more is rightly held, the more a collection costs, and the rarer it is.
    limit = max(_WORTH_COLLECTING, _held(_survivors) // 4)
    if _held(recent) > limit:
        gc.collect(1)  # of young objects only, which is cheap and often enough
        if _held(recent) > limit:
            gc.collect()
            _survivors.extend(recent)
            recent.clear()
    token = _making.set(recent)
    try:
        yield
    finally:
        _making.reset(token)


def count_weights(holder: object, size: int) -> None:
    """Note that `size` bytes stay for as long as `holder` does."""
    if size >= _WORTH_COUNTING and (recent := _making.get()) is not None:
        recent.append((weakref.ref(holder), size))


def _held(holders: _Holders) -> int:
    holders[:] = [each for each in holders if each[0]() is not None]
    return sum(size for _, size in holders)
