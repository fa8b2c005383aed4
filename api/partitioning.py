"""Finds the targets that a user names, and partitions a module between them."""

import os
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path

from xrelay.dialects.errors import Error, suggestion
from xrelay.passes.target import Target, describe_exception

TargetLike = Target | str | os.PathLike[str]


def resolve_targets(targets: TargetLike | Iterable[TargetLike]) -> tuple[Target, ...]:
    """Targets in order of priority, from `Target`s, registered names and paths of TOML files."""
    several = isinstance(targets, Iterable) and not isinstance(targets, str)
    resolved: dict[str, Target] = {}
    for target in map(_resolve, targets if several else [targets]):
        if resolved.setdefault(target.name, target) is not target:
            raise Error(f"two targets are named '{target.name}'")
    return tuple(resolved.values())


def _resolve(given: object) -> Target:
    if isinstance(given, Target):
        return given
    if not isinstance(given, str | os.PathLike):
        raise Error(f"a target must be a Target, a name or the path of a TOML file, got {given!r}")
    if isinstance(given, str) and not given.lower().endswith(".toml"):
        return _registered(given)
    from xrelay.formats.target_toml import read_target

    return read_target(Path(given))


def _registered(name: str) -> Target:
    registered = entry_points(group="xrelay.targets")
    if name not in registered.names:
        names = sorted(registered.names)
        raise Error(
            f"unknown target '{name}': it is neither a .toml file nor one of "
            f"{', '.join(names)}{suggestion(name, names)}"
        )
    try:
        found = registered[name].load()
        target = found() if callable(found) else found
    except Exception as error:
        raise Error(f"cannot load target '{name}': {describe_exception(error)}") from error
    if not isinstance(target, Target):
        raise Error(f"the entry point of target '{name}' must give a Target, got {target!r}")
    return target
