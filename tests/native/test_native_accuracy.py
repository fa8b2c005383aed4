"""An output errs only by what it depends on: by 2e-5 of the sum of its own terms' magnitudes."""

import numpy as np
import pytest
import scipy.special
from native_helpers import compile_whole, trace

import xrelay
from xrelay import relay

nn = relay.nn


def engines(module):
    return compile_whole(module), lambda *arguments: xrelay.interpret(module, *arguments)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (nn.softmax, scipy.special.softmax),
        (relay.sigmoid, scipy.special.expit),
        (relay.exp, np.exp),
    ],
)
def test_subnormal_results_are_kept(function, exact):
    x = np.float32([0, *np.linspace(-112, -80, 500), -1e4, -3e38, -np.inf])
    for run in engines(trace(lambda x: function(x), ("n",))):
        np.testing.assert_allclose(run(x), exact(x.astype(float)), rtol=1e-5, atol=2.0**-149)
        assert not run(x)[-3:].any()


def test_gelu_errs_by_a_few_roundings_of_its_input():
    x = np.float32([*np.linspace(-12, 12, 20001), 1e-30, 1e4, -1e4, 3e38, -3e38])
    found = compile_whole(trace(lambda x: nn.gelu(x), ("n",)))(x)
    error = abs(found - x * scipy.special.ndtr(x.astype(float)))
    assert (error <= 4e-7 * abs(x)).all()
    assert error[x < 0].max() < 1.5e-7


def test_a_subnormal_attention_weight_meets_its_value():
    module = trace(lambda q, k, v: nn.attention(q, k, v), (1, 1, 2, 1), (1, 1, 2, 1), (1, 1, 2, 2))
    operands = (
        np.float32([[1], [1]]),
        np.float32([[0], [-95]]),
        np.float32([[0, 0], [1e38, np.inf]]),
    )
    for run in engines(module):
        found = run(*(each[None, None] for each in operands))
        np.testing.assert_allclose(found[0, 0, 0], [np.exp(-95) * 1e38, np.inf], rtol=1e-3)


def long_terms(count):
    """Rows whose roundings all go one way: equal terms, and terms that a first one swallows."""
    rows = np.full((4, count), [[0.1], [0.7], [1], [1]], np.float32)
    rows[2, 0], rows[3, count // 2] = 2**24, 2**30
    return rows


def ones(*shape):
    return np.ones(shape, np.float32)


K = 1 << 16
LONG_SUMS = {
    "constant weights": lambda x, w: x @ ones(K, 17),
    "two inputs": lambda x, w: x @ w,
    "one row": lambda x, w: relay.reshape(x, (4, 1, -1)) @ relay.stack([w] * 4, 0),
    "one column": lambda x, w: x @ ones(K, 1),
    "einsum": lambda x, w: relay.einsum([x, w], "ik,kj->ij"),
    "many channels": lambda x, w: nn.conv1d(relay.reshape(x, (4, -1, 2)), ones(3, K // 2, 2)),
    "many taps": lambda x, w: nn.conv1d(relay.reshape(x, (4, 16, -1)), ones(3, 16, K // 16)),
    "transposed": lambda x, w: nn.conv1d_transpose(relay.reshape(x, (4, -1, 1)), ones(K, 3, 2)),
    "depthwise": lambda x, w: nn.conv1d(relay.reshape(x, (1, 4, -1)), ones(4, 1, K), groups=4),
    "pool": lambda x, w: nn.avg_pool2d(relay.reshape(x, (1, 4, 256, -1)), (256, 256)) * float(K),
    "across": lambda x, w: relay.sum(relay.transpose(x) * relay.mean(w, 1, keepdims=True), 0),
    "cumsum": lambda x, w: relay.take(relay.cumsum(x, axis=1), np.int64(K - 1), axis=1),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums(name):
    x, w = long_terms(K), ones(K, 3)
    module = trace(LONG_SUMS[name], x.shape, w.shape)
    for run in engines(module):
        found = run(x, w).reshape(4, -1)
        np.testing.assert_allclose(found / x.sum(1, float, keepdims=True), 1, rtol=2e-5)


@pytest.mark.parametrize("count", [300, 700, 4096, 9000, 1 << 20])
def test_sums_of_any_length(count):
    def program(x, y):
        return x @ relay.ones_like(y), relay.sum(y, 0), relay.sum(x, 1), relay.cumsum(y, axis=0)

    x = long_terms(count)
    for run in engines(
        trace(program, (4, "k" if count > 4096 else count), ("k" if count > 4096 else count, 4))
    ):
        product, across, along, running = run(x, x.T.copy())
        for found in product[:, 0], across, along, running[-1]:
            np.testing.assert_allclose(found, x.sum(1, float), rtol=2e-5)


def test_softmax_and_attention_over_a_long_sequence():
    def program(q, k, v):
        return nn.attention(q, k, v), nn.softmax(k, axis=2), nn.log_softmax(v, axis=2)

    q, k, v = ones(1, 1, 2, 1), np.zeros((1, 1, K, 1), np.float32), ones(1, 1, K, 5) * 0.1
    k[0, 0, 0], v[0, 0, 0] = 2.3, 2.3
    for run in engines(trace(program, q.shape, (1, 1, "s", 1), (1, 1, "s", 5))):
        mixed, weights, logs = run(q, k, v)
        exact = scipy.special.softmax(k.astype(float), 2)
        np.testing.assert_allclose(weights, exact, rtol=2e-5)
        np.testing.assert_allclose(mixed, np.full_like(mixed, (exact * v)[..., 0].sum()), rtol=2e-5)
        np.testing.assert_allclose(logs, scipy.special.log_softmax(v.astype(float), 2), rtol=2e-6)


@pytest.mark.parametrize("rows", [2, 3 * K])
def test_many_updates_of_one_place(rows):
    def program(data, at, x):
        along = relay.broadcast_to(relay.expand_dims(at, 1), (K, 4))
        return (
            relay.scatter_nd(data, relay.expand_dims(at, 0), x, "add"),
            relay.scatter_elements(data, along, x, reduction="add"),
        )

    x, exact = long_terms(K).T.copy(), np.ones((rows, 4))
    exact[1] += x.sum(0, float)
    for run in engines(trace(program, (rows, 4), ((K,), "int64"), x.shape)):
        for found in run(ones(rows, 4), np.ones(K, np.int64), x):
            np.testing.assert_allclose(found, exact, rtol=2e-5)


def test_long_running_products():
    def program(x):
        first = relay.cast(x < 0, "int32")
        scattered = relay.scatter_elements(ones(1), first, x, reduction="mul")
        return relay.cumprod(x), relay.prod(x), scattered

    x = np.full(K * 16, 1 + 2.0**-23, np.float32)
    x[0] = 1.4
    exact = x.astype(float).cumprod()
    for run in engines(trace(program, ("n",))):
        for found, expected in zip(run(x), (exact, exact[-1], exact[-1])):
            np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_one_executable_takes_few_and_many_updates_of_a_row():
    def program(at, x):
        return relay.scatter_nd(np.arange(8000, dtype=np.float32).reshape(-1, 4), at, x, "add")

    run = compile_whole(trace(program, ((1, "k"), "int64"), ("k", 4)))
    for count, spread in ((0, 1), (600, 500), (600, 2), (600, 3)):
        at, exact = np.arange(count) % spread - 1, np.arange(8000.0).reshape(-1, 4)
        np.add.at(exact, at, 1)
        np.testing.assert_equal(run(at[None], ones(count, 4)), exact)
