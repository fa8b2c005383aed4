"""float16 and bfloat16 tensors are stored narrow. Each op computes in float32, and rounds once."""

import numpy as np

from xrelay.dialects.dtypes import widen
from xrelay.dialects.ir.weights import compact
from xrelay.targets.native.llvm.dtypes import NARROW
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Apply
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor, apply


def widened(tensor: Tensor) -> Tensor:
    """A narrow tensor as float32, and any other as it is. A constant stays one."""
    if tensor.dtype not in NARROW:
        return tensor
    if isinstance(tensor.node, Apply) and tensor.node.function is _rounded_already:
        return Tensor.of(tensor.shape, tensor.node.args[0])
    if (known := tensor.array) is None:
        return tensor.cast("float32")
    return Tensor.constant(np.broadcast_to(widen(compact(known)), known.shape))


def stored_wide(plan: Plan, tensor: Tensor) -> Tensor:
    """A narrow tensor whose memory holds float32, which `widened` then gives as it is."""
    wide = plan.settled(widened(tensor))
    return apply(_rounded_already, wide, dtype=tensor.dtype, parameters=(tensor.dtype,))


def _rounded_already(x: Value, dtype: str) -> Value:
    return x.cast(dtype)
