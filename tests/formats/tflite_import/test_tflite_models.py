"""Whole TFLite models: kinds of weights, dims, signatures, control flow and variables."""

import sys
from importlib import import_module

import numpy as np
import onnxruntime
import pytest
import scipy.special
from ai_edge_litert import schema_py_generated as schema
from tflite_support import (
    Graph,
    Op,
    T,
    assert_agrees,
    classifier,
    ints,
    litert,
    model_bytes,
    model_object,
    packed,
    quantized,
    scalar,
    variable,
)

import xrelay
from xrelay.analysis.outlined import regions_of
from xrelay.analysis.quantized import quantized_units
from xrelay.dialects.functions import get_function
from xrelay.runtime.arguments import Signature
from xrelay.tools import opt
from xrelay.tools.main import main

RANDOM = np.random.default_rng()
NPU = """
name = "npu"
ops = ["nn.conv2d", "nn.dense", "nn.bias_add", "nn.relu", "clip", "nn.avg_pool2d", "reshape"]
quantized = "int8"
layout = "NHWC"
static_shapes = true
"""


@pytest.fixture(autouse=True)
def seeded():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "model.tflite").write_bytes(content)
        return xrelay.load(tmp_path / "model.tflite", **options)

    return load


def assert_session_agrees(module, content, calls, xnnpack=False, targets=(), **limits):
    session, oracle = xrelay.compile(module, targets).session(), litert(content, xnnpack)
    for arrays in calls:
        assert_agrees(session(*arrays), oracle(*arrays), **limits)


def dense(weight, before=()):
    x, y = T(shape=(2, 32)), T(shape=(2, 4))
    return Graph([x], [*before, Op("FULLY_CONNECTED", [x, weight, None], [y])], [y])


def test_an_int8_model_is_in_units_and_takes_any_batch(load):
    module = load(content := model_bytes(classifier()))
    cores = [unit.core.name for unit in quantized_units(get_function(module).body.ops)]
    assert cores == [
        f"relay.nn.{n}" for n in ("conv2d", "conv2d", "avg_pool2d", "dense", "softmax")
    ]
    calls = [[RANDOM.integers(-128, 128, (n, 5, 5, 2), np.int8)] for n in (1, 3)]
    assert_session_agrees(module, content, calls, targets=["native"], steps=1)


@pytest.mark.parametrize(
    ("shapes", "dims", "batch"),
    [(None, None, 1), (None, {"image_0": 4}, 4), ({"image": (3, 5, 5, 2)}, None, 3)],
)
def test_a_target_of_static_shapes_gets_one_region(load, tmp_path, shapes, dims, batch):
    (npu := tmp_path / "npu.toml").write_text(NPU)
    module = load(content := model_bytes(classifier()), shapes=shapes)
    assert xrelay.check(module, [npu]) is None
    report = xrelay.partition(module, [npu], dims=dims)
    assert report.pinned_dims == ({} if shapes else {"image_0": batch})
    assert (f"now takes only image_0={batch}" in str(report)) == (not shapes)
    ((_, region),) = regions_of(module)
    assert sum(op.name in ("relay.nn.conv2d", "relay.nn.dense") for op in region.walk()) == 3
    image = RANDOM.integers(-128, 128, (batch, 5, 5, 2), np.int8)
    assert_agrees(xrelay.interpret(module, image), litert(content)(image), steps=1)


def test_a_float_model_is_compared_with_one_of_int8_inputs(load):
    def squashing(x, y):
        return load(model_bytes(Graph([x], [Op("TANH", [x], [y])], [y])))

    real = squashing(T(shape=(64,), name="x"), T(name="tanh;bias;product"))
    codes = quantized(x := floats(64), "int8")
    int8 = squashing(codes, T(dtype="int8", scale=1 / 128, name="tanh;bias;product"))
    for found in (
        xrelay.compare(real, int8, {"x": x}),
        xrelay.compare(int8, real, {"t0": codes.data}),
    ):
        (layer,) = found.layers
        assert layer.name == "tanh" and 35 < found.outputs["tanh;bias;product"].snr < 60


def open_dims(*signature, dtype="float32"):
    return T(shape=tuple(map(abs, signature)), dtype=dtype, fields={"shapeSignature": signature})


STEPS = {"strideH": 1, "strideW": 1}


@pytest.mark.parametrize(
    ("kind", "options", "weights"),
    [
        ("SQUEEZE", ("Squeeze", {}), []),
        ("CONV_2D", ("Conv2D", STEPS), [(4, 1, 1, 3), (4,)]),
        (
            "DEPTHWISE_CONV_2D",
            ("DepthwiseConv2D", STEPS | {"depthMultiplier": 2}),
            [(1, 1, 1, 6), (6,)],
        ),
    ],
)
def test_an_open_batch_and_open_channels(load, kind, options, weights):
    x, y, data = open_dims(-1, 1, 2, -1), T(), floats(1, 1, 2, 3)
    op = Op(kind, [x, *(T(floats(*shape)) for shape in weights)], [y], options)
    content = model_bytes(Graph([x], [op], [y]))
    assert_agrees(xrelay.interpret(load(content), data), litert(content)(data))


@pytest.mark.parametrize(("padding", "sizes"), [(0, [(8, 6), (7, 5)]), (1, [(9, 7), (10, 8)])])
@pytest.mark.parametrize("is_computed", [True, False])
def test_a_transposed_convolution_to_a_shape_from_elsewhere(load, padding, sizes, is_computed):
    """As in a U-Net, where it is that of the tensor which the result will join."""
    x, shape, y = open_dims(1, -1, -1, 3), T(shape=(4,), dtype="int32"), T()
    options = "TransposeConv", {"strideH": 2, "strideW": 2, "padding": padding}
    ops = [Op("TRANSPOSE_CONV", [shape, T(floats(2, 3, 3, 3)), x, T(floats(2))], [y], options)]
    other = open_dims(1, -1, -1, 2) if is_computed else shape
    ops[:0] = [Op("SHAPE", [other], [shape], ("Shape", {"outType": 2}))] * is_computed
    module = load(content := model_bytes(Graph([x, other], ops, [y])))
    for size in sizes:
        given = floats(1, 4, 3, 3), floats(1, *size, 2) if is_computed else np.int32([1, *size, 2])
        assert_agrees(xrelay.interpret(module, *given), litert(content)(*given))


def test_fake_quantisation_rounds_ties_up(load):
    x, y, data = T(shape=(6,)), T(), np.arange(-2.5, 3, dtype=np.float32)
    options = "FakeQuant", {"min": -4.0, "max": 11.0, "numBits": 4}
    content = model_bytes(Graph([x], [Op("FAKE_QUANT", [x], [y], options)], [y]))
    assert_agrees(xrelay.interpret(load(content), data), litert(content)(data))


def test_a_narrow_range_has_one_step_less(load):
    """LiteRT refuses it."""
    x, y = T(shape=(4,)), T()
    options = "FakeQuant", {"min": -1.0, "max": 1.0, "numBits": 2, "narrowRange": True}
    module = load(model_bytes(Graph([x], [Op("FAKE_QUANT", [x], [y], options)], [y])))
    assert xrelay.interpret(module, np.float32([-3, -0.4, 0.6, 3])).tolist() == [-1, 0, 1, 1]


def test_an_old_bias_has_its_weights_axis(load):
    graph = classifier()
    content, image = model_bytes(graph), RANDOM.integers(-128, 128, (1, 5, 5, 2), np.int8)
    graph.ops[1].inputs[2].axis = 3
    assert_agrees(xrelay.interpret(load(model_bytes(graph)), image), litert(content)(image), 1)


@pytest.mark.parametrize("axis", [None, 0])
def test_hybrid_weights_are_dequantised(load, axis):
    weight, x = quantized(floats(4, 32), "int8", axis=axis, symmetric=True), floats(2, 32)
    found = xrelay.interpret(load(content := model_bytes(dense(weight))), x)
    assert_agrees(found, [np.float32(x @ (weight.data * weight.scale[:, None]).T)])
    assert_agrees(found, litert(content)(x), tolerance=0.05)  # LiteRT rounds the input too


@pytest.mark.parametrize(
    ("kind", "exact", "step"),
    [
        ("TANH", np.tanh, 2**-15),
        ("EXP", np.exp, 2**-3),
        ("LOG", np.log, 2**-11),
        ("RSQRT", lambda x: x**-0.5, 2**-8),
        ("GELU", lambda x: x * scipy.special.ndtr(x), 2**-11),
    ],
)
def test_int16_functions_are_rounded_once(load, kind, exact, step):
    codes = np.arange(1 if kind in ("LOG", "RSQRT") else -32768, 32768).astype(np.int16)
    x, y = T(codes, scale=2**-12), T(dtype="int16", scale=step)
    graph = Graph([x], [Op(kind, [x], [y], ("Gelu", {}) if kind == "GELU" else None)], [y])
    found = xrelay.interpret(load(model_bytes(graph)), codes)
    assert abs(found - (exact(codes / 2**12) / step).clip(max=32767)).max() < 0.51


def int4(codes):
    return (codes.ravel()[::2] & 15 | codes.ravel()[1::2] << 4).astype(np.uint8)


def test_int4_weights(load):
    codes, x = RANDOM.integers(-7, 8, (4, 32), np.int8), np.sign(floats(2, 32))
    content = model_bytes(dense(T(int4(codes), "int4", (4, 32), scale=[0.1, 0.2, 0.3, 0.4])))
    assert_agrees(xrelay.interpret(load(content), x), litert(content)(x))


def test_weights_with_a_scale_for_each_block(load):
    codes, scales = RANDOM.integers(-7, 8, (4, 32), np.int8), floats(4, 2).astype(np.float16)
    graph, x = dense(T(int4(codes), "int4", (4, 32), scale=1)), floats(2, 32)
    graph.ops[0].intermediates = [T(scales)]
    model = model_object(graph)
    details = model.subgraphs[0].tensors[1].quantization
    details.detailsType, details.details = 2, schema.BlockwiseQuantizationT()
    vars(details.details).update(scales=3, zeroPoints=-1, blockSize=16)
    expected = x @ (codes * np.float32(scales).repeat(16, 1)).T
    assert_agrees(xrelay.interpret(load(packed(model)), x), [expected])


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(load, block):
    kept = RANDOM.random((4, 32 // block)) < 0.4
    levels = [schema.DimensionMetadataT() for _ in range(2 + (block > 1))]
    for level, size in zip(levels, (4, 0, block)):
        level.denseSize = size
    segments, indices = schema.Int32VectorT(), schema.Uint8VectorT()
    segments.values, indices.values = [0, *kept.sum(1).cumsum()], kept.nonzero()[1].tolist()
    vars(levels[1]).update(format=1, arraySegments=segments, arrayIndices=indices)
    vars(levels[1]).update(arraySegmentsType=1, arrayIndicesType=3)
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.dimMetadata = list(range(len(levels))), levels
    sparsity.blockMap = [1] if block > 1 else None
    sparse = T(floats(kept.sum() * block), shape=(4, 32), fields={"sparsity": sparsity})
    weight, x = T(shape=(4, 32)), floats(2, 32)
    content = model_bytes(dense(weight, [Op("DENSIFY", [sparse], [weight])]))
    expected = litert(content)(x)
    assert_agrees(xrelay.interpret(load(content), x), expected)
    assert_agrees(xrelay.interpret(load(model_bytes(dense(sparse))), x), expected)


def test_buffers_after_the_flatbuffer(load):
    weight, x = floats(4, 32), floats(2, 32)
    model = model_object(dense(T(weight)))
    vars(model.buffers[1]).update(data=None, offset=4097, size=weight.nbytes)
    content = packed(model).ljust(4097, b"\0") + weight.tobytes()
    assert_agrees(xrelay.interpret(load(content), x), [x @ weight.T])
    with pytest.raises(xrelay.Error, match="truncated"):
        load(content[:-1])


def test_strings(load):
    table = np.frombuffer(np.int32([2, 16, 18, 22]).tobytes() + "noyés".encode(), np.uint8)
    index, word = T(dtype="int32", shape=(1,)), T(dtype="string")
    graph = Graph([index], [Op("GATHER", [T(table, "string", (2,)), index], [word])], [word])
    assert xrelay.interpret(load(model_bytes(graph)), np.int32([1])).tolist() == ["yés"]


def test_shapes_that_are_computed_stay_symbolic(load):
    x = T(shape=(1, 1, 4), name="x", fields={"shapeSignature": [-1, -1, 4]})
    shape, batch, target, y = (*(T(dtype="int32") for _ in "abc"), T())
    target.shape = (3,)
    ops = [
        Op("SHAPE", [x], [shape], ("Shape", {"outType": 2})),
        Op("STRIDED_SLICE", [shape, ints(0), ints(1), ints(1)], [batch],
           ("StridedSlice", {"shrinkAxisMask": 1})),
        Op("PACK", [batch, scalar(-1), scalar(2)], [target], ("Pack", {"valuesCount": 3})),
        Op("RESHAPE", [x, target], [y]),
    ]  # fmt: skip
    content = model_bytes(Graph([x], ops, [y]))
    assert "[x_0, 2*x_1, 2]" in str(get_function(load(content)).function_type)
    assert "[n, 6, 2]" in str(get_function(load(content, shapes={"x": ("n", 3, 4)})).function_type)
    assert_session_agrees(load(content), content, [[floats(2, 3, 4)]])
    with pytest.raises(xrelay.Error, match=r"input 'x': it has shape .* cannot be \[1, 1, 5\]"):
        load(content, shapes={"x": (1, 1, 5)})


def binary(kind):
    a, b, y = T(shape=(2,), name="a:0"), T(shape=(2,), name="b:0"), T(name="call:0")
    return Graph([a, b], [Op(kind, [a, b], [y])], [y])


def test_signatures_name_the_inputs_and_choose_the_subgraph(load):
    graphs, x = [binary("SUB"), binary("MUL")], np.float32([2, 3])
    signatures = [
        (key, number, {"right": g.inputs[1], "left": g.inputs[0]}, {"y": g.outputs[0]})
        for key, number, g in (("product", 1, graphs[1]), ("serving_default", 0, graphs[0]))
    ]
    content = model_bytes(*graphs, signatures=signatures)
    executable = xrelay.compile(load(content), ())
    assert (executable.input_names, executable.output_names) == (["left", "right"], ["y"])
    assert executable(3 * x, x).tolist() == [4, 6]
    product = load(content, signature="product", params={"right": x})
    assert xrelay.interpret(product, left=x).tolist() == [4, 9]
    with pytest.raises(xrelay.Error, match=r"no signature 'prodcut' .* did you mean 'product'"):
        load(content, signature="prodcut")
    with pytest.raises(xrelay.Error, match="only a TFLite model has signatures"):
        xrelay.load("model.onnx", signature="product")


def test_the_driver_reads_the_signature_that_is_asked_for(tmp_path, capsys):
    graphs = binary("SUB"), binary("MUL")
    signatures = [
        (key, number, {"a": g.inputs[0], "b": g.inputs[1]}, {"y": g.outputs[0]})
        for number, (key, g) in enumerate(zip(("serving_default", "product"), graphs))
    ]
    (path := tmp_path / "m.tflite").write_bytes(model_bytes(*graphs, signatures=signatures))
    assert opt.main([str(path), "--signature", "product"]) == 0
    assert "relay.multiply" in capsys.readouterr().out


def test_if_and_composite(load):
    flag, a, b, y = T(dtype="bool", shape=(1,)), T(shape=(2,)), T(shape=(2,)), T()
    choice = Op("IF", [flag, a, b], [y], ("If", {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}))
    inner = binary("STABLEHLO_COMPOSITE")
    options = {"name": "odml.any", "decompositionSubgraphIndex": 3, "compositeAttributes": [0]}
    inner.ops[0].options = ("StableHLOComposite", options)
    content = model_bytes(Graph([flag, a, b], [choice], [y]), binary("SUB"), inner, binary("MUL"))
    calls = [[np.array([each]), floats(2), floats(2)] for each in (True, False)]
    assert_session_agrees(load(content), content, calls)


def handle(name="v"):
    resource = T(dtype="resource")
    return Op("VAR_HANDLE", [], [resource], ("VarHandle", {"sharedName": name})), resource


def initialiser(**values):
    ops = []
    for name, value in values.items():
        find, resource = handle(name)
        ops += [find, Op("ASSIGN_VARIABLE", [resource, T(value)], [])]
    return Graph([], ops, [])


ONCE = Op("CALL_ONCE", [], [], ("CallOnce", {"initSubgraphIndex": 1}))


def test_variables_persist_and_those_that_never_change_are_constants(load):
    (find, v), (find_w, w) = handle(), handle("w")
    x, old, factor, new, y = (T(shape=(100,)) for _ in range(5))
    ops = [
        *(ONCE, find, find_w, Op("READ_VARIABLE", [v], [old]), Op("READ_VARIABLE", [w], [factor])),
        *(Op("ADD", [old, x], [new]), Op("ASSIGN_VARIABLE", [v, new], [])),
        Op("MUL", [new, factor], [y]),
    ]
    content = model_bytes(Graph([x], ops, [y]), initialiser(v=floats(100), w=floats(100)))
    module, calls = load(content), [[floats(100)] for _ in range(3)]
    assert list(xrelay.compile(module, ()).session().state) == ["v"]
    assert_session_agrees(module, content, calls)
    assert_agrees(xrelay.interpret(module, *calls[2]), litert(content)(*calls[2]))


def test_while_grows_a_tensor_and_changes_a_variable(load):
    def carried():
        rows = T(shape=(1,), fields={"shapeSignature": [-1]})
        return [T(dtype="int32"), T(dtype="int32"), rows]

    test, body, given, results = (carried() for _ in range(4))
    (find, v), old, new, (i, _, rows) = handle(), T(shape=(1,)), T(shape=(1,)), carried()
    ops = [
        *(find, Op("READ_VARIABLE", [v], [old]), Op("ADD", [old, old], [new])),
        *(Op("ASSIGN_VARIABLE", [v, new], []), Op("ADD", [body[0], scalar(1)], [i])),
        Op("CONCATENATION", [body[2], new], [rows], ("Concatenation", {})),
    ]
    go = T(dtype="bool")
    loop = Op("WHILE", given, results, ("While", {"condSubgraphIndex": 2, "bodySubgraphIndex": 3}))
    content = model_bytes(
        Graph(given, [ONCE, loop], results),
        initialiser(v=floats(1)),
        Graph(test, [Op("LESS", test[:2], [go])], [go]),
        Graph(body, ops, [i, body[1], rows]),
    )
    calls = [[np.int32(0)[...], np.int32(count)[...], floats(1)] for count in (3, 0, 2)]
    assert_session_agrees(load(content), content, calls)


def lstm(integers=False, normalized=False, batch=2):
    def coded(array, dtype="int8", step=None):
        if step and integers:
            return T(np.rint(array / step).astype(dtype), scale=step)
        return quantized(array, dtype, symmetric=True) if integers else T(array)

    def coding(dtype, scale):
        return {"dtype": dtype, "scale": scale} if integers else {}

    x = T(shape=(batch, 6, 3), name="x", **coding("int8", 1 / 128))
    y = T(**coding("int8", 1 / 128))
    weights = [coded(floats(4, depth)) for depth in (3, 4) for _ in range(4)]
    norms = [coded(floats(4), "int16") if normalized else None for _ in range(4)]
    steps = [
        norm.scale / 1024 if norm else w.scale / 128 for w, norm in zip(weights, norms) if integers
    ]
    biases = [coded(floats(4), "int32", step) for step in steps or [None] * 4]
    states = [
        variable((batch, 4), **coding(*each)) for each in (("int8", 1 / 128), ("int16", 2**-11))
    ]
    between = [T(**coding("int16", 2**-12)) for _ in range(4)] + [T(**coding("int8", 1 / 128))]
    inputs = [x, *weights, *[None] * 3, *biases, None, None, *states, *norms]
    options = ("UnidirectionalSequenceLSTM", {"fusedActivationFunction": 4, "cellClip": 10})
    op = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [y], options, between * integers)
    return Graph([x], [op], [y])


def test_an_lstm_goes_on_from_its_last_call(load):
    content = model_bytes(lstm())
    assert_session_agrees(load(content), content, [[floats(2, 6, 3)] for _ in range(3)])


@pytest.mark.parametrize("normalized", [False, True])
def test_an_integer_lstm(load, normalized):
    content = model_bytes(lstm(True, normalized))
    calls = [[RANDOM.integers(-128, 128, (2, 6, 3), np.int8)] for _ in range(2)]
    assert_session_agrees(load(content), content, calls, steps=1)


def test_onnxruntime_runs_the_export_of_an_integer_lstm(load, tmp_path):
    module = load(model_bytes(lstm(True)))
    xrelay.save(module, tmp_path / "lstm.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "lstm.onnx")
    x, states = (
        RANDOM.integers(-128, 128, (2, 6, 3), np.int8),
        Signature(get_function(module)).states,
    )
    feed = dict(zip((each.name for each in session.get_inputs()), [x, *states.start([x])]))
    assert_agrees(xrelay.interpret(module, x), session.run(None, feed)[:1], steps=1)


def test_an_integer_svdf(load):
    x, y = (T(shape=(2, 3), dtype="int8", scale=0.02, zero_point=5) for _ in "xy")
    features, times = (
        quantized(floats(4, n), t, symmetric=True) for n, t in ((3, "int8"), (5, "int16"))
    )
    bias = T(np.int32([10**6, -(10**7)]), scale=times.scale / 1000)
    inputs = [x, features, times, bias, variable((2, 20), "int16", scale=0.001)]
    op = Op("SVDF", inputs, [y], ("SVDF", {"rank": 2, "fusedActivationFunction": 1}))
    content = model_bytes(Graph([x], [op], [y]))
    calls = [[RANDOM.integers(-50, 50, (2, 3), np.int8)] for _ in range(7)]
    assert_session_agrees(load(content), content, calls, steps=1)


def test_the_states_of_an_lstm_follow_a_dynamic_batch(load):
    graph, x = lstm(batch=1), floats(3, 6, 3)
    alone = [litert(model_bytes(graph))(row[None])[0] for row in x]
    for tensor in (graph.inputs[0], *graph.ops[0].inputs[18:20]):
        tensor.fields["shapeSignature"] = [-1, *tensor.shape[1:]]
    assert_agrees(xrelay.interpret(load(model_bytes(graph)), x), [np.concatenate(alone)])


@pytest.mark.parametrize("kind", ["REAL", "IMAG", "COMPLEX_ABS"])
def test_a_spectrum(load, kind):
    x, spectrum, flat, y = T(shape=(3, 2, 6)), T(dtype="complex64"), T(dtype="complex64"), T()
    ops = [Op("RFFT2D", [x, ints(2, 8)], [spectrum]), Op("RESHAPE", [spectrum, ints(6, 5)], [flat])]
    content = model_bytes(Graph([x], [*ops, Op(kind, [flat], [y])], [y]))
    assert_session_agrees(load(content), content, [[floats(3, 2, 6)]])


def test_every_command_takes_a_model_with_states(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.tflite").write_bytes(model_bytes(lstm()))
    np.savez("in.npz", x=floats(2, 6, 3))
    for line in (
        "shapes m.tflite",
        "partition m.tflite -o m.onnx",
        "view m.tflite -o m.dot",
        "check m.tflite --inputs in.npz",
        "quantize m.tflite --calibration in.npz -o int8.mlir",
        "compare m.tflite int8.mlir",
        "bench m.tflite --seconds 0",
        "build m.tflite -o m.xrx",
        "run m.xrx --inputs in.npz --outputs out.npz",
    ):
        assert not main(line.split()), capsys.readouterr().err
    assert "not compared" not in capsys.readouterr().out
    assert len(np.load("out.npz")) == 1


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite", None)
    for name in [name for name in sys.modules if name.startswith("xrelay.formats.tflite.")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(xrelay.Error, match=r"pip install 'xrelay\[tflite\]'"):
        import_module("xrelay.formats.tflite.model_file")


def test_a_pool_on_stored_bytes_is_compared_in_real_numbers(load):
    size = {"filterHeight": 2, "filterWidth": 2, "padding": 1, **STEPS}

    def pooling(x, **numbers):
        inner, y = T(name="tanh", **numbers), T(name="pool", **numbers)
        ops = [Op("TANH", [x], [inner]), Op("AVERAGE_POOL_2D", [inner], [y], ("Pool2D", size))]
        return load(model_bytes(Graph([x], ops, [y])))

    x = floats(1, 4, 4, 2)
    int8 = pooling(quantized(x, "int8"), dtype="int8", scale=1 / 128)
    found = xrelay.compare(pooling(T(shape=x.shape, name="x")), int8, {"x": x})
    assert len(found.layers) == 2 and found.outputs["pool"].snr > 30
    assert all(layer.own.snr > 30 for layer in found.layers)


def test_quantizing_for_static_shapes_keeps_the_stored_batch_through_onnx(load, tmp_path):
    x, y = open_dims(-1, 32), T()
    module = load(
        model_bytes(Graph([x], [Op("FULLY_CONNECTED", [x, T(floats(4, 32)), None], [y])], [y]))
    )
    npu = xrelay.Target("npu", ["nn.dense"], quantized="int8", static_shapes=True)
    xrelay.quantize(module, [{"t0": floats(3, 32)}], npu)
    xrelay.save(module, tmp_path / "int8.onnx")
    assert xrelay.partition(xrelay.load(tmp_path / "int8.onnx"), npu).regions[0].bytes_in == 32
