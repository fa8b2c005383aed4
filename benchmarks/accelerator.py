"""How real models fit an accelerator, and how long `legalize` takes to make them fit.

    python benchmarks/accelerator.py [MODEL ...]

The image classifiers are quantised, by us and by onnxruntime in both of its forms, for
examples/int8_npu.toml. The transformers stay float, for a target with the large ops and one with
only primitives. Shapes are pinned. The difference is the largest between the answers before and
after, on real samples, as a share of the largest answer. The time is that of the processor.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from models import model_path, real_samples
from onnxruntime.quantization import QuantFormat, QuantType
from quantize import Sample, quantize_by_peer
from timing import print_table, processor
from xdsl.dialects.builtin import ModuleOp

import xrelay
from xrelay.analysis.outlined import regions_of
from xrelay.compiling import preparing_passes
from xrelay.dialects.ir.tensor_op import spec_of
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.convolution import Conv2d
from xrelay.target_lookup import resolve_targets

CLASSIFIERS = ("resnet50", "mobilenetv2", "mobilenetv3")
TRANSFORMERS = ("minilm", "dinov2_small")
TESTED_SAMPLES = 2

(INT8,) = resolve_targets(Path(__file__).parent.parent / "examples" / "int8_npu.toml")
COMMON = ("nn.conv2d", "nn.matmul", "add", "multiply", "reshape", "transpose", "concatenate")
FLOAT_TARGETS = {
    "large ops": xrelay.Target("npu", [*COMMON, "nn.layer_norm", "nn.gelu", "nn.attention"]),
    "primitives": xrelay.Target("npu", [*COMMON, "divide", "sqrt", "exp", "erf", "sum", "max"]),
}
PEER_FORMS: dict[str, dict[str, Any]] = {
    "onnxruntime's QDQ": {"quant_format": QuantFormat.QDQ, "activation_type": QuantType.QInt8},
    "onnxruntime's operators": {
        "quant_format": QuantFormat.QOperator,
        "activation_type": QuantType.QUInt8,
    },
}
HEADER = (
    *("model", "form or target", "regions", "% of FLOPs", "edges", "NCHW convolutions"),
    *("difference", "`legalize`, s"),
)


def measure(module: ModuleOp, target: xrelay.Target, samples: Sequence[Sample]) -> list[object]:
    def answers() -> Any:
        results = (xrelay.interpret(module, **sample) for sample in samples[:TESTED_SAMPLES])
        return np.stack([each[0] if isinstance(each, tuple) else each for each in results])

    before = answers()
    xrelay.apply(module, preparing_passes(module, [target]))
    timed, start = module.clone(), time.process_time()
    xrelay.apply(timed, "legalize", [target])
    seconds = time.process_time() - start
    regions = xrelay.partition(module, target).regions
    signatures = (region.function_type for _, region in regions_of(module))
    types = (each for signature in signatures for each in (*signature.inputs, *signature.outputs))
    edges = sorted({each.dtype for each in types if isinstance(each, TensorType)})
    layouts = [spec.data_layout for op in module.walk() if (spec := spec_of(op, Conv2d))]
    return [
        len(regions),
        f"{100 * sum(region.flops_share for region in regions):.2f}",
        ", ".join(edges),
        layouts.count("NCHW") if target.layout else "",
        float(abs(answers() - before).max() / abs(before).max()),
        seconds,
    ]


def rows(name: str, scratch: Path) -> Iterator[list[object]]:
    path, (calibration, others) = model_path(name), real_samples(name)
    shapes = {key: array.shape for key, array in others[0].items()}
    if name in TRANSFORMERS:
        for label, target in FLOAT_TARGETS.items():
            yield [name, label, *measure(xrelay.load(path, shapes=shapes), target, others)]
        return
    module = xrelay.load(path, shapes=shapes)
    xrelay.quantize(module, calibration, INT8)
    yield [name, "`xrelay.quantize`", *measure(module, INT8, others)]
    for label, options in PEER_FORMS.items():
        quantize_by_peer(path, scratch, calibration, **options)
        yield [name, label, *measure(xrelay.load(scratch, shapes=shapes), INT8, others)]


if __name__ == "__main__":
    known = (*CLASSIFIERS, *TRANSFORMERS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=known)
    names = parser.parse_args().models
    if unknown := set(names).difference(known):
        parser.error(f"no model '{unknown.pop()}' among {', '.join(known)}")
    logging.disable(logging.WARNING)
    print(f"{processor()}\n")
    with tempfile.TemporaryDirectory() as folder:
        print_table(HEADER, (row for name in names for row in rows(name, Path(folder, "q.onnx"))))
