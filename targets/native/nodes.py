"""Expressions for the element of a tensor at a position.

Only `Index` mentions the position, so moving data about is a change of strides. Nodes are
made inside `interning`, where equal expressions are one object, so a kernel computes each once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

import numpy as np

from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.graphs import postorder
from xrelay.targets.native.llvm.values import Value

_serials = itertools.count()
_interned: ContextVar[dict[tuple[Any, ...], Any]] = ContextVar("interned")
_args_of = attrgetter("args")


@contextmanager
def interning() -> Iterator[None]:
    """Surrounds or decorates the making of nodes that belong together."""
    token = _interned.set({})
    try:
        yield
    finally:
        _interned.reset(token)


@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements."""

    dtype: str
    size: Dim
    array: Array | None = None
    """The data of a constant. Offsets count from its first element."""
    producer: object | None = None
    """The plan's `Producer`, while the buffer is *pending*: no step fills it yet, or ever must."""
    alias: Buffer | None = None
    """A filled buffer whose memory this one reads as another dtype."""
    shape: Shape | None = None
    """Its axes in their order in memory, for the plan to show."""
    layout: tuple[int, ...] = ()
    """Which axis of its tensor each of those is."""
    stays: bool = False
    """Whether a constant is read where it is, however small."""
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize


class Node:
    dtype: str
    args: tuple[Node, ...] = ()
    axes: frozenset[int] = frozenset()
    """The axes along which the element may change."""
    cost: int = 0
    """Roughly the instructions that this node alone takes."""

    @classmethod
    def _intern(cls, key: tuple[Any, ...], **fields: Any) -> Self:
        found = (interned := _interned.get()).get(key)
        if found is None:
            found = interned[key] = cls()
            vars(found).update(fields)
            for arg in found.args:
                if not arg.axes <= found.axes:
                    found.axes |= arg.axes
        return found

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return self


class Literal(Node):
    value: Any

    @classmethod
    def of(cls, value: Any, dtype: str) -> Self:
        with np.errstate(over="ignore"):
            scalar = numpy_dtype(dtype).type(value)
        return cls._intern((cls, dtype, scalar.tobytes()), dtype=dtype, value=scalar.item())


class Index(Node):
    """`offset + sum(position * strides)`"""

    dtype = "int64"
    offset: Dim
    strides: Shape

    @classmethod
    def of(cls, offset: Dim, strides: Iterable[Dim]) -> Self:
        strides = tuple(strides)
        if (found := _interned.get().get(key := (cls, offset, strides))) is not None:
            return found
        axes = frozenset([axis for axis, stride in enumerate(strides) if stride != 0])
        return cls._intern(key, offset=offset, strides=strides, axes=axes)


class Load(Node):
    """The element of a buffer at an `Index`, plus a second int64 where data chooses the element."""

    cost = 1
    buffer: Buffer

    @classmethod
    def of(cls, buffer: Buffer, *args: Node) -> Self:
        return cls._intern((cls, buffer, args), dtype=buffer.dtype, buffer=buffer, args=args)

    @property
    def index(self) -> Index:
        assert isinstance(self.args[0], Index)
        return self.args[0]

    @property
    def is_strided(self) -> bool:
        return len(self.args) == 1

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return Load.of(self.buffer, *args)


class Apply(Node):
    """`function(*values of args, *parameters)`, where `function` emits code."""

    function: Callable[..., Value]
    parameters: tuple[Any, ...]

    @classmethod
    def of(
        cls,
        function: Callable[..., Value],
        dtype: str,
        args: tuple[Node, ...],
        parameters: tuple[Any, ...] = (),
        cost: int = 1,
    ) -> Self:
        key = cls, function, dtype, args, repr(parameters)
        fields = {"function": function, "args": args, "parameters": parameters, "cost": cost}
        return cls._intern(key, dtype=dtype, **fields)

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return Apply.of(self.function, self.dtype, args, self.parameters, self.cost)


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Each node once, after its arguments. The arguments of a node to `stop` at are left out."""
    if stop is None:
        return postorder(roots, _args_of)
    return postorder(roots, lambda node: () if node.args and stop(node) else node.args)


def outermost(roots: Iterable[Node], test: Callable[[Node], bool]) -> list[Node]:
    """The nodes that pass the test, and that a root reaches through none that does."""
    return [node for node in walk(roots, test) if test(node)]


def loads(*roots: Node) -> list[Load]:
    return [node for node in walk(roots) if isinstance(node, Load)]


def total_cost(*roots: Node) -> int:
    return sum(node.cost for node in walk(roots))


def replace(roots: Iterable[Node], replacement: Callable[[Node], Node | None]) -> tuple[Node, ...]:
    """The expressions with each node replaced for which there is a replacement."""
    roots = tuple(roots)
    new: dict[Node, Node] = {}
    for node in walk(roots):
        new[node] = replacement(node) or node.with_args(tuple([new[arg] for arg in node.args]))
    return tuple(new[root] for root in roots)
