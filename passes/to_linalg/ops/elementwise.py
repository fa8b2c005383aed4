"""Ops on each element alone, among them casts and quantisation."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects import math

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import FLOAT, INTEGER, bit_width, extremes, numpy_dtype
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops import elementwise as ops
from xrelay.dialects.ops import get_definition
from xrelay.dialects.ops.casting import POWERS_OF_TWO
from xrelay.dialects.ops.quantization import Dequantize, DynamicQuantize, Quantize, Scaled
from xrelay.passes.to_linalg.casts import float_info, to_exponent
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.scalars import Scalar
from xrelay.passes.to_linalg.tensors import Tensor, replaced


def _sign(x: Scalar) -> Scalar:
    return x.is_nan().select(x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))


def rounded(x: Scalar, ties: str) -> Scalar:
    return x.rint() if ties == "even" else x.through(math.RoundOp)


def _safe_divisor(b: Scalar) -> Scalar:
    """1 in the place of 0, which an assertion reports, and of -1, by which dividing may trap."""
    return (b.equals(0) | b.equals(-1) if b.is_signed else b.equals(0)).select(1, b)


def divide(a: Scalar, b: Scalar) -> Scalar:
    if a.is_float:
        return a / b
    quotient = a // _safe_divisor(b)
    return b.equals(-1).select(-a, quotient) if a.is_signed else quotient


def _mod(a: Scalar, b: Scalar) -> Scalar:
    """xDSL has no `arith.remf`, so floats get a long division in base 2, which is exact."""
    if not a.is_float:
        return a % _safe_divisor(b)
    is_valid = (abs(a) < np.inf) & (abs(b) > 0)
    rest, unit = is_valid.select(abs(a), 0), is_valid.select(abs(b), 1)
    (largest,) = a.code.repeat(lambda step: step * 2 <= rest, [unit], lambda step: [step * 2])
    rest, _ = a.code.repeat(
        lambda left, _: left >= unit,
        [rest, largest],
        lambda left, step: [(left >= step).select(left - step, left), step / 2],
    )
    return is_valid.select(rest.through(math.CopySignOp, a), np.nan)


def _overshoots(rest: Scalar, b: Scalar) -> Scalar:
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    return (a / b).floor() if a.is_float else divide(a, b) - _overshoots(_mod(a, b), b)


def floor_mod(a: Scalar, b: Scalar) -> Scalar:
    rest = _mod(a, b)
    rest = _overshoots(rest, b).select(rest + b, rest)
    return rest.through(math.CopySignOp, b) if a.is_float else rest


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.is_float:
        return base.through(math.PowFOp, exponent)

    def step(_: Scalar, total: Scalar, square: Scalar, left: Scalar) -> list[Scalar]:
        return [(left & 1).equals(1).select(total * square, total), square * square, left >> 1]

    initial = base.code.unified(1, base, (exponent < 0).select(exponent & 1, exponent))
    power = base.code.loop(bit_width(base.dtype), initial, step)[0]
    return ((exponent < 0) & abs(base).differs(1)).select(0, power)


def _shift(a: Scalar, count: Scalar, is_left: bool) -> Scalar:
    """A count beyond the width, or below 0, shifts every bit out."""
    width = bit_width(a.dtype)
    fits = (count >= 0) & (count < width)
    safe = fits.select(count, width - 1)
    shifted = a << safe if is_left else a >> safe
    return shifted if a.is_signed and not is_left else fits.select(shifted, 0)


_MATH = {op.name.removeprefix("math."): op for op in math.Math.operations}
_IN_MATH = "exp log sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh erf floor ceil"
_ELEMENTS: dict[str, Callable[..., Any]] = {
    **{name: partial(lambda kind, x: x.through(kind), _MATH[name]) for name in _IN_MATH.split()},
    "negative": operator.neg,
    "abs": abs,
    "sign": _sign,
    "isnan": Scalar.is_nan,
    "isinf": lambda x: abs(x).equals(np.inf),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": divide,
    "mod": _mod,
    "floor_divide": floor_divide,
    "floor_mod": floor_mod,
    "power": _power,
    "maximum": Scalar.maximum,
    "minimum": Scalar.minimum,
    "equal": Scalar.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    **dict.fromkeys(("logical_not", "bitwise_not"), operator.invert),
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
    "left_shift": partial(_shift, is_left=True),
    "right_shift": partial(_shift, is_left=False),
    "where": Scalar.select,
}
_DIVISIONS = (ops.Divide, ops.Mod, ops.FloorDivide, ops.FloorMod)


@lowers(*map(get_definition, _ELEMENTS))
def elementwise(code: Code, spec: OpDef, result: TensorType, *operands: Tensor) -> Tensor:
    element, last, known = _ELEMENTS[spec.name], operands[-1], operands[-1].array
    if isinstance(spec, _DIVISIONS) and last.dtype in INTEGER and (known is None or 0 in known):
        is_empty = code.scalar(operands[0].size).equals(0)
        code.check_all(last, lambda b: b.differs(0) | is_empty, "integer division by zero")
    if isinstance(spec, ops.Power) and known is not None and known.size == 1:
        element = _SHORT_POWERS.get(float(known.item()), element)
    return code.generate(result.shape, result.dtype, lambda _, *x: element(*x), *operands)


_SHORT_POWERS: dict[float, Callable[..., Scalar]] = {
    2: lambda x, _: x * x,
    3: lambda x, _: x * x * x,
}


@lowers(ops.Copy)
def copy(code: Code, spec: OpDef, result: TensorType, data: Tensor) -> Tensor:
    return data


@lowers(ops.Round)
def round_(code: Code, spec: ops.Round, result: TensorType, data: Tensor) -> Tensor:
    return code.map(result.dtype, lambda x: rounded(x, spec.ties), data)


def _saturated(x: Scalar, dtype: str) -> Scalar:
    largest = float(float_info(dtype).max)
    return (x if x.is_float else x.astype("float64")).clip(-largest, largest)


@lowers(ops.Cast)
def cast(code: Code, spec: ops.Cast, result: TensorType, data: Tensor) -> Tensor:
    def element(x: Scalar) -> Scalar:
        if spec.dtype == POWERS_OF_TWO:
            return to_exponent(x.astype("float32"), spec.saturate, spec.rounding)
        return _saturated(x, spec.dtype) if spec.saturate and spec.dtype in FLOAT else x

    found = code.map(result.dtype, element, data)
    if not spec.saturate and spec.dtype != POWERS_OF_TWO:
        code.cast_from[found.ssa] = data
    return found


@lowers(ops.Reinterpret)
def reinterpret(code: Code, spec: OpDef, result: TensorType, data: Tensor) -> Tensor:
    def element(x: Scalar) -> Scalar:
        width, dtype = bit_width(x.dtype), result.dtype
        if width >= 8 and "bool" not in (x.dtype, dtype):
            return x.view(dtype)
        bits = x.astype("uint8") if x.dtype == "bool" else x.view("uint8") & (1 << width) - 1
        return bits.view(dtype) if dtype in FLOAT else bits

    return code.map(result.dtype, element, data)


def spread(code: Code, spec: Scaled, parameter: Tensor, data: Tensor) -> Tensor:
    """A scale or zero point, shaped to broadcast against the data."""
    if parameter.size == 1:
        return parameter.reshape(())
    if spec.block_size <= 0:
        return parameter.along(spec.axis, data.rank)
    axis = spec.axis % data.rank
    return code.generate(
        data.shape,
        parameter.dtype,
        lambda at: parameter[replaced(at, axis, at[axis] // spec.block_size)],
    )


def to_integer(whole: Scalar, dtype: str) -> Scalar:
    """A whole float as the nearest value of an integer dtype, whose least stands for NaN."""
    least, most = map(int, extremes(numpy_dtype(dtype)))
    inside = (whole >= float(least)).select(whole, float(least)).astype(dtype)
    return (whole >= float(most)).select(whole.code.scalar(most, dtype), inside)


@lowers(Quantize)
def quantize(code: Code, spec: Quantize, result: TensorType, data: Tensor, *by: Tensor) -> Tensor:
    dtypes = {data.dtype, by[0].dtype}
    wide = "float32" if dtypes <= FLOAT - {"float64"} or max(map(bit_width, dtypes)) < 32 else ""
    is_shared = len(dtypes) == 1 and dtypes <= FLOAT
    precision = spec.precision or (data.dtype if is_shared else wide or "float64")

    def element(x: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        quotient = (x.astype(precision) / scale.astype(precision)).astype(precision).widened()
        if result.dtype in INTEGER:
            quotient = quotient.astype("float64") if bit_width(result.dtype) > 16 else quotient
            return to_integer(rounded(quotient, spec.ties) + zero, result.dtype)
        shifted = zero.equals(0).select(quotient, quotient + zero)
        return _saturated(shifted, result.dtype) if spec.saturate else shifted

    return code.map(result.dtype, element, data, *(spread(code, spec, x, data) for x in by))


@lowers(Dequantize)
def dequantize(code: Code, spec: Scaled, result: TensorType, data: Tensor, *by: Tensor) -> Tensor:
    wide = "float64" if result.dtype == "float64" else "float32"
    parameters = [spread(code, spec, each, data) for each in by]
    return code.map(
        result.dtype, lambda x, by, zero: (x.astype(wide) - zero) * by, data, *parameters
    )


@lowers(DynamicQuantize)
def dynamic_quantize(code: Code, spec: OpDef, result: TensorType, data: Tensor) -> list[Tensor]:
    relay = code.relay
    low, high = relay.minimum(relay.min(data), 0), relay.maximum(relay.max(data), 0)
    scale = code.map("float32", lambda a, b: a.equals(b).select(1, (b - a) / 255), low, high)
    zero = code.map("uint8", lambda a, by: to_integer((-a / by).rint(), "uint8"), low, scale)
    return [relay.apply(Quantize(out_dtype="uint8"), data, scale, zero), scale, zero]
