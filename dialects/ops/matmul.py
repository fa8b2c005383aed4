"""Matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import DType, Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import FLOAT, INTEGER, NUMBER, Array, holds_integers, widen
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops import sums


def accumulators(data: Array, weight: Array, out_dtype: str) -> tuple[Array, Array]:
    """The operands in a dtype in which their products are summed no worse than in `out_dtype`.

    Integers of up to 16 bits become float64, which BLAS sums exactly.
    """
    if holds_integers(data):
        is_small = max(data.itemsize, weight.itemsize) <= 2
        wide = np.float64 if is_small or out_dtype in FLOAT else np.int64
    elif out_dtype == "float64":
        wide = np.float64
    else:
        return widen(data), widen(weight)
    return data.astype(wide, copy=False), weight.astype(wide, copy=False)


def from_accumulator(result: Array, data: Array, out_dtype: str) -> Array:
    """Integer sums as integers again, so that the cast to the result's dtype wraps."""
    return result.astype(np.int64) if holds_integers(data) and out_dtype not in FLOAT else result


def product_dtype(out_dtype: str, data: TensorType, weight: TensorType) -> str:
    """Operands of different dtypes must be integers, with a stated result dtype."""
    if data.dtype != weight.dtype and not (out_dtype and {data.dtype, weight.dtype} <= INTEGER):
        raise Error(f"the operands must have one dtype, got {data.dtype} and {weight.dtype}")
    return out_dtype or data.dtype


class MatrixProduct(OpDef, fusion=Fusion.ANCHOR):
    """numpy's `matmul`, after the last two axes of either operand are swapped or not."""

    out_dtype: DType = ""

    @property
    def transposes(self) -> tuple[bool, bool]:
        raise NotImplementedError

    def oriented(self, a: Shape, b: Shape) -> tuple[Shape, Shape]:
        first, second = (
            (*shape[:-2], *shape[-2:][::-1]) if swap else shape
            for shape, swap in zip((a, b), self.transposes)
        )
        return first, second

    def infer(self, rules: ShapeRules, data: TensorType, weight: TensorType) -> TensorType:
        a, b = self.oriented(data.shape, weight.shape)
        rules.equal(a[-1], b[-2:][0], "the contracted axes are equal")
        shape = (*rules.broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])
        return TensorType(shape, product_dtype(self.out_dtype, data, weight))

    def compute(self, data: Array, weight: Array) -> Array:
        swaps_a, swaps_b = self.transposes
        a, b = accumulators(data, weight, self.out_dtype)
        a = a.swapaxes(-1, -2) if swaps_a and a.ndim > 1 else a
        b = b.swapaxes(-1, -2) if swaps_b and b.ndim > 1 else b
        if b.ndim == 2 and a.ndim > 2:  # one BLAS call for the whole batch
            rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
            result = sums.matmul(rows, b).reshape(*a.shape[:-1], b.shape[1])
        else:
            result = np.asarray(sums.matmul(a, b))
        return from_accumulator(result, data, self.out_dtype)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        a, _ = self.oriented(operands[0].shape, operands[1].shape)
        return 2 * dims.product((*results[0].shape, a[-1]))


class Matmul(MatrixProduct, name="nn.matmul"):
    """The matrix product, whose batch axes broadcast as in numpy."""

    operands = (Operand("data", NUMBER, min_rank=1), Operand("weight", NUMBER, min_rank=1))
    examples = (
        Example("f32[b, n, 4]", "f32[4, m]", result="f32[b, n, m]"),
        Example("f32[b, 1, k, n]", "f32[2, 3, k]", transpose_a=True, transpose_b=True,
                result="f32[b, 2, n, 3]"),
        Example("f32[k]", "f32[b, k, 2]", result="f32[b, 2]"),
        Example("f32[k]", "f32[k]", result="f32[]"),
        Example("u8[n, 4]", "i8[4, 2]", out_dtype="int32", result="i32[n, 2]"),
        Example("f32[n, 8]", "f32[7, 4]", error="contracted axes"),
    )  # fmt: skip
    units: int | None = None
    transpose_a: bool = False
    transpose_b: bool = False

    @property
    def transposes(self) -> tuple[bool, bool]:
        return self.transpose_a, self.transpose_b


class BatchMatmul(MatrixProduct, name="nn.batch_matmul"):
    """The products of two stacks of matrices."""

    operands = (Operand("x", NUMBER, rank=3), Operand("y", NUMBER, rank=3))
    examples = (Example("f32[b, n, k]", "f32[1, 2, k]", transpose_b=True, result="f32[b, n, 2]"),)
    transpose_a: bool = False
    transpose_b: bool = False
    transposes = Matmul.transposes  # type: ignore[assignment]
    compute = MatrixProduct.compute

    def decompose(self, relay: Ops, x: Term, y: Term) -> Term:
        return relay.nn.matmul(x, y, **self.attributes)


class Dense(MatrixProduct, name="nn.dense"):
    """Multiply the last axis of `data` by `weight`, stored as [units, k]."""

    operands = (Operand("data", NUMBER, min_rank=1), Operand("weight", NUMBER, rank=2))
    examples = (
        Example("f32[n, 8]", "f32[4, 8]", result="f32[n, 4]"),
        Example("f16[b, 2*s, 0]", "f16[3, 0]", result="f16[b, 2*s, 3]"),
        Example("f32[n, 8]", "f32[4, 7]", error="contracted axes"),
    )
    positional = ("units", "out_dtype")
    units: int | None = None
    compute = MatrixProduct.compute

    @property
    def transposes(self) -> tuple[bool, bool]:
        return False, True

    def decompose(self, relay: Ops, data: Term, weight: Term) -> Term:
        return relay.nn.matmul(data, weight, out_dtype=self.out_dtype, transpose_b=True)
