"""What we change in the user's process while we work: recursion limit, collector, switch interval.

Each change ends with the work that needs it, also among threads and in the child of a fork.
"""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from xrelay.dialects.errors import Error

DEEPEST_NESTING = 200
"""The most bodies inside one another. xDSL recurses on nesting, though not on length."""
_FRAMES = 40 * DEEPEST_NESTING
_SHORT_TURN = 1e-4

_lock = threading.RLock()
_deep_threads: set[int] = set()
"""The threads that are inside `nesting_room`."""
_users_limit: int | None = None
"""The recursion limit to go back to, while ours is in force."""
_undos: dict[object, Callable[[], None]] = {}
"""How to undo each change that is in force, other than the recursion limit."""


@contextmanager
def nesting_room() -> Iterator[None]:
    """Give Python's stack room for the deepest nesting, and report an overflow as an `Error`."""
    global _users_limit
    thread = threading.get_ident()
    outermost = thread not in _deep_threads
    try:
        with _lock:
            _deep_threads.add(thread)
            if sys.getrecursionlimit() < _FRAMES:
                _users_limit = sys.getrecursionlimit()
                sys.setrecursionlimit(_FRAMES)
        yield
    except RecursionError:
        raise Error(f"the program nests too deeply (the limit is {DEEPEST_NESTING})") from None
    finally:
        if outermost:
            _deep_threads.discard(thread)
            _restore_limit()


def _restore_limit() -> None:
    """Go back to the user's limit, unless a thread needs ours or the user has set a new one."""
    global _users_limit
    with _lock, suppress(RecursionError):  # this thread is past the old limit; the next restores it
        if not _deep_threads and _users_limit is not None:
            if sys.getrecursionlimit() == _FRAMES:
                sys.setrecursionlimit(_users_limit)
            _users_limit = None


@contextmanager
def paused_collector() -> Iterator[None]:
    """Python's cycle collector would rescan a growing module over and over."""
    with _changed(gc.disable, gc.enable) if gc.isenabled() else nullcontext():
        yield


@contextmanager
def short_turns() -> Iterator[None]:
    """A thread that returns from C would wait 5 ms for the GIL, while its core stands idle."""
    usual = sys.getswitchinterval() + 5e-7  # Python rounds down to whole microseconds
    shorten, restore = (partial(sys.setswitchinterval, each) for each in (_SHORT_TURN, usual))
    with _changed(shorten, restore) if usual > 2 * _SHORT_TURN else nullcontext():
        yield


@contextmanager
def _changed(change: Callable[[], None], undo: Callable[[], None]) -> Iterator[None]:
    """Whoever makes a change undoes it, so threads that overlap cannot keep it for long."""
    _undos[key := object()] = undo
    try:
        change()
        yield
    finally:
        undo()
        _undos.pop(key, None)


def _after_fork() -> None:
    """The other threads are gone, and will never undo what they changed."""
    global _lock
    _lock = threading.RLock()
    _deep_threads.intersection_update({threading.get_ident()})
    _restore_limit()
    while _undos:
        _undos.popitem()[1]()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
