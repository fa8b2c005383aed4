"""Reductions, running totals and pools."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import FLOAT, UNSIGNED, extremes, numpy_dtype
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops import reduce as ops
from xrelay.dialects.ops.cumulative import Cumsum, Cumulative
from xrelay.dialects.ops.pooling import AvgPool, MaxPool
from xrelay.dialects.ops.windows import Window, inverse
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.ops.movement import padded
from xrelay.passes.to_linalg.scalars import Number, Scalar, working_dtype
from xrelay.passes.to_linalg.tensors import Access, Index, Tensor, axes, ravel, replaced, unravel

_COMBINE: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "sum": operator.add,
    "mean": operator.add,
    "prod": operator.mul,
    "max": Scalar.maximum,
    "min": Scalar.minimum,
    "all": operator.and_,
    "any": operator.or_,
}


def _identity(name: str, dtype: str) -> Any:
    least, most = extremes(numpy_dtype(dtype))
    return {"max": least, "min": most, "prod": 1, "all": 1}.get(name, 0)


def _total_dtype(dtype: str) -> str:
    """The dtype in which the sum for a mean does not wrap."""
    return working_dtype(dtype) if dtype in FLOAT else "uint64" if dtype in UNSIGNED else "int64"


def _mean(total: Scalar, count: Number) -> Scalar:
    count = total.code.scalar(count)
    return total / count if total.is_float else total // count.maximum(1)


def _loops(spec: ops.Reduction, data: Tensor) -> tuple[Shape, Shape, Access]:
    """The dims that are kept, those that are reduced, and the access that has the latter last."""
    reduced = spec.axes(data.rank)
    order = (*(axis for axis in range(data.rank) if axis not in reduced), *reduced)
    shape, kept = tuple(data.shape[axis] for axis in order), data.rank - len(reduced)
    return shape[:kept], shape[kept:], (data, [axes(data.rank)[at] for at in inverse(order)])


@lowers(ops.Reduction)
def reduction(code: Code, spec: ops.Reduction, result: TensorType, data: Tensor) -> Tensor:
    kept, reduced, access = _loops(spec, data)
    is_mean, combine = isinstance(spec, ops.Mean), _COMBINE[spec.name]
    dtype = (_total_dtype if is_mean else working_dtype)(data.dtype)
    dtype = "uint8" if dtype == "bool" else dtype
    initial = code.full(kept, dtype, _identity(spec.name, data.dtype))
    (total,) = code.generic([initial], [access], lambda _, x, a: [combine(a, x)], len(reduced))
    if is_mean:
        total = code.map(result.dtype, lambda x: _mean(x, dims.product(reduced)), total)
    return total.reshape(result.shape)


@lowers(ops.ArgReduction)
def arg_reduction(code: Code, spec: ops.ArgReduction, result: TensorType, data: Tensor) -> Tensor:
    """The first or last place of the extreme. Two reductions, so that no order of steps matters."""
    kept, reduced, access = _loops(spec, data)
    find = ops.Max if isinstance(spec, ops.Argmax) else ops.Min
    best = code.relay.apply(find(axis=spec.axis, exclude=spec.exclude), data)
    pick, none = (Scalar.maximum, 0) if spec.select_last_index else (Scalar.minimum, 2**62)

    def step(at: Index, x: Scalar, goal: Scalar, found: Scalar) -> list[Scalar]:
        place = ravel(at[len(kept) :], reduced, code.scalar(0)).astype("int64")
        return [pick(found, (x.equals(goal) | x.is_nan()).select(place, none))]

    inputs = [access, (best, axes(len(kept)))]
    (found,) = code.generic([code.full(kept, "int64", none)], inputs, step, len(reduced))
    return found.reshape(result.shape)


def doublings(code: Code, size: Dim) -> Number:
    """How often 1 must double to reach the size."""
    if isinstance(size, int):
        return max(size - 1, 0).bit_length()
    return code.search(62, lambda number: code.scalar(1) << number < size)


@lowers(Cumulative)
def cumulative(code: Code, spec: Cumulative, result: TensorType, data: Tensor) -> Tensor:
    """Each round takes in the total that is twice as far back as the last one's."""
    data = data.reshape(result.shape).astype(result.dtype)
    axis = dims.evaluate(spec.axis or 0, {}) % data.rank
    size, name = data.shape[axis], "sum" if isinstance(spec, Cumsum) else "prod"
    if data.dtype == "bool":
        name = {"sum": "any", "prod": "all"}[name]

    def earlier(at: Index, totals: Tensor, width: Number) -> tuple[Scalar, Scalar]:
        place = at[axis] + width if spec.reverse else at[axis] - width
        value = totals[replaced(at, axis, place.clip(0, size - 1))]
        return (place >= 0) & (place < size), value

    def first(at: Index) -> Scalar:
        exists, value = earlier(at, data, int(bool(spec.exclusive)))
        return exists.select(value, _identity(name, data.dtype))

    def combined(at: Index, totals: Tensor, number: Scalar) -> Scalar:
        exists, value = earlier(at, totals, code.scalar(1) << number)
        return exists.select(_COMBINE[name](value, totals[at]), totals[at])

    dtype = "uint8" if data.dtype == "bool" else working_dtype(data.dtype)
    return code.rounds(doublings(code, size), result.with_dtype(dtype), first, combined)


def under_windows(
    code: Code, data: Tensor, windows: list[Window], value: Number, first: int = 2
) -> Tensor:
    """The data, padded as far as the windows reach. They move along the axes from `first` on."""
    before, shape = list[Dim]([0] * data.rank), list(data.shape)
    for axis, w in enumerate(windows, first):
        before[axis], shape[axis] = w.before, w.before + w.size + dims.maximum(w.overhang, 0)
    return padded(code, data, tuple(before), tuple(shape), value)


def _pooled(code: Code, data: Tensor, windows: list[Window], name: str, dtype: str) -> Tensor:
    identity, rank = _identity(name, data.dtype), len(windows)
    places, taps = axes(rank, 2), axes(rank, rank + 2)
    cells = [at * w.stride + tap * w.dilation for at, tap, w in zip(places, taps, windows)]
    extent = code.empty(tuple(w.kernel for w in windows), dtype)  # it bounds the loops of the taps
    inputs = [(under_windows(code, data, windows, identity), axes(2) + cells), (extent, taps)]
    initial = code.full((*data.shape[:2], *(w.count for w in windows)), dtype, identity)
    return code.generic([initial], inputs, lambda _, x, __, a: [_COMBINE[name](a, x)], rank)[0]


@lowers(MaxPool)
def max_pool(code: Code, spec: MaxPool, result: TensorType, data: Tensor) -> list[Tensor]:
    data = data.transpose(spec.permutation)
    windows = spec.windows(ShapeRules(conditional=True), data.shape)
    results = [_pooled(code, data, windows, "max", working_dtype(data.dtype))]
    kernel, order = tuple(w.kernel for w in windows), -1 if spec.storage_order else 1

    def place(at: Index, best: Scalar) -> Scalar:
        def step(tap: Scalar, found: Scalar) -> list[Scalar]:
            triples = zip(at[2:], unravel(tap, kernel), windows)
            cell = [i * w.stride + k * w.dilation - w.before for i, k, w in triples]
            inside = [each.clip(0, w.size - 1) for each, w in zip(cell, windows)]
            x = data[[*at[:2], *inside]]
            hits = (found < 0) & (x.equals(best) | x.is_nan())
            for pair in zip(cell, inside):
                hits &= Scalar.equals(*pair)
            flat = ravel(inside[::order], data.shape[2:][::order], at[0] * data.shape[1] + at[1])
            return [hits.select(flat, found)]

        return code.loop(int(np.prod(kernel)), [code.scalar(-1)], step)[0]

    if spec.return_indices:
        results.append(code.generate(results[0].shape, "int64", place, results[0]))
    return [each.transpose(inverse(spec.permutation)) for each in results]


@lowers(AvgPool)
def avg_pool(code: Code, spec: AvgPool, result: TensorType, data: Tensor) -> Tensor:
    data = data.transpose(spec.permutation)
    windows = spec.windows(ShapeRules(conditional=True), data.shape)
    totals = _pooled(code, data, windows, "sum", _total_dtype(data.dtype))

    def mean(at: Index, total: Scalar) -> Scalar:
        cells = code.scalar(1)
        for place, w in zip(at[2:], windows):
            low, high = (-w.before, w.size + w.after) if spec.count_include_pad else (0, w.size)
            behind = w.dilation - 1 - (place * w.stride - w.before)
            first, end = (((behind + edge) // w.dilation).clip(0, w.kernel) for edge in (low, high))
            cells *= end - first
        return _mean(total, cells.maximum(1))

    means = code.generate(totals.shape, data.dtype, mean, totals)
    return means.transpose(inverse(spec.permutation))
