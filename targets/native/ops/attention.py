"""The attention op, as the products and the softmax that the attention kernel takes together."""

import math
import operator

from xrelay.dialects import dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.attention import Attention, CompactCache
from xrelay.dialects.ops.elementwise import Rsqrt, Tanh
from xrelay.targets.native.kernels.attention.compaction import Compaction
from xrelay.targets.native.kernels.reductions.rows import reduce
from xrelay.targets.native.llvm import vector_math
from xrelay.targets.native.ops.elementwise import TRANSCENDENTAL, function_of, unless
from xrelay.targets.native.ops.matmul import product
from xrelay.targets.native.ops.reductions import LARGEST_NUMBER, SUM
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers, result_shape
from xrelay.targets.native.tensors import Tensor, apply


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != "bool":
        return scores + mask.cast(scores.dtype)
    zero, hidden = (Tensor.full(mask.shape, x, scores.dtype) for x in (0, -math.inf))
    return scores + mask.select(zero, hidden)


@lowers(Attention)
def _attention(
    plan: Plan, op: TensorOp, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    """The heads are cut into [shared, group], so that a head of keys is broadcast to its group."""
    spec = op.spec_as(Attention)
    (batch, heads, length, size), (_, shared, keys, _) = query.shape, key.shape
    groups = (batch, shared, 1 if heads == shared else dims.floordiv(heads, shared))
    query = plan.reshape(query, (*groups, length, size))
    key, value = (
        each.resized((batch, shared, keys, each.shape[3])).insert_axes(2, groups[2:])
        for each in (key, value)
    )
    if spec.scale is None:
        scale = function_of(Rsqrt, Tensor.full(query.shape, dims.maximum(size, 1), query.dtype))
    else:
        scale = spec.scale
    scores = product(plan, query * scale, key.swapped(), groups)
    if spec.softcap > 0:
        scores = function_of(Tanh, scores / spec.softcap) * spec.softcap
    shape, axes = scores.shape, (scores.rank - 1,)
    if mask is not None:
        scores = _masked(scores, plan.reshape(mask.broadcast((batch, heads, length, keys)), shape))
    if spec.is_causal:
        asking, asked = (Tensor.coordinate(shape, scores.rank - back) for back in (2, 1))
        scores = _masked(scores, apply(operator.le, asked, asking, dtype="bool"))
    top = reduce(plan, scores, axes, LARGEST_NUMBER)
    top = apply(unless, top, -math.inf, 0) if spec.zero_if_unseen else top
    shifted = scores - top.broadcast(shape)
    powers = apply(vector_math.exp_of_nonpositive, shifted, cost=TRANSCENDENTAL)
    total = apply(unless, reduce(plan, powers, axes, SUM), 0, 1)
    weights = powers * total.reciprocal().broadcast(shape)
    return plan.reshape(product(plan, weights, value, groups), result_shape(op))


@lowers(CompactCache)
def _compact_cache(plan: Plan, op: TensorOp, grown: Tensor, starts: Tensor) -> Tensor:
    new = op.spec_as(CompactCache).new
    return plan.pending(Compaction(grown, starts.cast("int64"), new, result_shape(op), grown.dtype))
