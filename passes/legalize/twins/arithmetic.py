"""Twins among the element-wise ops and the reductions."""

import numpy as np

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim, Shape, product
from xrelay.dialects.dtypes import FLOAT, Array, bit_width
from xrelay.dialects.ops import elementwise as ops
from xrelay.dialects.ops.channelwise import PRelu
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.dialects.ops.reduce import Max, Mean, Min, Reduction, Sum
from xrelay.passes.legalize.twins.spelling import Twin, elements, is_weight

_WIDE = ("float32", "float64")


def _number(term: Term, beside: Term) -> float | None:
    """The value of a constant of one element, that adds no axis to its neighbour."""
    array = elements(term)
    if array is None or array.size != 1 or term.rank > beside.rank:
        return None
    number = array.item()
    return float(number) if float(number) == number else None


def _constant_last(a: Term, b: Term) -> tuple[Term, Term]:
    return (b, a) if is_weight(a) else (a, b)


def bias_axis(data: Shape, bias: Shape) -> int | None:
    """The axis of the data along which the other operand is a vector, if it is one."""
    if not 0 < len(bias) <= len(data):
        return None
    axis, *more = [axis for axis in range(-len(bias), 0) if bias[axis] != 1] or [-1]
    return axis % len(data) if not more and bias[axis] == data[axis] else None


def add_as_bias(_: OpDef, relay: Ops, a: Term, b: Term) -> Term | None:
    for data, bias in (_constant_last(a, b), _constant_last(a, b)[::-1]):
        if (axis := bias_axis(data.shape, bias.shape)) is not None:
            return relay.nn.bias_add(data, bias.reshape((bias.size,)), axis)
    return None


def add_as_subtract(_: OpDef, relay: Ops, a: Term, b: Term) -> Term | None:
    a, b = _constant_last(a, b)
    return a - (-b) if is_weight(b) else None


def subtract_as_add(_: OpDef, relay: Ops, a: Term, b: Term) -> Term:
    return a + (-b)


def negative_as_multiply(_: OpDef, relay: Ops, data: Term) -> Term | None:
    return None if data.dtype.startswith("u") else data * -1


def _reciprocal(term: Term) -> Array | None:
    """The reciprocals of a constant, if none loses digits. A narrow float must be a power of 2."""
    array = elements(term)
    if array is None or term.dtype not in FLOAT or bit_width(term.dtype) < 16:
        return None
    with np.errstate(all="ignore"):
        result = np.asarray(1 / array, array.dtype)
        error = np.abs(result.astype(np.float64) * array.astype(np.float64) - 1)
    allowed = np.finfo(array.dtype).eps if term.dtype in _WIDE else 0
    return result if np.all(error <= allowed) else None


def divide_as_multiply(_: OpDef, relay: Ops, a: Term, b: Term) -> Term | None:
    return None if (factor := _reciprocal(b)) is None else a * relay.const(factor)


def multiply_as_divide(_: OpDef, relay: Ops, a: Term, b: Term) -> Term | None:
    a, b = _constant_last(a, b)
    return None if (divisor := _reciprocal(b)) is None else a / relay.const(divisor)


def power_as_multiply(_: OpDef, relay: Ops, base: Term, exponent: Term) -> Term | None:
    count = _number(exponent, base)
    if count == 3 and base.dtype in _WIDE:
        return base * base * base
    return base * base if count == 2 else None


def sqrt_as_rsqrt(_: OpDef, relay: Ops, data: Term) -> Term | None:
    return 1 / relay.rsqrt(data) if data.dtype in _WIDE else None


def relu_as_clip(_: OpDef, relay: Ops, data: Term) -> Term:
    return relay.clip(data, 0, np.inf)


def clip_as_relu(spec: ops.Clip, relay: Ops, data: Term) -> Term | None:
    if spec.a_min != 0:
        return None
    result = relay.nn.relu(data)
    return result if spec.a_max == np.inf else relay.clip(result, -np.inf, spec.a_max)


def clip_as_maximum(spec: ops.Clip, relay: Ops, data: Term) -> Term | None:
    low = spec.limits(data.dtype)[0]
    return relay.maximum(data, relay.const(low, data.dtype)) if spec.a_max == np.inf else None


def clip_as_minimum(spec: ops.Clip, relay: Ops, data: Term) -> Term | None:
    high = spec.limits(data.dtype)[1]
    return relay.minimum(data, relay.const(high, data.dtype)) if spec.a_min == -np.inf else None


def bound_as_clip(spec: OpDef, relay: Ops, a: Term, b: Term) -> Term | None:
    data, bound = _constant_last(a, b)
    if (limit := _number(bound, data)) is None:
        return None
    limits = (limit, np.inf) if isinstance(spec, ops.Maximum) else (-np.inf, limit)
    return relay.clip(data, *limits)


def minimum_as_maximum(_: OpDef, relay: Ops, a: Term, b: Term) -> Term | None:
    return -relay.maximum(-a, -b) if a.dtype in FLOAT else None


def maximum_as_reduction(_: OpDef, relay: Ops, a: Term, b: Term) -> Term | None:
    """For a bound on the result of a reduction. On a whole tensor it would double the memory."""
    data, bound = _constant_last(a, b)
    if _number(bound, data) is None or data.shape[-1:] != (1,):
        return None
    both = relay.concatenate([data, relay.broadcast_to(bound, data.shape)], -1)
    return relay.max(both, -1, keepdims=True)


def isnan_as_not_equal(_: OpDef, relay: Ops, data: Term) -> Term:
    return relay.not_equal(data, data)


def leaky_relu_as_maximum(spec: ops.LeakyRelu, relay: Ops, data: Term) -> Term | None:
    return relay.maximum(data, data * spec.alpha) if 1e-4 < spec.alpha <= 1 else None


def leaky_relu_as_prelu(spec: ops.LeakyRelu, relay: Ops, data: Term) -> Term | None:
    if data.dtype not in _WIDE:
        return None
    return relay.nn.prelu(data, relay.const(spec.alpha, data.dtype), axis=None)


def _count(spec: Reduction, data: Term) -> Dim:
    return product(data.shape[axis] for axis in spec.axes(data.rank))


def mean_as_sum(spec: Mean, relay: Ops, data: Term) -> Term | None:
    if data.dtype not in _WIDE:
        return None
    return relay.sum(data, **spec.attributes) / relay.const(_count(spec, data), data.dtype)


def sum_as_mean(spec: Sum, relay: Ops, data: Term) -> Term | None:
    count = _count(spec, data)
    if data.dtype not in _WIDE or not isinstance(count, int) or count == 0:
        return None
    return relay.mean(data, **spec.attributes) * count


def min_as_max(spec: Min, relay: Ops, data: Term) -> Term | None:
    return -relay.max(-data, **spec.attributes) if data.dtype in FLOAT else None


def with_kept_dims(spec: Reduction, relay: Ops, data: Term) -> Term:
    """The other choice of `keepdims`. The search restores the shape."""
    return relay.apply(spec.replace(keepdims=not spec.keepdims), data)


TWINS = (
    Twin(ops.Add, BiasAdd, add_as_bias),
    Twin(ops.Add, ops.Subtract, add_as_subtract),
    Twin(BiasAdd, ops.Add, BiasAdd.decompose),
    Twin(ops.Subtract, ops.Add, subtract_as_add),
    Twin(ops.Negative, ops.Multiply, negative_as_multiply),
    Twin(ops.Divide, ops.Multiply, divide_as_multiply, rounds=True),
    Twin(ops.Multiply, ops.Divide, multiply_as_divide, rounds=True),
    Twin(ops.Power, ops.Multiply, power_as_multiply),
    Twin(ops.Sqrt, ops.Rsqrt, sqrt_as_rsqrt, rounds=True),
    Twin(ops.Relu, ops.Clip, relu_as_clip),
    Twin(ops.Clip, ops.Relu, clip_as_relu),
    Twin(ops.Clip, ops.Maximum, clip_as_maximum),
    Twin(ops.Clip, ops.Minimum, clip_as_minimum),
    Twin(ops.Maximum, ops.Clip, bound_as_clip),
    Twin(ops.Maximum, Max, maximum_as_reduction),
    Twin(ops.IsNan, ops.NotEqual, isnan_as_not_equal),
    Twin(ops.Minimum, ops.Clip, bound_as_clip),
    Twin(ops.Minimum, ops.Maximum, minimum_as_maximum),
    Twin(ops.LeakyRelu, PRelu, leaky_relu_as_prelu),
    Twin(ops.LeakyRelu, ops.Maximum, leaky_relu_as_maximum),
    Twin(Mean, Sum, mean_as_sum),
    Twin(Sum, Mean, sum_as_mean, rounds=True),
    Twin(Min, Max, min_as_max),
    *(Twin(kind, kind, with_kept_dims) for kind in (Mean, Sum, Max, Min)),
)
