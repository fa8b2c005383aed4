"""Ops that give the same elements, in the same order, another shape."""

import math
from collections.abc import Sequence
from typing import Any

from xrelay.dialects import dims
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Relation, Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axes, normalize_axis
from xrelay.dialects.ir.types import TensorType

SAME_COUNT = "the new shape has as many elements as the old"
BESIDE_FREE = "no size beside -1 is 0"


class Reshaping(OpDef, fusion=Fusion.INJECTIVE):
    """The rule `new_shape` is the whole op."""

    moves_data = True

    def new_shape(self, rules: ShapeRules, shape: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        return data.with_shape(self.new_shape(rules, data.shape))

    def compute(self, data: Array) -> Array:
        return data.reshape(self.new_shape(ShapeRules(), data.shape))  # type: ignore[arg-type]


class Reshape(Reshaping, name="reshape"):
    """The same elements in `newshape`, which is read with a cursor over the old dims.

    0 copies a dim (unless `allowzero`), -1 keeps the element count, -2 copies all the rest, -3
    merges two dims, and -4 splits one into the next two entries. `reverse` reads from the right.

    A symbolic entry is a size. With `computed` it may also turn out -1.
    """

    examples = (
        Example("f32[a, b, c]", newshape=(0, 1, -1), result="f32[a, 1, b*c]"),
        Example("f32[a, b, c]", newshape=(-1, 1, 0), result="f32[a*b, 1, c]"),
        Example("f32[a, b, c]", newshape=(-3, -2), result="f32[a*b, c]"),
        Example("f32[6, a, b]", newshape=(-4, -1, 2, -2), result="f32[3, 2, a, b]"),
        Example("f32[a, b, c]", newshape=(-1, 0), reverse=True, result="f32[a*b, c]"),
        Example("f32[n]", newshape=(-1, 2), result="f32[n floordiv 2, 2]"),
        Example("f32[0, 3]", newshape=(3, 0), allowzero=True, result="f32[3, 0]"),
        Example("f32[1]", newshape=(), result="f32[]"),
        Example("f32[2, 3]", newshape=(4, -1), error="as many elements"),
    )
    runtime = ("newshape",)
    newshape: tuple[Dim, ...]
    allowzero: bool = False
    reverse: bool = False
    computed: bool = False

    def new_shape(self, rules: ShapeRules, shape: Shape) -> Shape:
        order = slice(None, None, -1 if self.reverse else 1)
        old, entries = shape[order], self.newshape[order]
        if not (self.computed and self.may_infer(shape)):
            return self._read(rules, old, entries)[order]
        if not any(map(dims.is_opaque, entries)):
            return self._read_computed(rules, old, entries)[order]
        left_to_the_run = [e if dims.proves_le(0, e) else dims.opaque() for e in entries]
        return self._read(rules, old, left_to_the_run)[order]

    def compute(self, data: Array) -> Array:
        sizes: Any = self.newshape
        is_plain = min(sizes, default=1) > 0 and math.prod(sizes) == data.size
        return data.reshape(sizes) if is_plain else super().compute(data)

    def may_infer(self, shape: Shape) -> bool:
        """Whether a symbolic entry could be the -1 of a valid `newshape`."""
        entries = self.newshape
        doubtful = [entry for entry in entries if not dims.proves_le(0, entry)]
        if not doubtful or any(isinstance(entry, int) for entry in doubtful):
            return False
        return dims.product(entries) != dims.product(shape)

    def _read_computed(self, rules: ShapeRules, old: Shape, entries: Shape) -> Shape:
        count, stated, new = dims.product(old), list(entries), []
        for axis, (entry, current) in enumerate(zip(entries, () if self.allowzero else old)):
            stated[axis] = dims.select(Relation(entry, "==", 0), current, entry)
        for axis, (entry, size) in enumerate(zip(entries, stated)):
            rules.at_most(-1, entry, "newshape holds no negative size")
            others = dims.product(stated[:axis] + stated[axis + 1 :])
            inferred = Relation(entry, "==", -1)
            rules.require(inferred.negate(), Relation(1, "<=", others), what=BESIDE_FREE)
            new.append(dims.select(inferred, dims.floordiv(count, dims.maximum(others, 1)), size))
        rules.equal(count, dims.product(new), SAME_COUNT)
        return tuple(new)

    def _read(self, rules: ShapeRules, old: Shape, entries: Sequence[Dim]) -> Shape:
        """Dims that are copied, merged or split cancel before -1 is solved."""
        new: list[Dim] = []
        stated: list[Dim] = []
        cancelled: set[int] = set()
        free, cursor, remaining = None, 0, list(entries)

        def consume(count: int) -> Shape:
            if count and cursor + count > len(old):
                raise Error(f"newshape {list(entries)} reads past the {len(old)} dims of the data")
            cancelled.update(range(cursor, cursor + count))
            return old[cursor : cursor + count]

        while remaining:
            entry, width = remaining.pop(0), 1
            current = old[cursor] if cursor < len(old) else None
            if entry in (0, current) and not self.allowzero:
                new += consume(1)
            elif entry == -1:
                if free is not None:
                    raise Error("newshape may hold -1 only once")
                free = len(new)
                new.append(1)
            elif entry == -2:
                width = max(len(old) - cursor, 0)
                new += consume(width)
            elif entry == -3:
                width = 2
                new.append(dims.product(consume(2)))
            elif entry == -4:
                new += _split(rules, consume(1)[0], remaining[:2])
                del remaining[:2]
            else:
                stated.append(self._literal(rules, entry, current, old))
                new.append(stated[-1])
            cursor += width
        if free is None:
            rules.equal(dims.product(old), dims.product(new), SAME_COUNT)
        elif any(map(dims.is_opaque, stated)):
            new[free] = rules.fresh()  # an entry may turn out 0 or negative, and cancel a dim
        else:
            count = dims.product(dim for axis, dim in enumerate(old) if axis not in cancelled)
            divisor = dims.product(stated)
            rules.require(Relation(divisor, "!=", 0), what=BESIDE_FREE)
            new[free] = rules.divide(count, divisor, SAME_COUNT)
        return tuple(new)

    def _literal(self, rules: ShapeRules, entry: Dim, current: Dim | None, old: Shape) -> Dim:
        """The size that an entry states. A symbolic one copies the old dim if it turns out 0."""
        rules.at_most(0, entry, "newshape holds no negative size")
        if self.allowzero or dims.is_opaque(entry):
            return entry
        if current is not None and dims.zero_implies_zero(entry, current):
            return entry
        if current is not None and not dims.zero_implies_zero(entry, dims.product(old)):
            return dims.select(Relation(entry, "==", 0), current, entry)
        # Only an empty tensor could copy here. A guard keeps that out of all later dims.
        cases = [Relation(entry, "!=", 0)] + (
            [] if current is None else [Relation(current, "==", 0)]
        )
        rules.require(*cases, what="no size in newshape is 0, which would copy a dim")
        return entry


def _split(rules: ShapeRules, dim: Dim, parts: Sequence[Dim]) -> Shape:
    what = "the two entries after -4 multiply to the dim"
    if len(parts) < 2 or any(isinstance(p, int) and p < -1 for p in parts) or parts == [-1, -1]:
        raise Error(f"needs that {what}")
    first, second = parts
    if first == -1:
        return rules.divide(dim, second, what), second
    if second == -1:
        return first, rules.divide(dim, first, what)
    rules.equal(dim, first * second, what)
    return first, second


class Squeeze(Reshaping, name="squeeze"):
    """Drop axes of size 1. Without `axis` those that are statically 1 go."""

    examples = (
        Example("f32[n, 1, h]", axis=-2, result="f32[n, h]"),
        Example("f32[1, n, 1]", result="f32[n]"),
        Example("f32[n, 2]", axis=1, error="a squeezed dim is 1"),
    )
    runtime = ("axis",)
    axis: tuple[Dim, ...] | None = None

    def new_shape(self, rules: ShapeRules, shape: Shape) -> Shape:
        if self.axis is None:
            for dim in shape:
                if dim != 1:
                    what = "no dynamic dim is 1, since the rank must be static"
                    rules.require(Relation(dim, "!=", 1), what=what)
            return tuple(dim for dim in shape if dim != 1)
        if not dims.is_static(self.axis):
            return rules.fresh_shape(len(shape) - len(self.axis))
        axes = normalize_axes(self.axis, len(shape))
        for axis in axes:
            rules.equal(shape[axis], 1, "a squeezed dim is 1")
        return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


class ExpandDims(Reshaping, name="expand_dims"):
    """Insert axes of size 1: `num_newaxis` at one `axis`, or one at each of the result's `axis`."""

    examples = (
        Example("f32[n, 3]", axis=-1, num_newaxis=2, result="f32[n, 3, 1, 1]"),
        Example("f32[n, 3]", axis=(0, -2), result="f32[1, n, 1, 3]"),
    )
    runtime = ("axis",)
    axis: Dim | tuple[Dim, ...]
    num_newaxis: int = 1

    def new_shape(self, rules: ShapeRules, shape: Shape) -> Shape:
        several = isinstance(self.axis, tuple)
        axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        rank = len(shape) + (len(axes) if several else self.num_newaxis)
        if not len(shape) <= rank <= 64:
            raise Error(f"cannot make a tensor of rank {rank}")
        if not dims.is_static(axes):
            return rules.fresh_shape(rank)
        if not several:
            axis = normalize_axis(axes[0], len(shape) + 1)
            return (*shape[:axis], *(1,) * self.num_newaxis, *shape[axis:])
        inserted, rest = normalize_axes(axes, rank), iter(shape)
        return tuple(1 if axis in inserted else next(rest) for axis in range(rank))


class BatchFlatten(Reshaping, name="nn.batch_flatten"):
    """Merge all axes but the first."""

    operands = (Operand("data", min_rank=1),)
    examples = (Example("f32[n, c, 2]", result="f32[n, 2*c]"),)

    def new_shape(self, rules: ShapeRules, shape: Shape) -> Shape:
        return shape[0], dims.product(shape[1:])
