"""`xrelay.compare` pairs the layers of two versions of a model, and blames the right one."""

import json
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from onnxruntime import quantization

import xrelay
from xrelay import relay
from xrelay.tools.main import main

MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
g (float[1,8,8,8] x) => (float[1,6] y) {
  [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
  [act] act_output = Relu(a)
  [middle] c = Conv(act_output, w2)
  [mix] d = Add(c, x)
  [squash] e = Sigmoid(d)
  [pool] f = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(e)
  [flat] g = Flatten(f)
  [head] y = Gemm<transB = 1>(g, w3)
}
"""
SHAPES = {"w1": (8, 8, 3, 3), "b1": (8,), "w2": (8, 8, 1, 1), "w3": (6, 32)}
SAMPLES = [{"x": x} for x in np.random.default_rng(1).standard_normal((4, 1, 8, 8, 8), np.float32)]


def model(text=MODEL, shapes=SHAPES, **factors):
    proto, random = parser.parse_model(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = (random.standard_normal(shape) / 4 * factors.get(name, 1)).astype(np.float32)
        weight = abs(weight) if name in ("b1", "variance") else weight
        proto.graph.initializer.append(numpy_helper.from_array(weight, name))
    return proto


def load(*args, **options):
    return xrelay.load(model(*args, **options))


def by_name(comparison):
    return {layer.name: layer for layer in comparison.layers}


def assert_close_everywhere(found):
    layers = by_name(found)
    assert layers.keys() >= {"stem", "middle", "mix", "squash", "pool", "head"}
    assert layers["stem"].includes == ("act",)
    assert not any(found.unpaired.values())
    assert all(25 < layer.own.snr < 70 for layer in found.layers)
    assert layers["head"].accumulated.snr == pytest.approx(found.outputs["y"].snr)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnxruntimes_quantiser_pairs_also_in_another_layout(form, tmp_path):
    class Reader(quantization.CalibrationDataReader):
        samples = iter(SAMPLES)

        def get_next(self):
            return next(self.samples, None)

    # With such a bias the relu does little, so only a close look shows that it was folded.
    onnx.save(model(b1=16), tmp_path / "float.onnx")
    quantization.quantize_static(
        *(tmp_path / name for name in ("float.onnx", "int8.onnx")),
        Reader(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
    )
    reference, other = load(b1=16), xrelay.load(tmp_path / "int8.onnx")
    found = xrelay.compare(reference, other, iter(SAMPLES))
    assert_close_everywhere(found)
    a, b = ([xrelay.interpret(m, **each) for each in SAMPLES] for m in (reference, other))
    errors = np.subtract(a, b)
    snr = 10 * np.log10(np.square(a).sum() / np.square(errors).sum())
    assert (found.outputs["y"].snr, found.outputs["y"].largest) == pytest.approx(
        (snr, abs(errors).max()), 1e-3
    )
    ops = ["nn.conv2d", "nn.bias_add", "nn.dense", "add", "qnn.lookup", "nn.max_pool2d", "reshape"]
    xrelay.partition(other, xrelay.Target("npu", ops, quantized="int8", layout="NHWC"))
    assert "NHWC" in str(other)
    assert_close_everywhere(xrelay.compare(reference, other, SAMPLES))


def test_our_quantiser_pairs_in_memory_and_exported(tmp_path):
    uneven = {"w1": np.geomspace(0.05, 1, 8).reshape(8, 1, 1, 1), "b1": 0.05}
    reference, other = load(**uneven), load(**uneven)
    xrelay.quantize(other, SAMPLES)
    xrelay.save(other, tmp_path / "int8.onnx")
    for each in (other, xrelay.load(tmp_path / "int8.onnx")):
        assert_close_everywhere(xrelay.compare(reference, each, SAMPLES))


def test_only_the_faulty_layer_has_an_own_error():
    found = xrelay.compare(load(), load(w1=2, b1=2), SAMPLES)
    worst, *rest = found.layers
    assert (worst.name, worst.op, worst.own.snr) == ("stem", "nn.conv2d", pytest.approx(0))
    assert all(layer.own.snr > 100 and layer.accumulated.snr < 30 for layer in rest)


def test_a_factor_that_the_next_layer_undoes_is_no_error():
    factors = np.arange(1, 9)
    moved = load(w1=factors.reshape(8, 1, 1, 1), b1=factors, w2=1 / factors.reshape(8, 1, 1))
    found = xrelay.compare(load(), moved, SAMPLES)
    assert {layer.name for layer in found.layers if layer.rescaled} == {"stem"}
    assert min(each.snr for x in found.layers for each in (x.own, x.accumulated)) > 100


@pytest.mark.parametrize("folded", [0, 1])
def test_a_batch_norm_may_be_folded_on_either_side(folded):
    norm = "c0 = Conv(act_output, w2)\n  [norm] c = BatchNormalization(c0, b1, b1, b1, variance)"
    text, shapes = MODEL.replace("c = Conv(act_output, w2)", norm), SHAPES | {"variance": (8,)}
    modules = [load(text, shapes), load(text, shapes)]
    xrelay.apply(modules[folded], "simplify")
    found = xrelay.compare(*modules, SAMPLES[0])
    assert by_name(found).keys() & {"middle", "norm"} and not found.unpaired["reference"]
    assert found.layers[0].own.snr > 100


@pytest.mark.parametrize("fused", [0, 1])
def test_a_large_op_pairs_with_the_last_of_its_parts(fused):
    steps = """[mean] m = ReduceMean(c, last)
      [center] s = Sub(c, m)
      [square] p = Mul(s, s)
      [spread] v = ReduceMean(p, last)
      [guard] w = Add(v, tiny)
      [root] r = Sqrt(w)
      [divide] q = Div(s, r)
      [gain] t = Mul(q, gamma)
      [mix] d = Add(t, b1)"""
    constants = "y) <int64[1] last = {-1}, float tiny = {1e-5}> {"
    text = MODEL.replace("[mix] d = Add(c, x)", steps).replace("y) {", constants)
    modules = [load(text, SHAPES | {"gamma": (8,)}, b1=0.1) for _ in range(2)]
    xrelay.apply(modules[fused], "recognize")
    assert "layer_norm" in str(modules[fused])
    found = xrelay.compare(*modules, SAMPLES[0])
    assert "mix" in by_name(found) and found.layers[0].own.snr > 100


def test_values_pair_without_names_and_the_rest_is_listed():
    renamed = MODEL.replace("[mix]", "[sum]").replace("[squash] e = Sigmoid", "[wave] e = Sin")
    found = xrelay.compare(load(), load(renamed), SAMPLES)
    assert by_name(found)["mix"].own.snr == np.inf
    assert found.unpaired == {"outputs": [], "reference": ["squash"], "other": ["wave"]}
    assert "no counterpart: squash" in str(found)


def test_infinities_and_nan_give_valid_json():
    a, b = (relay.trace(f, x=relay.tensor(("n",))) for f in (relay.log, lambda x: relay.log(-x)))
    inputs = [{"x": np.float32([0, 1, -1])}, {"x": np.float32([2])}]
    assert xrelay.compare(a, a, inputs).outputs["output0"].snr == np.inf
    found = xrelay.compare(a, b, inputs)
    assert found.outputs["output0"].snr == -np.inf
    assert json.loads(found.to_json(), parse_constant=pytest.fail) == found.to_dict()


def test_memory_does_not_grow_with_the_samples():
    module = relay.trace(lambda x: relay.tanh(-x), x=relay.tensor((1 << 14,)))
    tracemalloc.start()
    xrelay.compare(module, module, ({"x": np.ones(1 << 14, np.float32)} for _ in range(100)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50 << 16  # half of the samples


@pytest.mark.parametrize(
    ("other", "inputs", "message"),
    [
        (MODEL, [], "holds no sample"),
        (MODEL, SAMPLES[0]["x"], "must be a dict of arrays"),
        (MODEL, {"z": 1}, "there is no input 'z'"),
        (MODEL.replace("8] x", "8] x, float z"), SAMPLES, r"inputs do not match: \(x\) and \(x, z"),
        (MODEL.replace("[1,8,8,8]", "[1,8,8,9]"), SAMPLES, "the other model: input 'x' must have"),
    ],
    ids=range(5),
)
def test_bad_input_is_named(other, inputs, message):
    with pytest.raises(xrelay.Error, match=message):
        xrelay.compare(load(), load(other), inputs)


def test_the_command_prints_a_table_or_json_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for path, factor in (("a.onnx", 1), ("b.onnx", 1.1)):
        proto = model(w2=factor)
        proto.graph.node[2].name = "<middle&>"
        onnx.save(proto, path)
    np.savez("in.npz", x=np.concatenate([each["x"] for each in SAMPLES]))
    assert main(["compare", "a.onnx", "b.onnx", "--inputs", "in.npz", "--plot", "p.svg"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("output 'y': ") and lines[-1].endswith("on 4 samples")
    assert lines[3].split()[:4] == ["<middle&>", "nn.conv2d", "20.0", "dB"]
    assert "1: <middle&>, 20.0 dB" in ElementTree.parse("p.svg").getroot().itertext()
    assert main(["compare", "a.onnx", "b.onnx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["layers"][0]["own"]["snr_db"] == pytest.approx(20)
    assert main(["compare", "a.onnx", "b.onnx", "--plot", "b.onnx"]) == 1


def test_a_factor_on_a_folded_batch_norm_is_no_error(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 18]>
    g (float[1,8,8,8] x) => (float[1,8,8,8] y) {
      [stem] a = Conv(x, w1)
      [norm] b = BatchNormalization(a, gamma, b1, b1, variance)
      [head] y = Conv(b, w2)
    }"""
    shapes = {"w1": (8, 8, 1, 1), "gamma": (8,), "b1": (8,), "variance": (8,), "w2": (8, 8, 1, 1)}
    xrelay.quantize(int8 := load(text, shapes), SAMPLES)
    found = xrelay.compare(load(text, shapes), int8, SAMPLES)
    assert by_name(found)["norm"].own.snr > 30 and by_name(found)["head"].own.snr > 30
