"""Ops that work on each element alone, broadcasting their operands as numpy does."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import (
    ANY,
    BOOL,
    FLOAT,
    INTEGER,
    NUMBER,
    Array,
    bit_width,
    dtype_name,
    extremes,
    holds_integers,
    numpy_dtype,
    widen,
)
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import broadcasting
from xrelay.dialects.ops import temporaries
from xrelay.dialects.ops.casting import Rounding, convert


class Elementwise(OpDef):
    """The result has the broadcast shape, and the dtype of the last operand or `result_dtype`."""

    result_dtype: ClassVar[str | None] = None
    on_dims: ClassVar[Callable[..., Dim] | None] = None
    """The op on elements that are dims."""
    follow_layout = broadcasting

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        shape = rules.broadcast(*(operand.shape for operand in operands))
        return TensorType(shape, self.result_dtype or operands[-1].dtype)

    def track(self, *operands: Array) -> Any:
        function = type(self).on_dims
        return function and np.frompyfunc(function, len(operands), 1)(*operands)


def _truth(relation: Relation) -> Dim:
    return dims.select(relation, 1, 0)


# One operand


class Unary(Elementwise, fusion=Fusion.ELEMENTWISE):
    operands = (Operand("data", NUMBER),)
    examples = (Example("f32[n, 3]", result="f32[n, 3]"), Example("i32[]", result="i32[]"))


class FloatUnary(Unary):
    operands = (Operand("data", FLOAT),)
    examples = (
        Example("f32[n, 3]", result="f32[n, 3]"),
        Example("f16[]", result="f16[]"),
        Example("i32[n]", error="must be a float"),
    )


class Copy(Unary, name="copy"):
    """The data as it is."""

    operands = (Operand("data"),)
    compute = on_dims = staticmethod(lambda data: data)


class Negative(Unary, name="negative"):
    """`-data`."""

    compute = on_dims = staticmethod(lambda data: -data)


class Abs(Unary, name="abs"):
    compute = staticmethod(np.abs)
    on_dims = staticmethod(lambda a: dims.maximum(a, -a))


class Sign(Unary, name="sign"):
    compute = staticmethod(np.sign)


class Relu(Unary, name="nn.relu"):
    """`max(data, 0)`."""

    compute = staticmethod(lambda data: np.maximum(data, data.dtype.type(0)))
    on_dims = staticmethod(lambda a: dims.maximum(a, 0))

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.maximum(data, 0)


class Exp(FloatUnary, name="exp"):
    compute = staticmethod(np.exp)


class Log(FloatUnary, name="log"):
    compute = staticmethod(np.log)


class Sqrt(FloatUnary, name="sqrt"):
    compute = staticmethod(np.sqrt)


class Rsqrt(FloatUnary, name="rsqrt"):
    """`1 / sqrt(data)`."""

    compute = staticmethod(lambda data: 1 / np.sqrt(widen(data)))

    def decompose(self, relay: Ops, data: Term) -> Term:
        return 1 / relay.sqrt(data)


class Sin(FloatUnary, name="sin"):
    compute = staticmethod(np.sin)


class Cos(FloatUnary, name="cos"):
    compute = staticmethod(np.cos)


class Tanh(FloatUnary, name="tanh"):
    compute = staticmethod(np.tanh)


class Sigmoid(FloatUnary, name="sigmoid"):
    """`1 / (1 + exp(-data))`."""

    def compute(self, data: Array) -> Array:
        power = np.exp(np.minimum(widen(data), 40))  # from 40 on, the result rounds to 1
        return power / (1 + power)

    def decompose(self, relay: Ops, data: Term) -> Term:
        return 1 / (1 + relay.exp(-data.widened()))


# A minimax fit of atanh(erf(x)) / x as a polynomial in x*x, highest power first. Past the range
# of the fit it only rises, so the result stays 1.
_ERF_FIT = (
    *(1.4185527e-07, -5.6685217e-06, 8.7637556e-05, -0.0006197851),
    *(-0.00019183049, 0.102769054, 1.1283792),
)
_ERF_BLOCK = 1 << 15
"""Elements at a time, so that the temporaries stay in cache."""


class Erf(FloatUnary, name="erf"):
    """The error function."""

    def compute(self, data: Array) -> Array:
        """numpy has no erf, and scipy's is not vectorised. The fit is within 4 ulp of float32."""
        if data.dtype == np.float64:
            from scipy.special import erf

            return erf(data)
        result = temporaries.empty(data.shape, np.dtype(np.float32))
        source, target = widen(data).reshape(-1), result.reshape(-1)
        first, *others, last = (np.array(each, np.float32) for each in _ERF_FIT)
        room = temporaries.empty((min(data.size, _ERF_BLOCK),), result.dtype)
        for start in range(0, data.size, _ERF_BLOCK):
            block = slice(start, start + _ERF_BLOCK)
            x, total = source[block], target[block]
            square = np.square(x, out=room[: x.size])
            np.multiply(square, first, out=total)
            for coefficient in others:
                total += coefficient
                total *= square
            total += last
            total *= x
            np.tanh(total, out=total)
        return result


class Floor(FloatUnary, name="floor"):
    compute = staticmethod(np.floor)


class Ceil(FloatUnary, name="ceil"):
    compute = staticmethod(np.ceil)


class Trunc(FloatUnary, name="trunc"):
    compute = staticmethod(np.trunc)

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.where(data < 0, relay.ceil(data), relay.floor(data))


class Round(FloatUnary, name="round"):
    """The nearest whole number. Relay rounds a tie away from zero, and ONNX to the even one."""

    ties: Literal["away", "even"] = "away"

    def compute(self, data: Array) -> Array:
        if self.ties == "even":
            return np.rint(data)
        whole = np.trunc(data)
        return np.where(np.abs(data - whole) >= 0.5, whole + np.sign(data), whole)


class LeakyRelu(FloatUnary, name="nn.leaky_relu"):
    """`alpha * data` below zero, and the data elsewhere."""

    alpha: float = 0.25

    def compute(self, data: Array) -> Array:
        return np.where(data < 0, widen(data) * self.alpha, data)

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.where(data < 0, data * self.alpha, data)


class Gelu(FloatUnary, name="nn.gelu"):
    """`data * (1 + erf(data / sqrt(2))) / 2`, or its approximation by tanh."""

    examples = (*FloatUnary.examples, Example("f32[n]", approximate="tanh", result="f32[n]"))
    approximate: Literal["none", "tanh"] = "none"

    def compute(self, data: Array) -> Array:
        x = widen(data)
        if self.approximate == "tanh":
            return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + Erf().compute(x * 0.5**0.5))

    def decompose(self, relay: Ops, data: Term) -> Term:
        x = data.widened()
        if self.approximate == "tanh":
            return 0.5 * x * (1 + relay.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * (x * x * x))))
        return 0.5 * x * (1 + relay.erf(x * 0.5**0.5))


class Silu(FloatUnary, name="nn.silu"):
    """`data * sigmoid(data)`."""

    def decompose(self, relay: Ops, data: Term) -> Term:
        return data * relay.sigmoid(data)


class HardSigmoid(FloatUnary, name="nn.hard_sigmoid"):
    """`clip(alpha * data + beta, 0, 1)`."""

    alpha: float = 1 / 6
    beta: float = 0.5

    def decompose(self, relay: Ops, data: Term) -> Term:
        return relay.clip(data * self.alpha + self.beta, 0, 1)


class HardSwish(FloatUnary, name="nn.hard_swish"):
    """`data * nn.hard_sigmoid(data)`."""

    def decompose(self, relay: Ops, data: Term) -> Term:
        return data * relay.nn.hard_sigmoid(data)


class Clip(Unary, name="clip"):
    """`min(max(data, a_min), a_max)`. NaN stays NaN."""

    examples = (Example("f32[n]", a_min=0, a_max=6, result="f32[n]"),)
    a_min: float = -np.inf
    a_max: float = np.inf

    def limits(self, dtype: str) -> list[float]:
        """The two limits as values of the dtype."""
        least, most = extremes(numpy_dtype(dtype))
        limits = [self.a_min, self.a_max]
        return limits if dtype in FLOAT else [int(min(max(each, least), most)) for each in limits]

    def compute(self, data: Array) -> Array:
        data = widen(data)  # some narrow floats have no infinity
        low, high = np.array(self.limits(dtype_name(data.dtype)), data.dtype)
        return np.minimum(np.maximum(data, low), high)

    def decompose(self, relay: Ops, data: Term) -> Term:
        data = data.widened() if bit_width(data.dtype) <= 8 else data
        low, high = (relay.const(each, data.dtype) for each in self.limits(data.dtype))
        return relay.minimum(relay.maximum(data, low), high)

    def track(self, *operands: Array) -> Any:
        def clip(dim: Dim) -> Dim:
            dim = dim if self.a_min == -np.inf else dims.maximum(dim, int(self.a_min))
            return dim if self.a_max == np.inf else dims.minimum(dim, int(self.a_max))

        fits = self.a_min < 2**31 and self.a_max > -(2**31)
        return np.frompyfunc(clip, 1, 1)(*operands) if fits else None


class IsNan(FloatUnary, name="isnan"):
    examples = (Example("f32[n]", result="bool[n]"),)
    result_dtype = "bool"
    compute = staticmethod(np.isnan)


class IsInf(FloatUnary, name="isinf"):
    examples = IsNan.examples
    result_dtype = "bool"
    compute = staticmethod(np.isinf)


class IsFinite(FloatUnary, name="isfinite"):
    examples = IsNan.examples
    result_dtype = "bool"
    compute = staticmethod(np.isfinite)

    def decompose(self, relay: Ops, data: Term) -> Term:
        return abs(data.widened()) < np.inf


class LogicalNot(Unary, name="logical_not"):
    operands = (Operand("data", BOOL),)
    examples = (Example("bool[n]", result="bool[n]"),)
    compute = staticmethod(np.logical_not)
    on_dims = staticmethod(lambda a: 1 - a)


class Cast(Unary, name="cast"):
    """Convert to `dtype`. A float truncates to an integer, which is unspecified if out of range.

    `saturate` and `rounding` are ONNX's options for 8-bit floats; see `casting.convert`.
    """

    operands = (Operand("data"),)
    examples = (
        Example("i64[n]", dtype="float32", result="f32[n]"),
        Example("f32[n]", dtype="float8_e5m2", saturate=True, result="f8_e5m2[n]"),
    )
    dtype: DType
    saturate: bool = False
    rounding: Rounding = "nearest"

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        if not self.dtype:
            raise Error("cannot cast to ''")
        return operands[0].with_dtype(self.dtype)

    def compute(self, data: Array) -> Array:
        return convert(data, self.dtype, self.saturate, self.rounding)

    def track(self, *operands: Array) -> Any:
        if self.dtype != "bool":
            return operands[0]
        return np.frompyfunc(lambda a: _truth(Relation(a, "!=", 0)), 1, 1)(*operands)


class Reinterpret(Unary, name="reinterpret"):
    """The same bits as another dtype of the same width."""

    operands = (Operand("data", NUMBER | BOOL),)
    examples = (
        Example("f32[n]", dtype="int32", result="i32[n]"),
        Example("f32[n]", dtype="int64", error="differ in width"),
    )
    dtype: DType

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        source = operands[0].dtype
        if self.dtype not in NUMBER | BOOL or bit_width(self.dtype) != bit_width(source):
            raise Error(f"{source} and {self.dtype} differ in width")
        return operands[0].with_dtype(self.dtype)

    def compute(self, data: Array) -> Array:
        return (
            data.view(np.uint8) != 0 if self.dtype == "bool" else data.view(numpy_dtype(self.dtype))
        )


# Two operands


def _pair(dtypes: frozenset[str]) -> tuple[Operand, ...]:
    return Operand("lhs", dtypes), Operand("rhs", like="lhs")


class Binary(Elementwise, fusion=Fusion.BROADCAST):
    operands = _pair(NUMBER)
    examples = (
        Example("f32[n, 1, 3]", "f32[m, 1]", result="f32[n, m, 3]"),
        Example("f32[n]", "f32[m]", result="f32[broadcast(m, n)]"),
        Example("i32[n] in 1..9", "i32[] in 1..3", result="i32[n]"),
        Example("f32[2]", "f32[3]", error="the shapes broadcast"),
        Example("f32[2]", "i32[2]", error="must be float32 like 'lhs'"),
    )


class Add(Binary, name="add"):
    """The sum."""

    commutative = True
    compute = on_dims = staticmethod(lambda a, b: a + b)


class Subtract(Binary, name="subtract"):
    """The difference."""

    compute = on_dims = staticmethod(lambda a, b: a - b)


class Multiply(Binary, name="multiply"):
    """The product."""

    commutative = True
    compute = on_dims = staticmethod(lambda a, b: a * b)


def _check_divisor(dividend: Array, divisor: Array) -> None:
    if holds_integers(divisor) and dividend.size and np.count_nonzero(divisor) < divisor.size:
        raise Error("integer division by zero")


def _floor_quotient(a: Dim, b: Dim) -> Dim:
    """Opaque unless the divisor cannot be 0, so that the failure is left to the run."""
    return dims.floordiv(a, b) if Relation(b, "!=", 0).decide() else dims.opaque()


def _truncated_quotient(a: Dim, b: Dim) -> Dim:
    if dims.proves_le(b, -1):
        return -_truncated_quotient(a, -b)
    if not dims.proves_le(1, b):
        return dims.opaque()
    return dims.select(Relation(0, "<=", a), a // b, -(-a // b))


class Divide(Binary, name="divide"):
    """The quotient. Integers truncate towards zero, and their division by zero is an error."""

    on_dims = staticmethod(_truncated_quotient)

    def compute(self, a: Array, b: Array) -> Array:
        _check_divisor(a, b)
        return (a - np.fmod(a, b)) // b if holds_integers(a) else a / b


class Mod(Binary, name="mod"):
    """The remainder with the sign of the dividend."""

    on_dims = staticmethod(lambda a, b: a - _truncated_quotient(a, b) * b)

    def compute(self, a: Array, b: Array) -> Array:
        _check_divisor(a, b)
        return np.fmod(a, b)


class FloorDivide(Binary, name="floor_divide"):
    """The quotient, rounded down."""

    on_dims = staticmethod(_floor_quotient)

    def compute(self, a: Array, b: Array) -> Array:
        _check_divisor(a, b)
        return a // b if holds_integers(a) else np.floor(a / b)


class FloorMod(Binary, name="floor_mod"):
    """The remainder with the sign of the divisor."""

    on_dims = staticmethod(lambda a, b: a - _floor_quotient(a, b) * b)

    def compute(self, a: Array, b: Array) -> Array:
        _check_divisor(a, b)
        return np.mod(a, b)


class Power(Binary, name="power"):
    """The first operand to the power of the second."""

    def compute(self, base: Array, exponent: Array) -> Array:
        if holds_integers(base):
            # A negative power truncates to 0, unless the base is 1 or -1.
            power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
            return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)
        if exponent.ndim == 0 and exponent in (2, 3):
            return base * base if exponent == 2 else widen(base) * base * base
        power, halves = np.power(base, exponent), exponent == 0.5
        if halves.any():  # numpy may take a square root, which differs at -0 and -inf
            return np.where(halves & ((base == 0) | np.isinf(base)), np.abs(base), power)
        return power


class Maximum(Binary, name="maximum"):
    """The greater of each pair of elements. NaN wins."""

    commutative = True
    compute = staticmethod(np.maximum)
    on_dims = staticmethod(dims.maximum)


class Minimum(Binary, name="minimum"):
    """The lesser of each pair of elements. NaN wins."""

    commutative = True
    compute = staticmethod(np.minimum)
    on_dims = staticmethod(dims.minimum)


class Comparison(Binary):
    result_dtype = "bool"
    examples = (Example("f32[n, 1]", "f32[3]", result="bool[n, 3]"),)


class Equal(Comparison, name="equal"):
    operands = _pair(ANY)
    commutative = True
    compute = staticmethod(np.equal)
    on_dims = staticmethod(lambda a, b: _truth(Relation(a, "==", b)))


class NotEqual(Comparison, name="not_equal"):
    operands = _pair(ANY)
    commutative = True
    compute = staticmethod(np.not_equal)
    on_dims = staticmethod(lambda a, b: _truth(Relation(a, "!=", b)))

    def decompose(self, relay: Ops, lhs: Term, rhs: Term) -> Term:
        return relay.logical_not(relay.equal(lhs, rhs))


class Less(Comparison, name="less"):
    compute = staticmethod(np.less)
    on_dims = staticmethod(lambda a, b: _truth(Relation(a + 1, "<=", b)))


class LessEqual(Comparison, name="less_equal"):
    compute = staticmethod(np.less_equal)
    on_dims = staticmethod(lambda a, b: _truth(Relation(a, "<=", b)))


class Greater(Comparison, name="greater"):
    compute = staticmethod(np.greater)
    on_dims = staticmethod(lambda a, b: _truth(Relation(b + 1, "<=", a)))


class GreaterEqual(Comparison, name="greater_equal"):
    compute = staticmethod(np.greater_equal)
    on_dims = staticmethod(lambda a, b: _truth(Relation(b, "<=", a)))


class Logical(Binary):
    operands = _pair(BOOL)
    examples = (Example("bool[n, 1]", "bool[3]", result="bool[n, 3]"),)
    commutative = True


class LogicalAnd(Logical, name="logical_and"):
    compute = staticmethod(np.logical_and)
    on_dims = staticmethod(dims.minimum)


class LogicalOr(Logical, name="logical_or"):
    compute = staticmethod(np.logical_or)
    on_dims = staticmethod(dims.maximum)


class LogicalXor(Logical, name="logical_xor"):
    compute = staticmethod(np.logical_xor)
    on_dims = staticmethod(lambda a, b: _truth(Relation(a, "!=", b)))


class Bitwise(Binary):
    operands = _pair(INTEGER)
    examples = (Example("u8[n, 1]", "u8[3] in 0..7", result="u8[n, 3]"),)


class BitwiseAnd(Bitwise, name="bitwise_and"):
    commutative = True
    compute = staticmethod(np.bitwise_and)


class BitwiseOr(Bitwise, name="bitwise_or"):
    commutative = True
    compute = staticmethod(np.bitwise_or)


class BitwiseXor(Bitwise, name="bitwise_xor"):
    commutative = True
    compute = staticmethod(np.bitwise_xor)


class BitwiseNot(Unary, name="bitwise_not"):
    operands = (Operand("data", INTEGER),)
    examples = (Example("u8[n]", result="u8[n]"),)
    compute = staticmethod(np.invert)


class LeftShift(Bitwise, name="left_shift"):
    compute = staticmethod(np.left_shift)


class RightShift(Bitwise, name="right_shift"):
    compute = staticmethod(np.right_shift)


# Three operands


class Where(Elementwise, name="where", fusion=Fusion.BROADCAST):
    operands = (Operand("condition", BOOL), Operand("x"), Operand("y", like="x"))
    examples = (Example("bool[n, 1]", "f32[3]", "f32[]", result="f32[n, 3]"),)
    compute = staticmethod(np.where)
    on_dims = staticmethod(lambda c, x, y: dims.select(Relation(c, "!=", 0), x, y))
