"""Ensembles of decision trees. All samples go down all trees together, a level at a time."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from xrelay.dialects.decomposition import Term
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats.onnx.converters.classical.scores import (
    best,
    both_classes,
    class_labels,
    numbers,
    pick,
    rows_of,
    second_wins,
    transformed,
)
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.terms import ML, NodeOps, converts_terms

_MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")] + ["LEAF"]
_COMPARISONS = "less_equal", "less", "greater_equal", "greater", "equal", "not_equal"
_MEMBER, _LEAF = 6, 7
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"
_DEEPEST = 4096
_TREES_TOGETHER = 16
"""Trees drop out in groups of a vector's length."""
_MOST_VOTES = 1 << 27
"""A table of votes may always have this many entries, however few of them the file gives."""


class _Forest(NamedTuple):
    """Tables over the nodes of all trees."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    takes_missing: Array
    children: Array
    """For a failed test, then for a passed one. A leaf leads to itself."""
    members: Array | None = None

    def levels(self) -> list[Array]:
        """The branches at each depth."""
        levels, level, is_branch = [], np.unique(self.roots), self.modes != _LEAF
        while (level := level[is_branch[level]]).size:
            if len(levels) >= min(is_branch.sum(), _DEEPEST):
                raise Error(f"a tree has a cycle, or is more than {_DEEPEST} deep")
            levels.append(level)
            level = np.unique(self.children[level])
        return levels

    def depths(self, levels: Sequence[Array]) -> Array:
        """Of each tree."""
        below = np.zeros(len(self.modes), int)
        for level in reversed(levels):
            below[level] = 1 + below[self.children[level]].max(1)
        return below[self.roots]


class _Votes(NamedTuple):
    """Each adds its weight to a target if its leaf is reached."""

    leaves: Array
    targets: Array
    weights: Array


def _require_below(indices: Array, count: Any, what: str) -> None:
    if indices.size and (indices.min() < 0 or (isinstance(count, int) and indices.max() >= count)):
        raise Error(f"{what} is out of range")


def _passes(relay: NodeOps, forest: _Forest, level: Array, at: Term, x: Term) -> Term:
    """Whether the nodes `at` take their true branch for the feature values `x`."""
    modes, split, ways = np.unique(forest.modes[level]).tolist(), pick(relay, forest.splits, at), []
    for mode in modes:
        if mode == _MEMBER and forest.members is not None:
            hits = relay.equal(relay.expand_dims(x, -1), pick(relay, forest.members, at))
            holds = relay.any(hits, -1)
        else:
            holds = getattr(relay, _COMPARISONS[mode])(x, split)
        if len(modes) > 1:
            holds = relay.logical_and(holds, relay.equal(pick(relay, forest.modes, at), mode))
        ways.append(holds)
    if forest.takes_missing[level].any():
        ways.append(relay.logical_and(relay.isnan(x), pick(relay, forest.takes_missing, at)))
    return reduce(relay.logical_or, ways)


def _reached(relay: NodeOps, forest: _Forest, rows: Term) -> Term:
    """The leaf of each sample in each tree. The deepest trees come first, and go on alone."""
    _require_below(np.append(forest.children, forest.roots), len(forest.modes), "a node's id")
    _require_below(forest.features, rows.shape[1], "a feature's id")
    children, levels = forest.children.astype(np.int32).ravel(), forest.levels()
    depths, finished = forest.depths(levels), list[Term]()
    roots = forest.roots[np.argsort(-depths, kind="stable")].astype(np.int32)
    at = relay.broadcast_to(roots, (rows.shape[0], width := len(roots)))
    for depth, level in enumerate(levels):
        if (needed := -(-int((depths > depth).sum()) // _TREES_TOGETHER) * _TREES_TOGETHER) < width:
            finished.append(relay.part(at, 1, needed, width))
            at, width = relay.part(at, 1, 0, needed), needed
        x = relay.gather(rows, 1, pick(relay, forest.features, at))
        at = pick(relay, children, 2 * at + _passes(relay, forest, level, at, x).astype("int32"))
    return relay.concatenate([at, *finished], axis=1) if finished else at


def _scores(
    relay: NodeOps, forest: _Forest, votes: _Votes, rows: Term, count: int, aggregate: str
) -> Term:
    if aggregate not in _AGGREGATES:
        raise Error(f"the aggregate_function {aggregate} is not supported")
    if not forest.roots.size or count < 1:
        raise Error("needs at least one tree and one target")
    _require_below(votes.targets, count, "a target's id")
    voters, places = np.unique(votes.leaves, return_inverse=True)
    if (len(voters) + 1) * count > max(_MOST_VOTES, 64 * len(places)):
        raise Error(f"{len(voters)} leaves with {count} targets are too many")
    extremes = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}
    combine, neutral = extremes.get(aggregate, (np.add, 0))
    table = np.full((len(voters) + 1, count), neutral, votes.weights.dtype)
    combine.at(table, (places + 1, votes.targets), votes.weights)
    row_of_node = np.zeros(len(forest.modes), np.int32)
    row_of_node[voters] = np.arange(1, len(voters) + 1)
    given = pick(relay, table, pick(relay, row_of_node, _reached(relay, forest, rows)))
    # In float64, equal votes give equal sums in any order, so a tie between classes stays one.
    reduction = getattr(relay, "mean" if aggregate == "AVERAGE" else aggregate.lower())
    scores = reduction(given.astype("float64"), 1).astype(given.dtype)
    return relay.where(relay.equal(scores, neutral), 0, scores) if neutral else scores


def _member_table(modes: Array, listed: Array) -> Array:
    """A row of values for each node, padded with NaN, which also ends each set in the list."""
    sets: Sequence[Array] = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    table = np.full((len(modes), max(map(len, sets))), np.nan, listed.dtype)
    for row, values in zip(np.flatnonzero(modes == _MEMBER), sets):
        table[row, : len(values)] = values
    return table


def _takes_missing(node: Node, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return numbers(node, name, bool, count) if node.attribute(name) else np.zeros(count, bool)


@converts_terms("TreeEnsemble", domain=ML)
def tree_ensemble(
    relay: NodeOps, data: Term, *, n_targets: int = 1, aggregate_function: int = 1
) -> Term:
    """The file lists branches and leaves apart. In the tables, the leaves come last."""
    node = relay.node
    modes, weights = numbers(node, "nodes_modes", np.int32), node.attribute("leaf_weights").ravel()
    _require_below(modes, _LEAF, "a node's mode")
    leaves = np.arange(len(modes), len(modes) + len(weights))

    def column(name: str, dtype: Any = np.int64) -> Array:
        return numbers(node, f"nodes_{name}", dtype, len(modes))

    sides = [column(f"{x}nodeids") + len(modes) * column(f"{x}leafs") for x in ("false", "true")]
    tables = column("featureids"), column("splits", weights.dtype), _takes_missing(node, len(modes))
    features, splits, takes_missing = (np.pad(each, (0, len(leaves))) for each in tables)
    modes = np.pad(modes, (0, len(leaves)), constant_values=_LEAF)
    children = np.stack([np.append(each, leaves) for each in sides], 1)
    members = _member_table(modes, numbers(node, "membership_values", weights.dtype))
    roots = numbers(node, "tree_roots", np.int64)
    forest = _Forest(roots, modes, features, splits, takes_missing, children, members)
    votes = _Votes(leaves, numbers(node, "leaf_targetids", np.int64, len(leaves)), weights)
    aggregate = dict(enumerate(_AGGREGATES)).get(aggregate_function, str(aggregate_function))
    rows = rows_of(data, data.dtype)
    return transformed(relay, _scores(relay, forest, votes, rows, n_targets, aggregate))


def _read_named_nodes(node: Node, prefix: str, dtype: str) -> tuple[_Forest, _Votes]:
    """The older ops name a node by two ids, its tree's and its own. A tree begins with its root."""
    names = node.attribute("nodes_modes", ())
    if unknown := set(names).difference(_MODES[:_MEMBER], ["LEAF"]):
        raise Error(f"the mode {min(unknown)} is not supported")
    modes = np.fromiter(map({name: i for i, name in enumerate(_MODES)}.get, names), np.int32)
    is_leaf, count = modes == _LEAF, len(modes)

    def column(name: str) -> Array:
        return numbers(node, f"nodes_{name}", np.int64, count)

    trees, own = column("treeids"), column("nodeids")
    _require_below(np.append(trees, own), 2**31, "a node's id")
    order = np.argsort(keys := trees << 32 | own)

    def find(tree: Array, ids: Array) -> Array:
        wanted = tree << 32 | ids
        found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=count - 1)]
        if (keys[found] != wanted).any():
            raise Error("a branch or a weight names a node that does not exist")
        return found

    sides = [find(trees, np.where(is_leaf, own, column(f"{x}nodeids"))) for x in ("false", "true")]
    forest = _Forest(
        np.unique(trees, return_index=True)[1],
        modes,
        np.where(is_leaf, 0, column("featureids")),
        numbers(node, "nodes_values", dtype, count),
        _takes_missing(node, count),
        np.stack(sides, 1),
    )
    weights = numbers(node, f"{prefix}_weights", dtype)
    tree, leaf, target = (
        numbers(node, f"{prefix}_{name}", np.int64, len(weights))
        for name in ("treeids", "nodeids", "ids")
    )
    return forest, _Votes(find(tree, leaf), target, weights)


def _working_dtype(data: Term) -> str:
    return "float64" if data.dtype == "float64" else "float32"


@converts_terms("TreeEnsembleRegressor", domain=ML)
def tree_regressor(
    relay: NodeOps, data: Term, *, n_targets: int = 1, aggregate_function: str = "SUM"
) -> Term:
    node, dtype = relay.node, _working_dtype(data)
    forest, votes = _read_named_nodes(node, "target", dtype)
    scores = _scores(relay, forest, votes, rows_of(data, dtype), n_targets, aggregate_function)
    if numbers(node, "base_values").size:
        scores = scores + numbers(node, "base_values", dtype, n_targets)
    return transformed(relay, scores.astype("float32"))


@converts_terms("TreeEnsembleClassifier", domain=ML)
def tree_classifier(relay: NodeOps, data: Term) -> list[Term]:
    """Where two classes have votes for only one, those are the second's: probabilities if none is
    negative, and else margins."""
    node, dtype, labels = relay.node, _working_dtype(data), class_labels(relay.node)
    (forest, votes), rows = _read_named_nodes(node, "class", dtype), rows_of(data, dtype)
    base = numbers(node, "base_values", dtype)
    if len(labels) == 2 and len(np.unique(votes.targets)) == 1:
        score = _scores(relay, forest, votes._replace(targets=0 * votes.targets), rows, 1, "SUM")
        score = (score + base[0] if base.size else score).astype("float32")
        is_chance = bool(votes.weights.min() >= 0)
        winner = second_wins(score, 0.5 if is_chance else 0)
        return [pick(relay, labels, winner), both_classes(relay, score, is_chance)]
    scores = _scores(relay, forest, votes, rows, len(labels), "SUM")
    if base.size:
        scores = scores + numbers(node, "base_values", dtype, len(labels))
    return [pick(relay, labels, best(relay, scores)), transformed(relay, scores.astype("float32"))]
