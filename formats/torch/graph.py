"""Converts the nodes of a graph, one after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.locations import node_location
from xrelay.formats.importing import MALFORMED, blame_node
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.torch import converters  # noqa: F401  (registers them)
from xrelay.formats.torch.aliases import SAME, Tensor, View, read
from xrelay.formats.torch.program import COMPLEX, Graph, Meta, Node, Ref, leaves, map_leaves
from xrelay.formats.torch.site import COMPLEX_CONVERTERS, CONVERTERS, Converter, Site, as_list
from xrelay.formats.torch.sizes import as_relation

_RENAMED = {"self": "x", "input": "x"}
_IGNORED = {"layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "out"}
_IGNORED |= {"sparse_grad", "cudnn_enable", "cudnn_enabled"}
"""Arguments that change no value."""
_MAY_COPY = {"reshape", "reshape_as", "flatten", "ravel", "contiguous", "to", "type_as"}
"""These give a view if they can."""
_DEEPEST = 16


class Unsupported(Error):
    """Neither a converter nor a decomposition takes an op. The message is its name, and why."""


@dataclass
class Shared:
    """What all the scopes of one program share."""

    builder: ModelBuilder
    hints: dict[Dim, int]
    """The size that each of our symbols had in the example."""
    titles: Mapping[str, str]
    unknown: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Scope:
    """The values of one graph's names: `Tensor`s, and numbers as dims, relations or `Term`s."""

    shared: Shared
    graph: Graph
    sizes: dict[str, Dim]
    """Our dim for each of the graph's symbols that the inputs decide."""
    expanding: tuple[str, ...] = ()
    """The ops, outermost first, whose decomposition this graph is."""
    values: dict[str, Any] = field(default_factory=dict)

    def site(self, node: Node | None = None, op: str = "") -> Site:
        names = node.results if node else ()
        results = [self.graph.metas[name] if name else None for name in names]
        wanted = [name in self.graph.used for name in names]
        return Site(self.shared.builder, self.sizes, op.rpartition(".")[2], results, wanted)

    def value(self, argument: Any) -> Any:
        if isinstance(argument, Graph):
            return partial(self.call, argument)
        if not isinstance(argument, Ref):
            return argument
        if argument.name not in self.values:
            if argument.name not in self.graph.constants:
                raise Error(f"nothing defines the value '{argument.name}'")
            self.values[argument.name] = self._constant(argument.name)
        return self.values[argument.name]

    def _constant(self, name: str) -> Tensor:
        builder, site = self.shared.builder, self.site()
        value: Any = builder.constant(WeightsAttr(self.graph.constants[name]()))
        if name in self.shared.titles:
            value.owner.location = node_location(self.shared.titles[name])
        return _fitted(site, site.term(value), self.graph.metas[name])

    def run(self) -> list[Any]:
        """Convert the graph, whose inputs have their values, and return its outputs."""
        builder = self.shared.builder
        location = builder.location
        for node in self.graph.nodes:
            if self.expanding:
                self._define(node, self._results(node))
            else:
                builder.location = node_location(node.place)
                self._convert(node)
        builder.location = location
        return map_leaves(self.value, self.graph.outputs)

    def call(self, graph: Graph, *operands: Any) -> list[Any]:
        """Convert the body of a higher-order op where the builder stands.

        It may write to a `Tensor` among the operands, but not to a `Term`.
        """
        scope, site = Scope(self.shared, graph, self.sizes, self.expanding), self.site()
        for name, operand in zip(graph.inputs, operands, strict=True):
            is_ready = isinstance(operand, Tensor) or name not in graph.metas
            scope.values[name] = operand if is_ready else _fitted(site, operand, graph.metas[name])
        given = [each for each in scope.values.values() if each not in operands]
        outputs = scope.run()
        if any(isinstance(each, Tensor) and each.writes for each in given):
            raise Error("its body writes to an operand")
        return outputs

    def _convert(self, node: Node) -> None:
        try:
            self._define(node, self._results_or_stand_ins(node))
        except (Error, AttributeError, *MALFORMED) as error:
            blame_node(error, node.op, node_location(node.place))

    def _results_or_stand_ins(self, node: Node) -> Sequence[Any]:
        try:
            return self._results(node)
        except Unsupported as error:
            is_part = str(error).partition(" ")[0] != node.op
            label = f"{node.op} through {error}" if is_part else str(error)
            self.shared.unknown.append((label.strip(), node.place))
            return [each and self._stand_in(each) for each in self.site(node).results]

    def _stand_in(self, meta: Meta) -> Term:
        """Takes the place of an unknown op's result, so that the other unknown ops are found."""
        site = self.site()
        shape = [1 if (own := site.own_dim(dim)) is None else own for dim in meta.shape or ()]
        parts = [2] if meta.dtype in COMPLEX else []
        return site.filled([*shape, *parts], 1, COMPLEX.get(meta.dtype, meta.dtype))

    def _define(self, node: Node, results: Sequence[Any]) -> None:
        for index, name in enumerate(node.results):
            if name is not None and name in self.graph.used:
                result, meta = results[index], self.graph.metas[name]
                is_ready = isinstance(result, Tensor)
                self.values[name] = result if is_ready else _fitted(self.site(), result, meta)

    def _results(self, node: Node) -> Sequence[Any]:
        args, named = map_leaves(self.value, [list(node.args), dict(node.named)])
        op = _without_write(node.op)
        written = named.get("out", None if op == node.op else next(iter(named.values()), None))
        site = self.site(node, op)
        results = self._by_converter(site, op, args, named)
        if results is None:
            return self._by_decomposition(site, node, named)
        if isinstance(written, Tensor) and not isinstance(results[0], Tensor):
            written.write(_fitted(site, results[0], site.declared).read())
            return [written]
        return results

    def _by_converter(
        self, site: Site, op: str, args: list[Any], named: dict[str, Any]
    ) -> list[Any] | None:
        given = {_RENAMED.get(k, k): v for k, v in named.items() if k not in _IGNORED}
        is_complex = _has_complex(site, named)
        converter = (COMPLEX_CONVERTERS if is_complex else CONVERTERS).get(op)
        if converter is None or not _fits(converter, len(args), frozenset(given)):
            return None
        x = given.get("x")
        args, arguments = (args, given) if converter.raw else map_leaves(read, [args, given])
        found = converter.function(site, *args, **arguments)
        if found is NotImplemented:
            return None
        if not (converter.is_view and isinstance(x, Tensor) and _is_view(site, x, named)):
            return as_list(found)
        del arguments["x"]

        def take(index: int, whole: Term) -> Term:
            return as_list(converter.function(site, x=whole, **arguments))[index]

        put = converter.put and partial(converter.put, site, **arguments)
        return [
            meta and Tensor(_fitted(site, term, meta).read(), meta, x, View(partial(take, i), put))
            for i, (term, meta) in enumerate(zip(as_list(found), site.results))
        ]

    def _by_decomposition(self, site: Site, node: Node, named: dict[str, Any]) -> list[Any]:
        name = f"{node.op}.{node.overload}"
        label = f"{node.op} on complex numbers" if _has_complex(site, named) else node.op
        if not node.overload or self.expanding.count(name) > 1 or len(self.expanding) > _DEEPEST:
            raise Unsupported(label)
        if find_spec("torch") is None:
            raise Unsupported(f"{node.op} without PyTorch")
        from xrelay.formats.torch.tracing import decompose

        found = decompose(node, named, site.wanted, self.shared.hints)
        if isinstance(found, str):
            raise Unsupported(f"{label} {found}")
        scope = Scope(self.shared, found.graph, found.sizes, (*self.expanding, name))
        for key, each in zip(found.graph.inputs, found.operands):
            if isinstance(each, Tensor):
                each = Tensor(each.read(), found.graph.metas[key], each, SAME, has_layout=True)
            scope.values[key] = each
        for guard in found.guards:
            site.require(as_relation(guard), what="the sizes are of the same kind as the example's")
        # The results get the strides that the program declares, not those of the parts.
        return [
            Tensor(_fitted(site, each.read(), meta).read(), meta, each, SAME, _owns(each, scope))
            if isinstance(each, Tensor) and meta
            else each
            for each, meta in zip(scope.run(), site.results)
        ]


def _owns(result: Tensor, scope: Scope) -> bool:
    """Whether a decomposition made the memory of its result."""
    operands = (scope.values[name] for name in scope.graph.inputs)
    return all(result.owner is not each.owner for each in operands if isinstance(each, Tensor))


def _without_write(op: str) -> str:
    """`aten.add` for `aten.add_`, and `aten.__and__` for `aten.__iand__`."""
    if not op.startswith("aten."):
        return op
    return op.replace(".__i", ".__") if op.endswith("__") else op.removesuffix("_")


@cache
def _fits(converter: Converter, count: int, names: frozenset[str]) -> bool:
    """Whether the converter takes so many positional arguments, and these named ones."""
    try:
        converter.signature.bind(None, *range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _has_complex(site: Site, named: Mapping[str, Any]) -> bool:
    operands = list(leaves(list(named.values())))
    metas = [*site.results, *(each.meta for each in operands if isinstance(each, Tensor))]
    is_complex = any(meta and meta.dtype in COMPLEX for meta in metas)
    return bool(named) and (is_complex or complex in map(type, operands))


def _is_view(site: Site, x: Tensor, named: Mapping[str, Any]) -> bool:
    """A copy shows in the dtype or the strides, unless it was asked for."""
    if site.name not in _MAY_COPY:
        return True
    old, new = x.meta, site.declared
    if named.get("copy") or old.dtype != new.dtype:
        return False
    if site.name.startswith("reshape") or site.name == "flatten":
        return old.is_contiguous == new.is_contiguous
    return old.strides == new.strides or (old.is_contiguous and new.is_contiguous)


def _fitted(site: Site, value: Any, meta: Meta) -> Any:
    """A converter's result as the kind of value that PyTorch declares."""
    if meta.shape is None:
        if not isinstance(value, Term):
            return value
        return (
            value.reshape(()).astype("float64") if meta.dtype == "float64" else site.as_size(value)
        )
    shape = (*meta.shape, 2) if meta.dtype in COMPLEX else meta.shape
    term = site.as_term(value, COMPLEX.get(meta.dtype, meta.dtype))
    term = term.reshape(()) if not shape and term.size == 1 else term
    pairs = zip(term.shape, shape)
    if term.rank != len(shape) or any(a != b for a, b in pairs if dims.is_static((a, b))):
        ours, theirs = dims.format_shape(term.shape), dims.format_shape(shape)
        raise Error(f"a result has the shape {ours}, but the program declares {theirs}")
    return Tensor(term, meta)
