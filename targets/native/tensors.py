"""Lazy tensors: a shape, and an expression for each element. Nothing here emits code.

Any layout is a choice of strides. A channels-last image is the transpose of a dense tensor, and
the ops that follow keep its order in memory without being told.
"""

from __future__ import annotations

import itertools
import math
import operator
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Relation, Shape
from xrelay.dialects.dtypes import Array, dtype_name
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.targets.native import nodes
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Apply, Buffer, Index, Literal, Load, Node


@lru_cache(maxsize=4096)
def typical(dim: Dim) -> int:
    """A plausible magnitude of the dim, for choices that affect speed alone."""
    terms = dims.terms_of(dim).items()
    return abs(sum(factor * math.prod(map(_typical_atom, atoms)) for atoms, factor in terms))


def _typical_atom(atom: dims.Atom) -> int:
    """About 128 whatever it is computed from, since a length may be a 320th of an input's.

    Atoms differ a little, so that a difference of two is not 0.
    """
    if atom.kind in ("if_zero", "if_nonnegative"):
        return max(map(typical, atom.args[1:]))
    return int(min(max(96 + zlib.crc32(atom.text.encode()) % 32 * 2, atom.low), atom.high))


def dense_strides(shape: Shape) -> Shape:
    return tuple(0 if dim == 1 else dims.product(shape[a + 1 :]) for a, dim in enumerate(shape))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def memory_order(strides: Shape) -> list[int]:
    """The axes from the largest stride to the smallest. Those of stride 0 keep their places."""
    moving = [axis for axis, stride in enumerate(strides) if stride != 0]
    ranked = iter(sorted(moving, key=lambda axis: -typical(strides[axis])))
    return [axis if stride == 0 else next(ranked) for axis, stride in enumerate(strides)]


@lru_cache(maxsize=4096)
def _reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Both shapes are cut where their leading products agree. Each old piece must be one run."""
    source = [(dim, stride) for dim, stride in zip(old, strides) if dim != 1]
    sizes = list(itertools.accumulate((dim for dim, _ in source), operator.mul))
    wide = [axis for axis, dim in enumerate(new) if dim != 1]
    result: list[Dim] = [0] * len(new)
    first, piece, size = 0, [], 1
    for axis in wide:
        piece.append(axis)
        size = size * new[axis]
        if axis != wide[-1] and size not in sizes[first:-1]:
            continue
        end = len(source) if axis == wide[-1] else sizes.index(size, first) + 1
        run = source[first:end]
        if any(outer != dim * inner for (_, outer), (dim, inner) in itertools.pairwise(run)):
            return None
        stride = run[-1][1] if run else 0
        for each in piece[::-1]:
            result[each], stride = stride, stride * new[each]
        first, piece = end, []
    return tuple(result)


@dataclass(frozen=True)
class Space:
    """Expressions over one shape, which move together."""

    shape: Shape
    roots: tuple[Node, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def indexes(self) -> list[Index]:
        return [node for node in nodes.walk(self.roots) if isinstance(node, Index)]

    def remap(self, shape: Shape, move: Callable[[Dim, Shape], tuple[Dim, Sequence[Dim]]]) -> Self:
        """The same over a new shape, given what becomes of an offset and strides."""

        def moved(node: Node) -> Node | None:
            if not isinstance(node, Index):
                return None
            offset, strides = move(node.offset, node.strides)
            return Index.of(offset, (0 if dim == 1 else s for dim, s in zip(shape, strides)))

        return type(self)(tuple(shape), nodes.replace(self.roots, moved))

    def resized(self, shape: Shape) -> Self:
        """The same strides over other dims, which are equal to these or stay in their bounds."""
        return self if shape == self.shape else self.remap(shape, lambda *same: same)

    def transpose(self, order: Sequence[int]) -> Self:
        if list(order) == list(range(self.rank)):
            return self
        shape = tuple(self.shape[axis] for axis in order)
        return self.remap(shape, lambda offset, strides: (offset, [strides[a] for a in order]))

    def swapped(self) -> Self:
        """With the last two axes exchanged."""
        *batch, rows, columns = range(self.rank)
        return self.transpose((*batch, columns, rows))

    def slice(self, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Self:
        def move(offset: Dim, strides: Shape) -> tuple[Dim, Shape]:
            stride = strides[axis]
            return offset + start * stride, replace_dims(strides, axis, stride * step)

        return self.remap(replace_dims(self.shape, axis, length), move)

    def reversed(self, axis: int) -> Self:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def insert_axes(self, axis: int, sizes: Shape) -> Self:
        """New axes in front of `axis`, along which nothing changes."""
        shape, zeros = (*self.shape[:axis], *sizes, *self.shape[axis:]), (0,) * len(sizes)
        return self.remap(shape, lambda offset, s: (offset, (*s[:axis], *zeros, *s[axis:])))

    def broadcast(self, shape: Shape) -> Self:
        """A dim that differs from its target may turn out to be 1, so its stride is chosen then."""
        if shape == self.shape:
            return self
        added = len(shape) - self.rank

        def move(offset: Dim, strides: Shape) -> tuple[Dim, list[Dim]]:
            kept = [
                stride if dim == goal else dims.select(Relation(dim, "==", 1), 0, stride)
                for dim, goal, stride in zip(self.shape, shape[added:], strides)
            ]
            return offset, [0] * added + kept

        return self.remap(shape, move)

    def try_reshape(self, shape: Shape) -> Self | None:
        """None if strides cannot express it."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if 0 in shape or 0 in self.shape:
            return self.remap(shape, lambda offset, _: (offset, (0,) * len(shape)))
        found = {i.strides: _reshaped_strides(self.shape, i.strides, shape) for i in self.indexes}
        if None in found.values():
            return None
        return self.remap(shape, lambda offset, strides: (offset, found[strides] or ()))

    def reshape(self, shape: Shape) -> Self:
        """For a reshape that cannot fail: of a dense tensor, or one that only splits axes."""
        reshaped = self.try_reshape(shape)
        assert reshaped is not None
        return reshaped

    def coalesce(self, *cuts: int) -> tuple[Self, list[int]]:
        """As few axes as can be, and where the parts now start.

        The cuts part the axes. No axes of different parts are merged, and each part keeps one.
        """
        table = [index.strides for index in self.indexes]
        shape: list[Dim] = []
        innermost: list[int | None] = []
        starts = []
        for start, end in itertools.pairwise((0, *cuts, self.rank)):
            starts.append(len(shape))
            previous = None
            for axis in (a for a in range(start, end) if self.shape[a] != 1):
                dim = self.shape[axis]
                if previous is not None and all(s[previous] == dim * s[axis] for s in table):
                    dim = shape.pop() * dim
                    innermost.pop()
                shape.append(dim)
                innermost.append(previous := axis)
            if previous is None:
                shape.append(1)
                innermost.append(None)

        def move(offset: Dim, strides: Shape) -> tuple[Dim, list[Dim]]:
            return offset, [0 if axis is None else strides[axis] for axis in innermost]

        return self.remap(tuple(shape), move), starts[1:]

    def substitute(self, replacements: dict[Node, Node]) -> Self:
        return replace(self, roots=nodes.replace(self.roots, replacements.get))


def _arithmetic(
    function: Callable[..., Value], cost: int = 1
) -> Callable[[Tensor, Tensor | Dim | float], Tensor]:
    return lambda self, other: apply(function, self, other, cost=cost)


class Tensor(Space):
    """One expression. It is a *view* if that is a strided load. Arithmetic needs equal shapes."""

    @staticmethod
    def of(shape: Shape, node: Node) -> Tensor:
        return Tensor(tuple(shape), (node,))

    @staticmethod
    def dense(buffer: Buffer, shape: Shape) -> Tensor:
        return Tensor.of(shape, Load.of(buffer, Index.of(0, dense_strides(shape))))

    @staticmethod
    def full(shape: Shape, value: Any, dtype: str) -> Tensor:
        """The value is a number or a dim."""
        if isinstance(value, dims.Expr):
            return Tensor.of(shape, Index.of(value, (0,) * len(shape))).cast(dtype)
        return Tensor.of(shape, Literal.of(value, dtype))

    @staticmethod
    def positions(shape: Shape) -> Tensor:
        """Each element's number in row-major order."""
        return Tensor.of(shape, Index.of(0, dense_strides(shape)))

    @staticmethod
    def coordinate(shape: Shape, axis: int) -> Tensor:
        """Each element's position along one axis."""
        strides = (int(each == axis and dim != 1) for each, dim in enumerate(shape))
        return Tensor.of(shape, Index.of(0, strides))

    @staticmethod
    def constant(array: Array) -> Tensor:
        """A view of the array's own memory."""
        dtype, step = dtype_name(array.dtype), array.itemsize
        if any(stride % step for stride in array.strides):
            array = array.copy()
        strides = [0 if n == 1 else stride // step for n, stride in zip(array.shape, array.strides)]
        if not array.size or not any(strides):
            return Tensor.full(array.shape, array.flat[0] if array.size else 0, dtype)
        buffer = Buffer(dtype, array.size, array)
        return Tensor.of(array.shape, Load.of(buffer, Index.of(0, strides)))

    @property
    def node(self) -> Node:
        return self.roots[0]

    @property
    def dtype(self) -> str:
        return self.node.dtype

    @property
    def is_view(self) -> bool:
        return isinstance(self.node, Load) and self.node.is_strided

    @property
    def load(self) -> Load:
        assert isinstance(self.node, Load)
        return self.node

    @property
    def strides(self) -> Shape:
        return self.load.index.strides

    @property
    def is_dense(self) -> bool:
        return self.is_view and self.strides == dense_strides(self.shape)

    @property
    def array(self) -> Array | None:
        """The elements, without a copy, if they are known now."""
        if not dims.is_static(self.shape):
            return None
        shape: Any = self.shape
        if isinstance(self.node, Literal):
            return np.broadcast_to(np.array(self.node.value, self.dtype), shape)
        if not self.is_view or (data := self.load.buffer.array) is None:
            return None
        steps: Any = (self.load.index.offset, *self.strides)
        if not dims.is_static(steps):
            return None
        # A leading axis of two elements reaches the offset, whatever the array's own strides.
        strides = [step * data.itemsize for step in steps]
        return np.lib.stride_tricks.as_strided(data, (2, *shape), strides, writeable=False)[1, ...]

    @property
    def layout(self) -> list[int]:
        """The order of the axes in memory that suits the loads, outermost first."""
        whole = [e for e in nodes.loads(self.node) if e.is_strided and e.axes == self.node.axes]
        if not whole:
            return list(range(self.rank))
        leader = max(whole, key=lambda each: (each.buffer.array is None, each.buffer.serial))
        return memory_order(leader.index.strides)

    @property
    def is_column_major(self) -> bool:
        """Whether neighbours in memory lie along the last axis but one, and not along the last."""
        steps = [e.index.strides[-2:] for e in nodes.loads(self.node) if e.is_strided]
        return any(a == 1 and b != 0 for a, b in steps) and all(b != 1 for _, b in steps)

    def cast(self, dtype: str) -> Tensor:
        if dtype == self.dtype:
            return self
        return apply(Value.cast, self, dtype=dtype, parameters=(dtype,))

    def select(self, then: Tensor, otherwise: Tensor) -> Tensor:
        return apply(Value.select, self, then, otherwise, dtype=then.dtype)

    def reciprocal(self) -> Tensor:
        return Tensor.full(self.shape, 1, self.dtype) / self

    __add__ = _arithmetic(operator.add)
    __sub__ = _arithmetic(operator.sub)
    __mul__ = _arithmetic(operator.mul)
    __truediv__ = _arithmetic(operator.truediv, cost=4)


def apply(
    function: Callable[..., Value],
    first: Tensor,
    *others: Tensor | Dim | float,
    dtype: str | None = None,
    parameters: tuple[Any, ...] = (),
    cost: int = 1,
) -> Tensor:
    """A function of `Value`s on each element. Numbers and the result take the first's dtype."""
    rest = (
        o if isinstance(o, Tensor) else Tensor.full(first.shape, o, first.dtype) for o in others
    )
    args = tuple(tensor.node for tensor in (first, *rest))
    return Tensor.of(first.shape, Apply.of(function, dtype or first.dtype, args, parameters, cost))


class Assignment(Space):
    """Work to be done: each element of `value` is to be written to the view `target`."""

    @staticmethod
    def of(value: Tensor, target: Tensor) -> Assignment:
        return Assignment(target.shape, (value.node, target.node))

    @property
    def value(self) -> Tensor:
        return Tensor.of(self.shape, self.roots[0])

    @property
    def target(self) -> Tensor:
        return Tensor.of(self.shape, self.roots[1])

    def read_of(self, buffer: Buffer) -> Load | None:
        """The load of the buffer, if there is just one, and it is strided."""
        found = [each for each in nodes.loads(self.roots[0]) if each.buffer is buffer]
        return found[0] if len(found) == 1 and found[0].is_strided else None

    def aligned(self, buffer: Buffer, shape: Shape, inner: Shape = ()) -> Self | None:
        """The same work over `shape`, such that it reads the buffer as a dense tensor of it.

        Axes along which the read does not move are refused, unless they can become `inner`.
        """
        read = self.read_of(buffer)
        if read is None or read.index.offset != 0:
            return None
        moving = [axis for axis in memory_order(read.index.strides) if axis in read.axes]
        fixed = [axis for axis in range(self.rank) if axis not in read.axes]
        sizes, rest = (tuple(self.shape[axis] for axis in axes) for axes in (moving, fixed))
        if (
            tuple(read.index.strides[axis] for axis in moving) != dense_strides(sizes)
            or dims.product(sizes) != buffer.size
            or dims.product(rest) != dims.product(inner)
        ):
            return None
        return self.transpose(moving + fixed).try_reshape((*shape, *inner))
