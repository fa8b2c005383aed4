"""Compares the native target with the interpreter."""

import ctypes
import dataclasses
import mmap
import os

import ml_dtypes
import numpy as np

import xrelay
from xrelay import relay
from xrelay.targets.native.dialect import FunctionOp
from xrelay.targets.native.kernels.winograd.convolution import possible_patches
from xrelay.targets.native.llvm import jit
from xrelay.targets.native.llvm.cpu import current_cpu
from xrelay.targets.native.llvm.dtypes import NARROW
from xrelay.targets.native.region import plan_region


def use_cpu(monkeypatch, cpu):
    monkeypatch.setattr("xrelay.targets.native.region.current_cpu", lambda: cpu)


def use_cache(monkeypatch, level2_bytes):
    use_cpu(monkeypatch, dataclasses.replace(current_cpu(), level2_bytes=level2_bytes))


def plan_of(module, cpu=None, precision="fp32"):
    """The plan of a module that is one region."""
    module = module.clone()
    xrelay.apply(module, "simplify")
    return plan_region(module, "main", cpu, precision)


def listings(plan):
    """The assembly of each function."""
    return [jit.assembly(plan.machine, jit.Source(each.text)) for each in plan.all(FunctionOp)]


def use_vectors(monkeypatch, lanes, registers):
    """Generate code for vectors of this width, which LLVM splits into whatever the host has."""
    use_cpu(monkeypatch, dataclasses.replace(current_cpu(), lanes=lanes, registers=registers))


def use_winograd(monkeypatch, side):
    """Patches of up to this side wherever there can be, whatever suits the host or the weights."""

    def best_patch(cpu, batch, windows, weights, speed):
        fitting = [p for p in possible_patches(windows) if max(s.side for s in p) <= (side or 0)]
        return fitting[-1] if fitting else None

    monkeypatch.setattr("xrelay.targets.native.ops.convolution.best_patch", best_patch)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_close(found, expected, tolerance=2e-5, floor=0):
    """Floats may differ by a part of the largest value. NaN, infinities and the rest may not."""
    for a, b in zip(as_tuple(found), as_tuple(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.name in NARROW:  # a few steps of their rounding
            steps = 4 * float(ml_dtypes.finfo(a.dtype).eps)
            assert_close(a.astype(np.float32), b.astype(np.float32), max(tolerance, steps), floor)
        elif a.dtype.kind == "f":
            scale = np.abs(b[np.isfinite(b)]).max(initial=floor)
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(a, b)


def compile_whole(module, **options):
    """An executable in which nothing fell back to numpy."""
    exe = xrelay.compile(module, **{"threads": 2, **options})
    assert exe.kernels and not exe.report.fallbacks, exe.report
    return exe


def trace(function, *shapes, dtype="float32"):
    """A shape may be paired with a dtype of its own: `(("n",), "int64")`."""
    typed = (s if s and isinstance(s[0], tuple) else (s, dtype) for s in shapes)
    names = function.__code__.co_varnames[: len(shapes)]
    return relay.trace(function, **{name: relay.tensor(*t) for name, t in zip(names, typed)})


def fenced(array):
    """A copy that ends where readable memory does, so that a kernel that overruns it crashes."""
    if os.name != "posix" or not array.flags.c_contiguous or not array.flags.aligned:
        return array
    end = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), 1, 0) == 0
    copy = memory[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check(module, *argument_lists, tolerance=2e-5, **options):
    """One compilation agrees with the interpreter on each list of arguments."""
    exe = compile_whole(module, **options)
    for arguments in argument_lists:
        found = exe(*(fenced(np.asarray(each)) for each in arguments))
        assert_close(found, xrelay.interpret(module, *arguments), tolerance)
    return exe


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def families(exe):
    """The kernel family of each step of the only region."""
    (kernel,) = exe.kernels.values()
    return [label.partition(":")[0] for label, _ in kernel.run.steps]
