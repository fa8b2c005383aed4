"""Finds the targets that a user names: as objects, registered names or files."""

import os
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, distributions, entry_points
from pathlib import Path
from typing import TypeGuard

from xrelay.backend.hooks import describe_exception
from xrelay.backend.target import Target
from xrelay.dialects.errors import Error, suggestion

TargetLike = Target | str | os.PathLike[str]
Targets = TargetLike | Iterable[TargetLike]

_GROUP = "xrelay.targets"


def _listed(targets: Targets) -> list[TargetLike]:
    """One target stands for a list of one."""
    is_one = isinstance(targets, str) or not isinstance(targets, Iterable)
    return [targets] if is_one else list(targets)  # type: ignore[list-item, arg-type]


def _is_registered_name(target: object) -> TypeGuard[str]:
    return isinstance(target, str) and not target.lower().endswith((".toml", ".py"))


def resolve_targets(targets: Targets) -> tuple[Target, ...]:
    """Targets in order of priority, from `Target`s, registered names and TOML or Python files."""
    resolved: dict[str, Target] = {}
    for target in map(_resolve, _listed(targets)):
        if resolved.setdefault(target.name, target) is not target:
            raise Error(f"two targets are named '{target.name}'")
    return tuple(resolved.values())


def resolve_portably(targets: Targets) -> tuple[tuple[Target, ...], dict[str, object]]:
    """Also, by each target's name, what stands for it in a pickle.

    A registered name means the same on another machine, and a path does not.
    """
    given = _listed(targets)
    found = [_resolve(each) for each in given]
    return resolve_targets(found), {t.name: _portable(each, t) for each, t in zip(given, found)}


def _portable(given: TargetLike, target: Target) -> object:
    if _is_registered_name(given):
        return given
    from xrelay.formats.target_python import portable

    return portable(target)


def _resolve(given: object) -> Target:
    if isinstance(given, Target):
        return given
    if not isinstance(given, str | os.PathLike):
        raise Error(f"a target must be a Target, a name or a .toml or .py file, got {given!r}")
    if _is_registered_name(given):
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
