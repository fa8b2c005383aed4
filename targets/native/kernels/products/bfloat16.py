"""`precision="bf16"`: operands rounded to bfloat16, and their products summed in float32."""

from collections.abc import Sequence

import numpy as np

from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernels.products.words import fills_words, word_convolution, word_product
from xrelay.targets.native.llvm.dots import Dot, bf16_dot
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Apply
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor, apply, typical

_LEAST_DEPTH = 16
"""A shorter sum would not repay the conversion."""


def uses_bf16(plan: Plan) -> bool:
    """Without the instruction, the choice changes nothing."""
    return plan.precision == "bf16" and bf16_dot(plan.cpu) is not None


def bf16_product(plan: Plan, left: Tensor, right: Tensor, shape: Shape) -> Tensor | None:
    """None where float32 is to be used."""
    if (dot := rounding_dot(plan, right.dtype, right.shape[-2])) is None:
        return None
    return word_product(plan, dot, _narrowed(left), _narrowed(right), shape)


def bf16_convolution(
    plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window]
) -> Tensor | None:
    dot = rounding_dot(plan, weights.dtype, weights.shape[-2])
    if dot is None or not fills_words(weights):
        return None
    return word_convolution(plan, dot, _narrowed(data), _narrowed(weights), windows)


def stored_rounded(plan: Plan, tensor: Tensor) -> Tensor:
    """A float32 tensor whose memory holds bfloat16, which these products then read as it is."""
    return apply(_widened, plan.stored(_narrowed(tensor)), dtype="float32")


def rounding_dot(plan: Plan, dtype: str, depth: Dim) -> Dot | None:
    """The instruction for a product of this depth, if its operands are to be rounded."""
    wanted = uses_bf16(plan) and dtype == "float32" and typical(depth) >= _LEAST_DEPTH
    return bf16_dot(plan.cpu) if wanted else None


def _narrowed(tensor: Tensor) -> Tensor:
    """The bits of the nearest bfloat16. A constant stays one."""
    if isinstance(tensor.node, Apply) and tensor.node.function is _widened:
        return Tensor.of(tensor.shape, tensor.node.args[0])
    if (known := tensor.array) is None:
        return apply(_rounded, tensor, dtype="uint16", cost=4)
    with np.errstate(all="ignore"):
        return Tensor.constant(known.astype(numpy_dtype("bfloat16")).view(np.uint16))


def _rounded(x: Value) -> Value:
    return x.cast("bfloat16").bitcast("uint16")


def _widened(bits: Value) -> Value:
    return bits.bitcast("bfloat16").cast("float32")
