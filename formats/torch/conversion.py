"""Makes `@main` of a program: its inputs, what the export assumed of their sizes, and its body."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.dims import Dim, Expr, Relation, Shape
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import TensorType
from xrelay.formats.importing import refuse_unknown_ops
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.importing.inputs import Shapes, input_shapes
from xrelay.formats.torch.aliases import Tensor, read
from xrelay.formats.torch.graph import Scope, Shared
from xrelay.formats.torch.guards import Guards
from xrelay.formats.torch.program import COMPLEX, Meta, Program, Ref

_ADVICE = {
    "without PyTorch": "; PyTorch can decompose most ops: pip install 'xrelay[torch]'",
    "_functorch": "; to be rid of vmap, save the result of program.run_decompositions({})",
}
_LEAST_CHECKED = 3
"""Export traces as if sizes were 2 or more, and lets 0 and 1 through. So do we."""


class Conversion:
    """`@main` up to its return. `inputs` are the names that become its parameters."""

    def __init__(self, program: Program, inputs: Sequence[str], shapes: Shapes) -> None:
        graph = program.graph
        metas = {name: graph.metas[name] for name in inputs}
        titles = [program.titles.get(name, name) for name in inputs]
        for title, meta in zip(titles, metas.values()):
            if meta.dtype in COMPLEX:
                raise Error(f"input '{title}' is complex; pass its torch.view_as_real")
        declared = [meta.shape or () for meta in metas.values()]
        own, self.sizes = _own_shapes(titles, declared, shapes)
        types = [TensorType(shape, meta.dtype) for shape, meta in zip(own, metas.values())]
        builder = ModelBuilder(ModuleOp([]), titles, types)
        self.module, self.main = builder.module, builder.main
        pairs = [pair for shapes in zip(declared, own) for pair in zip(*shapes)]
        hints = {ours: program.hints[dim] for dim, ours in pairs if dim in program.hints}
        self._shared = Shared(builder, hints, program.titles)
        self.scope = Scope(self._shared, graph, self.sizes)
        self.site = self.scope.site(op="the exported program")
        for (name, meta), argument in zip(metas.items(), builder.inputs):
            self.scope.values[name] = self._input(self.site.term(argument), meta)
        for name in graph.inputs:  # an integer that is left out, as a dim of another input shows it
            if name not in metas and (size := graph.metas.get(name, Meta("")).size) is not None:
                self.scope.values[name] = self.site.own_dim(size)
        self._guard_sizes(program, pairs)
        self.outputs = self._run()
        for name, update in graph.updates.items():
            self.scope.value(Ref(name)).write(read(self.scope.value(update)))

    def _input(self, term: Term, meta: Meta) -> Any:
        if meta.shape is not None:
            return Tensor(term, meta)
        if meta.dtype == "float64":
            return term
        size = self.site.as_size(term)
        if meta.size is not None and (name := dims.symbol_name(meta.size)):
            self.sizes.setdefault(name, size)
        if meta.size is not None and (known := self.site.own_dim(meta.size)) is not None:
            self.site.require(Relation(size, "==", known), what="an integer is as it was exported")
        return size

    def _guard_sizes(self, program: Program, pairs: Sequence[tuple[Dim, Dim]]) -> None:
        require, own_dim = self.site.require, self.site.own_dim
        try:
            for dim, ours in pairs:
                if (known := own_dim(dim)) is not None:
                    require(Relation(ours, "==", known), what="related dims stay so")
            for name, (low, high) in program.ranges.items():
                if name in self.sizes and low is not None and low >= _LEAST_CHECKED:
                    require(Relation(low, "<=", self.sizes[name]), what=f"{name} is in its range")
                if name in self.sizes and high is not None:
                    require(Relation(self.sizes[name], "<=", high), what=f"{name} is in its range")
            for each in chain.from_iterable(map(Guards(program).relations, program.guards)):
                left, right = own_dim(each.left), own_dim(each.right)
                if left is not None and right is not None:
                    relation = Relation(left, each.op, right)
                    require(relation, what="the sizes take the path that was traced")
        except Error as error:
            raise Error(f"the exported program {error}") from None

    def _run(self) -> list[Any]:
        """An error after an unknown op may be the fault of its stand-in."""
        try:
            return self.scope.run()
        finally:
            try:
                refuse_unknown_ops(self._shared.unknown)
            except Error as error:
                advice = "".join(text for sign, text in _ADVICE.items() if sign in str(error))
                raise Error(f"{error}{advice}") from None

    @property
    def written(self) -> list[str]:
        """The inputs and constants that the program changes."""
        graph, values = self.scope.graph, self.scope.values
        names = dict.fromkeys((*graph.inputs, *graph.constants))
        return [n for n in names if isinstance(values.get(n), Tensor) and values[n].writes]

    def term(self, value: Any) -> Term:
        """An output as a tensor."""
        if isinstance(value, Tensor) and value.is_complex:
            raise Error("an output is complex; return its torch.view_as_real")
        return self.site.as_output(read(value))

    def finish(self, names: Sequence[str], results: Sequence[Term]) -> ModuleOp:
        self._shared.builder.finish(names, [each.value for each in results])
        return self.module


def _own_shapes(
    names: Sequence[str], declared: Sequence[Shape], shapes: Shapes
) -> tuple[list[Shape], dict[str, Dim]]:
    """The inputs' shapes, and our dim for each of PyTorch's symbols that they decide."""
    plain = [[d if isinstance(d, int) else dims.symbol_name(d) for d in each] for each in declared]
    own, sizes = input_shapes(list(zip(names, plain)), shapes), dict[str, Dim]()
    places = [
        (theirs, ours, axis) for theirs, ours in zip(declared, own) for axis in range(len(ours))
    ]
    for theirs, ours, axis in places:
        if name := dims.symbol_name(theirs[axis]):
            sizes.setdefault(name, ours[axis])
    shown = frozenset(sizes)
    for theirs, ours, axis in places:
        dim = theirs[axis]
        if isinstance(dim, int) or dims.symbol_name(dim) or dims.is_opaque(dim):
            continue
        if dim.symbols <= shown and isinstance(ours[axis], Expr):
            ours[axis] = dims.substitute(dim, sizes)
        elif len(dim.symbols) == 1:  # a derived dim, which is `step * symbol + start`
            (name,) = dim.symbols
            start, second = (dims.evaluate(dim, {name: size}) for size in (0, 1))
            sizes.setdefault(name, dims.floordiv(ours[axis] - start, second - start or 1))
    return list(map(tuple, own)), sizes
