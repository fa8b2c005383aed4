"""`precision="bf16"`: operands rounded to bfloat16, and their products summed in float32."""

from collections.abc import Sequence

import numpy as np

from xrelay.dialects.dims import Shape
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernels.words import fills_words, word_convolution, word_product
from xrelay.targets.native.llvm.dots import Dot, bf16_dot
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor, apply, typical

_LEAST_DEPTH = 16
"""A shorter sum would not repay the conversion."""


def bf16_product(plan: Plan, left: Tensor, right: Tensor, shape: Shape) -> Tensor | None:
    """None where float32 is to be used."""
    if (dot := _dot_for(plan, right)) is None:
        return None
    return word_product(plan, dot, _narrowed(left), _narrowed(right), shape)


def bf16_convolution(
    plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window]
) -> Tensor | None:
    if (dot := _dot_for(plan, weights)) is None or not fills_words(weights):
        return None
    return word_convolution(plan, dot, _narrowed(data), _narrowed(weights), windows)


def _dot_for(plan: Plan, right: Tensor) -> Dot | None:
    wanted = (plan.precision, right.dtype) == ("bf16", "float32")
    return bf16_dot(plan.cpu) if wanted and typical(right.shape[-2]) >= _LEAST_DEPTH else None


def _narrowed(tensor: Tensor) -> Tensor:
    """The bits of the nearest bfloat16. A constant stays one."""
    if (known := tensor.array) is None:
        return apply(_rounded, tensor, dtype="uint16", cost=4)
    import ml_dtypes

    with np.errstate(all="ignore"):
        return Tensor.constant(known.astype(ml_dtypes.bfloat16).view(np.uint16))


def _rounded(x: Value) -> Value:
    """Ties go to even. The carry would turn some NaNs into numbers, so they are replaced."""
    bits = x.bitcast("uint32")
    nearest = bits + ((bits >> 16) & 1) + 0x7FFF
    return x.differs(x).select(0x7FC0, nearest >> 16).cast("uint16")
