"""The dtype in which a value is stored. Where that is the one a product reads, it needs no copy."""

from xdsl.ir import SSAValue, Use

from xrelay.dialects import dims
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.attention import Attention
from xrelay.dialects.ops.convolution import Convolution, Convolving
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.windows import permute
from xrelay.targets.native.kernels.products.bfloat16 import rounding_dot, stored_rounded
from xrelay.targets.native.llvm.dtypes import NARROW
from xrelay.targets.native.narrow import stored_wide
from xrelay.targets.native.nodes import Apply
from xrelay.targets.native.plan import Plan, pending_buffers
from xrelay.targets.native.tensors import Tensor


def stored_for_readers(plan: Plan, value: SSAValue, tensor: Tensor) -> Tensor:
    """The value's tensor, in a form that is cheap to read again."""
    is_computed_narrow = tensor.dtype in NARROW and isinstance(tensor.node, Apply)
    if is_computed_narrow and any(map(_is_product, value.uses)):
        return stored_wide(plan, tensor)
    is_in_memory = tensor.is_view and not pending_buffers(tensor.node)
    if not is_in_memory and all(_rounds(plan, use, tensor.dtype) for use in value.uses):
        return stored_rounded(plan, tensor)
    return plan.settled(tensor)


def _is_product(use: Use) -> bool:
    op = use.operation
    return isinstance(op, TensorOp) and isinstance(op.spec, MatrixProduct | Convolving | Attention)


def _rounds(plan: Plan, use: Use, dtype: str) -> bool:
    """Whether the reader is a product that rounds this operand to bfloat16."""
    op = use.operation
    if not isinstance(op, TensorOp) or not isinstance(op.spec, MatrixProduct | Convolution):
        return False
    weights = constant_array(op.inputs[1])
    if use.index != 0 or weights is None:
        return False
    if isinstance(op.spec, MatrixProduct):
        return weights.ndim == 2 and bool(rounding_dot(plan, dtype, min(weights.shape)))
    outputs, inputs, *taps = permute(weights.shape, op.spec.permutations()[1])
    may_be_winograd = taps == [3, 3] and set(op.spec.strides) == {1}
    return not may_be_winograd and bool(rounding_dot(plan, dtype, dims.minimum(inputs, outputs)))
