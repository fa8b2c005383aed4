"""Gathers, scatters, padding, sorting and searches."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Term
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ops import indexing, sorting
from xrelay.dialects.ops.cumulative import Cumprod, Cumsum
from xrelay.dialects.ops.linalg import Einsum, Trilu
from xrelay.dialects.ops.movement import Split, Take, Transpose
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.recurrent import ReverseSequence
from xrelay.dialects.ops.reshape import Squeeze
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts, twin
from xrelay.formats.onnx.terms import NodeOps, converts_terms, require_rank

twin("Einsum", Einsum, equation="equation")
twin("GatherElements", indexing.Gather, axis="axis")
twin("GatherND", indexing.GatherNd, {"index_axis": -1}, batch_dims="batch_dims")
twin("ReverseSequence", ReverseSequence, seq_axis="time_axis", batch_axis="batch_axis")


def scalar_argument(node: Node, name: str, default: Any = None) -> Any:
    """An argument that is one number, which a model may give as a vector of one element."""
    argument = node.argument(name, default)
    if not isinstance(argument, SSAValue):
        return argument
    contents = node.known(argument)
    return (
        contents.item() if contents is not None and contents.size == 1 else node.as_scalar(argument)
    )


def _combination(node: Node) -> str:
    reduction = node.attribute("reduction", "none")
    return "update" if reduction == "none" else reduction


@converts("ScatterElements", "Scatter")
def scatter_elements(node: Node) -> SSAValue:
    attributes = {"axis": node.attribute("axis"), "reduction": _combination(node)}
    return node.emit(indexing.ScatterElements, *node.tensors, **attributes)


@converts("ScatterND")
def scatter_nd(node: Node) -> SSAValue:
    return node.emit(indexing.ScatterNd, *node.tensors, mode=_combination(node), index_axis=-1)


@converts_terms("TensorScatter")
def tensor_scatter(
    relay: NodeOps, cache: Term, update: Term, starts: Term | None = None, *, axis: int, mode: str
) -> Term:
    axis, shape = normalize_axis(axis, cache.rank), update.shape
    if axis == 0 or update.rank != cache.rank:
        raise Error("the update must have the cache's rank, and the axis cannot be the batch's")
    targets = relay.positions(shape[axis]).along(axis, cache.rank)
    if starts is not None:
        targets = targets + starts.reshape((shape[0], *(1,) * len(shape[1:])))
    if mode == "circular":
        targets = targets % cache.shape[axis]
    return relay.scatter_elements(cache, relay.broadcast_to(targets, shape), update, axis=axis)


@converts("OneHot")
def one_hot(node: Node) -> SSAValue:
    depth = node.as_scalar(node.cast(node[1], "int64"))
    off, on = map(node.as_scalar, node.emit_all(Split, node[2], indices_or_sections=2))
    attributes = {"depth": depth, "axis": node.attribute("axis"), "from_end": True}
    return node.emit(indexing.OneHot, node[0], on, off, **attributes)


@converts("Pad")
def pad(node: Node) -> SSAValue:
    mode, value = node.attribute("mode"), node.optional(2)
    if node.attribute("value"):
        value = node.scalar(node.attribute("value"), node[0])
    operands = [] if value is None or mode != "constant" else [node.as_scalar(value)]
    arguments = {name: node.argument(name) for name in ("pads", "axes")}
    if all(not isinstance(a, SSAValue) or node.known(a) is not None for a in arguments.values()):
        static = Pad(**{name: node.static(value, name) for name, value in arguments.items()})
        arguments = {"pad_width": static.widths(node.rank())}
    return node.emit(Pad, node[0], *operands, pad_mode=mode, **arguments)


@converts("Trilu")
def trilu(node: Node) -> SSAValue:
    k = node.constant(0, "int64") if node.optional(1) is None else node.as_scalar(node[1])
    return node.emit(Trilu, node[0], k, upper=node.attribute("upper"))


@converts_terms("EyeLike")
def eye_like(relay: NodeOps, x: Term, *, k: int) -> Term:
    require_rank(x, "the input", 2)
    ones = relay.equal(relay.positions(x.shape[0], k).along(0, 2), relay.positions(x.shape[1]))
    return ones.astype(relay.node.dtype_attribute("dtype", x.dtype))


@converts("CumSum", "CumProd")
def cumulative(node: Node) -> SSAValue:
    definition = Cumsum if node.op_type == "CumSum" else Cumprod
    flags = {name: node.attribute(name) for name in ("exclusive", "reverse")}
    return node.emit(definition, node[0], axis=scalar_argument(node, "axis"), **flags)


@converts("TopK")
def top_k(node: Node) -> Sequence[SSAValue]:
    k = scalar_argument(node, "K" if node.opset >= 10 else "k")
    order = {"axis": node.attribute("axis"), "is_ascend": not node.attribute("largest", 1)}
    may_be_zero = isinstance(k, SSAValue) or not dims.proves_le(1, k)
    return node.emit_all(sorting.TopK, node[0], k=k, dtype="int64", allowzero=may_be_zero, **order)


twin("Unique", sorting.Unique, {"trim": True, "return_counts": True, "dtype": "int64"},
     axis="axis", sorted="sorted")  # fmt: skip


@converts("NonZero")
def non_zero(node: Node) -> SSAValue:
    return node.emit(Transpose, node.emit(sorting.Argwhere, node[0], dtype="int64"))


@converts("Compress")
def compress(node: Node) -> SSAValue:
    chosen = node.emit(Squeeze, node.emit(sorting.Argwhere, node[1], dtype="int64"), axis=1)
    return node.emit(Take, node[0], chosen, axis=node.attribute("axis"), mode="raise")
