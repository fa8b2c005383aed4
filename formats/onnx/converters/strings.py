"""Strings, and counts of n-grams."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ops import strings
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin
from xrelay.formats.onnx.terms import MICROSOFT, NodeOps, converts_terms, plus

_OWN_CASES = re.compile(r"(tr|az|turkish)(?![a-z])", re.IGNORECASE)
"""The languages in which the capital of i is not I."""

twin("StringSplit", strings.StringSplit, delimiter="delimiter", maxsplit="maxsplit")


@converts("StringNormalizer")
def normalizer(node: Node) -> SSAValue:
    locale, case = node.attribute("locale", ""), node.attribute("case_change_action").lower()
    ignores_case = node.attribute("stopwords", ()) and not node.attribute("is_case_sensitive")
    if _OWN_CASES.match(locale) and (case != "none" or ignores_case):
        raise Error(f"the locale '{locale}' has cases of its own, which are not supported")
    return node.emit(
        strings.StringNormalize,
        node[0],
        stopwords=node.attribute("stopwords", ()),
        case=case,
        is_case_sensitive=node.attribute("is_case_sensitive"),
    )


@converts_terms("Tokenizer", domain=MICROSOFT)
def tokenizer(
    relay: NodeOps,
    data: Term,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    tokenexp: str = "",
    separators: Sequence[str] = (),
) -> Term:
    if bool(tokenexp) == bool(separators):
        raise Error("needs either 'tokenexp' or 'separators'")
    pattern = tokenexp or "|".join(separators)
    options = {"shortest": mincharnum, "mark": mark, "padding": pad_value}
    return relay.string.tokenize(data, pattern=pattern, between=not tokenexp, **options)


def _occurrences(relay: NodeOps, data: Term, grams: Array, step: int) -> Term:
    """How often each row of `grams` is in each row of the data, with `step` between its items."""
    width = grams.shape[1]
    starts = relay.positions(dims.maximum(data.shape[-1] - (width - 1) * step, 0)).along(0, 3)
    windows = relay.take(data, starts + np.arange(width) * step, axis=-1, mode="raise")
    same = relay.all(relay.equal(windows, relay.const(grams, data.dtype)), -1)
    return relay.sum(same.astype("float32"), -2)


@converts_terms("TfIdfVectorizer")
def tf_idf(relay: NodeOps, data: Term, *, mode: str, max_skip_count: int) -> Term:
    attribute = relay.node.attribute
    pool = np.array(attribute("pool_strings" if data.dtype == "string" else "pool_int64s", ()), "O")
    columns = np.array(attribute("ngram_indexes"), np.int64)
    if data.rank not in (1, 2) or mode not in ("TF", "IDF", "TFIDF"):
        raise Error("needs an input of rank 1 or 2, and the mode TF, IDF or TFIDF")
    shape = (*data.shape[:-1], int(columns.max(initial=-1)) + 1)
    weights = np.array(attribute("weights") or [1] * len(columns), np.float32)
    if len(weights) != len(columns):
        raise Error("needs one weight for each n-gram of the pool")
    counts, done = relay.full(relay.const(0, "float32"), shape), 0
    for width, (start, end) in enumerate(pairwise((*attribute("ngram_counts"), len(pool))), 1):
        grams = pool[start:end].reshape(-1, width)
        own, done = slice(done, done + len(grams)), done + len(grams)
        if attribute("min_gram_length") <= width <= attribute("max_gram_length"):
            steps = range(1, max_skip_count + 2 if width > 1 else 2)
            found = plus(*(_occurrences(relay, data, grams, step) for step in steps))
            found = found * weights[own] if mode == "TFIDF" else found
            places = relay.broadcast_to(columns[own], found.shape)
            counts = relay.scatter_elements(counts, places, found, axis=-1, reduction="add")
    if mode != "IDF":
        return counts
    of_columns = np.zeros(shape[-1], np.float32)
    of_columns[columns] = weights
    return relay.minimum(counts, 1) * of_columns
