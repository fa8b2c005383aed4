"""Each op by the definition of its model's opset, where ONNX's suite has only the newest."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import assert_agrees, assert_same, assert_same_everywhere, floats, model, oracle
from relay_programs import op_names

import xrelay
from xrelay.runtime.samples import sample_inputs

PARAMETERS = """<float[4] p = {1, 2, 0.5, 3}, float[4] q = {0.1, 0.2, 3, 4}, float[3] r = {1,-2,3},
    float[2, 3] t = {1, 2, 3, 4, 5, 6}, float[2, 2, 2, 2] w = {1,2,3,4,5,6,7,8,1,2,3,-4,1,0,1,0},
    int64[1] one = {1}, int32 three = {3}, float half = {0.5}>"""


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = BatchNormalization(x, p, q, q, p)"),
        (7, "y = Clip<min = -0.5>(x)"),
        (7, "y = Flatten<axis = 0>(x)"),
        (7, "y = AveragePool<kernel_shape = [2, 2], pads = [1,0,0,1], count_include_pad = 1>(x)"),
        (7, "a = Elu<alpha = 0.3>(x)  b = Selu(a)  y = Softsign(b)"),
        (8, "y = Max(x, r, half)"),
        (9, "y = Slice<starts = [1, -2], ends = [9, 9], axes = [1, 3]>(x)"),
        (9, "y = MeanVarianceNormalization(x)"),
        (9, "y = Shrink<bias = 0.2>(x)"),
        (10, "y = ThresholdedRelu(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = -2>(x)"),
        (11, "y = Hardmax<axis = 2>(x)"),
        (11, "a, y = Split<axis = 1, split = [1, 3]>(x)"),
        (11, "y = Unsqueeze<axes = [-1, 0]>(x)"),
        (11, "y = ReduceSum<axes = [1, -1], keepdims = 0>(x)"),
        (11, "y = ReduceLogSumExp<axes = [0, 2], keepdims = 0>(x)"),
        (11, 'y = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)'),
        (11, 'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)'),
        (11, "y = Clip(x, \"\", half)"),
        (12, "y = Pow(x, three)"),
        (12, "y = Celu<alpha = 2.0>(x)"),
        (12, "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)"),
        (13, "y = ReduceL2<axes = [-1]>(x)"),
        (13, "m = ReduceMean<axes = [1, 2], keepdims = 0>(x) "
             "y = Gemm<transB = 1, alpha = 2.0>(m, t, half)"),
        (14, "a = HardSwish(x)  y = LpNormalization<axis = 1, p = 1>(a)"),
        (17, "y = LayerNormalization(x, r)"),
        (17, "y = LayerNormalization<axis = 2>(x, t, t)"),
        (17, "a, b, y = LayerNormalization<axis = 1>(x, t, r)"),
        (18, "y = ReduceSumSquare<noop_with_empty_axes = 1>(x)"),
        (18, "a, b, y = Split<axis = 0, num_outputs = 3>(x)"),
        (21, "y = GroupNormalization<num_groups = 2>(x, p, q)"),
        (23, "y = RMSNormalization(x, r)"),
    ],
)  # fmt: skip
def test_op_agrees_with_onnxruntime(opset, nodes):
    source = model(f"g (float[n, 4, 2, 3] x) => (float y) {PARAMETERS} {{ {nodes} }}", opset)
    source.graph.output[0].type.tensor_type.ClearField("shape")
    assert_agrees(source, {"x": floats(5, 4, 2, 3)}, {"x": floats(3, 4, 2, 3)})


def run(nodes, x, opset=21):
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    source = model(f"g ({element}{list(x.shape)} x) => (float y) {{ {nodes} }}", opset)
    return xrelay.compile(xrelay.load(source))(x)


@pytest.mark.parametrize(
    ("node", "x", "expected"),
    [
        ("Shrink<lambd = 1.5, bias = 0.5>", np.int8([-128, -2, -1, 1, 2]), [-127, -1, 0, 0, 1]),
        ("Shrink<lambd = 300.0>", np.uint8([0, 200]), [0, 0]),
        ("Shrink<bias = 2.0>", np.int64([2**60 + 3, -5]), [2**60 + 1, -3]),
        ("Shrink<lambd = 0.99999>", np.float16([1, -1, 0.5]), [1, -1, 0]),
        ("ThresholdedRelu<alpha = 0.99999>", np.float16([1, 0.5]), [1, 0]),
        ("Celu<alpha = -1.0>", np.float32([2, -np.log(3)]), [2, -2]),
    ],
)
def test_op_follows_its_text_and_not_its_function_body(node, x, expected):
    assert_same(run(f"y = {node}(x)", x), np.array(expected, x.dtype))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("columns", [[3, 0, 4, 1], [1, 1, 0, 2]])
def test_weights_of_n_grams_follow_the_pool(mode, columns):
    source = model(f"""g (int64[n, 6] x) => (float[n, ?] y) {{ y = TfIdfVectorizer<mode = "{mode}",
        min_gram_length = 1, max_gram_length = 2, max_skip_count = 1, ngram_counts = [0, 2],
        ngram_indexes = {columns}, pool_int64s = [5, 6, 5, 6, 6, 6],
        weights = [2.0, 3.0, 5.0, 7.0]>(x) }}""")
    assert_agrees(source, {"x": [[5, 5, 6, 9, 6, 6], [9, 6, 9, 9, 9, 9]]})


@pytest.mark.parametrize("allowzero", [0, 1])
def test_reshape_entries_that_come_out_as_minus_one_or_zero(allowzero):
    source = model(f"""g (float[n, 6] x, float[a, b] w) => (float[?, ?] y) <int64 two = {{2}}> {{
        sizes = Shape(w)  target = Sub(sizes, two)  y = Reshape<allowzero = {allowzero}>(x, target)
    }}""")
    targets = [(3, 4), (-1, 4), (3, -1)] + [(0, 6), (0, -1), (-1, 0), (0, 0)] * (not allowzero)
    feeds = [{"x": floats(2, 6), "w": floats(a + 2, b + 2)} for a, b in targets]
    module = xrelay.load(source)
    assert_same_everywhere(module, [(feed, oracle(source).run(None, feed)) for feed in feeds])
    for a, b in ((-1, -1), (-2, 6), (-1, 5), (5, 4)):
        with pytest.raises(xrelay.Error, match="reshape at node 'y' needs"):
            xrelay.interpret(module, floats(2, 6), floats(a + 2, b + 2))


def test_reshape_entry_of_minus_one_beside_one_that_is_an_input():
    source = model("""g (float[n, 6] x, float[m] w, int64[1] k) => (float[?, ?] y)
        <int64 two = {2}> { size = Shape(w)  rows = Sub(size, two)
        target = Concat<axis = 0>(rows, k)  y = Reshape(x, target) }""")
    assert_agrees(source, *({"x": floats(2, 6), "w": floats(m), "k": [4]} for m in (1, 5)))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Reshape(s, rows)",
        "t = Tanh(s)  u = Add(t, s)  y = Reshape(u, rows)",
        "t = Softmax<axis = 0>(s)  y = Flatten<axis = 0>(t)",
        "t = Mul(s, x)  y = Reshape(t, rows)",
    ],
)
def test_squeeze_without_axes_where_a_later_node_settles_the_rank(nodes):
    source = model(f"""g (float[n, 1, m, 2] x) => (float[?, ?] y) <int64[2] rows = {{-1, 2}}> {{
        s = Squeeze(x)  {nodes} }}""")
    feeds = [{"x": floats(n, 1, m, 2)} for n, m in ((3, 3), (1, 3), (1, 1), (3, 1))]
    trials = [(feed, oracle(source).run(None, feed)) for feed in feeds]
    assert_same_everywhere(xrelay.load(source), trials)


def test_squeeze_without_axes_is_guarded_where_the_rank_stays_open():
    source = model("g (float[n, 1, m] x) => (float[n, m] y) { s = Squeeze(x)  y = Neg(s) }")
    module = assert_agrees(source, {"x": floats(2, 1, 3)})
    assert op_names(module) == ["guard", "guard", "squeeze", "negative"]
    with pytest.raises(xrelay.Error, match="squeeze at node 's' needs that no dynamic dim is 1"):
        xrelay.interpret(module, floats(1, 1, 3))


def test_softplus_does_not_overflow_or_vanish():
    x = np.float32([-80, 0, 200, np.inf, -np.inf])
    np.testing.assert_allclose(run("y = Softplus(x)", x), np.logaddexp(x, 0), rtol=1e-5)


def test_log_sum_exp_of_large_and_infinite_values():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    found = run("y = ReduceLogSumExp<axes = [1], keepdims = 0>(x)", x, 13)
    assert_same(found, np.logaddexp.reduce(x, 1))


def test_normalisation_of_data_far_from_zero():
    nodes = "s = Constant<value_floats = [1.0]>()  y = LayerNormalization(x, s)"
    assert_same(run(nodes, np.float32([[10000, 10002]])), np.float32([[-1, 1]]))


def test_clip_keeps_large_integers_exact():
    nodes = f'top = Constant<value_int = {2**60 + 1}>()  y = Clip(x, "", top)'
    assert run(nodes, np.array([2**61, 5])).tolist() == [2**60 + 1, 5]


def test_cast_to_text_and_back():
    x = np.float32([1.5, -np.inf, np.nan])
    assert run("y = Cast<to = 8>(x)", x).tolist() == ["1.5", "-INF", "NaN"]
    assert_same(run("s = Cast<to = 8>(x)  y = Cast<to = 1>(s)", x), x)


CASES = Path(__file__).parents[2] / "cases"


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize(
    "path",
    [p for kind in ("import", "simplify", "fold") for p in sorted(CASES.glob(f"{kind}-*.onnxtxt"))],
    ids=lambda path: path.stem,
)
def test_known_fault(path):
    inputs, _ = sample_inputs(xrelay.load(path))
    spread = {
        name: (x * 100 if x.dtype.kind == "f" else np.arange(x.size).reshape(x.shape)).astype(
            x.dtype
        )
        for name, x in inputs.items()
    }
    assert_agrees(onnx.load(path), inputs, spread)


@pytest.mark.parametrize("node", ["Mean(x, x, x)", "Sum(x, x, minus)"])
def test_a_sum_of_many_narrow_floats_overflows_only_if_its_result_does(node):
    source = model(f"g (float16[1] x) => (float16[1] y) {{ minus = Neg(x)  y = {node} }}")
    x = np.full(1, 4e4, np.float16)
    assert_same(xrelay.interpret(xrelay.load(source), x), x)
