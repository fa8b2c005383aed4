"""Relay's `qnn` ops give Relay's integers: on numpy, on native and after export."""

import math

import numpy as np
import onnxruntime
import pytest

import xrelay
from xrelay import relay

qnn, const = relay.qnn.op, relay.const
RNG = np.random.default_rng(0)


def traced(function, *arrays):
    types = {f"x{i}": relay.tensor(each.shape, each.dtype) for i, each in enumerate(arrays)}
    return relay.trace(function, **types)


def run(function, *arrays):
    return xrelay.interpret(traced(function, *arrays), *arrays)


def fixed_point(value, ratio, rounding):
    """On Python's integers, in the steps that Relay takes."""
    fraction, exponent = math.frexp(ratio)
    product = (value << max(exponent, 0)) * math.floor(fraction * 2**31 + 0.5)
    shift = 31 + max(-exponent, 0)
    return (product + (1 << shift - 1) - (rounding == "TONEAREST" and product < 0)) >> shift


def test_requantize_is_exact_everywhere(tmp_path):
    scales = np.float32([0.35, 0.7, 1.4, 0.175, 1e-12, 0, *2.0 ** RNG.uniform(-20, 4, 26)])
    x = RNG.integers(-(2**24), 2**24, (32, 40), np.int32)
    x[:, :16] = np.arange(-8, 8)
    roundings, unit = ("UPWARD", "TONEAREST"), np.float32(0.7)

    def both(x):
        return [
            qnn.requantize(x, scales, 3, unit, -5, 0, each, "None", "int32") for each in roundings
        ]

    expected = [
        [[fixed_point(int(v) - 3, float(s) / float(unit), each) - 5 for v in row]
         for row, s in zip(x, scales)]
        for each in roundings
    ]  # fmt: skip
    module = traced(both, x)
    compiled = xrelay.compile(module)
    xrelay.save(module, tmp_path / "m.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x0": x})
    for found in (xrelay.interpret(module, x), compiled(x), exported):
        np.testing.assert_array_equal(found, expected)
    assert not compiled.report.fallbacks


@pytest.mark.parametrize("compute_dtype", ["int64", "float32", "float64"])
def test_ties_and_saturation(compute_dtype):
    def halved(rounding):
        options = {"rounding": rounding, "compute_dtype": compute_dtype}
        x = np.int32([-999, -3, -1, 1, 3, 999])
        return run(lambda x: qnn.requantize(x, 1.0, 0, 2.0, 0, **options), x).tolist()

    assert halved("UPWARD") == [-128, -1, 0, 1, 2, 127]
    assert halved("TONEAREST") == [-128, -2, -1, 1, 2, 127]


def test_quantize_rounds_as_its_spelling_says():
    x = np.float32([-2.5, 0.5, 1.5])
    module = traced(lambda x: (qnn.quantize(x, 1.0, 0), relay.qnn.quantize(x, 1.0, 0)), x)
    for found in (xrelay.interpret(module, x), xrelay.compile(module)(x)):
        assert [each.tolist() for each in found] == [[-3, 1, 2], [-2, 0, 2]]


def test_fixed_point_multiply():
    x = np.int32([[-24, 23], [8, -8]])
    found = run(lambda x: relay.fixed_point_multiply(x, 1 << 30, -3), x)
    assert found.tolist() == [[-1, 1], [1, 0]]
    vectors = np.int32([1 << 30, 3 << 29]), np.int32([2, 0]), np.int32([0, 1])
    found = run(lambda x: relay.fixed_point_multiply_per_axis(x, *vectors, True, True, [0]), x)
    assert found.tolist() == [[-48, 46], [3, -3]]


def test_each_operand_of_a_sum_is_rounded():
    x, pairs = np.uint8([11, 13, 255]), (0.5, 10, 0.5, 10, 1.0, 20)
    assert run(lambda x: qnn.add(x, x, *pairs), x).tolist() == [22, 24, 255]
    assert run(lambda x: qnn.subtract(x, np.uint8(9), *pairs), x).tolist() == [21, 22, 143]
    assert run(lambda x: qnn.mul(x, x, *pairs), x).tolist() == [20, 22, 255]


def test_products_take_relays_arguments_and_ours():
    x, w = RNG.integers(0, 256, (1, 4, 5, 5), np.uint8), RNG.integers(-9, 9, (4, 2, 3, 3), np.int8)
    zeros, scales = (const(7), const([1, 2, 3, 4])), (const(0.5), const(0.25))
    real_x, real_w = np.float32(x) - 7, np.float32(w - zeros[1].reshape(4, 1, 1, 1))
    expected = run(lambda x: relay.nn.conv2d(x, real_w, (2, 2), (1, 1), groups=2), real_x)
    for call in (
        lambda x: qnn.conv2d(x, w, *zeros, *scales, (3, 3), 4, (2, 2), (1, 1), groups=2),
        lambda x: relay.qnn.conv2d(x, w, *zeros, (2, 2), (1, 1), groups=2),
        lambda x: relay.qnn.conv2d(
            x, kernel=w, input_zero_point=zeros[0], kernel_zero_point=zeros[1], input_scale=0.5,
            kernel_scale=0.25, kernel_size=(3, 3), channels=4, strides=2, padding=1, groups=2,
        ),
    ):  # fmt: skip
        np.testing.assert_array_equal(run(call, x), expected)

    how = {"strides": (2, 3), "padding": (3, 0), "output_padding": (1, 0), "groups": 2}
    expected = run(lambda x: relay.nn.conv2d_transpose(x, np.float32(w) - 7, **how), real_x)
    found = run(lambda x: qnn.conv2d_transpose(x, w, zeros[0], zeros[0], *scales, **how), x)
    np.testing.assert_array_equal(found, expected)


def test_functions_of_one_tensor():
    x, pairs = np.int8([[-40, -5, 0, 20]]), (0.1, 0, 1 / 256, -128)
    assert run(lambda x: qnn.sigmoid(x, *pairs), x).tolist() == [[-123, -31, 0, 97]]
    assert run(lambda x: qnn.leaky_relu(x, 0.25, 1.0, 0, 1.0, 8), x).tolist() == [[-2, 7, 8, 28]]
    shares = (run(lambda x: qnn.softmax(x, *pairs), x) + 128.0) / 256
    np.testing.assert_allclose(shares, np.exp(x / 10) / np.exp(x / 10).sum(), atol=0.04)
    simulated = run(lambda x: qnn.simulated_quantize(x, 0.1, 3, out_dtype="uint8"), np.float32(x))
    assert simulated.tolist() == [[0, 0, 3, 203]]


def test_means_of_integers_truncate_on_native():
    def means(x):
        return relay.nn.global_avg_pool2d(x), relay.nn.avg_pool2d(x, (2, 3))

    compiled = xrelay.compile(relay.trace(means, x=relay.tensor((1, 2, "h", 3), "int8")))
    x = np.int8([127, 127, 127, 127, 127, 126, -9, -9, -9, -9, -9, -8]).reshape(1, 2, 2, 3)
    assert [each.ravel().tolist() for each in compiled(x)] == [[126, -8]] * 2
    assert not compiled.report.fallbacks


def test_relay_text(tmp_path):
    (tmp_path / "m.rly").write_text("""#[version = "0.0.5"]
    def @main(%x: Tensor[(1, 1, 2, 2), float32], %w: Tensor[(1, 1, 2, 2), int8]) {
      %0 = qnn.quantize(%x, 0.5f, 1, out_dtype="int8");
      %1 = qnn.conv2d(%0, %w, 1, 0, 0.5f, 1f, padding=[0, 0, 0, 0], groups=2, channels=4,
        kernel_size=[1, 1], data_layout="NHWC", kernel_layout="HWOI", out_dtype="int32");
      %2 = qnn.requantize(%1, 0.5f, 0, 1f, 0, axis=3, rounding="None", out_dtype="int8");
      %3 = (%2, %0);
      %4 = qnn.concatenate(%3, (1f, 0.5f), (0, 1), 1f, 0, axis=3);
      qnn.avg_pool2d(%4, 1f, 0, 1f, 0, pool_size=[1, 2], layout="NHWC")
    }""")
    x, w = np.float32([[[[1.25, 2], [3, -4]]]]), np.int8([[[[1, 2], [3, 4]]]])
    found = xrelay.interpret(xrelay.load(tmp_path / "m.rly"), x, w)
    assert found.ravel().tolist() == [2, 4, -3, -4, 2, -1]


def test_products_wrap_with_any_zero_point():
    x, w = np.uint8([[4, 255]]), np.int8([[-3, 1]])
    zeros, scales = (const(-(2**31)), const(2**31 - 1)), (const(1.0), const(1.0))
    exact = sum((a + 2**31) * (b - 2**31 + 1) for a, b in ((4, -3), (255, 1)))
    wrapped = (exact + 2**31) % 2**32 - 2**31
    assert run(lambda x: qnn.dense(x, w, *zeros, *scales, 1), x).item() == wrapped
    x, w = x[..., None, None], w[..., None, None]
    assert run(lambda x: qnn.conv2d(x, w, *zeros, *scales, (1, 1), 1), x).item() == wrapped
