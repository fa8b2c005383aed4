"""Ops whose sizes an operand supplies while the region runs."""

import re

import numpy as np
import pytest
from native_helpers import check, compile_whole, floats, trace

import xrelay
from xrelay import relay

CASES = {
    "reshape": (
        lambda x, s: relay.reshape(relay.transpose(x), s),
        [(2, 3, 4), (0, -1, 2), (-1, 0, 1), (1, 1, -1)],
        {(5, 1, -1): "as many elements", (-1, -1, 2): "only once", (-5, 2, 2): "negative"},
    ),
    "expand": (
        lambda x, s: relay.broadcast_to(relay.sum(x, 0, keepdims=True), s, mutual=True),
        [(2, 3, 6), (1, 1, 1), (0, 5, 6)],
        {(1, 1, 4): "broadcast", (-1, 1, 6): "negative"},
    ),
    "tile": (relay.tile, [(2, 1, 3), (1, 0, 1)], {(1, -1, 1): "negative"}),
    "split": (
        lambda x, s: relay.split(x, sizes=s, axis=1)[1],
        [(1, 2, 3), (6, 0, 0)],
        {(1, 2, 4): "add up", (-1, 4, 3): "negative"},
    ),
    "pad": (
        lambda x, s: relay.nn.pad(x, pads=s),
        [(1, 2, 0, 3), (-1, 2, 3, -4), (0, 0, 0, 0), (2, -6, -5, 0)],
        {(-3, 0, -2, 0): "cropped"},
    ),
    "reflect": (
        lambda x, s: relay.nn.pad(x, pads=s, pad_mode="reflect"),
        [(1, 2, 0, 3), (-1, 9, 7, -4)],
        {(-4, 0, 1, 0): "elements to copy"},
    ),
    "linear": (relay.image.resize, [(7, 3), (4, 6), (0, 2)], {(-1, 2): "negative"}),
    "cubic": (
        lambda x, s: relay.image.resize(x, s, method="cubic", cubic_exclude=True),
        [(9, 4), (4, 1), (1, 25)],
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sizes_from_the_data(name):
    op, valid, wrong = CASES[name]
    module = trace(lambda x, s: op(x + 1, s) * 2, ("n", 6), ((len(valid[0]),), "int64"))
    exe = check(module, *((floats(4, 6), np.int64(sizes)) for sizes in valid))
    for sizes, cause in wrong.items():
        with pytest.raises(xrelay.Error, match=cause):
            exe(floats(4, 6), np.int64(sizes))


@pytest.mark.parametrize(
    ("op", "sizes", "ending"),
    [
        (relay.tile, (1, -1), "no size is negative (0 <= -1)"),
        (CASES["split"][0], (1, 2, 4), "add up to the dim (7 == 6)"),
        (CASES["expand"][0], (1, 1, 4), "broadcast (6 == 4 or 4 == 1)"),
        (CASES["reflect"][0], (-4, 0, 1, 0), "elements to copy (1 <= 0 or 1 <= 0)"),
    ],
)
def test_a_refusal_shows_the_sizes_and_no_symbol_of_the_plan(op, sizes, ending):
    module = trace(lambda x, s: op(x + 1, s), ("n", 6), ((len(sizes),), "int64"))
    with pytest.raises(xrelay.Error, match=re.escape(ending) + "$"):
        compile_whole(module)(floats(4, 6), np.int64(sizes))


@pytest.mark.parametrize("options", [{}, {"allowzero": True, "reverse": True}])
def test_every_newshape_is_read_as_on_numpy(options):
    module = trace(
        lambda x, s: relay.reshape(-x, s, **options), ("a", "b", "c", 1), ((4,), "int32")
    )
    exe, reference = compile_whole(module), xrelay.compile(module, [])
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(1000):
        x = floats(*rng.choice([0, 1, 2, 2, 4], 3), 1)
        newshape = rng.choice(np.int32([-4, -3, -2, -1, -1, 0, 0, 1, 1, 2, 4]), 4)
        try:
            expected = reference(x, newshape)
        except xrelay.Error:
            with pytest.raises(xrelay.Error):
                exe(x, newshape)
        else:
            np.testing.assert_array_equal(exe(x, newshape), expected, strict=True)
            accepted += 1
    assert accepted > 30


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_powers_wrap_and_truncate(dtype):
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    values = np.concatenate([np.arange(-4, 19).astype(dtype), ends])
    module = trace(lambda x, y: x**y, ("n", 1), ("n",), dtype=dtype)
    arguments = values[:, None], values
    np.testing.assert_equal(compile_whole(module)(*arguments), xrelay.interpret(module, *arguments))


@pytest.mark.parametrize("targets", [[], "native"])
@pytest.mark.parametrize("op", [relay.tile, lambda x, s: relay.repeat(x, 2**62 + 1, 1)])
def test_repeats_that_overflow_are_refused(op, targets):
    module = trace(lambda x, s: op(x, s), ("n", "m"), ((2,), "int64"))
    with pytest.raises(xrelay.Error, match="overflow"):
        xrelay.compile(module, targets)(floats(4, 4), np.int64([1, 2**62 + 1]))


def test_a_huge_size_is_kept_or_refused():
    def program(x, s):
        return relay.broadcast_to(x, s), relay.sum(relay.broadcast_to(x, s))

    exe, x = compile_whole(trace(program, (1, 1), ((2,), "int64"))), floats(1, 1)
    assert exe(x, np.int64([0, 1 << 56]))[0].shape == (0, 1 << 56)
    for rows in (0, 1):
        with pytest.raises(xrelay.Error, match=f"'shape' holds {1 << 60}, but sizes beyond"):
            exe(x, np.int64([rows, 1 << 60]))
