"""The shapes of a model's inputs, from what the file declares and what the caller says."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Expr
from xrelay.dialects.errors import Error, suggestion

Shapes = Mapping[str, Sequence[Any]]
"""The caller's shapes by input name. Each dim is a size, a name or None."""
Declared = Sequence[int | str | None] | None
"""A file's shape: sizes, names, and None for a dim that has neither. None if it gives no rank."""


def input_shapes(inputs: Sequence[tuple[str, Declared]], shapes: Shapes) -> list[list[Dim]]:
    """The shape of each input. A dim without a name is called after its input and axis."""
    names = [name for name, _ in inputs]
    for name in shapes:
        if name not in names:
            raise Error(f"shapes: there is no input '{name}'{suggestion(name, names)}")
    if len(set(names)) < len(names):
        raise Error(f"two inputs are named '{max(names, key=names.count)}'")
    reader, found = _ShapeReader(inputs, shapes), []
    for name, declared in inputs:
        try:
            found.append(reader.read(name, declared))
        except Error as error:
            raise Error(f"input '{name}': {error}") from None
    return found


class _ShapeReader:
    """A size that the caller gives a named dim holds in the inputs that they say nothing of.

    It does not if they give that name other values too: the file then has one name for two sizes.
    """

    def __init__(self, inputs: Sequence[tuple[str, Declared]], shapes: Shapes) -> None:
        self._shapes = shapes
        self._taken = {dim for _, declared in inputs for dim in declared or ()}
        given: dict[int | str | None, list[Any]] = {}
        for name, declared in inputs:
            for dim, size in zip(declared or (), _entries(shapes.get(name))):
                if isinstance(size, str):
                    self._taken.add(size)
                if isinstance(size, Integral | str | Expr) and size != -1:
                    given.setdefault(dim, []).append(size)
        self._named: Mapping[Any, int] = {
            name: int(sizes[0])
            for name, sizes in given.items()
            if isinstance(name, str) and isinstance(sizes[0], Integral) and len(set(sizes)) == 1
        }

    def read(self, name: str, declared: Declared) -> list[Dim]:
        given = self._shapes.get(name)
        named = self._named if given is None else {}
        shape = [self._dim(name, axis, named.get(d, d)) for axis, d in enumerate(declared or ())]
        if given is None:
            if declared is None:
                raise Error(
                    f"the model does not give its rank; pass shapes={{{name!r}: (...)}} or --shape"
                )
            return shape
        if not isinstance(given, tuple | list):
            raise Error(f"its shape must be a tuple, got {given!r}")
        sizes = [self._dim(name, axis, size) for axis, size in enumerate(given)]
        if declared is None:
            return sizes
        pairs = list(zip(shape, sizes))
        if len(sizes) != len(shape) or any(a != b for a, b in pairs if dims.is_static((a, b))):
            raise Error(f"it has shape {dims.format_shape(shape)}, so cannot be {list(given)}")
        return [old if isinstance(old, int) else new for old, new in pairs]

    def _dim(self, name: str, axis: int, size: Any) -> Dim:
        if size is None or (isinstance(size, Integral) and size == -1):
            return self._fresh(name, axis)
        if isinstance(size, str) and size:
            return self._symbol(size)
        if isinstance(size, Expr):
            return size
        if isinstance(size, Integral) and 0 <= int(size) < 2**63:
            return int(size)
        raise Error(f"{size!r} is not a size or the name of a dim")

    def _symbol(self, name: str) -> Dim:
        """A leading ? or ! marks the dialect's own symbols."""
        return dims.symbol(f"_{name}" if name[0] in "?!" else name)

    def _fresh(self, name: str, axis: int) -> Dim:
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII)
        symbol = f"{stem}_{axis}"
        while symbol in self._taken:
            symbol += "_"
        self._taken.add(symbol)
        return dims.symbol(symbol)


def _entries(shape: Any) -> Sequence[Any]:
    return shape if isinstance(shape, tuple | list) else ()
