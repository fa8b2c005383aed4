"""Rotary positions and grouped attention, as onnxruntime's model builder writes them."""

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.definition import static_int
from xrelay.dialects.errors import Error
from xrelay.dialects.ops.attention import Attention, CompactCache
from xrelay.formats.onnx.converters.attention import SWAP_HEADS, cut_into_heads, grown, joined_heads
from xrelay.formats.onnx.converters.microsoft.attention import scores_of
from xrelay.formats.onnx.terms import MICROSOFT, NodeOps, converts_terms, require_rank


def _angles(relay: NodeOps, places: Term, heads_axis: int, *tables: Term) -> list[Term]:
    """The cosines and sines at positions of [batch, length], with an axis for the heads."""
    require_rank(places, "the positions", 2)
    rows = (relay.take(table, places, axis=0, mode="raise") for table in tables)
    return [relay.expand_dims(each, heads_axis) for each in rows]


@converts_terms("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    relay: NodeOps,
    data: Term,
    places: Term,
    cos: Term,
    sin: Term,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Term:
    """A single position is that of the first token. onnxruntime does not use `scale`."""
    require_rank(data, "the data", 3, 4)
    require_rank(cos, "the cosines", 2)
    if rotary_embedding_dim:
        cos, sin = (relay.part(each, 1, 0, rotary_embedding_dim // 2) for each in (cos, sin))
    if places.rank < 2:
        places = places.reshape((1, 1)) + relay.positions(data.shape[-2])
    heads = data
    if data.rank == 3:
        size = static_int(2 * cos.shape[1], "the size of a head") if not num_heads else 0
        heads = cut_into_heads(data, num_heads or static_int(data.shape[2], "the width") // size)
    angles = _angles(relay, places, 2 if data.rank == 3 else 1, cos, sin)
    return relay.nn.rotary_embedding(heads, *angles, interleaved=interleaved).reshape(data.shape)


def _present(relay: NodeOps, cache: Term, starts: Term, new: dims.Dim, total: Term) -> Term:
    """It has `total` rows, unless the past is a buffer with more."""
    node, past = relay.node, cache.shape[2] - new
    if past == 0 and node.optional(3) is None:
        return cache
    if (known := node.known(total.value)) is None:
        length = relay.maximum(total.reshape(()).astype("int64"), past).value
    else:
        length = dims.maximum(known.item(), past)
        first = node.known(starts.value)
        if length == past + new and first is not None and all(x == past for x in first.tolist()):
            return cache
    return relay.term(node.emit(CompactCache, cache.value, starts.value, new=new, length=length))


def _as_bias(relay: NodeOps, seen: Term, bias: Term) -> Term:
    return relay.where(seen, bias.widened(), -np.inf)


def _in_heads(
    relay: NodeOps, counts: tuple[int, ...], query: Term, key: Term | None, value: Term | None
) -> list[Term]:
    """Without a key and a value, the query holds all three."""
    if key is None or value is None:
        return relay.split(cut_into_heads(query, sum(counts)), sizes=counts, axis=2)
    return list(map(cut_into_heads, (query, key, value), counts))


@converts_terms("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    relay: NodeOps,
    query: Term,
    given_key: Term | None = None,
    given_value: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    last_places: Term | None = None,
    total: Term | None = None,
    cos: Term | None = None,
    sin: Term | None = None,
    rotary_places: Term | None = None,
    bias: Term | None = None,
    sinks: Term | None = None,
    key_scale: Term | None = None,
    value_scale: Term | None = None,
    query_gamma: Term | None = None,
    key_gamma: Term | None = None,
    query_lengths: Term | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> list[Term | None]:
    """Attention reads the past and the new keys end to end. The mask hides the padding between."""
    if sliding_window_cache or {k_quant_type, v_quant_type} != {"NONE"}:
        raise Error("a quantised or sliding cache is not supported")
    if last_places is None or total is None or (do_rotary and None in (cos, sin)):
        raise Error("needs seqlens_k, total_sequence_length and, with do_rotary, cosines and sines")
    counts = num_heads, kv_num_heads, kv_num_heads
    query, key, value = _in_heads(relay, counts, query, given_key, given_value)
    if query_gamma is not None:
        query = relay.nn.rms_norm(query, query_gamma, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = relay.nn.rms_norm(key, key_gamma, epsilon=k_norm_epsilon or qk_norm_epsilon)

    (batch, length, _, _), new = query.shape, key.shape[1]
    ends = last_places.astype("int64").reshape((batch, 1)) + 1

    def first_place(count: dims.Dim) -> Term:
        if query_lengths is None:
            return relay.maximum(ends - count, 0)  # a prompt may be padded
        return ends - query_lengths.astype("int64").reshape((batch, 1))

    starts, asking = first_place(new), first_place(length) + relay.positions(length)
    if do_rotary and cos is not None and sin is not None:
        angles = _angles(relay, asking if rotary_places is None else rotary_places, 2, cos, sin)
        query = relay.nn.rotary_embedding(query, *angles, interleaved=rotary_interleaved)
        if new != 0:
            key = relay.nn.rotary_embedding(key, *angles, interleaved=rotary_interleaved)
    key = grown(relay, past_key, key.transpose(SWAP_HEADS))
    value = grown(relay, past_value, value.transpose(SWAP_HEADS))
    presents = [
        _present(relay, each, starts.reshape((batch,)), new, total) if relay.node.wants(i) else None
        for i, each in enumerate((key, value), 1)
    ]

    # The place of each key in its sequence. Padding is put beyond the end.
    rows, past = relay.positions(key.shape[2]), key.shape[2] - new
    asked = relay.where(rows < past, relay.where(rows < starts, rows, ends), starts + (rows - past))
    behind = asking.reshape((batch, 1, length, 1)) - relay.expand_dims(asked, 1, 2)
    mask = relay.expand_dims(asked < ends, 1, 2)
    if causal:
        mask = relay.logical_and(mask, behind >= 0)
    if local_window_size >= 0:
        mask = relay.logical_and(mask, behind < local_window_size)
    if bias is not None:
        require_rank(bias, "the attention bias", 4)
        bias = relay.broadcast_to(bias, (batch, *bias.shape[1:]))
        mask = _as_bias(relay, mask, relay.take(bias, asked, axis=3, batch_dims=1))
    if sinks is not None or smooth_softmax == 1:
        scores = relay.zeros((num_heads,), query.dtype) if sinks is None else sinks
        key, value, mask = _with_sinks(relay, key, value, mask, scores, length)
    spec = Attention(scale=scale or None, softcap=softcap)
    operands = query.transpose(SWAP_HEADS), key, value, mask
    results = [joined_heads(relay.apply(spec, *operands)), *presents]
    if relay.node.wants(3) and qk_output:
        scores = scores_of(relay, spec, operands)
        hidden = relay.equal(scores, -np.inf)
        shown = relay.where(hidden, 0, relay.nn.softmax(scores) if qk_output == 2 else scores)
        by_key = relay.part(shown, 3, 0, past + new).astype(query.dtype).transpose((0, 1, 3, 2))
        compact = relay.node.emit(
            CompactCache,
            by_key.value,
            starts.reshape((batch,)).value,
            new=new,
            length=total.reshape(()).value,
        )
        results.append(relay.term(compact).transpose((0, 1, 3, 2)))
    return results


def _with_sinks(
    relay: NodeOps, key: Term, value: Term, mask: Term, sinks: Term, length: dims.Dim
) -> list[Term]:
    """A sink is the score of one more key, whose value is zero."""
    sinks, outer = sinks.widened(), (key.shape[0], sinks.size, length)
    if mask.dtype == "bool":
        mask = _as_bias(relay, mask, relay.const(0, sinks.dtype))
    parts = (mask, key.shape[2]), (sinks.along(1, 4), 1)
    mask = relay.concatenate([relay.broadcast_to(x, (*outer, n)) for x, n in parts], axis=3)
    widths = (0, 0), (0, 0), (0, 1), (0, 0)
    return [relay.nn.pad(key, widths, 0), relay.nn.pad(value, widths, 0), mask]
