"""Floats to bytes, with the processor's saturating instructions."""

import numpy as np

from xrelay.targets.native.llvm import dots
from xrelay.targets.native.llvm.values import Value

_FAR = 1 << 14
"""With any zero point, it saturates."""


def saturated_bytes(numbers: Value, zero_point: Value, dtype: str, fits: bool) -> Value:
    """Float32 rounded to even, plus a zero point that is a byte. NaN becomes the least number.

    If each surely `fits` int32, that spares a step.
    """
    code, lanes = numbers.code, numbers.lanes
    numbers, zero_point = numbers if fits else numbers.at_most(_FAR), zero_point.cast("int16")
    # On x86, NaN and all that is out of range become the least int32 anyway.
    if not fits and not code.cpu.is_x86:
        numbers = (numbers > -_FAR).select(numbers, -_FAR)
    name = f"llvm.lrint.{code.constant(0, 'int32', lanes).suffix}.{numbers.suffix}"
    whole = code.call(name, numbers, dtype="int32", lanes=lanes)
    fills_packs = code.cpu.lanes < lanes <= 4 * code.cpu.lanes and zero_point.lanes == 1
    if fills_packs and dots.has_wide_integers(code.cpu):
        return _packed(whole, zero_point, dtype)
    return _narrowed(_narrowed(whole, "int16").intrinsic("sadd.sat", zero_point), dtype)


def _narrowed(numbers: Value, dtype: str) -> Value:
    limits = np.iinfo(dtype)
    return numbers.intrinsic("smin", limits.max).intrinsic("smax", limits.min).cast(dtype)


def _packed(whole: Value, zero_point: Value, dtype: str) -> Value:
    """x86 packs within 16 bytes. LLVM would restore the order after each pack, not just once."""
    lanes, count = whole.code.cpu.lanes, whole.lanes
    spelling = {8: "x86.avx2.{}", 16: "x86.avx512.{}.512"}[lanes]
    vectors = [
        whole.shuffle([min(start + lane, count - 1) for lane in range(lanes)])
        for start in range(0, count, lanes)
    ]
    name = spelling.format("packssdw")
    halves = [
        dots.instruction(name, "int16", pair[0], pair[-1]).intrinsic("sadd.sat", zero_point)
        for pair in (vectors[:2], vectors[2:])
        if pair
    ]
    name = spelling.format("packsswb" if dtype == "int8" else "packuswb")
    words = dots.instruction(name, dtype, halves[0], halves[-1]).bitcast("int32")
    order = [4 * piece + vector for vector in range(4) for piece in range(lanes // 4)]
    return words.shuffle(order).bitcast(dtype).shuffle(list(range(count)))
