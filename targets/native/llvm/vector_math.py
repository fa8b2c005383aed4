"""Mathematical functions. Those on float32 are inline, and good to a few units in the last place.

The coefficients are minimax fits of the relative error, lowest power first.
"""

import math
from collections.abc import Sequence

from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.values import Value

_EXP = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368716, 0.0013814601)
_SHORT_EXP = (1.0, 0.9999997, 0.4999915, 0.16667637, 0.041897967, 0.008290308)
_ERF = (
    *(0.1410474, 0.08952441, 0.024542194, 0.003374031, 0.001328119),
    *(0.00026289222, 3.1638247e-05, -3.2640542e-06, 4.669071e-06),
)
"""Of `(erfc(x) ** (-1 / 8) - 1) / x`, from 0 to 4."""
_TAIL_ODD = (0.09973546, 0.008673234, 0.00022835855)
_TAIL_EVEN = (0.044763338, 0.0008496753, 3.7802136e-05, 8.211867e-07, 1.6949725e-08)
"""The odd and even powers of `(2 * normal_cdf(-x)) ** (-1 / 8) - 1`, fitted for GELU's error.

None is negative, so a huge `x` gives infinity and not NaN.
"""
_TANH_ABOVE = (1.0, 0.13379717, 0.0034940336, 2.0583466e-05, 1.33190525e-08)
_TANH_BELOW = (1.0, 0.46713033, 0.025871068, 0.0003283091, 7.762011e-07)
_TANH_END = 9.02
"""From here on, `tanh` rounds to 1."""
_LN2_HIGH = 0.693359375
"""Few enough bits that its product with an exponent is exact."""
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23
"""Adding it leaves the nearest integer in the low bits of a float32."""
_ROUNDER_64 = 1.5 * 2**52
_PI_HIGH = round(math.pi * 2**28) / 2**28
_PI_LOW = (math.pi - _PI_HIGH) + math.sin(math.pi)  # the sine is what `math.pi` lacks


def is_nan(x: Value) -> Value:
    return x.differs(x)


def maximum(a: Value, b: Value) -> Value:
    """As numpy's, it is NaN if either is."""
    return is_nan(b).select(b, a.at_least(b)) if a.is_float else a.at_least(b)


def minimum(a: Value, b: Value) -> Value:
    return is_nan(b).select(b, a.at_most(b)) if a.is_float else a.at_most(b)


def from_libm(name: str, *args: Value) -> Value:
    """The C library's function, lane by lane."""
    code = args[0].code
    first, *_ = operands = code.unify(*args)
    callee = f"{name}f" if first.dtype == "float32" else name
    calls = [
        code.call(callee, *(each.lane(lane) for each in operands), dtype=first.dtype)
        for lane in range(first.lanes)
    ]
    return code.pack(calls)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.constant(coefficients[-1], x.dtype, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = total.multiply_add(x, coefficient)
    return total


def _split_exp(x: Value) -> tuple[Value, Value]:
    """`p` and the bits of `_ROUNDER + n`, with `exp(x) == p * 2**n`."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = whole.multiply_add(-_LN2_LOW, whole.multiply_add(-_LN2_HIGH, x))
    return _polynomial(rest, _EXP), shifted.bitcast("int32")


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 127) << 23).bitcast("float32")


def exp(x: Value) -> Value:
    if x.dtype != "float32":
        return from_libm("exp", x)
    fraction, bits = _split_exp(x.at_least(-104.0).at_most(89.0))
    # Two factors, so that the result can overflow and be subnormal.
    half = bits >> 1
    return fraction * _power_of_two(half) * _power_of_two(bits - half)


def exp_of_nonpositive(x: Value) -> Value:
    """A cheaper `exp` for softmax.

    The power of two is 2**24 too large and the fraction as much too small, so that only their
    product can be subnormal. For a masked score the power is 0, which avoids a slow underflow.
    """
    if x.dtype != "float32":
        return exp(x)
    x, biased = x.at_least(-104.5), _ROUNDER + 127 + 24
    shifted = x.multiply_add(1 / math.log(2), biased)
    rest = (shifted - biased).multiply_add(-math.log(2), x)
    fraction = _polynomial(rest, [each * 2.0**-24 for each in _SHORT_EXP])
    return fraction * (shifted.bitcast("int32") << 23).bitcast("float32")


def sigmoid(x: Value) -> Value:
    """Both sides of the quotient are scaled, so that `exp` overflows only where the result is 0."""
    if x.dtype != "float32":
        power = exp(x.at_most(40.0))
        return power / (1 + power)
    x, biased = x.at_most(30.0).at_least(-111.0), _ROUNDER + 127 - 32
    shifted = x.multiply_add(-1 / math.log(2), biased)
    whole = shifted - biased
    rest = whole.multiply_add(_LN2_LOW, whole.multiply_add(_LN2_HIGH, x))
    fraction = _polynomial(rest, [each * (-1) ** power for power, each in enumerate(_SHORT_EXP)])
    scale = (shifted.bitcast("int32") << 23).bitcast("float32")
    return 2.0**-32 / fraction.multiply_add(scale, 2.0**-32)


def erf(x: Value) -> Value:
    """From the odds `erf / erfc`, so that it is accurate both near 0 and near 1."""
    if x.dtype != "float32":
        return from_libm("erf", x)
    size = abs(x).at_most(5.0)
    square = size * size
    halves = _polynomial(square, _ERF[1::2]).multiply_add(size, _polynomial(square, _ERF[::2]))
    odds = size * halves
    for _ in range(3):
        odds = odds * (odds + 2)  # squares `1 + odds`
    return (odds / (odds + 1)).intrinsic("copysign", x)


def normal_cdf(x: Value) -> Value:
    """`(1 + erf(x / sqrt(2))) / 2`, from the tail, in which nothing cancels."""
    if x.dtype != "float32":
        return from_libm("erfc", x * -math.sqrt(0.5)) * 0.5
    even = x * x  # two short chains of instructions overlap better than one long one
    root = _polynomial(even, _TAIL_EVEN).multiply_add(even, abs(x) * _polynomial(even, _TAIL_ODD))
    square = root.multiply_add(root + 2, 1.0)
    fourth = square * square
    tail = 0.5 / (fourth * fourth)
    return (x.bitcast("int32") < 0).select(tail, 1 - tail)


def tanh(x: Value) -> Value:
    if x.dtype != "float32":
        return from_libm("tanh", x)
    square = (x * x).at_most(_TANH_END**2)
    ratio = x * _polynomial(square, _TANH_ABOVE) / _polynomial(square, _TANH_BELOW)
    return ratio.at_least(-1.0).at_most(1.0)


def log(x: Value) -> Value:
    if x.dtype != "float32":
        return from_libm("log", x)
    subnormal = x < 2.0**-126
    root_half = 0x3F3504F3
    bits = subnormal.select(x * 2.0**23, x).bitcast("int32") - root_half
    exponent = (bits >> 23).cast("float32")
    exponent = subnormal.select(exponent - 23, exponent)
    mantissa = ((bits & 0x7FFFFF) + root_half).bitcast("float32")
    # log(m) is twice the inverse hyperbolic tangent of (m - 1) / (m + 1).
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / odd for odd in range(1, 11, 2)])
    result = exponent.multiply_add(_LN2_HIGH, exponent.multiply_add(_LN2_LOW, series))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected by what the rounding lost."""
    total = x + 1
    kept = total - 1
    return (kept.equals(0) | x.equals(math.inf)).select(x, log(total) * (x / kept))


def expm1(x: Value) -> Value:
    """Near 0 it is `2 * t / (1 - t)` with `t = tanh(x / 2)`, where nothing cancels."""
    half = tanh(x * 0.5)
    return (abs(x) < 0.5).select(2 * half / (1 - half), exp(x) - 1)


def _sine(x: Value, name: str, quarter_turns: int) -> Value:
    """`sin(x + quarter_turns * pi / 2)`. The angle is reduced in float64; a huge one, by libm."""
    if x.dtype != "float32":
        return from_libm(name, x)
    code, wide = x.code, x.cast("float64")
    assert isinstance(code, Code)
    shifted = wide.multiply_add(1 / math.pi, quarter_turns / 2) + _ROUNDER_64
    half_turns = (shifted - _ROUNDER_64) - quarter_turns / 2
    rest = half_turns.multiply_add(-_PI_LOW, half_turns.multiply_add(-_PI_HIGH, wide))
    angle = rest.cast("float32")
    sign = shifted.bitcast("int64").cast("int32") << 31
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    value = angle * _polynomial(angle * angle, series)
    result = code.variable((value.bitcast("int32") ^ sign).bitcast("float32"))
    with code.when((abs(x) > 1e6).any()):
        lanes = code.stack("float32", x.lanes)
        lanes.store(x)
        with code.loop(0, x.lanes) as lane:
            (lanes + lane).store(from_libm(name, (lanes + lane).load()))
        result.value = lanes.load(x.lanes)
    return result.value


def sin(x: Value) -> Value:
    return _sine(x, "sin", 0)


def cos(x: Value) -> Value:
    return _sine(x, "cos", 1)
