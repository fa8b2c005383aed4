"""Every reader, writer, pass and command, on a small model, a usual one, and ten times that.

python benchmarks/scaling.py [WORD ...]

With words, only the tasks whose names have one of them are timed. A command is timed as a whole
process. The .pt2 row needs PyTorch.
"""

import gc
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import scaling_models as models
from relay_text import program
from timing import print_table, processor, seconds
from xdsl.dialects.builtin import ModuleOp

import xrelay
from xrelay.passes import PASS_NAMES
from xrelay.passes.partition.stages import PASSES

BLOCKS = (2, 50, 500)
TARGET = """
name = "npu"
ops = ["nn.matmul", "add", "nn.relu", "multiply", "reshape"]
[patterns]
dense_relu = "nn.relu(add(nn.matmul(x, w), b))"
"""
INT8_TARGET = Path(__file__).parents[1] / "examples" / "int8_npu.toml"
PARTITIONING = ("legalize", *(each.name for each in PASSES))
BEFORE = {
    **{name: PARTITIONING[:index] for index, name in enumerate(PARTITIONING)},
    "inline": PARTITIONING,
}
INT8_PASSES = {
    "operator-form-to-qdq": "operators.onnx",
    "fake-quantization-to-integer": "int8.onnx",
    "convert-layout": "int8.onnx",
    "use-integer-products": "int8.onnx",
}
"""They would find nothing to do in the float model, so each gets another."""
COMMANDS = {
    "`xrelay-opt`": "xrelay-opt dense.onnx -p simplify -o out.mlir",
    "`xrelay shapes`": "xrelay shapes dense.onnx",
    "`xrelay partition`": "xrelay partition dense.onnx --accelerator npu.toml",
    "`xrelay view`": "xrelay view dense.onnx --accelerator npu.toml -o out.dot",
    "`xrelay run`": "xrelay run dense.onnx",
    "`xrelay bench`": "xrelay bench dense.onnx --seconds 0",
    "`xrelay check`": "xrelay check dense.onnx",
    "`xrelay build`": "xrelay build dense.onnx -o out.xrx",
    "`xrelay build --c`": "xrelay build dense.onnx --c out",
    "`xrelay run` of an .xrx": "xrelay run dense.xrx",
    "`xrelay quantize`, int8": "xrelay quantize images.onnx --calibration x.npy -o out.onnx",
    "`xrelay compare`, int8": "xrelay compare images.onnx int8.onnx",
    "`xrelay partition`, int8": "xrelay partition int8.onnx --accelerator int8_npu.toml",
    "`xrelay check`, int8": "xrelay check int8.onnx",
}

Work = Callable[[], object]


class Tasks:
    """The tasks at one size. Each is a function that prepares its work, which alone is timed."""

    def __init__(self, folder: Path, blocks: int) -> None:
        self.folder, self.blocks = folder, blocks
        self.file = cache(self._file)
        self.module = cache(lambda name: xrelay.load(self.file(name)))
        self.images = np.random.default_rng(0).standard_normal((4, *models.IMAGE), np.float32)

    def _file(self, name: str) -> Path:
        path, blocks = self.folder / name, self.blocks
        nodes = models.NODES_IN_A_BLOCK * blocks
        writers: dict[str, Work] = {
            "dense.onnx": lambda: onnx.save(models.dense_stack(blocks), path),
            "dense.mlir": lambda: xrelay.save(self.module("dense.onnx"), path),
            "dense.rly": lambda: path.write_text(program(nodes, "%{}".format, "")),
            "dense.tflite": lambda: models.write_tflite(path, blocks),
            "dense.pt2": lambda: models.write_pt2(path, blocks),
            "dense.xrx": lambda: xrelay.compile(self.module("dense.onnx")).save(path),
            "images.onnx": lambda: onnx.save(models.convolution_stack(blocks), path),
            "int8.onnx": lambda: xrelay.save(self._quantize(self._copy("images.onnx")), path),
            "operators.onnx": lambda: onnx.save(models.operator_stack(blocks), path),
            "x.npy": lambda: np.save(path, np.concatenate(self.images)),
            "npu.toml": lambda: path.write_text(TARGET),
            "int8_npu.toml": lambda: path.write_text(INT8_TARGET.read_text()),
        }
        if name in writers:
            writers[name]()
        return path

    def _copy(self, name: str) -> ModuleOp:
        return self.module(name).clone()

    def _quantize(self, module: ModuleOp) -> ModuleOp:
        xrelay.quantize(module, [{"x": each} for each in self.images], self.file("int8_npu.toml"))
        return module

    def _pass(self, name: str, model: str, target: str) -> Work:
        module, targets = self._copy(model), [self.file(target)]
        xrelay.apply(module, list(BEFORE.get(name, ())), targets)
        return partial(xrelay.apply, module, name, targets)

    def _command(self, line: str) -> Work:
        name, *words = line.split()
        for word in words:
            self.file(word)
        whole = [Path(sys.executable).with_name(name), *words]
        return partial(subprocess.run, whole, cwd=self.folder, check=True, capture_output=True)

    def _on(self, name: str, work: Callable[[ModuleOp], object]) -> Callable[[], Work]:
        return lambda: partial(work, self._copy(name))

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Work]]]:
        on, x = self._on, np.ones((4, models.WIDTH), np.float32)
        for kind in ("onnx", "mlir", "rly", "tflite", *["pt2"] * bool(find_spec("torch"))):
            yield f"load .{kind}", lambda k=kind: partial(xrelay.load, self.file(f"dense.{k}"))
        yield "load .xrx", lambda: partial(xrelay.load_executable, self.file("dense.xrx"))
        for kind in ("onnx", "mlir"):
            save = partial(xrelay.save, path=self.folder / f"out.{kind}")
            yield f"save .{kind}", on("dense.onnx", save)
        for name in PASS_NAMES:
            if name not in INT8_PASSES:
                yield name, partial(self._pass, name, "dense.onnx", "npu.toml")
        yield "interpret", on("dense.onnx", lambda module: xrelay.interpret(module, x))
        yield "compile and call", on("dense.onnx", lambda module: xrelay.compile(module)(x))
        yield "structurally_equal", on("dense.onnx", lambda m: xrelay.structurally_equal(m, m))
        yield "quantize, int8", on("images.onnx", self._quantize)
        for name, model in {"legalize": "int8.onnx", **INT8_PASSES}.items():
            yield f"{name}, int8", partial(self._pass, name, model, "int8_npu.toml")
        yield "compile and call, int8", on("int8.onnx", lambda m: xrelay.compile(m)(self.images[0]))
        for name, line in COMMANDS.items():
            yield name, partial(self._command, line)


def milliseconds(work: Work) -> float:
    gc.collect()  # or a task would pay for collecting what earlier ones left
    return 1e3 * seconds(work)


def column(blocks: int, words: Sequence[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            name: milliseconds(prepare())
            for name, prepare in Tasks(Path(folder), blocks)
            if not words or any(word in name for word in words)
        }


def main(words: Sequence[str]) -> None:
    print(processor(), end="\n\n")
    _, *columns = (column(blocks, words) for blocks in (1, *BLOCKS))  # the first only imports
    sizes = (f"{models.NODES_IN_A_BLOCK * blocks:,} nodes, ms" for blocks in BLOCKS)
    rows = ([name, *(each[name] for each in columns)] for name in columns[0])
    print_table(["task", *sizes, "last ratio"], ([*row, row[-1] / row[-2]] for row in rows))


if __name__ == "__main__":
    main(sys.argv[1:])
