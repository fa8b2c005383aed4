"""Quantised MiniLM beside onnxruntime, and `precision="bf16"` beside it and OpenVINO.

    python benchmarks/low_precision.py [quantized] [bf16]

It needs `pip install onnxruntime openvino`. An error is the largest difference from onnxruntime's
result, as a part of that result's largest value.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from inference import ROWS, THREADS, openvino_call, relative_error
from models import model_inputs, model_path
from timing import alternate, print_table, processor

import xrelay
from xrelay.profiling import onnxruntime_call
from xrelay.targets.native.llvm.cpu import current_cpu
from xrelay.targets.native.llvm.dots import bf16_dot, byte_dot


def quantized() -> None:
    """A rounding that falls the other way spreads, so the interpreter's error is the yardstick."""
    if byte_dot(current_cpu(), largest_weight=128) is None:
        print("This processor has no instruction for dot products of bytes, such as VNNI.\n")
    path = model_path("minilm_quantized")
    module = xrelay.load(path)
    executable = xrelay.compile(module, threads=THREADS)

    def rows() -> Iterator[list[Any]]:
        for name, batch, length in (row for row in ROWS if row[0] == "minilm"):
            inputs = model_inputs(name, batch, length)
            ours, peer = partial(executable, **inputs), onnxruntime_call(path, executable, inputs)
            results = ours(), xrelay.interpret(module, **inputs)
            errors = [relative_error(each, peer()) for each in results]
            mine, theirs = alternate({"xrelay": ours, "onnxruntime": peer}).values()
            yield [f"{batch}x{length}", mine * 1e3, theirs * 1e3, theirs / mine, *errors]

    header = ["xrelay ms", "onnxruntime ms", "speed-up", "error", "the interpreter's error"]
    print_table(["quantised MiniLM", *header], rows())


def bf16() -> None:
    has_bf16 = bf16_dot(current_cpu()) is not None
    if not has_bf16:
        print("This processor lacks AVX-512 BF16, so xrelay and OpenVINO compute in float32.\n")
    speedups: list[list[float]] = []

    def rows() -> Iterator[list[Any]]:
        for name, batch, length in ROWS:
            path, inputs = model_path(name), model_inputs(name, batch, length)
            executable = xrelay.compile(xrelay.load(path), threads=THREADS, precision="bf16")
            engines = {
                "xrelay": partial(executable, **inputs),
                "onnxruntime": onnxruntime_call(path, executable, inputs),
                "openvino": openvino_call(path, inputs, "bf16" if has_bf16 else "f32"),
            }
            results = engines["xrelay"](), engines["openvino"]().to_tuple()
            errors = [relative_error(each, engines["onnxruntime"]()) for each in results]
            times = list(alternate(engines).values())
            speedups.append([theirs / times[0] for theirs in times[1:]])
            yield [f"{name} {batch}x{length}", *(t * 1e3 for t in times), *speedups[-1], *errors]
        means = map(statistics.geometric_mean, zip(*speedups))
        yield ["geometric mean", "", "", "", *means, "", ""]

    header = ["bf16", "xrelay ms", "onnxruntime fp32 ms", "OpenVINO ms"]
    print_table([*header, "over onnxruntime", "over OpenVINO", "error", "OpenVINO's error"], rows())


SECTIONS = {each.__name__: each for each in (quantized, bf16)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    sections = parser.parse_args().sections
    if unknown := set(sections) - SECTIONS.keys():
        parser.error(f"no section '{unknown.pop()}' among {', '.join(SECTIONS)}")
    print(f"{processor()} ({current_cpu().name}), {THREADS} threads\n")
    for section in sections or SECTIONS:
        SECTIONS[section]()
