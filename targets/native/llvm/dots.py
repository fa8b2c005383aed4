"""Instructions that multiply the narrow numbers in two 32-bit words, and add up the products."""

from collections.abc import Callable
from typing import NamedTuple

from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.values import Value

_UNSATURATED = 64
"""Two products of a byte with weights of up to this size fit in int16: 2 * 255 * 64 < 2 ** 15."""


class Dot(NamedTuple):
    """`multiply_add(left, right, total)` takes three vectors of the dtype of the `sums`."""

    left: str
    """The dtype of the numbers in a word of the left operand. Those on the right are as wide."""
    sums: str
    multiply_add: Callable[[Value, Value, Value], Value]
    temporaries: int = 0
    """The registers that it needs besides those of its operands."""

    @property
    def terms(self) -> int:
        return 32 // BITS[self.left]


def byte_dot(cpu: Cpu, largest_weight: int) -> Dot | None:
    """Four bytes times four int8 weights, if the processor can do that exactly."""
    if _has_vnni(cpu):
        return Dot("uint8", "int32", _vpdpbusd)
    if "dotprod" in cpu.features and cpu.lanes == 4:
        return Dot("int8", "int32", _sdot)
    if has_wide_integers(cpu) and largest_weight <= _UNSATURATED:
        return Dot("uint8", "int32", _vpmaddubsw, temporaries=2)
    return None


def pair_dot(cpu: Cpu) -> Dot:
    """Two int16 times two int16, which is exact everywhere."""
    if _has_vnni(cpu):
        return Dot("int16", "int32", _vpdpwssd)
    if has_wide_integers(cpu) or (cpu.is_x86 and cpu.lanes == 4):
        return Dot("int16", "int32", _pmaddwd, temporaries=1)
    return Dot("int16", "int32", _portable_pairs, temporaries=6)


class Chain(NamedTuple):
    """Up to `longest` dots in a row, from zero. `finish` makes int32 of what they have summed."""

    dot: Dot
    longest: int = 1 << 12
    finish: Callable[[Value], Value] = lambda sums: sums


def code_chain(cpu: Cpu, bits: int) -> Chain:
    """Unsigned codes of so many bits on the left, times numbers in -127..127."""
    dot = byte_dot(cpu, 2**bits - 1) or pair_dot(cpu)
    if dot.multiply_add is not _vpmaddubsw:
        return Chain(dot)
    return Chain(dot._replace(multiply_add=_add_in_halves), 128 >> bits, _sum_of_halves)


def bf16_dot(cpu: Cpu) -> Dot | None:
    """Two bfloat16 times two, each given as its bits."""
    has_it = "avx512bf16" in cpu.features and cpu.lanes == 16
    return Dot("uint16", "float32", _vdpbf16ps) if has_it else None


def _has_vnni(cpu: Cpu) -> bool:
    return {16: "avx512vnni", 8: "avxvnni"}.get(cpu.lanes) in cpu.features


def has_wide_integers(cpu: Cpu) -> bool:
    return {16: "avx512bw", 8: "avx2"}.get(cpu.lanes) in cpu.features


def instruction(name: str, dtype: str, *operands: Value) -> Value:
    """An intrinsic whose result fills as many bits as an operand. Tests emulate it by its name."""
    first = operands[0]
    lanes = first.lanes * BITS[first.dtype] // BITS[dtype]
    return first.code.call(f"llvm.{name}", *operands, dtype=dtype, lanes=lanes)


def _vpdpbusd(left: Value, right: Value, total: Value) -> Value:
    operands = total, left.bitcast("uint8"), right.bitcast("int8")
    return instruction(f"x86.avx512.vpdpbusd.{32 * total.lanes}", "int32", *operands)


def _vpdpwssd(left: Value, right: Value, total: Value) -> Value:
    operands = total, left.bitcast("int16"), right.bitcast("int16")
    return instruction(f"x86.avx512.vpdpwssd.{32 * total.lanes}", "int32", *operands)


def _vdpbf16ps(left: Value, right: Value, total: Value) -> Value:
    operands = total, left.bitcast("int32"), right.bitcast("int32")  # LLVM retypes them to bfloat
    return instruction("x86.avx512bf16.dpbf16ps.512", "float32", *operands)


def _sdot(left: Value, right: Value, total: Value) -> Value:
    operands = total, right.bitcast("int8"), left.bitcast("int8")
    return instruction("aarch64.neon.sdot.v4i32.v16i8", "int32", *operands)


def _pmaddwd(left: Value, right: Value, total: Value) -> Value:
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.lanes]
    return total + instruction(
        f"x86.{name}", "int32", left.bitcast("int16"), right.bitcast("int16")
    )


def paired_products(unsigned: Value, signed: Value) -> Value:
    """`vpmaddubsw`: each int16 is the saturated sum of two products of bytes."""
    left, right = unsigned.bitcast("uint8"), signed.bitcast("int8")
    name = {32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}[left.lanes]
    return instruction(f"x86.{name}", "int16", left, right)


def _add_in_halves(left: Value, right: Value, total: Value) -> Value:
    """Each half of a word sums two of the four products, as an int16."""
    return (total.bitcast("int16") + paired_products(left, right)).bitcast("int32")


def _sum_of_halves(words: Value) -> Value:
    ones, zero = (words.code.constant(word, "int32", words.lanes) for word in (0x10001, 0))
    return _pmaddwd(words, ones, zero)


def _vpmaddubsw(left: Value, right: Value, total: Value) -> Value:
    zero = total.code.constant(0, "int32", total.lanes)
    return total + _sum_of_halves(_add_in_halves(left, right, zero))


def _portable_pairs(left: Value, right: Value, total: Value) -> Value:
    products = left.bitcast("int16").cast("int32") * right.bitcast("int16").cast("int32")
    even, odd = (products.shuffle(list(range(first, products.lanes, 2))) for first in (0, 1))
    return total + (even + odd)
