"""`xrelay.export_c`: a model as an object file, with an example that checks it."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xrelay.backend.region import module_of
from xrelay.compiling import build_executable, build_options
from xrelay.dialects import functions
from xrelay.dialects.dtypes import FLOAT, Array, bit_width
from xrelay.dialects.errors import Error, describe, describe_location, short_name
from xrelay.dialects.ir.types import tensors_in
from xrelay.executable import Executable
from xrelay.executable.building import rebuild_kernel
from xrelay.formats.directory import write_directory
from xrelay.runtime import interpreter
from xrelay.runtime.arguments import Signature
from xrelay.runtime.call_list import Kernel
from xrelay.runtime.samples import sample_inputs
from xrelay.target_lookup import Targets
from xrelay.targets.native.c.files import Recording, files_of
from xrelay.targets.native.c.program import Call, Program, host_ops
from xrelay.targets.native.definition import target as native
from xrelay.targets.native.llvm.cpu import current_cpu, named_cpu

_TOLERANCE, _COARSE_TOLERANCE = 1e-3, 0.05
"""For results of other code. The second is for where one rounding moves a value by a whole step."""
_LISTED_OPS = 5


def export_c(
    module: ModuleOp,
    directory: str | os.PathLike[str],
    targets: Targets = ("native",),
    *,
    name: str = "model",
    inputs: Mapping[str, Any] | None = None,
    threads: int | None = None,
    precision: str = "fp32",
    cpu: str | None = None,
    state: Mapping[str, str] | None = None,
) -> None:
    """Compile the module, and write an object file, its header, the weights and an example.

    `name` starts the names of the files and of the C functions. The example runs on `inputs`, or
    else on seeded ones, with `threads` threads. The other options are those of `compile`.
    """
    if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
        raise Error(f"'directory' must be the path of a directory, got {directory!r}")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise Error(f"'name' must be a C identifier that starts with a letter, got {name!r}")
    if inputs is not None and not isinstance(inputs, Mapping):
        raise Error(f"'inputs' must map names to arrays, got {type(inputs).__name__}")
    options = build_options(threads, precision, cpu)
    executable = build_executable(module, targets, options, state, in_place=False)
    program = _program(executable, cpu)
    recording = _record(executable, program, inputs)
    write_directory(Path(directory), files_of(program, name, recording, threads or 2))


def _program(executable: Executable, cpu: str | None) -> Program:
    main = functions.get_function(executable.module)
    if ops := host_ops(main):
        fallbacks = executable.report.fallbacks
        reasons = {(each.op, each.location): f": {each.reason}" for each in fallbacks}
        lines = [
            f"\n  {describe(op)}{reasons.get((short_name(op), describe_location(op.location)), '')}"
            for op in ops[:_LISTED_OPS]
        ]
        more = f"\n  and {len(ops) - len(lines)} more" if len(ops) > len(lines) else ""
        raise Error(f"cannot export to C what only Python can run:{''.join(lines)}{more}")
    blobs = {name: each.blob for name, each in executable.kernels.items() if each.blob is not None}
    try:
        return Program(main, blobs, named_cpu(cpu) if cpu else current_cpu())
    except Error as error:
        raise Error(f"cannot export to C: {error}") from None


def _record(
    executable: Executable, program: Program, inputs: Mapping[str, Any] | None
) -> Recording:
    module = executable.module
    main = functions.get_function(module)
    values, sizes = Signature(main).bind((), sample_inputs(module)[0] if inputs is None else inputs)
    given = [np.array([sizes[name] for name in program.dims], np.int64), *values]

    def recorded(kernel: Kernel, arguments: Sequence[Array], dims: Mapping[str, int]) -> Any:
        results = kernel(arguments, dims)
        given.extend(np.array(each) for each in (*arguments, *results))
        return results

    kernels: dict[str, Kernel] = {}
    is_exact = executable.options["cpu"] in (None, "host")
    for call in program.calls:
        if (kernel := _own_code(executable, call)) is None:
            kernel, is_exact = _substitute(executable, call), False
        kernels[call.name] = kernel if call.image else partial(recorded, kernel)
    try:
        outputs = interpreter.Program(module, kernels).run(main, values, sizes)
    except Error as error:
        raise Error(f"the example needs other inputs (--inputs): {error}") from error.__cause__
    return Recording(given, outputs, 0 if is_exact else _tolerance(executable))


def _own_code(executable: Executable, call: Call) -> Kernel | None:
    """None if the region's target built nothing, or nothing that this machine can run."""
    try:
        return executable.kernels[call.name].loaded() if call.name in executable.kernels else None
    except Error:
        return None


def _substitute(executable: Executable, call: Call) -> Kernel:
    """Computes the same as the region, but for rounding."""
    if call.image:
        return rebuild_kernel(native, executable.module, call.name, executable.options)
    region = module_of(call.region)
    return partial(interpreter.Program(region).run, functions.get_function(region))


def _tolerance(executable: Executable) -> float:
    types = tensors_in(each for op in executable.module.walk() for each in op.result_types)
    dtypes = {each.dtype for each in types}
    is_narrow = any(bit_width(each) < (32 if each in FLOAT else 16) for each in dtypes - {"bool"})
    is_coarse = is_narrow or executable.options["precision"] != "fp32"
    return _COARSE_TOLERANCE if is_coarse else _TOLERANCE
