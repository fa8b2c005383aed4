"""The options that several commands share."""

import argparse
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xrelay.dialects.errors import Error
from xrelay.formats import registry
from xrelay.formats.atomic import protect
from xrelay.tools.console import progress

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from xrelay.backend.target import Target
    from xrelay.executable import Executable


def add_model(parser: argparse.ArgumentParser, or_executable: bool = False) -> None:
    extensions = [*registry.READABLE, *(registry.EXECUTABLE.extensions if or_executable else ())]
    parser.add_argument("file", metavar="FILE", help=f"a {registry.listing(extensions)} file")
    add_loading(parser)


def add_loading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--params", metavar="FILE", help="a .params file of constant inputs")
    parser.add_argument("--signature", metavar="NAME", help="which of a TFLite model's to read")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="INPUT=SHAPE",
        help="the shape of an input, such as x=1,3,224,224; ONNX and TFLite take new names too",
    )


def given_shapes(args: argparse.Namespace) -> dict[str, Any]:
    """The values of `--shape`. Sizes alone may also be written 1x3x224x224."""
    shapes: dict[str, Any] = {}
    for text in args.shape:
        name, _, value = (part.strip(" ()[]") for part in text.rpartition("="))
        if not name:
            raise Error(f"--shape takes an input and its dims, such as x=1,3,n; got '{text}'")
        parts = value.split("x" if re.fullmatch(r"\d+(x\d+)+", value) else ",")
        shape = [_dim(part.strip()) for part in parts if part.strip()]
        if shapes.setdefault(name, shape) != shape:
            raise Error(f"--shape gives '{name}' two shapes")
    return shapes


def _dim(text: str) -> int | str | None:
    if text in ("?", "-1", "None"):
        return None
    return int(text) if text.removeprefix("-").isdecimal() else text


def load_model(args: argparse.Namespace, file: str | None = None) -> "ModuleOp":
    """The command's model, or another `file` with the same options."""
    from xrelay.files import load

    file = args.file if file is None else file
    with progress(f"loading {file}"):
        return load(file, shapes=given_shapes(args), params=args.params, signature=args.signature)


def sample_files(data: str) -> list[Path]:
    """The files of `--calibration` or the like, which the command must not overwrite."""
    from xrelay.formats.samples import sample_files

    files = sample_files(Path(data))
    for file in files:
        protect(file)
    return files


def samples_in(files: Sequence[Path], module: "ModuleOp") -> Iterator[Mapping[str, Any]]:
    from xrelay.dialects.functions import get_function
    from xrelay.formats.samples import read_samples
    from xrelay.runtime.arguments import Signature

    signature = Signature(get_function(module))
    return (sample for file in files for sample in read_samples(file, signature))


def input_files(args: argparse.Namespace) -> list[str]:
    """The files that the command reads, which it must not overwrite."""
    named = [getattr(args, option, None) for option in ("file", "params", "inputs")]
    return [*filter(None, named), *getattr(args, "accelerator", ())]


def add_accelerator(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator",
        action="append",
        default=[],
        metavar="TARGET",
        help="a .toml or .py file, or a registered name; repeat it in order of priority",
    )


def targets(args: argparse.Namespace, native: bool) -> "tuple[Target, ...]":
    """The accelerators, then if asked the native target for what they leave."""
    from xrelay.plugins import with_plugins
    from xrelay.target_lookup import resolve_targets

    rest = ["native"] if native and "native" not in args.accelerator else []
    return with_plugins(lambda: resolve_targets([*args.accelerator, *rest]))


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


def add_running(parser: argparse.ArgumentParser, or_executable: bool = False) -> None:
    """What every command that runs a model takes: the model, its inputs, and where it runs."""
    add_model(parser, or_executable)
    parser.add_argument(
        "--inputs",
        metavar="FILE",
        help="an .npz file with an array for each input, by name or in order, or one .npy file",
    )
    add_dims(parser)
    parser.add_argument("--seed", type=int, default=0, help="the seed of made-up inputs")
    add_accelerator(parser)
    parser.add_argument("--threads", type=int, help="the default is one for each core")
    parser.add_argument("--precision", choices=("fp32", "bf16"), help="the default is fp32")


def compile_model(
    args: argparse.Namespace, module: "ModuleOp", native: bool = True, cpu: str | None = None
) -> "Executable":
    from xrelay.compiling import compile

    chosen, precision = targets(args, native), args.precision or "fp32"
    with progress("compiling"):
        return compile(module, chosen, threads=args.threads, precision=precision, cpu=cpu)


def names_executable(args: argparse.Namespace) -> bool:
    return registry.format_of(args.file) is registry.EXECUTABLE


def load_executable(args: argparse.Namespace) -> "Executable":
    from xrelay import executable

    for option in ("shape", "params", "signature", "precision", "numpy"):
        if getattr(args, option, None):
            raise Error(f"--{option} cannot change {args.file}, which is already compiled")
    given = targets(args, native=False) if args.accelerator else ()
    return executable.load_executable(args.file, given, threads=args.threads)


def model_inputs(args: argparse.Namespace, module: "ModuleOp") -> dict[str, Any]:
    """The arrays of `--inputs`, or else seeded ones, which it announces."""
    from xrelay.dialects.functions import get_function
    from xrelay.formats.arrays import read_inputs
    from xrelay.runtime.arguments import Signature
    from xrelay.runtime.samples import check_sizes, sample_inputs

    sizes = given_sizes(args)
    if args.inputs:
        inputs = read_inputs(args.inputs, Signature(get_function(module)))
        check_sizes(module, inputs, sizes)
        return inputs
    return _announced(args, *sample_inputs(module, sizes, args.seed))


def executable_inputs(args: argparse.Namespace, executable: "Executable") -> dict[str, Any]:
    """The same for a loaded executable, if possible without reading its IR."""
    parts = executable.parts
    if args.inputs and not args.dim:
        from xrelay.formats.arrays import read_inputs

        return read_inputs(args.inputs, parts.inputs)
    if args.inputs or parts.call_list is None or parts.growth:
        return model_inputs(args, executable.module)
    from xrelay.runtime.sampling import sample_call_list

    names, sizes = parts.inputs.names, parts.states.empty_dims | given_sizes(args)
    return _announced(args, *sample_call_list(parts.call_list, names, sizes, args.seed))


def _announced(
    args: argparse.Namespace, inputs: dict[str, Any], chosen: dict[str, int]
) -> dict[str, Any]:
    if inputs:
        listing = "".join(f", {name}={size}" for name, size in chosen.items())
        print(f"no --inputs: using random inputs (seed {args.seed}{listing})")
    return inputs
