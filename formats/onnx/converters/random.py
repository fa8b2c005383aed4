"""Random tensors, and the ops that draw from them."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.decomposition import Term
from xrelay.dialects.dims import Shape
from xrelay.dialects.ops.annotation import Dropout
from xrelay.dialects.ops.creation import Full
from xrelay.dialects.ops.random import Normal, Uniform
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts
from xrelay.formats.onnx.terms import NodeOps, converts_terms, on_terms, require_rank


def _seed(node: Node) -> int | None:
    """ONNX's seeds are floats. One that is not whole counts by its bits."""
    seed = node.attribute("seed")
    if seed is None:
        return None
    return int(seed if float(seed).is_integer() else np.float32(seed).view(np.uint32))


def _chances(relay: NodeOps, shape: Shape) -> Term:
    return relay.random.uniform(shape=shape, dtype="float64", seed=_seed(relay.node))


@converts("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def random_tensor(node: Node) -> SSAValue:
    like, uniform = node.op_type.endswith("Like"), "Uniform" in node.op_type
    parameters = ("low", "high") if uniform else ("mean", "scale")
    return node.emit(
        Uniform if uniform else Normal,
        shape=node.shape() if like else node.attribute("shape"),
        dtype=node.dtype_attribute("dtype", node.dtype() if like else "float32"),
        seed=_seed(node),
        **{name: node.attribute(name) for name in parameters},
    )


@converts_terms("Bernoulli")
def bernoulli(relay: NodeOps, x: Term) -> Term:
    """Not by ONNX's function body, which gives 1 with the opposite probability."""
    hits = _chances(relay, x.shape) < x.astype("float64")
    return hits.astype(relay.node.dtype_attribute("dtype", x.dtype))


@converts_terms("Multinomial")
def multinomial(relay: NodeOps, logits: Term, *, sample_size: int) -> Term:
    """A draw's class is the number of cumulative probabilities that it reaches."""
    require_rank(logits, "the input", 2)
    bounds = relay.cumsum(relay.nn.softmax(relay.expand_dims(logits.astype("float64"), 1)), axis=-1)
    total = relay.max(bounds, -1, keepdims=True)
    draws = _chances(relay, (logits.shape[0], sample_size, 1)) * total
    return relay.sum((bounds <= draws).astype(relay.node.dtype_attribute("dtype")), -1)


@converts("Dropout")
def dropout(node: Node) -> Sequence[SSAValue]:
    training = node.optional(2)
    if training is not None and ((mode := node.known(training)) is None or mode.any()):
        return _training_dropout(node)
    data = node.emit(Dropout, node[0], rate=node.attribute("ratio", 0.5))
    if not node.wants(1):
        return [data]
    kept = node.constant(1, "bool" if node.opset >= 10 else node.dtype())
    return [data, node.emit(Full, kept, shape=node.shape())]


@on_terms
def _training_dropout(
    relay: NodeOps, x: Term, ratio: Term | None = None, training: Term | None = None
) -> list[Term]:
    assert training is not None
    given = relay.const(0.5, "float64") if ratio is None else ratio.astype("float64").reshape(())
    rate = relay.where(training.reshape(()), given, 0)
    mask = _chances(relay, x.shape) >= rate
    return [x * (mask.astype("float64") / (1 - rate)).astype(x.dtype), mask]
