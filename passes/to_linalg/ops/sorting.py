"""Ops that order or search elements, all by one stable merge sort and by bisection."""

from collections.abc import Callable
from typing import Any

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.sorting import Argsort, Argwhere, Sort, Sorting, TopK, Unique
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.ops.reductions import doublings
from xrelay.passes.to_linalg.scalars import Number, Scalar
from xrelay.passes.to_linalg.tensors import Index, Tensor, replaced, unravel


def is_less(a: Scalar, b: Scalar) -> Scalar:
    """NaN counts as the largest."""
    return (a < b) | (b.is_nan() & ~a.is_nan()) if a.is_float else a < b


def sorted_order(
    code: Code, shape: Shape, axis: int, precedes: Callable[[Index, Index], Scalar]
) -> Tensor:
    """The places along an axis, sorted by a strict comparison of two indices.

    Each round merges pairs of sorted runs. An element of the merged run finds its source alone, by
    bisecting for how many of those before it came from the left run.
    """
    size = shape[axis]

    def merged(at: Index, order: Tensor, number: Scalar) -> Scalar:
        width = code.scalar(1) << number
        rank = at[axis] % (width * 2)
        left = at[axis] - rank
        right = (left + width).minimum(size)
        end = (right + width).minimum(size)

        def source(place: Scalar) -> Scalar:
            return order[replaced(at, axis, place.clip(0, size - 1))]

        def left_wins(taken: Scalar, other: Scalar) -> Scalar:
            a, b = (replaced(at, axis, source(x)) for x in (left + taken, right + other))
            return ~precedes(b, a)

        least = (rank - (end - right)).maximum(0)
        choices = rank.minimum(right - left) - least
        taken = least + code.search(choices, lambda k: left_wins(least + k, rank - least - k - 1))
        other = rank - taken
        is_left = (left + taken < right) & ((right + other >= end) | left_wins(taken, other))
        return source(is_left.select(left + taken, right + other))

    return code.rounds(
        doublings(code, size), TensorType(shape, "int64"), lambda at: at[axis], merged
    )


def ascending(code: Code, data: Tensor, axis: int = 0) -> Tensor:
    return sorted_order(code, data.shape, axis, lambda a, b: is_less(data[a], data[b]))


@lowers(Sort, Argsort, TopK)
def sort(code: Code, spec: Sorting, result: TensorType, data: Tensor) -> Any:
    axis = spec.axis % data.rank
    if spec.is_ascend:
        order = ascending(code, data, axis)
    else:
        order = sorted_order(code, data.shape, axis, lambda a, b: is_less(data[b], data[a]))
    order = order.part(axis, 0, result.shape[axis])
    values = code.generate(
        order.shape, data.dtype, lambda at, i: data[replaced(at, axis, i)], order
    )
    if isinstance(spec, TopK):
        return spec.chosen(values, order)
    return values if isinstance(spec, Sort) else order


def places_of(code: Code, marks: Tensor) -> Tensor:
    """Where a vector is not 0, in order."""
    (size,), ones = marks.shape, marks.astype("bool").astype("int64")
    totals, count = code.relay.cumsum(ones, axis=0), code.as_dim(code.relay.sum(ones)[()])
    return code.generate(
        (count,), "int64", lambda at: code.search(size, lambda i: totals[i] <= at[0])
    )


def coordinates_of(code: Code, places: Tensor, shape: Shape, dtype: str) -> Tensor:
    """A row of coordinates for each row-major position."""

    def element(at: Index) -> Scalar:
        found, *others = unravel(places[at[0]], shape)
        for axis, other in enumerate(others, 1):
            found = at[1].equals(axis).select(other, found)
        return found

    return code.generate((places.shape[0], len(shape)), dtype, element)


@lowers(Argwhere)
def argwhere(code: Code, spec: OpDef, result: TensorType, data: Tensor) -> Tensor:
    places = places_of(code, data.reshape((data.size,)))
    return coordinates_of(code, places, data.shape, result.dtype)


@lowers(Unique)
def unique(code: Code, spec: Unique, result: TensorType, data: Tensor) -> list[Tensor]:
    data = data.reshape((data.size,)) if spec.axis is None else data
    axis = (spec.axis or 0) % data.rank
    size, rest = data.shape[axis], tuple(replaced(data.shape, axis))

    def precedes(a: Number, b: Number) -> Scalar:
        def step(place: Scalar, sign: Scalar) -> list[Scalar]:
            at = unravel(place, rest)
            x, y = (data[[*at[:axis], row, *at[axis:]]] for row in (a, b))
            return [
                sign.equals(0).select(is_less(x, y).select(-1, is_less(y, x).select(1, 0)), sign)
            ]

        return code.loop(TensorType(rest, "bool").size, [code.scalar(0)], step)[0] < 0

    def vector(like: Tensor, element: Callable[[Scalar], Scalar]) -> Tensor:
        return code.generate(like.shape, "int64", lambda at: element(at[0]))

    order = sorted_order(code, (size,), 0, lambda a, b: precedes(a[0], b[0]))
    is_new = vector(order, lambda i: i.equals(0) | precedes(order[(i - 1).maximum(0)], order[i]))
    starts = places_of(code, is_new)
    (count,) = starts.shape
    first = vector(starts, lambda k: order[starts[k]])
    ends = vector(
        starts, lambda k: (k + 1 < count).select(starts[(k + 1).minimum(count - 1)], size)
    )
    counts = ends - starts
    inverse = vector(order, lambda i: code.search(count, lambda k: precedes(first[k], i)))
    take = code.relay.take
    if not spec.sorted:
        by_place = ascending(code, first)
        inverse = take(ascending(code, by_place), inverse, mode="wrap")
        first, counts = take(first, by_place), take(counts, by_place)
    shape = tuple(replaced(data.shape, axis, count))
    values = code.generate(shape, data.dtype, lambda at: data[replaced(at, axis, first[at[axis]])])
    if not spec.trim:
        values = code.full(data.shape, data.dtype, 0).with_slice(values)
        first, counts = (code.full((size,), "int64", 0).with_slice(x) for x in (first, counts))
    return spec.arranged(values, first, inverse, code.full((1,), "int64", count), counts)
