"""Reductions, running totals, softmax and the normalisations."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import extremes
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import cumulative, normalization
from xrelay.dialects.ops import reduce as ops
from xrelay.dialects.ops.transcendental import Log1p
from xrelay.targets.native.kernels.reductions.rows import reduce
from xrelay.targets.native.kernels.reductions.scans import scan
from xrelay.targets.native.kernels.reductions.sums import Fold
from xrelay.targets.native.llvm import vector_math
from xrelay.targets.native.llvm.dtypes import NARROW
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.llvm.vector_math import is_nan, maximum, minimum
from xrelay.targets.native.narrow import widened
from xrelay.targets.native.ops.elementwise import TRANSCENDENTAL, divide, function_of, unless
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers, result_dtype, result_shape
from xrelay.targets.native.tensors import Tensor, apply, typical

SUM, PRODUCT = Fold(operator.add, 0), Fold(operator.mul, 1)
LARGEST_NUMBER = Fold(Value.at_least, -math.inf)
"""A maximum that skips NaN. In a softmax that spreads through the sum all the same."""
_LONGEST_UNROLLED = 4
_LONGEST_FLOAT32_SUM = 4096
"""Rounding adds up along a sum, so one that may be longer is taken in float64."""
_LONGEST_ON_ONE_THREAD = 1 << 15
_MANY_PIXELS = 512
_PARTS = 16


def largest(dtype: str) -> Fold:
    return Fold(maximum, extremes(np.dtype(dtype))[0])


def smallest(dtype: str) -> Fold:
    return Fold(minimum, extremes(np.dtype(dtype))[1])


_FOLDS: dict[type[OpDef], Callable[[str], Fold]] = {
    ops.Sum: lambda _: SUM,
    ops.Prod: lambda _: PRODUCT,
    ops.Max: largest,
    ops.Min: smallest,
    ops.AnyOf: largest,
    ops.All: smallest,
}


def folded(plan: Plan, data: Tensor, axes: Sequence[int], fold: Fold) -> Tensor:
    """The axes stay, with size 1."""
    count = dims.product(data.shape[axis] for axis in axes)
    if isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED:
        return _unrolled(data, axes, fold)
    dtype = data.dtype
    if fold is SUM and dtype == "float32" and not dims.proves_le(count, _LONGEST_FLOAT32_SUM):
        data = data.cast("float64")
    if axes and count == data.size and not dims.proves_le(count, _LONGEST_ON_ONE_THREAD):
        return _in_parts(plan, data, axes, fold).cast(dtype)
    outer, *inner = [axis for axis in data.layout if axis in axes] or [0]
    if inner and data.layout[-1] not in axes and typical(count) >= _MANY_PIXELS:
        # An image has too few channels for threads to share, so they share its rows.
        data, axes = plan.stored(reduce(plan, data, sorted(inner), fold)), (outer,)
    return reduce(plan, data, axes, fold).cast(dtype)


def _unrolled(data: Tensor, axes: Sequence[int], fold: Fold) -> Tensor:
    for axis in axes:
        parts = [data.slice(axis, at, 1) for at in range(dims.evaluate(data.shape[axis], {}))]
        data = functools.reduce(functools.partial(apply, fold.combine), parts)
    return data


def _in_parts(plan: Plan, data: Tensor, axes: Sequence[int], fold: Fold) -> Tensor:
    """A fold of everything, as equal parts that threads can share, and what is left over."""
    flat, _ = data.transpose(data.layout).coalesce()
    length = flat.shape[0] // _PARTS
    parts = flat.slice(0, 0, _PARTS * length).reshape((_PARTS, length, *flat.shape[1:]))
    rest = flat.slice(0, _PARTS * length, flat.shape[0] - _PARTS * length)
    totals = plan.stored(reduce(plan, parts, range(1, parts.rank), fold))
    whole = (reduce(plan, each, range(each.rank), fold) for each in (totals, rest))
    return apply(fold.combine, *(each.reshape((1,) * data.rank) for each in whole))


def mean(plan: Plan, data: Tensor, axes: Sequence[int]) -> Tensor:
    return folded(plan, data, axes, SUM) / dims.product(data.shape[axis] for axis in axes)


def _multipliable(data: Tensor, fold: Fold) -> Tensor:
    """In float32, a running product would drift, and might leave the range on its way."""
    return data.cast("float64") if fold is PRODUCT and data.dtype == "float32" else data


@lowers(*_FOLDS)
def _reduce(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    spec = op.spec_as(ops.Reduction)
    fold = _FOLDS[op.definition](data.dtype)
    total = folded(plan, _multipliable(data, fold), spec.axes(data.rank), fold)
    return total.cast(data.dtype).reshape(result_shape(op))


@lowers(ops.Mean)
def _mean(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    axes = op.spec_as(ops.Mean).axes(data.rank)
    if data.dtype.startswith("float"):
        return mean(plan, data, axes).reshape(result_shape(op))
    wide = "uint64" if data.dtype == "uint64" else "int64"
    total = folded(plan, data.cast(wide), axes, SUM)
    count = dims.maximum(dims.product(data.shape[axis] for axis in axes), 1)
    counts = Tensor.full(total.shape, count, "int64").cast(wide)
    return apply(divide, total, counts).cast(data.dtype).reshape(result_shape(op))


def _position_if_extreme(position: Value, x: Value, extreme: Value, otherwise: int) -> Value:
    found = x.equals(extreme)
    return (found | is_nan(x) if x.is_float else found).select(position, otherwise)


@lowers(ops.Argmax, ops.Argmin)
def _arg_extreme(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    """First the extreme, then the first or last place where it is."""
    spec = op.spec_as(ops.ArgReduction)
    axes = spec.axes(data.rank)
    best = (largest if op.definition is ops.Argmax else smallest)(data.dtype)
    extreme = folded(plan, data, axes, best).broadcast(data.shape)
    searched = tuple(dim if axis in axes else 1 for axis, dim in enumerate(data.shape))
    positions = Tensor.positions(searched).broadcast(data.shape)
    pick = (largest if spec.select_last_index else smallest)("int64")
    places = apply(_position_if_extreme, positions, data, extreme, parameters=(pick.identity,))
    return folded(plan, places, axes, pick).reshape(result_shape(op)).cast(result_dtype(op))


def _of_bools(op: TensorOp) -> str | None:
    return "native has no running total of bools" if result_dtype(op) == "bool" else None


@lowers(cumulative.Cumsum, cumulative.Cumprod, refuse=_of_bools)
def _cumulative(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    spec = op.spec_as(cumulative.Cumulative)
    data = plan.reshape(data.cast(result_dtype(op)), result_shape(op))
    fold = SUM if op.definition is cumulative.Cumsum else PRODUCT
    axis = normalize_axis(spec.axis or 0, data.rank)
    totals = scan(plan, _multipliable(data, fold), axis, fold, bool(spec.exclusive), spec.reverse)
    return totals.cast(data.dtype)


@lowers(normalization.Softmax, normalization.LogSoftmax)
def _softmax(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    axes = (op.spec_as(normalization.AlongOneAxis).axis % data.rank,)
    top = reduce(plan, data, axes, LARGEST_NUMBER)
    shifted = data - top.broadcast(data.shape)
    powers = apply(vector_math.exp_of_nonpositive, shifted, cost=TRANSCENDENTAL)
    if op.definition is normalization.LogSoftmax:
        # The largest terms are exactly 1. Summed apart, they do not swamp the others.
        ones = apply(Value.equals, shifted, 0, dtype="bool").cast(data.dtype)
        excess = reduce(plan, powers - ones, axes, SUM) + (reduce(plan, ones, axes, SUM) - 1)
        return shifted - function_of(Log1p, excess).broadcast(data.shape)
    if (dtype := tensor_type(op.results[0]).dtype) in NARROW:
        return _narrow_softmax(plan, shifted, axes, dtype)
    total = reduce(plan, powers, axes, SUM)
    return powers * total.reciprocal().broadcast(data.shape)


def _narrow_softmax(plan: Plan, shifted: Tensor, axes: Sequence[int], dtype: str) -> Tensor:
    """Each step is rounded, as in ONNX's definition."""

    def rounded(x: Tensor) -> Tensor:
        return widened(x.cast(dtype))

    powers = rounded(apply(vector_math.exp_of_nonpositive, rounded(shifted), cost=TRANSCENDENTAL))
    total = reduce(plan, powers, axes, SUM)
    return powers / apply(unless, rounded(total), math.inf, total).broadcast(shifted.shape)
