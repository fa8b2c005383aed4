"""Every op in every dtype: the export is refused, or onnxruntime runs it and agrees."""

import contextlib
import re

import numpy as np
import pytest
from op_examples import EXAMPLES, random_inputs, with_other_dtypes
from shape_support import results_of
from test_onnx_export import VALID, assert_same, check_export, run, session

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.formats.onnx.writer import to_onnx

FEW = ["f64", "i16", "u64", "bool"]
ALL = [*FEW, "f16", "i8", "u8", "u16", "i32", "u32", "i64"]
ALWAYS_EXPORTED = re.compile(r"(q?nn\.conv|nn\.avg_pool)\dd-")
DELICATE = re.compile("scatter|grid_sample|power")


def exports_and_agrees(definition, example, module):
    """False if the export is refused."""
    sizes = dict.fromkeys(functions.parameter_symbols(functions.get_function(module)), 4)
    inputs = random_inputs(module, example, sizes, np.random.default_rng(0))
    try:
        model = to_onnx(module)
    except xrelay.Error as error:
        assert "cannot be exported" in str(error)
        return False
    engine = session(model)
    with contextlib.suppress(xrelay.Error):  # a division by zero, or sizes that the op refuses
        expected = list(results_of(module, *inputs))
        if all(each.size for each in (*inputs, *expected)):
            assert_same(run(engine, inputs), expected, not definition.stateful)
    return True


@pytest.mark.parametrize("key", [k for k in VALID if k.endswith("-0") or DELICATE.search(k)])
def test_example_in_other_dtypes(key):
    dtypes = ALL if ALWAYS_EXPORTED.match(key) or DELICATE.search(key) else FEW
    for example, module in with_other_dtypes(*EXAMPLES[key], dtypes):
        is_exported = exports_and_agrees(EXAMPLES[key][0], example, module)
        assert is_exported or not ALWAYS_EXPORTED.match(key)


def test_integer_windows_are_exact():
    x = np.random.default_rng(0).integers(-(2**24), 2**24, (1, 2, 5, 6), np.int32)
    weight = np.arange(-8, 8, dtype=np.int32).reshape(4, 1, 2, 2) * 3

    def program(x):
        geometry = {"strides": (2, 1), "padding": (1, 0, 2, 1), "dilation": (1, 2)}
        pool = relay.nn.avg_pool2d(x, pool_size=(3, 2), ceil_mode=True, **geometry)
        return relay.nn.conv2d(x, weight, groups=2, **geometry), pool

    check_export(relay.trace(program, x=relay.tensor(("n", 2, "h", 6), "int32")), [x])


def test_bfloat16_is_computed_in_float32():
    def program(x):
        narrow = x.astype("bfloat16")
        return relay.tanh(narrow @ relay.transpose(narrow)).astype("float32")

    check_export(relay.trace(program, x=relay.tensor((2, 2))), [np.eye(2, dtype=np.float32)])


def test_what_onnxruntime_lacks_is_refused():
    module = relay.trace(lambda x: relay.erf(x), x=relay.tensor((2,), "float64"))
    with pytest.raises(xrelay.Error, match=r"erf at .*onnxruntime has no Erf of float64"):
        to_onnx(module)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_integer_sums_products_and_powers_wrap(dtype):
    def program(x, axis):
        image = relay.expand_dims(x, 0, 2)
        reductions = (relay.sum, relay.prod, relay.mean)
        return (
            *(each(x, axis=given) for each in reductions for given in (0, 1, None, axis)),
            relay.power(x, 5),
            relay.power(x, x),
            relay.power(x % 3 - 1, x),
            relay.einsum([x], "ij->i"),
            relay.nn.avg_pool2d(image, pool_size=2, padding=1),
        )

    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (5, 6), dtype) | 1
    module = relay.trace(program, x=relay.tensor(("n", 6), dtype), axis=relay.tensor((1,), "int64"))
    engine = session(to_onnx(module))
    for inputs in ([x, np.array([-1])], [x[:0], np.array([0])]):
        for found, expected in zip(run(engine, inputs), xrelay.interpret(module, *inputs)):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_quantizing_nan_gives_the_least_integer():
    def program(x):
        return relay.qnn.quantize(x, np.float32(2), np.int8(1), ties="away")

    model = to_onnx(relay.trace(program, x=relay.tensor((4,))))
    (found,) = session(model).run(None, {"x": np.float32([np.nan, -np.inf, 5, np.inf])})
    assert found.tolist() == [-128, -128, 4, 127]


def test_integer_products_share_no_zero_point():
    def program(x):
        weights = np.int8([[127], [127]]), np.int8([[-128], [5]])
        return tuple(relay.qnn.matmul(x, w, np.uint8(0), np.int8(0)) for w in weights)

    model = to_onnx(relay.trace(program, x=relay.tensor((1, 2), "uint8")))
    found = session(model).run(None, {"x": np.uint8([[255, 255]])})
    assert [each.item() for each in found] == [255 * 254, 255 * -123]
