"""Pipelines of passes, written as for `xrelay-opt -p`."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from xrelay.dialects.dialect import new_context
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.functions import require_module
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.process import nesting_room
from xrelay.passes import PASS_NAMES, pass_class

Passes = str | Sequence[str | ModulePass]

_SPACE_AROUND_COMMA = re.compile(r'("[^"]*")|\s*(,)\s*')


def pass_specs(passes: str) -> list[ArgSpec]:
    """The name and options of each pass in the text."""
    try:
        return list(parse_pipeline(_SPACE_AROUND_COMMA.sub(r"\1\2", passes.strip())))
    except ArgSpecParseError as error:
        raise Error(
            f"cannot read the pipeline '{passes}': {str(error).splitlines()[-1].strip()}"
        ) from None


def resolve_passes(passes: Passes, targets: Iterable[Any] = ()) -> list[ModulePass]:
    """The passes, ours or xDSL's. `targets` go to those that are given as text and name none."""
    steps: list[ModulePass] = []
    resolved = _resolved(targets)
    for each in passes if isinstance(passes, list | tuple) else [passes]:
        if isinstance(each, str):
            steps += [_instantiate(spec, resolved) for spec in pass_specs(each)]
        elif isinstance(each, ModulePass):
            steps.append(each)
        else:
            raise Error(f"a pass must be a name such as 'simplify' or a ModulePass, got {each!r}")
    return steps


def _resolved(targets: Any) -> tuple[Any, ...]:
    if not targets:
        return ()
    from xrelay.target_lookup import resolve_targets  # most passes need none

    return resolve_targets(targets)


def pass_with_options(name: str) -> type[ModulePass]:
    """One of our passes. If it reads targets, its option `targets` lists names and files."""
    kind: Any = pass_class(name)
    if not hasattr(kind, "targets"):
        return kind

    def from_spec(spec: ArgSpec) -> ModulePass:
        options = dict(spec.parameters)
        targets = _resolved(options.pop("targets", ()))
        return dataclasses.replace(kind.from_spec(ArgSpec(spec.name, options)), targets=targets)

    members = {"from_spec": staticmethod(from_spec), "__doc__": kind.__doc__}
    return type(kind)(kind.__name__, (kind,), members)


def _instantiate(spec: ArgSpec, targets: tuple[Any, ...]) -> ModulePass:
    if spec.name in PASS_NAMES:
        kind = pass_with_options(spec.name)
    else:
        from xdsl.universe import Universe

        known = Universe.get_multiverse().all_passes
        if spec.name not in known:
            from xdsl.transforms import get_all_passes

            hint = suggestion(spec.name, known.keys() - get_all_passes().keys())
            hint = hint or suggestion(spec.name, known)
            raise Error(f"unknown pass '{spec.name}'{hint}")
        kind = known[spec.name]()
    try:
        instance = kind.from_pass_spec(spec)
    except (ValueError, TypeError) as error:
        raise Error(f"pass '{spec.name}': {error}") from None
    if targets and spec.name in PASS_NAMES and getattr(instance, "targets", None) == ():
        return dataclasses.replace(instance, targets=targets)
    return instance


@making_weights("apply")
def apply(module: ModuleOp, passes: Passes, targets: Iterable[Any] = ()) -> None:
    """Run passes on the module, in place: `apply(module, "partial-eval,simplify")`.

    `targets` are for the partitioning passes: `Target`s, registered names or files.
    """
    require_module(module)
    steps, context = resolve_passes(passes, targets), new_context()
    with nesting_room():
        for step in steps:
            step.apply(context, module)
