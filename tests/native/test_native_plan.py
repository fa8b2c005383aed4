"""The plan as IR, and the sizing that is generated from it."""

import ctypes
import itertools
from typing import NamedTuple

import numpy as np
import pytest
from native_helpers import assert_close, check, compile_whole, families, floats, plan_of, trace
from xdsl.dialects.builtin import ModuleOp

import xrelay
from xrelay import relay
from xrelay.dialects.dialect import new_context
from xrelay.formats.ir.text import parse_ir, print_ir
from xrelay.targets.native.codegen.images import image_of
from xrelay.targets.native.dialect import NATIVE, StepOp
from xrelay.targets.native.kernels import tasks
from xrelay.targets.native.kernels.attention import fused as attention
from xrelay.targets.native.kernels.block_weights import product as block_products
from xrelay.targets.native.kernels.products import matmul
from xrelay.targets.native.kernels.windows import convolution
from xrelay.targets.native.kernels.winograd import convolution as winograd
from xrelay.targets.native.llvm import jit
from xrelay.targets.native.llvm.cpu import host_cpu
from xrelay.targets.native.loader import NativeRegion
from xrelay.targets.native.numbers import Count, choose_now, chooser_code

W = floats(40, 70)


def region_of(module):
    """Called directly, a region has no host program that checks its sizes first."""
    return NativeRegion(image_of(plan_of(module)), 2)


@pytest.mark.parametrize("generic", [False, True])
def test_a_plan_that_is_read_back_builds_the_same_image(generic):
    def program(x, i):
        return relay.take(relay.nn.softmax(x @ W + W[0]), i, axis=0, mode="raise")

    module = trace(program, ("n", 40), (("a b",), "int64"))
    plan, context = plan_of(module), new_context()
    text = print_ir(ModuleOp([plan]), inline=True, print_generic_format=generic)
    context.load_dialect(NATIVE)
    (parsed,) = parse_ir(text, "plan", context).ops
    first, again = (
        {name: data.tobytes() for name, data in image_of(each).buffers().items()}
        for each in (plan_of(module), parsed)
    )
    assert first == again
    x, i = floats(5, 40), np.array([4, -5])
    found = NativeRegion(image_of(parsed), 1)(x, i, dims={"n": 5, "a b": 2})
    assert_close(found, xrelay.interpret(module, x, i))


def kernels_of(module, family):
    steps = plan_of(module, "x86-64-v3").all(StepOp)
    return [step.kernel for step in steps if step.title.startswith(family)]


def test_products_that_differ_in_their_epilogues_share_a_kernel():
    weights = floats(32, 32) / 8

    def program(x):
        hidden = relay.tanh(relay.nn.relu(x @ weights + weights[0]) @ weights)
        return hidden @ weights * 0.3 + x

    module = trace(program, ("n", 32))
    first, *others = kernels_of(module, "matmul")
    assert others == [first] * 2
    check(module, [floats(2, 32)], [floats(15, 32)])


def test_pools_share_a_kernel_whichever_of_their_sizes_are_equal():
    def program(a, b, c):
        return tuple(relay.nn.max_pool2d(x, (2, 2), (2, 2), layout="NHWC") for x in (a, b, c))

    module = trace(program, (1, 32, 32, 32), (1, 24, 40, 48), (1, 8, 8, 1024))
    first, *others = kernels_of(module, "pool")
    assert others == [first] * 2


class Quotients(NamedTuple):
    quotient: Count
    rest: Count
    by_eight: Count
    by_seven: Count
    product: Count


def divide(a, b):
    return Quotients(a // b, a % b, a // 8, a.ceildiv(7), a * b)


def generated(chooser):
    """The chooser as machine code, which gives None for an overflow."""
    code, names = chooser_code(chooser, host_cpu())
    mapped, out = jit.compile_code(code), (ctypes.c_int64 * len(names))()
    words = [ctypes.c_int64] * (len(code.parameters) - 1)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *words)
    return lambda *sizes: None if prototype(mapped.address(jit.ENTRY))(out, *sizes) else list(out)


def test_generated_arithmetic_is_pythons_or_overflows():
    run = generated(divide)
    for a, b in itertools.product([0, 1, -1, 7, -7, 8, -9, 2**31], repeat=2):
        expected = [a // (b or 1), a % b if b else a, a // 8, -(-a // 7), a * b]
        assert run(a, b) == expected == choose_now(divide, host_cpu(), (a, b))
    assert run(2**32, 2**31) is None
    assert run(-(2**63), -1) is None


@pytest.mark.parametrize(
    "chooser",
    [
        attention.choose_queries,
        block_products.choose_runs,
        convolution.choose_blocks,
        matmul.choose_blocks,
        matmul.choose_slices,
        tasks.share_rows,
        winograd.choose_blocks,
    ],
)
def test_a_chooser_gives_the_same_now_and_in_a_run(chooser):
    run, rng = generated(chooser), np.random.default_rng(0)
    for sizes in rng.choice([1, 2, 3, 16, 65, 1000], (40, chooser.__code__.co_argcount)).tolist():
        chosen = run(*sizes)
        assert chosen == choose_now(chooser, host_cpu(), sizes)
        assert chosen[0] > 0 and min(chosen) >= 0


def test_a_region_refuses_sizes_with_its_own_messages():
    run = region_of(trace(lambda a, b: a + b, ("n", 3), ("m", 3)))
    a, b = floats(2, 3), floats(5, 3)
    for arguments, m, message in [
        ((a, b), 5, r"add at .* shapes broadcast: .*, where m is 5 \(axis 0 of input 'b'\) and n"),
        ((a, b), 2, r"input 'b' must have shape \[m, 3\], got \[5, 3\], where m is 2"),
        ((a, b), -1, "the dim m is negative"),
        ((a, b[0]), 5, r"the arguments must be float32\[n, 3\], float32\[m, 3\]"),
    ]:
        with pytest.raises(xrelay.Error, match=message):
            run(*arguments, dims={"n": 2, "m": m})


def test_sizes_that_overflow_are_refused():
    """The product of the dims wraps to 0, which would fit in any workspace."""
    exe = compile_whole(trace(lambda a, b: relay.sum((a @ b) @ (a @ b)), ("n", "k"), ("k", "n")))
    with pytest.raises(xrelay.Error, match=f"overflow 64 bits, where k is 0 and n is {2**32}"):
        exe(np.zeros((2**32, 0), np.float32), np.zeros((0, 2**32), np.float32))


@pytest.mark.parametrize("step", [2**63 - 1, -(2**63) + 1, 2**62, 2**40])
def test_a_huge_step_is_no_overflow(step):
    module = trace(
        lambda x: relay.strided_slice(x, [max(-1, min(step, 0))], [step], [step]) + 1.0, ("n", "m")
    )
    check(module, [floats(5, 7)], [floats(1, 2)], [floats(0, 2)])


def test_the_first_fault_is_reported_whatever_the_threads():
    module = trace(lambda i: relay.take(W[0], i, axis=0, mode="raise"), (("n",), "int32"))
    exe, indices = compile_whole(module, threads=4), np.arange(400_000, dtype=np.int32)
    indices[:100_000], indices[50_000] = 0, -71
    for _ in range(5):
        with pytest.raises(xrelay.Error, match="index -71 is out of range for an axis of size 70"):
            exe(indices)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_that_is_wider_than_the_data(mode):
    widths = (5, 2), (1, 9)
    exe = compile_whole(
        trace(lambda x: relay.nn.pad(x, pad_width=widths, pad_mode=mode), ("n", "m"))
    )
    for x in (floats(1, 2), floats(3, 1), floats(2, 4), floats(20, 30)):
        np.testing.assert_array_equal(exe(x), np.pad(x, widths, mode))


def test_the_parts_of_a_result_are_copied_out_as_they_are_ready():
    w = floats(8, 8)

    def layers(x):
        return relay.stack([x := relay.tanh(x @ w) for _ in range(4)])

    exe = check(trace(layers, ("n", 8)), [floats(5, 8)])
    assert families(exe) == ["matmul", *["matmul", "copy"] * 3, "copy"]  # after their last reader
