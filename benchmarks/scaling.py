"""Every reader, writer, pass and command, on a small model, a usual one, and ten times that.

python benchmarks/scaling.py

The model is a stack of residual blocks with a dynamic batch, 14 nodes each, with shape arithmetic
and a batch norm. A command is timed as a whole process.
"""

import gc
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from relay_text import program
from timing import print_table, processor, seconds

import xrelay
from xrelay.passes import PASS_NAMES
from xrelay.passes.partition.stages import PASSES

BLOCKS = (2, 50, 500)
WIDTH = 32
TARGET = """
name = "npu"
ops = ["nn.matmul", "add", "nn.relu", "multiply", "reshape"]
[patterns]
dense_relu = "nn.relu(add(nn.matmul(x, w), b))"
"""
PARTITIONING = ("legalize", *(each.name for each in PASSES))
BEFORE = {
    **{name: PARTITIONING[:index] for index, name in enumerate(PARTITIONING)},
    "inline": PARTITIONING,
}
COMMANDS = (
    "xrelay-opt {} -p simplify -o out.mlir",
    "xrelay shapes {}",
    "xrelay partition {} --accelerator npu.toml",
    "xrelay view {} --accelerator npu.toml -o out.dot",
    "xrelay run {}",
    "xrelay bench {} --seconds 0",
    "xrelay check {}",
)


def model(blocks: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def constant(array: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def weights(*shape: int) -> str:
        return constant(random.random(shape, np.float32) / WIDTH)

    def node(op: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    x = "x"
    for _ in range(blocks):
        y = node("Relu", node("Add", node("MatMul", x, weights(WIDTH, WIDTH)), weights(WIDTH)))
        y = node("BatchNormalization", y, *(weights(WIDTH) for _ in range(4)))
        rows = node("Gather", node("Shape", y), constant(np.array([0])))
        heads = node("Reshape", y, node("Concat", rows, constant(np.array([4, -1])), axis=0))
        y = node("Flatten", node("Transpose", node("Softmax", heads), perm=[0, 2, 1]))
        x = node("Tanh", node("Add", node("Mul", y, weights(WIDTH)), x))
    ends = ([helper.make_tensor_value_info(name, 1, ["n", WIDTH])] for name in ("x", x))
    graph = helper.make_graph(nodes, "stack", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def tasks(folder: Path, blocks: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each task is prepared just before it is yielded."""
    source, target = folder / "model.onnx", folder / "npu.toml"
    onnx.save(model(blocks), source)
    target.write_text(TARGET)
    (folder / "model.rly").write_text(program(14 * blocks, "%{}".format, ""))
    module, x = xrelay.load(source), np.ones((4, WIDTH), np.float32)
    yield "save .mlir", lambda: xrelay.save(module, folder / "model.mlir")
    yield "save .onnx", lambda: xrelay.save(module, folder / "out.onnx")
    for kind in ("onnx", "mlir", "rly"):
        yield f"load .{kind}", lambda kind=kind: xrelay.load(folder / f"model.{kind}")
    for name in PASS_NAMES:
        copy = module.clone()
        xrelay.apply(copy, ",".join(BEFORE.get(name, ())), [target])
        yield name, lambda copy=copy, name=name: xrelay.apply(copy, name, [target])
    yield "interpret", lambda: xrelay.interpret(module, x)
    yield "compile and call", lambda: xrelay.compile(module)(x)
    yield "structurally_equal", lambda: xrelay.structurally_equal(module, module)
    for command in COMMANDS:
        name, *arguments = command.format(source).split()
        line = [Path(sys.executable).with_name(name), *arguments]
        yield (
            f"`{command.partition(' {}')[0]}`",
            lambda line=line: subprocess.run(line, cwd=folder, check=True, capture_output=True),
        )


def milliseconds(work: Callable[[], object]) -> float:
    gc.collect()  # or a task would pay for collecting what earlier ones left
    return 1e3 * seconds(work)


def main() -> None:
    print(processor(), end="\n\n")
    columns = []
    for blocks in (1, *BLOCKS):  # the first round only imports
        with tempfile.TemporaryDirectory() as folder:
            columns.append({name: milliseconds(work) for name, work in tasks(Path(folder), blocks)})
    header = ["task", *(f"{14 * blocks:,} nodes, ms" for blocks in BLOCKS), "last ratio"]
    rows = ([name, *(each[name] for each in columns[1:])] for name in columns[0])
    print_table(header, ([*row, row[-1] / row[-2]] for row in rows))


if __name__ == "__main__":
    main()
