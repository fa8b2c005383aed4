"""The dtypes and layouts that Relay takes and the dialect does not, and what is not read at all."""

import numpy as np
import pytest
from onnx_support import assert_same_everywhere

import xrelay
from xrelay import relay
from xrelay.dialects.builder.relay_operators import RESIZES
from xrelay.dialects.functions import get_function
from xrelay.dialects.ops import all_definitions
from xrelay.formats.relay_text.operators import UNREAD, exists

RANDOM = np.random.default_rng(0)
nn = relay.nn


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def check(function, expected, **inputs):
    types = {name: relay.tensor(each.shape, each.dtype) for name, each in inputs.items()}
    assert_same_everywhere(relay.trace(function, **types), [(inputs, expected)])


def load(tmp_path, text):
    (path := tmp_path / "model.rly").write_text(text)
    return xrelay.load(path)


def test_bools():
    a, b = np.array([[0, 0, 1, 1], [0] * 4], bool), np.array([0, 1, 0, 1], bool)

    def program(a, b):
        bits = relay.bitwise_and(a, b), relay.bitwise_xor(a, b), relay.bitwise_not(a)
        return *bits, a * b, relay.sum(a, 1), a < b, relay.argmax(a, 1)

    check(program, [a & b, a ^ b, ~a, a & b, a.any(1), a < b, np.int32([2, 0])], a=a, b=b)


def test_integers():
    x = np.int32([0, 15, 16, 2**31 - 1])
    expected = [x, np.int32([0, 3, 4, 46340]), np.ones(4, bool)]
    check(lambda x: (relay.floor(x), relay.sqrt(x), relay.isfinite(x)), expected, x=x)


def test_products_of_mixed_dtypes():
    x, w = np.float16([[1, 2], [3, 2048]]), np.float32([[1, 1], [0.5, -1]])
    expected = [x.astype(np.float32) @ w.T, w @ x.T]
    check(lambda x, w: (nn.dense(x, w, out_dtype="float32"), nn.dense(w, x)), expected, x=x, w=w)


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "value"),
    [("int32", "int64", 2**20 + 1), ("int32", "float64", 2**20), ("float32", "float64", 2.0**100)],
)
def test_products_are_summed_in_a_wider_out_dtype(dtype, out_dtype, value):
    def program(x):
        image = relay.reshape(x, (1, 1, 1))
        convolutions = (each(image, image, out_dtype=out_dtype) for each in kinds)
        return nn.dense(x, x, out_dtype=out_dtype), *convolutions

    kinds, x = (nn.conv1d, nn.conv1d_transpose), np.full((1, 1), value, dtype)
    module = relay.trace(program, x=relay.tensor(x.shape, dtype))
    for results in xrelay.interpret(module, x), xrelay.compile(module)(x):
        assert [each.item() for each in results] == [value**2] * 3


def test_the_channels_tell_a_depthwise_weight_from_a_grouped_one_at_run_time():
    weight, few, many = normal(2, 3, 1), normal(1, 2, 4), normal(1, 6, 4)
    module = relay.trace(lambda x: nn.conv1d(x, weight, groups=2), x=relay.tensor((1, None, 4)))
    depthwise = few.repeat(3, 1) * weight.reshape(6, 1)
    grouped = (many.reshape(1, 2, 3, 4) * weight).sum(2)
    assert_same_everywhere(module, [({"x": few}, [depthwise]), ({"x": many}, [grouped])])
    with pytest.raises(xrelay.Error, match="input channels"):
        xrelay.interpret(module, normal(1, 4, 4))


def test_other_layouts_and_modes():
    x, offset, weight = normal(1, 4, 5, 6), normal(1, 8, 4, 5), normal(3, 4, 2, 2)
    rois, last = np.float32([[0, 1, 0, 4, 3]]), (0, 2, 3, 1)

    def usual(x):
        images = (
            relay.vision.roi_align(x, rois, (2, 3), 1.0),
            nn.deformable_conv2d(x, offset, weight),
            nn.depth_to_space(x, 2, mode="CRD"),
            nn.max_pool2d(x, 2),
        )
        return [relay.transpose(each, last) for each in images]

    def other(x):
        layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
        split = relay.layout_transform(x, "NHWC", "NCHW2c")
        return (
            relay.vision.roi_align(x, rois, (2, 3), 1.0, layout="NHWC"),
            nn.deformable_conv2d(
                x, offset.transpose(last), weight.transpose(2, 3, 1, 0), **layouts
            ),
            nn.depth_to_space(x, 2, "NHWC", "CDR"),
            nn.max_pool2d(split, 2, layout="NCHW2c", out_layout="NHWC"),
        )

    expected = xrelay.interpret(relay.trace(usual, x=relay.tensor(x.shape)), x)
    check(other, list(expected), x=x.transpose(last))


def test_tuples_and_run_time_attributes_in_text(tmp_path):
    module = load(
        tmp_path,
        """
        def @main(%x: Tensor[(2, 3), float32], %i: Tensor[(2), int32], %n: Tensor[(1), int64]) {
          %0 = adv_index((%x, %i, 2i64));
          %1 = meshgrid((%i,), indexing="xy");
          %2 = vision.multibox_prior(reshape(%x, newshape=[1, 1, 2, 3]), sizes=[0.5f, 0.25f]);
          (%1.0, dyn.sparse_to_dense(%i, %0, 7, %n), shape_of(%2))
        }""",
    )
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    found = xrelay.interpret(module, x, np.int32([1, 0]), np.int64([3]))
    assert [each.tolist() for each in found] == [[1, 0], [2, 5, 7], [1, 12, 4]]


def test_targets_and_patterns_take_relays_names_of_a_resize(tmp_path):
    def program(x, line):
        return relay.image.resize2d(x, (4, 4)), relay.image.resize1d(line, 4)

    (path := tmp_path / "npu.toml").write_text(
        'ops = ["image.resize2d"]\n[limits.image.resize2d]\nmethod = ["linear"]'
    )
    for target in (
        path,
        xrelay.Target("npu", ["image.resize2d"]),
        xrelay.Target("npu", patterns={"grow": "image.resize2d(x)"}),
    ):
        module = relay.trace(program, x=relay.tensor((1, 2, 3, 3)), line=relay.tensor((1, 2, 3)))
        xrelay.partition(module, [target])
        left = [op for op in get_function(module).body.ops if op.name == "relay.image.resize"]
        assert [op.results[0].type.rank for op in left] == [3]


def test_operators_that_are_not_read(tmp_path):
    assert not any(map(exists, UNREAD)) and UNREAD.isdisjoint((*all_definitions(), *RESIZES))
    with pytest.raises(xrelay.Error, match=r"'nn.bitpack' is not supported\n"):
        load(tmp_path, "nn.bitpack(1)")
