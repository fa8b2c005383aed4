"""Find the pass or the back end that gives a wrong result.

It runs the program after every pass, and each region beside the interpreter, step by step and
whole. On a mismatch it lists every failure and writes a reduced reproducer, and the exit status
is 1.
"""

import argparse
import itertools
import os
import shlex
from collections import Counter
from pathlib import Path

from xrelay.formats import registry
from xrelay.formats.atomic import require_not_input
from xrelay.tools import options
from xrelay.tools.console import progress

EXAMPLE = "xrelay check model.onnx --accelerator npu.toml"
_DEFAULTS = {"tolerance": None, "rounding": 1, "threads": None, "precision": "fp32"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_running(parser)
    parser.set_defaults(precision=_DEFAULTS["precision"])
    parser.add_argument("-p", "--passes", help="the passes to check; the default is to compile")
    parser.add_argument(
        "--tolerance", type=float, help="the error allowed, as a share of the largest value (1e-4)"
    )
    parser.add_argument(
        "--rounding",
        type=int,
        default=1,
        metavar="STEPS",
        help="how far a back end may be off where a quantiser rounds (1)",
    )
    parser.add_argument(
        "-o", "--reproducer", metavar="FILE", help="the default is a new NAME.reproducer.mlir"
    )


def run(args: argparse.Namespace) -> int:
    import xrelay

    if args.reproducer:
        registry.require_extension(args.reproducer, registry.IR, registry.TEXT)
        for each in (args.reproducer, os.path.splitext(args.reproducer)[0] + ".npz"):
            require_not_input(each)
    module = options.load_model(args)
    inputs = options.model_inputs(args, module)
    steps: list[str] = []
    targets = options.targets(args, native=True)
    notes = [
        f"target '{each.name}' has no build hook, so there is no back end of it to check"
        for each in targets
        if each.build is None
    ]
    with progress("checking") as show:

        def on_step(step: str) -> None:
            steps.append(step)
            show(f"checking {step}")

        mismatch = xrelay.check(
            module,
            targets,
            inputs=inputs,
            passes=args.passes,
            tolerance=args.tolerance,
            rounding=args.rounding,
            threads=args.threads,
            precision=args.precision,
            on_step=on_step,
            on_note=notes.append,
        )
    for note in notes:
        print(f"note: {note}")
    if mismatch is None:
        counts = Counter(step.partition(" ")[0] for step in steps)
        alone = f", and so do {counts['step']} steps alone" if counts["step"] else ""
        print(
            f"ok: {counts['pass']} passes and {counts['region']} built regions agree with the "
            f"interpreter{alone}"
        )
        return 0
    print(mismatch)
    path = Path(args.reproducer) if args.reproducer else _unused_path(Path(args.file).stem)
    command = ["xrelay", "check", str(path), "--inputs", str(mismatch.save(path))]
    if mismatch.guilty_pass is not None:
        command += ["-p", _spelling(args.passes, mismatch.guilty_pass.name)]
    for accelerator in args.accelerator:
        command += ["--accelerator", accelerator]
    for name in _DEFAULTS:
        if getattr(args, name) != _DEFAULTS[name]:
            command += [f"--{name}", str(getattr(args, name))]
    print(f"  reproduce: {shlex.join(command)}")
    return 1


def _spelling(pipeline: str | None, name: str) -> str:
    """The pass as the user wrote it, with its options."""
    from xrelay.pipeline import pass_specs

    return next((str(spec) for spec in pass_specs(pipeline or "") if spec.name == name), name)


def _unused_path(stem: str) -> Path:
    names = (f"{stem}.reproducer{number or ''}" for number in itertools.count())
    free = (n for n in names if not Path(f"{n}.mlir").exists() and not Path(f"{n}.npz").exists())
    return Path(f"{next(free)}.mlir")
