"""Seeded networks whose layers are spelled in many ways, in floats or between QDQ pairs, and
seeded targets that take only some of the spellings."""

import random
from functools import partial

import numpy as np

import xrelay
from xrelay import relay
from xrelay.dialects.ir.tensor_op import TensorOp

LAYERS = []
SPELLINGS = """
    reshape transpose squeeze expand_dims nn.batch_flatten concatenate split strided_slice
    broadcast_to nn.pad nn.conv1d nn.conv2d nn.conv2d_transpose nn.dense nn.matmul nn.batch_matmul
    nn.bias_add add subtract multiply divide negative nn.relu clip maximum minimum nn.prelu where
    less mean sum max nn.avg_pool2d nn.max_pool2d nn.global_avg_pool2d nn.global_max_pool2d
    nn.adaptive_avg_pool2d image.resize nn.upsampling exp erf tanh sqrt rsqrt sigmoid nn.gelu
    nn.silu nn.hard_sigmoid nn.hard_swish nn.softmax nn.layer_norm qnn.quantize qnn.dequantize
""".split()  # noqa: SIM905
PATTERNS = (
    "nn.relu(nn.bias_add(nn.conv2d(x, w), b))",
    "clip(add(nn.conv2d(x, w), b))",
    "nn.bias_add(nn.dense(x, w), b)",
    "add(nn.matmul(x, w), b)",
    "multiply(x, sigmoid(x))",
    "qnn.quantize(nn.avg_pool2d(qnn.dequantize(x, a, b)), c, d)",
)
LIMITS = (
    lambda op: not any(getattr(op.spec, "padding", ())) and not getattr(op.spec, "auto_pad", ""),
    lambda op: max(getattr(op.spec, "pool_size", (1,))) <= 3,
    lambda op: not getattr(op.spec, "ceil_mode", False),
    lambda op: getattr(op.spec, "transpose_b", True) and getattr(op.spec, "keepdims", True),
    lambda op: getattr(op.spec, "coordinate_transformation_mode", "half_pixel") == "half_pixel",
    lambda op: op.results[0].type.rank in (2, 4),
)


class Network:
    """Each layer takes an NCHW image and gives one."""

    def __init__(self, seed, stored, dtype):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.stored, self.dtype = self.choose(*stored), dtype

    def choose(self, *options):
        return self.random.choice(options)

    def pair(self, x):
        if self.stored is None:
            return x
        zero = self.random.randint(-20, 20) + 128 * (self.stored == "uint8")
        parameters = np.float32(self.random.uniform(0.03, 0.06)), np.array(zero, self.stored)
        stored = relay.qnn.quantize(x, *parameters, out_dtype=self.stored)
        return relay.qnn.dequantize(stored, *parameters)

    def weight(self, *shape, axis=0):
        if self.stored is None:
            return relay.const(self.numbers.uniform(-0.6, 0.6, shape).astype(self.dtype))
        scale = self.numbers.uniform(0.002, 0.005, self.choose((), shape[axis])).astype(np.float32)
        stored = self.numbers.integers(-127, 128, shape).astype(np.int8)
        return relay.qnn.dequantize(stored, scale, np.zeros(scale.shape, np.int8), axis=axis)

    def finish(self, x, axis=1):
        """Perhaps a bias, then perhaps an activation."""
        channels, ones = x.shape[axis], (1,) * (len(x.shape) - 1 - axis)
        biased = self.choose(
            lambda: x,
            lambda: relay.nn.bias_add(x, self.weight(channels), axis),
            lambda: x + self.weight(channels, *ones),
        )()
        return self.choose(
            lambda x: x,
            relay.nn.relu,
            lambda x: relay.clip(x, 0, self.choose(1.5, np.inf)),
            lambda x: relay.maximum(x, 0.0),
        )(biased)

    def padded(self, x):
        if self.choose(0, 1):
            return x
        widths = [(0, 0), (0, 0), *[(self.choose(0, 1), self.choose(0, 1, 2)) for _ in "HW"]]
        fill = self.choose(0.0, 0.0, 0.0, 0.5, -3.0)
        return self.pair(relay.nn.pad(self.choose(x, self.pair(relay.nn.relu(x))), widths, fill))

    def window(self):
        if self.choose(0, 0, 0, 1):
            return {"auto_pad": "same_upper", "strides": self.choose(1, 2)}
        return {"padding": self.choose(1, 1, (1, 1, 2, 2)), "strides": self.choose(1, 1, 2)}


def layer(function):
    LAYERS.append(function)
    return function


@layer
def convolution(n, x):
    size, groups = n.choose(1, 2, 3), n.choose(1, 1, x.shape[1])
    weight = n.weight(n.choose(1, 2) * groups * (1 + (groups == 1)), x.shape[1] // groups, size, 3)
    return n.finish(relay.nn.conv2d(n.padded(x), weight, groups=groups, **n.window()))


@layer
def on_rows(n, x):
    rows = n.pair(relay.reshape(x, (0, 0, -1)))
    y = n.choose(
        lambda: n.finish(relay.nn.conv1d(rows, n.weight(3, x.shape[1], 2), 3, (1, 0))),
        lambda: relay.nn.max_pool1d(rows, 2, 3, padding=1),
        lambda: relay.nn.avg_pool1d(rows, 3, 3, padding=1, count_include_pad=n.choose(0, 1)),
    )()
    return relay.expand_dims(n.pair(y), n.choose(2, 3))


@layer
def pool(n, x):
    options = {"padding": n.choose(0, 1), "strides": n.choose(1, 2), "ceil_mode": n.choose(0, 0, 1)}
    options["padding"] |= min(x.shape[2:]) < 3
    if n.choose(0, 1):
        return relay.nn.max_pool2d(n.padded(x), 3, **options)
    return relay.nn.avg_pool2d(n.padded(x), 3, count_include_pad=n.choose(0, 1), **options)


@layer
def gate(n, x):
    pooled = n.choose(
        relay.nn.global_avg_pool2d,
        relay.nn.global_max_pool2d,
        partial(relay.mean, axis=(2, 3)),
        partial(relay.max, axis=(2, 3), keepdims=True),
        partial(relay.nn.avg_pool2d, pool_size=x.shape[2:]),
        partial(relay.nn.adaptive_avg_pool2d, output_size=1),
    )(x)
    rows, size = n.pair(relay.nn.batch_flatten(n.pair(pooled))), x.shape[1]
    mixed = n.choose(
        lambda: relay.nn.dense(rows, n.weight(size, size)),
        lambda: rows @ n.weight(size, size, axis=1),
    )()
    return x * n.pair(relay.expand_dims(n.pair(n.finish(mixed)), 2, 2))


@layer
def product(n, x):
    return n.choose(
        lambda: n.finish(x @ n.weight(x.shape[3], 4, axis=1), 3),
        lambda: n.finish(relay.nn.dense(x, n.weight(4, x.shape[3])), 3),
        lambda: relay.nn.matmul(relay.tanh(x), x, **{n.choose("transpose_a", "transpose_b"): 1}),
    )()


@layer
def pointwise(n, x):
    channels = x.shape[1]
    return n.choose(
        *(relay.nn.silu, relay.nn.hard_swish, relay.nn.hard_sigmoid, relay.nn.gelu, relay.negative),
        *(relay.nn.leaky_relu, relay.nn.softmax, relay.nn.log_softmax, relay.sigmoid),
        lambda x: x - n.weight(channels, 1, 1),
        lambda x: x / n.choose(2.0, 3.0),
        lambda x: relay.minimum(x**2.0, 2.0),
        lambda x: x * relay.sigmoid(x),
        lambda x: x * (relay.erf(x / 2**0.5) + 1.0) * 0.5,
        lambda x: x - n.pair(relay.mean(x, n.choose(1, 2, 3), keepdims=True)),
        lambda x: relay.nn.layer_norm(x, n.weight(x.shape[3]), n.weight(x.shape[3]), epsilon=0.1),
    )(x)


@layer
def movement(n, x):
    axis = n.choose(1, 2, 3)
    size = x.shape[axis]
    parts = n.choose(
        lambda: relay.split(x, [size // 2], axis)[::-1] if size > 1 else [x],
        lambda: [relay.strided_slice(x, size // 2, size, axes=axis), x],
        lambda: [relay.take(x, np.int64([n.choose(0, -1)]), axis=axis, mode="wrap"), x],
        lambda: [relay.transpose(x, (0, 1, 3, 2))],
    )()
    return relay.concatenate([n.pair(each) for each in parts], axis)


@layer
def resize(n, x):
    method, times = n.choose("nearest_neighbor", "linear"), 1 + (max(x.shape[2:]) < 9)
    if n.choose(0, 1):
        return relay.nn.upsampling(x, times, 2, method=method, align_corners=n.choose(0, 1))
    mode = n.choose("asymmetric", "pytorch_half_pixel", "align_corners")
    scales = (1, 1, times, n.choose(1.5, 2))
    return relay.image.resize(x, scales=scales, method=method, coordinate_transformation_mode=mode)


def random_network(seed, stored=(None, None, None, "int8", "int8", "uint8"), dtype="float32"):
    """The module, three sets of inputs for it, and whether it is quantised."""
    n = Network(seed, stored, dtype)
    shape = (n.choose(2, 3, 4), n.choose(4, 5, 6), n.choose(4, 6))

    def model(x):
        values = [n.pair(x)]
        for _ in range(n.choose(1, 2, 3, 4)):
            values.append(n.pair(n.choose(convolution, *LAYERS)(n, values[-1])))
        return values[-1], n.choose(*values[1:])

    batch = n.choose(1, 1, 2, "n")
    module = relay.trace(model, x=relay.tensor((batch, *shape), dtype))
    xrelay.apply(module, "simplify")
    size = (3 if batch == "n" else batch, *shape)
    inputs = [{"x": n.numbers.normal(size=size).astype(dtype)} for _ in range(3)]
    return module, inputs, n.stored is not None


def random_target(module, rng, name, legalize=True):
    present = {op.definition.name for op in module.walk() if isinstance(op, TensorOp)}
    share = rng.choice([0.4, 0.6, 0.8])
    names = [op for op in sorted({*SPELLINGS, *present}) if rng.random() < share]
    limit = rng.choice([None, None, None, *LIMITS])
    quantized = "int8" if rng.random() < (0.6 if "qnn.quantize" in present else 0.05) else None
    return xrelay.Target(
        name,
        dict.fromkeys(names, limit),
        {f"p{index}": text for index, text in enumerate(PATTERNS) if rng.random() < 0.15},
        quantized=quantized,
        layout=rng.choice([None, None, "NHWC", "NHWC", "NCHW"]),
        max_bytes=rng.choice([None, None, None, 500, 3000]),
        bind_constants=rng.random() < 0.7,
        legalize=legalize,
        min_ops=rng.choice([1, 1, 1, 2, 4]),
    )
