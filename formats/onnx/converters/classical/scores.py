"""What the models share: their input, the transforms of their scores, and their labels."""

import math
from typing import Any

import numpy as np

from xrelay.dialects.builder import prelude, programs
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.language.types import DataType
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.terms import ML, NodeOps, converts_terms, require_rank

_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def rows_of(data: Term, dtype: str = "float32") -> Term:
    """The input as a matrix with one row for each sample."""
    require_rank(data, "the input", 1, 2)
    return data.astype(dtype).reshape((1, *data.shape)[-2:])


def numbers(node: Node, name: str, dtype: Any = np.float32, count: int | None = None) -> Array:
    """A list of attributes, or the tensor that stands for it. A missing one is empty."""
    array = np.asarray(node.attribute(f"{name}_as_tensor", node.attribute(name, ())), dtype).ravel()
    if count not in (None, array.size):
        raise Error(f"'{name}' must have {count} entries, not {array.size}")
    return array


def matrix(node: Node, name: str, rows: int) -> Array:
    array = numbers(node, name)
    if rows < 1 or array.size == 0 or array.size % rows:
        raise Error(f"the {array.size} entries of '{name}' do not make {rows} rows")
    return array.reshape(rows, -1)


def pick(relay: NodeOps, table: Array, indices: Term) -> Term:
    """The indices are in range."""
    return relay.take(relay.const(table), indices, axis=0)


def class_labels(node: Node) -> Array:
    for kind, dtype in (("strings", object), ("ints", np.int64), ("int64s", np.int64)):
        if labels := node.attribute(f"classlabels_{kind}"):
            return np.array(labels, dtype)
    raise Error("the class labels are missing")


def best(relay: NodeOps, scores: Term) -> Term:
    return relay.argmax(scores, 1)


def transform_of(node: Node) -> str:
    transform = node.attribute("post_transform")
    transform = dict(enumerate(_TRANSFORMS)).get(transform, transform)
    if transform not in _TRANSFORMS:
        raise Error(f"the post_transform {transform} is not supported")
    return transform


def _probit(relay: NodeOps, chance: Term) -> Term:
    """By Winitzki's approximation of the inverse of erf, which onnxruntime uses too."""
    x, constant = 2 * chance - 1, 0.147
    log = relay.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * constant) + log / 2
    root = relay.sqrt(middle * middle - log / constant) - middle
    return relay.sign(x) * relay.sqrt(2 * root)


def transformed(relay: NodeOps, scores: Term) -> Term:
    match transform_of(relay.node):
        case "SOFTMAX":
            return relay.nn.softmax(scores)
        case "SOFTMAX_ZERO":
            return relay.nn.softmax(relay.where(abs(scores) > 1e-7, scores, -np.inf))
        case "LOGISTIC":
            return relay.sigmoid(scores)
        case "PROBIT":
            return _probit(relay, scores)
    return scores


def both_classes(relay: NodeOps, score: Term, is_chance: bool) -> Term:
    """Two columns from that of the second class, which is a probability or else a margin."""
    transform = transform_of(relay.node)
    first = 1 - score if is_chance and transform != "LOGISTIC" else -score
    scores = relay.concatenate([first, score], axis=1)
    return transformed(relay, scores) if transform in ("LOGISTIC", "PROBIT") else scores


def second_wins(score: Term, threshold: float) -> Term:
    return (score > threshold).astype("int32").reshape(score.shape[:1])


@converts_terms("ZipMap", domain=ML)
def zip_map(relay: NodeOps, scores: Term) -> Any:
    labels, rows = relay.const(class_labels(relay.node)), rows_of(scores)
    rows = rows.reshape((rows.shape[0], labels.size))
    builder, target = relay.node.builder, DataType.of("ZipMap", (labels.type,))
    prelude.add_types(programs.module_of(builder), (target,))
    return programs.construct(builder, "ZipMap", (labels.value, rows.value), target)
