"""Element-wise ops, with numpy's answers for NaN, infinities and integer overflow."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from xrelay.dialects import dims
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import INTEGER
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops import elementwise as ops
from xrelay.dialects.ops import transcendental
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.targets.native.kernels.products.matmul import Product
from xrelay.targets.native.llvm import vector_math
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.llvm.vector_math import is_nan, maximum, minimum
from xrelay.targets.native.narrow import widened
from xrelay.targets.native.nodes import Literal
from xrelay.targets.native.plan import Plan, pending_buffers
from xrelay.targets.native.registry import lowers, result_dtype, result_shape
from xrelay.targets.native.tensors import Tensor, apply

TRANSCENDENTAL = 15
"""The cost of `exp` and its like."""


def unless(x: Value, unwanted: Value, otherwise: Value) -> Value:
    return x.equals(unwanted).select(otherwise, x)


def _sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, x))


def round_away(x: Value) -> Value:
    whole = x.intrinsic("trunc")
    return (abs(x - whole) >= 0.5).select(whole + _sign(x), whole)


def _shift(a: Value, count: Value, left: bool) -> Value:
    """A count beyond the width, or below 0, shifts everything out."""
    inside = (count >= 0) & (count < BITS[a.dtype])
    emptied = a >> (BITS[a.dtype] - 1) if a.is_signed and not left else a & 0
    return inside.select(a << count if left else a >> count, emptied)


def _gelu(x: Value) -> Value:
    return x * vector_math.normal_cdf(x)


def _gelu_tanh(x: Value) -> Value:
    """`(1 + tanh(y)) / 2` is the sigmoid of `2 * y`."""
    scale = 2 * math.sqrt(2 / math.pi)
    return x * vector_math.sigmoid(x * (x * x).multiply_add(0.044715 * scale, scale))


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name)


_CHEAP: dict[type[OpDef], Callable[..., Any]] = {
    ops.Negative: operator.neg,
    ops.Abs: abs,
    ops.Sign: _sign,
    ops.Relu: lambda x: x.at_least(0),
    ops.Floor: _intrinsic("floor"),
    ops.Ceil: _intrinsic("ceil"),
    ops.Trunc: _intrinsic("trunc"),
    ops.IsNan: is_nan,
    ops.IsInf: lambda x: abs(x).equals(math.inf),
    ops.LogicalNot: operator.invert,
    ops.BitwiseNot: operator.invert,
    ops.Add: operator.add,
    ops.Subtract: operator.sub,
    ops.Multiply: operator.mul,
    ops.Maximum: maximum,
    ops.Minimum: minimum,
    ops.Equal: Value.equals,
    ops.NotEqual: Value.differs,
    ops.Less: operator.lt,
    ops.LessEqual: operator.le,
    ops.Greater: operator.gt,
    ops.GreaterEqual: operator.ge,
    ops.LogicalAnd: operator.and_,
    ops.LogicalOr: operator.or_,
    ops.LogicalXor: operator.xor,
    ops.BitwiseAnd: operator.and_,
    ops.BitwiseOr: operator.or_,
    ops.BitwiseXor: operator.xor,
    ops.LeftShift: lambda a, count: _shift(a, count, left=True),
    ops.RightShift: lambda a, count: _shift(a, count, left=False),
    ops.Where: Value.select,
}
_COSTLY: dict[type[OpDef], Callable[..., Value]] = {
    ops.Exp: vector_math.exp,
    ops.Log: vector_math.log,
    ops.Tanh: vector_math.tanh,
    ops.Sigmoid: vector_math.sigmoid,
    ops.Erf: vector_math.erf,
    ops.Sqrt: _intrinsic("sqrt"),
    ops.Rsqrt: lambda x: 1 / x.intrinsic("sqrt"),
    ops.Sin: vector_math.sin,
    ops.Cos: vector_math.cos,
    transcendental.Log1p: vector_math.log1p,
    transcendental.Expm1: vector_math.expm1,
}
_RINT, _POW = _intrinsic("rint"), partial(vector_math.from_libm, "pow")


def function_of(definition: type[OpDef], *operands: Tensor, dtype: str | None = None) -> Tensor:
    """An op without attributes, on operands of one shape."""
    if definition in _CHEAP:
        return apply(_CHEAP[definition], *operands, dtype=dtype)
    return apply(_COSTLY[definition], *operands, dtype=dtype, cost=TRANSCENDENTAL)


def stretched(op: TensorOp, *operands: Tensor) -> list[Tensor]:
    return [operand.broadcast(result_shape(op)) for operand in operands]


def along(vector: Tensor, axis: int, like: Tensor) -> Tensor:
    """The vector stretched to the shape of a tensor, along one of its axes."""
    axis %= like.rank
    stretch = vector.insert_axes(1, like.shape[axis + 1 :]).insert_axes(0, like.shape[:axis])
    return stretch.resized(like.shape)


@lowers(*_CHEAP, *_COSTLY)
def _plain(plan: Plan, op: TensorOp, *operands: Tensor) -> Tensor:
    return function_of(op.definition, *stretched(op, *operands), dtype=result_dtype(op))


@lowers(BiasAdd)
def _bias_add(plan: Plan, op: TensorOp, data: Tensor, bias: Tensor) -> Tensor:
    """Its decomposition would do, but most layers have one, and this is quicker to lower."""
    return data + along(bias, op.spec_as(BiasAdd).axis, data)


@lowers(ops.Copy, ops.Cast, keeps_narrow=True)
def _cast(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    dtype = result_dtype(op)
    return data if data.dtype == dtype else widened(data).cast(dtype)


@lowers(ops.Round)
def _round(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    return apply(_RINT if op.spec_as(ops.Round).ties == "even" else round_away, data)


@lowers(ops.Gelu)
def _lower_gelu(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    spec = op.spec_as(ops.Gelu)
    return apply(_gelu_tanh if spec.approximate == "tanh" else _gelu, data, cost=TRANSCENDENTAL)


@lowers(ops.Clip)
def _clip(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    low, high = op.spec_as(ops.Clip).limits(data.dtype)
    return apply(minimum, apply(maximum, data, low), high)


def _half_power(x: Value) -> Value:
    """A square root, but +0 for -0 and +inf for -inf."""
    return x.equals(-math.inf).select(-x, abs(x.intrinsic("sqrt")))


def _integer_power(base: Value, exponent: Value) -> Value:
    """By squaring. A negative power truncates to 0, unless the base is 1 or -1."""
    code = base.code
    assert isinstance(code, Code)
    base, exponent = code.unify(base, exponent)
    is_negative = exponent < 0
    first = (is_negative & abs(base).differs(1)).select(0, 1).cast(base.dtype)
    bits = is_negative.select(exponent & 1, exponent)
    power, square, left = map(code.variable, (first, base, bits))
    with code.forever() as done:
        with code.when(left.value.fold(operator.or_).equals(0)):
            code.jump(done)
        power.value *= (left.value & 1).equals(0).select(1, square.value)
        square.value *= square.value
        left.value >>= 1
    return power.value


@lowers(ops.Power)
def _power(plan: Plan, op: TensorOp, *operands: Tensor) -> Tensor:
    base, exponent = stretched(op, *operands)
    known = exponent.node.value if isinstance(exponent.node, Literal) else None
    if known in (1, 2, 3, 4):
        return math.prod([base] * int(known - 1), start=base)
    if base.dtype in INTEGER:
        return apply(_integer_power, base, exponent, cost=TRANSCENDENTAL)
    if known == 0.5:
        return apply(_half_power, base, cost=TRANSCENDENTAL)
    if known == -1:
        return base.reciprocal()
    return apply(_POW, base, exponent, cost=4 * TRANSCENDENTAL)


# Division


def _quotient_and_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    """Truncated. The machine traps on 0, which unused lanes hold, and on the least value by -1."""
    negates = b.equals(-1) if b.is_signed else b.equals(0)
    divisor = (negates | b.equals(0)).select(1, b)
    return negates.select(-a, a // divisor), a % divisor


def _rounds_down(remainder: Value, b: Value) -> Value:
    return remainder.differs(0) & (remainder < 0).differs(b < 0)


def divide(a: Value, b: Value) -> Value:
    return a / b if a.is_float else _quotient_and_remainder(a, b)[0]


def _mod(a: Value, b: Value) -> Value:
    return vector_math.from_libm("fmod", a, b) if a.is_float else _quotient_and_remainder(a, b)[1]


def _floor_divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return (a / b).intrinsic("floor")
    quotient, remainder = _quotient_and_remainder(a, b)
    return _rounds_down(remainder, b).select(quotient - 1, quotient)


def floor_mod(a: Value, b: Value) -> Value:
    remainder = _mod(a, b)
    result = _rounds_down(remainder, b).select(remainder + b, remainder)
    return result.intrinsic("copysign", b) if a.is_float else result


_DIVISIONS: dict[type[OpDef], Callable[[Value, Value], Value]] = {
    ops.Divide: divide,
    ops.Mod: _mod,
    ops.FloorDivide: _floor_divide,
    ops.FloorMod: floor_mod,
}


def _divides_by_zero(divisor: Value, dividends: Value) -> Value:
    return divisor.equals(0) & (dividends > 0)


@lowers(*_DIVISIONS)
def _division(plan: Plan, op: TensorOp, dividend: Tensor, divisor: Tensor) -> Tensor:
    if not divisor.dtype.startswith("float") and (divisor.array is None or not divisor.array.all()):
        divisor = plan.settled(divisor)
        count = Tensor.full(divisor.shape, dims.minimum(dividend.size, 1), "int64")
        wrong = apply(_divides_by_zero, divisor, count, dtype="bool")
        plan.require_none(wrong, "integer division by zero")
    dividend, divisor = stretched(op, dividend, divisor)
    if op.definition is ops.Divide and (factor := _harmless_reciprocal(dividend, divisor)):
        return dividend * factor
    return apply(_DIVISIONS[op.definition], dividend, divisor, cost=4)


def _harmless_reciprocal(dividend: Tensor, divisor: Tensor) -> float | None:
    """A factor that stands in for a divisor: exactly, or in sums that were rounded anyway."""
    if not isinstance(divisor.node, Literal) or not divisor.dtype.startswith("float"):
        return None
    number = divisor.node.value
    summed = any(isinstance(each.producer, Product) for each in pending_buffers(dividend.node))
    is_harmless = summed or abs(math.frexp(number)[0]) == 0.5
    return 1 / number if is_harmless and 1e-30 < abs(number) < 1e30 else None
