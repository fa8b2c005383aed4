"""Each rule is checked by running the program before and after `simplify`."""

import tracemalloc

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.checking.comparison import difference
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.verify import verify

RANDOM = np.random.default_rng(0)
SPECIAL = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 1.5], np.float32)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def simplified(function, x):
    """The names of the ops that are left, and the results before and after."""
    module = relay.trace(function, x=relay.tensor(("n", *x.shape[1:]), x.dtype))
    before = xrelay.interpret(module, x)
    xrelay.apply(module, "simplify")
    verify(module)
    after = xrelay.interpret(module, x)
    assert difference(before, after, 1e-5) is None
    return [op.definition.name for op in module.walk() if isinstance(op, TensorOp)], before, after


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: (x * 1 - 0.0) / 1 + -0.0, []),
        (lambda x: x + 0.0, ["add"]),
        (lambda x: x - -0.0, ["subtract"]),
        (lambda x: x * 0, ["multiply"]),
        (lambda x: x / x, ["divide"]),
        (lambda x: 1 / x, ["divide"]),
        (lambda x: 1 / relay.sqrt(x), ["rsqrt"]),
        (lambda x: 2 / relay.sqrt(x), ["sqrt", "divide"]),
        (lambda x: x * np.ones((2, 1), np.float32), ["multiply"]),
        (lambda x: relay.negative(-x), []),
        (lambda x: relay.nn.dropout(x)[0], []),
        (lambda x: relay.nn.dropout(x)[1], ["full"]),
        (lambda x: x.astype("float64").astype("float32"), []),
        (lambda x: x.astype("bool").astype("float32"), ["cast", "cast"]),
        (lambda x: x.astype("float64").astype("float16"), ["cast"]),
        (lambda x: x.astype("float16").astype("float64"), ["cast", "cast"]),
        (lambda x: relay.clip(relay.clip(x, -1, 6), 1, 9), ["clip"]),
        (lambda x: relay.clip(relay.clip(x, 5, 1), 2, 3), ["clip"]),
        (lambda x: relay.reshape_like(x, relay.exp(x)), []),
        (lambda x: relay.cast_like(relay.ones_like(x), x > 0), ["ones", "cast"]),
        (lambda x: relay.where(np.array([True]), x, -x), []),
        (lambda x: relay.concatenate([np.zeros(0, np.float32), x]), []),
    ],
)
def test_identities_keep_every_bit(function, left):
    ops, before, after = simplified(function, SPECIAL)
    assert ops == left
    assert before.tobytes() == after.tobytes()


@pytest.mark.parametrize(
    ("shape", "left"),
    [((-1, 2, 4, 3), ["transpose"]), ((-1, 2, 3, 4), ["reshape", "transpose", "reshape"])],
)
def test_a_transpose_between_reshapes(shape, left):
    def function(x):
        return relay.reshape(relay.transpose(relay.reshape(x, (-1, 3, 4)), (0, 2, 1)), shape)

    assert simplified(function, normal(5, 2, 3, 4))[0] == left


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: relay.clip(x, 0, 255).astype("uint8").astype("int32"), ["clip"]),
        (lambda x: relay.clip(x, 0, 256).astype("uint8").astype("int32"), ["clip", "cast", "cast"]),
        (lambda x: relay.clip(x.astype("uint8").astype("int32"), 0, 255), ["cast", "cast"]),
        (
            lambda x: relay.clip(x.astype("int8").astype("uint32"), -128, 127),
            ["cast"] * 2 + ["clip"],
        ),
    ],
)
def test_casts_and_clips_of_integers(function, left):
    assert simplified(function, np.int32([-300, -1, 0, 200, 256]))[0] == left


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        ([(0, 2, 3, 1), ("NHWC", "NCHW")], []),
        ([("NCHW", "NCHW2c"), ("NCHW2c", "NCHW")], []),
        ([("NCHW", "NHWC"), ("ABCD", "BACD")], ["transpose"]),
        ([(0, 2, 3, 1), ("NHWC", "NCHW2c"), (4, 0, 1, 3, 2)], ["layout_transform"]),
        ([("NCHW", "NCHW2c"), ("NCHW2c", "NHWC4c")], ["layout_transform"]),
        ([("NCHW", "NCHW2c"), ("NCHW2w", "NCHW")], ["layout_transform"] * 2),
    ],
)
def test_layouts_merge(steps, left):
    def program(x):
        for step in steps:
            x = relay.layout_transform(x, *step) if len(step) == 2 else relay.transpose(x, step)
        return x

    assert simplified(program, normal(2, 4, 3, 5))[0] == left


SCALE = np.float32([0.5, 1, 2, 3]).reshape(4, 1, 1)


def convolved(x, groups=1):
    return relay.nn.conv2d(x, normal(4, 4 // groups, 1, 1), groups=groups)


@pytest.mark.parametrize(
    ("function", "multiplies"),
    [
        (lambda x: relay.nn.relu(relay.nn.bias_add(convolved(x), normal(4))) * SCALE, 0),
        (lambda x: SCALE * (convolved(x) + convolved(x, 4) + 1), 0),
        (lambda x: convolved(x) * -SCALE + 1, 0),
        (lambda x: convolved(relay.nn.relu(x * SCALE + 1), 2), 0),
        (lambda x: convolved(x / -SCALE, 4), 0),
        (lambda x: relay.nn.dense(x * SCALE.ravel(), normal(4, 4)) / SCALE.ravel(), 0),
        (lambda x: relay.nn.matmul(x * SCALE[..., 0], normal(4, 4), transpose_a=True), 0),
        (lambda x: convolved(x) * -SCALE, 1),
        (lambda x: relay.nn.bias_add(relay.nn.relu(convolved(x)) * SCALE, normal(4)), 1),
        (lambda x: relay.nn.relu(convolved(x)) * -SCALE + 1, 1),
        (lambda x: convolved(relay.nn.relu(x * -SCALE)), 1),
        (lambda x: convolved(x * SCALE.ravel()) * SCALE.ravel(), 2),
        (lambda x: convolved(x) * (SCALE - 1), 1),
        (lambda x: (convolved(x) + x) * SCALE, 1),
        (lambda x: relay.nn.dense(x, normal(4, 4) * 1e-30) * 1e-30, 1),
        (lambda x: (y := convolved(x)) * SCALE + y, 1),
    ],
)
def test_scales_go_into_weights(function, multiplies):
    x = normal(3, 4, 4, 4)
    x[1], x[2, 0, 0, 0] = 0, np.inf
    left, before, after = simplified(function, x)
    assert left.count("multiply") + left.count("divide") == multiplies
    np.testing.assert_array_equal(np.signbit(before[1]), np.signbit(after[1]))


def test_a_round_trip_that_rounds_an_integer_stays():
    ops, _, _ = simplified(lambda x: x.astype("float64").astype("int64"), np.array([2**53 + 1]))
    assert ops == ["cast", "cast"]


def batch_norm(x, channels, axis=1, variance=1.0, gamma=None):
    gamma = normal(channels) if gamma is None else np.full(channels, gamma, np.float32)
    statistics = normal(channels), normal(channels), np.full(channels, variance, np.float32)
    return relay.nn.batch_norm(x, gamma, *statistics, axis=axis, epsilon=0.0)[0]


def convolution(x, **options):
    return relay.nn.conv2d(x, normal(4, 4, 4, 4), **options)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: batch_norm(convolution(x), 4), "nn.conv2d"),
        (lambda x: batch_norm(relay.nn.bias_add(convolution(x), normal(4)), 4), "nn.conv2d"),
        (
            lambda x: batch_norm(convolution(x, data_layout="NHWC", kernel_layout="HWIO"), 4, -1),
            "nn.conv2d",
        ),
        (lambda x: batch_norm(relay.nn.dense(x, normal(4, 4)), 4, 3), "nn.dense"),
        (lambda x: batch_norm(x @ normal(4, 4), 4, 3), "nn.matmul"),
        (lambda x: batch_norm(x @ normal(4, 4), 4, 1), "nn.matmul multiply"),
        (lambda x: batch_norm(convolution(x), 4, gamma=0), "nn.conv2d multiply"),
        (lambda x: (c := convolution(x), batch_norm(c, 4)), "nn.conv2d multiply"),
    ],
)
def test_batch_norm_folds_where_it_may(function, left):
    assert simplified(function, normal(2, 4, 4, 4))[0] == [*left.split(), "nn.bias_add"]


def test_batch_norm_with_an_infinite_factor_stays():
    assert simplified(lambda x: batch_norm(x, 4, variance=0), normal(2, 4))[0] == ["nn.batch_norm"]


def test_merged_data_dependent_ops_share_their_dim():
    def function(x):
        first, second = relay.argwhere(x), relay.argwhere(x)
        return first, relay.full(1.0, relay.shape_of(second))

    assert simplified(function, SPECIAL)[0] == ["argwhere", "full"]


def test_guards_between_merged_dims_go():
    def function(x):
        return relay.argwhere(x) + relay.argwhere(x) * relay.argwhere(x)

    module = relay.trace(function, x=relay.tensor(("n",)))
    assert "relay.guard" in str(module)
    xrelay.apply(module, "simplify")
    verify(module)
    assert "relay.guard" not in str(module)
    assert xrelay.interpret(module, np.float32([0, 1, 1])).tolist() == [[2], [6]]


def test_an_argument_that_becomes_constant_makes_its_dims_known():
    shape = np.zeros(200, np.int64)
    shape[:2] = -1, 2
    module = relay.trace(
        lambda x: relay.exp(
            relay.reshape(x, relay.strided_slice(relay.const(shape) + 0, [0], [2]))
        ),
        x=relay.tensor((6,)),
    )
    xrelay.apply(module, "simplify")
    verify(module)
    assert xrelay.shape_function(module)((6,)) == [(3, 2)]


def test_doubling_constants_stop_growing():
    def function():
        value = relay.const(np.ones(8, np.float32))
        for _ in range(60):
            value = relay.concatenate([value, value])
        return value

    module = relay.trace(function)
    tracemalloc.start()
    xrelay.apply(module, "simplify")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20


@pytest.mark.parametrize("rank", [relay.argmax, relay.argmin, relay.argsort])
@pytest.mark.parametrize(("scale", "count"), [(0.1, 1), (-0.1, 2), (1e38, 2), ([1, 9, 1, 1], 2)])
def test_bytes_are_ranked_where_they_have_the_order_of_their_floats(rank, scale, count):
    def program(x):
        return rank(relay.qnn.dequantize(x, np.float32(scale), np.int8(3)), axis=1)

    ops, before, after = simplified(program, np.int8([[90, 70, 127, -128], [5, 5, -7, -7]]))
    assert len(ops) == count
    np.testing.assert_array_equal(after, before)
