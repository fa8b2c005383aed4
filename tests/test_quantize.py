"""`xrelay.quantize` and its command, on tiny models."""

import tracemalloc

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import xrelay
from xrelay.analysis.quantized import quantization_of, unit_of
from xrelay.dialects.errors import describe_location
from xrelay.dialects.ir.core import constant_array
from xrelay.tools.main import main

NPU = xrelay.Target(
    "npu",
    ["nn.conv2d", "nn.dense", "nn.bias_add", "nn.relu", "clip", "add", "multiply", "qnn.lookup",
     "nn.max_pool2d", "nn.avg_pool2d", "concatenate", "reshape"],
    quantized="int8",
)  # fmt: skip


def model(text, **weights):
    """Each node is named after its result. A weight is an array, or the shape of a seeded one."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> model {text}')
    random = np.random.default_rng(0)
    for name, given in weights.items():
        array = random.normal(0, 0.3, given) if isinstance(given, tuple) else np.asarray(given)
        proto.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    for node in proto.graph.node:
        node.name = node.output[0]
    return proto


def convnet():
    return model(
        """(float[n, 3, 8, 8] x) => (float[n, 5] y) {
            first = Conv <pads = [1, 1, 1, 1]> (x, w1)
            norm = BatchNormalization(first, gamma, b1, b1, gamma)
            a = Relu(norm)
            second = Conv <pads = [1, 1, 1, 1], group = 8> (a, w2, b1)
            swish = HardSwish(second)
            third = Conv(swish, w3, b1)
            sum = Add(third, a)
            pool = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
            both = Concat <axis = 1> (pool, pool)
            mean = GlobalAveragePool(both)
            flat = Flatten(mean)
            y = Gemm <transB = 1> (flat, w4, b4)
        }""",
        w1=(8, 3, 3, 3), gamma=np.linspace(0.5, 2, 8), b1=(8,), w2=(8, 1, 3, 3), w3=(8, 8, 1, 1),
        w4=(5, 16), b4=(5,),
    )  # fmt: skip


def samples(*shape, count=16, seed=1):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(count)]


def quantized(proto, calibration, *args, **options):
    module = xrelay.load(proto)
    xrelay.quantize(module, calibration, *args, **options)
    module.verify()
    return module


def decibels(proto, found, inputs):
    exact = xrelay.interpret(xrelay.load(proto), **inputs)
    return 10 * np.log10((exact**2).sum() / ((exact - found) ** 2).sum())


def quality(proto, module, inputs):
    return decibels(proto, xrelay.interpret(module, **inputs), inputs)


def ops(module, *names):
    return [op for op in module.walk() if op.name.removeprefix("relay.") in names]


def reads_int8(op):
    return all(value.owner.name == "relay.qnn.dequantize" for value in op.operands[:2])


def on_onnxruntime(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


@pytest.mark.parametrize("target", [None, NPU])
def test_a_convolutional_network_is_int8_from_end_to_end(target):
    calibration = (each for batch in (1, 3) for each in samples(batch, 3, 8, 8))
    module = quantized(convnet(), calibration, target)
    assert quality(convnet(), module, *samples(7, 3, 8, 8, count=1, seed=2)) > 30
    assert not ops(module, "nn.batch_norm")
    products = ops(module, "nn.conv2d", "nn.dense")
    places = [describe_location(op.location) for op in products]
    assert places == ["node 'norm'", "node 'second'", "node 'third'", "node 'y'"]
    for op in products:
        unit, weight = unit_of(op), quantization_of(op.operands[1])
        assert (weight.dtype, weight.axis, weight.zero_point.any()) == ("int8", 0, False)
        bias = quantization_of(unit.bias)
        assert bias.dtype == "int32"
        assert np.array_equal(bias.scale, weight.scale * quantization_of(op.operands[0]).scale)
    assert unit_of(products[0]).activation.name == "relay.nn.relu"
    for op in ops(module, "nn.max_pool2d", "concatenate"):
        assert quantization_of(op.operands[0]) == quantization_of(op.results[0])
    assert len(xrelay.partition(module, NPU).regions) == 1


def test_the_export_and_native_keep_the_quality(tmp_path):
    module = quantized(convnet(), samples(2, 3, 8, 8))
    (inputs,) = samples(7, 3, 8, 8, count=1, seed=2)
    xrelay.save(module, tmp_path / "int8.onnx")
    assert decibels(convnet(), on_onnxruntime(tmp_path / "int8.onnx", inputs), inputs) > 30
    names = {node.name: node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}
    assert (names["second"], names["pool"]) == ("Conv", "MaxPool")
    assert decibels(convnet(), xrelay.compile(module)(**inputs), inputs) > 30


@pytest.mark.parametrize("target", [None, NPU])
def test_onnxruntime_loads_products_of_static_sequences(target, tmp_path):
    proto = model(
        """(float[1, 8, 8] x) => (float[1, 8, 8] y) {
            a = MatMul(x, w)
            c = Add(b, a)
            d = Transpose <perm = [0, 2, 1]> (c)
            e = MatMul(d, w)
            f = Add(e, offsets)
            g = Softmax(f)
            h = Add(g, offsets)
            y = MatMul(h, w)
        }""",
        w=(8, 8), b=(8,), offsets=np.arange(8),
    )  # fmt: skip
    *calibration, inputs = samples(1, 8, 8)
    xrelay.save(quantized(proto, calibration, target), tmp_path / "int8.onnx")
    assert decibels(proto, on_onnxruntime(tmp_path / "int8.onnx", inputs), inputs) > 30


def test_neighbouring_weights_cannot_saturate_sixteen_bits():
    proto = model("(float[n, 16] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=np.ones((16, 4)))
    (op,) = ops(quantized(proto, samples(8, 16)), "nn.matmul")
    codes = constant_array(op.operands[1].owner.operands[0]).astype(int)
    assert 120 < abs(codes[::2] + codes[1::2]).max() <= 128


def test_an_outlying_channel_moves_into_the_weights():
    sizes = np.array([300, *[1] * 15])
    proto = model(
        """(float[n, 16] x) => (float[n, 8] y) {
            a = MatMul(x, w1)
            b = Relu(a)
            c = MatMul(b, w2)
            d = Tanh(c)
            e = Mul(d, sizes)
            f = Add(e, offsets)
            y = MatMul(f, w3)
        }""",
        w1=np.eye(16) * sizes, w2=np.eye(16) / sizes[:, None], sizes=sizes, offsets=np.ones(16),
        w3=np.random.default_rng(0).normal(size=(16, 8)) / sizes[:, None],
    )  # fmt: skip
    module = quantized(proto, samples(32, 16))
    assert all(map(reads_int8, ops(module, "nn.matmul")))
    assert quality(proto, module, *samples(64, 16, count=1, seed=2)) > 22


def test_channels_are_evened_out_through_a_gate_and_past_a_shortcut():
    sizes = np.array([40, *[1] * 7])[:, None, None, None]
    proto = model(
        """(float[n, 8, 4, 4] x) => (float[n, 8, 4, 4] y, float[n, 8, 4, 4] z) {
            a = Conv(x, w1)
            b = HardSwish(a)
            y = Conv(b, w2)
            z = Add(y, b)
        }""",
        w1=np.eye(8)[..., None, None] * sizes, w2=np.eye(8)[..., None, None] / sizes,
    )  # fmt: skip
    module, (inputs,) = quantized(proto, samples(4, 8, 4, 4)), samples(4, 8, 4, 4, count=1, seed=2)
    for exact, found in zip(*(xrelay.interpret(m, **inputs) for m in (xrelay.load(proto), module))):
        assert np.linalg.norm(found - exact) < 0.05 * np.linalg.norm(exact)
    assert len(xrelay.partition(module, NPU).regions) == 1


@pytest.mark.parametrize("hidden", [-np.inf, -1e9, -1e4])
@pytest.mark.parametrize("target", [None, xrelay.Target("all", ["*"], quantized="int8")])
def test_masks_stay_float(hidden, target):
    proto = model(
        """(float[n, 8] x, float[n, 8] mask) => (float[n, 8] y) {
            scores = MatMul(x, w)
            masked = Add(scores, mask)
            weights = Softmax(masked)
            y = MatMul(weights, w)
        }""",
        w=(8, 8),
    )
    mask = np.tile(np.float32([0] * 5 + [hidden] * 3), (16, 1))
    *calibration, inputs = (each | {"mask": mask} for each in samples(16, 8))
    module = quantized(proto, calibration, target)
    assert all(map(reads_int8, ops(module, "nn.matmul")))
    assert quality(proto, module, inputs) > 28


def test_unlike_results_are_joined_in_float():
    proto = model(
        """(float[n, 2, 4, 4] x) => (float[n, 4, 4, 4] y) {
            boxes = Conv(x, large)
            scores = Conv(x, small)
            y = Concat <axis = 1> (boxes, scores)
        }""",
        large=np.full((2, 2, 1, 1), 300), small=(2, 2, 1, 1),
    )  # fmt: skip
    calibration = samples(4, 2, 4, 4)
    exact, found = (
        xrelay.interpret(each, **calibration[0])[:, 2:]
        for each in (xrelay.load(proto), quantized(proto, calibration))
    )
    assert np.allclose(found, exact, atol=0.03)


def test_a_clip_does_not_limit_what_is_joined_to_it():
    proto = model(
        """(float[n, 4, 4, 4] x) => (float[n, 8, 4, 4] y) {
            a = Conv(x, w)
            b = Clip(a, zero, one)
            c = Conv(x, w)
            y = Concat <axis = 1> (b, c)
        }""",
        w=(4, 4, 1, 1), zero=0, one=1,
    )  # fmt: skip
    *calibration, inputs = samples(4, 4, 4, 4)
    assert quality(proto, quantized(proto, calibration), inputs) > 30


def test_an_uneven_input_is_evened_out_before_it_is_rounded():
    sizes = np.float32([100, 1, 1, 1])[:, None, None]
    proto = model(
        "(float[n, 4, 4, 4] x) => (float[n, 4, 4, 4] y) { y = Conv(x, w) }",
        w=np.eye(4)[..., None, None] / sizes,
    )
    *calibration, inputs = ({"x": each["x"] * sizes} for each in samples(4, 4, 4, 4))
    assert quality(proto, quantized(proto, calibration), inputs) > 8  # rounded first, it is 1 dB


def test_other_products_and_branches():
    proto = model(
        """(float[1, 4, 6] x, bool flag) => (float[1, 3, 5] y) {
            wide = ConvTranspose <strides = [2]> (x, w1, b1)
            left = MatMul(w2, wide)
            y = If(flag) <
                then_branch = a () => (float[1, 3, 5] p) { p = MatMul(left, w3) },
                else_branch = b () => (float[1, 3, 5] q) { r = Tanh(left) q = MatMul(r, w4) }
            >
        }""",
        w1=(4, 2, 2), b1=(2,), w2=(3, 2), w3=(12, 5), w4=(12, 5),
    )  # fmt: skip
    calibration = [each | {"flag": np.array(True)} for each in samples(1, 4, 6)]
    module = quantized(proto, calibration)
    products = ops(module, "nn.conv1d_transpose", "nn.matmul")
    assert list(map(reads_int8, products)) == [True, True, True, False]  # no sample met the last
    for flag in (True, False):
        assert quality(proto, module, calibration[0] | {"flag": np.array(flag)}) > 25


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["first"], [0, 1, 1, 1]), ("third", [1, 1, 0, 1]), (["nn.conv2d"], [0, 0, 0, 1])],
)
def test_keep_float(names, expected):
    module = quantized(convnet(), samples(1, 3, 8, 8, count=2), keep_float=names)
    products = ops(module, "nn.conv2d", "nn.dense")
    assert [constant_array(op.operands[1]) is None for op in products] == expected


GOOD = samples(1, 3, 8, 8, count=1)


@pytest.mark.parametrize(
    ("calibration", "keep_float", "message"),
    [
        ([], (), "no calibration samples"),
        (GOOD[0], (), "must be a list or a generator of samples"),
        ([GOOD[0]["x"]], (), "sample 1: must map the names"),
        ([*GOOD, {"x": GOOD[0]["x"] * np.nan}], (), "sample 2: input 'x' holds NaN"),
        ([{"x": GOOD[0]["x"] * np.inf}], (), "nothing to quantise"),
        ([{"xx": GOOD[0]["x"]}], (), "no input 'xx'.*did you mean 'x'"),
        (samples(1, 3, 8, 9), (), "must have shape"),
        (GOOD, ["secnd"], "did you mean 'second'"),
        (GOOD, ["conv2d"], "did you mean 'nn.conv2d'"),
    ],
)
def test_bad_input_leaves_the_module_unchanged(calibration, keep_float, message):
    module = xrelay.load(convnet())
    before = module.clone()
    with pytest.raises(xrelay.Error, match=message):
        xrelay.quantize(module, calibration, keep_float=keep_float)
    assert xrelay.structurally_equal(module, before)


def test_a_quantised_model_is_refused():
    with pytest.raises(xrelay.Error, match="already quantised"):
        xrelay.quantize(quantized(convnet(), GOOD), GOOD)


def test_memory_does_not_grow_with_the_samples():
    proto = model("(float[n, 64] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=(64, 4))

    def peak(count):
        tracemalloc.start()
        quantized(proto, (samples(512, 64, count=1, seed=seed)[0] for seed in range(count)))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(20) + 1_000_000 > peak(50)  # 30 samples are 4 MB


def test_samples_that_fill_no_batch_are_used(tmp_path):
    proto = model("(float[4, 8] x) => (float[4, 4] y) { y = MatMul(x, w) }", w=(8, 4))
    data = np.random.default_rng(0).standard_normal((6, 8), np.float32)
    data[4:] *= 10
    paths = [str(tmp_path / each) for each in ("float.onnx", "x.npy", "int8.onnx")]
    onnx.save(proto, paths[0])
    np.save(paths[1], data)
    assert main(["quantize", paths[0], "--calibration", paths[1], "-o", paths[2]]) == 0
    last = {"x": data[2:]}
    assert decibels(proto, on_onnxruntime(tmp_path / "int8.onnx", last), last) > 25


def test_the_command_takes_files_and_folders(tmp_path, capsys):
    onnx.save(convnet(), tmp_path / "float.onnx")
    data = np.concatenate([each["x"] for each in samples(1, 3, 8, 8, count=6)])
    np.savez_compressed(tmp_path / "named.npz", x=data.astype(np.float64))
    np.save(tmp_path / "stacked.npy", np.asfortranarray(data[:, None]))
    (tmp_path / "folder").mkdir()
    for index, picture in enumerate(data):
        np.save(tmp_path / "folder" / f"{index}.npy", picture)
    np.savez(tmp_path / "wrong.npz", y=data)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "stacked.npy").read_bytes()[:900])

    def command(name):
        paths = (str(tmp_path / each) for each in ("float.onnx", name, "int8.onnx"))
        return main(["quantize", next(paths), "--calibration", next(paths), "-o", next(paths)])

    for name, message in (("wrong.npz", "no input 'y'"), ("cut.npy", "not a readable")):
        assert command(name) == 1 and message in capsys.readouterr().err
    assert not (tmp_path / "int8.onnx").exists()
    written = set()
    for name in ("named.npz", "stacked.npy", "folder"):
        assert command(name) == 0
        written.add((tmp_path / "int8.onnx").read_bytes())
    assert len(written) == 1
    assert (
        decibels(convnet(), on_onnxruntime(tmp_path / "int8.onnx", {"x": data}), {"x": data}) > 30
    )


@pytest.mark.parametrize("channels", [4, 6])
def test_a_transposed_convolution_has_a_scale_for_each_output(channels):
    text = """(float[1, 4, 5, 5] x) => (float[1, 2, 10, 10] y) {
        up = ConvTranspose <strides = [2, 2]> (x, w1, b)
        a = Relu(up)
        y = Conv(a, w2)
    }"""
    module = xrelay.load(model(text, w1=(4, channels, 2, 2), b=(channels,), w2=(2, channels, 1, 1)))
    data = samples(1, 4, 5, 5)
    exact = xrelay.interpret(module, **data[0])
    xrelay.quantize(module, data)
    (up,) = ops(module, "nn.conv2d_transpose")
    assert quantization_of(up.operands[1]).axis == 1
    assert abs(xrelay.interpret(module, **data[0]) - exact).max() < 0.05


def test_a_channels_last_convolution_is_exported_with_its_name_and_bias(tmp_path):
    text = "(float[1, 2, 4, 4] x) => (float[1, 3, 4, 4] y) { y = Conv(x, w, b) }"
    module, data = xrelay.load(model(text, w=(3, 2, 1, 1), b=(3,))), samples(1, 2, 4, 4)
    xrelay.apply(module, "convert-layout")
    xrelay.quantize(module, data)
    xrelay.save(module, path := tmp_path / "int8.onnx")
    (conv,) = (node for node in onnx.load(path).graph.node if node.op_type == "Conv")
    assert conv.name.startswith("y") and len(conv.input) == 3
    results = (xrelay.interpret(each, **data[0]) for each in (module, xrelay.load(path)))
    np.testing.assert_allclose(*results, atol=1e-6)
