"""Linear models and support vector machines."""

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.builder.loops import Step, loop
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats.onnx.converters.classical.scores import (
    best,
    both_classes,
    class_labels,
    matrix,
    numbers,
    pick,
    rows_of,
    second_wins,
    transform_of,
    transformed,
)
from xrelay.formats.onnx.terms import ML, NodeOps, converts_terms


def _linear(relay: NodeOps, data: Term, count: int, offsets: Array) -> Term:
    scores = relay.nn.dense(rows_of(data), matrix(relay.node, "coefficients", count))
    if offsets.size not in (0, 1, count):
        raise Error(f"needs {count} intercepts, not {offsets.size}")
    return scores + offsets if offsets.size else scores


@converts_terms("LinearRegressor", domain=ML)
def linear_regressor(relay: NodeOps, data: Term, *, targets: int = 1) -> Term:
    return transformed(relay, _linear(relay, data, targets, numbers(relay.node, "intercepts")))


@converts_terms("LinearClassifier", domain=ML)
def linear_classifier(relay: NodeOps, data: Term) -> list[Term]:
    labels, intercepts = class_labels(relay.node), numbers(relay.node, "intercepts")
    count = len(intercepts) or len(labels)
    scores = _linear(relay, data, count, intercepts)
    if (count, len(labels)) == (1, 2):
        return [pick(relay, labels, second_wins(scores, 0)), both_classes(relay, scores, True)]
    if count != len(labels):
        raise Error(f"has {len(labels)} labels, but {count} intercepts")
    return [pick(relay, labels, best(relay, scores)), transformed(relay, scores)]


def _kernel(relay: NodeOps, data: Term, count: int) -> Term:
    """Between each sample and each support vector."""
    node, rows = relay.node, rows_of(data)
    vectors, kind = matrix(node, "support_vectors", count), node.attribute("kernel_type")
    gamma, offset, degree = node.attribute("kernel_params") or (0.0, 0.0, 0.0)
    if kind == "RBF":  # in float64, because the terms cancel
        rows, vectors = rows.astype("float64"), vectors.astype(np.float64)
        squares = relay.sum(rows * rows, 1, keepdims=True) + (vectors * vectors).sum(1)
        distances = (squares - 2 * relay.nn.dense(rows, vectors)).astype("float32")
        return relay.exp(distances * -gamma)
    products = relay.nn.dense(rows, vectors)
    if kind == "POLY":
        return (products * gamma + offset) ** degree
    if kind == "SIGMOID":
        return relay.tanh(products * gamma + offset)
    if kind != "LINEAR":
        raise Error(f"the kernel_type {kind} is not supported")
    return products


@converts_terms("SVMRegressor", domain=ML)
def svm_regressor(relay: NodeOps, data: Term, *, n_supports: int = 0, one_class: int = 0) -> Term:
    features = _kernel(relay, data, n_supports) if n_supports else data
    scores = _linear(relay, features, 1, numbers(relay.node, "rho", count=1))
    return relay.where(scores > 0, 1.0, -1.0) if one_class else transformed(relay, scores)


def _margins(relay: NodeOps, data: Term, counts: Array) -> Term:
    """The margin of each pair of classes, which is positive if the first of them wins."""
    node, classes, ends = relay.node, len(counts), np.cumsum(counts).tolist()
    offsets = numbers(node, "rho", count=classes * (classes - 1) // 2)
    kernel = _kernel(relay, data, ends[-1])
    weights = numbers(node, "coefficients", count=(classes - 1) * ends[-1]).reshape(-1, ends[-1])
    shares = [
        relay.nn.dense(relay.part(kernel, 1, begin, end), weights[:, begin:end])
        for begin, end in zip([0, *ends], ends)
    ]
    joined, (first, second) = relay.concatenate(shares, axis=1), np.triu_indices(classes, 1)
    columns = first * (classes - 1) + second - 1, second * (classes - 1) + first
    return relay.take(joined, columns[0], axis=1) + relay.take(joined, columns[1], axis=1) + offsets


def _duels(relay: NodeOps, chances: Term, classes: int) -> Term:
    """From the chance that the first of each pair wins, that of class `i` against class `j`."""
    pairs, places = np.triu_indices(classes, 1), np.zeros((classes, classes), np.int32)
    places[pairs] = np.arange(len(pairs[0]))
    table = relay.take(chances, places + places.T, axis=1)
    below = np.tri(classes, k=-1, dtype=np.float32)
    return table * below.T + (1 - table) * below


def _coupled(relay: NodeOps, duels: Term, classes: int) -> Term:
    """The probabilities that fit the duels best, by the second method of Wu, Lin and Weng.

    Each sample stops where libsvm does, which is far enough from the optimum to show.
    """
    builder, identity = relay.node.builder, np.eye(classes, dtype=np.float32)
    diagonal = relay.sum(duels * duels, 1)
    form = relay.expand_dims(diagonal, 1) * identity - duels * duels.transpose((0, 2, 1))

    def slopes(chances: Term) -> Term:
        applied = relay.sum(form * relay.expand_dims(chances, 1), 2)
        return relay.sum(chances * applied, 1, keepdims=True) - applied

    def sweep(_: SSAValue, carried: list[SSAValue]) -> Step:
        error = relay.max(abs(slopes(relay.term(carried[0]))), 1, keepdims=True)
        goes_on = error >= 0.005 / classes

        def improve(index: SSAValue, carried: list[SSAValue]) -> Step:
            chances = relay.term(carried[0])
            is_own = relay.equal(relay.positions(classes), relay.term(index).astype("int64"))
            change = relay.where(relay.logical_and(is_own, goes_on), slopes(chances) / diagonal, 0)
            return Step([((chances + change) / (1 + relay.sum(change, 1, keepdims=True))).value])

        return Step(loop(builder, improve, carried, classes)[0], (), relay.any(goes_on).value)

    even = relay.full(relay.const(1 / classes, "float32"), diagonal.shape)
    return relay.term(loop(builder, sweep, [even.value], 100, relay.const(True).value)[0][0])


@converts_terms("SVMClassifier", domain=ML)
def svm_classifier(relay: NodeOps, data: Term) -> list[Term]:
    """The duels of all pairs of classes decide the label, whatever the probabilities say."""
    node, labels = relay.node, class_labels(relay.node)
    classes, counts = len(labels), numbers(node, "vectors_per_class", np.int64)
    if not counts.any():
        scores = _linear(relay, data, classes, numbers(node, "rho")[:1])
        return [pick(relay, labels, _best_plane(relay, scores)), transformed(relay, scores)]
    if len(counts) != classes or classes < 2 or counts.min() < 0:
        raise Error("needs two or more classes, and the number of vectors of each")
    margins = _margins(relay, data, counts)
    votes = relay.sum(_duels(relay, (margins > 0).astype("float32"), classes), 2)
    label = pick(relay, labels, best(relay, votes))
    if node.attribute("prob_a"):
        slope, shift = (numbers(node, f"prob_{x}", count=len(node.attribute("rho"))) for x in "ab")
        chances = relay.clip(relay.sigmoid(-(margins * slope + shift)), 1e-7, 1 - 1e-7)
        return [
            label,
            transformed(relay, _coupled(relay, _duels(relay, chances, classes), classes)),
        ]
    if classes == 2:
        return [label, both_classes(relay, margins, transform_of(node) != "NONE")]
    return [label, transformed(relay, margins)]


def _best_plane(relay: NodeOps, scores: Term) -> Term:
    """Of two classes without probabilities, onnxruntime takes the second if any score is high."""
    if scores.shape[1] != 2 or relay.node.attribute("prob_a"):
        return best(relay, scores)
    top = relay.max(scores, 1)
    is_high = top >= 0.5 if numbers(relay.node, "coefficients").min() >= 0 else top > 0
    return relay.where(is_high, 1, best(relay, scores))
