"""Threads that read, compile and pack while their caller goes on with Python's part of the work."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from typing import Any, Self, TypeAlias, TypeVar

from xrelay.dialects.process import short_turns
from xrelay.runtime.cores import available_cores

Result = TypeVar("Result")
_Job: TypeAlias = tuple[Callable[..., Any], tuple[Hashable, ...]]

MOST_THREADS = 8
"""The caller is one of them. More would wait for the GIL."""


class _Member(threading.Thread):
    def __init__(self, number: int, work: Callable[[], None]) -> None:
        super().__init__(name="xrelay build")
        self.number, self._work, self._ended = number, work, threading.Event()

    def run(self) -> None:
        try:
            self._work()
        finally:
            del self._work
            self._ended.set()

    def wait(self) -> None:
        """After Ctrl-C in `join`, Python would take the thread for ended, and exit under it."""
        while self.is_alive() and not self._ended.wait(0.1):
            pass


def thread_number() -> int:
    """Which of its crew's threads this is, from 1. For any other thread it is 0."""
    thread = threading.current_thread()
    return thread.number if isinstance(thread, _Member) else 0


class Crew:
    """Calls functions ahead of need. They should let go of the GIL, and do no harm if called twice.

    The caller itself makes any call that failed or that no thread made. So errors are raised in
    its own thread, and it needs no thread to survive a fork, or even to start. A thread ends as
    soon as it finds no work, and none works beyond the `with`.
    """

    def __init__(self) -> None:
        self._waiting: deque[_Job] = deque()
        self._started: set[_Job] = set()
        self._results: dict[_Job, Any] = {}
        self._threads: dict[int, _Member] = {}
        self._size = min(available_cores(), MOST_THREADS)
        self._changes = ExitStack()

    def __enter__(self) -> Self:
        self._changes.enter_context(short_turns())
        return self

    def __exit__(self, *_: object) -> None:
        with self._changes:
            self._waiting.clear()
            self._join()

    def start(self, function: Callable[..., Any], *arguments: Hashable) -> None:
        """Equal calls are made once."""
        if (job := (function, arguments)) not in self._started:
            self._started.add(job)
            self._waiting.append(job)
            self._add_thread()

    def result(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """Until it is there, the caller works on the calls that wait."""
        job = function, arguments
        while job not in self._results and self._waiting:
            self._call_next()
        if job not in self._results:
            self._join()
        if job not in self._results:
            self._results[job] = function(*arguments)
        return self._results[job]

    def _add_thread(self) -> None:
        for number in range(1, self._size):
            if number not in self._threads or not self._threads[number].is_alive():
                thread = self._threads[number] = _Member(number, self._work)
                with suppress(RuntimeError):  # the system has no more, or Python is ending
                    thread.start()
                return

    def _join(self) -> None:
        for thread in self._threads.values():
            thread.wait()

    def _work(self) -> None:
        while self._waiting:
            with suppress(Exception):
                self._call_next()

    def _call_next(self) -> None:
        try:
            function, arguments = job = self._waiting.popleft()
        except IndexError:  # another thread has just taken the last
            return
        self._results[job] = function(*arguments)
