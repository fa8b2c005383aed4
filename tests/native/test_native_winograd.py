"""Winograd's method errs, at each output, by at most 2e-5 of the sum of that output's own terms.

`python tests/native/test_native_winograd.py FIRST END` tries more seeds.
"""

import sys

import numpy as np
import pytest
from native_helpers import check, compile_whole, families, floats, trace, use_vectors, use_winograd
from numpy.lib.stride_tricks import sliding_window_view

from xrelay import relay
from xrelay.targets.native.kernels.winograd.schemes import Patch


def decades(rng, span, *shape):
    return 10 ** rng.uniform(-span, span, shape)


def channel_groups(outputs, inputs):
    return (np.arange(outputs)[:, None] % 2 == np.arange(inputs) % 2)[..., None, None]


def one_tap(rng, w, *shape):
    taps = np.arange(w[0, 0].size).reshape(w.shape[2:])
    return rng.integers(taps.size, size=(*shape, 1, 1)) == taps


WEIGHTS = {
    "normal": lambda rng, w: w,
    "positive": lambda rng, w: abs(w),
    "shifted": lambda rng, w: w + rng.uniform(0, 1),
    "one number": lambda rng, w: np.full(w.shape, rng.uniform()),
    "integers": lambda rng, w: np.rint(w * 9),
    "one output of integers": lambda rng, w: np.concatenate([w[1:], np.rint(w[:1] * 9)]),
    "sparse": lambda rng, w: w * (rng.random(w.shape) < rng.uniform(0.1, 1)),
    "pruned kernels": lambda rng, w: w * (rng.random((*w.shape[:2], 1, 1)) < 0.98),
    "one tap": lambda rng, w: w * one_tap(rng, w, *w.shape[:2]),
    "near identity": lambda rng, w: (
        np.eye(*w.shape[:2])[..., None, None] * one_tap(rng, w) + w * decades(rng, 2) / 100
    ),
    "groups": lambda rng, w: w * (channel_groups(*w.shape[:2]) + decades(rng, 2) / 100),
    "uneven taps": lambda rng, w: w * decades(rng, rng.uniform(0, 2), *w.shape[2:]),
    "uneven inputs": lambda rng, w: w * decades(rng, rng.uniform(0, 3), w.shape[1], 1, 1),
    "uneven outputs": lambda rng, w: w * decades(rng, 6, len(w), 1, 1, 1),
    "heavy tails": lambda rng, w: w * decades(rng, rng.uniform(0, 1.5), *w.shape),
}
WINDOWS = [(3, 3), (1, 3), (3, 3), (5, 5), (3, 3), (2, 2), (4, 1)]


def images(rng, shape):
    """Plain images, and each again with some places hidden or magnified."""
    channels, *size = shape
    normal = rng.standard_normal(shape)
    plain = [normal, abs(normal), np.maximum(normal, 0), np.rint(normal * 3), np.ones(shape)]
    plain += [plain[1] * decades(rng, 2, channels, 1, 1), np.full(shape, rng.uniform())]
    lattice = np.zeros(size)
    lattice[rng.integers(3) :: 3, rng.integers(3) :: 3] = 1
    some_channels = rng.random((channels, 1, 1)) < rng.choice([0.05, 0.2, 0.5])
    places = [
        *(rng.random(size) < share for share in (0.02, 0.3)),
        *(rng.random(shape) < share for share in (0.002, 0.03)),
        *(
            lattice,
            lattice * some_channels,
            some_channels,
            some_channels * (rng.random(size) < 0.03),
        ),
        np.arange(size[1]) > rng.integers(size[1]),
    ]
    yield from plain
    for place in places:
        for factor in 0, 1e-8, *10 ** rng.uniform(-3, -0.5, 4):
            yield plain[rng.integers(len(plain))] * np.where(place, 1, factor)


def exact(x, w, padding, dilation):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *[(padding, padding)] * 2])
    windows = sliding_window_view(x, [(taps - 1) * dilation + 1 for taps in w.shape[2:]], (2, 3))
    windows = windows[..., ::dilation, ::dilation]
    return np.einsum("nchwyx,ocyx->nohw", windows, w.astype(float), optimize=True)


def worst_error(seed, monkeypatch):
    """As a part of the bound. Winograd is forced, so that its checks at run time decide."""
    rng, kind = np.random.default_rng(seed), list(WEIGHTS)[seed % len(WEIGHTS)]
    inputs, side, lanes = (
        rng.choice([16, 35, 64, 256]),
        rng.choice([2, 4, 4]),
        rng.choice([4, 8, 16]),
    )
    use_vectors(monkeypatch, int(lanes), 32 if lanes == 16 else 16)
    use_winograd(monkeypatch, int(side))
    taps = WINDOWS[seed % len(WINDOWS)]
    w = WEIGHTS[kind](rng, rng.standard_normal((20, inputs, *taps))).astype(np.float32)
    options = {"padding": int(rng.integers(3)), "dilation": int(rng.choice([1, 1, 1, 2]))}
    x = np.float32([*images(rng, (inputs, 11, 14))])
    exe = compile_whole(trace(lambda x: relay.nn.conv2d(x, w, **options), ("n", *x.shape[1:])))
    found, right, terms = exe(x), exact(x, w, **options), exact(abs(x), abs(w), **options)
    whole = np.ix_(*((each == np.rint(each)).all((1, 2, 3)) for each in (x, w)))
    np.testing.assert_array_equal(found[whole], right[whole])
    assert not found[terms == 0].any()
    errors = abs(found - right) / np.where(terms, 2e-5 * terms, 1)
    return errors.max(), (kind, taps, inputs, side, options, errors.max((1, 2, 3)).argmax())


@pytest.mark.parametrize("seed", [*range(len(WEIGHTS)), 21, 28, 144])
def test_each_output_errs_only_by_its_own_terms(seed, monkeypatch):
    error, case = worst_error(seed, monkeypatch)
    assert error <= 1, case


def test_a_mask_is_counted_exactly(monkeypatch):
    use_vectors(monkeypatch, 8, 16)
    w, x = np.ones((32, 32, 3, 3), np.float32), np.float32(floats(1, 1, 56, 56) > 1).repeat(32, 1)
    exe = compile_whole(trace(lambda x: relay.nn.conv2d(x, w, padding=1), x.shape))
    np.testing.assert_array_equal(exe(x), exact(x, w, 1, 1))
    assert "winograd" not in families(exe)


@pytest.mark.parametrize("activation", [lambda x: x * (x > 0), lambda x: x / (1 + np.exp(-x))])
def test_ordinary_layers_need_almost_no_direct_sums(activation, monkeypatch):
    """Without its transformed weights, a patch is 0 unless it is summed directly."""
    use_vectors(monkeypatch, 8, 16)
    monkeypatch.setattr(Patch, "weight_transform", lambda p: np.zeros((p.points, p.taps)))
    w, x = floats(32, 32, 3, 3), activation(floats(1, 32, 54, 54) + floats(32, 1, 1))
    exe = compile_whole(trace(lambda x: relay.nn.conv2d(x, w, padding=1), x.shape))
    assert (exe(x) != 0).mean() < 0.01


def test_an_image_of_unknown_size_gets_the_method(monkeypatch):
    use_vectors(monkeypatch, 8, 16)
    w = floats(32, 32, 3, 3)
    module = trace(lambda x: relay.nn.conv2d(x, w, padding=1), ("n", 32, "h", "w"))
    assert "winograd" in families(check(module, [floats(2, 32, 19, 6)], [floats(1, 32, 1, 1)]))


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        error, case = worst_error(number, pytest.MonkeyPatch())
        if error > 0.4:
            print(f"seed {number}: {error:.2f} of the bound, {case}")
