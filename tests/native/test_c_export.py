"""Models that are exported to C, on this processor."""

import ctypes
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from c_helpers import STRICT, Exported, Refused, aligned, make_test, needs, needs_c, tensors
from native_helpers import floats, trace

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.state import add_states
from xrelay.tools.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def encoder():
    """An embedding and a layer of attention."""

    def model(ids, extra):
        x = relay.take(floats(50, 32), ids, axis=0, mode="raise") + extra
        scores = relay.nn.softmax(x @ floats(32, 32) @ relay.transpose(x, axes=(0, 2, 1)))
        return relay.nn.layer_norm(scores @ x, floats(32), floats(32, seed=1)), x

    return trace(model, (("b", "s"), "int64"), ("m", 32))


def encoder_inputs(batch, length):
    return np.arange(batch * length).reshape(batch, length) % 50, floats(length, 32)


def negating(shape=("n",)):
    return trace(lambda x: -x, shape)


def assert_same_bits(found, expected):
    assert [(a.shape, a.tobytes()) for a in found] == [(b.shape, b.tobytes()) for b in expected]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Exported(encoder(), tmp_path_factory.mktemp("encoder"))


@needs_c
def test_every_size_and_thread_gets_the_executables_bits(library):
    exe, sizes = xrelay.compile(encoder()), [(1, 1), (2, 7), (0, 3), (3, 130)] * 4

    def compare(size):
        inputs = encoder_inputs(*size)
        assert_same_bits(library.run([*size, size[1]], inputs), exe(*inputs))

    with library, ThreadPoolExecutor(4) as callers:
        list(callers.map(compare, sizes))


@needs_c
def test_unloading_stops_the_threads(library):
    before = set(os.listdir("/proc/self/task"))
    library.load(threads=5)
    workers = set(os.listdir("/proc/self/task")) - before
    library.run([3, 130, 130], encoder_inputs(3, 130))
    library.library.model_unload(library.model)
    library.library.model_unload(None)
    assert len(workers) == 4
    deadline = time.monotonic() + 60  # one that has been joined may be listed for a moment longer
    while workers.intersection(os.listdir("/proc/self/task")):
        assert time.monotonic() < deadline


@needs_c
def test_a_bad_call_gets_a_code_and_a_message(library):
    dims, (ids, extra) = [2, 7, 7], encoder_inputs(2, 7)

    def refused(pattern, *arguments, function=library.run, **named):
        with pytest.raises(Refused, match=pattern):
            function(*arguments, **named)

    with library:
        room, (first, second) = library.workspace(dims), library.arrays(dims)[1]
        where = r"where m is 3 \(axis 0 of input '\w+'\) and s is 7 \(axis 1 of input '\w+'\)$"
        refused(f"^2: add.* needs that .*, {where}", [2, 7, 3], [ids, extra])
        refused("^2: the dim b is negative", [-2, 7, 7], [ids, extra])
        refused("^2: .*overflow.* b is 4611686018427387904", [1 << 62, 7, 7], [ids, extra])
        refused("^3: take.*-1234", dims, [ids * 0 - 1234, extra])
        refused(r"^1: inputs\[1\] has 128 bytes, but these dims need 896", dims, [ids, extra[:1]])
        refused(r"^1: outputs\[1\] overlaps outputs\[0\]", dims, [ids, extra], [first, first])
        refused(r"^1: outputs\[1\] overlaps inputs\[1\]", dims, [ids, second], [first, second])
        refused("^4: .* aligned to 64", dims, [ids, extra], workspace=aligned(room.size + 8)[8:])
        refused(
            f"^4: .* has 100 bytes, but needs {room.size}", dims, [ids, extra], None, room[:100]
        )
        assert library.failure.workspace_bytes == room.size
        refused(
            r"^1: outputs\[0\] overlaps the workspace", dims, [ids, extra], [room, second], room
        )
        good = [
            library.model,
            np.int64(dims),
            tensors([ids, extra]),
            tensors([first, second]),
            room,
        ]
        for index, name in enumerate(("model", "dims", "inputs", "outputs", "workspace")):
            arguments = [*good[:index], None, *good[index + 1 :], room.size]
            refused(f"^1: {name} is a null pointer", "run", *arguments, function=library.ask)
        good[2][0].data = None
        refused(r"^1: inputs\[0\].data is a null", "run", *good, room.size, function=library.ask)
        assert library.library.model_run(*[None] * 7) == 1
        library.run(dims, [ids, extra])


@needs_c
def test_wrong_weights_and_thread_counts_are_refused(library, tmp_path):
    xrelay.export_c(trace(lambda x: x + floats(4000), (4000,)), tmp_path)
    weights, shifted = library.weights, aligned(library.weights.size + 1)[1:]
    shifted[:] = weights
    for threads, given, pattern in (
        (2, weights[:-1], f"5: .* truncated: got {weights.size - 1} of {weights.size} bytes"),
        (2, weights[:3], "5: .* truncated"),
        (2, np.fromfile(tmp_path / "model.weights", np.uint8), "5: .* of another build"),
        (2, aligned(weights.size), "5: these are not the weights"),
        (2, shifted, "5: .* aligned"),
        (0, weights, "1: threads must be from 1 to 1024, got 0"),
    ):
        with pytest.raises(Refused, match=pattern):
            library.load(threads, given)
        assert not library.model


@needs_c
def test_damaged_weights_are_refused(tmp_path):
    with Exported(trace(lambda x: x + floats(70001), (70001,)), tmp_path) as library:
        size = library.weights.size
        for places, bit in (([64], 1), ([size // 2], 16), ([size - 1], 128), ([71, 199], 128)):
            damaged = aligned(size)
            damaged[:] = library.weights
            damaged[places] ^= bit
            with pytest.raises(Refused, match="5: the weights are damaged"):
                library.load(1, damaged)


@needs_c
def test_states_start_as_in_a_session_and_results_need_no_region(tmp_path):
    module = trace(lambda x, total: (x, relay.const(floats(3)), *[total + x] * 2), *[("n", 3)] * 2)
    start = WeightsAttr(floats(1, 3, seed=1))
    add_states(functions.get_function(module), {"total": "output3"}, [start])
    x, session = floats(4, 3), xrelay.compile(module).session()
    with Exported(module, tmp_path) as library:
        total = np.full_like(x, np.nan)
        library.ask("initial_states", library.model, np.int64([4]), tensors([x, total]))
        for _ in range(3):
            *outputs, total = library.run([4], [x, total])
            assert_same_bits(outputs, session(x))
    assert "MODEL_STATES = 1" in (tmp_path / "model.h").read_text()


GROWING = """
<ir_version: 9, opset_import: ["": 20]>
g (float[n] x, int64 count) => (int64[1, k] found, float[m] doubled) {
  [finder] found = NonZero(x)
  doubled = Loop(count, "", x) <body = b (int64 i, bool go, float[j] v) => (bool on, float[l] w) {
    on = Identity(go)
    w = Concat<axis = 0>(v, v)
  }>
}
"""


@needs_c
def test_loops_and_sizes_that_the_data_decides(tmp_path):
    (path := tmp_path / "m.onnxtxt").write_text(GROWING)
    inputs = {"x": floats(90).clip(0), "count": np.array(9)}
    xrelay.export_c(xrelay.load(path), tmp_path, inputs=inputs)
    assert make_test(tmp_path) == "found: the same bits\ndoubled: the same bits\npassed\n"
    with pytest.raises(xrelay.Error, match=r"node 'finder'.* which the data decides"):
        xrelay.export_c(xrelay.load(path), tmp_path, [xrelay.Target("npu", ["argwhere"]), "native"])


@needs_c
def test_a_decided_size_may_be_shown_by_no_output_or_by_two(tmp_path):
    def model(x):
        found = relay.argwhere(x)
        return (relay.concatenate([found, found], axis=0),) * 2

    xrelay.export_c(trace(model, (7,)), tmp_path)
    assert make_test(tmp_path).count("the same bits") == 2


SCALER = """
#include "model.h"
#define REGION(name) int name(void *context, const xrelay_tensor *blob, const int64_t *dims, \\
    const xrelay_tensor *inputs, const xrelay_tensor *outputs)
REGION(model_region_npu_0) {
  for (int64_t i = 0; i < dims[0] * inputs[0].shape[1]; i++)
    ((float *)outputs[0].data)[i] = ((float *)inputs[0].data)[i] * *(float *)blob[0].data;
  return context ? *(int *)context : blob[0].bytes != 4;
}
REGION(model_region_npu_1) { return model_region_npu_0(context, blob, dims, inputs, outputs); }
"""


@needs_c
def test_another_targets_regions_are_functions_that_get_their_blobs(tmp_path):
    npu = xrelay.Target(
        "npu",
        ops=["multiply"],
        build=lambda region: next(iter(region.constants.values())).tobytes(),
        load=lambda blob, options: lambda x: x * np.frombuffer(blob, np.float32),
    )

    def model(x):
        early = relay.tanh(x)
        return relay.exp(relay.sigmoid(early * 3.0) * 5.0) + early

    module, targets = trace(model, ("n", 5)), [npu, "native"]
    (tmp_path / "npu.c").write_text(SCALER)
    with Exported(module, tmp_path, "npu.c", targets=targets) as library:
        for x in (floats(1, 5), floats(300, 5)):
            assert_same_bits(library.run([len(x)], [x]), [xrelay.compile(module, targets)(x)])
    library.load(context=ctypes.byref(status := ctypes.c_int(-7)))
    with pytest.raises(Refused, match=f"8: model_region_npu_0 returned {status.value}"):
        library.run([len(x)], [x])
    library.library.model_unload(library.model)
    assert "model_region_npu_1 is missing" in make_test(tmp_path)
    assert make_test(tmp_path, "REGIONS=npu.c") == "output0: the same bits\npassed\n"


@needs_c
@pytest.mark.parametrize("load", [None, lambda blob, options: 1 / 0])
def test_a_target_need_not_run_here(tmp_path, load):
    npu = xrelay.Target("npu", ["multiply"], build=lambda _: np.float32(3).tobytes(), load=load)
    xrelay.export_c(trace(lambda x: x * 3.0, ("n", 5)), tmp_path, npu)
    (tmp_path / "npu.c").write_text(SCALER.replace("blob[0].data;", "blob[0].data * 1.00001f;"))
    assert make_test(tmp_path, "REGIONS=npu.c").endswith("the tolerance is 0.001\npassed\n")


@needs_c
def test_native_fills_what_is_returned_or_read_by_another_target(tmp_path):
    def model(x):
        return relay.concatenate([x, relay.ones_like(x)], axis=0), relay.shape_of(x)

    targets = [xrelay.Target("npu", ["concatenate"]), "native"]
    xrelay.export_c(trace(model, ("n", 2)), tmp_path, targets)
    assert make_test(tmp_path).count("the same bits") == 2


@needs_c
def test_the_command_writes_an_example_that_passes_and_can_fail(tmp_path):
    model, out = tmp_path / "1 $(false) `x`;'\".onnxtxt", tmp_path / "a b" / "out"
    model.write_text((EXAMPLES / "convnet.onnxtxt").read_text())
    np.savez(inputs := tmp_path / "in.npz", floats(3, 1, 32, 32))
    assert not main(["build", str(model), "--c", str(out), "--inputs", str(inputs)])
    assert (out / "model_1_false_x.o").exists()
    assert make_test(out) == "scores: the same bits\npassed\n"
    data = np.fromfile(out / "example.data", np.uint8)
    data[-64] ^= 1
    data.tofile(out / "example.data")
    assert "scores: differs by" in make_test(out, passes=False)


@needs("make", "cc", "c++")
def test_names_stay_text_and_two_models_link_into_cpp(tmp_path):
    names = ['a"*/\n#error %s??/', "a\\", "é\0\1", "A"]
    module = trace(lambda a, b, c, d: a + b + c + d, *[("n */\n\\",)] * 4)
    functions.name_inputs(functions.get_function(module), names)
    functions.set_names(functions.get_function(module), functions.OUTPUTS, ["%n@{name}"])
    xrelay.export_c(module, tmp_path / "one", name="one")
    xrelay.export_c(negating((2,)), tmp_path / "two", name="two")
    assert make_test(tmp_path / "one") == "%n@{name}: the same bits\npassed\n"
    (tmp_path / "both.cc").write_text(
        '#include "one/one.h"\n#include "two/two.h"\n'
        "int main() { one_unload(0); return two_run(0, 0, 0, 0, 0, 0, 0) != XRELAY_BAD_ARGUMENT; }"
    )
    link = ["c++", *STRICT.split(), "-trigraphs", "-Wl,--fatal-warnings", "both.cc"]
    subprocess.run([*link, "one/one.o", "two/two.o", "-pthread"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


def test_an_op_that_needs_python_is_an_error_with_its_node(tmp_path):
    (path := tmp_path / "m.onnxtxt").write_text(
        '<ir_version: 9, opset_import: ["": 20]> g (string[2] x) => (string[2] y) '
        "{ [joiner] y = StringConcat(x, x) }"
    )
    with pytest.raises(xrelay.Error, match=r"cannot export to C.*\n.* at node 'joiner': .+"):
        xrelay.export_c(xrelay.load(path), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_op_that_a_trace_adds_has_the_users_line(tmp_path):
    module = relay.trace(lambda x: (x, (x, -x)), x=relay.tensor((2,)))
    with pytest.raises(xrelay.Error, match=r"tuple at .*test_c_export\.py"):
        xrelay.export_c(module, tmp_path)


def test_only_its_own_unchanged_files_are_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    xrelay.export_c(negating((2,)), tmp_path)
    xrelay.export_c(negating(), tmp_path)
    (tmp_path / "Makefile").write_text("mine")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(xrelay.Error, match="Makefile: it is not as an earlier export left it"):
        xrelay.export_c(negating((2,)), tmp_path)
    with pytest.raises(xrelay.Error, match=r"cannot write .*notes\.txt"):
        xrelay.export_c(negating(), tmp_path / "notes.txt")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def pieces(_):
        yield b"some"
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("xrelay.targets.native.c.program.WeightsFile.pieces", pieces)
    with pytest.raises(xrelay.Error, match="No space left"):
        xrelay.export_c(negating(), tmp_path / "new" / "out")
    assert not list(tmp_path.iterdir())
