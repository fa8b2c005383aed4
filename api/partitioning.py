"""Finds the targets that a user names, and partitions a module between them."""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, distributions, entry_points
from pathlib import Path
from typing import TypeGuard
from urllib.parse import quote

from xdsl.dialects.builtin import ModuleOp

from xrelay.analysis.outlined import regions_of
from xrelay.analysis.workload import Sizes
from xrelay.backend.hooks import describe_exception
from xrelay.backend.region import module_of
from xrelay.backend.report import Report
from xrelay.backend.target import Target
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.functions import (
    find_function,
    parameter_symbols,
    require_module,
    set_usual_sizes,
    usual_sizes,
)
from xrelay.dialects.process import nesting_room
from xrelay.passes.infer_shapes.inputs import checked_sizes
from xrelay.passes.partition import placement
from xrelay.passes.partition.base import Notes
from xrelay.passes.partition.by_hand import place_by_hand
from xrelay.passes.partition.stages import partitioning_passes
from xrelay.passes.rewriting import transforming

TargetLike = Target | str | os.PathLike[str]
Targets = TargetLike | Iterable[TargetLike]

_GROUP = "xrelay.targets"


def partition(
    module: ModuleOp,
    targets: Targets,
    *,
    dims: Mapping[str, int] | None = None,
) -> Report:
    """Move what the targets take into regions, in place. The first target has the first choice.

    `dims` gives the sizes of symbolic dims for the report's FLOPs and bytes, and of a TFLite
    model's batch if a target needs static shapes.
    """
    resolved = resolve_targets(targets)
    require_module(module)
    main = find_function(module, "main")
    given = checked_sizes(dims or {}, parameter_symbols(main) if main else [])
    usual, notes = usual_sizes(main) if main else {}, Notes()
    wanted = {name: given.get(name, size) for name, size in usual.items()}
    with nesting_room(), transforming(module):
        placement.clear_all(module)
        try:
            if main:
                set_usual_sizes(main, wanted)
            place_by_hand(module)
            for step in partitioning_passes(resolved):
                step.partition(module, notes)
        except Error:  # from one of a target's hooks; the module must stay usable
            placement.clear_all(module)
            raise
        finally:
            if main:
                set_usual_sizes(main, usual)
        advice = {survey.target.name: survey.advice for survey in notes.surveys}
        left = parameter_symbols(main) if main else []  # a static target may have pinned some
        sizes = Sizes.nominal(main, {name: given[name] for name in given if name in left})
        pinned = {name: size for name, size in wanted.items() if name not in left}
        return Report(module, notes.refusals, advice, sizes, resolved, pinned)


@nesting_room()
def export_regions(module: ModuleOp, folder: str | os.PathLike[str]) -> list[Path]:
    """Write each region of a partitioned module as a runnable ONNX model, named after it."""
    from xrelay.formats.onnx.writer import write_onnx

    folder, paths = Path(folder), []
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from None
    for _, function in regions_of(module):
        paths.append(folder / f"{quote(function.sym_name.data, safe='')}.onnx")
        write_onnx(module_of(function), paths[-1])
    return paths


def listed(targets: Targets) -> list[TargetLike]:
    """One target stands for a list of one."""
    is_one = isinstance(targets, str) or not isinstance(targets, Iterable)
    return [targets] if is_one else list(targets)  # type: ignore[list-item, arg-type]


def is_registered_name(target: object) -> TypeGuard[str]:
    return isinstance(target, str) and not target.lower().endswith((".toml", ".py"))


def resolve_targets(targets: Targets) -> tuple[Target, ...]:
    """Targets in order of priority, from `Target`s, registered names and TOML or Python files."""
    resolved: dict[str, Target] = {}
    for target in map(_resolve, listed(targets)):
        if resolved.setdefault(target.name, target) is not target:
            raise Error(f"two targets are named '{target.name}'")
    return tuple(resolved.values())


def resolve_portably(targets: Targets) -> tuple[tuple[Target, ...], dict[str, object]]:
    """Also, by each target's name, what stands for it in a pickle.

    A registered name means the same on another machine, and a path does not.
    """
    given = listed(targets)
    found = [_resolve(each) for each in given]
    return resolve_targets(found), {t.name: _portable(each, t) for each, t in zip(given, found)}


def _portable(given: TargetLike, target: Target) -> object:
    if is_registered_name(given):
        return given
    from xrelay.formats.target_python import portable

    return portable(target)


def _resolve(given: object) -> Target:
    if isinstance(given, Target):
        return given
    if not isinstance(given, str | os.PathLike):
        raise Error(f"a target must be a Target, a name or a .toml or .py file, got {given!r}")
    if is_registered_name(given):
        return _registered(given)
    from xrelay.formats import target_python, target_toml

    path = Path(given)
    return (target_python if path.suffix.lower() == ".py" else target_toml).read_target(path)


@cache
def _own_entry_points() -> EntryPoints:
    own = (entry for each in distributions(name="xrelay") for entry in each.entry_points)
    return EntryPoints(own).select(group=_GROUP)


@cache
def _entry_points() -> EntryPoints:
    """Reading those of every installed package costs as much as compiling a small model."""
    return entry_points(group=_GROUP)


def _entry_point(name: str) -> EntryPoint | None:
    if name in _own_entry_points().names:
        return _own_entry_points()[name]
    if name not in _entry_points().names:
        _entry_points.cache_clear()  # it may have been installed since
    return next(iter(_entry_points().select(name=name)), None)


def is_installed(name: str) -> bool:
    return _entry_point(name) is not None


def _registered(name: str) -> Target:
    if (entry := _entry_point(name)) is None:
        names = sorted(_entry_points().names)
        raise Error(
            f"unknown target '{name}': it is neither a .toml or .py file nor one of "
            f"{', '.join(names)}{suggestion(name, names)}"
        )
    try:
        found = entry.load()
        target = found() if callable(found) else found
    except Exception as error:
        raise Error(f"cannot load target '{name}': {describe_exception(error)}") from error
    if not isinstance(target, Target):
        raise Error(f"the entry point of target '{name}' must give a Target, got {target!r}")
    return target
