"""The dilated convolutions and the upsampling that TensorFlow's converter spells in other ops."""

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.dialects.ir.tensor_op import TensorOp

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 6, 6, 2)).astype(np.float32)
W = RANDOM.normal(size=(2, 3, 3, 2)).astype(np.float32)
OPS = ["nn.conv2d", "image.resize", "nn.bias_add", "nn.relu", "qnn.quantize", "qnn.dequantize"]
NPU = xrelay.Target("npu", OPS)


def names_after(passes, function):
    module = relay.trace(function, x=relay.tensor(("n", 6, 6, 2)))
    expected = xrelay.interpret(module, X)
    xrelay.apply(module, passes, [NPU])
    np.testing.assert_allclose(xrelay.interpret(module, X), expected, atol=1e-5)
    return [op.definition.name for op in module.walk() if isinstance(op, TensorOp)]


def pair(x, scale=0.125, zero_point=3):
    numbers = np.float32(scale), np.int8(zero_point)
    return relay.qnn.dequantize(relay.qnn.quantize(x, *numbers), *numbers)


def unchanged(x):
    return x


def dilated(
    blocks=(2, 2), paddings=((2, 2), (2, 2)), crops=((0, 0), (0, 0)), fill=0, each=unchanged, **more
):
    def function(x):
        cut = each(relay.nn.space_to_batch_nd(each(x), blocks, paddings, fill))
        y = relay.nn.conv2d(cut, W, data_layout="NHWC", kernel_layout="OHWI", **more)
        y = relay.nn.relu(relay.nn.bias_add(y, np.float32([1, -1]), -1))
        return relay.nn.batch_to_space_nd(each(y), blocks, crops)

    return function


@pytest.mark.parametrize("passes", ["simplify", "legalize"])
@pytest.mark.parametrize(
    ("function", "is_found"),
    [
        (dilated(), True),
        (dilated(each=pair), True),
        (dilated((4, 1), ((4, 6), (1, 0)), ((0, 2), (0, 0))), True),
        (dilated(crops=((3, 0), (0, 0))), False),
        (dilated(fill=1), False),
        (dilated(strides=2), False),
        (dilated(padding=1), False),
    ],
)
def test_dilation(passes, function, is_found):
    assert is_found == ("nn.batch_to_space_nd" not in names_after(passes, function))


def repeated(*axes, each=unchanged, before=False):
    def function(x):
        x = each(x)
        for axis in axes:
            shape, new = list(x.shape), axis + (not before)
            shape[axis] *= 2
            reps = [1 + (place == new) for place in range(5)]
            x = relay.reshape(each(relay.tile(each(relay.expand_dims(x, new)), reps)), shape)
        return x

    return function


@pytest.mark.parametrize(
    ("function", "resizes"),
    [
        (repeated(1, 2), 1),
        (repeated(2, 1, each=pair), 1),
        (repeated(2), 1),
        (repeated(3), 0),
        (repeated(1, before=True), 0),
        (lambda x: relay.reshape(repeated(2)(x), (-1, 12, 6, 2)), 0),
    ],
)
def test_upsampling(function, resizes):
    names = names_after("simplify,legalize", function)
    assert names.count("image.resize") == resizes and ("tile" in names) != bool(resizes)


def test_upsampling_keeps_a_rounding_on_its_way():
    scales = iter([0.125, 0.5, 0.125])
    assert "tile" in names_after("legalize", repeated(1, each=lambda x: pair(x, next(scales))))
