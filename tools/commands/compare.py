"""Find the layers in which two versions of a model differ, such as a float and a quantised one.

A layer's own error is what it makes of the reference's inputs. Its accumulated error is what it
gives in a normal run. Both are signal-to-noise ratios, so lower is worse.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from xrelay.dialects.errors import Error
from xrelay.formats.atomic import protect, require_not_input
from xrelay.tools import options
from xrelay.tools.console import progress

EXAMPLE = "xrelay compare float.onnx int8.onnx --inputs samples.npz --plot errors.svg"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="REFERENCE", help="the model to measure against")
    parser.add_argument("other", metavar="OTHER", help="another version of it")
    options.add_loading(parser)
    parser.add_argument(
        "--inputs",
        metavar="DATA",
        help="an .npz or .npy file with samples along axis 0, or a folder of such files",
    )
    options.add_dims(parser)
    parser.add_argument("--seed", type=int, default=0, help="the seed of made-up inputs")
    parser.add_argument("--all", action="store_true", help="list every layer, not the worst ten")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    parser.add_argument("--plot", metavar="FILE", help="draw the errors as an .svg file")


def run(args: argparse.Namespace) -> None:
    import xrelay
    from xrelay.comparing.report import require_svg

    if args.inputs and args.dim:
        raise Error("--dim sizes made-up inputs, so it cannot go with --inputs")
    files = options.sample_files(args.inputs) if args.inputs else []
    protect(Path(args.other))
    if args.plot:
        require_svg(args.plot)
        require_not_input(args.plot)
    reference, other = options.load_model(args), options.load_model(args, args.other)
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        inputs = (
            options.samples_in(files, reference) if files else options.model_inputs(args, reference)
        )
    with progress("comparing") as show:
        found = xrelay.compare(
            reference, other, inputs, on_sample=lambda count: show(f"comparing sample {count + 1}")
        )
    if args.plot:
        found.plot(args.plot)
    print(found.to_json() if args.json else found.table(None) if args.all else found)
