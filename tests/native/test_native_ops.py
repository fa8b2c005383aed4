"""Each op that the target takes, on the examples in its definition and on awkward values."""

import ctypes.util
import itertools
import re

import numpy as np
import pytest
import scipy.special
from native_helpers import assert_close, check, compile_whole, fenced, trace
from op_examples import EXAMPLES, build, random_inputs, with_other_dtypes

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.dialects.builder.tracing import call_op
from xrelay.dialects.definition import Example
from xrelay.dialects.ir.types import symbols_in
from xrelay.executable import Executable
from xrelay.executable.building import build_parts
from xrelay.targets.native import target
from xrelay.targets.native.llvm.cpu import current_cpu
from xrelay.targets.native.lowering import lower
from xrelay.targets.native.plan import Plan

TAKEN = [
    key
    for key, (op, example) in EXAMPLES.items()
    if (op.name in target.ops or op.decompose) and not example.error
    if not op.name.startswith("annotation.compiler_")  # partitioning removes them
]
REFUSED = {
    "cast-1": "float8",
    "image.grid_sample-1": "bicubic",
    "image.resize-1": "uint8",
    "image.resize-2": "antialiasing",
    "image.resize-3": "aspect ratio",
    "nn.max_pool2d-0": "indices",
    "qnn.dequantize_packed-0": "only constants",
    "qnn.dequantize_blocks-2": "only constants",
    "qnn.quantize-2": "float8",
    "scatter_elements-1": "mean",
    "vision.non_max_suppression-0": "no unique",
    **dict.fromkeys(("dft-0", "stft-0", "stft-1"), "no fft"),
}
WIDER = {"i4": "i8", "u4": "u8", "uint4": "uint8"}


def in_native_dtypes(example):
    """The example with the dtypes that native lacks widened, so that its case is still tried."""
    operands = [re.sub(r"^\w+", lambda m: WIDER.get(m[0], m[0]), text) for text in example.operands]
    attributes = {k: WIDER.get(v, v) if "dtype" in k else v for k, v in example.attributes.items()}
    return Example(*operands, **attributes)


def last_op(module):
    return functions.get_function(module).body.block.last_op.prev_op


@pytest.mark.parametrize("name", REFUSED)
def test_an_example_that_is_refused_says_why(name):
    assert REFUSED[name] in target.refusal(last_op(build(*EXAMPLES[name])))


@pytest.mark.parametrize("name", [name for name in TAKEN if len(EXAMPLES[name][1].operands) > 1])
def test_operands_of_any_dtypes_are_lowered_to_the_types_of_the_ir(name):
    """`lower` raises an error for a value of another dtype or shape."""
    for _, module in with_other_dtypes(*EXAMPLES[name], ["f64", "bf16", "u8", "i64", "bool"]):
        if target.refusal(last_op(module)) is None:
            main = functions.get_function(module)
            passed = lower(main, Plan(current_cpu(), "fp32", functions.parameter_symbols(main)))
            types = (*main.function_type.inputs, *main.function_type.outputs)
            assert [each.dtype for each in passed] == [each.dtype for each in types]


@pytest.mark.parametrize("name", [name for name in TAKEN if name not in REFUSED])
def test_example(name):
    definition, example = EXAMPLES[name][0], in_native_dtypes(EXAMPLES[name][1])
    module, rng = build(definition, example), np.random.default_rng(0)
    if not example.operands:  # a tensor that is only filled stays on the host
        x = relay.tensor((), last_op(module).results[0].type.dtype)
        module = relay.trace(lambda x: call_op(definition, **example.attributes) + x, x=x)
    # Not `compile`, whose `simplify` would fold some of the ops away.
    exe = Executable(build_parts(module.clone(), [target], {"threads": 2}, {"native": "native"}))
    assert exe.kernels and not exe.report.fallbacks, exe.report
    symbols = sorted(symbols_in(functions.declared_types(functions.get_function(module))))
    choices = [[size] * len(symbols) for size in (0, 1, 19)]
    for sizes in choices + rng.choice([0, 1, 2, 5, 18], (5, len(symbols))).tolist():
        inputs = random_inputs(module, example, dict(zip(symbols, sizes)), rng)
        try:
            expected = xrelay.interpret(module, *inputs)
        except xrelay.Error:
            with pytest.raises(xrelay.Error):
                exe(*inputs)
        else:
            assert_close(exe(*map(fenced, inputs)), expected)


def awkward(dtype):
    if dtype.startswith("float"):
        tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
        sizes = [0, tiny, 1e-20, 0.5, 1, 1.5, 2.5, 3, 88, 100, 1e10, huge, np.inf]
        return np.array([np.nan, *sizes, *np.negative(sizes)], dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([least, most, *np.array([-7, -1, 0, 1, 2, 7, 31, 64]).astype(dtype)], dtype)


def assert_each_close(found, expected, names):
    for name, a, b in zip(names, found, expected, strict=True):
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=2e-6, atol=1e-37, err_msg=name)
        else:
            np.testing.assert_array_equal(a, b, err_msg=name)


FLOAT_UNARY = (
    "exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid erf floor ceil trunc round isnan isinf"
)
BINARY = "add subtract multiply maximum minimum equal not_equal less less_equal greater"
DIVISIONS = "divide mod floor_divide floor_mod"


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint16", "int32", "int64"])
def test_awkward_values(dtype):
    is_float = dtype.startswith("float")
    unary = f"negative abs sign {FLOAT_UNARY if is_float else 'bitwise_not'}".split()
    binary = f"{BINARY} {'power' if is_float else 'left_shift right_shift'}".split()

    def program(a, b, divisor):
        return (
            *(getattr(relay, name)(a) for name in unary),
            *(getattr(relay, name)(a, b) for name in binary),
            *(getattr(relay, name)(a, divisor) for name in DIVISIONS.split()),
            relay.nn.relu(a),
            relay.clip(a, 0, 6),
        )

    module = trace(program, (64,), (64,), (64,), dtype=dtype)
    exe = compile_whole(module)
    pairs = np.resize(list(itertools.product(awkward(dtype), repeat=2)), (12, 64, 2))
    for a, b in pairs.transpose(0, 2, 1):
        inputs = a, b, b if is_float else np.where(b == 0, b + 3, b)
        names = [*unary, *binary, *DIVISIONS.split(), "relu", "clip"]
        assert_each_close(exe(*inputs), xrelay.interpret(module, *inputs), names)


def test_casts():
    dtypes = ["bool", "int8", "uint8", "int32", "uint64", "float32", "float64"]
    module = trace(
        lambda x: tuple(relay.cast(relay.cast(x, a), b) for a in dtypes[::2] for b in dtypes),
        (8,),
    )
    check(module, [np.array([0, 0.5, 1, 2.7, 100, 127, 3, 64], np.float32)])


@pytest.mark.parametrize(
    ("name", "exact", "low", "high", "ulps"),
    [
        ("exp", np.exp, -103, 88.7, 2),
        ("log", np.log, 1e-3, 10, 4),
        ("log1p", np.log1p, -0.99, 3, 5),
        ("expm1", np.expm1, -3, 3, 8),
        ("erf", scipy.special.erf, -6, 6, 8),
        ("tanh", np.tanh, -11, 11, 8),
        ("sigmoid", scipy.special.expit, -85, 30, 4),
        ("sin", np.sin, -3e4, 3e4, 4),
        ("cos", np.cos, -10, 10, 4),
    ],
)
def test_accuracy(name, exact, low, high, ulps):
    exe = compile_whole(trace(lambda x: getattr(relay, name)(x), (1 << 16,)))
    x = np.linspace(low, high, 1 << 16, dtype=np.float32)
    expected = exact(x.astype(np.float64))
    assert (np.abs(exe(x) - expected) / np.spacing(np.abs(expected, dtype="f"))).max() <= ulps


def test_log_softmax_keeps_tiny_terms():
    exe = compile_whole(trace(lambda x: relay.nn.log_softmax(x), ("n",)))
    found = exe(np.array([0, -18, -18], np.float32))
    np.testing.assert_allclose(found[0], -2 * np.exp(-18.0), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_constant_powers_are_those_of_c(dtype):
    pow_ = ctypes.CDLL(ctypes.util.find_library("m")).pow
    pow_.restype, pow_.argtypes = ctypes.c_double, [ctypes.c_double] * 2
    x, exponents = awkward(dtype), (0.5, -0.5, -1, 0, 1, 2, 3, 4)
    with np.errstate(over="ignore"):
        expected = [np.array([pow_(each, e) for each in x], dtype) for e in exponents]
    module = trace(lambda x: tuple(x**e for e in exponents), x.shape, dtype=dtype)
    folded = relay.trace(lambda: tuple(relay.const(x) ** e for e in exponents))
    xrelay.apply(folded, "simplify")
    for found in (compile_whole(module)(x), xrelay.interpret(module, x), xrelay.interpret(folded)):
        assert_each_close(found, expected, map(str, exponents))
        for a, b in zip(found, expected):
            np.testing.assert_array_equal(np.signbit(a[b == 0]), np.signbit(b[b == 0]))


@pytest.mark.parametrize("value", [np.int32(1), np.float64(0.1), np.bool_(True)])
def test_a_pad_value_takes_the_dtype_of_the_data(value):
    module = trace(lambda x: relay.nn.leaky_relu(relay.nn.pad(x, [[1, 0]], value), 0.5), (2,))
    found = compile_whole(module)(np.float32([-1, 2.5]))
    np.testing.assert_array_equal(found, np.float32([value, -0.5, 2.5]), strict=True)
