"""Random tensors, and the ops that draw from them."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.dims import Shape
from xrelay.dialects.errors import Error
from xrelay.dialects.ops import elementwise as ops
from xrelay.dialects.ops.annotation import Dropout
from xrelay.dialects.ops.creation import Full
from xrelay.dialects.ops.cumulative import Cumsum
from xrelay.dialects.ops.normalization import Softmax
from xrelay.dialects.ops.random import Normal, Uniform
from xrelay.dialects.ops.reduce import Max, Sum
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts


def _seed(node: Node) -> int | None:
    """ONNX's seeds are floats. One that is not whole counts by its bits."""
    seed = node.attribute("seed")
    if seed is None:
        return None
    return (
        int(seed)
        if math.isfinite(seed) and seed % 1 == 0
        else int(np.float32(seed).view(np.uint32))
    )


def _chances(node: Node, shape: Shape) -> SSAValue:
    return node.emit(Uniform, shape=shape, dtype="float64", seed=_seed(node))


@converts("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def random_tensor(node: Node) -> SSAValue:
    like, uniform = node.op_type.endswith("Like"), "Uniform" in node.op_type
    return node.emit(
        Uniform if uniform else Normal,
        shape=node.shape() if like else node.attribute("shape"),
        dtype=node.dtype_attribute("dtype", node.dtype() if like else "float32"),
        seed=_seed(node),
        **{
            name: node.attribute(name)
            for name in (("low", "high") if uniform else ("mean", "scale"))
        },
    )


@converts("Bernoulli")
def bernoulli(node: Node) -> SSAValue:
    """Not by ONNX's function body, which gives 1 with the opposite probability."""
    hits = node.emit(ops.Less, _chances(node, node.shape()), node.cast(node[0], "float64"))
    return node.cast(hits, node.dtype_attribute("dtype", node.dtype()))


@converts("Multinomial")
def multinomial(node: Node) -> SSAValue:
    """A draw's class is the number of cumulative probabilities that it reaches."""
    if node.rank() != 2:
        raise Error(f"the input must be a matrix, got rank {node.rank()}")
    batch, classes = node.shape()
    logits = node.reshape(node.cast(node[0], "float64"), (batch, 1, classes))
    bounds = node.emit(Cumsum, node.emit(Softmax, logits), axis=-1)
    total = node.emit(Max, bounds, axis=-1, keepdims=True)
    draws = node.emit(
        ops.Multiply, _chances(node, (batch, node.attribute("sample_size"), 1)), total
    )
    reached = node.cast(node.emit(ops.LessEqual, bounds, draws), node.dtype_attribute("dtype"))
    return node.emit(Sum, reached, axis=-1)


@converts("Dropout")
def dropout(node: Node) -> Sequence[SSAValue]:
    data, training = node[0], node.optional(2)
    if training is None or ((mode := node.known(training)) is not None and not mode.any()):
        data = node.emit(Dropout, data, rate=node.attribute("ratio", 0.5))
        if not node.wants(1):
            return [data]
        kept = node.constant(1, "bool" if node.opset >= 10 else node.dtype())
        return [data, node.emit(Full, kept, shape=node.shape())]
    ratio = node.constant(0.5) if node.optional(1) is None else node.cast(node[1], "float64")
    ratio = node.emit(
        ops.Where, node.as_scalar(training), node.as_scalar(ratio), node.constant(0.0)
    )
    mask = node.emit(ops.GreaterEqual, _chances(node, node.shape()), ratio)
    share = node.emit(ops.Subtract, node.constant(1.0), ratio)
    factors = node.emit(ops.Divide, node.cast(mask, "float64"), share)
    return [node.emit(ops.Multiply, data, node.cast(factors, node.dtype())), mask]
