"""Finds the weights that products and look-ups can read without a copy in float32."""

from collections.abc import Callable

import numpy as np
from xdsl.ir import Use

from xrelay.dialects.decomposition import Arrays, Ops
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array, bit_width, dtype_name
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.movement import Take
from xrelay.dialects.ops.packed_weights import DequantizeBlocks, DequantizePacked
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.targets.native.kernels.block_weights.codes import BlockWeights
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import result_dtype
from xrelay.targets.native.tensors import Tensor, apply

_LARGE_TABLE = 1 << 20
_AT_ONCE = 1 << 20
"""The bytes whose format is changed at a time, since their codes are floats meanwhile."""


def tied_weights(plan: Plan, right: Tensor) -> BlockWeights | None:
    """A [depth, columns] operand that is a large table of embeddings, which is held anyway.

    A packed copy is faster for many rows, so only a model with block weights goes without.
    """
    matrix = right.array
    if not plan.saves_memory or matrix is None or matrix.ndim != 2 or right.dtype != "float32":
        return None
    is_suited = matrix.nbytes >= _LARGE_TABLE and matrix.T.flags.c_contiguous
    is_tied = is_suited and any(np.may_share_memory(matrix, each) for each in plan.looked_up)
    return BlockWeights.of_floats(matrix.T) if is_tied else None


def coded_weights(op: TensorOp, arrays: list[Array]) -> BlockWeights | None:
    """The result of a decoding op on these constants, if only products and look-ups read it."""
    spec, result, dtype = op.spec, op.results[0], result_dtype(op)
    axes = {_depth_axis(use) for use in result.uses}
    matrix = tensor_type(result)
    if matrix.rank != 2 or matrix.size == 0 or dtype == "float64" or axes not in ({0}, {1}):
        return None
    if isinstance(spec, Dequantize):
        return _of_integers(spec, dtype, int(axes == {1}), *arrays)
    if isinstance(spec, DequantizeBlocks) and axes == {1}:
        return _of_blocks(spec, dtype, *arrays)
    if isinstance(spec, DequantizePacked) and axes == {1}:
        return _of_format(spec, dtype, *arrays)
    return None


def decoded_rows(
    plan: Plan, weights: BlockWeights, depth: Dim, pick: Callable[[Tensor], Tensor]
) -> Tensor:
    """The rows that `pick` would take from the decoded matrix."""
    words, *entries = map(pick, weights.arrays)
    *rows, count = words.shape
    codes = fields(words.cast("uint32"), weights.bits).cast("float32")
    *_, blocks = entries[0].shape
    shape = (*rows, blocks, count // blocks, codes.shape[-1])
    tables = {
        name: each.cast("float32").insert_axes(each.rank, shape[-2:])
        for name, each in zip(weights.tables, entries)
    }
    values = (codes.reshape(shape) - tables.get("zeros", weights.zero)) * tables["scales"]
    values = values + tables["offsets"] if "offsets" in tables else values
    whole = plan.reshape(values.cast(weights.dtype), (*rows, blocks * weights.block))
    return whole.slice(len(rows), 0, depth)


def fields(packed: Tensor, bits: int) -> Tensor:
    """The codes in each unsigned number, lowest first, along a new last axis."""
    repeated = packed.cast("uint32").insert_axes(packed.rank, (BITS[packed.dtype] // bits,))
    numbers = Tensor.coordinate(repeated.shape, packed.rank).cast("uint32")
    return apply(_field, repeated, numbers, parameters=(bits,), cost=3).cast("int32")


def _field(word: Value, number: Value, bits: int) -> Value:
    return word >> number * bits & 2**bits - 1


def _depth_axis(use: Use) -> int | None:
    """The axis that a product sums over, or that a look-up takes whole."""
    op = use.operation
    if isinstance(op, TensorOp) and isinstance(op.spec, Take) and use.index == 0:
        return 1 if op.spec.axis in (0, -2) and op.spec.batch_dims == 0 else None
    if isinstance(op, TensorOp) and isinstance(op.spec, MatrixProduct) and use.index == 1:
        return int(op.spec.transposes[1]) if result_dtype(op) != "float64" else None
    return None


def _of_blocks(
    spec: DequantizeBlocks,
    dtype: str,
    codes: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
) -> BlockWeights | None:
    depth, block, bits = spec.columns, spec.block_size, spec.bits
    if groups is not None and (groups[:depth] != np.arange(depth) // block).any():
        return None
    if zeros is None:
        zeros = np.array(2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        each = zeros[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
        zeros = each.reshape(len(zeros), -1)[:, : scales.shape[1]]
    weights = BlockWeights.of(dtype, codes, bits, depth, block, scales=scales, zeros=zeros)
    if weights is not None:
        weights.rounds_left = spec.activation_dtype == "int8"
    return weights


def _of_format(spec: DequantizePacked, dtype: str, data: Array) -> BlockWeights | None:
    """The codes take 2, 4 or 8 bits, whichever hold them."""
    (columns, depth), relay, parts = spec.shape, Ops(Arrays(), None, {}), []
    for rows in np.array_split(data.reshape(columns, -1), min(data.size // _AT_ONCE + 1, columns)):
        scales, codes, offsets = spec.coded(relay.term(rows))
        terms = codes.astype("int8"), scales, offsets
        parts.append([each.value.reshape(len(rows), -1) for each in terms if each is not None])
    codes, *found = map(np.concatenate, zip(*parts))
    zero = -min(int(codes.min()), 0)
    bits = next(each for each in (2, 4, 8) if int(codes.max()) + zero < 2**each)
    tables = dict(zip(("scales", "offsets"), found), zeros=np.array(zero))
    packed = _packed(codes.view(np.uint8) + np.uint8(zero), bits)
    return BlockWeights.of(dtype, packed, bits, depth, depth // found[0].shape[1], **tables)


def _of_integers(
    spec: Dequantize, dtype: str, depth_axis: int, codes: Array, scales: Array, zeros: Array
) -> BlockWeights | None:
    """Bytes that are not in blocks are left to be decoded once, which suits small layers."""
    name = dtype_name(codes.dtype)
    bits, in_blocks = bit_width(name), spec.block_size > 0
    along_depth = spec.axis % 2 == depth_axis and (scales.size, zeros.size) != (1, 1)
    if "int" not in name or bits > (8 if in_blocks else 4) or along_depth != in_blocks:
        return None
    codes, scales, zeros = (each if depth_axis else each.T for each in (codes, scales, zeros))
    (columns, depth), middle = codes.shape, 0 if name.startswith("u") else 2 ** (bits - 1)
    block = spec.block_size if in_blocks else depth
    zeros = zeros.astype(np.float32) + middle
    zeros = zeros.astype(np.uint8) if np.isin(zeros, range(256)).all() else zeros
    scales, zeros = (
        np.broadcast_to(each.reshape(min(each.size, columns), -1), (columns, ceildiv(depth, block)))
        for each in (scales, zeros)
    )
    packed = _packed(codes.view(np.uint8) + np.uint8(middle), bits)
    return BlockWeights.of(dtype, packed, bits, depth, block, scales=scales, zeros=zeros)


def _packed(codes: Array, bits: int) -> Array:
    """Rows of bytes that hold the low bits of the codes."""
    count = 8 // bits
    packed = np.zeros_like(codes[:, ::count])
    for index in range(count):
        part = codes[:, index::count] & 2**bits - 1
        packed[:, : part.shape[1]] |= part << index * bits
    return packed
