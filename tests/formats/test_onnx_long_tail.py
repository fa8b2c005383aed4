"""The rarer ONNX ops agree with an oracle as real models use them.

ONNX's own cases give every argument at run time, with static dims, in the newest opset. Here the
arguments are initializers, the dims are symbols, and the opsets vary.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import xrelay
from xrelay.dialects.ops.packed_weights import FORMATS
from xrelay.formats.onnx.writer import to_onnx

onnxruntime = pytest.importorskip("onnxruntime")
RNG = np.random.default_rng(0)
ML = "ai.onnx.ml"


class Fed(NamedTuple):
    """A graph input, whose dims are all symbols but for those on the `static` axes."""

    data: np.ndarray
    static: tuple = ()


def floats(*shape, scale=1.0):
    return np.asarray(RNG.standard_normal(shape) * scale, np.float32)


def integers(dtype, low, high, *shape):
    return np.asarray(RNG.integers(low, high, shape), dtype)


def fed(*shape, static=()):
    return Fed(floats(*shape), static)


def f32(value):
    return np.array(value, np.float32)


def words(*rows):
    return np.array(rows, object)


def case(op_type, opset, *inputs, outputs=1, domain="", atol=2e-5, **attributes):
    graph_inputs, initializers, feeds = [], [], {}
    names = ["" if each is None else f"in{index}" for index, each in enumerate(inputs)]
    for name, each in zip(names, inputs):
        if isinstance(each, Fed):
            sizes = enumerate(each.data.shape)
            shape = [size if axis in each.static else f"{name}_{axis}" for axis, size in sizes]
            code = helper.np_dtype_to_tensor_dtype(each.data.dtype)
            graph_inputs.append(helper.make_tensor_value_info(name, code, shape))
            feeds[name] = each.data
        elif each is not None:
            initializers.append(numpy_helper.from_array(np.asarray(each), name))
    results = [f"out{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    infos = list(map(helper.make_empty_tensor_value_info, results))
    graph = helper.make_graph([node], op_type, graph_inputs, infos, initializers)
    opsets = [helper.make_opsetid(*pair) for pair in {"": 18, domain: opset}.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = "-".join(str(value) for value in attributes.values() if isinstance(value, str | int))
    return pytest.param(model, feeds, atol, id=f"{op_type}{opset}-{options}")


# fmt: off
def indexing_cases():
    yield case("Pad", 7, fed(2, 3), pads=[1, 0, 0, 2], value=1.5)
    for mode in ("constant", "edge", "reflect", "wrap"):
        yield case("Pad", 19, fed(2, 5, 4), [2, -1, 1, 2], f32(3), [-1, 1], mode=mode)
    yield case("GatherElements", 11, fed(3, 4), Fed(integers("int32", -4, 4, 2, 6)), axis=-1)
    yield case("GatherND", 11, fed(3, 4, 2), Fed(integers("int64", -3, 3, 5, 2), (1,)))
    yield case("GatherND", 12, fed(3, 4), Fed(integers("int64", 0, 4, 3, 1), (1,)), batch_dims=1)
    yield case("Scatter", 9, fed(3, 2), [[2, 0]], floats(1, 2))
    for reduction in ("add", "mul", "min", "max"):
        yield case("ScatterElements", 18, fed(3, 2), Fed(integers("int64", -3, 3, 5, 2)), fed(5, 2),
                   reduction=reduction)
        yield case("ScatterND", 18, fed(3, 2), [[1], [-2], [0]], fed(3, 2), reduction=reduction)
    yield case("TensorScatter", 24, fed(2, 2, 4, 3), fed(2, 2, 2, 3), [3, 1], mode="circular")
    yield case("OneHot", 11, Fed(integers("int64", -5, 6, 2, 7)), [4], f32([2, 5]), axis=1)
    yield case("TopK", 9, fed(3, 5), k=2, outputs=2)
    for largest in (0, 1):
        yield case("TopK", 11, Fed(integers("int64", 0, 3, 9, 2)), [4], axis=0, largest=largest,
                   outputs=2)
    yield case("TopK", 11, fed(3, 5), [0], outputs=2)
    yield case("Unique", 11, Fed(integers("int64", 0, 2, 2, 9)), axis=-1, sorted=0, outputs=4)
    yield case("Unique", 11, Fed(words("b", "a", "b")), outputs=2)
    yield case("NonZero", 9, Fed(integers("int64", 0, 2, 3, 4)))
    yield case("Compress", 9, fed(3, 4), Fed(np.array([True, False, True])), axis=1)
    yield case("CumSum", 11, fed(3, 4), np.int32(-1), exclusive=1, reverse=1)
    yield case("Trilu", 14, fed(2, 3, 4), -1, upper=0)
    yield case("EyeLike", 9, fed(3, 4), k=-1)
    yield case("ReverseSequence", 10, fed(4, 3, 2), [0, 4, 2])
    yield case("Det", 11, fed(2, 3, 3))
    yield case("Einsum", 12, fed(2, 3, 4), fed(1, 4, 5), equation="...ij, ...jk")
    yield case("Einsum", 12, fed(3, 3), fed(3, 2), equation="ii,iB->B")


def resize_cases():
    image, none = fed(1, 2, 10, 7), f32([])
    for mode in ("nearest", "linear"):
        yield case("Upsample", 7, image, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
        yield case("Upsample", 9, image, f32([1, 1, 3, 2]), mode=mode)
    yield case("Resize", 10, image, f32([1, 1, 0.6, 0.75]), mode="linear")
    yield case("Resize", 10, image, f32([1, 1, 0.6, 0.75]), mode="nearest")
    yield case("Resize", 10, image, f32([1, 1, 1.5, 2.5]), mode="nearest")
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode, transform in itertools.product(("nearest", "linear", "cubic"), transforms):
        options = {"mode": mode, "coordinate_transformation_mode": transform}
        yield case("Resize", 11, image, none, none, [1, 2, 4, 16], **options)
        yield case("Resize", 13, image, None, f32([1, 1, 0.7, 2.5]), **options)
    for rounding in ("floor", "ceil", "round_prefer_ceil"):
        yield case("Resize", 13, image, None, None, [1, 2, 15, 3], nearest_mode=rounding)
    for mode in ("linear", "cubic"):
        yield case("Resize", 18, image, None, None, [4, 3], axes=[2, 3], mode=mode, antialias=1)
    yield case("Resize", 18, image, None, None, [5, 5], axes=[2, 3], mode="linear",
               keep_aspect_ratio_policy="not_smaller")
    yield case("Resize", 13, image, f32([0, 0, 0.2, -0.1, 1, 1, 1.3, 0.7]), None, [1, 2, 5, 4],
               mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
               extrapolation_value=9.0)


def vision_cases():
    image, grid = fed(2, 4, 6, 5), fed(2, 3, 4, 2)
    for mode, padding, align in itertools.product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        yield case("GridSample", 16, image, grid, mode=mode, padding_mode=padding,
                   align_corners=align)
    yield case("AffineGrid", 20, fed(2, 2, 3, static=(1, 2)), [2, 1, 3, 4], align_corners=1)
    yield case("AffineGrid", 20, fed(2, 3, 4, static=(1, 2)), [2, 1, 3, 1, 2])
    regions = f32([[0, 0, 4, 5], [1.2, -2, 3.3, 9], [2, 2, 2.2, 2.1]])
    for mode, ratio in itertools.product(("avg", "max"), (0, 2)):
        yield case("RoiAlign", 16, image, Fed(regions), [1, 0, 1], mode=mode, sampling_ratio=ratio,
                   output_height=2, output_width=3, spatial_scale=0.9)
    yield case("RoiAlign", 16, image, regions, [1, 0, 1],
               coordinate_transformation_mode="output_half_pixel")
    yield case("RoiAlign", 10, image, regions, [1, 0, 1], output_height=2)
    yield case("MaxRoiPool", 7, image, np.hstack([f32([[1], [0], [1]]), regions]),
               pooled_shape=[2, 3])
    yield case("NonMaxSuppression", 10, fed(2, 30, 4), fed(2, 3, 30), [9], f32([0.1]), f32([-0.5]))
    yield case("NonMaxSuppression", 11, Fed(abs(floats(1, 30, 4))), fed(1, 2, 30), [2**62],
               f32(0.2), center_point_box=1)
    weight = floats(4, 3, 3, 2)
    yield case("ConvTranspose", 7, image, weight, floats(6), group=2, strides=[2, 3],
               pads=[1, 0, 2, 1], dilations=[2, 1], output_padding=[1, 2])
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield case("ConvTranspose", 11, image, weight, strides=[2, 2], auto_pad=auto_pad)
    yield case("ConvTranspose", 11, image, weight, strides=[2, 2], output_shape=[12, 9])
    yield case("DeformConv", 19, image, floats(6, 2, 3, 2), fed(2, 24, 3, 4), floats(6),
               fed(2, 12, 3, 4), group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 0])
    yield case("Col2Im", 18, fed(2, 12, 8), [5, 4], [2, 3], pads=[1, 0, 0, 0], dilations=[2, 1])
    yield case("LpPool", 11, image, kernel_shape=[2, 3], p=3, auto_pad="SAME_LOWER")
    yield case("LpPool", 18, image, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1)
    yield case("GlobalLpPool", 7, image, p=1)
    yield case("MaxUnpool", 9, fed(1, 1, 2), [[[1, 2]]], kernel_shape=[2], strides=[2])
    yield case("LRN", 7, image, size=3, alpha=0.5)
    yield case("PRelu", 7, image, floats(4, 1, 1))


def quantized_cases():
    data, scales = Fed(integers("uint8", 0, 256, 2, 4, 5, 6)), f32([0.1, 0.02, 0.3, 0.04])
    zeros, exact = integers("int8", -9, 9, 4), {"atol": 0}
    yield case("QuantizeLinear", 10, Fed(f32([0.5, 1.5, -3, 300, np.inf])), f32(1), **exact)
    yield case("QuantizeLinear", 13, fed(3, 4), scales, zeros, **exact)
    yield case("QuantizeLinear", 21, fed(2, 5), scales.reshape(2, 2), zeros.reshape(2, 2),
               block_size=3, **exact)
    yield case("DequantizeLinear", 10, data, f32([0.1]), np.uint8([7]))
    yield case("DequantizeLinear", 13, data, scales)
    yield case("DynamicQuantizeLinear", 11, fed(9, 30), outputs=3, **exact)
    yield case("DynamicQuantizeLinear", 11, Fed(f32([0, 0])), outputs=3, **exact)
    matrix, kernel = integers("uint8", 0, 256, 6, 4), integers("uint8", 0, 256, 4, 2, 3, 3)
    yield case("MatMulInteger", 10, data, matrix, np.uint8(3), np.uint8([1, 2, 3, 250]), **exact)
    yield case("ConvInteger", 10, data, kernel, np.uint8(9), np.uint8(200), group=2, pads=[1] * 4,
               **exact)
    into, out = (data, f32(0.02), np.uint8(120)), (f32(0.7), np.uint8(100))
    yield case("QLinearMatMul", 10, *into, matrix, scales, np.uint8([128] * 4), *out, **exact)
    yield case("QLinearConv", 10, *into, kernel, scales, np.uint8([128] * 4), *out,
               integers("int32", -900, 900, 4), group=2, pads=[1] * 4, **exact)


def sequence_cases():
    data, lengths = fed(5, 3, 4), Fed(np.int32([5, 0, 2]))
    for op_type, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        weights = floats(2, 2 * gates, 4), floats(2, 2 * gates, 2), floats(2, 4 * gates)
        options = {"hidden_size": 2, "outputs": 3 if op_type == "LSTM" else 2}
        yield case(op_type, 7, data, weights[0][:1], weights[1][:1], direction="reverse", **options)
        options["direction"] = "bidirectional"
        yield case(op_type, 14, data, *weights, lengths, fed(2, 3, 2), clip=0.8, **options)
        if op_type == "GRU":
            yield case(op_type, 7, data, *weights, linear_before_reset=1, **options)
        if op_type == "LSTM":
            yield case(op_type, 7, data, *weights, None, None, fed(2, 3, 2), floats(2, 6),
                       input_forget=1, **options)
            yield case(op_type, 7, data, *weights, **options, activation_alpha=[0.3, 0.1, 0.4],
                       activation_beta=[0.4, 0.6],
                       activations=["HardSigmoid", "LeakyRelu", "Softsign",
                                    "HardSigmoid", "Tanh", "Relu"])
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    yield case("Attention", 23, fed(2, 3, 8), fed(2, 3, 4), fed(2, 3, 6), fed(3, 7),
               fed(2, 2, 4, 2), fed(2, 2, 4, 3), is_causal=1, outputs=3, **heads)
    yield case("Attention", 23, fed(2, 4, 3, 2), fed(2, 1, 5, 2), fed(2, 1, 5, 3), is_causal=1,
               scale=0.3, softcap=1.0)
    yield case("RotaryEmbedding", 23, fed(2, 3, 4, 6, static=(1, 3)), floats(9, 3), floats(9, 3),
               Fed(integers("int64", 0, 9, 2, 4)))
    yield case("DFT", 17, fed(2, 6, 1), 9, onesided=1)
    yield case("DFT", 20, fed(5, 3, 2), 4, 0, inverse=1)
    yield case("STFT", 17, fed(2, 30, 1), 3, floats(8))
    yield case("STFT", 17, fed(1, 30, 1), 4, None, 6, onesided=0)
    yield case("MelWeightMatrix", 17, 20, 128, 16000, f32(20), f32(7600))
    yield case("Dropout", 7, fed(2, 3), ratio=0.3)
    yield case("Dropout", 13, fed(2, 3), f32(0.3), False, outputs=2)
    yield case("SoftmaxCrossEntropyLoss", 13, fed(4, 3), Fed(np.array([0, 2, 1, 2])),
               ignore_index=1)


def classical_cases():
    yield case("StringSplit", 20, Fed(words("a b  c", "", " d")), outputs=2)
    yield case("StringConcat", 20, Fed(words("a", "é")), words("!"))
    yield case("RegexFullMatch", 20, Fed(words("ab1", "é", "")), pattern=r"\w*")
    yield case("TfIdfVectorizer", 9, Fed(integers("int64", 0, 3, 2, 12)), mode="TFIDF",
               min_gram_length=1, max_gram_length=2, max_skip_count=1, ngram_counts=[0, 2],
               ngram_indexes=[0, 1, 2, 3], pool_int64s=[0, 1, 0, 2, 1, 1],
               weights=[1.0, 2.0, 3.0, 0.5])
    yield case("LabelEncoder", 2, Fed(words("b", "x", "a")), domain=ML, keys_strings=["a", "b"],
               values_floats=[1.5, 2.5], default_float=7.0)
    yield case("ArrayFeatureExtractor", 1, fed(4), [[3], [0]], domain=ML)
    yield case("Scaler", 1, fed(3, 2), domain=ML, offset=[1.0, 2.0], scale=[0.5, 3.0])
    yield case("LinearRegressor", 1, fed(3, 2), domain=ML, targets=2, intercepts=[1.0, 2.0],
               coefficients=[1.0, 2.0, 3.0, 4.0])
    yield case("TreeEnsemble", 5, Fed(f32([[0, 1], [2, np.nan], [np.nan, 0], [0.5, -1]])),
               domain=ML, n_targets=2, aggregate_function=0, tree_roots=[0, 2],
               nodes_featureids=[0, 1, 1],
               nodes_modes=numpy_helper.from_array(np.uint8([0, 3, 1])),
               nodes_splits=numpy_helper.from_array(f32([0.5, 0, 1])),
               nodes_truenodeids=[1, 0, 3], nodes_trueleafs=[0, 1, 1],
               nodes_falsenodeids=[2, 1, 4], nodes_falseleafs=[1, 1, 1],
               nodes_missing_value_tracks_true=[1, 0, 0], leaf_targetids=[0, 1, 0, 1, 0],
               leaf_weights=numpy_helper.from_array(f32([1, 2, 4, 8, 16])))
# fmt: on


FAMILIES = (
    indexing_cases,
    resize_cases,
    vision_cases,
    quantized_cases,
    sequence_cases,
    classical_cases,
)


def run_on_oracle(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_agree(results, expected, atol):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=atol)
        else:
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("model, feeds, atol", [each for family in FAMILIES for each in family()])
def test_agrees_with_onnxruntime_and_exports_again(model, feeds, atol):
    expected, module = run_on_oracle(model, feeds), xrelay.load(model)
    results = xrelay.interpret(module, **feeds)
    assert_agree(results if isinstance(results, tuple) else [results], expected, atol)
    assert_agree(run_on_oracle(to_onnx(module), feeds), expected, atol)


@pytest.mark.parametrize("name", FORMATS)
def test_packed_weights(name):
    data = integers("uint8", 0, 256, 4 * sum(FORMATS[name].fields))
    shape = [2, 2 * FORMATS[name].elements]
    model, feeds, _ = case("DequantizePacked", 29, Fed(data), format=name, shape=shape).values
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    assert_agree([xrelay.interpret(xrelay.load(model), data)], expected, 0)


def draw(op_type, *inputs, **attributes):
    model, feeds, _ = case(op_type, 22, *inputs, **attributes).values
    module = xrelay.load(model)
    return lambda: xrelay.interpret(module, **feeds)


def test_a_seed_repeats_and_numpy_seeds_the_rest():
    seeded, free = draw("RandomNormal", shape=[9], seed=0.5), draw("RandomNormal", shape=[9])
    assert np.array_equal(seeded(), seeded())
    np.random.seed(1)
    first, second = free(), free()
    np.random.seed(1)
    assert np.array_equal(free(), first) and not np.array_equal(first, second)


def test_an_attention_mask_of_one_key_broadcasts_in_opset_23():
    operands = fed(1, 2, 3, 4), fed(1, 2, 5, 4), fed(1, 2, 5, 4)
    plain, feeds, atol = case("Attention", 23, *operands).values
    masked = case("Attention", 23, *operands, np.ones((3, 1), bool)).values[0]
    assert_agree(
        [xrelay.interpret(xrelay.load(masked), **feeds)], run_on_oracle(plain, feeds), atol
    )


def test_distributions():
    many = {"seed": 1.0}
    normal = draw("RandomNormalLike", fed(20_000), mean=3.0, scale=2.0, **many)()
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.05)
    uniform = draw(
        "RandomUniformLike", Fed(np.zeros(20_000, np.float16)), low=1.0, high=2.0, **many
    )()
    assert (uniform.min(), uniform.max()) == (1, np.float16(1.999))
    hits = draw("Bernoulli", Fed(np.full(20_000, 0.1, np.float32)), **many)()
    assert hits.mean() == pytest.approx(0.1, abs=0.01)
    logits = Fed(f32([[0, -np.inf, np.log(3), -np.inf]]))
    classes = draw("Multinomial", logits, sample_size=20_000, **many)()
    assert np.bincount(classes[0]) / 20_000 == pytest.approx([0.25, 0, 0.75], abs=0.01)
