"""Softmax and normalisations.

ONNX's function bodies take the variance as `mean(x*x) - mean(x)**2`, which cancels badly for data
far from 0, so the normalisations are written out here.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dtypes import bit_width
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axis
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import normalization as ops
from xrelay.dialects.ops.elementwise import Multiply
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin
from xrelay.formats.onnx.terms import NodeOps, as_float, converts_terms, on_terms, plus

twin("InstanceNormalization", ops.InstanceNorm, epsilon="epsilon")


def _merge_axes(node: Node, value: SSAValue, first: int) -> SSAValue:
    shape = tensor_type(value).shape
    return node.reshape(value, (*shape[:first], dims.product(shape[first:])))


def _moments(relay: NodeOps, data: Term, axes: Sequence[int]) -> tuple[Term, Term, Term]:
    """The centred data, the mean and the variance, all of the data's rank."""
    mean = relay.mean(data, tuple(axes), keepdims=True)
    centered = data - mean
    return centered, mean, relay.mean(centered * centered, tuple(axes), keepdims=True)


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node) -> SSAValue:
    """Before opset 13, all the axes from `axis` on count as one."""
    data, axis = node[0], node.attribute("axis")
    first = normalize_axis(axis, node.rank())
    if node.opset < 13 and first < node.rank() - 1:
        data, axis = _merge_axes(node, data, first), -1
    if node.op_type == "Hardmax":
        result = _hardmax(NodeOps(node), data, first).value
    else:
        result = node.emit(
            ops.Softmax if node.op_type == "Softmax" else ops.LogSoftmax, data, axis=axis
        )
    return node.reshape(result, node.shape())


def _hardmax(relay: NodeOps, value: SSAValue, axis: int) -> Term:
    data = relay.term(value)
    best = relay.argmax(data, axis, keepdims=True, dtype="int64")
    places = relay.positions(data.shape[axis]).along(axis, data.rank)
    return relay.equal(best, places).astype(data.dtype)


@converts("BatchNormalization")
def batch_norm(node: Node) -> Sequence[SSAValue]:
    dtype = max(map(node.dtype, range(5)), key=bit_width)
    data, *vectors = (node.cast(each, dtype) for each in node.tensors)
    running, epsilon = [], node.attribute("epsilon")
    if node.attribute("training_mode") or any(map(node.wants, range(1, 5))):
        vectors[2:], running = _trained(NodeOps(node), data)
    if node.attribute("spatial", 1):
        data = node.reshape(data, (*node.shape(), 1)) if node.rank() == 1 else data
        result = node.emit(ops.BatchNorm, data, *vectors, epsilon=epsilon)
    else:
        relay = NodeOps(node)
        x, scale, bias, mean, variance = map(relay.term, (data, *vectors))
        result = ((x - mean) / relay.sqrt(variance + epsilon) * scale + bias).value
    return [node.cast(node.reshape(result, node.shape()), node.dtype()), *running]


def _trained(relay: NodeOps, value: SSAValue) -> tuple[list[SSAValue], list[SSAValue]]:
    """The mean and the variance of the batch, and their moving averages."""
    node, momentum = relay.node, relay.node.attribute("momentum")
    _, *moments = _moments(relay, relay.term(value), [a for a in range(node.rank()) if a != 1])
    moments = [each.reshape(node.shape(3)) for each in moments]
    pairs = zip(map(relay.term, (node[3], node[4])), moments)
    running = [old * momentum + new.astype(old.dtype) * (1 - momentum) for old, new in pairs]
    return [each.value for each in moments], [each.value for each in running]


@converts("LayerNormalization")
def layer_norm(node: Node) -> Sequence[SSAValue]:
    shape, parameters = node.shape(), [each for each in (node[1], node.optional(2)) if each]
    first = normalize_axis(node.attribute("axis"), len(shape))
    whole = all(tensor_type(each).shape == shape[first:] for each in parameters)
    if not whole or node.wants(1) or node.wants(2):
        return _layer_norm_in_steps(node)
    vectors = [_merge_axes(node, each, 0) for each in parameters]
    if len(vectors) == 1:
        vectors.append(node.filled((dims.product(shape[first:]),), 0, node[0]))
    rows = _merge_axes(node, node[0], first)
    result = node.emit(ops.LayerNorm, rows, *vectors, epsilon=node.attribute("epsilon"))
    return [node.reshape(result, shape)]


@on_terms
def _layer_norm_in_steps(
    relay: NodeOps, x: Term, scale: Term, bias: Term | None = None, *, axis: int, epsilon: float
) -> list[Term]:
    centered, mean, variance = _moments(relay, as_float(x), range(axis % x.rank, x.rank))
    inverse, stash = 1 / relay.sqrt(variance + epsilon), relay.node.dtype_attribute("stash_type")
    result = plus((centered * inverse).astype(x.dtype) * scale, bias)
    return [result, mean.astype(stash), inverse.astype(stash)]


@converts("GroupNormalization")
def group_norm(node: Node) -> SSAValue:
    """Opset 18 has one scale and bias for each group, and opset 21 one for each channel."""
    shape, groups, epsilon = node.shape(), node.attribute("num_groups"), node.attribute("epsilon")
    if len(shape) < 2 or groups < 1:
        raise Error("needs data of rank 2 or more, and at least one group")
    depth = ShapeRules().divide(shape[1], groups, "the groups divide the channels")
    grouped = node.reshape(node[0], (shape[0], groups, depth * dims.product(shape[2:])))
    plain = node.opset >= 21
    vectors = [node.filled((groups,), n, node[0]) for n in (1, 0)] if plain else node.tensors[1:]
    result = node.reshape(node.emit(ops.InstanceNorm, grouped, *vectors, epsilon=epsilon), shape)
    if not plain:
        return result
    scale = node.reshape(node[1], (*node.shape(1), *(1,) * len(shape[2:])))
    return node.emit(ops.BiasAdd, node.emit(Multiply, result, scale), node[2])


@converts_terms("MeanVarianceNormalization")
def mean_variance_norm(
    relay: NodeOps,
    x: Term,
    *,
    axes: Sequence[int] = (0, 2, 3),
    across_channels: int = 0,
    normalize_variance: int = 1,
    epsilon: float = 1e-9,
) -> Term:
    """Before opset 9, two flags stand in for `axes`."""
    centered, _, variance = _moments(relay, as_float(x), range(4) if across_channels else axes)
    result = centered / (relay.sqrt(variance) + epsilon) if normalize_variance else centered
    return result.astype(x.dtype)


@converts_terms("LpNormalization")
def lp_norm(relay: NodeOps, data: Term, *, axis: int, p: int) -> Term:
    """Where the norm is 0, so is the result."""
    if p not in (1, 2):
        raise Error(f"'p' must be 1 or 2, got {p}")
    x = as_float(data)
    total = relay.sum(abs(x) if p == 1 else x * x, axis, keepdims=True)
    norm = total if p == 1 else relay.sqrt(total)
    return relay.where(relay.equal(norm, 0), 0, x / norm).astype(data.dtype)
