"""Building on several threads gives the same bits, and survives forks, errors and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
import time
from collections import OrderedDict
from contextlib import suppress

import pytest

from xrelay.runtime import crew as crews
from xrelay.runtime.crew import Crew
from xrelay.targets.native.llvm import jit
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import named_cpu

CPU = named_cpu("x86-64-v3")


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(crews, "available_cores", lambda: 4)


def sources(count):
    found = {}
    for number in range(count):
        code = Code(CPU, "int64")
        code.leave(code.parameters[0] // (number + 3))
        found[f"f{number}"] = jit.Source(code.text(jit.ENTRY), optimize=number % 3 > 0)
    return found


def refuse(_):
    raise RuntimeError("can't start new thread")


def test_code_is_the_same_with_threads_and_where_none_can_start(monkeypatch):
    monkeypatch.setattr(jit, "_compiled", OrderedDict())
    together = jit.link_functions(CPU.machine, sources(24))
    jit._compiled.clear()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert jit.link_functions(CPU.machine, sources(24)) == together


def test_calls_run_at_once_and_equal_ones_once():
    meeting, calls = threading.Barrier(4, timeout=30), []

    def meet(number):
        calls.append(number)
        meeting.wait()
        return crews.thread_number()

    with Crew() as crew:
        for number in (0, 0, 1, 2, 3, 1):
            crew.start(meet, number)
        assert {crew.result(meet, number) for number in range(4)} == {0, 1, 2, 3}
    assert sorted(calls) == [0, 1, 2, 3]


def test_an_error_is_raised_in_the_caller():
    with pytest.raises(RuntimeError, match="expected top-level entity"):
        jit.compile_functions(CPU.machine, sources(3) | {"bad": jit.Source("nonsense")})


def test_what_a_signal_handler_raises_while_the_caller_helps_is_not_lost(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", refuse)

    def give_up(*_):
        raise TimeoutError

    handler = signal.signal(signal.SIGUSR1, give_up)
    with pytest.raises(TimeoutError), Crew() as crew:
        crew.start(signal.raise_signal, signal.SIGUSR1)
        crew.start(abs, -1)
        crew.result(abs, -1)
    signal.signal(signal.SIGUSR1, handler)


def test_ctrl_c_drops_the_calls_that_wait_and_awaits_those_that_run():
    all_started, ended = threading.Barrier(4, timeout=30), []

    def work(number):
        all_started.wait()
        if number == 0:
            os.kill(os.getpid(), signal.SIGINT)
        while crew._waiting:
            time.sleep(0.01)
        ended.append(number)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Crew() as crew:
        for number in range(20):
            crew.start(work, number)
        all_started.wait()
        time.sleep(30)
    signal.signal(signal.SIGINT, handler)
    assert sorted(ended) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_finishes_what_was_started_before_the_fork(monkeypatch):
    monkeypatch.setattr(jit, "_compiled", OrderedDict())
    with Crew() as crew:
        jit.start_compiling(crew, CPU.machine, sources(40).values())
        child = multiprocessing.get_context("fork").Process(
            target=jit.link_functions, args=(CPU.machine, sources(40), crew)
        )
        child.start()
    child.join(60)
    assert child.exitcode == 0
