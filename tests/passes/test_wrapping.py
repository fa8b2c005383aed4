"""Integers that are computed from dims wrap as any others do, whichever pass looks at them."""

import numpy as np
import onnxruntime
import pytest

import xrelay
from xrelay import relay
from xrelay.dialects import functions

SIZES = (1, 3, 300, 70_000)


def length(x, dtype="int32"):
    return relay.shape_of(x, dtype="int64").astype(dtype)


def wrapping(x, k):
    n, wide = length(x), length(x, "int64")
    return (
        (wide * 1_000_000_000).astype("int32"),
        n * 1103515245 % 97,
        n * n / 7,
        (n * n).astype("int64"),
        (n * n).astype("float32"),
        n * 40_000 > 0,
        relay.maximum(n + 2147483640, n),
        relay.take(relay.concatenate([n, n * n * n]), 1) / 5,
        relay.if_(relay.sum(n * n) > relay.sum(n), lambda: k, lambda: -k),
        relay.if_(relay.sum(n * 40_000) > 0, lambda: k, lambda: -k),
        wide * 6364136223846793005 / 11,
        wide * wide * wide * wide / 3,
        length(x, "int8").astype("int64") / 3,
        (length(x, "uint8") - 2).astype("int64"),
        relay.shape_of(x, dtype="int8").astype("int32"),
        relay.sum(relay.arange(relay.sum(n * 1103515245 % 97) + 100, dtype="int32")),
        k + 1 > k,
        (k.astype("int64") * 4).astype("int32") / 4 - k,
    )


def expected(size, k):
    n, wide = np.array([size], np.int32), np.array([size], np.int64)
    factor = np.int32(1103515245)

    def divided(a, b):
        return (a - np.fmod(a, b)) // b

    return (
        (wide * 1_000_000_000).astype(np.int32),
        n * factor % 97,
        divided(n * n, 7),
        n * n,
        (n * n).astype(np.float32),
        n * 40_000 > 0,
        np.maximum(n + 2147483640, n),
        divided(n * n * n, 5)[0],
        k if n * n > n else -k,
        k if n * 40_000 > 0 else -k,
        divided(wide * 6364136223846793005, 11),
        divided(wide * wide * wide * wide, 3),
        divided(n.astype(np.int8), 3),
        n.astype(np.uint8) - 2,
        n.astype(np.int8),
        np.arange((n * factor % 97)[0] + 100).sum(),
        k + 1 > k,
        divided(k * 4, 4) - k,
    )


def runner(way, module, folder):
    if way == "compile":
        return xrelay.compile(module)
    if way == "pinned":
        return lambda x, k: xrelay.interpret(xrelay.specialize(module, dims={"n": len(x)}), x, k)
    xrelay.apply(module, "simplify" if way == "export" else way)
    if way != "export":
        return lambda *args: xrelay.interpret(module, *args)
    xrelay.save(module, folder / "m.onnx")
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    return lambda x, k: session.run(None, {"x": x, "k": k})


@pytest.mark.parametrize(
    "way", ["infer-shapes", "simplify", "partial-eval", "pinned", "compile", "export"]
)
def test_values_wrap(way, tmp_path):
    module = relay.trace(wrapping, x=relay.tensor(("n",)), k=relay.tensor((1,), "int32"))
    run, k = runner(way, module, tmp_path), np.array([2**31 - 1], np.int32)
    for size in SIZES:
        found = run(np.zeros(size, np.float32), k)
        assert [a.tolist() for a in found] == [a.tolist() for a in expected(size, k)]


def test_int32_arithmetic_gives_a_symbolic_shape_under_a_guard():
    def flatten(x):
        n, m, _ = relay.split(relay.shape_of(x, dtype="int32"), 3)
        return relay.full(1.0, relay.concatenate([n * m * 2, n - 1]))

    module = relay.trace(flatten, x=relay.tensor(("n", "m", 0)))
    (result,) = functions.get_function(module).function_type.outputs
    assert [str(dim) for dim in result.shape] == ["2*m*n", "n-1"]
    assert xrelay.interpret(module, np.zeros((3, 2, 0), np.float32)).shape == (12, 2)
    with pytest.raises(xrelay.Error, match="fits int32"):
        xrelay.shape_function(module)((70_000, 70_000, 0))


@pytest.mark.parametrize("way", ["infer-shapes", "compile", "export"])
def test_a_shape_from_int64_arithmetic_that_wraps(way, tmp_path):
    def program(x, k):
        n = length(x, "int64")
        power = n * n * n * n
        sizes = power % 97, relay.maximum(relay.minimum(power, 5), 2), (power > 0).astype("int64")
        return [relay.full(1.0, size) for size in (*sizes, n * n * n % 11)]

    module = relay.trace(program, x=relay.tensor(("n",)), k=relay.tensor((1,)))
    run = runner(way, module, tmp_path)
    for size in (3, 60_000, 70_000, 3_000_000):
        n = np.array([size])
        sizes = np.concatenate([n**4 % 97, np.clip(n**4, 2, 5), n**4 > 0, n**3 % 11])
        found = run(np.zeros(size, np.float32), np.zeros(1, np.float32))
        assert [len(each) for each in found] == sizes.tolist()


def test_a_quotient_of_a_number_of_elements_stays_symbolic():
    def program(x):
        return relay.full(1.0, relay.prod(length(x, "int64"), keepdims=True) / 64)

    module = relay.trace(program, x=relay.tensor(("n", "m", "k", 768)))
    assert "relay.tensor<[12*k*m*n], f32>" in str(module)


@pytest.mark.parametrize(("begin", "end"), [(0, 2**31 - 1), (2**31 + 1, 2**63 - 1)])
def test_a_far_bound_is_not_the_end_of_a_longer_axis(begin, end):
    def length(x):
        return relay.shape_of(relay.strided_slice(x, [begin], [end]), "int64")

    run = xrelay.compile(relay.trace(length, x=relay.tensor(("n",), "int8")), targets=[])
    assert run(np.ones(5, np.int8)) == len(range(5)[begin:end])
    with pytest.raises(xrelay.Error, match="bound lies beyond the axis"):
        run(np.broadcast_to(np.int8(1), 2**31 + 5))
