"""`precision="bf16"`: operands rounded to bfloat16, and their products summed in float32."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue, Use

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.windows import Window, permute
from xrelay.targets.native.kernels.products.words import fills_words, word_convolution, word_product
from xrelay.targets.native.llvm.dots import Dot, bf16_dot
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Apply
from xrelay.targets.native.plan import Plan, pending_buffers
from xrelay.targets.native.tensors import Tensor, apply, typical

_LEAST_DEPTH = 16
"""A shorter sum would not repay the conversion."""


def uses_bf16(plan: Plan) -> bool:
    """Without the instruction, the choice changes nothing."""
    return plan.precision == "bf16" and bf16_dot(plan.cpu) is not None


def bf16_product(plan: Plan, left: Tensor, right: Tensor, shape: Shape) -> Tensor | None:
    """None where float32 is to be used."""
    if (dot := _dot(plan, right.dtype, right.shape[-2])) is None:
        return None
    return word_product(plan, dot, _narrowed(left), _narrowed(right), shape)


def bf16_convolution(
    plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window]
) -> Tensor | None:
    if (dot := _dot(plan, weights.dtype, weights.shape[-2])) is None or not fills_words(weights):
        return None
    return word_convolution(plan, dot, _narrowed(data), _narrowed(weights), windows)


def stored_for_products(plan: Plan, value: SSAValue, tensor: Tensor) -> Tensor | None:
    """The value stored as bfloat16 by the kernel that makes it, if products alone read it."""
    is_in_memory = tensor.is_view and not pending_buffers(tensor.node)
    if is_in_memory or not all(_is_rounded_by(plan, use, tensor.dtype) for use in value.uses):
        return None
    return apply(_widened, plan.stored(_narrowed(tensor)), dtype="float32")


def _is_rounded_by(plan: Plan, use: Use, dtype: str) -> bool:
    op = use.operation
    if not isinstance(op, TensorOp) or not isinstance(op.spec, MatrixProduct | Convolution):
        return False
    weights = constant_array(op.inputs[1])
    if use.index != 0 or weights is None:
        return False
    if isinstance(op.spec, Convolution):
        outputs, inputs, *taps = permute(weights.shape, op.spec.permutations()[1])
        may_be_winograd = taps == [3, 3] and set(op.spec.strides) == {1}
        return not may_be_winograd and bool(_dot(plan, dtype, dims.minimum(inputs, outputs)))
    return weights.ndim == 2 and bool(_dot(plan, dtype, min(weights.shape)))


def _dot(plan: Plan, dtype: str, depth: Dim) -> Dot | None:
    wanted = uses_bf16(plan) and dtype == "float32" and typical(depth) >= _LEAST_DEPTH
    return bf16_dot(plan.cpu) if wanted else None


def _narrowed(tensor: Tensor) -> Tensor:
    """The bits of the nearest bfloat16. A constant stays one."""
    if isinstance(tensor.node, Apply) and tensor.node.function is _widened:
        return Tensor.of(tensor.shape, tensor.node.args[0])
    if (known := tensor.array) is None:
        return apply(_rounded, tensor, dtype="uint16", cost=4)
    import ml_dtypes

    with np.errstate(all="ignore"):
        return Tensor.constant(known.astype(ml_dtypes.bfloat16).view(np.uint16))


def _rounded(x: Value) -> Value:
    return x.cast("bfloat16").bitcast("uint16")


def _widened(bits: Value) -> Value:
    return bits.bitcast("bfloat16").cast("float32")
