"""Steps are cut well for many threads, and the cuts change no bit."""

import numpy as np
import pytest
from native_helpers import floats, plan_of, trace

from xrelay import relay
from xrelay.targets.native.codegen.images import image_of
from xrelay.targets.native.kernels.tasks import share_rows
from xrelay.targets.native.kernels.winograd import convolution as winograd
from xrelay.targets.native.llvm.cpu import named_cpu
from xrelay.targets.native.loader import NativeRegion
from xrelay.targets.native.numbers import choose_now

CPU = named_cpu("x86-64-v3")


@pytest.mark.parametrize("threads", [8, 16, 64])
def test_few_patches_give_one_wave_of_tasks_that_fit(threads):
    for patches in range(33, 6 * threads, 5):
        tasks, blocks, *_ = choose_now(winograd.choose_blocks, CPU, (1, patches, 16, 64, threads))
        assert threads // 2 < tasks <= threads
        assert blocks * 64 >= patches


@pytest.mark.parametrize(("rows", "tasks"), [(30, [1, 1]), (120, [6, 12]), (640, [16, 32])])
def test_a_loop_that_is_worth_sharing_is_spread(rows, tasks):
    cuts = (choose_now(share_rows, CPU, (rows, 1000, 1, n)) for n in (2, 16))
    assert [each[0] for each in cuts] == tasks


def layers(x, codes, row):
    weights = np.arange(256 * 96).reshape(256, 96).astype(np.int8)
    return (
        relay.nn.conv2d(x, floats(64, 32, 3, 3), padding=(1, 1)),
        relay.qnn.matmul(codes, weights, np.int32(3), np.int8(0)),
        row @ floats(128, 256),
    )


def test_many_threads_give_the_same_bits():
    given = (
        floats(1, 32, 28, 28),
        np.arange(96 * 256).astype(np.uint8).reshape(96, -1),
        floats(1, 128),
    )
    image = image_of(plan_of(trace(layers, *((each.shape, each.dtype.name) for each in given))))
    alone, many = NativeRegion(image, 1), NativeRegion(image, 11)
    expected = [each.tobytes() for each in alone(*given, dims={})]
    for region in (NativeRegion(image, 1, planned_threads=64), *[many] * 5):
        assert [each.tobytes() for each in region(*given, dims={})] == expected
    assert alone.task_counts(given, {})[-1] == 1 < many.task_counts(given, {})[-1]
