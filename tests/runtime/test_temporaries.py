"""A run uses the memory of dead arrays again, and never that of live ones."""

import weakref

import numpy as np

import xrelay
from xrelay import relay
from xrelay.dialects.ops.temporaries import empty, reusing_memory

SHAPE, FLOAT = (256, 256), np.dtype("float32")


def test_memory_is_free_when_its_last_view_dies():
    def run():
        view = empty(SHAPE, FLOAT).T[:3].view(np.int32)
        address, other = view.ctypes.data, empty(SHAPE, FLOAT)
        assert not np.shares_memory(view, other)
        del view
        assert empty((512, 256), FLOAT).ctypes.data != address
        assert empty((128, 512), FLOAT).ctypes.data == address

    reusing_memory(run)


def test_little_memory_waits_for_the_next_run():
    def run():
        arrays = [empty((n, 1000), FLOAT) for n in range(500, 530)]
        return [weakref.ref(each.base.base.obj) for each in arrays]

    kept = [each() for each in reusing_memory(run)]
    assert 0 < sum(each.nbytes for each in kept if each is not None) <= 8 << 20


def test_views_and_results_outlive_later_ops_and_runs():
    def model(x):
        kept, y = relay.transpose(x @ x), x
        for _ in range(4):
            y = relay.nn.softmax(relay.erf(y + x) @ x)
        return kept, y * x

    module = relay.trace(model, x=relay.tensor(SHAPE, "float32"))
    x = np.random.default_rng(0).standard_normal(SHAPE, FLOAT) / 16
    first = xrelay.interpret(module, x)
    copies = [each.copy() for each in first]
    xrelay.interpret(module, -x)
    np.testing.assert_equal(list(first), copies)
    np.testing.assert_allclose(first[0], (x @ x).T, atol=1e-6)
    np.testing.assert_allclose((first[1] / x).sum(1), 1, rtol=1e-5)
