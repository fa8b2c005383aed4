"""Ops that read or write the elements that a tensor of indices names.

A negative index counts from the end, and one that is out of range is an error.
"""

from typing import Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand, static_int
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import INTEGER, NUMBER, Array, dtype_name, widen
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.movement import check_indices
from xrelay.dialects.ops.sums import summable

NEGATIVE_INDEX = "index {0} is out of range, since it is negative"
Index = tuple[Array, ...]
Combination = Literal["update", "add", "mul", "min", "max", "mean"]
_COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _checked(indices: Array, length: int) -> Array:
    check_indices(indices, length)
    return indices.astype(np.intp, copy=False)


def _scatter(data: Array, index: Index, updates: Array, how: Combination) -> Array:
    if how == "update":
        result = data.copy()
        result[(*index, ...)] = updates
        return result
    if how != "mean":
        is_rounded = how in ("add", "mul")
        result = (summable(data, updates.size) if is_rounded else widen(data)).copy()
        _COMBINE[how].at(result, index, updates.astype(result.dtype, copy=False))
        return result
    counts = np.ones(data.shape, np.int64)
    np.add.at(counts, index, 1)
    # Python's integers cannot overflow, and neither can a sum of floats that are divided first.
    if dtype_name(data.dtype) in INTEGER:
        totals = data.astype(object)
        np.add.at(totals, index, updates.astype(object))
        return totals // counts
    shares = data.astype(np.float64) / counts
    np.add.at(shares, index, updates.astype(np.float64) / counts[index])
    return shares


def _check_combination(how: Combination, data: TensorType) -> None:
    if (how != "update" and data.dtype == "string") or (how == "mean" and data.dtype == "bool"):
        raise Error(f"cannot take the '{how}' of {data.dtype} elements")


class Nonnegative(OpDef, name="nonnegative", fusion=Fusion.ELEMENTWISE):
    """The indices as they are, for an op that does not count from the end. One below 0 is an error.

    Its parts cannot fail, so they put such an index out of any range, for that op to refuse.
    """

    operands = (Operand("indices", frozenset({"int32", "int64"})),)
    examples = (Example("i64[n, 2] in 0..4", result="i64[n, 2]"),)

    def infer(self, rules: ShapeRules, indices: TensorType) -> TensorType:
        return indices

    def compute(self, indices: Array) -> Array:
        if (least := indices.min(initial=0)) < 0:
            raise Error(NEGATIVE_INDEX.format(least))
        return indices

    def decompose(self, relay: Ops, indices: Term) -> Term:
        return relay.where(indices < 0, np.iinfo(indices.dtype).max, indices)


class AlongAxis(OpDef):
    """Each index replaces its own coordinate on `axis`."""

    axis: int = 0

    def check(self, rules: ShapeRules, data: TensorType, indices: TensorType) -> None:
        axis = normalize_axis(self.axis, data.rank)
        if indices.rank != data.rank:
            raise Error(f"the indices must have the data's rank {data.rank}, got {indices.rank}")
        for other, (count, dim) in enumerate(zip(indices.shape, data.shape)):
            if other != axis:
                rules.at_most(count, dim, "the indices are no larger than the data off the axis")

    def index(self, data: Array, indices: Array) -> Index:
        grid: list[Array] = list(np.indices(indices.shape, sparse=True))
        grid[self.axis] = _checked(indices, data.shape[self.axis])
        return tuple(grid)


class Gather(AlongAxis, name="gather", fusion=Fusion.INJECTIVE):
    """For each index, the element at the same place but for `axis`, on which it is at the index."""

    operands = (Operand("data", min_rank=1), Operand("indices", INTEGER))
    examples = (
        Example("f32[n, 4]", "i64[n, m] in -4..3", axis=1, result="f32[n, m]"),
        Example("f32[2, 4]", "i64[3, 1]", axis=1, error="no larger than the data"),
    )

    def infer(self, rules: ShapeRules, data: TensorType, indices: TensorType) -> TensorType:
        self.check(rules, data, indices)
        return data.with_shape(indices.shape)

    def compute(self, data: Array, indices: Array) -> Array:
        return data[self.index(data, indices)]


class ScatterElements(AlongAxis, name="scatter_elements"):
    """The data, with updates at the places that `gather` would read.

    The reduction "mean" counts the old element too, and that of integers rounds down.
    """

    operands = (*Gather.operands, Operand("updates", like="data"))
    examples = (
        Example("f32[4, n]", "i64[m, n]", "f32[m, n]", reduction="add", result="f32[4, n]"),
        Example("i8[4]", "i32[n]", "i8[n]", reduction="mean", result="i8[4]"),
        Example("f32[4]", "i32[2]", "f32[3]", error="one update for each index"),
    )
    reduction: Combination = "update"

    def infer(
        self, rules: ShapeRules, data: TensorType, indices: TensorType, updates: TensorType
    ) -> TensorType:
        self.check(rules, data, indices)
        _check_combination(self.reduction, data)
        rules.equal_shapes(indices.shape, updates.shape, "there is one update for each index")
        return data

    def compute(self, data: Array, indices: Array, updates: Array) -> Array:
        return _scatter(data, self.index(data, indices), updates, self.reduction)


class ByCoordinates(OpDef):
    """The coordinates of a slice lie along `index_axis` of the indices: 0 in Relay, -1 in ONNX."""

    index_axis: Literal[0, -1] = 0

    def picked(self, rules: ShapeRules, data: Shape, indices: Shape, batch: int = 0) -> Shape:
        depth = static_int(indices[self.index_axis], "the number of coordinates")
        positions = indices[:-1] if self.index_axis else indices[1:]
        if not 0 <= batch <= len(positions) or batch + depth > len(data):
            raise Error(f"cannot index rank {len(data)} by {batch} batch dims and {depth} more")
        rules.equal_shapes(data[:batch], positions[:batch], "the batch dims are equal")
        return (*positions, *data[batch + depth :])

    def index(self, data: Array, indices: Array, batch: int = 0) -> Index:
        """An index into `data[None]`, which gives the right shape with no coordinates too."""
        coordinates = np.moveaxis(indices, self.index_axis, 0)
        positions = coordinates.shape[1:]
        leading = np.broadcast_to(np.intp(0), positions)
        grid = np.indices(positions, sparse=True)[:batch]
        return (leading, *grid, *map(_checked, coordinates, data.shape[batch:]))


class GatherNd(ByCoordinates, name="gather_nd", fusion=Fusion.INJECTIVE):
    """The elements or slices at the coordinates that lie along `index_axis` of the indices."""

    operands = (Operand("data", min_rank=1), Operand("indices", INTEGER, min_rank=1))
    examples = (
        Example("f32[4, 5, c]", "i32[2, n]", result="f32[n, c]"),
        Example("f32[b, 4, 2]", "i64[b, n, 1]", batch_dims=1, index_axis=-1, result="f32[b, n, 2]"),
        Example("f32[4]", "i64[2, 3]", error="cannot index rank 1"),
    )
    positional = ("batch_dims", "index_rank")
    batch_dims: int = 0
    index_rank: int | None = None

    def infer(self, rules: ShapeRules, data: TensorType, indices: TensorType) -> TensorType:
        return data.with_shape(self.picked(rules, data.shape, indices.shape, self.batch_dims))

    def compute(self, data: Array, indices: Array) -> Array:
        return data[None][(*self.index(data, indices, self.batch_dims), ...)]


class ScatterNd(ByCoordinates, name="scatter_nd"):
    """The data, with updates at the coordinates that lie along `index_axis` of the indices."""

    operands = (*GatherNd.operands, Operand("updates", like="data"))
    examples = (
        Example("f32[4, c]", "i64[1, n]", "f32[n, c]", result="f32[4, c]"),
        Example("f16[4, 4]", "i64[n, 2]", "f16[n]", mode="max", index_axis=-1, result="f16[4, 4]"),
        Example("f32[4, 2]", "i64[1, 3]", "f32[3]", error="one update for each"),
    )
    positional = ("mode",)
    mode: Combination = "update"

    def infer(
        self, rules: ShapeRules, data: TensorType, indices: TensorType, updates: TensorType
    ) -> TensorType:
        _check_combination(self.mode, data)
        picked = self.picked(rules, data.shape, indices.shape)
        rules.equal_shapes(picked, updates.shape, "there is one update for each indexed element")
        return data

    def compute(self, data: Array, indices: Array, updates: Array) -> Array:
        return _scatter(data[None], self.index(data, indices), updates, self.mode)[0]


class OneHot(OpDef, name="one_hot", fusion=Fusion.ANCHOR):
    """A new axis of `depth` elements, with `on_value` at each index and `off_value` elsewhere.

    An index out of range turns nothing on. A negative one is out of range, unless `from_end`.
    """

    operands = (
        Operand("indices", NUMBER),
        Operand("on_value", rank=0),
        Operand("off_value", like="on_value", rank=0),
    )
    examples = (
        Example("i32[n, 2]", "f32[]", "f32[]", depth=3, result="f32[n, 2, 3]"),
        Example("i64[n]", "i8[]", "i8[]", depth=4, axis=0, from_end=True, result="i8[4, n]"),
    )
    runtime = ("depth",)
    depth: Dim
    axis: int = -1
    dtype: DType = ""
    from_end: bool = False

    def infer(
        self, rules: ShapeRules, indices: TensorType, on_value: TensorType, _: TensorType
    ) -> TensorType:
        rules.at_most(0, self.depth, "the depth is not negative")
        axis = normalize_axis(self.axis, indices.rank + 1)
        shape = (*indices.shape[:axis], self.depth, *indices.shape[axis:])
        return TensorType(shape, self.dtype or on_value.dtype)

    def compute(self, indices: Array, on_value: Array, off_value: Array) -> Array:
        depth = dims.evaluate(self.depth, {})
        hot = indices.astype(np.int64)
        hot = np.where(hot < 0, hot + depth, hot) if self.from_end else hot
        mask = np.moveaxis(hot[..., None] == np.arange(depth), -1, self.axis)
        return np.where(mask, on_value, off_value)

    def decompose(self, relay: Ops, indices: Term, on_value: Term, off_value: Term) -> Term:
        classes, hot = relay.arange(stop=self.depth, dtype="int64"), indices.astype("int64")
        if self.from_end:
            hot = relay.where(hot < 0, hot + relay.ndarray_size(classes, "int64"), hot)
        classes = classes.along(self.axis, indices.rank + 1)
        return relay.where(
            relay.equal(relay.expand_dims(hot, self.axis), classes), on_value, off_value
        )
