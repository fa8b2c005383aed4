"""Quantised models become one int8 region, and compute what they did."""

import random

import numpy as np
import onnx
import pytest
from onnx_support import floats, model, oracle
from onnxruntime import quantization

import xrelay
from xrelay import relay
from xrelay.analysis.outlined import regions_of
from xrelay.analysis.quantized import quantization_of, quantized_units
from xrelay.dialects.ir.verify import verify

OPS = (
    *("nn.conv2d", "nn.dense", "nn.bias_add", "nn.relu", "clip", "add", "multiply", "qnn.lookup"),
    *("nn.max_pool2d", "nn.avg_pool2d", "nn.pad", "image.resize", "concatenate", "strided_slice"),
    "reshape",
)
NPU = xrelay.Target("npu", OPS, quantized="int8", layout="NHWC")
NETWORK = """
g (float[1, 3, 8, 8] x) => (float[1, 5] y)
<int64[2] image = {2, 3}, int64[2] flat = {1, 8}, float[4] twice = {1, 1, 2, 2}> {
    a = Conv<pads = [1, 1, 1, 1]>(x, w0, b0)
    b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv(c, w1, b1)
    e = HardSwish(d)
    f = ReduceMean(e, image)
    h = Conv(f, w2)
    i = Sigmoid(h)
    j = Mul(e, i)
    k = Add(j, c)
    l = Concat<axis = 1>(k, c)
    m = Resize<mode = "nearest">(l, , twice)
    n = GlobalAveragePool(m)
    o = Reshape(n, flat)
    y = Gemm<transB = 1>(o, w3, b3)
}"""
WEIGHTS = {"w0": (4, 3, 3, 3), "w1": (4, 4, 1, 1), "w2": (4, 4, 1, 1), "w3": (5, 8)}
WEIGHTS |= {"b0": (4,), "b1": (4,), "b3": (5,)}
VECTOR = relay.tensor((4,))
SAMPLES = floats(4, 1, 3, 8, 8)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter(SAMPLES)

    def get_next(self):
        return next(({"x": x} for x in self.left), None)


def quantized_network(folder, form, dtype, per_channel):
    source = model(NETWORK)
    for seed, (name, shape) in enumerate(WEIGHTS.items()):
        source.graph.initializer.append(
            onnx.numpy_helper.from_array(floats(*shape, seed=seed) / 3, name)
        )
    onnx.save(source, folder / "float.onnx")
    quantization.quantize_static(
        *(folder / "float.onnx", folder / "int8.onnx", Samples()),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[dtype],
        per_channel=per_channel,
    )
    return xrelay.load(folder / "int8.onnx")


def scales_of_products(region):
    units = quantized_units(region.body.ops)
    products = [unit for unit in units if unit.bias is not None]
    return [quantization_of(x).scale.tolist() for u in products for x in (*u.operands, u.result)]


@pytest.mark.parametrize(
    ("form", "dtype", "per_channel"),
    [
        ("QDQ", "QInt8", True),
        ("QDQ", "QUInt8", False),
        ("QOperator", "QUInt8", True),
        ("QOperator", "QInt8", False),
    ],
)
def test_each_form_is_one_int8_region(tmp_path, form, dtype, per_channel):
    module = quantized_network(tmp_path, form, dtype, per_channel)
    expected = [xrelay.interpret(module, x) for x in SAMPLES]
    compiled = xrelay.compile(module, [NPU])
    xrelay.partition(module, NPU)
    scales = []
    for partitioned in (module, compiled.module):
        ((_, region),) = regions_of(partitioned)
        signature = region.function_type
        assert [each.dtype for each in (*signature.inputs, *signature.outputs)] == ["int8"] * 2
        assert sum(op.name == "relay.nn.conv2d" for op in region.walk()) >= 3
        scales.append(scales_of_products(region))
    assert scales[0] == scales[1]
    for x, y in zip(SAMPLES, expected):
        np.testing.assert_allclose(xrelay.interpret(module, x), y, atol=1e-6)
        np.testing.assert_allclose(compiled(x), y, atol=1e-6)


def pair(x, scale, zero_point=0, dtype="int8"):
    parameters = np.float32(scale), np.asarray(zero_point, dtype)
    return relay.qnn.dequantize(relay.qnn.quantize(x, *parameters, out_dtype=dtype), *parameters)


STEPS = (
    lambda x, y: relay.sigmoid(x) * x,
    lambda x, y: x * 0.3 + 1,
    lambda x, y: x + y,
    lambda x, y: relay.nn.relu(x),
    lambda x, y: relay.clip(x, a_min=-0.5, a_max=1.03),
    lambda x, y: relay.transpose(x, axes=(0, 1, 3, 2)),
    lambda x, y: relay.nn.max_pool2d(x, pool_size=(3, 3), padding=(1, 1)),
    lambda x, y: relay.nn.pad(x, pad_width=((0, 0), (0, 0), (1, -1), (0, 0))),
    lambda x, y: relay.nn.pad(x, ((0, 0), (0, 0), (0, 0), (-1, 1)), np.float32(0.33)),
    lambda x, y: relay.strided_slice(relay.concatenate([x, y], axis=1), (0, 1), (1, 3)),
)


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_keep_every_bit(seed):
    rng, data = random.Random(seed), floats(1, 2, 4, 4, seed=seed)

    def any_pair(x):
        dtype, shift = rng.choice((("int8", 0), ("uint8", 128)))
        return pair(x, rng.choice((0.02, 0.05)), rng.choice((-128, 0, 9)) + shift, dtype)

    def chain(x):
        values = [any_pair(x)]
        for _ in range(8):
            value = rng.choice(STEPS)(values[-1], rng.choice(values))
            values.append(any_pair(value) if rng.random() < 0.5 else value)
        return any_pair(values[-1]), rng.choice(values)

    for _ in range(3):
        module = relay.trace(chain, x=relay.tensor(data.shape))
        expected = xrelay.interpret(module, data)
        ops = [name for name in OPS if rng.random() < 0.8]
        xrelay.partition(module, xrelay.Target("npu", ops, quantized="int8"))
        verify(module)
        np.testing.assert_array_equal(xrelay.interpret(module, data), expected)
        for _, region in regions_of(module):
            edges = (*region.function_type.inputs, *region.function_type.outputs)
            assert {each.dtype for each in edges} == {"int8"}


@pytest.mark.parametrize("quantized", [None, "int8"])
def test_compile_keeps_a_pattern_whose_dequantize_is_shared(quantized):
    def shared(x, y):
        a, b = pair(x, 0.1), pair(y, 0.2)
        return pair(a + b, 0.3), pair(a - b, 0.4)

    read = "qnn.dequantize(_, _, _)"
    patterns = {"sum": f"qnn.quantize(add({read}, {read}), _, _)"}
    module = relay.trace(shared, x=VECTOR, y=VECTOR)
    report = xrelay.compile(
        module, [xrelay.Target("npu", [], patterns, quantized=quantized)]
    ).report
    assert [region.composites for region in report.regions] == [{"npu.sum": 1}]


def test_a_pattern_of_floats_is_taken_only_inside_a_unit():
    def sums(x, y):
        return pair(relay.nn.relu(pair(x, 0.1) + pair(y, 0.2)), 0.3), relay.nn.relu(x + y)

    module = relay.trace(sums, x=VECTOR, y=VECTOR)
    npu = xrelay.Target("npu", [], {"sum": "nn.relu(add(_, _))"}, quantized="int8")
    report = xrelay.partition(module, [npu, xrelay.Target("cpu", ["add", "nn.relu"])])
    found = {region.target: region for region in report.regions}
    assert found["npu"].composites == {"npu.sum": 1}
    assert found["cpu"].ops == {"add": 1, "nn.relu": 1}


def test_a_quantized_bias_is_exported_inside_its_convolution(tmp_path):
    module = quantized_network(tmp_path, "QDQ", "QInt8", True)
    xrelay.save(module, tmp_path / "again.onnx")
    nodes = onnx.load(tmp_path / "again.onnx").graph.node
    assert [len(node.input) for node in nodes if node.op_type == "Conv"] == [3, 3, 2]
    (found,) = oracle(tmp_path / "again.onnx").run(None, {"x": SAMPLES[0]})
    np.testing.assert_allclose(found, xrelay.interpret(module, SAMPLES[0]), atol=1e-6)


@pytest.mark.parametrize(("axis", "is_affine"), [(1, True), (-1, True), (1, False)])
def test_a_batch_norm_between_pairs_is_a_unit(axis, is_affine):
    scale, zero_point = np.float32(0.03), np.int8(-3)

    def program(x):
        gamma = relay.qnn.dequantize(np.int8([40, -7, 0]), scale, np.int8(0))
        beta, mean, variance = floats(3, 3)
        data = relay.qnn.dequantize(x, scale, zero_point)
        options = {"axis": axis, "scale": is_affine, "center": is_affine}
        result = relay.nn.batch_norm(data, gamma, beta, mean, abs(variance), **options)[0]
        return relay.qnn.quantize(relay.nn.relu(result), scale, zero_point)

    module = relay.trace(program, x=relay.tensor((2, 3, 4, 3), "int8"))
    x = (floats(2, 3, 4, 3) * 30).astype(np.int8)
    expected = xrelay.interpret(module, x)
    report = xrelay.partition(module, NPU)
    assert len(report.regions) == 1 and {each.op for each in report.fallbacks} <= {"transpose"}
    np.testing.assert_array_equal(xrelay.interpret(module, x), expected)


@pytest.mark.parametrize(
    ("product", "shape"), [("QLinearConv", (3, 4, 2)), ("QLinearMatMul", (4, 3))]
)
def test_operator_form_is_respelled_too(product, shape):
    source = model(f"""
    g (int8[1, 4, 4] x) => (int8[1, ?, 3] y)
    <float s = {{0.1}}, float t = {{2.3}}, int8 z = {{1}}> {{
        y = {product}(x, s, z, w, s, z, t, z)
    }}""")
    weight, x = ((floats(*each) * 30).astype(np.int8) for each in (shape, (1, 4, 4)))
    source.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    module = xrelay.load(source)
    expected = xrelay.interpret(module, x)
    npu = xrelay.Target("npu", ["nn.conv2d", "reshape"], quantized="int8", layout="NHWC")
    np.testing.assert_array_equal(xrelay.compile(module, [npu])(x), expected)
    report = xrelay.partition(module, npu)
    assert any("nn.conv2d" in region.ops for region in report.regions)
    assert {each.op for each in report.fallbacks} <= {"transpose"}
    np.testing.assert_array_equal(xrelay.interpret(module, x), expected)


def with_a_far_zero_point(x):
    weight = relay.qnn.dequantize(np.int8([[9, -70]] * 4), np.float32(0.01), np.int32(200))
    return pair(relay.nn.dense(pair(x, 0.05), relay.transpose(weight)), 0.3)


def with_limits_that_are_ties(x):
    clipped = relay.clip(pair(x * 3, 0.5), -0.25, 1.25)
    return relay.qnn.quantize(clipped, np.float32(0.5), np.int8(0), ties="away")


def with_a_crop_beyond_the_image(x):
    box = np.float32([[-0.5, -0.5, 1.5, 1.5]]), np.int32([0])
    options = {"crop_size": (4, 4), "method": "nearest_neighbor"}
    return pair(relay.image.crop_and_resize(pair(x, 0.05, 20), *box, **options), 0.05, 20)


@pytest.mark.parametrize("name", ["legalize", "fake-quantization-to-integer"])
@pytest.mark.parametrize(
    "program", [with_a_far_zero_point, with_limits_that_are_ties, with_a_crop_beyond_the_image]
)
def test_ops_on_integers_keep_their_own_numbers(program, name):
    module, x = relay.trace(program, x=relay.tensor((1, 2, 4, 4))), floats(1, 2, 4, 4)
    expected = xrelay.interpret(module, x)
    xrelay.apply(module, name, [xrelay.Target("npu", ["*"], quantized="int8")])
    np.testing.assert_array_equal(xrelay.interpret(module, x), expected)


def test_a_table_tells_the_two_zeros_apart():
    def program(x):
        return pair(relay.tanh(1 / (pair(x, 0.05) * np.float32([0, -0.0, 0, 0]))), 0.05)

    module, x = relay.trace(program, x=VECTOR), np.float32([1, 1, -1, 2])
    xrelay.apply(module, "legalize", [xrelay.Target("npu", ["qnn.lookup"], quantized="int8")])
    np.testing.assert_array_equal(xrelay.interpret(module, x), [1, -1, -1, 1])


def test_the_mean_of_a_table_is_offloaded_without_rounding_the_table():
    def program(x):
        return pair(relay.nn.global_avg_pool2d(relay.nn.hard_swish(pair(x, 0.05))), 0.004)

    module, x = relay.trace(program, x=relay.tensor((1, 8, 4, 4))), floats(1, 8, 4, 4)
    expected = xrelay.interpret(module, x)
    (region,) = xrelay.partition(module, NPU).regions
    assert region.ops["qnn.lookup"] == 2
    np.testing.assert_allclose(xrelay.interpret(module, x), expected, atol=1e-6)
