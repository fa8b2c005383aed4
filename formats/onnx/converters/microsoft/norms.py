"""Normalisations with the sums before them."""

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.formats.onnx.terms import MICROSOFT, NodeOps, converts_terms, plus, require_rank

Results = list[Term | None]


def _statistics(relay: NodeOps, rows: Term, epsilon: float, centered: bool) -> list[Term]:
    """The mean and the inverse deviation, which only training reads."""
    x = rows.widened()
    mean = relay.mean(x, -1, keepdims=True)
    x, mean = (x - mean, mean) if centered else (x, relay.zeros_like(mean))
    return [mean, relay.rsqrt(relay.mean(x * x, -1, keepdims=True) + epsilon)]


@converts_terms("SimplifiedLayerNormalization")
def simplified_norm(
    relay: NodeOps, data: Term, scale: Term, *, axis: int = -1, epsilon: float = 1e-5
) -> Results:
    first = normalize_axis(axis, data.rank)
    kept, merged = data.shape[:first], data.shape[first:]
    rows = data.reshape((*kept, dims.product(merged)))
    if data.dtype != scale.dtype:
        rows = rows.widened()
    if scale.shape == merged:
        gamma = scale.reshape(rows.shape[-1:]).astype(rows.dtype)
        result = relay.nn.rms_norm(rows, gamma, epsilon=epsilon).reshape(data.shape)
    else:
        plain = relay.nn.rms_norm(rows, relay.ones(rows.shape[-1:], rows.dtype), epsilon=epsilon)
        result = plain.reshape(data.shape) * scale.astype(rows.dtype)
    results: Results = [result.astype(scale.dtype)]
    if relay.node.wants(1):
        inverse = _statistics(relay, rows, epsilon, centered=False)[1]
        results.append(inverse.reshape((*kept, *(1,) * len(merged))))
    return results


def _skip_results(
    relay: NodeOps, result: Term, total: Term, epsilon: float, centered: bool
) -> Results:
    if relay.node.wants(1) or relay.node.wants(2):
        return [result, *_statistics(relay, total, epsilon, centered), total]
    return [result, None, None, total]


@converts_terms("SkipLayerNormalization", domain=MICROSOFT)
def skip_norm(
    relay: NodeOps,
    data: Term,
    skip: Term,
    gamma: Term,
    beta: Term | None = None,
    bias: Term | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total, beta = plus(data, bias, skip), relay.zeros_like(gamma) if beta is None else beta
    result = relay.nn.layer_norm(total, gamma, beta, epsilon=epsilon)
    return _skip_results(relay, result, total, epsilon, centered=True)


@converts_terms("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_norm(
    relay: NodeOps,
    data: Term,
    skip: Term,
    gamma: Term,
    bias: Term | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = plus(data, bias, skip)
    result = relay.nn.rms_norm(total, gamma, epsilon=epsilon)
    return _skip_results(relay, result, total, epsilon, centered=False)


@converts_terms("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embedding_norm(
    relay: NodeOps, *inputs: Term | None, epsilon: float = 1e-12, mask_index_type: int = 1
) -> Results:
    """The second result counts each sample's tokens. The quantised op's five tensors of weights
    have their scales after the mask, and then their zero points."""
    padded = [*inputs, *[None] * 18]
    tokens, segments, *weights, mask, places = padded[:9]
    if relay.node.op_type.startswith("Q"):
        places, triples = None, zip(weights, padded[8:], padded[13:])
        weights = [None if each[0] is None else relay.qnn.dequantize(*each) for each in triples]
    of_tokens, of_places, of_segments, gamma, beta = weights
    if tokens is None or of_tokens is None or of_places is None or gamma is None or beta is None:
        raise Error("needs the tokens, the embeddings of words and positions, gamma and beta")
    require_rank(tokens, "the tokens", 2)
    places = relay.positions(tokens.shape[1]) if places is None else places
    pairs = (of_tokens, tokens), (of_places, places), (of_segments, segments)
    total = plus(
        *(relay.take(x, at, axis=0, mode="raise") for x, at in pairs if None not in (x, at))
    )
    if mask is None:
        counts = relay.zeros(tokens.shape[:1], "int32")
    else:
        counts = relay.sum(relay.equal(mask, 1).astype("int32"), 1)
    return [relay.nn.layer_norm(total, gamma, beta, epsilon=epsilon), counts, total]


@converts_terms("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def group_norm(
    relay: NodeOps,
    data: Term,
    gamma: Term,
    beta: Term,
    skip: Term | None = None,
    bias: Term | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Results:
    require_rank(data, "the data", 4)
    axis = 3 if channels_last else 1
    if skip is not None and skip.rank == 2:
        skip = relay.expand_dims(skip, 1 if channels_last else 2, 2)
    total = plus(data, skip, None if bias is None else bias.along(axis, 4))
    vectors = (each.astype(data.dtype) for each in (gamma, beta))
    result = relay.nn.group_norm(total, *vectors, groups, axis, epsilon)
    return [relay.nn.silu(result) if activation else result, total]
