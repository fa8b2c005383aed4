"""Seeded layers that are large enough for the native target's special kernels, with masks, uneven
weights, narrow floats and every quantised form. Also seeded loops, and decoders with a cache."""

import random

import numpy as np

from xrelay import relay
from xrelay.dialects.dtypes import numpy_dtype

nn, qnn = relay.nn, relay.qnn


class Layers:
    def __init__(self, seed, dtypes=("float32",) * 10 + ("float16", "bfloat16", "float64")):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.choose(*dtypes)
        self.stored = self.choose(None, None, None, "int8", "uint8")
        if self.dtype != "float32":
            self.stored = None
        self.widths = (1, 8, 16, 24, 33, 64, 96, 128, 256)

    def choose(self, *options):
        return self.random.choice(options)

    def floats(self, *shape, scale=1.0):
        return np.asarray(self.numbers.normal(size=shape) * scale).astype(numpy_dtype(self.dtype))

    def coding(self):
        zero = self.choose(-128, -128, 0, self.random.randint(-30, 30))
        zero += 128 * (self.stored == "uint8")
        return np.float32(self.random.uniform(0.02, 0.08)), np.array(zero, self.stored)

    def pair(self, x):
        if not self.stored:
            return x
        coding = self.coding()
        return qnn.dequantize(qnn.quantize(x, *coding, out_dtype=self.stored), *coding)

    def codes(self, *shape):
        spread = self.choose(20, 50, 300)
        return self.numbers.normal(0, spread, shape).clip(-128, 127).astype(np.int8)

    def weight(self, *shape, axis=0):
        scale = (np.prod(shape) / shape[axis]) ** -0.5
        if self.stored:
            steps = np.float32(
                self.numbers.uniform(0.01, 0.02, self.choose((), shape[axis])) * scale
            )
            zero = np.full(steps.shape, self.choose(0, 0, 0, 3), np.int8)
            return qnn.dequantize(self.codes(*shape), steps, zero, axis=axis)
        factor = self.choose(
            *[lambda: 1] * 5,
            lambda: self.numbers.random(shape) < 0.2,
            lambda: np.exp(self.numbers.normal(size=(shape[1], *[1] * (len(shape) - 2)))),
            lambda: 1 + 99 * (self.numbers.random(shape) < 0.001),
        )()
        return relay.const(self.floats(*shape, scale=scale * factor))

    def finish(self, x, axis, before=None):
        size = x.shape[axis]
        if self.choose(0, 1, 1):
            x = nn.bias_add(x, self.floats(size, scale=0.3), axis)
        if self.choose(0, 0, 0, 1):
            vectors = [self.floats(size) for _ in range(4)]
            x = nn.batch_norm(x, *vectors[:3], abs(vectors[3]) + vectors[3] * 0 + 1, axis=axis)[0]
        if before is not None and before.shape == x.shape and self.choose(0, 1):
            x = self.pair(x) + before
        return self.pair(self.activation(x))

    def activation(self, x):
        return self.choose(
            *(lambda x: x, nn.relu, nn.relu, nn.relu, lambda x: relay.clip(x, 0, 6)),
            *(nn.silu, nn.gelu, nn.hard_swish, nn.leaky_relu),
        )(x)

    def convolution(self, x):
        channels = x.shape[1]
        width = self.choose(channels, channels, *self.widths)
        kind = self.choose("1x1", "1x1", "3x3", "3x3", "3x3", "any", "depthwise", "grouped", "up")
        if kind == "up":
            weight = self.weight(channels, min(width, 33), *[self.choose(2, 3, 4)] * 2, axis=1)
            return self.finish(
                nn.conv2d_transpose(x, weight, strides=2, padding=self.choose(0, 1)), 1
            )
        taps = {"1x1": (1, 1), "3x3": (3, 3)}.get(kind) or self.choose(
            (3, 3), (3, 3), (5, 5), (1, 7), (3, 1), (2, 2), (4, 3)
        )
        groups = 1
        if kind in ("depthwise", "grouped"):
            fitting = [n for n in (2, 4, 8, channels // 2) if n and channels % n == 0]
            each = 1 if kind == "depthwise" else self.choose(channels, *fitting)
            groups, width = channels // each, channels * self.choose(1, 1, 2)
        width = min(width, 128) if groups == 1 and kind != "1x1" else width
        dilation = self.choose(1, 1, 1, 1, 2)
        options = {"strides": self.choose(1, 1, 1, 2), "dilation": dilation, "groups": groups}
        options["padding"] = [size // 2 * dilation for size in taps]
        if self.stored and self.choose(0, 0, 1):
            weight = self.codes(width, channels // groups, *taps)
            return self.finish(self.on_bytes(qnn.conv2d, x, weight, 0, **options), 1, x)
        weight = self.weight(width, channels // groups, *taps)
        return self.finish(nn.conv2d(x, weight, **options), 1, x)

    def on_bytes(self, product, x, weight, axis, **options):
        """ONNX's operator form, or its dynamic one."""
        scale, zero = self.coding()
        if self.choose(0, 0, 1):
            data, scale, zero = qnn.dynamic_quantize(x)
        else:
            data = qnn.quantize(x, scale, zero, out_dtype=self.stored)
        sums = product(data, weight, zero, np.int8(self.choose(0, 0, 2)), **options)
        step = np.float32(0.015 * (weight.size / weight.shape[axis]) ** -0.5)
        return relay.cast(sums, "float32") * (scale * step)

    def between(self, x):
        """What stands between two convolutions."""
        channels = x.shape[1]

        def excite():
            means = self.pair(nn.global_avg_pool2d(x))
            return x * self.pair(
                relay.sigmoid(nn.conv2d(means, self.weight(channels, channels, 1, 1)))
            )

        return self.pair(
            self.choose(
                excite,
                lambda: nn.max_pool2d(x, 3, self.choose(1, 2), padding=1),
                lambda: nn.avg_pool2d(x, 3, self.choose(1, 2), padding=1),
                lambda: relay.concatenate([x, self.pair(-x)], 1),
                lambda: nn.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)]),
            )()
        )

    def dense(self, x):
        depth = x.shape[-1]
        width = self.choose(depth, 1, 17, 64, 100, 256, 384)
        kind = self.choose("dense", "matmul", "packed")
        if kind == "packed" and self.stored:
            y = self.on_bytes(qnn.matmul, x, self.codes(depth, width), 1)
        elif kind == "packed" and self.dtype in ("float32", "float16"):
            bits, block = self.choose(2, 4, 8), self.choose(16, 32, 128)
            blocks = -(-depth // block)
            codes = self.numbers.integers(0, 256, (width, blocks * block * bits // 8), np.uint8)
            scales = self.floats(width, blocks, scale=depth**-0.5 / 2**bits)
            sizes = {"columns": depth, "block_size": block, "bits": bits}
            y = nn.dense(x, qnn.dequantize_blocks(codes, scales, **sizes))
        elif kind == "dense":
            y = nn.dense(x, self.weight(width, depth))
        else:
            y = x @ self.weight(depth, width, axis=1)
        return self.finish(y, -1, x)

    def norm(self, x):
        gamma, beta = self.floats(x.shape[-1]), self.floats(x.shape[-1])
        return self.pair(
            nn.layer_norm(x, gamma, beta) if self.choose(0, 1) else nn.rms_norm(x, gamma)
        )

    def attention(self, q, k, v, seen=None):
        """Whole or spelled out. `seen` is a mask of bools."""
        zero = self.floats() * 0
        hidden = np.asarray(
            self.choose(-np.inf, -np.inf, -1e4, -1e9 if self.dtype != "float16" else -6e4),
            zero.dtype,
        )
        if q.shape[1] != k.shape[1] or self.choose(0, 1):
            masks = (
                []
                if seen is None
                else [self.choose(seen, relay.where(seen, zero.astype(hidden.dtype), hidden))]
            )
            options = {"is_causal": self.choose(False, True), "softcap": self.choose(0.0, 0.0, 5.0)}
            return nn.attention(q, k, v, *masks, **options)
        scores = q @ relay.transpose(k, (0, 1, 3, 2)) * q.shape[3] ** -0.5
        if seen is not None and self.choose(0, 1):
            scores = relay.where(seen, scores, hidden)
        elif seen is not None:
            scores = scores + relay.where(seen, zero.astype(hidden.dtype), hidden)
        return nn.softmax(scores) @ v

    def traced(self, model, shapes, sizes):
        """The module, and its inputs for each choice of the named dims. `seen` is a mask."""
        dtypes = {name: "bool" if name == "seen" else self.dtype for name in shapes}
        module = relay.trace(model, **{k: relay.tensor(s, dtypes[k]) for k, s in shapes.items()})
        return module, [
            {name: self.data(name, [each.get(d, d) for d in s]) for name, s in shapes.items()}
            for each in sizes
        ]

    def data(self, name, shape):
        if name == "seen":
            return self.numbers.random(shape) < self.choose(0.1, 0.7, 0.95)
        return self.floats(*shape, scale=self.choose(1, 1, 1, 0.1, 4))

    def dim(self, name, *sizes):
        return self.choose(name, self.choose(*sizes), self.choose(*sizes))

    def sizes(self, **choices):
        return [{name: self.choose(*each) for name, each in choices.items()} for _ in range(2)]


def images(n):
    sides, channels = (3, 7, 8, 13, 14, 20, 28), n.choose(1, 3, 8, 16, 32, 48, 50, 64, 96, 128)
    shape = [
        n.choose(1, 1, 2, "n"),
        channels,
        *n.choose(("h", "w"), *[n.random.choices(sides, k=2)] * 2),
    ]
    is_last = n.choose(0, 1)

    def model(x):
        x = n.pair(
            n.choose(lambda x: x, nn.relu)(relay.transpose(x, (0, 3, 1, 2)) if is_last else x)
        )
        for _ in range(n.choose(1, 1, 2, 2, 3)):
            x = n.convolution(n.between(x) if n.choose(0, 0, 0, 1) else x)
        return x

    shape = [shape[0], *shape[2:], channels] if is_last else shape
    return n.traced(model, {"x": shape}, n.sizes(n=(1, 2), h=sides, w=sides))


def wide_images(n):
    """Many channels after a ReLU, as the sparse kernel and Winograd's method want."""
    sides, channels = (8, 9, 14, 19, 28), n.choose(48, 64, 70, 128, 144)
    n.widths = (64, 128, 144, 256)

    def model(x):
        x = relay.transpose(x, (0, 3, 1, 2))
        x = n.pair(n.choose(nn.relu, nn.relu, lambda x: relay.clip(x, 0, 6))(x))
        return n.convolution(n.between(x) if n.choose(0, 0, 1) else x)

    shape = (n.choose(1, 1, 2), n.dim("h", *sides), n.choose(*sides), channels)
    return n.traced(model, {"x": shape}, n.sizes(h=(1, *sides)))


def rows(n):
    counts = (1, 1, 2, 3, 5, 13, 40, 70)

    def model(x):
        x = n.pair(n.choose(lambda x: x, nn.relu)(x))
        for _ in range(n.choose(1, 1, 2)):
            x = n.dense(n.norm(x) if n.choose(0, 0, 1) else x)
        return x

    shape = [*n.choose((), (1,), (2,)), n.dim("n", *counts), n.choose(7, 32, 64, 130, 256, 600)]
    return n.traced(model, {"x": shape}, n.sizes(n=(0, *counts)))


def heads(n):
    queries, keys = (1, 1, 2, 8, 9, 33, 70), (1, 5, 16, 67, 300)
    batch, shared, size = n.choose(1, 2, "n"), n.choose(1, 2, 3), n.choose(4, 16, 24, 64)
    s, t = n.dim("s", *queries), n.dim("t", *keys)
    shapes = {
        "q": (batch, shared * n.choose(1, 1, 3), s, size),
        "k": (batch, shared, t, size),
        "v": (batch, shared, t, n.choose(size, 5)),
    }
    if n.choose(0, 1, 1):
        shapes["seen"] = n.choose((s, t), (batch, 1, 1, t), (batch, 1, s, t))
    return n.traced(n.attention, shapes, n.sizes(n=(1, 3), s=queries, t=keys))


def random_layers(seed):
    """A module, and two sets of inputs for it."""
    n = Layers(seed)
    return n.choose(images, images, wide_images, wide_images, rows, rows, heads)(n)


def random_loop(seed):
    """A function that calls itself as its last step, as often as the data decides."""
    n = Layers(seed, ["float32"])
    width, limit, grows = n.choose(1, 3, 16), n.choose(0, 1, 3, 6), n.choose(0, 0, 1)
    kind, count = relay.tensor(("m", width)), relay.tensor((), "int32")

    def step(x, y):
        return n.choose(
            lambda: relay.tanh(x @ n.weight(width, width, axis=1)) + y,
            lambda: nn.softmax(x, n.choose(0, 1)) - y,
            lambda: relay.where(y > 0.0, x, -x),
            lambda: relay.cumsum(x, axis=n.choose(0, 1)) * 0.25,
            lambda: n.pair(x + relay.sum(y, 0)),
            lambda: y,
        )()

    @relay.function(count, kind, kind, result=kind)
    def repeat(k, x, y):
        def again():
            return repeat(k - 1, *n.random.sample([step(x, y), n.choose(x, y, step(y, x))], 2))

        def either():
            return relay.if_(relay.equal(k, 2), again, again)

        return relay.if_(k < 1, lambda: x - y, n.choose(again, either))

    def model(x, seen):
        times = n.choose(limit, relay.sum(relay.cast(seen, "int32")))
        x = relay.concatenate([x, -x], 0) if grows else x
        return repeat(times, x, relay.sigmoid(x))

    return n.traced(model, {"x": (n.dim("n", 1, 4), width), "seen": (limit,)}, n.sizes(n=(1, 2, 9)))


def random_decoder(seed):
    """A module whose results after the first are the next values of its inputs after the first.
    Also the first values of those, and the first input of each of some calls."""
    n = Layers(seed, ["float32"] * 5 + ["float16"])
    batch, shared, size = n.choose(1, 2), n.choose(1, 2), n.choose(4, 16, 24)
    axis, repeats = n.choose(1, 2, 2), n.choose(1, 1, 2)

    def laid(x):
        return x if axis == 2 else relay.transpose(x, (0, 2, 1, 3))

    def model(x, keys, values, total):
        new = [laid(x @ n.weight(size, size, axis=1)) for _ in "kv"]
        joined = [relay.concatenate(pair, axis) for pair in zip((keys, values), new)]
        y = n.attention(relay.concatenate([x] * repeats, 1), *map(laid, joined))
        y = n.choose(y, y, y + total, y + relay.sum(values), y * relay.mean(joined[0]))
        joined[1] = n.choose(*[joined[1]] * 4, relay.tanh(joined[1]), joined[0])
        return y, *joined, n.choose(total, total * 0.5 + relay.mean(y, (0, 1, 2)))

    cache = (batch, shared, "t", size) if axis == 2 else (batch, "t", shared, size)
    shapes = {"x": (batch, shared, "s", size), "keys": cache, "values": cache, "total": (size,)}
    lengths = [n.choose(1, 1, 1, 2, 9, 40) for _ in range(n.choose(3, 8))]
    module, calls = n.traced(model, shapes, [{"s": s, "t": 0} for s in lengths])
    states = {name: np.zeros_like(x) for name, x in calls[0].items() if name != "x"}
    return module, states, [call["x"] for call in calls]
