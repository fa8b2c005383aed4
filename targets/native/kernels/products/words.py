"""Contractions of narrow numbers, as contractions of the 32-bit words that neighbours fill.

A word holds two or four numbers that follow one another along the depth. With a `Dot` in the place
of the multiply-add, the tiles, panels and epilogues of float32 serve as they are.
"""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernels.products.matmul import Product
from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.kernels.windows.convolution import ConvolutionKernel
from xrelay.targets.native.kernels.windows.images import positions
from xrelay.targets.native.llvm.dots import Dot
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor, apply

FEW_CHANNELS = 8
"""Fewer are too short a run for words to pay."""


@dataclass
class _Sealed(Producer):
    """Hides a product of words from fusions that would take its operands for numbers."""

    inner: Producer
    shape: Shape
    dtype: str

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        self.inner.emit(plan, work, result)


def word_product(plan: Plan, dot: Dot, left: Tensor, right: Tensor, shape: Shape) -> Tensor:
    """[..., rows, depth] times [..., depth, columns], whose batch axes broadcast to `shape`'s."""
    *batch, rows, columns = shape
    left, right = _row_words(plan, dot, left), _column_words(plan, dot, right)
    depth = left.shape[-1]
    if all(dim == 1 for dim in right.shape[:-2]):
        left = left.broadcast((*batch, rows, depth))
        left = plan.reshape(left, (dims.product(shape[:-1]), depth))
        right = right.reshape(right.shape[-2:])
    else:
        left = left.broadcast((*batch, rows, depth))
        right = right.broadcast((*batch, depth, columns))
    product = Product(left, right, shape, dot.sums, tile=_tile(plan, dot, columns))
    return plan.pending(_Sealed(product, shape, dot.sums))


def fills_words(weights: Tensor) -> bool:
    """Whether a convolution's groups have enough inputs, and share no word."""
    groups, *_, inputs, _ = weights.shape
    return dims.proves_le(FEW_CHANNELS, inputs) and (groups == 1 or inputs % 4 == 0)


def word_convolution(
    plan: Plan, dot: Dot, data: Tensor, weights: Tensor, windows: Sequence[Window]
) -> Tensor:
    """The operands are those of `ConvolutionKernel`."""
    groups, *_, outputs = weights.shape
    shape = (*positions(data, windows), groups * outputs)
    operands = _row_words(plan, dot, data), _column_words(plan, dot, weights), windows
    tile = _tile(plan, dot, outputs)
    return plan.pending(ConvolutionKernel(*operands, shape, dot.sums, tile=tile))


def _tile(plan: Plan, dot: Dot, columns: Dim) -> RegisterTile:
    plain = RegisterTile.fitting(plan.cpu, dot.sums, columns)
    free = plan.cpu.registers - plain.vectors - 1 - dot.temporaries
    rows = min(plain.rows, free // plain.vectors)
    return dataclasses.replace(plain, rows=rows, multiply_add=dot.multiply_add, terms=dot.terms)


def _row_words(plan: Plan, dot: Dot, tensor: Tensor) -> Tensor:
    """The tensor's own memory as words along its last axis, which zeros fill up."""
    *outer, depth = tensor.shape
    count, axis = dims.ceildiv(depth, dot.terms), len(outer)
    numbers = plan.dense(tensor) if depth % dot.terms == 0 else None
    if numbers is None or numbers.load.index.offset != 0:
        numbers = plan.allocate((*outer, count * dot.terms), tensor.dtype)
        rest = numbers.slice(axis, depth, count * dot.terms - depth)
        plan.assign(Assignment.of(tensor, numbers.slice(axis, 0, depth)))
        plan.assign(Assignment.of(Tensor.full(rest.shape, 0, tensor.dtype), rest))
    shape = (*outer, count)
    return Tensor.dense(Buffer(dot.sums, dims.product(shape), alias=numbers.load.buffer), shape)


def _column_words(plan: Plan, dot: Dot, tensor: Tensor) -> Tensor:
    """Words along the last axis but one."""
    if (known := tensor.array) is not None:
        return Tensor.constant(_constant_words(known, dot))
    depth, bits = tensor.shape[-2], BITS[tensor.dtype]
    if tensor.is_column_major or depth % dot.terms != 0:
        return _row_words(plan, dot, tensor.swapped()).swapped()
    unsigned, count = tensor.cast(f"uint{bits}").cast("uint32"), depth // dot.terms
    parts = (
        apply(operator.lshift, unsigned.slice(tensor.rank - 2, term, count, dot.terms), term * bits)
        for term in range(dot.terms)
    )
    words = functools.reduce(operator.add, parts)
    return apply(Value.bitcast, words, dtype=dot.sums, parameters=(dot.sums,))


def _constant_words(numbers: Array, dot: Dot) -> Array:
    *outer, depth, columns = numbers.shape
    words = np.zeros((*outer, ceildiv(depth, dot.terms), columns, dot.terms), numbers.dtype)
    for term in range(dot.terms):
        rows = numbers[..., term :: dot.terms, :]
        words[..., : rows.shape[-2], :, term] = rows
    return words.view(dot.sums)[..., 0]
