"""Sorting, searching and suppression, and the dims that their data decides."""

import numpy as np
import pytest
from native_helpers import as_tuple, check, compile_whole, floats, trace

import xrelay
from xrelay import relay


def check_exactly(module, *argument_lists):
    exe = compile_whole(module)
    for arguments in argument_lists:
        found, expected = exe(*arguments), xrelay.interpret(module, *arguments)
        for a, b in zip(as_tuple(found), as_tuple(expected), strict=True):
            assert (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
    return exe


def awkward(dtype, *shape):
    """Many ties, and the values at the ends of the dtype."""
    rng = np.random.default_rng(shape)
    if dtype.startswith("float"):
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    pool = np.concatenate([np.array(special, dtype), rng.integers(-99, 99, 30).astype(dtype)])
    return rng.choice(pool, shape)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64"])
def test_orders_keep_ties_and_put_nan_last(dtype):
    def orders(x, k):
        return relay.sort(x, 0), *relay.topk(x, k, allowzero=True)

    module = trace(orders, ("m", "n"), ((), "int64"), dtype=dtype)
    cases = [(3, 7, 7), (60, 5, 0), (2, 900, 1), (2, 900, 40), (0, 3, 2), (1, 300, 300)]
    check_exactly(module, *((awkward(dtype, m, n), np.int64(k)) for m, n, k in cases))


def test_a_wrong_k_is_refused():
    exe = compile_whole(trace(lambda x, k: relay.topk(x, k, allowzero=True), (4,), ((), "int32")))
    for k, cause in ((5, "at most the size"), (-1, "not negative")):
        with pytest.raises(xrelay.Error, match=cause):
            exe(floats(4), np.int32(k))


def nonzero(x):
    return relay.squeeze(relay.argwhere(x), 1)


def test_later_kernels_take_the_sizes_that_were_found():
    def chosen(x, y):
        rows = relay.take(x, nonzero(relay.sum(x, 1) > 0), 0)
        return relay.nn.softmax(rows @ relay.transpose(rows)), relay.argwhere(y), x + 1

    module = trace(chosen, ("n", 5), (2, "n", 3))
    check(module, *((floats(n, 5), np.maximum(floats(2, n, 3), 0)) for n in (4, 0, 400, 9)))


def test_a_guard_on_a_found_size_shows_it():
    exe = compile_whole(trace(lambda x: nonzero(x) + relay.const([1, 2]), (5,)))
    assert exe(np.float32([0, 1, 0, 0, 1])).tolist() == [2, 6]
    with pytest.raises(xrelay.Error, match=r"shapes broadcast.* is 5"):
        exe(np.ones(5, np.float32))


@pytest.mark.parametrize("centred", [False, True])
def test_suppression(centred):
    def suppress(boxes, scores, most):
        least = [relay.const(-0.5)] * centred
        options = {"max_per_class": most, "center_point_box": centred}
        return relay.vision.nms(boxes, scores, relay.const(0.25), *least, **options)

    def case(images, count, most):
        boxes = floats(images, count, 4).round(1)
        boxes[:, 3::17, 0], boxes[:, 5::19] = np.nan, 0
        return boxes, awkward("float32", images, 3, count), np.int64(most)

    module = trace(suppress, ("b", "n", 4), ("b", 3, "n"), ((), "int64"))
    cases = [(2, 150, 2**63 - 1), (1, 70, 4), (1, 0, 5), (1, 9, -1)]
    check_exactly(module, *(case(*each) for each in cases))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_suppression_that_keeps_many_boxes(dtype):
    """They are then sorted into strips, which odd corners and thresholds must not upset."""

    def suppress(boxes, scores, limit):
        return relay.vision.nms(boxes, scores, limit, max_per_class=650)

    def case(limit, odd):
        corners = floats(1, 900, 2) * 6
        boxes = np.concatenate([corners, corners + floats(1, 900, 2)], 2).round(1)
        boxes[:, 3::170, 0], boxes[:, 5::19] = odd, 0
        return boxes.astype(dtype), floats(1, 2, 900).astype(dtype), np.array(limit, dtype)

    module = trace(suppress, (1, "n", 4), (1, 2, "n"), (), dtype=dtype)
    cases = [(0.1, 0), (0, np.nan), (0.3, -np.inf), (0.05, 1e30), (-1, 0)]
    exe = check_exactly(module, *(case(*each) for each in cases))
    assert len(exe(*case(0, 0))) > 2 * 256
