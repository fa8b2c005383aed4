"""Rules for reductions, running sums and products, and softmax."""

import sys
from collections.abc import Callable, Sequence
from operator import mul, sub, truediv

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.ops import reduce as ops
from xrelay.dialects.ops.cumulative import Cumprod, Cumsum, Cumulative
from xrelay.dialects.ops.normalization import LogSoftmax, Softmax
from xrelay.passes.gradient.rules.table import RuleOps, Terms, derivative


def _reduced(kind: type[ops.Reduction], spec: ops.Reduction, data: Term) -> Term:
    """Another reduction over the same axes, which keeps them."""
    return data.relay.apply(kind(axis=spec.axis, exclude=spec.exclude, keepdims=True), data)


def _with_axes(spec: ops.Reduction, reduced: Term, data: Term) -> Term:
    """A tensor of the result's shape, made to broadcast against the data."""
    return reduced if spec.keepdims else reduced.reshape(_reduced(ops.Sum, spec, data).shape)


def _is_normal(x: Term) -> Term:
    return x.relay.logical_and(abs(x) >= sys.float_info.min, x.relay.isfinite(x))


def product_slopes(factors: Sequence[Term], combine: Callable[..., Sequence[Term]]) -> list[Term]:
    """For each factor, the product of the others that share its result.

    `combine(how, *tensors)` takes "add" or "mul" over the elements that share a result, and gives
    each of them that total. A lone zero among the others stays a factor, for a second gradient.
    """
    relay, dtype = factors[0].relay, factors[0].dtype
    factors = [x.astype("float64") for x in factors]  # the whole product may be out of range
    marks = [relay.equal(x, 0) for x in factors]
    counts = [mark.astype("int32") for mark in marks]
    zeros = [relay.where(mark, x, 0) for mark, x in zip(marks, factors)]
    rests = [relay.where(mark, 1, x) for mark, x in zip(marks, factors)]
    other_counts, other_zeros = (map(sub, combine("add", *own), own) for own in (counts, zeros))
    totals = combine("mul", *rests)
    products = list(map(truediv, totals, rests))
    if dtype == "float64":  # nothing is wider
        logs = [relay.log(abs(x)) for x in rests]
        others = map(sub, combine("add", *logs), logs)
        signs = map(mul, combine("mul", *map(relay.sign, rests)), map(relay.sign, rests))
        products = [
            relay.where(_is_normal(total), product, sign * relay.exp(log))
            for total, product, sign, log in zip(totals, products, signs, others)
        ]
    return [
        relay.where(
            relay.equal(count, 0),
            product,
            zero * relay.where(relay.logical_and(count < 2, relay.isfinite(product)), product, 0),
        ).astype(dtype)
        for count, zero, product in zip(other_counts, other_zeros, products)
    ]


@derivative(ops.Sum)
def _sum(spec: ops.Sum, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    return relay.broadcast_to(_with_axes(spec, grad, data), data.shape)


@derivative(ops.Mean)
def _mean(spec: ops.Mean, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    if relay.supplied:
        count = data.size // dims.maximum(result.size, 1)
    else:
        count = dims.product(data.shape[axis] for axis in spec.axes(data.rank))
    share = (grad.widened() / count).astype(grad.dtype)
    return relay.broadcast_to(_with_axes(spec, share, data), data.shape)


@derivative(ops.Max, ops.Min)
def _extreme(spec: ops.Reduction, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    """Ties share the gradient."""
    is_hit, grad = relay.equal(data, _with_axes(spec, result, data)), grad.widened()
    hits = _reduced(ops.Sum, spec, is_hit.astype(grad.dtype))
    return relay.where(is_hit, _with_axes(spec, grad, data) / hits, 0)


@derivative(ops.Prod)
def _prod(spec: ops.Prod, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    def combine(how: str, x: Term) -> list[Term]:
        return [_reduced(ops.Sum if how == "add" else ops.Prod, spec, x)]

    return _with_axes(spec, grad, data) * product_slopes([data], combine)[0]


def _summed_back(spec: Cumulative, grad: Term) -> Term:
    """For each element, the sum over the results that it is a part of."""
    back = Cumsum(axis=spec.axis, exclusive=spec.exclusive, reverse=not spec.reverse)
    return grad.relay.apply(back, grad)


@derivative(Cumsum)
def _cumsum(spec: Cumsum, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    return _summed_back(spec, grad).reshape(data.shape)


@derivative(Cumprod)
def _cumprod(spec: Cumprod, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    """A zero cannot be divided out, so the products are taken again without it.

    The slope of the second zero is 0, but a second gradient needs its factors.
    """
    x = data.reshape(result.shape).astype(result.dtype).astype("float64")
    spec, grad = spec.replace(dtype=""), grad.astype("float64")
    result = relay.apply(spec, x)  # again, since it may be out of the narrower range
    is_zero = relay.equal(x, 0)
    zeros = relay.cumsum(is_zero.astype("int32"), spec.axis, reverse=spec.reverse)
    slopes = _summed_back(spec, grad * result) / relay.where(is_zero, 1, x)
    for number in (1, 2):
        is_own = relay.logical_and(is_zero, relay.equal(zeros, number))
        without = relay.apply(spec, relay.where(is_own, 1, x))
        slopes = relay.where(is_own, _summed_back(spec, grad * without), slopes)
    return slopes.reshape(data.shape)


@derivative(Softmax)
def _softmax(spec: Softmax, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    return result * (grad - relay.sum(grad * result, spec.axis, keepdims=True))


@derivative(LogSoftmax)
def _log_softmax(spec: LogSoftmax, relay: RuleOps, grad: Term, result: Term, data: Term) -> Terms:
    return grad - relay.exp(result) * relay.sum(grad, spec.axis, keepdims=True)
