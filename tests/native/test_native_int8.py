"""Layers with constant int8 weights: exact at any size, and in bytes from one to the next."""

import itertools

import numpy as np
import pytest
from emulated_dots import emulate
from native_helpers import families, fenced, floats, plan_of, trace
from test_native_quantized import exactly, integers, weights

from xrelay import relay
from xrelay.passes.use_integer_products import UseIntegerProducts
from xrelay.targets.native.kernels.int8 import winograd

qnn = relay.qnn


def small_bytes(dtype, shape, mean, rng):
    """As after a ReLU."""
    sizes = np.minimum(rng.exponential(mean, shape), 255).astype(int) * (rng.random(shape) < 0.6)
    return (sizes + np.iinfo(dtype).min).astype(dtype)


@pytest.mark.parametrize("seed", range(12))
def test_random_convolutions(seed, monkeypatch):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    emulate(("host", "host", "znver5", "neoverse-n1")[seed % 4], monkeypatch)
    whole, grouped = (1, pick(1, 3, 33), pick(5, 24, 120)), (4, pick(2, 32), pick(3, 20))
    groups, inputs, outputs = (whole, grouped, (pick(8, 70), 1, pick(1, 2)))[seed % 3]
    rank, dtype = pick(1, 2, 2, 3), pick("int8", "uint8")
    taps, strides, dilation = ([pick(1, 2, 3) for _ in range(rank)] for _ in range(3))
    options = {"strides": strides, "dilation": dilation, "groups": groups}
    options["padding"] = [pick(0, 1, 4) for _ in range(2 * rank)]
    w, w_zero = weights(pick("int8", "int7", "uint8"), *taps[::-1], inputs, groups * outputs)
    zero = np.dtype(dtype).type(pick(np.iinfo(dtype).min, 7))
    convolve = getattr(qnn, f"conv{rank}d")
    shape = ("n", groups * inputs, *(7,) * (rank - 1), "w")
    module = trace(lambda x: convolve(x, w.T, zero, w_zero, **options), shape, dtype=dtype)
    wild = integers(dtype, 2, *shape[1:-1], 7)
    tame = small_bytes(dtype, (1, *shape[1:-1], 200 // rank**2), 9, rng)
    exactly(module, [fenced(wild)], [fenced(tame)])


@pytest.mark.parametrize(
    ("name", "channels", "taps"),
    [
        ("haswell", 24, (5, 5)),
        ("haswell", 37, (3, 10)),
        ("x86-64", 3, (4, 1)),
        ("host", 50, (1, 2)),
    ],
)
def test_depthwise_windows_in_parts(name, channels, taps, monkeypatch):
    emulate(name, monkeypatch)
    w, zeros = integers("int8", channels, 1, *taps), (np.int8(5), np.int8(0))
    options, shape = {"groups": channels, "padding": 2}, (1, channels, 4, 61)
    module = trace(lambda x: qnn.conv2d(x, w, *zeros, **options), shape, dtype="int8")
    exactly(module, [fenced(integers("int8", *shape))])


def test_sums_in_16_bits_at_their_limit(monkeypatch):
    """Each row has one burst, which is parallel to the weights, so that the bound is met."""
    emulate("haswell", monkeypatch)
    w = np.int8([[127, -128, 1, 0] * 16] * 512)
    module = trace(lambda x: qnn.matmul(x, w, np.uint8(0), np.int8(0)), ("n", 512), dtype="uint8")
    bursts = [(n, 256 // (n // 2) + by) for n in (4, 16, 32, 64, 128) for by in (-1, 0, 1)]
    arrays = []
    for length, height in (*bursts, (1, 255), (2, 255), (512, 255)):
        arrays.append(x := np.zeros((13, 512), np.uint8))
        x[[0, 7], :length] = x[12, -length:] = height
    exactly(module, *([x] for x in arrays))


@pytest.mark.parametrize(
    ("name", "reach", "dtype"), [("haswell", 128, "int8"), ("skylake-avx512", 64, "uint8")]
)
def test_signed_sums_in_16_bits_at_their_limit(name, reach, dtype, monkeypatch):
    """Bursts meet the bounds on chains, on pairs and on a byte's distance from the zero point."""
    emulate(name, monkeypatch)
    w, limits = np.int8([[reach - 1, -reach, 1, 0] * 26] * 200), np.iinfo(dtype)
    module = trace(lambda x, zero: qnn.matmul(x, w, zero, np.int8(0)), ("n", 200), (), dtype=dtype)
    bursts = [(n, 65536 // reach // n + by) for n in (16, 32, 64, 128) for by in (-1, 0, 1)]
    bursts += [(2, 63), (2, 64), (2, 65), (1, 126), (1, 127), (1, 129), (2, 255), (200, 255)]
    calls = []
    for (length, height), zero in itertools.product(bursts, (0, 120, 255)):
        x = np.full((13, 200), zero)
        x[0, :length], x[7, :length], x[12, -length:] = zero + height, zero - height, zero + height
        calls.append([np.array(each + limits.min, dtype) for each in (x.clip(0, 255), zero)])
    exactly(module, *calls, [calls[-1][0][:1], calls[-1][1]])


@pytest.mark.parametrize(("name", "is_signed"), [("haswell", False), ("skylake-avx512", True)])
def test_one_row_as_far_from_its_zero_point_as_can_be(name, is_signed, monkeypatch):
    emulate(name, monkeypatch)
    w = integers("int8", 70, 100)
    w[:, 0], w[:, 1] = -128, 127

    def product(x, zero):
        return qnn.matmul(x, w, zero if is_signed else np.uint8(0), np.int8(0))

    rows = [np.full((1, 70), n, np.uint8) for n in (0, 15, 240, 255)] + [integers("uint8", 1, 70)]
    calls = ([x, np.array(zero, np.uint8)] for x in rows for zero in (0, 255))
    exactly(trace(product, (1, 70), (), dtype="uint8"), *calls)


@pytest.mark.parametrize(
    ("name", "side", "channels", "is_chosen"),
    [
        ("znver5", 56, 64, True),
        ("znver5", 16, 256, False),
        ("znver5", "side", 64, True),
        ("znver5", "side", 256, False),
        ("haswell", 16, 256, True),
        ("neoverse-n1", 56, 64, False),
    ],
)
def test_winograds_method_must_repay_its_larger_weights(
    name, side, channels, is_chosen, monkeypatch
):
    emulate(name, monkeypatch)
    w, zeros = np.ones((channels, channels, 3, 3), np.int8), (np.uint8(0), np.int8(0))
    shape = 1, channels, side, side
    module = trace(lambda x: qnn.conv2d(x, w, *zeros, padding=1), shape, dtype="uint8")
    assert ("winograd" in str(plan_of(module))) == is_chosen


@pytest.mark.parametrize(
    ("name", "channels", "outputs"), [("host", 65, 72), ("haswell", 32, 48), ("znver5", 64, 64)]
)
def test_winograds_method_is_exact(name, channels, outputs, monkeypatch):
    """Stripes and checks of the extreme bytes make the transforms as large as they get."""
    emulate(name, monkeypatch)
    monkeypatch.setattr(winograd, "_is_faster", lambda *_: True)
    w = integers("int8", outputs, channels, 3, 3)
    w[0], w[1], w[2] = -128, 127, np.int8([[127, -128, 127], [-128, 127, -128], [127, -128, 127]])
    zeros, shape = (np.int8(-128), np.int8(0)), ("n", channels, "h", "w")
    module = trace(lambda x: qnn.conv2d(x, w, *zeros, padding=(1, 0, 2, 1)), shape, dtype="int8")
    signs = np.array([1, 1, -1, -1, 1, 1, 1])
    checks = np.where(np.outer(signs[:6], signs) > 0, 127, -128).astype(np.int8)
    images = [np.broadcast_to(x, (1, channels, 6, 7)) for x in (checks, ~checks, np.int8(127))]
    images += [integers("int8", 2, channels, *size) for size in ((1, 2), (9, 22))]
    assert "winograd" in families(exactly(module, *([fenced(x.copy())] for x in images)))


@pytest.mark.parametrize(("channels", "family"), [(114, "winograd"), (115, "convolution")])
def test_winograds_method_needs_results_of_26_bits(channels, family, monkeypatch):
    monkeypatch.setattr(winograd, "_is_faster", lambda *_: True)
    w, zeros = np.full((2, channels, 3, 3), -128, np.int8), (np.uint8(0), np.int8(0))
    module = trace(lambda x: qnn.conv2d(x, w, *zeros), (1, channels, 5, 5), dtype="uint8")
    assert family in families(exactly(module, [np.full((1, channels, 5, 5), 255, np.uint8)]))


@pytest.mark.parametrize(
    ("name", "dtype"), [("host", "int8"), ("host", "uint8"), ("znver5", "int8")]
)
def test_a_network_stays_in_bytes(name, dtype, monkeypatch):
    """Scales that are powers of two make float32 as exact as integers are."""
    emulate(name, monkeypatch)
    least = np.iinfo(dtype).min

    def rounded(x, scale, zero):
        parameters = np.float32(scale), np.dtype(dtype).type(least + zero)
        return qnn.dequantize(qnn.quantize(x, *parameters, out_dtype=dtype), *parameters)

    def layer(x, *shape, **options):
        scales = np.float32(2.0) ** -(np.arange(shape[0], dtype="f") % 3 + 8)
        w = qnn.dequantize(integers("int8", *shape), scales, np.int8(0), axis=0)
        bias = qnn.dequantize(integers("int8", shape[0]).astype("i"), scales, np.int32(0), axis=0)
        return relay.nn.bias_add(relay.nn.conv2d(x, w, **options), bias)

    def network(x):
        x = qnn.dequantize(x, np.float32(1 / 16), np.dtype(dtype).type(least + 77))
        x = rounded(relay.nn.relu(layer(x, 40, 3, 3, 3, padding=1)), 1 / 8, 0)
        x = rounded(relay.nn.max_pool2d(x, pool_size=3, strides=2, padding=1), 1 / 8, 0)
        y = layer(x, 40, 1, 3, 3, padding=1, groups=40)
        y = rounded(relay.clip(y, a_min=-1, a_max=6), 1 / 16, 31)
        y = rounded(layer(y, 40, 40, 1, 1), 1 / 16, 131)
        y = qnn.quantize(x + y, np.float32(1 / 4), np.int32(least + 50), out_dtype=dtype)
        return relay.transpose(y, axes=(0, 2, 3, 1))

    module = trace(network, ("n", 3, 9, 11), dtype=dtype)
    steps = families(exactly(module, [integers(dtype, 2, 3, 9, 11)]))
    assert steps == ["copy", "convolution", "pool", "depthwise", "matmul"]


@pytest.mark.parametrize("name", ["host", "haswell", "znver5", "x86-64"])
def test_a_costly_function_of_bytes_is_looked_up(name, monkeypatch):
    """So it has the interpreter's result to the bit, which a float32 `sigmoid` need not."""
    emulate(name, monkeypatch)

    def silu(x):
        x = qnn.dequantize(x, np.float32(0.04), np.int8(9))
        return qnn.quantize(x * relay.sigmoid(x), np.float32(0.02), np.int8(-99), out_dtype="int8")

    exactly(trace(silu, ("n",), dtype="int8"), [np.arange(259).astype(np.int8)])
    table, x = integers("int8", 256), integers("int8", 3, 100)
    exactly(trace(lambda x: qnn.lookup(x, table), x.shape, dtype="int8"), [x])
    exactly(trace(lambda x, t: qnn.lookup(x, t), x.shape, table.shape, dtype="int8"), [x, table])


def test_a_layer_of_uint8_looks_up_its_activation():
    w, scale = integers("int8", 8, 40), np.float32(1 / 32)

    def rounded(x, zero):
        codes = qnn.quantize(x, scale, np.uint8(zero), out_dtype="uint8")
        return qnn.dequantize(codes, scale, np.uint8(zero))

    def layer(x):
        x = rounded(rounded(x, 120) @ qnn.dequantize(w, np.float32(1 / 128), np.int8(0)), 130)
        return rounded(x * relay.sigmoid(x), 9)

    module = trace(layer, ("n", 8))
    assert families(exactly(module, [floats(50, 8)])) == ["loop", "matmul"]
    UseIntegerProducts().run(module)
    names = {op.name for op in module.walk()}
    assert "relay.qnn.lookup" in names and "relay.sigmoid" not in names


def test_sums_that_are_scaled_beyond_int32_saturate():
    w, zeros = np.int8([[127, -127, 1]] * 4), (np.uint8(0), np.int8(0))

    def layer(x):
        scaled = relay.cast(qnn.matmul(x, w, *zeros), "float32") * np.float32([1e5, 1e5, 0.1])
        return qnn.quantize(scaled, np.float32(1), np.int8(0), out_dtype="int8")

    exactly(trace(layer, (2, 4), dtype="uint8"), [np.full((2, 4), 255, np.uint8)])


@pytest.mark.parametrize("largest", [0.2, 0.9])
def test_relays_requantize(largest):
    """Scales that are powers of two give ties."""
    scales = np.float32([largest, 1 / 8, 1 / 64, 3e-3, 7e-6, 2e-9, 3e-10, 1e-30, 1 / 16 - 4e-9])
    parameters = scales, np.int32(5), np.float32(1), np.int32(-3)
    module = trace(lambda x: qnn.requantize(x, *parameters), ("n", 9), dtype="int32")
    steps = np.arange(-300, 300)[:, None] / 2
    near_ties = (steps / scales).clip(-2e9, 2e9).astype(np.int32) + 5
    exactly(module, *([near_ties + by] for by in (-1, 0, 1)), [integers("int32", 9, 9)])
