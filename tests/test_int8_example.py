"""The integer-only simulator in examples/ runs each of its ops, and `check` finds a fault in it."""

from pathlib import Path

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.target_lookup import resolve_targets

EXAMPLES = Path(__file__).parents[1] / "examples"
SIMULATOR = EXAMPLES / "int8_npu.py"
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-128, 128, (2, 7, 6, 4)).astype(np.int8)
nn, qnn = relay.nn, relay.qnn


def real(x, scale=0.05, zero_point=-9):
    return qnn.dequantize(x, np.float32(scale), np.int8(zero_point))


def weight(*shape):
    scales = np.linspace(0.001, 0.003, shape[0], dtype=np.float32)
    integers = np.random.default_rng(1).integers(-127, 128, shape).astype(np.int8)
    return qnn.dequantize(integers, scales, np.int8(0), axis=0)


def convolution(x, groups=1, **attributes):
    layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
    return nn.conv2d(real(x), weight(8, 3, 2, 4 // groups), groups=groups, **layouts, **attributes)


def pool(op, x, **attributes):
    return op(real(x), (3, 2), strides=2, padding=(1, 1, 0, 1), layout="NHWC", **attributes)


def resize(x, **attributes):
    return relay.image.resize(real(x), axes=(1, 2), **attributes)


CASES = {
    "conv": lambda x: relay.clip(nn.bias_add(convolution(x, padding=1), weight(8), axis=3), 0, 6),
    "depthwise": lambda x: convolution(x, 4, strides=2, dilation=(2, 1), auto_pad="same_lower"),
    "dense": lambda x: nn.relu(
        nn.dense(real(relay.reshape(x, (-1, 24))), weight(5, 24)) + weight(5)
    ),
    "bias_add": lambda x: nn.bias_add(real(x), weight(7), axis=1),
    "moved_weight": lambda x: real(x) * relay.reshape(weight(6), (6, 1)),
    "relu": lambda x: nn.relu(real(x)),
    "clip": lambda x: relay.clip(real(x), -1, 2.5),
    "add": lambda x: real(x) + real(x, 0.02, 5),
    "multiply": lambda x: real(x) * real(x, 0.01, 5),
    "lookup": lambda x: relay.sigmoid(real(x)),
    "max_pool": lambda x: pool(nn.max_pool2d, x, ceil_mode=True),
    "avg_pool": lambda x: pool(nn.avg_pool2d, x),
    "avg_pool_with_pad": lambda x: pool(nn.avg_pool2d, x, count_include_pad=True, ceil_mode=True),
    "pad": lambda x: nn.pad(real(x), ((0, 0), (1, -2), (0, 2), (0, 0)), pad_value=1.5),
    "reflect": lambda x: nn.pad(real(x), ((0, 0), (1, 2), (2, 0), (0, 0)), pad_mode="reflect"),
    "linear": lambda x: resize(x, size=(10, 5)),
    "nearest": lambda x: resize(x, scales=(2, 1.5), method="nearest_neighbor"),
    "concatenate": lambda x: relay.concatenate([real(x), real(x, 0.1, 3)], axis=3),
    "slice": lambda x: relay.strided_slice(real(x), (5, 1), (0, 9), (-2, 2), axes=(1, 2)),
}


@pytest.mark.parametrize("case", CASES)
def test_each_op_is_within_one_step(case):
    module = relay.trace(
        lambda x: qnn.quantize(CASES[case](x), np.float32(0.06), np.int8(4)),
        x=relay.tensor(X.shape, "int8"),
    )
    compiled = xrelay.compile(module, SIMULATOR)
    assert not compiled.report.fallbacks
    errors = compiled(X).astype(int) - xrelay.interpret(module, X)
    assert np.abs(errors).max() <= 1 and np.mean(errors != 0) < 0.15


def test_it_has_the_ops_of_its_toml_twin():
    python, toml = (
        resolve_targets(path)[0] for path in (SIMULATOR, SIMULATOR.with_suffix(".toml"))
    )
    assert python.ops.keys() == toml.ops.keys()


def test_check_passes_it_and_names_a_padding_fault(tmp_path):
    module = relay.trace(
        lambda x: qnn.quantize(CASES["conv"](x), np.float32(0.06), np.int8(4)),
        x=relay.tensor(X.shape, "int8"),
    )
    assert xrelay.check(module, SIMULATOR, inputs={"x": X}) is None
    faulty = SIMULATOR.read_text().replace("attrs.padding, 0), w)", "attrs.padding, 9), w)")
    (tmp_path / "faulty.py").write_text(faulty)
    found = str(xrelay.check(module, tmp_path / "faulty.py", inputs={"x": X}))
    assert "nn.conv2d" in found and "on the border" in found


def test_a_model_that_was_quantised_and_exported_is_one_region(tmp_path):
    module = xrelay.load(EXAMPLES / "convnet.onnxtxt", shapes={"image": (1, 1, 32, 32)})
    inputs = {"image": RANDOM.standard_normal((1, 1, 32, 32), np.float32)}
    xrelay.quantize(module, [inputs], target=SIMULATOR)
    xrelay.save(module, tmp_path / "int8.onnx")
    compiled = xrelay.compile(xrelay.load(tmp_path / "int8.onnx"), SIMULATOR)
    assert len(compiled.report.regions) == 1
    np.testing.assert_allclose(compiled(**inputs), xrelay.interpret(module, **inputs), atol=0.01)
