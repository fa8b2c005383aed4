"""Scaled dot-product attention, whole, with its rotary positions and its cache."""

from collections.abc import Callable, Sequence

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import BOOL, FLOAT, INTEGER, Array, widen
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops import sums


class Attention(OpDef, name="nn.attention", fusion=Fusion.ANCHOR):
    """`softmax(scale * query @ key.T + mask) @ value` on tensors of [batch, heads, length, size].

    Neighbouring query heads may share a head of key and value. `scale` defaults to `size ** -0.5`,
    and `softcap` bounds the scores by a tanh before the mask. A bool mask is true where a key is
    seen, and with `is_causal` query `i` sees no key after `i`. A query that sees none gives zeros,
    or without `zero_if_unseen` NaN, as a plain softmax does.
    """

    operands = (
        Operand("query", FLOAT, rank=4),
        Operand("key", like="query", rank=4),
        Operand("value", like="query", rank=4),
        Operand("mask", FLOAT | BOOL, optional=True),
    )
    examples = (
        Example("f32[b, 4, s, 3]", "f32[b, 2, t, 3]", "f32[b, 2, t, 5]", "bool[s, t]",
                is_causal=True, softcap=2.0, result="f32[b, 4, s, 5]"),
        Example("f32[b, h, s, d]", "f32[b, h, t, d]", "f32[b, h, t, 2]", "bool[s, t]",
                zero_if_unseen=False, result="f32[b, h, s, 2]"),
        Example("f32[1, 3, 2, 4]", "f32[1, 2, 2, 4]", "f32[1, 2, 2, 4]", error="share"),
    )  # fmt: skip
    scale: float | None = None
    is_causal: bool = False
    softcap: float = 0.0
    zero_if_unseen: bool = True

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        query, key, value, *masks = operands
        (batch, heads, length, size), (_, shared, keys, _) = query.shape, key.shape
        rules.equal_shapes(key.shape, (batch, shared, keys, size), "the keys fit the queries")
        rules.equal_shapes(value.shape[:3], key.shape[:3], "there is a value for each key")
        if heads != shared:  # or both may be 0
            rules.divide(heads, shared, "the query heads share the key heads equally")
        for mask in masks:
            rules.broadcast_to(mask.shape, (batch, heads, length, keys))
        return query.with_shape((batch, heads, length, value.shape[3]))

    def compute(self, query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        (batch, heads, length, size), (_, shared, keys, _) = query.shape, key.shape
        grouped = (batch, shared, heads // max(shared, 1) * length)
        scale = max(size, 1) ** -0.5 if self.scale is None else self.scale
        scores = sums.matmul(
            (widen(query) * scale).reshape(*grouped, size), widen(key).swapaxes(2, 3)
        )
        scores = scores.reshape(batch, heads, length, keys)
        if self.softcap > 0:
            scores = np.tanh(scores / self.softcap) * self.softcap
        causal = [np.tri(length, keys, dtype=bool)] if self.is_causal else []
        for each in causal if mask is None else [mask, *causal]:
            scores += np.where(each, np.float32(0), -np.inf) if each.dtype == bool else widen(each)
        best = scores.max(-1, keepdims=True, initial=-np.inf)
        scores -= np.where(best == -np.inf, 0, best) if self.zero_if_unseen else best
        weights = np.exp(scores, out=scores).reshape(*grouped, keys)
        totals = weights.sum(-1, keepdims=True)
        weights /= np.where(totals == 0, 1, totals)
        return sums.matmul(weights, widen(value)).reshape(batch, heads, length, value.shape[3])

    def decompose(self, relay: Ops, *operands: Term) -> Term:
        def weigh(scores: Term) -> Term:
            weights = relay.nn.softmax(scores)
            if not self.zero_if_unseen:
                return weights
            unseen = relay.equal(relay.max(scores, -1, keepdims=True), -np.inf)
            return relay.where(unseen, 0, weights)

        return self.around(relay, weigh, *operands)

    def around(self, relay: Ops, weigh: Callable[[Term], Term], *operands: Term) -> Term:
        """The op in parts, of which `weigh` turns the scores into weights."""
        query, key, value, *masks = operands
        (batch, heads, length, size), (_, shared, keys, _) = query.shape, key.shape
        grouped = (batch, shared, length if heads == shared else heads // shared * length)
        query, scale = query.widened(), self.scale
        if scale is None:
            scale = relay.rsqrt(relay.const(dims.maximum(size, 1), query.dtype))
        query = (query * scale).reshape((*grouped, size))
        scores = relay.nn.matmul(query, key.widened(), transpose_b=True)
        scores = scores.reshape((batch, heads, length, keys))
        if self.softcap > 0:
            scores = relay.tanh(scores / self.softcap) * self.softcap
        if self.is_causal:
            asking, asked = (relay.arange(stop=dim, dtype="int64") for dim in (length, keys))
            masks.append(asked <= relay.expand_dims(asking, 1))
        for mask in masks:
            bias = relay.where(mask, 0.0, -np.inf) if mask.dtype == "bool" else mask
            scores = scores + bias.astype(scores.dtype)
        result = weigh(scores).reshape((*grouped, keys)) @ value.widened()
        return result.reshape((batch, heads, length, value.shape[3]))

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        return 2 * (operands[0].size + results[0].size) * operands[1].shape[2]


class RotaryEmbedding(OpDef, name="nn.rotary_embedding", fusion=Fusion.INJECTIVE):
    """Rotate pairs of elements of the last axis, one pair for each angle, and keep the rest.

    Of `n` angles, number `i` turns the elements `i` and `n + i`, or if `interleaved`, `2 * i` and
    the next. The other axes of `cos` and `sin` broadcast to the data's.
    """

    operands = (
        Operand("data", FLOAT, min_rank=1),
        Operand("cos", like="data", min_rank=1),
        Operand("sin", like="data", min_rank=1),
    )
    examples = (
        Example("f32[b, 2, s, 4]", "f32[s, 2]", "f32[s, 2]", result="f32[b, 2, s, 4]"),
        Example("f32[s, 5]", "f32[s, 2]", "f32[s, 2]", interleaved=True, result="f32[s, 5]"),
        Example("f32[s, 4]", "f32[s, 3]", "f32[s, 3]", error="two elements for each angle"),
    )
    interleaved: bool = False

    def infer(
        self, rules: ShapeRules, data: TensorType, cos: TensorType, sin: TensorType
    ) -> TensorType:
        rules.equal_shapes(cos.shape, sin.shape, "there is a sine for each cosine")
        rules.at_most(2 * cos.shape[-1], data.shape[-1], "there are two elements for each angle")
        rules.broadcast_to(cos.shape[:-1], data.shape[:-1])
        return data

    def decompose(self, relay: Ops, data: Term, cos: Term, sin: Term) -> Term:
        (*rows, size), angles = data.shape, cos.shape[-1]
        data, cos, sin, end = data.widened(), cos.widened(), sin.widened(), 2 * angles
        ranges = [(0, end, 2), (1, end, 2)] if self.interleaved else [(0, angles), (angles, end)]
        x, y = (relay.strided_slice(data, *each, axes=-1) for each in ranges)
        parts = [x * cos - y * sin, y * cos + x * sin]
        if self.interleaved:
            parts = [relay.stack(parts, axis=-1).reshape((*rows, end))]
        if size != end:
            parts.append(relay.strided_slice(data, end, size, axes=-1))
        return relay.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]


class CompactCache(OpDef, name="nn.compact_cache", fusion=Fusion.INJECTIVE):
    """Close the gap that padding leaves in a cache of [batch, heads, rows, size] that has grown.

    Each sample keeps as many rows as `starts` says. The last `new` rows follow them, and then zeros
    up to `length`. So a cache without padding, and with `length` rows, stays as it is.
    """

    operands = (Operand("grown", FLOAT, rank=4), Operand("starts", INTEGER, rank=1))
    examples = (
        Example("f32[b, 2, 5, 3]", "i32[b] in 0..3", new=2, length=6, result="f32[b, 2, 6, 3]"),
        Example("f32[2, 2, 5, 3]", "i32[3]", new=2, length=5, error="a start for each sample"),
    )
    runtime = ("length",)
    new: Dim
    length: Dim

    def infer(self, rules: ShapeRules, grown: TensorType, starts: TensorType) -> TensorType:
        batch, heads, rows, size = grown.shape
        rules.equal(starts.size, batch, "there is a start for each sample")
        rules.at_most(self.new, rows, "the new rows are in the cache")
        rules.at_most(0, self.length, "the length is not negative")
        return grown.with_shape((batch, heads, self.length, size))

    def decompose(self, relay: Ops, grown: Term, starts: Term) -> Term:
        places = relay.arange(stop=self.length, dtype="int64")
        beyond = places - relay.expand_dims(starts.astype("int64"), 1)
        sources = relay.where(beyond < 0, places, beyond + (grown.shape[2] - self.new))
        rows = relay.take(grown, sources, axis=2, batch_dims=1)
        return relay.where((beyond < self.new).reshape((starts.size, 1, places.size, 1)), rows, 0)
