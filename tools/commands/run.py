"""Compile a model and run it once."""

import argparse
import reprlib
from collections.abc import Iterator
from typing import Any

from xrelay.tools import options
from xrelay.tools.console import progress

EXAMPLE = "xrelay run model.onnx --inputs in.npz --outputs out.npz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    parser.add_argument("--outputs", metavar="FILE", help="write the results to this .npz file")
    options.add_accelerator(parser)
    options.add_execution(parser)
    parser.add_argument("--numpy", action="store_true", help="leave out the native target")
    parser.add_argument("--report", action="store_true", help="say what runs where, and why")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    import xrelay
    from xrelay.dialects import functions
    from xrelay.formats.arrays import write_arrays

    module = options.load_model(args)
    inputs = options.model_inputs(args, module)
    targets = args.accelerator if args.numpy else options.run_targets(args)
    with progress("compiling") as show:
        executable = xrelay.compile(module, targets, threads=args.threads, precision=args.precision)
        show("running")
        results = executable(**inputs)
    names = functions.output_names(functions.get_function(module))
    named = dict(_flatten(dict(zip(names, results if len(names) != 1 else (results,)))))
    if args.report:
        print(executable.report)
    if args.outputs:
        for name, value in named.items():
            if not isinstance(value, np.ndarray):
                raise xrelay.Error(f"output '{name}' is not a tensor, so .npz cannot hold it")
        write_arrays(args.outputs, named)
    for name, value in named.items():
        if isinstance(value, np.ndarray):
            shown = ", ".join(map(str, value.flat[:6])) + (", ..." if value.size > 6 else "")
            print(f"{name}: {value.dtype.name}{list(value.shape)} = {shown}")
        else:
            print(f"{name}: {reprlib.repr(value)}")


def _flatten(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The fields of a tuple or a list become `name.0`, `name.1`, and so on."""
    for name, value in values.items():
        if type(value) in (tuple, list):
            yield from _flatten({f"{name}.{index}": item for index, item in enumerate(value)})
        else:
            yield name, value
