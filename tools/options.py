"""The options that several commands share."""

import argparse
from typing import TYPE_CHECKING, Any

from xrelay.dialects.errors import Error
from xrelay.tools.console import progress

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .onnx, .onnxtxt, .rly or .mlir file")
    add_params(parser)


def add_params(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--params", metavar="FILE", help="a .params file of constant inputs")


def load_model(args: argparse.Namespace) -> "ModuleOp":
    from xrelay.files import load

    with progress(f"loading {args.file}"):
        return load(args.file, params=args.params)


def add_accelerator(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator",
        action="append",
        default=[],
        metavar="TARGET",
        help="a TOML file or a registered target's name; repeat it in order of priority",
    )


def add_dims(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dim", action="append", default=[], metavar="NAME=SIZE", help="the size of a symbolic dim"
    )


def given_sizes(args: argparse.Namespace) -> dict[str, int]:
    """The values of `--dim`."""
    sizes: dict[str, int] = {}
    for text in args.dim:
        name, _, size = (part.strip() for part in text.rpartition("="))
        if not name or not size.isdecimal():
            raise Error(f"--dim takes a name and a size, such as n=4; got '{text}'")
        if sizes.setdefault(name, int(size)) != int(size):
            raise Error(f"--dim gives '{name}' two sizes")
    return sizes


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs", metavar="FILE", help="an .npz file with an array for each input, by name"
    )
    add_dims(parser)
    parser.add_argument("--seed", type=int, default=0, help="the seed of made-up inputs")


def model_inputs(args: argparse.Namespace, module: "ModuleOp") -> dict[str, Any]:
    """The arrays of `--inputs`, or else seeded ones, which it announces."""
    from xrelay.formats.arrays import read_arrays
    from xrelay.runtime.samples import check_sizes, sample_inputs

    sizes = given_sizes(args)
    if args.inputs:
        inputs = read_arrays(args.inputs)
        check_sizes(module, inputs, sizes)
        return inputs
    inputs, chosen = sample_inputs(module, sizes, args.seed)
    if inputs:
        listing = "".join(f", {name}={size}" for name, size in chosen.items())
        print(f"no --inputs: using random inputs (seed {args.seed}{listing})")
    return inputs


def add_execution(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, help="the default is one for each core")
    parser.add_argument("--precision", default="fp32", choices=("fp32", "bf16"))


def run_targets(args: argparse.Namespace) -> list[str]:
    """The accelerators, then the native target for what they leave."""
    return [*args.accelerator, *([] if "native" in args.accelerator else ["native"])]
