"""The models of scaling.py: stacks of residual blocks, with 14 nodes in each."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

NODES_IN_A_BLOCK = 14
WIDTH = 32
IMAGE = (1, 8, 8, 8)


class _Graph:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def constant(self, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def weights(self, *shape: int, least: float = 0) -> str:
        return self.constant(self._random.uniform(least, 1, shape).astype(np.float32) / WIDTH)

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def model(self, output: str, *shape: int | str) -> onnx.ModelProto:
        ends = ([helper.make_tensor_value_info(name, 1, shape)] for name in ("x", output))
        graph = helper.make_graph(self._nodes, "stack", *ends, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def dense_stack(blocks: int) -> onnx.ModelProto:
    """With a dynamic batch, shape arithmetic and batch norms."""
    graph, x = _Graph(), "x"
    node, weights, constant = graph.node, graph.weights, graph.constant
    for _ in range(blocks):
        y = node("Relu", node("Add", node("MatMul", x, weights(WIDTH, WIDTH)), weights(WIDTH)))
        y = node("BatchNormalization", y, *(weights(WIDTH) for _ in range(4)))
        rows = node("Gather", node("Shape", y), constant(np.array([0])))
        heads = node("Reshape", y, node("Concat", rows, constant(np.array([4, -1])), axis=0))
        y = node("Flatten", node("Transpose", node("Softmax", heads), perm=[0, 2, 1]))
        x = node("Tanh", node("Add", node("Mul", y, weights(WIDTH)), x))
    return graph.model(x, "n", WIDTH)


def convolution_stack(blocks: int) -> onnx.ModelProto:
    """In NCHW, for the quantiser and an int8 NHWC target to work on."""
    graph, x, channels = _Graph(), "x", IMAGE[1]
    node = graph.node

    def convolution(data: str, size: int) -> str:
        kernel = graph.weights(channels, channels, size, size, least=-1)
        return node("Conv", data, kernel, graph.weights(channels), pads=[size // 2] * 4)

    for _ in range(2 * blocks):
        y = convolution(node("Relu", convolution(x, 3)), 1)
        y = node("MaxPool", node("Relu", y), kernel_shape=[3, 3], pads=[1] * 4)
        x = node("Tanh", node("Add", y, x))
    return graph.model(x, *IMAGE)


def operator_stack(blocks: int) -> onnx.ModelProto:
    """int8 convolutions in ONNX's operator form."""
    graph, channels = _Graph(), IMAGE[1]
    coding = graph.constant(np.array(0.1, np.float32)), graph.constant(np.array(0, np.int8))
    x, random = graph.node("QuantizeLinear", "x", *coding), np.random.default_rng(0)
    for _ in range(blocks * NODES_IN_A_BLOCK):
        kernel = graph.constant(random.integers(-9, 9, (channels, channels, 1, 1), np.int8))
        x = graph.node("QLinearConv", x, *coding, kernel, *coding, *coding)
    return graph.model(graph.node("DequantizeLinear", x, *coding), *IMAGE)


def write_tflite(path: Path, blocks: int) -> None:
    """Dense layers and sums by turns."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes, graph.tensors, graph.operators = [], [], []
    for kind in (schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.ADD):
        model.operatorCodes.append(code := schema.OperatorCodeT())
        code.builtinCode = code.deprecatedBuiltinCode = kind

    def tensor(rows: int, data: np.ndarray | None = None) -> int:
        graph.tensors.append(made := schema.TensorT())
        made.name, made.shape = f"t{len(graph.tensors)}", [rows, WIDTH]
        if data is not None:
            model.buffers.append(buffer := schema.BufferT())
            made.buffer, buffer.data = len(model.buffers) - 1, data.view(np.uint8)
        return len(graph.tensors) - 1

    def operator(code: int, *inputs: int) -> int:
        graph.operators.append(made := schema.OperatorT())
        made.opcodeIndex, made.inputs, made.outputs = code, inputs, [tensor(1)]
        return made.outputs[0]

    random, x = np.random.default_rng(0), tensor(1)
    graph.inputs = [x]
    for _ in range(blocks * NODES_IN_A_BLOCK // 2):
        weights = tensor(WIDTH, random.random(WIDTH * WIDTH, np.float32))
        x = operator(1, operator(0, x, weights, -1), x)
    graph.outputs, builder = [x], flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def write_pt2(path: Path, blocks: int) -> None:
    """Linear layers and activations by turns."""
    import torch

    pairs = range(blocks * NODES_IN_A_BLOCK // 2)
    layers = [each for _ in pairs for each in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())]
    program = torch.export.export(torch.nn.Sequential(*layers), (torch.ones(1, WIDTH),))
    torch.export.save(program, path)
