"""Scaling, imputing and encoding of features."""

from typing import Any

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dtypes import FLOAT, Array, dtype_name
from xrelay.dialects.errors import Error
from xrelay.formats.onnx.converters.classical.scores import pick
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.terms import ML, NodeOps, converts_terms, require_rank

_DTYPES = {"int64": np.int64, "float": np.float32, "string": object}


@converts_terms("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(relay: NodeOps, data: Term, indices: Term) -> Term:
    data = relay.expand_dims(data, 0) if data.rank == 1 else data
    return relay.take(data, indices.reshape((indices.size,)), axis=-1, mode="raise")


@converts_terms("Binarizer", domain=ML)
def binarizer(relay: NodeOps, data: Term, *, threshold: float = 0.0) -> Term:
    x = data if data.dtype in FLOAT else data.astype("float64")
    return (x > threshold).astype(data.dtype)


@converts_terms("Scaler", domain=ML)
def scaler(relay: NodeOps, data: Term, *, offset: Any = 0, scale: Any = 1) -> Term:
    dtype = "float64" if data.dtype == "float64" else "float32"
    centered = data.astype(dtype) - relay.const(offset, dtype)
    return (centered * relay.const(scale, dtype)).astype("float32")


@converts_terms("Normalizer", domain=ML)
def normalizer(relay: NodeOps, data: Term, *, norm: str = "MAX") -> Term:
    """A row whose norm is 0 stays as it is."""
    require_rank(data, "the input", 1, 2)
    x = data.astype("float32")
    if norm == "MAX":
        size = relay.max(x, -1, keepdims=True)
    elif norm == "L1":
        size = relay.sum(abs(x), -1, keepdims=True)
    elif norm == "L2":
        size = relay.sqrt(relay.sum(x * x, -1, keepdims=True))
    else:
        raise Error(f"the norm {norm} is not supported")
    return x / relay.where(relay.equal(size, 0), 1, size)


def _matches(relay: NodeOps, data: Term, keys: Array) -> Term:
    """A NaN key matches any NaN."""
    same = relay.equal(data, relay.const(keys))
    if data.dtype in FLOAT and np.isnan(keys).any():
        return relay.logical_or(same, relay.logical_and(relay.isnan(data), np.isnan(keys)))
    return same


@converts_terms("Imputer", domain=ML)
def imputer(relay: NodeOps, data: Term) -> Term:
    node, kind = relay.node, "float" if data.dtype in FLOAT else "int64"
    if not (values := node.attribute(f"imputed_value_{kind}s")):
        raise Error(f"needs 'imputed_value_{kind}s' for an input of {data.dtype}")
    is_missing = _matches(
        relay, data, np.array(node.attribute(f"replaced_value_{kind}"), data.dtype)
    )
    return relay.where(is_missing, relay.const(values, data.dtype), data).reshape(data.shape)


@converts_terms("OneHotEncoder", domain=ML)
def one_hot_encoder(
    relay: NodeOps, data: Term, *, cats_int64s: Any = (), cats_strings: Any = (), zeros: int = 1
) -> Term:
    """Without `zeros`, an unknown category is an index that is out of range."""
    is_text = data.dtype == "string"
    keys = np.array(cats_strings, object) if is_text else np.array(cats_int64s, np.int64)
    if not keys.size:
        raise Error(f"has no categories for an input of {data.dtype}")
    found = _last_match(relay, data if is_text else data.astype("int64"), keys)
    if not zeros:
        places = relay.where(found > 0, found - 1, len(keys))
        found = relay.take(
            np.arange(1, len(keys) + 1, dtype=np.int32), places, axis=0, mode="raise"
        )
    hot = relay.equal(relay.expand_dims(found, -1), np.arange(1, len(keys) + 1, dtype=np.int32))
    return hot.astype("float32")


@converts_terms("FeatureVectorizer", domain=ML)
def feature_vectorizer(relay: NodeOps, *inputs: Term, inputdimensions: Any = ()) -> Term:
    """Each input is cut to its width, or filled up with zeros."""
    if len(inputdimensions) != len(inputs):
        raise Error("needs one of 'inputdimensions' for each input")
    parts = []
    for data, width in zip(inputs, inputdimensions):
        shape = (data.shape[0], dims.product(data.shape[1:])) if data.rank > 1 else (1, data.size)
        rows = relay.part(data.astype("float32").reshape(shape), 1, 0, width)
        missing = width - rows.shape[1]
        parts.append(rows if missing == 0 else relay.nn.pad(rows, ((0, 0), (0, missing)), 0))
    return relay.concatenate(parts, axis=1)


def _last_match(relay: NodeOps, data: Term, keys: Array) -> Term:
    """The number of the last key that matches, from 1, or else 0."""
    same = _matches(relay, relay.expand_dims(data, -1), keys)
    return relay.max(relay.where(same, np.arange(1, len(keys) + 1, dtype=np.int32), 0), -1)


def _mapped(relay: NodeOps, data: Term, keys: Array, values: Array, default: Any) -> Term:
    if keys.ndim != 1 or keys.shape != values.shape:
        raise Error("needs one value for each key")
    table = np.concatenate([np.array(default, values.dtype).reshape(1), values])
    return pick(relay, table, _last_match(relay, data, keys))


def _both_ways(relay: NodeOps, data: Term, strings: Any, integers: Any) -> Term:
    node, pair = relay.node, (np.array(strings, object), np.array(integers, np.int64))
    if data.dtype == "string":
        return _mapped(relay, data, *pair, node.attribute("default_int64"))
    return _mapped(relay, data, pair[1], pair[0], node.attribute("default_string"))


@converts_terms("CategoryMapper", domain=ML)
def category_mapper(
    relay: NodeOps, data: Term, *, cats_strings: Any = (), cats_int64s: Any = ()
) -> Term:
    return _both_ways(relay, data, cats_strings, cats_int64s)


def _table(node: Node, prefix: str) -> tuple[Array, Any]:
    """The keys or the values of a LabelEncoder, and the default of that type."""
    for name, dtype in _DTYPES.items():
        if (entries := node.attribute(f"{prefix}_{name}s")) is not None:
            array = np.array(entries, dtype)
            return array, node.attribute("default_tensor", node.attribute(f"default_{name}"))
    if (array := node.attribute(f"{prefix}_tensor")) is None:
        raise Error(f"the {prefix} are missing")
    dtype = dtype_name(array.dtype)
    name = "string" if dtype == "string" else "float" if dtype in FLOAT else "int64"
    return array, node.attribute("default_tensor", node.attribute(f"default_{name}"))


@converts_terms("LabelEncoder", domain=ML)
def label_encoder(relay: NodeOps, data: Term, *, classes_strings: Any = ()) -> Term:
    if classes_strings:
        return _both_ways(relay, data, classes_strings, range(len(classes_strings)))
    return _mapped(relay, data, _table(relay.node, "keys")[0], *_table(relay.node, "values"))
