"""The ops of scikit-learn's exports, in graphs built by hand, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_support import assert_same, floats, oracle

import xrelay
from xrelay.tools.main import main

X = floats(12, 3)
HOLES = np.where(floats(12, 3, seed=1) > 0.7, np.float32("nan"), X)
WORDS = np.array([["b", "x"], ["a", "b"]], object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def graph_of(nodes, x, outputs):
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs = [helper.make_tensor_value_info("x", code, ("n", *x.shape[1:]))]
    graph = helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name=y) for y in outputs])
    opsets = [
        helper.make_opsetid(*each) for each in (("", 18), ("ai.onnx.ml", 3), ("com.microsoft", 1))
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def node(op_type, attributes):
    outputs = ["y", "scores"] if op_type.endswith("Classifier") else ["y"]
    domain = "com.microsoft" if op_type == "Tokenizer" else "ai.onnx.ml"
    return helper.make_node(op_type, ["x"], outputs, "it", domain=domain, **attributes)


def numbers(count, scale=1.0):
    return (floats(count, seed=count) * scale).tolist()


def trees(prefix, targets, weights, modes=("LEQ", "LEQ", "LEQ"), **more):
    """A tree of two branches, with ids that are not in order, and a stump."""
    first, second, third = (f"BRANCH_{mode}" for mode in modes)
    per_leaf = len(weights) // 5
    return more | {
        "nodes_treeids": [0, 0, 0, 0, 0, 4, 4, 4],
        "nodes_nodeids": [0, 7, 2, 3, 4, 0, 1, 2],
        "nodes_modes": [first, "LEAF", second, "LEAF", "LEAF", third, "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 2, 0, 0, 1, 0, 0],
        "nodes_values": [float(X[0, 0]), 0, -0.2, 0, 0, float(X[1, 1]), 0, 0],
        "nodes_truenodeids": [7, 0, 3, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0, 2, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 0, 0],
        f"{prefix}_treeids": np.repeat([0, 0, 0, 4, 4], per_leaf).tolist(),
        f"{prefix}_nodeids": np.repeat([7, 3, 4, 1, 2], per_leaf).tolist(),
        f"{prefix}_ids": targets,
        f"{prefix}_weights": weights,
    }


def chains(count):
    """Trees of several depths, in which each branch has a leaf and the next branch."""
    depths = [tree * 3 % 5 for tree in range(count)]
    tree, own = np.array([(t, n) for t, depth in enumerate(depths) for n in range(2 * depth + 1)]).T
    is_branch = (own % 2 == 0) & (own < 2 * np.take(depths, tree))
    columns = {
        "nodes_treeids": tree,
        "nodes_nodeids": own,
        "nodes_modes": np.where(is_branch, "BRANCH_LEQ", "LEAF"),
        "nodes_featureids": (tree + own) % 3,
        "nodes_values": floats(len(own)) - 0.5,
        "nodes_truenodeids": (own + 1) * is_branch,
        "nodes_falsenodeids": (own + 2) * is_branch,
        "target_treeids": tree[~is_branch],
        "target_nodeids": own[~is_branch],
        "target_ids": 0 * own[~is_branch],
        "target_weights": floats(len(own), seed=1)[~is_branch],
    }
    return {name: column.tolist() for name, column in columns.items()} | {"n_targets": 1}


def machine(classes, kernel="RBF", chances=False, **more):
    pairs, counts = classes * (classes - 1) // 2, [2, 1, 3, 2][:classes]
    odds = {"prob_a": [-1.5] * pairs, "prob_b": numbers(pairs, 0.2)} if chances else {}
    return (
        more
        | odds
        | {
            "classlabels_ints": [5, 3, 8, 1][:classes],
            "vectors_per_class": counts,
            "support_vectors": numbers(3 * sum(counts)),
            "coefficients": numbers((classes - 1) * sum(counts)),
            "rho": numbers(pairs, 0.1),
            "kernel_type": kernel,
            "kernel_params": [0.4, 0.5, 3.0],
        }
    )


TWO, THREE = {"classlabels_strings": ["no", "yes"]}, {"classlabels_strings": ["a", "b", "c"]}
CHANCES = [0.1, 0.45, 0.3, 0.05, 0.4]
FOREST = trees("class", [0, 1, 2] * 5, np.abs(numbers(15, 0.15)).tolist(), **THREE)
LINEAR = {"coefficients": numbers(9, 0.05), "intercepts": [0.4, 0.5, 0.45]}
PLANE = {"rho": [0.5], "kernel_params": [0.0] * 3}


def cases():
    for name in TRANSFORMS:
        post = {"post_transform": name}
        yield "LinearClassifier", X, LINEAR | THREE | post
        yield "LinearRegressor", X, LINEAR | {"targets": 3} | post
        yield "TreeEnsembleClassifier", HOLES, FOREST | post
        yield "SVMClassifier", X, machine(3, chances=True) | post
        if name != "PROBIT":  # of which onnxruntime leaves the second column unwritten
            plane = {"coefficients": numbers(3), "intercepts": [0.1]}
            yield "LinearClassifier", X, plane | TWO | post
            yield "SVMClassifier", X, machine(2) | post
            for weights in (CHANCES, numbers(5)):
                yield "TreeEnsembleClassifier", X, trees("class", [0] * 5, weights) | TWO | post
    yield "TreeEnsembleClassifier", X, trees("class", [0] * 5, numbers(5), base_values=[0.3]) | TWO
    yield "TreeEnsembleClassifier", X.astype(np.float64), FOREST | {"base_values": numbers(3)}
    yield "TreeEnsembleRegressor", X, chains(50)
    tests = [("LT", "GT", "GTE"), ("EQ", "LT", "NEQ"), ("GT",) * 3, ("GTE",) * 3]
    for aggregate, modes in zip(("SUM", "AVERAGE", "MIN", "MAX"), tests):
        more = {"aggregate_function": aggregate, "n_targets": 2, "base_values": [1.0, 2.0]}
        yield (
            "TreeEnsembleRegressor",
            HOLES,
            trees("target", [0, 1] * 5, numbers(10), modes) | more,
        )
    for kernel in ("LINEAR", "POLY", "SIGMOID"):
        yield "SVMClassifier", X, machine(4, kernel)
    yield "SVMClassifier", X, machine(2, chances=True)
    yield "SVMClassifier", X, PLANE | {"coefficients": numbers(6)} | TWO
    vectors = {key: machine(2)[key] for key in ("support_vectors", "coefficients", "rho")}
    vectors |= {"n_supports": 3, "kernel_type": "RBF", "kernel_params": [0.4, 0.0, 0.0]}
    yield "SVMRegressor", X, vectors
    yield "SVMRegressor", X, vectors | {"one_class": 1}
    for norm in ("MAX", "L1", "L2"):
        yield "Normalizer", np.vstack([X, 0 * X[:1]]), {"norm": norm}
    yield "Imputer", HOLES, {"imputed_value_floats": numbers(3), "replaced_value_float": np.nan}
    yield "Imputer", np.int64([[1, 2]]), {"imputed_value_int64s": [7], "replaced_value_int64": 2}
    yield "OneHotEncoder", WORDS, {"cats_strings": ["a", "b"]}
    yield "OneHotEncoder", np.float32([[4], [1]]), {"cats_int64s": [1, 4], "zeros": 0}
    yield "CategoryMapper", WORDS, {"cats_strings": ["a", "b"], "cats_int64s": [4, 2]}
    yield "CategoryMapper", np.int64([2, 3]), {"cats_strings": ["a", "b"], "cats_int64s": [4, 2]}
    yield "FeatureVectorizer", X, {"inputdimensions": [4]}
    texts, padding = np.array(["a cat, the dog", "", "né ox"], object), {"pad_value": "#"}
    yield "Tokenizer", texts, padding | {"mark": 0, "mincharnum": 2, "tokenexp": "[a-z]+"}
    yield "Tokenizer", texts, padding | {"mark": 1, "mincharnum": 1, "separators": [" ", ","]}
    yield "Tokenizer", texts, padding | {"mark": 0, "mincharnum": 1, "separators": [""]}


@pytest.mark.parametrize(("op_type", "x", "attributes"), list(cases()))
def test_op(op_type, x, attributes):
    only = node(op_type, attributes)
    source = graph_of([only], x, only.output)
    found = xrelay.interpret(xrelay.load(source), x)
    expected = oracle(source).run(None, {"x": x})
    assert_same(list(found) if len(expected) > 1 else [found], expected)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("LinearRegressor", {"coefficients": numbers(3), "intercepts": [0.5]}),
        ("TreeEnsembleRegressor", trees("target", [0] * 5, CHANCES, n_targets=1)),
        ("SVMRegressor", PLANE | {"coefficients": numbers(3)}),
    ],
)
def test_a_single_target_is_transformed(op_type, attributes):
    """As ONNX defines it. onnxruntime leaves the transform out."""
    plain, logistic = (
        graph_of([node(op_type, attributes | {"post_transform": name})], X, "y")
        for name in ("NONE", "LOGISTIC")
    )
    (scores,) = oracle(plain).run(None, {"x": X})
    assert_same([xrelay.interpret(xrelay.load(logistic), X)], [1 / (1 + np.exp(-scores))])


@pytest.fixture
def classifier():
    zipped = helper.make_node("ZipMap", ["scores"], ["chances"], domain="ai.onnx.ml", **THREE)
    return graph_of([node("TreeEnsembleClassifier", FOREST), zipped], X, ["y", "chances"])


def test_zip_map_gives_a_dict_for_each_row(classifier, tmp_path):
    labels, chances = oracle(classifier).run(None, {"x": HOLES})
    xrelay.save(xrelay.load(classifier), tmp_path / "saved.mlir")
    found = xrelay.compile(xrelay.load(tmp_path / "saved.mlir"))(HOLES)
    assert found[0].tolist() == labels.tolist()
    assert found[1] == [pytest.approx(each) for each in chances]


def test_unknown_category():
    source = graph_of([node("OneHotEncoder", {"cats_strings": ["a", "b"], "zeros": 0})], WORDS, "y")
    with pytest.raises(xrelay.Error, match="node 'it'"):
        xrelay.interpret(xrelay.load(source), WORDS)


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("TreeEnsembleClassifier", FOREST | {"nodes_truenodeids": [0] * 8}, "cycle"),
        ("TreeEnsembleClassifier", FOREST | {"nodes_truenodeids": [9] * 8}, "does not exist"),
        ("TreeEnsembleClassifier", FOREST | {"nodes_featureids": [3] * 8}, "feature's id"),
        ("TreeEnsembleClassifier", FOREST | {"nodes_values": [1.0]}, "must have 8 entries"),
        ("TreeEnsembleRegressor", trees("target", [0] * 5, CHANCES, n_targets=2**40), "too many"),
        ("LinearRegressor", LINEAR | {"targets": 2**40}, "do not make"),
        ("LinearClassifier", LINEAR | THREE | {"post_transform": "CUBE"}, "post_transform CUBE"),
        ("SVMClassifier", machine(2) | {"vectors_per_class": [2**40, 1]}, "do not make"),
    ],
)
def test_bad_attribute(op_type, attributes, message):
    with pytest.raises(xrelay.Error, match=f"{op_type} at node 'it': .*{message}"):
        xrelay.load(graph_of([node(op_type, attributes)], X, "y"))


def test_run_prints_and_writes_a_zip_map(classifier, tmp_path, capsys):
    onnx.save(classifier, model := tmp_path / "forest.onnx")
    np.savez(inputs := tmp_path / "in.npz", x=X)
    main(
        [
            "run",
            str(model),
            "--numpy",
            "--inputs",
            str(inputs),
            "--outputs",
            str(tmp_path / "o.npz"),
        ]
    )
    labels, chances = oracle(classifier).run(None, {"x": X})
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith(f"y: string[12] = {labels[0]}, {labels[1]}, ")
    assert second.startswith(f"chances: 12 maps = {{'a': {chances[0]['a']:.4g}, 'b': ")
    written = np.load(tmp_path / "o.npz")
    assert written["chances.labels"].tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(written["chances"], [list(row.values()) for row in chances], 1e-6)


def test_equal_votes_tie_in_a_large_forest():
    """Each tree is a leaf. The first class wins a tie, wherever its trees stand."""
    voted = np.random.default_rng(0).permutation(np.arange(120) % 3).tolist()
    ids, zeros = list(range(120)), [0] * 120
    forest = {f"nodes_{name}ids": zeros for name in ("node", "feature", "truenode", "falsenode")}
    forest |= {"nodes_treeids": ids, "nodes_modes": ["LEAF"] * 120, "nodes_values": [0.0] * 120}
    forest |= {"class_treeids": ids, "class_nodeids": zeros, "class_ids": voted}
    only = node("TreeEnsembleClassifier", forest | THREE | {"class_weights": [1 / 120] * 120})
    labels, scores = xrelay.compile(xrelay.load(graph_of([only], X, only.output)))(X)
    assert set(labels) == {"a"} and len(set(scores.flat)) == 1


def test_a_locale_with_cases_of_its_own_is_refused():
    def upper(locale):
        options = {"case_change_action": "UPPER", "locale": locale}
        node = helper.make_node("StringNormalizer", ["x"], ["y"], **options)
        return xrelay.interpret(xrelay.load(graph_of([node], words, ["y"])), words).tolist()

    words = np.array(["iki"], object)
    assert upper("de_DE.UTF-8") == ["IKI"]
    with pytest.raises(xrelay.Error, match="locale 'tr_TR' has cases of its own"):
        upper("tr_TR")
