"""Matrix products."""

from xrelay.dialects import dims
from xrelay.dialects.dtypes import INTEGER
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.matmul import BatchMatmul, Dense, Matmul, MatrixProduct
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernels.attention.fused import FusedAttention
from xrelay.targets.native.kernels.block_weights.codes import BlockWeights
from xrelay.targets.native.kernels.block_weights.product import block_product
from xrelay.targets.native.kernels.products.bfloat16 import bf16_product, uses_bf16
from xrelay.targets.native.kernels.products.matmul import Product
from xrelay.targets.native.kernels.products.sparse import sparse_convolution
from xrelay.targets.native.llvm.dtypes import NARROW, wider
from xrelay.targets.native.narrow import widened
from xrelay.targets.native.ops.block_weights import tied_weights
from xrelay.targets.native.ops.reductions import SUM, folded
from xrelay.targets.native.plan import Plan, pending_buffers
from xrelay.targets.native.registry import lowers, result_dtype, result_shape
from xrelay.targets.native.tensors import Tensor, typical
from xrelay.targets.native.zeros import has_many_zeros

_LONG_SUM = 256
"""Terms enough to repay adding up the lanes of a vector."""
_BAND = 8
"""So many rows of a matrix are read side by side, which a processor can prefetch."""


def mixes_floats(op: TensorOp) -> str | None:
    given, wanted = tensor_type(op.inputs[0]).dtype, result_dtype(op)
    if given == wanted or {given, wanted} <= INTEGER or {given, wanted} <= {*NARROW, "float32"}:
        return None
    return f"native has no product of {given} that gives {wanted}"


def _unpacked_product(plan: Plan, row: Tensor, right: Tensor) -> Tensor | None:
    """One row times a matrix that is read as it lies, if that is the faster."""
    depth, columns = right.shape[-2:]
    matrix = widened(right).reshape((depth, columns))
    terms = row.reshape((depth, 1)).broadcast(matrix.shape) * matrix
    if right.is_column_major:
        return folded(plan, terms, (0,), SUM) if typical(depth) >= _LONG_SUM else None
    if pending_buffers(terms.node):  # it may be part of an attention
        return None
    if isinstance(depth, int) and depth > _BAND and depth % _BAND == 0:
        bands = terms.reshape((depth // _BAND, _BAND, columns))
        terms = plan.stored(folded(plan, bands, (1,), SUM)).reshape((depth // _BAND, columns))
    return folded(plan, terms, (0,), SUM)


def product(plan: Plan, left: Tensor, right: Tensor, batch: dims.Shape) -> Tensor:
    """[..., rows, depth] times [..., depth, columns], whose leading axes broadcast to `batch`.

    `right` may be narrow. Constant weights stay so in memory.
    """
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    shape = (*batch, rows, columns)
    left = left.broadcast((*batch, rows, depth))
    right = right.resized((*right.shape[:-2], depth, columns))
    if columns == 1:
        terms = left * widened(right).swapped().broadcast(left.shape)
        return folded(plan, terms, (left.rank - 1,), SUM)
    shared = all(dim == 1 for dim in right.shape[:-2])
    panels_serve_once = dims.product(shape[:-1]) == 1 and right.array is None
    if panels_serve_once and (row := _unpacked_product(plan, left, right)) is not None:
        return row.reshape(shape)
    if shared and (right.array is not None or any(dim != 1 for dim in batch)):  # just more rows
        right = widened(right) if right.array is None or uses_bf16(plan) else right
        if rounded := bf16_product(plan, left, right, shape):
            return rounded
        left = plan.reshape(left, (dims.product(shape[:-1]), depth))
        return plan.pending(Product(left, right.reshape((depth, columns)), shape, left.dtype))
    right = widened(right).broadcast((*batch, depth, columns))
    return plan.pending(FusedAttention(left, right, shape, left.dtype))


def _sparse_product(plan: Plan, left: Tensor, right: Tensor) -> Tensor | None:
    """As a 1x1 convolution, whose pixels are the rows."""
    if right.rank != 2 or right.array is None or left.dtype != right.dtype:
        return None
    data = left.resized((*left.shape[:-1], right.shape[0])).insert_axes(1, (1,))
    windows = [Window(size, 1, 1, 1, 0, 0, size) for size in data.shape[1:-1]]
    found = sparse_convolution(plan, data, right.insert_axes(0, (1,) * left.rank), windows)
    return found and plan.pending(found)


@lowers(Matmul, BatchMatmul, Dense, refuse=mixes_floats, keeps_narrow=True)
def _matmul(plan: Plan, op: TensorOp, left: Tensor, right: Tensor) -> Tensor:
    spec = op.spec_as(MatrixProduct)
    shape, dtype, left = result_shape(op), result_dtype(op), widened(left)
    if isinstance(right.node, BlockWeights):
        left = left.swapped() if spec.transposes[0] and left.rank > 1 else left
        return block_product(plan, left, right.node).reshape(shape).cast(dtype)
    batch = shape[: len(shape) - (left.rank > 1) - (right.rank > 1)]
    left, right = (
        (tensor.swapped() if swap else tensor)
        if tensor.rank > 1
        else tensor.insert_axes(axis, (1,))
        for axis, (tensor, swap) in enumerate(zip((left, right), spec.transposes))
    )
    if dtype == "float32" and not uses_bf16(plan) and (tied := tied_weights(plan, right)):
        return block_product(plan, left, tied).reshape(shape)
    if has_many_zeros(op.inputs[0]) and (sparse := _sparse_product(plan, left, right)):
        return sparse.reshape(shape).cast(dtype)
    if dtype in INTEGER:
        left, right = (each.cast(wider(dtype, "int32")) for each in (left, right))
    return product(plan, left, right, batch).reshape(shape).cast(dtype)
