"""`compile` and its result as a program meets them: errors, threads, fork, pickle and memory."""

import gc
import multiprocessing
import os
import pickle
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_helpers import (
    assert_close,
    check,
    compile_whole,
    floats,
    listings,
    plan_of,
    trace,
    use_vectors,
)

import xrelay
from xrelay import relay
from xrelay.targets.native.llvm import jit
from xrelay.targets.native.llvm.cpu import host_cpu
from xrelay.targets.native.run.table import Seat, Shared

W = floats(40, 70)


def network():
    def program(x):
        hidden = relay.nn.gelu(x @ W)
        heads = relay.transpose(relay.reshape(hidden, (0, 2, 35)), (1, 0, 2))
        weights = relay.nn.softmax(heads @ relay.transpose(heads, (0, 2, 1)) * 0.01)
        return relay.sum(weights @ heads, 0), relay.argmax(hidden, 1)

    return trace(program, ("n", 40))


@pytest.fixture(scope="module")
def exe():
    return compile_whole(network())


def test_compile_leaves_the_module_alone():
    module = network()
    before = str(module)
    check(module, [floats(3, 40)])
    assert str(module) == before


def test_no_targets_is_numpy_alone():
    exe, x = xrelay.compile(network(), []), floats(3, 40)
    assert not exe.kernels
    assert_close(exe(x), xrelay.interpret(network(), x))


def test_the_report_says_why_an_op_is_on_numpy():
    module = trace(lambda x: relay.cast(relay.exp(x), "float8_e5m2"), ("n",))
    exe = xrelay.compile(module)
    assert [(each.op, each.reason) for each in exe.report.fallbacks] == [
        ("cast", "native has no float8_e5m2")
    ]
    assert exe(np.zeros(3, np.float32)).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "'threads' must be"),
        ({"threads": "2"}, "'threads' must be"),
        ({"precision": "fp16"}, "'precision' must be"),
        ({"targets": ["natve"]}, "did you mean 'native'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(xrelay.Error, match=message):
        xrelay.compile(network(), **options)


def test_bad_inputs_are_refused_after_good_calls(exe):
    x = floats(3, 40)
    assert_close(exe(x), exe(x=x))
    for args, named, message in [
        ((floats(3, 41),), {}, "input 'x' must have shape"),
        ((x.astype(np.float64),), {}, "input 'x' must be float32"),
        ((), {"y": x}, "no input 'y'"),
        ((x, x), {}, "got 2 inputs"),
        ((), {}, "missing input 'x'"),
    ]:
        with pytest.raises(xrelay.Error, match=message):
            exe(*args, **named)


def test_results_belong_to_the_caller():
    exe = compile_whole(trace(lambda x, y: (y * 2.0, x - y, relay.reshape(x, (-1, 1))), (4,), (4,)))
    x, y = floats(4), floats(4, seed=1)
    results = [array for _ in range(3) for array in exe(x, y)]
    assert_close(tuple(results[-3:]), (y * 2, x - y, x[:, None]))
    assert all(array.flags.writeable for array in results)
    for index, array in enumerate(results):
        assert not any(np.shares_memory(array, other) for other in (x, y, *results[:index]))


@pytest.mark.parametrize("wrong", [40, -41, 2**62, -(2**63)])
def test_an_index_out_of_range_is_the_interpreters_error(wrong):
    exe = compile_whole(trace(lambda i: relay.take(W, i, axis=0, mode="raise"), (("n",), "int64")))
    indices = np.arange(-40, 40)
    np.testing.assert_array_equal(exe(indices), W[indices])
    indices[77] = wrong
    with pytest.raises(xrelay.Error, match=f"take at .*index {wrong} is out of range"):
        exe(indices)


@pytest.mark.parametrize("op", [relay.divide, relay.floor_mod])
def test_an_empty_dividend_is_not_divided_by_zero(op):
    exe = compile_whole(trace(lambda a, b: op(a, b), ("n", 3), (3,), dtype="int32"))
    divisor = np.int32([2, 0, 1])
    assert exe(np.ones((0, 3), np.int32), divisor).shape == (0, 3)
    with pytest.raises(xrelay.Error, match="integer division by zero"):
        exe(np.ones((1, 3), np.int32), divisor)


def test_integer_division_by_zero_is_the_interpreters_error():
    exe = compile_whole(trace(lambda a, b: relay.divide(a, b), ("n",), ("n",), dtype="int32"))
    a = np.array([7, -7, -(2**31)], np.int32)
    assert exe(a, np.array([2, 2, -1], np.int32)).tolist() == [3, -3, -(2**31)]
    with pytest.raises(xrelay.Error, match="integer division by zero"):
        exe(a, np.array([2, 0, 1], np.int32))


def test_a_result_that_cannot_be_allocated_is_an_error():
    exe = compile_whole(trace(lambda a, b: a @ b, ("n", "k"), ("k", "m")))
    with pytest.raises(xrelay.Error, match="not enough memory"):
        exe(np.zeros((2**40, 0), np.float32), np.zeros((0, 2**40), np.float32))


def test_new_sizes_and_equal_kernels_compile_nothing(exe, monkeypatch):
    monkeypatch.setattr(jit, "_compile", None)
    check(network(), [floats(1, 40)], [floats(211, 40)])


def test_calls_from_several_threads(exe):
    inputs = [floats(n, 40) for n in (1, 50, 300, 17)]
    expected = [xrelay.interpret(network(), x) for x in inputs]
    with ThreadPoolExecutor(4) as callers:
        for found, right in zip(callers.map(exe, inputs * 25), expected * 25):
            assert_close(found, right)


@pytest.mark.parametrize("threads", [1, 5])
def test_any_number_of_threads(threads):
    check(network(), [floats(300, 40)], threads=threads)


def test_idle_workers_sleep(exe):
    exe(floats(300, 40))
    (kernel,) = exe.kernels.values()
    seats = kernel.run._pool._words[Shared.SEATS :].reshape(2, -1)
    deadline = time.monotonic() + 30
    while not seats[1, Seat.ASLEEP]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_calls_and_compiles(exe):
    x = floats(300, 40)
    expected = exe(x)

    def child():
        assert_close(exe(x), expected)
        assert compile_whole(trace(lambda v: v * 3.5, (1,)))(np.ones(1, np.float32)) == 3.5

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_pickling_keeps_weights_and_regions(exe):
    copy, x = pickle.loads(pickle.dumps(exe)), floats(9, 40)
    assert_close(copy(x=x), exe(x))
    assert list(copy.kernels) == list(exe.kernels)
    assert [each.target for each in copy.report.regions] == ["native"]


def test_dropping_frees_code_and_memory_at_once():
    exe = compile_whole(trace(lambda x: relay.erf(x @ W) * 1.25, ("n", 40)))
    for _ in range(2):
        exe(floats(3, 40))
    (kernel,) = exe.kernels.values()
    held = [weakref.ref(kernel.run.code), weakref.ref(kernel.run._workspaces[0])]
    gc.disable()
    try:
        del exe, kernel
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("level", ["baseline", "avx2"])
def test_lower_levels_of_the_instruction_set(level, monkeypatch):
    if level == "avx2" and "avx2" not in host_cpu().features:
        pytest.skip("needs AVX2")
    monkeypatch.setenv("XRELAY_CPU", level)
    check(network(), [floats(1, 40)], [floats(77, 40)])


def test_the_tiles_of_avx512_on_any_host(monkeypatch):
    use_vectors(monkeypatch, 16, 32)
    check(network(), [floats(1, 40)], [floats(77, 40)])


@pytest.mark.parametrize(("cpu", "instruction"), [("aarch64", "fmla"), ("x86-64-v4", "%zmm2")])
def test_code_for_other_processors(cpu, instruction):
    assert any(instruction in listing for listing in listings(plan_of(network(), cpu)))


def test_many_results_that_are_alike_stay_the_callers_while_it_holds_any_part():
    exe = compile_whole(trace(lambda x: (relay.sum(x), *(x + n for n in range(1, 18))), ("n", 3)))
    kept = []
    for turn, rows in enumerate((5, 5, 5, 5, 0, 6, 5, 5, 1, 5)):
        x = floats(rows, 3, seed=turn)
        _, *results = exe(x)
        assert all(np.array_equal(each, x + n) for n, each in enumerate(results, 1))
        if turn % 3 == 2:
            kept.append((results[4][1:].T, (x + 5)[1:].T))
        del results
    assert all(np.array_equal(*pair) for pair in kept)


def test_collecting_one_of_many_like_results_does_not_keep_the_others_memory():
    exe = compile_whole(trace(lambda x: tuple(x + n for n in range(1, 21)), ("n",)))
    x = floats(5000)
    exe(x)
    tracemalloc.start()
    try:
        kept = [exe(x)[-1] for _ in range(100)]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert all(np.array_equal(each, x + 20) for each in kept)
    assert held < 3 * len(kept) * x.nbytes
