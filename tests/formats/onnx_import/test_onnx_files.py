"""Files as exporters write them, and as disks and networks damage them."""

import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_support import assert_agrees, assert_same, floats, model

import xrelay
from xrelay.dialects.ir.core import ConstantOp


def dense_model(weight):
    result = model("g (float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w)  y = Relu(p) }")
    result.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return result


def test_any_characters_in_names():
    names = ['in put/"1":0', "0", "größe\n%x"]
    graph = helper.make_graph(
        [helper.make_node("Sub", names[:2], [names[2]], name='a "node"\\')],
        "g",
        [helper.make_tensor_value_info(n, 1, ["?0", "min", "a + b"]) for n in names[:2]],
        [helper.make_tensor_value_info(names[2], 1, None)],
    )
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx", 18)])
    x, y = floats(1, 2, 3), floats(1, 2, 3, seed=1)
    assert_same(xrelay.compile(xrelay.load(source))(**{names[1]: y, names[0]: x}), x - y)


@pytest.mark.parametrize("dim", [None, -1, "", "?", "None"])
def test_unnamed_dims_are_independent(dim):
    source = model("g (float[1, 1] x) => (float[1, 1] y) { y = Transpose(x) }")
    source.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, [dim, dim]))
    assert_same(xrelay.interpret(xrelay.load(source), floats(2, 3)), floats(2, 3).T)


def test_a_repeated_dim_name_is_one_size():
    module = xrelay.load(model("g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"))
    assert xrelay.shape_function(module)((3, 3)) == [(3, 3)]
    with pytest.raises(xrelay.Error, match=r"input 'x' must have shape \[n, n\]"):
        xrelay.interpret(module, floats(2, 3))


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": (2, 3), "v": (4,)},
        {"x": ("n", "m"), "v": ("k",)},
        {"x": (None, 3), "v": (None,)},
        {"x": (2, 3)},
    ],
)
def test_shapes_settle_one_name_for_several_sizes(shapes):
    source = model(
        "g (float[n, n] x, float[n] v) => (float[n, n] y, float[n] z) { y = Neg(x)  z = Neg(v) }"
    )
    x, v = floats(2, 3), floats(4)
    with pytest.raises(xrelay.Error, match=r"one name for two sizes.* shapes="):
        xrelay.interpret(xrelay.load(source), x, v)
    assert_same(xrelay.interpret(xrelay.load(source, shapes=shapes), x, v), [-x, -v])


def test_a_name_that_the_graph_needs_at_two_sizes_is_explained():
    source = model("""g (float[n, n] x) => (float[1, 1] y)
    <float[1, 2] u = {1, 1}, float[3, 1] v = {1, 1, 1}> { p = MatMul(u, x)  y = MatMul(p, v) }""")
    with pytest.raises(xrelay.Error, match="one name for two sizes"):
        xrelay.load(source)
    module = xrelay.load(source, shapes={"x": ("n", "m")})
    assert xrelay.interpret(module, np.ones((2, 3), np.float32)) == 6


def test_a_new_name_for_one_input_leaves_the_others():
    source = model("g (float[n] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    module = xrelay.load(source, shapes={"b": ("m",)})
    assert xrelay.shape_function(module)((2,), (3,)) == [(5,)]


def test_odd_inputs_and_outputs():
    """An initializer among the inputs, an unused input, stale types, and nodes out of order."""
    source = model("""
    g (float[n] x, float[1] w, int64[2] unused) => (float[n] y, float[n] x, float[1] w, float[n] y)
    <float[1] w = {2}, int64[7, 7] a> {
      y = Clip(a, "", "")
      a, "" = Dropout(b)
      b = Mul(x, w)
    }""")
    x = floats(3)
    results = xrelay.compile(xrelay.load(source))(x, np.zeros(2, np.int64))
    assert_same(results, [2 * x, x, np.float32([2]), 2 * x])


def test_shapes_pin_a_named_dim_in_all_inputs():
    source = model(
        "g (float[n, 2] x, float[n] v) => (float[n, 2] y, float[n] z) { y = Neg(x)  z = Neg(v) }"
    )
    assert "[n" not in str(xrelay.load(source, shapes={"x": (5, 2)}))
    for shapes, message in (
        ({"xx": (5, 2)}, "no input 'xx'; did you mean 'x'"),
        ({"x": (5,)}, "input 'x': it has shape"),
        ({"x": (5, 3)}, "input 'x': it has shape"),
        ({"x": (-2, 2)}, "-2 is not a size"),
        ({"x": (2**63, 2)}, "808 is not a size"),
        ({"x": (np.arange(2), 2)}, "is not a size"),
        ({0: (5, 2)}, "no input '0'"),
    ):
        with pytest.raises(xrelay.Error, match=message):
            xrelay.load(source, shapes=shapes)


def test_sparse_initializer():
    source = model("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, indices = (
        numpy_helper.from_array(floats(2), "w"),
        numpy_helper.from_array(np.array([1, 2])),
    )
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert_agrees(source, {"x": floats(2, 2)})


def test_one_error_counts_all_unsupported_ops():
    source = model(
        """g (float x, bool c) => (float y) {
      a = acme.Foo(x)
      b = Bar(a)
      y = If(c) <then_branch = t () => (float p) { p = acme.Foo(b) },
                 else_branch = e () => (float q) { q = Neg(b) }>
    }""",
        imports=', "acme" : 1',
    )
    with pytest.raises(xrelay.Error, match=r"acme.Foo \(2 nodes, first 'a'\), Bar \(1 node, 'b'\)"):
        xrelay.load(source)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(z)", "Neg at node 'y': nothing defines the value 'z'"),
        ("z = Neg(x)", "output 'y': nothing defines"),
        ("y = Neg(z)  z = Neg(y)", "cycle through node"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined twice"),
        ("y = Add(x)", r"takes the inputs \(A, B\), got 1"),
        ("y = Concat(x)", "needs the attribute 'axis'"),
        ("y = Softmax<axes = 1>(x)", "has no attribute 'axes'"),
        ("y = Softmax<axis = 1.0>(x)", "must be of type INT"),
        ("y = Softmax<axis = 2>(x)", "node 'y': axis 2 is out of range"),
        ("y = MatMul(x, x)", "node 'y': needs that the contracted axes are equal"),
        ("y = Cast<to = 14>(x)", "complex64 are not supported"),
        ("s = SequenceConstruct(x)  y = Neg(s)", "must be a tensor"),
        ("y = Gelu(x)", "opset 18 has no such op"),
    ],
)
def test_a_malformed_graph_names_its_fault(nodes, message):
    with pytest.raises(xrelay.Error, match=message):
        xrelay.load(model(f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}"))


def test_a_truncated_file_is_refused(tmp_path):
    data, path = dense_model(floats(64, 64)).SerializeToString(), tmp_path / "cut.onnx"
    for length in (*range(150), *range(150, len(data), 997), *range(len(data) - 80, len(data))):
        path.write_bytes(data[:length])
        with pytest.raises(xrelay.Error, match=r"cut\.onnx"):
            xrelay.load(path)


def test_a_damaged_file_loads_or_is_refused(tmp_path):
    source = model("""
    g (float[n, 2, 4, 4] x, int64 k) => (float[n, 8] y)
    <float[2, 2, 1, 1] w = {1, 2, 3, 4}, int64[2] s = {0, -1}> {
      c = Conv<strides = [2, 2], auto_pad = "VALID">(x, w)
      r = Reshape(c, s)
      y = Loop(k, "", r) <
          body = b (int64 i, bool p, float[n, 8] a)
              => (bool p, float[n, 8] z) { z = Softmax<axis = 1>(a) }>
    }""")
    data, path, rng, refused = source.SerializeToString(), tmp_path / "m.onnx", random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice((0, 1, 255, rng.randrange(256)))
        path.write_bytes(damaged)
        try:
            xrelay.load(path)
        except xrelay.Error:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("text", ["", "g (float x", "\xff\xfe"])
def test_bad_text_is_refused(tmp_path, text):
    (tmp_path / "m.onnxtxt").write_bytes(text.encode("latin-1"))
    with pytest.raises(xrelay.Error, match=r"m\.onnxtxt"):
        xrelay.load(tmp_path / "m.onnxtxt")


@pytest.mark.parametrize("data", [{}, {"raw_data": b"1234"}, {"float_data": [1.0]}])
def test_a_huge_declared_tensor_allocates_nothing(data):
    source = model("g (float x) => (float y) { y = Add(x, w) }")
    source.graph.initializer.append(TensorProto(name="w", data_type=1, dims=[2**20, 2**20], **data))
    with pytest.raises(xrelay.Error, match=r"tensor 'w'.* needs"):
        xrelay.load(source)


def test_weights_are_held_once(tmp_path):
    weight = floats(64, 2**15)
    onnx.save(dense_model(weight), tmp_path / "m.onnx")
    xrelay.load(tmp_path / "m.onnx")
    tracemalloc.start()
    module = xrelay.load(tmp_path / "m.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * weight.nbytes
    assert_same(next(op.array for op in module.walk() if isinstance(op, ConstantOp)), weight)


def external_model(path, shape, **entries):
    source = model("g (int64[n] i) => (float[n, ?] y) { y = Gather(w, i) }")
    tensor = source.graph.initializer.add(name="w", data_type=1, dims=shape, data_location=1)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(source.SerializeToString())
    return path


@pytest.mark.parametrize("external", [False, True])
def test_weights_of_every_size_are_read_whole(tmp_path, external):
    """Some share a block, some are read in pieces, and the graph wants the last one first."""
    sizes = (3, 5000, 40_001, 300_007, 9_000_001, 17_000_003, 70_001)
    weights = {f"w{n}": np.frombuffer(np.random.default_rng(n).bytes(n), np.uint8) for n in sizes}
    outputs = ", ".join(f"uint8[{n}] y{n}" for n in sizes)
    nodes = " ".join(f"y{n} = Identity(w{n})" for n in reversed(sizes))
    source = model(f"g () => ({outputs}) {{ {nodes} }}")
    source.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=external)
    found = xrelay.interpret(xrelay.load(tmp_path / "m.onnx"))
    assert all(map(np.array_equal, found, weights.values()))


@pytest.mark.parametrize(
    "nodes", ["y = Add(x, b)", "m = ReduceMax(w)  s = Add(x, m)  y = Add(s, b)"]
)
def test_a_small_weight_does_not_keep_its_dead_neighbours(tmp_path, nodes):
    """They share a block. The large one is never read, or is folded away."""
    source = model(f"g (float[1, 9000] x) => (float[1, 9000] y) {{ {nodes} }}")
    weights = {"w": np.zeros((1, 500_000), np.float32), "b": floats(1, 9000)}
    source.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(source, tmp_path / "m.onnx")
    module = xrelay.load(tmp_path / "m.onnx")
    if "ReduceMax" in nodes:
        xrelay.apply(module, "simplify")
    assert max(op.array.base.nbytes for op in module.walk() if isinstance(op, ConstantOp)) < 40_000
    assert_same(xrelay.interpret(module, weights["b"]), weights["b"] * 2)


def test_external_data_may_lie_past_two_gigabytes(tmp_path):
    weight, offset = floats(2, 1024), 3 * 2**30
    with (tmp_path / "w.bin").open("wb") as file:  # a sparse file
        file.seek(offset)
        file.write(weight.tobytes())
    path = external_model(tmp_path / "m.onnx", weight.shape, location="w.bin", offset=offset)
    assert_same(xrelay.interpret(xrelay.load(path), [1]), weight[1:])
    with pytest.raises(xrelay.Error, match="load the model by its path"):
        xrelay.load(onnx.load(path, load_external_data=False))


def test_external_data_stays_in_the_model_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    folder.mkdir()
    for file in (outside, folder / "w.bin"):
        file.write_bytes(bytes(16))
    (folder / "link.bin").symlink_to(outside)
    for entries, message in (
        *(({"location": each}, "outside") for each in ("../outside.bin", outside, "link.bin")),
        *(({"location": each}, "is missing") for each in ("none.bin", ".")),
        ({"location": "w.bin", "offset": 4}, "has 16 bytes"),
        ({"location": "w.bin", "offset": -4}, "has 16 bytes"),
        ({"location": "w.bin", "length": 8}, "needs 16 bytes"),
        ({"location": "w.bin", "offset": "x"}, "tensor 'w'"),
    ):
        with pytest.raises(xrelay.Error, match=message):
            xrelay.load(external_model(folder / "m.onnx", (2, 2), **entries))


def test_model_and_data_may_be_links_into_one_folder(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    (blobs / "2").write_bytes(np.float32([1, 2, 3, 4]).tobytes())
    (snapshot / "w.bin").symlink_to(blobs / "2")
    (snapshot / "m.onnx").symlink_to(external_model(blobs / "1.onnx", (2, 2), location="w.bin"))
    module = xrelay.load(snapshot / "m.onnx")
    (weights,) = (op.array for op in module.walk() if op.name == "relay.constant")
    assert weights.tolist() == [[1, 2], [3, 4]]
    (blobs / "2").rename(tmp_path / "2")
    (blobs / "2").symlink_to(tmp_path / "2")
    with pytest.raises(xrelay.Error, match="outside"):
        xrelay.load(snapshot / "m.onnx")


def test_a_damaged_initializer_that_nothing_reads_is_refused(tmp_path):
    source = dense_model(floats(64, 64))
    source.graph.initializer.append(numpy_helper.from_array(floats(64, 64), "unread"))
    source.graph.initializer[-1].dims[0] = 65
    (tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    with pytest.raises(xrelay.Error, match=r"tensor 'unread': .* needs 16640 bytes, got 16384"):
        xrelay.load(tmp_path / "model.onnx")
