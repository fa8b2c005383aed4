"""Many kinds of model beside onnxruntime and OpenVINO, taking turns on two threads.

    python benchmarks/zoo.py [MODEL ...]
        [--export | --first [--against PYTHON] | --threads-bound [N]]

zoo_exports.py makes each model on first use, and says what that needs. `--export` does no more.
The error is the largest difference from onnxruntime, as a share of its largest value.
`--first` times new processes from the file to the first result, also with another installation's
Python. `--threads-bound` estimates each model's time on 16 threads, or on N: see zoo_threads.py.
"""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from first_result import FirstResult, first_result
from inference import THREADS, print_races, race
from models import FOLDER
from timing import print_table, processor
from zoo_threads import print_bounds

KINDS = {
    "mobile": "mobilenetv2 mobilenetv3 efficientnet_b0 shufflenetv2 squeezenet",
    "convolutional": "resnet18 resnet50 densenet121 convnext_tiny regnet_y googlenet video"
    " super_resolution",
    "detection": "ssdlite yolo",
    "segmentation": "deeplabv3 lraspp unet",
    "vision transformer": "dinov2_small swin_tiny mobilevit",
    "text encoder": "minilm distilbert t5_encoder",
    "speech": "whisper_encoder wav2vec2",
    "decoder": "distilgpt2 smollm2",
    "recurrent": "lstm gru",
    "recommendation": "recommender",
    "low precision": "minilm_float16 minilm_quantized resnet50_qdq mobilenetv2_qdq"
    " efficientnet_b0_qdq smollm2_4_bits",
}
ZOO = {name: kind for kind, names in KINDS.items() for name in names.split()}
UNTUNED = {
    "mnasnet": "mobile",
    "resnext50": "convolutional",
    "levit": "vision transformer",
    "mpnet": "text encoder",
    "mobilenetv3_qdq": "low precision",
}
"""No kernel was tuned on these, so they are reported apart."""
KNOWN = ZOO | UNTUNED


def zoo_model(name: str) -> tuple[Path, dict[str, Any]]:
    """The model's file, and the inputs to time it on."""
    path = FOLDER / "zoo" / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        from zoo_exports import make

        path.parent.mkdir(parents=True, exist_ok=True)
        make(name, path)
    return path, dict(np.load(path.with_suffix(".npz")))


def races(names: Iterable[str]) -> Iterator[list[Any]]:
    for name in names:
        times, error = race(*zoo_model(name), rounds=4, burst=0.12, rest=0.06)
        yield [name, *times, error, KNOWN[name]]


def print_first_results(names: Iterable[str], against: str | None) -> None:
    """The last two columns are our time as a share of the last engine's."""
    engines = {"xrelay": (sys.executable, "xrelay"), "onnxruntime": (sys.executable, "onnxruntime")}
    engines |= {"other xrelay": (against, "xrelay")} if against else {}
    shares: list[list[float]] = []

    def rows() -> Iterator[list[Any]]:
        for name in names:
            path, _ = zoo_model(name)
            times: list[FirstResult] = []
            try:
                for python, engine in engines.values():
                    times.append(first_result(python, engine, path, path.with_suffix(".npz"), 1))
            except subprocess.CalledProcessError:
                yield [name, *(seconds for each in times for seconds in each), "fails"]
                continue
            shares.append([ours / theirs for ours, theirs in zip(times[0], times[-1])])
            yield [name, *(seconds for each in times for seconds in each), *shares[-1]]
        means = map(statistics.geometric_mean, zip(*shares))
        yield ["geometric mean", *[""] * 2 * len(engines), *means]

    columns = [*(f"{each} s" for each in engines), f"xrelay / {list(engines)[-1]}"]
    print_table(["model", *(cell for each in columns for cell in (each, "with imports"))], rows())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--export", action="store_true")
    modes.add_argument("--threads-bound", nargs="?", const=16, type=int, metavar="N")
    modes.add_argument("--first", action="store_true")
    parser.add_argument("--against", metavar="PYTHON")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - KNOWN.keys():
        parser.error(f"no model '{unknown.pop()}' among {', '.join(KNOWN)}")
    if arguments.against and not arguments.first:
        parser.error("--against goes with --first")
    names = arguments.models or list(ZOO)
    for each in arguments.models or KNOWN:
        zoo_model(each)
    chosen = ((name, *zoo_model(name)) for name in names)
    if arguments.threads_bound:
        print_bounds(chosen, arguments.threads_bound)
    elif arguments.first:
        print_first_results(names, arguments.against)
    elif not arguments.export:
        print(f"{processor()}, {THREADS} threads\n")
        print_races("model", "ms", races(names), "error", "kind")
        if not arguments.models:
            print_races("untuned model", "ms", races(UNTUNED), "error", "kind")
