"""Quantised ops equal the interpreter's to the bit, with every processor's instructions."""

from functools import partial

import numpy as np
import pytest
from emulated_dots import PROCESSORS, assemble, emulate
from native_helpers import as_tuple, check, compile_whole, families, floats, trace

import xrelay
from xrelay import relay

qnn = relay.qnn
CHANNELS_LAST = {"data_layout": "NWC", "kernel_layout": "WIO"}
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, 2.5, -0.5, 3e38, -3e38, 1e-45, 127.5, 255.5]


def exactly(module, *argument_lists):
    exe = compile_whole(module)
    for arguments in argument_lists:
        pairs = map(as_tuple, (exe(*arguments), xrelay.interpret(module, *arguments)))
        for found, expected in zip(*pairs, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
    return exe


def integers(dtype, *shape, seed=0):
    """Half of them are at an end of the range, where products would saturate."""
    rng, limits = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    half = (limits.max - limits.min) // 2
    wide = rng.integers(limits.min - half, limits.max + half, shape)
    return np.asarray(wide.clip(limits.min, limits.max), dtype)


def weights(kind, *shape):
    """With the zero points of the last axis."""
    if kind == "uint8":
        return integers("uint8", *shape), integers("uint8", shape[-1], seed=1)
    reach = {"int8": 128, "int7": 64, "just over int7": 65}[kind]
    return integers("int8", *shape).clip(-reach, min(reach, 127)), np.int8(0)


@pytest.fixture(params=["host", *PROCESSORS])
def cpu(request, monkeypatch):
    emulate(request.param, monkeypatch)


@pytest.mark.parametrize(
    ("dtype", "kind", "depth", "columns"),
    [("uint8", "int8", 37, 70), ("int8", "int7", 64, 16), ("uint8", "uint8", 6, 1)],
)
def test_product_with_weights(cpu, dtype, kind, depth, columns):
    w, w_zero = weights(kind, depth, columns)
    module = trace(lambda x, z: qnn.matmul(x, w, z, w_zero), (2, "n", depth), (), dtype=dtype)
    exactly(module, *([integers(dtype, 2, n, depth), integers(dtype, seed=n)] for n in (0, 1, 67)))


@pytest.mark.parametrize("name", ["host", "haswell"])
@pytest.mark.parametrize("kind", ["int7", "just over int7"])
def test_no_pair_of_products_saturates(name, kind, monkeypatch):
    emulate(name, monkeypatch)
    w, zero = weights(kind, 64, 16)
    module = trace(lambda x: qnn.matmul(x, w, np.uint8(0), zero), (3, 64), dtype="uint8")
    exactly(module, [np.full((3, 64), 255, np.uint8)])


@pytest.mark.parametrize("name", ["host", "znver5"])
@pytest.mark.parametrize(
    ("left", "right", "left_zero", "right_zero"),
    [
        (("b", "n", "k"), ("b", "k", "m"), ("n", 1), ("m",)),
        (("n", 8), ("b", 8, "m"), (8,), (8, 1)),
        (("k",), ("k", "m"), (), ()),
        (("b", "n", "k"), ("k",), (), ("k",)),
    ],
)
def test_product_of_two_inputs(name, left, right, left_zero, right_zero, monkeypatch):
    emulate(name, monkeypatch)
    typed = list(zip((left, right, left_zero, right_zero), ("uint8", "int8") * 2))
    module = trace(lambda a, b, y, z: qnn.matmul(a, b, y, z), *typed)
    runs = [(2, 7, 33, 19), (1, 1, 1, 1), (3, 2, 0, 5), (2, 0, 4, 3), (1, 70, 12, 65)]
    sizes = [dict(zip("bnkm", run)) for run in runs]
    exactly(module, *([integers(t, *(s.get(d, d) for d in x)) for x, t in typed] for s in sizes))


@pytest.mark.parametrize("zero", [integers("uint8", 5, 1), integers("uint8", 12), np.int32(-300)])
def test_zero_points_of_rows_or_of_the_depth(zero, monkeypatch):
    emulate("znver5", monkeypatch)
    w, w_zero = weights("uint8", 2, 12, 9)
    module = trace(
        lambda x: qnn.matmul(relay.strided_slice(x, begin=[1], end=[6]), w, zero, w_zero),
        (6, 12),
        dtype="uint8",
    )
    exactly(module, [integers("uint8", 6, 12)])


@pytest.mark.parametrize("name", ["host", "znver5", "neoverse-n1"])
@pytest.mark.parametrize(
    ("kind", "inputs", "groups", "padding", "zero"),
    [
        ("int7", 10, 1, 1, np.int8(-128)),
        ("int8", 8, 2, 2, np.int8(77)),
        ("int7", 8, 1, 0, None),
        ("int8", 9, 1, 1, None),
        ("uint8", 12, 1, 1, np.int8(3)),
        ("int8", 1, 6, 1, np.int8(-5)),
        ("uint8", 3, 1, 1, None),
    ],
)
def test_convolution(name, kind, inputs, groups, padding, zero, monkeypatch):
    emulate(name, monkeypatch)
    w, w_zero = weights(kind, 3, 2, inputs, 18)
    options = {"groups": groups, "padding": padding, "strides": (1, 2)}
    module = trace(
        lambda x, z: qnn.conv2d(x, w.T, z if zero is None else zero, w_zero, **options),
        ("n", groups * inputs, "h", 7),
        (),
        dtype="int8",
    )
    images = (integers("int8", n, groups * inputs, h, 7) for n, h in [(2, 9), (1, 2), (0, 3)])
    exactly(module, *([image, np.array(-101, np.int8)] for image in images))


def test_convolution_with_weights_that_are_inputs():
    shapes = (2, 9, 11), (5, 9, 3), (1,), (5,)
    module = trace(lambda x, w, y, z: qnn.conv1d(x, w, y, z, padding=1), *shapes, dtype="uint8")
    exactly(module, [integers("uint8", *shape) for shape in shapes])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32"])
@pytest.mark.parametrize(
    ("parameters", "options"),
    [((), {}), ((14,), {"axis": 1}), (("n", 4, 3), {"axis": -2, "block_size": 4})],
)
def test_quantize_and_dequantize(dtype, parameters, options):
    def round_trip(x, scale, zero):
        quantized = qnn.quantize(x, scale, zero, out_dtype=dtype, **options)
        return quantized, qnn.dequantize(quantized, scale, zero, **options)

    def arguments(n):
        x, shape = floats(n, 14, 3) * 99, [n if dim == "n" else dim for dim in parameters]
        x[:, :, 0] = EDGES
        scale = np.asarray(abs(floats(*shape)) if n > 1 else np.ones(shape, np.float32))
        return x, scale, integers(dtype, *shape)

    module = trace(round_trip, ("n", 14, 3), parameters, (parameters, dtype))
    exactly(module, *map(arguments, (0, 1, 9)))


@pytest.mark.parametrize("name", ["host", "znver5"])
def test_dynamic_quantize(name, monkeypatch):
    emulate(name, monkeypatch)
    module = trace(lambda x: qnn.dynamic_quantize(x), ("n",))
    plain = [f(floats(n)) for n in (0, 1, 33, 1025, 70_001) for f in (np.positive, abs, np.sign)]
    odd = [np.float32([*[base] * 70, edge]) for edge in (*EDGES, -np.nan) for base in (0, -2, 3)]
    exactly(module, *([x] for x in (*plain, *odd, -abs(floats(50)))))


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (5, 1, 7)])
def test_dynamic_quantize_of_a_static_view(shape):
    module = trace(lambda x: qnn.dynamic_quantize(relay.transpose(x)), shape)
    exactly(module, [np.asarray(floats(*shape))])


def test_scales_and_zero_points_are_the_epilogue_of_the_product():
    (w, w_zero), scales, bias = weights("int7", 40, 24), abs(floats(24)), floats(24)

    def layer(x):
        q, scale, zero = qnn.dynamic_quantize(x)
        return relay.cast(qnn.matmul(q, w, zero, w_zero), "float32") * (scale * scales) + bias

    steps = families(exactly(trace(layer, ("n", 40)), [floats(9, 40)]))
    assert steps.index("matmul") == len(steps) - 1


def test_constant_bytes_are_dequantized_once():
    w, zero = integers("int8", 20, 9), np.int8(1)
    module = trace(lambda x: x @ qnn.dequantize(w, floats(9), zero), ("n", 20))
    assert families(check(module, [floats(7, 20)])) == ["matmul"]


def test_constant_blocks_on_the_left_are_unpacked_once():
    blocks = np.hstack([np.ones((3, 1), np.float16).view(np.uint8), integers("uint8", 3, 16)])
    options = {"format": "gguf:q4_0", "shape": (3, 32)}
    module = trace(
        lambda x: relay.nn.dense(qnn.dequantize_packed(blocks.ravel(), **options), x), ("n", 32)
    )
    assert families(check(module, [floats(2, 32)])) == ["matmul"]


def qdq_layer(product, w, axis, shape, scale=0.25):
    """Scales that are powers of two make float32 as exact as integers are."""
    count = w.shape[axis]
    scales, zeros = np.float32(2.0) ** -(np.arange(count, dtype="f") % 5), integers("int8", count)

    def layer(x):
        data = qnn.dequantize(x, np.float32(scale), np.uint8(131))
        return product(data, qnn.dequantize(w, scales, zeros // 64, axis=axis))

    return trace(layer, shape, dtype="uint8")


@pytest.mark.parametrize(
    ("product", "weight", "axis", "data", "is_integer"),
    [
        (relay.nn.matmul, (20, 9), 1, (2, 5, 20), True),
        (relay.nn.dense, (9, 20), 0, (20,), True),
        (relay.nn.matmul, (20, 20), 0, (5, 20), False),
        (partial(relay.nn.matmul, transpose_a=True), (20, 9), 1, (20, 20), False),
        (partial(relay.nn.conv2d, padding=1), (10, 8, 3, 2), 0, (2, 8, 5, 4), True),
        (partial(relay.nn.conv1d, **CHANNELS_LAST), (2, 9, 5), 2, (1, 5, 9), True),
        (relay.nn.conv1d, (8, 8, 2), 1, (1, 8, 5), False),
    ],
)
def test_a_product_of_dequantized_bytes(product, weight, axis, data, is_integer, monkeypatch):
    module = qdq_layer(product, integers("int8", *weight) // 2, axis, data)
    exactly(module, [integers("uint8", *data)])
    listings = assemble("znver5", module, monkeypatch)
    assert any("vpdpbusd" in listing for listing in listings) == is_integer


@pytest.mark.parametrize(("depth", "scale"), [(140_000, 0.25), (16, np.inf)])
def test_a_product_stays_in_float_if_integers_would_differ(depth, scale):
    module = qdq_layer(relay.nn.matmul, np.full((depth, 2), -128, np.int8), 1, (depth,), scale)
    x = np.zeros(depth, np.uint8)
    x[0] = 131
    check(module, [x], tolerance=1e-2)


@pytest.mark.parametrize("zeros", [(40_000, 3), (-3, -(2**31))])
def test_zero_points_beyond_16_bits(zeros):
    x, w = integers("uint8", 1, 5, 8), integers("int8", 1, 8, 6)
    zeros = [np.array(each, np.int32) for each in zeros]

    def products(x, given):
        first, second = map(relay.const, zeros)
        return (
            *(qnn.matmul(x, w[0], zero, second) for zero in (first, given)),
            *(qnn.conv1d(x, w, zero, second, **CHANNELS_LAST) for zero in (first, given)),
        )

    types = {"x": relay.tensor(x.shape, "uint8"), "given": relay.tensor((), "int32")}
    exactly(relay.trace(products, **types), (x, zeros[0]))
