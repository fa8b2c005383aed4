"""Ops that read or write the elements that a tensor of indices names."""

import operator
from collections.abc import Callable

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Relation, Shape
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.shape_rules import Requirement
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.indexing import ByCoordinates, Gather, GatherNd, ScatterElements, ScatterNd
from xrelay.dialects.ops.movement import Take
from xrelay.dialects.ops.recurrent import ReverseSequence
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.ops.elementwise import floor_divide, floor_mod
from xrelay.passes.to_linalg.ops.sorting import ascending
from xrelay.passes.to_linalg.scalars import INDEX, Scalar, working_dtype
from xrelay.passes.to_linalg.tensors import Index, Tensor, ravel, replaced

_OUT_OF_RANGE = "an index is out of range"
_COMBINE: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "update": lambda _, new: new,
    "add": operator.add,
    "mean": operator.add,
    "mul": operator.mul,
    "min": Scalar.minimum,
    "max": Scalar.maximum,
}


def _as_index(x: Scalar) -> Scalar:
    return (x.minimum(2**63 - 1) if x.dtype == "uint64" else x).astype(INDEX)


def _checked(code: Code, indices: Tensor, size: Dim) -> Tensor:
    """The indices from the front. They are clipped too, as assertions may be compiled out."""
    known = indices.array
    if known is not None and known.size:
        low, high = int(known.min()), int(known.max())
        needed = Relation(max(high + 1, -low), "<=", size)
        code.require(Requirement((needed,), "no index is out of range"))
    else:
        code.check_all(
            indices, lambda x: (_as_index(x) >= -size) & (_as_index(x) < size), _OUT_OF_RANGE
        )

    def place(at: Index) -> Scalar:
        index = _as_index(indices[at])
        return (index < 0).select(index + size, index).clip(0, size - 1)

    return code.generate(indices.shape, "int64", place)


@lowers(Take)
def take(code: Code, spec: Take, result: TensorType, data: Tensor, indices: Tensor) -> Tensor:
    data = data.reshape((data.size,)) if spec.axis is None else data
    axis, batch = (spec.axis or 0) % data.rank, spec.batch_dims
    size, end = data.shape[axis], axis + indices.rank - batch
    if spec.mode in ("raise", "fast"):
        indices = _checked(code, indices, size)
    else:
        cases = Relation(size, "!=", 0), Relation(indices.size, "==", 0)
        code.require(Requirement(cases, "the axis has elements to take"))

    def element(at: Index) -> Scalar:
        place = indices[at[:batch] + at[axis:end]]
        if spec.mode == "wrap":
            place = place if place.dtype == "uint64" else place.astype("int64")
            place = floor_mod(place, code.scalar(size, place.dtype))
        elif spec.mode == "clip":
            place = _as_index(place).clip(0, size - 1)
        return data[[*at[:axis], place, *at[end:]]]

    return code.generate(result.shape, result.dtype, element)


@lowers(Gather)
def gather(code: Code, spec: Gather, result: TensorType, data: Tensor, indices: Tensor) -> Tensor:
    axis = spec.axis % data.rank
    places = _checked(code, indices, data.shape[axis])
    return code.generate(
        result.shape, data.dtype, lambda at, i: data[replaced(at, axis, i)], places
    )


def _coordinates(
    code: Code, spec: ByCoordinates, indices: Tensor, sizes: Shape
) -> tuple[Shape, list[Tensor]]:
    """The shape of the positions, and a checked tensor of that shape for each coordinate."""
    axis = spec.index_axis % indices.rank
    shape, depth = tuple(replaced(indices.shape, axis)), dims.evaluate(indices.shape[axis], {})
    parts = [indices.part(axis, at, 1).reshape(shape) for at in range(depth)]
    return shape, [_checked(code, part, size) for part, size in zip(parts, sizes)]


@lowers(GatherNd)
def gather_nd(code: Code, spec: GatherNd, result: TensorType, data: Tensor, by: Tensor) -> Tensor:
    shape, parts = _coordinates(code, spec, by, data.shape[spec.batch_dims :])

    def element(at: Index) -> Scalar:
        named = [part[at[: len(shape)]] for part in parts]
        return data[at[: spec.batch_dims] + named + at[len(shape) :]]

    return code.generate(result.shape, data.dtype, element)


def _scattered(
    code: Code, data: Tensor, depth: int, targets: Tensor, updates: Tensor, how: str
) -> Tensor:
    """`targets` are row-major positions in the first `depth` axes of the data.

    They are sorted, so that each element finds its own updates, and takes them in their order.
    """
    count = targets.size
    targets, updates = targets.reshape((count,)), updates.reshape((count, *data.shape[depth:]))
    order = ascending(code, targets)
    dtype = working_dtype(data.dtype)
    if how == "mean":
        dtype = "float64" if dtype in FLOAT else "uint64" if dtype == "uint64" else "int64"
    combine = Scalar.maximum if (how, dtype) == ("add", "bool") else _COMBINE[how]

    def element(at: Index, old: Scalar) -> Scalar:
        own = ravel(at[:depth], data.shape, code.scalar(0))
        first = code.search(count, lambda i: targets[order[i]] < own)
        length = code.search(count, lambda i: targets[order[i]] <= own) - first
        (total,) = code.loop(
            length,
            [old.astype(dtype)],
            lambda i, total: [combine(total, updates[order[first + i], *at[depth:]])],
        )
        if how != "mean":
            return total
        return (
            total / (length + 1)
            if total.is_float
            else floor_divide(total, (length + 1).astype(dtype))
        )

    return code.generate(data.shape, data.dtype, element, data)


@lowers(ScatterElements)
def scatter_elements(
    code: Code, spec: ScatterElements, result: TensorType, *given: Tensor
) -> Tensor:
    data, indices, updates = given
    axis = spec.axis % data.rank
    targets = code.generate(
        indices.shape,
        "int64",
        lambda at, place: ravel(replaced(at, axis, place), data.shape, code.scalar(0)),
        _checked(code, indices, data.shape[axis]),
    )
    return _scattered(code, data, data.rank, targets, updates, spec.reduction)


@lowers(ScatterNd)
def scatter_nd(code: Code, spec: ScatterNd, result: TensorType, *given: Tensor) -> Tensor:
    data, indices, updates = given
    shape, parts = _coordinates(code, spec, indices, data.shape)
    targets = code.generate(
        shape, "int64", lambda _, *at: ravel(at, data.shape, code.scalar(0)), *parts
    )
    return _scattered(code, data, len(parts), targets, updates, spec.mode)


def checked_lengths(code: Code, lengths: Tensor, steps: Dim) -> Tensor:
    message = "each sequence length must be between 0 and the number of steps"
    code.check_all(lengths, lambda x: (x >= 0) & (_as_index(x) <= steps), message)
    return code.map("int64", lambda x: _as_index(x).clip(0, steps), lengths)


@lowers(ReverseSequence)
def reverse_sequence(
    code: Code, spec: ReverseSequence, result: TensorType, data: Tensor, lengths: Tensor
) -> Tensor:
    axis = spec.seq_axis % data.rank
    ends = checked_lengths(code, lengths, data.shape[axis])

    def element(at: Index) -> Scalar:
        step, end = at[axis], ends[at[spec.batch_axis]]
        return data[replaced(at, axis, (step < end).select(end - 1 - step, step))]

    return code.generate(data.shape, data.dtype, element)
