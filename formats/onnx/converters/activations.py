"""Activations. Those that are not here come from ONNX's function bodies."""

from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.decomposition import Term
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ops import elementwise as ops
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin
from xrelay.formats.onnx.terms import NodeOps, as_float, converts_terms, times

twin("Relu", ops.Relu)


@converts("Clip")
def clip(node: Node) -> SSAValue:
    low, high = node.argument("min", -np.inf), node.argument("max", np.inf)
    limits = [_exact_float(low), _exact_float(high)]
    if None not in limits:
        return node.emit(ops.Clip, node[0], a_min=limits[0], a_max=limits[1])
    result = node[0]
    for limit, definition in ((low, ops.Maximum), (high, ops.Minimum)):
        if isinstance(limit, SSAValue):
            result = node.emit(definition, result, node.as_scalar(limit))
    return result


def _exact_float(limit: Any) -> float | None:
    """A constant that a float attribute can hold. A large int64 is none, and nor is NaN."""
    if not isinstance(limit, SSAValue):
        return limit
    array = constant_array(limit)
    if array is None or array.size != 1:
        return None
    return float(array.item()) if float(array.item()) == array.item() else None


@converts("HardSigmoid")
def hard_sigmoid(node: Node) -> SSAValue:
    """Mobile networks have dozens, and these load faster without terms."""
    alpha, beta = (node.scalar(node.attribute(name), node[0]) for name in ("alpha", "beta"))
    line = node.emit(ops.Add, node.emit(ops.Multiply, node[0], alpha), beta)
    return node.emit(ops.Clip, line, a_min=0, a_max=1)


@converts_terms("Softplus")
def softplus(relay: NodeOps, x: Term) -> Term:
    """The function body, `log(exp(x) + 1)`, overflows."""
    return relay.nn.relu(x) + relay.log1p(relay.exp(-abs(x)))


@converts_terms("Elu", "Selu", "Celu")
def exponential_linear(relay: NodeOps, x: Term, *, alpha: float, gamma: float = 1) -> Term:
    """The first opsets have no function body, and Celu's is wrong for a negative alpha."""
    curve = times(relay.expm1(x / alpha if relay.node.op_type == "Celu" else x), alpha)
    return times(relay.where(x < 0, curve, x), gamma)


@converts_terms("ThresholdedRelu")
def thresholded_relu(relay: NodeOps, x: Term, *, alpha: float) -> Term:
    """The function body rounds `alpha` to the data's dtype."""
    return relay.where(as_float(x) > alpha, x, 0)


@converts_terms("Shrink")
def shrink(relay: NodeOps, data: Term, *, lambd: float, bias: float) -> Term:
    """Integers stay exact under a whole bias, and are otherwise truncated."""
    wide, dtype = as_float(data), data.dtype
    is_exact = dtype not in FLOAT and bias.is_integer()
    x = data if is_exact else wide
    step = relay.const(int(bias) % 2**64, "uint64").astype(dtype) if is_exact else bias
    result = relay.where(wide < -lambd, x + step, relay.where(wide > lambd, x - step, 0))
    return (result if is_exact or dtype in FLOAT else result.astype("int64")).astype(dtype)
