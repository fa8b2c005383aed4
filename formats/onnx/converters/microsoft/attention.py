"""Attention as onnxruntime's transformer optimiser writes it, with or without its projections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error
from xrelay.dialects.ops.attention import Attention
from xrelay.formats.onnx.converters.attention import grown, joined_heads, with_heads
from xrelay.formats.onnx.converters.microsoft.weights import integer_product
from xrelay.formats.onnx.terms import MICROSOFT, NodeOps, converts_terms, plus, require_rank

_SHARED_BUFFER = "a past that shares its buffer with the present is not supported"


def scores_of(relay: NodeOps, spec: Attention, operands: Sequence[Term]) -> Term:
    """What the softmax of this attention reads."""
    noted: list[Term] = []
    spec.around(relay, lambda scores: noted.append(scores) or scores, *operands)
    return noted[0]


def _unpadded(relay: NodeOps, mask: Term, batch: Dim, past: Dim, length: Dim, keys: Dim) -> Term:
    """Which keys each query sees. A vector has each sample's end, and may go on with its start."""
    require_rank(mask, "the mask", 1, 2, 3, 4)
    if mask.rank == 4:
        return relay.part(relay.part(mask, 2, past, past + length), 3, 0, keys) > 0
    if mask.rank > 1:
        return relay.expand_dims(mask > 0, 1, 4 - mask.rank)
    places, bounds = relay.positions(keys), relay.expand_dims(mask.astype("int64"), 1, 3)
    seen = places < relay.part(bounds, 0, 0, batch)
    if mask.size == batch or mask.size == 3 * batch + 2:
        return seen
    # Without starts, this takes the ends again.
    starts = relay.part(bounds, 0, mask.size - batch, mask.size)
    has_starts = relay.equal(relay.const(mask.size, "int64"), 2 * batch)
    return relay.logical_and(seen, places >= relay.where(has_starts, starts, 0))


def _attend(
    relay: NodeOps,
    heads: Sequence[Term],
    pasts: Sequence[Term | None],
    mask: Term | None,
    bias: Term | None,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
) -> list[Term]:
    """The result, all keys, all values and, if the node has a fourth output, the scores."""
    if past_present_share_buffer or do_rotary:
        raise Error("do_rotary is not supported" if do_rotary else _SHARED_BUFFER)
    query, (key, value) = heads[0], (grown(relay, *pair) for pair in zip(pasts, heads[1:]))
    (batch, _, length, _), keys = query.shape, key.shape[2]
    past = keys - heads[1].shape[2]
    if mask is not None:
        seen = _unpadded(relay, mask, batch, past, length, keys)
        padding = relay.where(seen, relay.const(0, query.widened().dtype), mask_filter_value)
        bias = plus(padding, None if bias is None else bias.widened())
    is_causal = bool(unidirectional) and past == 0 and dims.proves_le(keys, length)
    if unidirectional and not is_causal and length != 1:
        last = relay.positions(length) + past
        last = relay.where(relay.const(length, "int64") > 1, last, keys)  # a lone query sees all
        seen = relay.positions(keys) <= relay.expand_dims(last, 1)
        bias = seen if bias is None else relay.where(seen, bias, -np.inf)
    spec = Attention(scale=scale or None, is_causal=is_causal)
    operands = [each for each in (query, key, value, bias) if each is not None]
    results = [joined_heads(relay.apply(spec, *operands)), key, value]
    if relay.node.wants(3):
        results.append(scores_of(relay, spec, operands).astype(query.dtype))
    return results


def _self_attention(
    relay: NodeOps,
    parts: Sequence[Term],
    num_heads: int,
    past: Term | None,
    *masks: Term | None,
    **options: Any,
) -> list[Term]:
    """The past and the present hold the keys and the values in one tensor."""
    heads = [with_heads(each, num_heads) for each in parts]
    pasts = [None if past is None else relay.take(past, i, axis=0, mode="raise") for i in (0, 1)]
    result, *cache = _attend(relay, heads, pasts, *masks, **options)
    return [result, relay.stack(cache, axis=0)] if relay.node.wants(1) else [result]


@converts_terms("Attention", domain=MICROSOFT)
def attention(
    relay: NodeOps,
    data: Term,
    weight: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    past_length: Term | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    **options: Any,
) -> list[Term]:
    """Three products, as in the model before it was fused."""
    cuts = {"sizes": qkv_hidden_sizes} if qkv_hidden_sizes else {"indices_or_sections": 3}
    weights = relay.split(weight, axis=-1, **cuts)
    biases = [None] * 3 if bias is None else relay.split(bias, **cuts)
    parts = [plus(data @ w, b) for w, b in zip(weights, biases, strict=True)]
    return _self_attention(relay, parts, num_heads, past, mask, attention_bias, **options)


@converts_terms("QAttention", domain=MICROSOFT)
def quantized_attention(
    relay: NodeOps,
    data: Term,
    weight: Term,
    bias: Term,
    data_scale: Term,
    weight_scale: Term,
    mask: Term | None = None,
    data_zero_point: Term | None = None,
    weight_zero_point: Term | None = None,
    past: Term | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Term]:
    parameters = data_scale, weight_scale, data_zero_point, weight_zero_point
    parts = relay.split(integer_product(relay, data, weight, *parameters, bias), 3, axis=-1)
    return _self_attention(relay, parts, num_heads, past, mask, None, **options)


@converts_terms("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    relay: NodeOps,
    query: Term,
    key: Term | None = None,
    value: Term | None = None,
    bias: Term | None = None,
    mask: Term | None = None,
    attention_bias: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    past_length: Term | None = None,
    cache_indirection: Term | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Term]:
    """A tensor of rank 5 packs the last two or all three of query, key and value. Keys and values
    of rank 4 have their heads already, and their bias."""
    if past_length is not None or cache_indirection is not None:
        raise Error(_SHARED_BUFFER)
    parts = [each for each in (query, key, value) if each is not None]
    if len(parts) < 3:
        packed, count = parts.pop(), 3 - len(parts)
        require_rank(packed, "a packed input", 5)
        batch, length, _, _, size = packed.shape
        shape = (batch, length, num_heads * size)
        parts += [each.reshape(shape) for each in relay.split(packed, count, axis=3)]
    if bias is not None:
        width = parts[0].shape[2]
        biases = relay.split(bias, (width, 2 * width))
        parts = [x + b if x.rank == 3 else x for x, b in zip(parts, biases)]
    heads = [with_heads(each, num_heads) for each in parts]
    return _attend(relay, heads, (past_key, past_value), mask, attention_bias, **options)
