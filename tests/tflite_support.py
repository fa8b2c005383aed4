"""Writes small TFLite files, and runs them on LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


@dataclass(eq=False)
class T:
    """A tensor. With `data` it is a constant, unless it is one of the graph's inputs."""

    data: np.ndarray | None = None
    dtype: str = ""
    shape: tuple | None = None
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    name: str = ""
    fields: dict = field(default_factory=dict)
    """Further fields of the schema's `Tensor`."""

    def __post_init__(self):
        if self.data is not None:
            self.dtype = self.dtype or self.data.dtype.name
            self.shape = self.data.shape if self.shape is None else self.shape
        self.dtype = self.dtype or "float32"


def ints(*values):
    return T(np.array(values, np.int32))


def scalar(value, dtype="int32"):
    return T(np.array(value, dtype))


def variable(shape, dtype="float32", **more):
    return T(shape=shape, dtype=dtype, fields={"isVariable": True}, **more)


@dataclass
class Op:
    """`options` are the name of a table of the schema and its fields, or a custom op's bytes."""

    kind: str
    inputs: list
    outputs: list
    options: tuple | bytes | None = None
    intermediates: tuple = ()


@dataclass
class Graph:
    inputs: list
    ops: list
    outputs: list


def _table(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(table).keys(), (kind, fields)
    vars(table).update(fields)
    return table


def model_object(*graphs, signatures=()):
    """Each signature is (key, subgraph, {input name: tensor}, {output name: tensor})."""
    model = _table("Model", version=3, buffers=[_table("Buffer")], operatorCodes=[])
    positions = [{} for _ in graphs]
    model.subgraphs = [_subgraph(model, *pair) for pair in zip(graphs, positions)]

    def aliases(number, named):
        return [_table("TensorMap", name=k, tensorIndex=positions[number][v]) for k, v in named]

    model.signatureDefs = [
        _table(
            "SignatureDef",
            signatureKey=key,
            subgraphIndex=number,
            inputs=aliases(number, inputs.items()),
            outputs=aliases(number, outputs.items()),
        )
        for key, number, inputs, outputs in signatures
    ]
    return model


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def model_bytes(*graphs, signatures=()):
    return packed(model_object(*graphs, signatures=signatures))


def _subgraph(model, graph, positions):
    def listed(tensors):
        return [-1 if t is None else positions.setdefault(t, len(positions)) for t in tensors]

    table = _table("SubGraph", inputs=listed(graph.inputs), operators=[])
    for op in graph.ops:
        operator = _operator(model, op)
        operator.inputs, operator.outputs = listed(op.inputs), listed(op.outputs)
        operator.intermediates = listed(op.intermediates)
        table.operators.append(operator)
    table.outputs = listed(graph.outputs)
    table.tensors = [_tensor(model, t, at, t in graph.inputs) for t, at in positions.items()]
    return table


def _operator(model, op):
    is_builtin = hasattr(schema.BuiltinOperator, op.kind)
    number = getattr(schema.BuiltinOperator, op.kind if is_builtin else "CUSTOM")
    code = _table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
    code.customCode = None if is_builtin else op.kind
    code.version = 2 if op.kind == "BROADCAST_TO" else 1
    model.operatorCodes.append(code)
    operator = _table("Operator", opcodeIndex=len(model.operatorCodes) - 1)
    if isinstance(op.options, bytes):
        operator.customOptions = list(op.options)
    elif op.options:
        kind = f"{op.options[0]}Options"
        union = "" if hasattr(schema.BuiltinOptions, kind) else "2"
        setattr(operator, f"builtinOptions{union}", _table(kind, **op.options[1]))
        number = getattr(getattr(schema, f"BuiltinOptions{union}"), kind)
        setattr(operator, f"builtinOptions{union}Type", number)
    return operator


def _tensor(model, tensor, position, is_input):
    kind = getattr(schema.TensorType, tensor.dtype.upper())
    name, shape = tensor.name or f"t{position}", list(tensor.shape or ())
    table = _table("Tensor", name=name, type=kind, shape=shape, **tensor.fields)
    if tensor.data is not None and not is_input:
        table.buffer = len(model.buffers)
        model.buffers.append(_table("Buffer", data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
    if tensor.scale is not None:
        scale = np.atleast_1d(np.float32(tensor.scale))
        zero_point = np.broadcast_to(tensor.zero_point, scale.shape).astype(np.int64)
        table.quantization = _table(
            "QuantizationParameters",
            scale=scale,
            zeroPoint=zero_point,
            quantizedDimension=tensor.axis,
        )
    return table


def litert(content, xnnpack=False, reference=False):
    """A function that runs the model, and keeps its variables from call to call."""
    kind = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    kind = OpResolverType.BUILTIN_REF if reference else kind
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kind)

    def run(*arrays):
        inputs = interpreter.get_input_details()
        for details, array in zip(inputs, arrays, strict=True):
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for details, array in zip(inputs, arrays):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]

    return run


def assert_agrees(found, expected, steps=0, tolerance=2e-5):
    """Integers may differ by `steps`."""
    for ours, theirs in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
        else:
            np.testing.assert_allclose(ours.astype(np.int64), theirs.astype(np.int64), 0, steps)


def quantized(array, dtype, bounds=None, axis=None, symmetric=False):
    """A tensor of the array's integers, with a scale for `bounds` or for the array's own range."""
    limits = np.iinfo(dtype)
    others = None if axis is None else tuple(a for a in range(array.ndim) if a != axis)
    low, high = bounds or (array.min(others, keepdims=True), array.max(others, keepdims=True))
    low, high = np.minimum(low, 0), np.maximum(high, 0 if bounds else 1e-3)
    if symmetric or dtype == "int16":
        scale, zero_point = np.maximum(-low, high) / limits.max, 0
    else:
        scale = (high - low) / 255
        zero_point = int(np.rint(limits.min - low / scale).item())
    data = np.clip(np.rint(array / scale) + zero_point, limits.min, limits.max).astype(dtype)
    return T(np.asarray(data), scale=np.ravel(scale), zero_point=zero_point, axis=axis or 0)


def classifier():
    """A small int8 network with a dynamic batch, as TensorFlow's converter writes them."""
    random, ops = np.random.default_rng(1), []
    shapes = {"shape": (1, 5, 5, 2), "fields": {"shapeSignature": [-1, 5, 5, 2]}}
    image = T(dtype="int8", scale=0.01, zero_point=3, name="image", **shapes)

    def add(kind, options, *more, scale=0.02, zero_point=-128):
        result = T(dtype="int8", scale=scale, zero_point=zero_point, name=kind.lower())
        ops.append(Op(kind, [ops[-1].outputs[0] if ops else image, *more], [result], options))

    def weights(*shape, axis=0, step=0.02):
        weight = quantized(random.uniform(-0.5, 0.5, shape), "int8", axis=axis, symmetric=True)
        return weight, T(
            random.integers(-999, 999, shape[axis], np.int32), scale=weight.scale * step
        )

    steps = {"strideH": 1, "strideW": 1}
    layer = steps | {"fusedActivationFunction": 3}
    add("CONV_2D", ("Conv2D", layer), *weights(4, 3, 3, 2, step=0.01))
    add("DEPTHWISE_CONV_2D", ("DepthwiseConv2D", layer), *weights(1, 3, 3, 4, axis=3))
    add("AVERAGE_POOL_2D", ("Pool2D", steps | {"padding": 1, "filterHeight": 5, "filterWidth": 5}))
    add("RESHAPE", None, ints(-1, 4))
    add("FULLY_CONNECTED", ("FullyConnected", {}), *weights(3, 4), scale=0.01, zero_point=0)
    add("SOFTMAX", ("Softmax", {"beta": 1}), scale=1 / 256)
    return Graph([image], ops, ops[-1].outputs)
