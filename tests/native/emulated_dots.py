"""Processors with dot-product instructions, on a host that may have none.

Each instruction is written in generic IR from its maker's manual, and stands in for the intrinsic
of its name. All else, down to the order of the operands, is the code that such a processor runs.
"""

from functools import cache

import numpy as np
from native_helpers import listings, plan_of, use_cpu

from xrelay.targets.native.llvm import dots, jit
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu, host_cpu
from xrelay.targets.native.llvm.values import Pointer

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = {"avx", "avx2", "fma"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512vl", "avx512dq"}
PROCESSORS = {
    name: Cpu.of(triple, name, frozenset(features))
    for triple, name, features in [
        (X86, "znver5", AVX512 | {"avx512vnni", "avx512bf16", "avxvnni"}),
        (X86, "skylake-avx512", AVX512),
        (X86, "alderlake", AVX2 | {"avxvnni"}),
        (X86, "haswell", AVX2),
        (X86, "sandybridge", {"avx"}),
        (X86, "x86-64", set()),
        (ARM, "neoverse-n1", {"neon", "dotprod"}),
        (ARM, "cortex-a72", {"neon"}),
    ]
}


def _summed_products(left, right, dtypes, terms):
    a, b = (each.bitcast(dtype).cast("int32") for each, dtype in zip((left, right), dtypes))
    return sum((a * b).shuffle(list(range(term, a.lanes, terms))) for term in range(terms))


def _flushed(x):
    return (abs(x) < float(np.finfo(np.float32).tiny)).select(x * 0, x)


def _dpbf16ps(total, a, b):
    """The upper pair first. Each step rounds once, and takes subnormals for zeros."""
    for half in (lambda word: word & -0x10000, lambda word: word << 16):
        x, y = (_flushed(half(each.bitcast("int32")).bitcast("float32")) for each in (a, b))
        total = _flushed(x.intrinsic("fma", y, _flushed(total)))
    return total


def _pmaddubsw(a, b):
    return _summed_products(a, b, ("uint8", "int8"), 2).at_most(32767).at_least(-32768)


def _pack(dtype):
    """Each 16 bytes of the result come from those of the first operand, then of the second."""

    def emit(a, b):
        limits, piece = np.iinfo(dtype), 8 // np.dtype(dtype).itemsize
        starts = [start + other for start in range(0, a.lanes, piece) for other in (0, a.lanes)]
        both = a.shuffle([start + lane for start in starts for lane in range(piece)], b)
        return both.at_most(limits.max).at_least(limits.min).cast(dtype)

    return emit


def _pshufb(table, indexes):
    code, lanes = table.code, table.lanes
    memory, pieces = code.stack("int8", lanes), code.vector(np.arange(lanes) & -16)
    memory.store(table)
    return (indexes < 0).select(0, (memory + (pieces + (indexes & 15).cast("int64"))).load())


_INSTRUCTIONS = {
    ".pshuf.b": _pshufb,
    ".packssdw": _pack("int16"),
    ".packsswb": _pack("int8"),
    ".packuswb": _pack("uint8"),
    ".vpdpbusd.": lambda total, a, b: total + _summed_products(a, b, ("uint8", "int8"), 4),
    ".vpdpwssd.": lambda total, a, b: total + _summed_products(a, b, ("int16", "int16"), 2),
    ".sdot.": lambda total, a, b: total + _summed_products(a, b, ("int8", "int8"), 4),
    ".dpbf16ps.": _dpbf16ps,
    ".pmadd.ub.sw": _pmaddubsw,
    ".pmaddubs.w.": _pmaddubsw,
    ".pmadd.wd": lambda a, b: _summed_products(a, b, ("int16", "int16"), 2),
    ".pmaddw.d.": lambda a, b: _summed_products(a, b, ("int16", "int16"), 2),
}


@cache
def _function(name, dtype, *types):
    """It takes its operands from memory, 64 bytes apart, and leaves its result on the first."""
    (emit,) = (emit for part, emit in _INSTRUCTIONS.items() if part in name)
    code = Code(host_cpu(), "pointer")
    memory = Pointer(code.parameters[0], "int8")
    operands = ((memory + 64 * i).view(kind).load(lanes) for i, (kind, lanes) in enumerate(types))
    memory.view(dtype).store(emit(*operands))
    return jit.compile_code(code)


def _emulated(name, dtype, *operands):
    """A call, since LLVM would take long over so many copies of the emulation."""
    first, code = operands[0], operands[0].code
    memory = code.stack("int8", 64 * len(operands))
    for index, each in enumerate(operands):
        (memory + 64 * index).view(each.dtype).store(each)
    function = _function(name, dtype, *((each.dtype, each.lanes) for each in operands))
    code.call(code.constant(function.address(jit.ENTRY)), memory)
    return memory.view(dtype).load(first.bitcast(dtype).lanes)


class _Emulated(Cpu):
    """Generators see its features, and LLVM sees the host's."""

    @property
    def feature_string(self):
        return host_cpu().feature_string


def emulate(name, monkeypatch):
    """Compile as for one of the `PROCESSORS` from now on, or for the host itself."""
    if name != "host":
        host, cpu = host_cpu(), PROCESSORS[name]
        cpu = _Emulated(host.triple, host.name, cpu.features, cpu.lanes, cpu.registers)
        use_cpu(monkeypatch, cpu)
        monkeypatch.setattr(dots, "instruction", _emulated)


def assemble(name, module, monkeypatch, precision="fp32"):
    """The assembly of the module's functions, with the real instructions."""
    use_cpu(monkeypatch, PROCESSORS[name])
    return listings(plan_of(module, precision=precision))
