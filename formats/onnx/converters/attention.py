"""Attention, and the steps around it that onnxruntime's own forms share."""

from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts
from xrelay.formats.onnx.terms import NodeOps, on_terms, require_rank

SWAP_HEADS = (0, 2, 1, 3)


def cut_into_heads(x: Term, heads: int) -> Term:
    """From [batch, length, width] to [batch, length, heads, size]."""
    require_rank(x, "a query, key or value", 3)
    batch, length, width = x.shape
    if heads < 1 or (isinstance(width, int) and width % heads):
        raise Error(f"a width of {width} cannot be cut into {heads} heads")
    return x.reshape((batch, length, heads, width // heads))


def with_heads(x: Term, heads: int) -> Term:
    """As [batch, heads, length, size], which a tensor of rank 4 is already."""
    return x if x.rank == 4 else cut_into_heads(x, heads).transpose(SWAP_HEADS)


def joined_heads(x: Term) -> Term:
    batch, heads, length, size = x.shape
    return x.transpose(SWAP_HEADS).reshape((batch, length, heads * size))


def grown(relay: NodeOps, past: Term | None, new: Term) -> Term:
    """The past keys or values, followed by the new ones."""
    return new if past is None else relay.concatenate([past, new], axis=2)


def _fits_one_op(node: Node) -> bool:
    """Whether `nn.attention` says all. It shows no scores, and does not round them in between."""
    dtypes = {node.dtype(0), node.dtype(2), node.dtype_attribute("softmax_precision", node.dtype())}
    mask_fits = node.optional(3) is None or (node.rank(3) and node.dtype(3) in (*dtypes, "bool"))
    return (
        dtypes in ({"float32"}, {"float64"})
        and bool(mask_fits)
        and not node.wants(3)
        and node.optional(6) is None
        and all(node.attribute(f"{side}_window_size", -1) == -1 for side in ("left", "right"))
    )


def _hidden(relay: NodeOps, mask: Term) -> Term:
    """What a mask holds for a key that is not seen."""
    return relay.const(0 if mask.dtype == "bool" else -np.inf, mask.dtype)


def _full_mask(relay: NodeOps, mask: Term, keys: Dim) -> Term:
    """A mask that is too short hides the remaining keys. In opset 23, one of size 1 broadcasts."""
    missing = dims.maximum(keys - mask.shape[-1], 0)
    if missing == 0 or (relay.node.opset < 24 and mask.shape[-1] == 1):
        return mask
    return relay.nn.pad(mask, [(0, 0)] * (mask.rank - 1) + [(0, missing)], _hidden(relay, mask))


@converts("Attention")
def attention(node: Node) -> Any:
    return _one_op(node) if _fits_one_op(node) else NotImplemented


@on_terms
def _one_op(
    relay: NodeOps,
    data: Term,
    key: Term,
    value: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    *,
    is_causal: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[Term]:
    if data.rank == 3 and min(q_num_heads, kv_num_heads) < 1:
        raise Error("inputs of rank 3 need 'q_num_heads' and 'kv_num_heads'")
    query = with_heads(data, q_num_heads)
    key = grown(relay, past_key, with_heads(key, kv_num_heads))
    value = grown(relay, past_value, with_heads(value, kv_num_heads))
    mask = None if mask is None else _full_mask(relay, mask, key.shape[2])
    if is_causal and past_key is not None:
        places = relay.positions(query.shape[2], past_key.shape[2]).along(0, 2)
        seen, is_causal = relay.positions(key.shape[2]) <= places, False
        mask = seen if mask is None else relay.where(seen, mask, _hidden(relay, mask))
    options = {"scale": scale, "softcap": softcap, "is_causal": is_causal}
    result = relay.nn.attention(query, key, value, mask, **options)
    return [joined_heads(result) if data.rank == 3 else result, key, value]
