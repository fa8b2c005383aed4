"""What the readers of all formats share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Any, NoReturn

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from xrelay.dialects import functions
from xrelay.dialects.errors import Error, describe_location

MOST_EXPANDED_NODES = 2_000_000
MALFORMED = (ValueError, TypeError, IndexError, KeyError, ArithmeticError)
"""What a converter raises where a file breaks its format's rules."""


def require_main(module: ModuleOp, path: Path) -> None:
    try:
        functions.get_function(module)
    except Error as error:
        raise Error(f"{path}: {error}") from None


def bind_params(module: ModuleOp, params: Mapping[str, Any]) -> None:
    """Make constants of some inputs."""
    if params:
        from xrelay.passes.specialize import bind_arguments  # slow to import, and seldom needed

        bind_arguments(module, params)


def refuse_unknown_ops(nodes: Sequence[tuple[str, str]]) -> None:
    """Raise one error that counts all these nodes, if any. Each is its op and its own name."""
    first = dict(reversed(nodes))
    parts = [
        f"{op} ({count} nodes, first '{first[op]}')"
        if count > 1
        else f"{op} (1 node, '{first[op]}')"
        for op, count in Counter(op for op, _ in nodes).most_common()
    ]
    if parts:
        raise Error(f"unsupported ops: {', '.join(parts)}")


def blame_node(error: Exception, op: str, location: Attribute) -> NoReturn:
    """Raise a converter's failure with the op and its node in front, unless it names a node."""
    place = f"{op} at {describe_location(location)}"
    if not isinstance(error, Error):
        raise Error(f"{place}: the node is malformed ({error})") from error
    if " at node '" not in str(error):
        error.args = (f"{place}: {error}",)
    raise error


def distinct_names(names: Iterable[str]) -> list[str]:
    """A name that is taken gets its position as a suffix."""
    taken: dict[str, None] = {}
    for index, name in enumerate(names):
        while name in taken:
            name = f"{name}_{index}"
        taken[name] = None
    return list(taken)


def import_submodules(package: str) -> None:
    """Each module of a package of converters registers its own, so a new one needs no listing."""
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
