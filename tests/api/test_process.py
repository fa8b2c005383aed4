"""xrelay as a guest: it leaves the process as it found it, and keeps no memory."""

import gc
import os
import sys
import threading
import weakref
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.process import DEEPEST_NESTING, nesting_room, paused_collector, short_turns

X = np.ones((1, 64), np.float32)


def state():
    return sys.getrecursionlimit(), gc.isenabled(), sys.getswitchinterval()


def dense(value=1):
    weight = np.full((64, 64), value, np.float32)
    return relay.trace(lambda x: x @ relay.negative(weight), x=relay.tensor(("n", 64)))


@contextmanager
def another_thread_at_work():
    started, done = threading.Event(), threading.Event()

    def work():
        with nesting_room(), paused_collector(), short_turns():
            started.set()
            done.wait()

    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_the_deepest_program_works_and_the_recursion_limit_is_put_back():
    def nested(c, x, depth=DEEPEST_NESTING):
        return relay.if_(c, lambda: nested(c, x, depth - 1), lambda: x) if depth else -x

    before = state()
    module = relay.trace(nested, c=relay.tensor((), "bool"), x=relay.tensor(("n",)))
    assert str(module).count("relay.if") == DEEPEST_NESTING
    assert xrelay.shape_function(module)((), (3,)) == [(3,)]
    assert xrelay.interpret(module.clone(), True, X[0, :1]) == -1
    assert state() == before


def test_a_thread_that_ends_first_leaves_the_other_its_room():
    before = state()
    with another_thread_at_work():
        raised = sys.getrecursionlimit()
        xrelay.interpret(dense(), X)
        assert sys.getrecursionlimit() == raised > before[0]
    assert state() == before


def test_a_limit_that_the_user_sets_meanwhile_stays():
    before = sys.getrecursionlimit()
    with another_thread_at_work():
        sys.setrecursionlimit(12345)
    assert sys.getrecursionlimit() == 12345
    sys.setrecursionlimit(before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_child_of_a_fork_gets_the_users_settings():
    before = state()
    with another_thread_at_work():
        if (child := os.fork()) == 0:
            os._exit(state() != before)
    assert os.waitpid(child, 0)[1] == 0


def weights(module):
    return [op.array for op in module.walk() if isinstance(op, ConstantOp)]


@pytest.fixture
def no_collector(monkeypatch):
    """With a threshold that one small model passes."""
    monkeypatch.setattr("xrelay.dialects.ir.dropped_weights._WORTH_COLLECTING", 2**13)
    monkeypatch.setattr("xrelay.dialects.ir.dropped_weights._survivors", [])
    monkeypatch.setattr("xrelay.dialects.ir.dropped_weights._recent", defaultdict(list))
    with paused_collector():
        yield


@pytest.mark.parametrize("way", ["trace", "load", "specialize", "compile", "apply"])
def test_dropped_weights_do_not_pile_up(way, no_collector, tmp_path):
    xrelay.save(source := dense(), tmp_path / "m.onnx")
    make = {
        "trace": lambda: dense(len(made)),  # equal weights could share one copy
        "load": lambda: xrelay.load(tmp_path / "m.onnx"),
        "specialize": lambda: xrelay.specialize(source, dims={"n": 1}),
        "compile": lambda: xrelay.compile(source, []).module,
        "apply": lambda: xrelay.apply(copy := source.clone(), "simplify") or copy,
    }[way]
    made = []
    for _ in range(3):
        module = make()
        xrelay.interpret(module, X)
        made.append(weakref.ref(*weights(module)))
        del module
    assert [each() is None for each in made[:-1]] == [True, True]


def test_an_op_that_the_user_holds_keeps_its_module(no_collector):
    op = next(op for op in dense(3).walk() if isinstance(op, ConstantOp))
    dense()
    assert xrelay.interpret(op.get_toplevel_object(), X)[0, 0] == -192


def test_the_switch_interval_comes_back_exactly():
    usual = sys.getswitchinterval()
    try:
        sys.setswitchinterval(0.1)
        before = state()
        with short_turns():
            assert state() != before
        assert state() == before
    finally:
        sys.setswitchinterval(usual)
