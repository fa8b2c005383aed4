"""Make a float model int8, with ranges taken from real inputs.

The model's inputs and outputs stay float. With --accelerator, all that it can take becomes int8.
"""

import argparse
from pathlib import Path

from xrelay.dialects.errors import Error
from xrelay.formats import registry
from xrelay.formats.atomic import require_not_input
from xrelay.tools import options
from xrelay.tools.console import progress

EXAMPLE = "xrelay quantize model.onnx --calibration samples.npz -o int8.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--calibration",
        required=True,
        metavar="DATA",
        help="an .npz or .npy file with samples along axis 0, or a folder of such files",
    )
    options.add_accelerator(parser)
    parser.add_argument(
        "--keep-float",
        action="append",
        default=[],
        metavar="NAME",
        help="a node, or a kind of op such as nn.dense, that stays float; may be repeated",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="an .onnx or .mlir file"
    )


def run(args: argparse.Namespace) -> None:
    import xrelay

    files = options.sample_files(args.calibration)
    registry.writer_of(Path(args.output))
    require_not_input(args.output)
    target, *others = options.targets(args, native=False) or [None]
    if others:
        raise Error("a model is quantised for one --accelerator")
    module = options.load_model(args)
    samples = options.samples_in(files, module)
    with progress("quantising") as show:
        xrelay.quantize(module, samples, target, args.keep_float, progress=show)
        show(f"writing {args.output}")
        xrelay.save(module, args.output)
    print(f"wrote {args.output}")
