"""Products and convolutions with their activations, and the GELUs."""

from collections.abc import Sequence
from typing import Any

from xrelay.dialects.decomposition import Term
from xrelay.dialects.errors import Error
from xrelay.formats.onnx.terms import MICROSOFT, NodeOps, converts_terms, plus, require_rank, times

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}
"""The attributes of each activation, in the order of `activation_params`."""
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _activated(relay: NodeOps, x: Term, activation: str, **parameters: Any) -> Term:
    if activation in _PARAMETERS:
        return relay.standard(activation, x, **parameters)
    if activation == "HardSwish":
        return relay.nn.hard_swish(x)
    if activation == "Softsign":
        return x / (1 + abs(x))
    if activation:
        raise Error(f"the activation '{activation}' is not supported")
    return x


@converts_terms("FusedConv", domain=MICROSOFT)
def fused_conv(
    relay: NodeOps,
    data: Term,
    weight: Term,
    bias: Term | None = None,
    addend: Term | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Term:
    result = plus(relay.standard("Conv", data, weight, bias, **window), addend)
    parameters = dict(zip(_PARAMETERS.get(activation, ()), activation_params))
    return _activated(relay, result, activation, **parameters)


@converts_terms("NhwcConv", domain=MICROSOFT)
def channels_last_conv(
    relay: NodeOps, data: Term, weight: Term, bias: Term | None = None, **window: Any
) -> Term:
    data, weight = (each.transpose(TO_CHANNELS_FIRST) for each in (data, weight))
    return relay.standard("Conv", data, weight, bias, **window).transpose(TO_CHANNELS_LAST)


@converts_terms("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    relay: NodeOps,
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    activation: str = "",
    **attributes: Any,
) -> Term:
    names = (name for name in ("alpha", "beta", "gamma") if f"activation_{name}" in attributes)
    parameters = {name: attributes[f"activation_{name}"] for name in names}
    return _activated(
        relay, relay.standard("Gemm", a, b, c, **attributes), activation, **parameters
    )


@converts_terms("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    relay: NodeOps,
    a: Term,
    b: Term,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Term:
    def arranged(x: Term, swapped: int, rows_first: int) -> Term:
        if x.rank < 2:
            return x
        *batch, rows, columns = range(x.rank)
        if rows_first:
            rows, *batch = *batch, rows
        return x.transpose((*batch, columns, rows) if swapped else (*batch, rows, columns))

    product = arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB)
    return times(product, alpha)


@converts_terms("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(relay: NodeOps, data: Term, bias: Term | None = None) -> Term:
    return relay.nn.gelu(plus(data, bias))


@converts_terms("FastGelu", domain=MICROSOFT)
def fast_gelu(relay: NodeOps, data: Term, bias: Term | None = None) -> Term:
    return relay.nn.gelu(plus(data, bias), approximate="tanh")


@converts_terms("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(relay: NodeOps, data: Term, weight: Term, bias: Term | None = None) -> Term:
    return fast_gelu(relay, data @ weight, bias)


@converts_terms("QuickGelu", domain=MICROSOFT)
def quick_gelu(relay: NodeOps, data: Term, *, alpha: float = 1.702) -> Term:
    return relay.nn.silu(data) if alpha == 1 else data * relay.sigmoid(data * alpha)


@converts_terms("BiasSplitGelu", domain=MICROSOFT)
def split_gelu(relay: NodeOps, data: Term, bias: Term) -> Term:
    require_rank(data, "the data", 3)
    values, gates = relay.split(data + bias, 2, axis=-1)
    return values * relay.nn.gelu(gates)


@converts_terms("BiasAdd", domain=MICROSOFT)
def bias_add(relay: NodeOps, data: Term, bias: Term, skip: Term) -> Term:
    return data + bias + skip
