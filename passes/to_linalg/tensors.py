"""Tensor code in `linalg` and `tensor`: the few builders that all lowerings are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects import builtin, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, DenseIntOrFPElementsAttr
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import FLOAT, Array, dtype_name, numpy_dtype
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ir.xdsl_internals import new_op
from xrelay.passes.to_linalg import casts
from xrelay.passes.to_linalg.scalars import (
    INDEX,
    Number,
    Scalar,
    ScalarCode,
    constant_op,
    element_type,
    working_dtype,
)

Index: TypeAlias = list[Scalar]
Access: TypeAlias = "tuple[Tensor, Iterable[AffineExpr]]"
"""A tensor, and its index in terms of the loops."""

ZERO = AffineExpr.constant(0)


def axes(count: int, first: int = 0) -> list[AffineExpr]:
    return [AffineExpr.dimension(first + axis) for axis in range(count)]


@lru_cache(maxsize=4096)
def builtin_type(shape: Shape, dtype: str) -> builtin.TensorType[Any]:
    sizes = [max(dim, 0) if isinstance(dim, int) else DYNAMIC_INDEX for dim in shape]
    return builtin.TensorType(element_type(dtype), sizes)


def ravel(index: Sequence[Scalar], shape: Shape, flat: Scalar) -> Scalar:
    """The row-major position of an index, in the block that is numbered `flat`."""
    for position, dim in zip(index, shape):
        flat = flat * dim + position
    return flat


def unravel(flat: Scalar, shape: Shape) -> Index:
    index: Index = []
    for dim in reversed(shape[1:]):
        index.append(flat % dims.maximum(dim, 1))
        flat //= dims.maximum(dim, 1)
    return [flat, *reversed(index)][: len(shape)]


def replaced(index: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    return [*index[:axis], *new, *index[axis + 1 :]]


class Tensor(Term):
    """A builtin tensor with its symbolic shape. Relay's ops work on it, and `x[i, j]` reads it."""

    def __init__(self, code: TensorCode, ssa: SSAValue, shape: Shape, dtype: str) -> None:
        super().__init__(code.relay, self, TensorType(shape, dtype))
        self.code, self.ssa = code, ssa

    def __getitem__(self, index: Any) -> Scalar:
        code = self.code
        if self.size == 0:  # no run gets here
            return code.scalar(0, self.dtype)
        if (source := code.cast_from.get(self.ssa)) is not None:
            return source[index].astype(self.dtype)
        index = index if isinstance(index, tuple | list) else [index]
        positions = tuple(code.scalar(each).ssa for each in index)
        ssa = code.pure(tensor.ExtractOp, self.ssa, positions, element_type(self.dtype))
        return Scalar(code, ssa, self.dtype)

    def stretched(self, index: Index, shape: Shape) -> Scalar:
        """The element at this index, were the tensor broadcast to `shape`."""
        triples = zip(self.shape[::-1], shape[::-1], index[::-1])
        own = [
            at if dim == goal else 0 if dim == 1 else self.code.scalar(dim).equals(1).select(0, at)
            for dim, goal, at in triples
        ]
        return self[own[::-1]]

    @property
    def array(self) -> Array | None:
        """The elements, if it is a constant."""
        return self.code.arrays.get(self.ssa)

    def like(self, ssa: SSAValue) -> Tensor:
        return Tensor(self.code, ssa, self.shape, self.dtype)

    def fitted(self, other: Tensor) -> SSAValue:
        return other.with_shape(self.shape).ssa

    def with_shape(self, shape: Shape) -> Tensor:
        """For dims that are equal to its own when the program runs."""
        ssa, target = self.ssa, builtin_type(shape, self.dtype)
        if not self.type.may_have_shape_of(TensorType(shape, self.dtype)):
            return self.code.empty(shape, self.dtype)  # after an assertion that always fails
        if ssa.type != target:
            ssa = self.code.pure(tensor.CastOp, ssa, target)
        return Tensor(self.code, ssa, shape, self.dtype)

    def size_of(self, axis: int) -> Scalar:
        ssa = self.code.pure(tensor.DimOp, self.ssa, self.code.value(axis))
        return Scalar(self.code, ssa, INDEX)

    def _box(self, starts: Shape, shape: Shape, strides: Shape) -> list[list[Any]]:
        rows = (starts or (0,) * self.rank, shape, strides or (1,) * self.rank)
        return [[d if isinstance(d, int) else self.code.value(d) for d in row] for row in rows]

    def slice(self, starts: Shape, shape: Shape, strides: Shape = ()) -> Tensor:
        if shape == self.shape and not any(starts):
            return self
        if 0 in shape:
            return self.code.empty(shape, self.dtype)
        offsets, sizes, steps = self._box(starts, shape, strides)
        op = tensor.ExtractSliceOp(self.ssa, offsets, sizes, steps, builtin_type(shape, self.dtype))
        return self.code.result_of(op, shape, self.dtype)

    def part(self, axis: int, start: Dim, length: Dim) -> Tensor:
        starts = replaced([0] * self.rank, axis, start)
        return self.slice(tuple(starts), tuple(replaced(self.shape, axis, length)))

    def with_slice(self, part: Tensor, starts: Shape = ()) -> Tensor:
        if part.size == 0:
            return self
        box = self._box(starts, part.shape, ())
        fixed = [[d if isinstance(d, int) else DYNAMIC_INDEX for d in row] for row in box]
        names = ("static_offsets", "static_sizes", "static_strides")
        op = tensor.InsertSliceOp.build(
            operands=[part.ssa, self.ssa, *([d for d in r if not isinstance(d, int)] for r in box)],
            properties={name: dense_array(row) for name, row in zip(names, fixed)},
            result_types=[self.ssa.type],
        )
        return self.like(self.code.add(op)[0])


def dense_array(numbers: Iterable[int]) -> builtin.DenseArrayBase[Any]:
    return builtin.DenseArrayBase.from_list(builtin.i64, list(numbers))


@lru_cache(maxsize=1024)
def _loop_nest(
    rank: int, reduced: int, inputs: int, *accesses: tuple[AffineExpr, ...]
) -> dict[str, Attribute]:
    """The properties of a `linalg.generic`, which cost more to make than all the rest of it."""
    kinds = [IteratorTypeAttr.parallel()] * rank + [IteratorTypeAttr.reduction()] * reduced
    maps = [AffineMapAttr(AffineMap(len(kinds), 0, at)) for at in accesses]
    counts = builtin.DenseArrayBase.from_list(builtin.i32, [inputs, len(accesses) - inputs])
    return {
        "indexing_maps": builtin.ArrayAttr(maps),
        "iterator_types": builtin.ArrayAttr(kinds),
        "operandSegmentSizes": counts,
    }


class _Relay(Ops):
    def term(self, value: Any) -> Term:
        return value


class TensorCode(ScalarCode):
    """It is also the `Domain` of decompositions, so `relay` has every op that can be lowered."""

    def __init__(self) -> None:
        super().__init__()
        self.relay: Any = _Relay(self, None, {})
        self.arrays: dict[SSAValue, Array] = {}
        self.cast_from: dict[SSAValue, Tensor] = {}
        """A read of a cast tensor converts one element, so that the whole is often not needed."""

    def convert(self, x: Scalar, dtype: str) -> Scalar:
        return casts.convert(x, dtype)

    def type_of(self, value: Tensor) -> TensorType:
        return value.type

    def apply(
        self, spec: OpDef, inputs: Sequence[Tensor], supplied: Mapping[str, Tensor]
    ) -> Sequence[Tensor]:
        raise NotImplementedError

    def result_of(self, op: Any, shape: Shape, dtype: str) -> Tensor:
        return Tensor(self, self.add(op)[0], shape, dtype)

    def constant(self, array: Array) -> Tensor:
        dtype = dtype_name(array.dtype)
        if dtype == "bool":  # MLIR and xDSL disagree on the bytes of i1
            result = self.map(dtype, lambda x: x, self.constant(array.astype(np.uint8)))
        elif array.size == 0:
            result = self.empty(array.shape, dtype)
        else:
            target = builtin_type(array.shape, dtype)
            stored = array if dtype in FLOAT else array.astype(numpy_dtype(working_dtype(dtype)))
            attribute = DenseIntOrFPElementsAttr(target, builtin.BytesAttr(stored.tobytes()))
            result = self.result_of(constant_op(attribute), array.shape, dtype)
        self.arrays[result.ssa] = array
        return result

    def empty(self, shape: Shape, dtype: str) -> Tensor:
        sizes = tuple(self.value(dim) for dim in shape if not isinstance(dim, int))
        op = self.make(tensor.EmptyOp, sizes, builtin_type(shape, dtype))
        return self.result_of(op, shape, dtype)

    def full(self, shape: Shape, dtype: str, value: Number) -> Tensor:
        blank = self.empty(shape, dtype)
        if blank.size == 0:
            return blank
        op = linalg.FillOp([self.scalar(value, dtype).ssa], [blank.ssa], [blank.ssa.type])
        return self.result_of(op, shape, dtype)

    def generic(
        self,
        initial: Sequence[Tensor],
        inputs: Sequence[Access],
        body: Callable[..., Sequence[Number]],
        reduced: int = 0,
    ) -> list[Tensor]:
        """A loop for each axis of the results, then `reduced` more.

        `body(index, *elements)` gets those of the inputs and then of the results so far.
        """
        if any(each.size == 0 for each in (initial[0], *(source for source, _ in inputs))):
            return list(initial)
        rank = initial[0].rank
        accesses = [*inputs, *((each, axes(rank)) for each in initial)]
        with self.region([element_type(each.dtype) for each, _ in accesses]) as region:
            loops = range(rank + reduced)
            index = [
                Scalar(self, self.add(self.make(linalg.IndexOp, axis))[0], INDEX) for axis in loops
            ]
            args = [Scalar(self, arg, x.dtype) for arg, (x, _) in zip(region.block.args, accesses)]
            given = zip(body(index, *args), initial)
            yielded = [self.scalar(x, each.dtype).ssa for x, each in given]
            self.add(new_op(linalg.YieldOp, {}, yielded))
        properties = _loop_nest(rank, reduced, len(inputs), *(tuple(at) for _, at in accesses))
        operands, types = [each.ssa for each, _ in accesses], [each.ssa.type for each in initial]
        op = new_op(linalg.GenericOp, dict(properties), operands, types)
        op.add_region(region)
        return [each.like(result) for each, result in zip(initial, self.add(op))]

    def generate(
        self, shape: Shape, dtype: str, element: Callable[..., Number], *operands: Tensor
    ) -> Tensor:
        """The tensor of `element(index, *elements)`, for operands that broadcast to `shape`."""
        accesses = [(x, broadcast_access(x.shape, shape)) for x in operands]

        def body(index: Index, *args: Scalar) -> list[Number]:
            given = iter(args)
            read = [x.stretched(index, shape) if at is None else next(given) for x, at in accesses]
            return [element(index, *read)]

        inputs = [(x, at) for x, at in accesses if at is not None]
        return self.generic([self.empty(shape, dtype)], inputs, body)[0]

    def map(self, dtype: str, element: Callable[..., Number], *operands: Tensor) -> Tensor:
        """`generate` in the shape of the first operand, with no index."""
        return self.generate(operands[0].shape, dtype, lambda _, *x: element(*x), *operands)

    def size_from(self, compute: Callable[..., Scalar], *args: Number) -> Dim:
        """A dim that floats decide. It is worked out in a generic, where IREE can convert them."""
        size = self.generate((), "int64", lambda _: compute(*args).maximum(0))
        return self.as_dim(size[()])

    def rounds(
        self,
        count: Number,
        like: TensorType,
        first: Callable[[Index], Number],
        element: Callable[[Index, Tensor, Scalar], Number],
    ) -> Tensor:
        """The tensor of `first(index)`, remade `count` times by `element(index, old, round)`.

        The first is made inside the loop too: IREE 3.14 may misplace a loop's initial tensor.
        """

        def step(number: Scalar, old: Tensor) -> list[Tensor]:
            def either(at: Index) -> Scalar:
                sides = (lambda: [first(at)], lambda: [element(at, old, number - 1)])
                return self.branch(number.equals(0), [self.scalar(0, like.dtype)], *sides)[0]

            return [self.generate(like.shape, like.dtype, either)]

        return self.loop(self.scalar(count) + 1, [self.empty(like.shape, like.dtype)], step)[0]

    def check_all(self, data: Tensor, holds: Callable[[Scalar], Scalar], message: str) -> None:
        """Stop the program unless each element passes."""
        if data.size != 0:
            initial, access = self.full((), "int32", 1), (data, axes(data.rank))
            passed = self.generic([initial], [access], lambda _, x, a: [a & holds(x)], data.rank)
            self.check(passed[0][()].astype("bool"), message)


def broadcast_access(shape: Shape, goal: Shape) -> list[AffineExpr] | None:
    """None if only the run can tell whether an axis is stretched."""
    first = len(goal) - len(shape)
    pairs = list(zip(shape, goal[first:]))
    if any(dim not in (1, wanted) for dim, wanted in pairs):
        return None
    return [at if a == b else ZERO for at, (a, b) in zip(axes(len(shape), first), pairs)]
