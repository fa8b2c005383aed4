"""Lone pools, resizes and copies beside onnxruntime and OpenVINO, on two threads.

    python benchmarks/movement.py [WORD ...]

Words choose the rows whose names hold one. GB/s counts the input and the result once each.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from inference import THREADS, print_races, race
from timing import processor

import xrelay

Shape = tuple[int, ...]


def pool(op: str, size: int, stride: int, padding: int, rank: int = 2) -> str:
    window = f"kernel_shape={[size] * rank}, strides={[stride] * rank}, pads={[padding] * 2 * rank}"
    return f"y = {op}Pool<{window}>(x)"


def integers(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints={list(values)}>() "


def resize(mode: str, scale: float) -> str:
    scales = f"s = Constant<value_floats={[1.0, 1.0, scale, scale]}>()"
    return f'{scales} y = Resize<mode="{mode}">(x, , s)'


EVERY_OTHER = integers("a", 0, 0) + integers("b", 999, 999) + integers("c", 2, 3)
CASES: dict[str, tuple[Shape, str]] = {
    "max pool 2x2/2": ((1, 64, 112, 112), pool("Max", 2, 2, 0)),
    "max pool 3x3/2": ((1, 64, 112, 112), pool("Max", 3, 2, 1)),
    "max pool 3x3/1": ((1, 192, 28, 28), pool("Max", 3, 1, 1)),
    "max pool 5x5/1": ((1, 256, 20, 20), pool("Max", 5, 1, 2)),
    "max pool 3/2": ((1, 128, 4000), pool("Max", 3, 2, 1, rank=1)),
    "average pool 2x2/2": ((1, 128, 56, 56), pool("Average", 2, 2, 0)),
    "average pool 3x3/2": ((1, 512, 14, 14), pool("Average", 3, 2, 1)),
    "average pool 3x3/1": ((1, 256, 35, 35), pool("Average", 3, 1, 1)),
    "global average pool": ((1, 2048, 7, 7), "y = GlobalAveragePool(x)"),
    "global max pool": ((1, 128, 56, 56), "y = GlobalMaxPool(x)"),
    "nearest resize x2": ((1, 128, 40, 40), resize("nearest", 2.0)),
    "nearest resize /2": ((1, 64, 112, 112), resize("nearest", 0.5)),
    "linear resize x2": ((1, 64, 56, 56), resize("linear", 2.0)),
    "linear resize x0.35": ((1, 3, 640, 640), resize("linear", 0.35)),
    "transpose to NHWC": ((1, 64, 112, 112), "y = Transpose<perm=[0, 2, 3, 1]>(x)"),
    "transpose to NCHW": ((1, 112, 112, 64), "y = Transpose<perm=[0, 3, 1, 2]>(x)"),
    "transpose RGB to NCHW": ((1, 512, 512, 3), "y = Transpose<perm=[0, 3, 1, 2]>(x)"),
    "transpose a matrix": ((1024, 1024), "y = Transpose(x)"),
    "concatenate": ((1, 128, 56, 56), "y = Concat<axis=1>(x, x)"),
    "pad": ((1, 128, 56, 56), integers("p", 0, 0, 1, 1, 0, 0, 1, 1) + "y = Pad(x, p)"),
    "slice ::2": ((1, 64, 112, 112), EVERY_OTHER + integers("d", 2, 2) + "y = Slice(x,a,b,c,d)"),
    "depth_to_space": ((1, 64, 96, 96), 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
}


def model(shape: Shape, nodes: str) -> onnx.ModelProto:
    graph = f"g (float{list(shape)} x) => (float{['?'] * len(shape)} y) {{ {nodes} }}"
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return onnx.parser.parse_model(header + graph.replace("'", ""))


def races(words: list[str]) -> Iterator[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, (shape, nodes) in CASES.items():
            if words and not any(word in name for word in words):
                continue
            onnx.save(model(shape, nodes), path := Path(folder, "graph.onnx"))
            x = np.random.default_rng(0).standard_normal(shape, np.float32)
            moved = x.nbytes + xrelay.compile(xrelay.load(path))(x).nbytes
            times, error = race(path, {"x": x}, rounds=3, burst=0.02, rest=0.05)
            yield [f"{name}, {'x'.join(map(str, shape))}", *times, moved / times[0] / 1e9, error]


if __name__ == "__main__":
    print(f"{processor()}, {THREADS} threads\n")
    print_races("op", "µs", races(sys.argv[1:]), "GB/s", "error")
