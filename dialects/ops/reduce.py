"""Reductions over axes."""

import math
from functools import lru_cache
from typing import ClassVar

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.dtypes import (
    BOOL,
    NUMBER,
    Array,
    extremes,
    holds_integers,
    widen,
)
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axes
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.layouts import Axes, Relayout, moved_axis, without_axes
from xrelay.dialects.ops import sums


@lru_cache(maxsize=256)
def _reduced_axes(axis: tuple[Dim, ...], exclude: bool, rank: int) -> tuple[int, ...]:
    named = normalize_axes(axis, rank)
    return tuple(a for a in range(rank) if not named or (a in named) != exclude)


class Reduction(OpDef, fusion=Fusion.REDUCE):
    """No `axis`, or an empty one, means all. `exclude` reduces the axes that are not named."""

    operands = (Operand("data", NUMBER),)
    examples = (
        Example("f32[n, m, 3]", axis=(0, -1), result="f32[m]"),
        Example("f32[n, m]", axis=0, exclude=True, keepdims=True, result="f32[n, 1]"),
        Example("f32[n, 2]", result="f32[]"),
        Example("f32[n]", axis=1, error="out of range"),
    )
    runtime = ("axis",)
    axis: tuple[Dim, ...] | None = None
    keepdims: bool = False
    exclude: bool = False

    def axes(self, rank: int) -> tuple[int, ...]:
        """The reduced axes, in order."""
        return _reduced_axes(self.axis or (), self.exclude, rank)

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if self.axis and not dims.is_static(self.axis):
            kept = len(self.axis) if self.exclude else data.rank - len(self.axis)
            return data.with_shape(rules.fresh_shape(data.rank if self.keepdims else kept))
        axes = self.axes(data.rank)
        if self.keepdims:
            return data.with_shape(1 if a in axes else dim for a, dim in enumerate(data.shape))
        return data.with_shape(dim for a, dim in enumerate(data.shape) if a not in axes)

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        if not (reduced := self.axes(len(axes))):
            return None
        spec = self.replace(axis=sorted(moved_axis(a, axes) for a in reduced), exclude=False)
        result = axes if self.keepdims else without_axes(axes, reduced)
        return Relayout(spec, [axes] * len(operands), [result])


class Sum(Reduction, name="sum"):
    """The sum along `axis`."""

    def compute(self, data: Array) -> Array:
        return sums.total(data, self.axes(data.ndim), self.keepdims)

    def track(self, *operands: Array) -> Array:
        return operands[0].sum(self.axes(operands[0].ndim), keepdims=self.keepdims)


class Prod(Reduction, name="prod"):
    """The product along `axis`."""

    def compute(self, data: Array) -> Array:
        return sums.multipliable(data).prod(self.axes(data.ndim), keepdims=self.keepdims)

    def track(self, *operands: Array) -> Array:
        return operands[0].prod(self.axes(operands[0].ndim), keepdims=self.keepdims)


class Mean(Reduction, name="mean"):
    """The mean along `axis`. That of no floats is NaN, and that of integers truncates."""

    def compute(self, data: Array) -> Array:
        axes = self.axes(data.ndim)
        total = sums.total(data, axes, self.keepdims)
        count = math.prod([data.shape[axis] for axis in axes])
        if not holds_integers(data):
            return total / count
        return (total - np.fmod(total, max(count, 1))) // max(count, 1)


class Max(Reduction, name="max"):
    """The maximum along `axis`. NaN wins. That of nothing is the dtype's least value."""

    operands = (Operand("data", NUMBER | BOOL),)

    def compute(self, data: Array) -> Array:
        least, _ = extremes(data.dtype)
        return widen(data).max(self.axes(data.ndim), keepdims=self.keepdims, initial=least)


class Min(Reduction, name="min"):
    """The minimum along `axis`. NaN wins. That of nothing is the dtype's greatest value."""

    operands = Max.operands

    def compute(self, data: Array) -> Array:
        _, most = extremes(data.dtype)
        return widen(data).min(self.axes(data.ndim), keepdims=self.keepdims, initial=most)


class All(Reduction, name="all"):
    """Whether all elements along `axis` are true."""

    operands = (Operand("data", BOOL),)
    examples = (Example("bool[n, m]", axis=-1, result="bool[n]"),)

    def compute(self, data: Array) -> Array:
        return np.asarray(data.all(self.axes(data.ndim), keepdims=self.keepdims))


class AnyOf(Reduction, name="any"):
    """Whether any element along `axis` is true."""

    operands, examples = All.operands, All.examples

    def compute(self, data: Array) -> Array:
        return np.asarray(data.any(self.axes(data.ndim), keepdims=self.keepdims))


class ArgReduction(Reduction):
    """The position of the extreme among the reduced elements, in row-major order."""

    examples = (
        Example("f32[n, m]", axis=-1, result="i32[n]"),
        Example("f32[n, 2, 3]", axis=(0, 2), select_last_index=True, dtype="int64",
                result="i64[2]"),
    )  # fmt: skip
    find: ClassVar[staticmethod]
    select_last_index: bool = False
    dtype: DType = "int32"

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        for axis in self.axes(data.rank) if dims.is_static(self.axis or ()) else ():
            rules.require(Relation(data.shape[axis], "!=", 0), what="a searched axis is not empty")
        return super().infer(rules, data).with_dtype(self.dtype or "int32")

    def follow_layout(self, axes: Axes, *operands: TensorType) -> Relayout | None:
        """The searched axes must keep their order, which the positions count in."""
        places = [moved_axis(axis, axes) for axis in self.axes(len(axes))]
        return super().follow_layout(axes, *operands) if places == sorted(places) else None

    def compute(self, data: Array) -> Array:
        axes = self.axes(data.ndim)
        count = int(np.prod([data.shape[axis] for axis in axes]))
        moved = np.moveaxis(data, axes, range(data.ndim - len(axes), data.ndim))
        rows = moved.reshape(*moved.shape[: data.ndim - len(axes)], count)
        last = self.select_last_index
        found = count - 1 - self.find(rows[..., ::-1], -1) if last else self.find(rows, -1)
        return np.expand_dims(found, axes) if self.keepdims else found


class Argmax(ArgReduction, name="argmax"):
    """The position of the maximum along `axis`."""

    find = staticmethod(np.argmax)


class Argmin(ArgReduction, name="argmin"):
    """The position of the minimum along `axis`."""

    find = staticmethod(np.argmin)
