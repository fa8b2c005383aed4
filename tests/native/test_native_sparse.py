"""Layers that pass over the zeros that a ReLU gives."""

from dataclasses import replace

import numpy as np
import pytest
from native_helpers import (
    check,
    compile_whole,
    families,
    fenced,
    floats,
    plan_of,
    trace,
    use_cpu,
    use_vectors,
    use_winograd,
)

from xrelay import relay
from xrelay.targets.native.dialect import FunctionOp
from xrelay.targets.native.llvm.cpu import named_cpu

nn = relay.nn
LAST = {"data_layout": "NHWC"}


@pytest.fixture(autouse=True)
def also_for_small_layers(monkeypatch):
    monkeypatch.setattr("xrelay.targets.native.kernels.products.sparse._LEAST_WEIGHTS", 0)
    use_vectors(monkeypatch, 8, 16)
    use_winograd(monkeypatch, None)


@pytest.mark.parametrize(
    ("inputs", "outputs", "window", "options", "lanes"),
    [
        (58, 58, 1, {}, 8),
        (330, 90, 1, {}, 8),
        (200, 100, 1, {"strides": 2}, 16),
        (131, 44, 3, {"padding": (2, 1, 0, 3), "strides": (1, 2), "dilation": (2, 1)}, 8),
        (77, 180, 1, {}, 16),
    ],
)
def test_any_share_of_zeros(monkeypatch, inputs, outputs, window, options, lanes):
    use_vectors(monkeypatch, lanes, 2 * lanes)
    monkeypatch.setattr("xrelay.targets.native.kernels.products.sparse._suits", lambda cpu: True)
    w, scale = floats(outputs, inputs, window, window), floats(inputs)
    module = trace(
        lambda x: nn.conv2d(nn.relu(x * np.abs(scale)), w, **options, **LAST) + 1,
        ("n", "h", "w", inputs),
    )
    spoilt = floats(1, 5, 7, inputs)
    spoilt[0, 0, 0, -1], spoilt[0, 4, 6, 0] = np.nan, np.inf
    images = [floats(2, 13, 11, inputs) + shift for shift in (-9, -2, 0, 9)]
    exe = check(module, *([x] for x in (*images, spoilt, spoilt[:, :3, :1], spoilt[:0])))
    assert families(exe)[-1] == "sparse"
    assert np.array_equal(exe(images[2]), compile_whole(module, threads=5)(images[2]))


def test_a_product_after_a_relu():
    first, second = floats(8, 70), floats(70, 43)
    module = trace(lambda x: nn.relu(x @ first) @ second, ("n", 33, 8))
    exe = check(module, *([floats(n, 33, 8)] for n in (0, 1, 2, 9)))
    assert families(exe)[-1] == "sparse"


def passes_over_zeros(module):
    return any("cttz" in each.text for each in plan_of(module).all(FunctionOp))


@pytest.mark.parametrize(
    ("rows", "outputs", "is_sparse"),
    [
        ((1, 32), 64, True),
        ((1, 31), 64, False),
        ((1, "n"), 64, False),
        (("b", "n"), 64, False),
        (("b", "n", 4), 64, False),
        ((1, 32), 72, False),
        ((1, 32), 24, False),
    ],
)
def test_few_rows_and_half_empty_panels_stay_dense(rows, outputs, is_sparse):
    module = trace(lambda x: nn.relu(x) @ floats(64, outputs), (*rows, 64))
    assert passes_over_zeros(module) == is_sparse


@pytest.mark.parametrize(
    ("name", "side", "is_sparse"),
    [("znver4", 8, True), ("znver4", 7, False), ("icelake-server", 8, False)],
)
def test_where_avx512_passes_over_zeros(monkeypatch, name, side, is_sparse):
    use_cpu(monkeypatch, replace(named_cpu("x86-64-v4"), name=name))
    w = floats(64, 64, 1, 1)
    module = trace(lambda x: nn.conv2d(nn.relu(x), w, **LAST), (1, side, side, 64))
    assert passes_over_zeros(module) == is_sparse


def test_zero_times_an_infinite_weight_is_nan():
    w = floats(32, 64, 1, 1)
    w[3, 5] = np.inf
    exe = compile_whole(trace(lambda x: nn.conv2d(nn.relu(x), w, **LAST), (1, 6, 6, 64)))
    result = exe(fenced(-np.ones((1, 6, 6, 64), np.float32)))
    assert np.isnan(result[..., 3]).all() and not result[..., 4:].any()


def test_long_sums_of_equal_terms_keep_the_bound():
    w = np.full((32, 1300, 3, 3), 0.1, np.float32)
    exe = compile_whole(trace(lambda x: nn.conv2d(nn.relu(x), w, **LAST), (1, 8, 8, 1300)))
    assert families(exe)[-1] == "sparse"
    expected = 11700 * float(w.flat[0]) * float(np.float32(0.7))
    np.testing.assert_allclose(exe(np.full((1, 8, 8, 1300), 0.7, np.float32)), expected, rtol=2e-5)


@pytest.mark.parametrize(
    ("prepare", "is_sparse"),
    [
        (lambda x: relay.clip(x, 0, 6), True),
        (lambda x: relay.clip(x, -1, 6), False),
        (lambda x: floats(64) * nn.relu(x), True),
        (lambda x: x * relay.clip(x + 3, 0, 6), False),
        (lambda x: relay.concatenate([nn.relu(x), x], 1), False),
    ],
)
def test_which_data_is_taken_to_have_zeros(prepare, is_sparse):
    module = trace(lambda x: nn.conv2d(prepare(x), floats(32, 64, 1, 1), **LAST), (1, 6, 6, 64))
    assert ("sparse" in families(check(module, [floats(1, 6, 6, 64)]))) == is_sparse
