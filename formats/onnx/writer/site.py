"""What the exporter of one op works with, and the table of those exporters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from xrelay.dialects import dims
from xrelay.dialects.decomposition import expand, infer_part
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.formats.importing import import_submodules
from xrelay.formats.onnx.twins import BOTH_WAYS
from xrelay.formats.onnx.writer import sizes
from xrelay.formats.onnx.writer.dtypes import NoKernel
from xrelay.formats.onnx.writer.graph import SMALL, Graph, Tensor

Exporter = Callable[..., Tensor | Sequence[Tensor] | None]
"""`exporter(site, spec, *operands)` gives the op's results, which are then cast to their dtypes.
With None it leaves this use of the op to its decomposition."""
E = TypeVar("E", bound=Exporter)

_EXPORTERS: dict[str, Exporter] = {}


def exports(*names: str) -> Callable[[E], E]:
    """Register the exporter of the ops with these names."""

    def register(exporter: E) -> E:
        _EXPORTERS.update(dict.fromkeys(names, exporter))
        return exporter

    return register


def twin(name: str, op_type: str, /, **attributes: str) -> None:
    """Export an op as one node. `attributes` give ONNX's name for each of ours."""

    @exports(name)
    def export(site: Site, spec: OpDef, *operands: Tensor) -> Sequence[Tensor]:
        given: dict[str, Any] = {theirs: getattr(spec, ours) for ours, theirs in attributes.items()}
        return site.ops(op_type, len(site.results), *operands, **given)


@cache
def all_exporters() -> dict[str, Exporter]:
    for op_type, (definition, attributes) in BOTH_WAYS.items():
        twin(definition.name, op_type, **attributes)
    import_submodules(f"{__package__}.ops")
    return _EXPORTERS


class Site:
    """The place in a graph where one op is being exported."""

    def __init__(
        self,
        graph: Graph,
        spec: OpDef,
        results: Sequence[TensorType],
        supplied: Mapping[str, Tensor],
    ) -> None:
        self.graph, self.spec, self.results = graph, spec, results
        self.supplied = supplied
        """The attributes that are given at run time."""
        self.op, self.ops, self.constant = graph.op, graph.ops, graph.constant

    @property
    def result(self) -> TensorType:
        return self.results[0]

    def vector(self, values: Iterable[Dim]) -> Tensor:
        return sizes.vector(self.graph, values)

    def scalar(self, dim: Dim) -> Tensor:
        return sizes.scalar(self.graph, dim)

    def argument(self, name: str, dtype: str = "int64") -> Tensor | None:
        """An attribute as a vector, whether it is static, symbolic or given at run time."""
        if name in self.supplied:
            given = self.supplied[name].cast(dtype)
            return given if given.rank else self.op("Reshape", given, [1])
        value = getattr(self.spec, name)
        if value is None:
            return None
        values = value if isinstance(value, tuple) else (value,)
        if dtype == "int64":
            return self.vector(values)
        if dims.is_static(values):
            return self.constant(values, dtype)
        parts = [
            self.vector([v]) if isinstance(v, dims.Expr) else self.constant([v]) for v in values
        ]
        return self.op("Concat", *(part.cast(dtype) for part in parts), axis=0)

    def length(self, name: str) -> int:
        """The number of entries in an attribute."""
        count = self.size(self.supplied[name]) if name in self.supplied else None
        return count if isinstance(count, int) else len(getattr(self.spec, name) or ())

    def size(self, tensor: Tensor) -> Dim:
        return dims.product(tensor.shape)

    def scalar_argument(self, name: str, dtype: str = "int64") -> Tensor:
        value = getattr(self.spec, name)
        if isinstance(value, int | float):
            return self.constant(value, dtype)
        return self.op("Reshape", self.argument(name, dtype), [])

    def require_static(self, *names: str) -> None:
        for name in names:
            value = getattr(self.spec, name)
            if name in self.supplied or not dims.is_static(
                value if isinstance(value, tuple) else (value,)
            ):
                raise Error(f"ONNX needs '{name}' before the program runs")

    def write(self, *operands: Tensor) -> Sequence[Tensor]:
        """Export the op: by its exporter, or else part by part."""
        spec, exporter = self.spec, all_exporters().get(self.spec.name)
        try:
            found = exporter(self, spec, *operands) if exporter else None
        except NoKernel:
            if spec.decompose is None:
                raise
            found = None
        if found is not None:
            return [found] if isinstance(found, Tensor) else found
        if spec.decompose is None:
            raise Error(f"ONNX has no {spec.name}")
        return expand(_Parts(self.graph), spec, operands, self.supplied, self.results)

    def export(self, spec: OpDef, *operands: Tensor, **supplied: Tensor) -> Tensor:
        """Export another op that gives this one's result."""
        return Site(self.graph, spec, self.results, supplied).write(*operands)[0]

    # Common steps

    def reshape(self, data: Tensor, shape: Iterable[Dim]) -> Tensor:
        """With a constant target where that is sure to mean the same."""
        new, old = tuple(shape), data.known_shape or ()
        if new == data.known_shape:
            return data
        if data.value is not None and data.value.size <= SMALL and dims.is_static(new):
            return self.constant(data.value.reshape(new))  # type: ignore[arg-type]
        copying = [0 if (dim,) == old[axis : axis + 1] else dim for axis, dim in enumerate(new)]
        open_axes = [axis for axis, dim in enumerate(new) if isinstance(dim, dims.Expr)]
        if open_axes and 0 not in new:
            if dims.is_static(copying):
                return self.op("Reshape", data, copying).shaped(new)
            if len(open_axes) == 1:
                target = [-1 if axis in open_axes else dim for axis, dim in enumerate(new)]
                return self.op("Reshape", data, target).shaped(new)
        allowzero = 1 if open_axes or 0 in new else None
        return self.op("Reshape", data, self.vector(new), allowzero=allowzero).shaped(new)

    def transpose(self, data: Tensor, permutation: Sequence[int]) -> Tensor:
        if list(permutation) == sorted(permutation):
            return data
        shape = data.known_shape and [data.shape[axis] for axis in permutation]
        return self.op("Transpose", data, perm=list(permutation)).shaped(shape)

    def move_axis(self, data: Tensor, source: int, target: int, rank: int) -> Tensor:
        order = [axis for axis in range(rank) if axis != source % rank]
        order.insert(target % rank, source % rank)
        return self.transpose(data, order)

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """The vector, shaped to broadcast along one axis of a tensor."""
        trailing = list(range(1, rank - axis % rank))
        return self.op("Unsqueeze", vector, trailing) if trailing else vector

    def full(self, shape: Shape, value: Any, dtype: str) -> Tensor:
        return self.op("Expand", self.constant(value, dtype), self.vector(shape)).shaped(shape)

    def arange(self, length: Dim | Tensor) -> Tensor:
        return self.op("Range", 0, length if isinstance(length, Tensor) else self.scalar(length), 1)

    def pad(self, data: Tensor, widths: Sequence[tuple[Dim, Dim]], value: Any = None) -> Tensor:
        """Pad, or crop, each axis after the first two.

        All axes are listed, since onnxruntime misreads `axes` when it moves a transpose across.
        """
        if not any(map(any, widths)):
            return data
        pads = self.vector(dim for side in zip(*widths) for dim in (0, 0, *side))
        return self.op("Pad", data, pads, value)

    def slice(self, data: Tensor, axis: int, start: Dim, stop: Dim) -> Tensor:
        return self.op("Slice", data, self.vector([start]), self.vector([stop]), [axis], [1])

    def where(self, condition: Tensor, a: Any, b: Any) -> Tensor:
        result = self.op("Where", condition, a, b)
        return result.cast(a.dtype) if isinstance(a, Tensor) else result


class _Parts:
    """Exports the ops of a decomposition."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def type_of(self, tensor: Tensor) -> TensorType:
        sizes.note_dims(self.graph, tensor)  # a later part may name a dim that the data decides
        return TensorType(tensor.shape, tensor.dtype)

    def constant(self, array: Array) -> Tensor:
        return self.graph.constant(array)

    def apply(
        self, spec: OpDef, inputs: Sequence[Tensor], supplied: Mapping[str, Tensor]
    ) -> list[Tensor]:
        operands = [TensorType(each.shape, each.dtype) for each in inputs]
        types = infer_part(spec, ShapeRules(conditional=True), operands)
        found = Site(self.graph, spec, types, supplied).write(*inputs)
        return [tensor.cast(each.dtype).shaped(each.shape) for tensor, each in zip(found, types)]
