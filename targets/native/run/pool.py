"""The threads that run tables. Their code comes with an image: see `codegen.runner`."""

import ctypes
import os
import threading
from collections.abc import Callable

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.run.machine_code import LinkedCode, MappedCode
from xrelay.targets.native.run.memory import aligned_block
from xrelay.targets.native.run.table import Header, Seat, Shared, Status


def _keep_for_good(value: object) -> None:
    """Workers outlive the interpreter's clean-up, and so must their code and memory."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _held_lock() -> int:
    api = ctypes.pythonapi
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))()
    api.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return lock


class ThreadPool:
    """`run(address, table, arrays)` runs a table. The workers start when `start` is called."""

    def __init__(self, runner: LinkedCode, threads: int) -> None:
        self.threads, self.is_started, self._code = threads, False, MappedCode(runner)
        self._words = aligned_block(8 * (Shared.SEATS + threads * Seat.SIZE)).view(np.int64)
        self.address: int = self._words.ctypes.data
        word = ctypes.c_void_p
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, word, word, ctypes.py_object)
        self.run = prototype(self._code.address("run_tuple"))
        self._prepare = ctypes.PYFUNCTYPE(ctypes.c_int64, *[word] * 5)(
            self._code.address("prepare")
        )
        _keep_for_good(self)
        self.forget_workers()

    def preparer(self, sizing: int, patches: Array) -> Callable[[int, int], int]:
        """What fills in the sizes and the table at two addresses, while the patches are alive.

        It returns 0, or the number of the message that refuses.
        """
        prepare, pairs = self._prepare, (patches.ctypes.data, len(patches))
        return lambda sizes, table: prepare(sizing, sizes, table, *pairs)

    def resume(self, table: Array, arrays: tuple[Array, ...], position: int) -> int:
        """Run the rest of a table, if `position` is where it paused. Returns a `Status`."""
        table = table.copy()
        # Only the main thread runs signal handlers.
        table[Header.PAUSES] = threading.current_thread() is threading.main_thread()
        while position > Status.FAILED:
            table[Header.START] = position
            position = self.run(self.address, table.ctypes.data, arrays)
        return position

    def forget_workers(self) -> None:
        """A forked child has the pool's memory, but none of its threads."""
        self._words[:] = 0
        self._words[Shared.THREADS] = 1
        self._words[Shared.FIRST_ITEM] = tuple.__basicsize__
        self._words[Shared.ARRAY_DATA] = object.__basicsize__
        self._starting, self.is_started = threading.Lock(), False

    def start(self) -> None:
        with self._starting:
            if self.is_started:
                return
            self._words[Shared.NAP_LOCK] = _held_lock()
            for number in range(1, self.threads):
                seat = self._words[Shared.SEATS + number * Seat.SIZE :]
                seat[Seat.NUMBER], seat[Seat.LOCK] = number, _held_lock()
                entry = ctypes.c_void_p(self._code.address("worker"))
                # If this fails, the others take the missing thread's tasks.
                ctypes.pythonapi.PyThread_start_new_thread(entry, ctypes.c_void_p(seat.ctypes.data))
            self._words[Shared.THREADS] = self.threads
            self.is_started = True


_pools: dict[tuple[bytes, int], ThreadPool] = {}


def shared_pool(runner: LinkedCode, threads: int) -> ThreadPool:
    """All executables with the same number of threads share their workers."""
    key = runner.data, threads
    return _pools.get(key) or _pools.setdefault(key, ThreadPool(runner, threads))


def _after_fork() -> None:
    for pool in _pools.values():
        pool.forget_workers()


os.register_at_fork(after_in_child=_after_fork)
