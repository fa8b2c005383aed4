"""Slices, whose bounds are often known on some axes and computed on others."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error
from xrelay.dialects.ops.arrangement import Stack
from xrelay.dialects.ops.elementwise import Add, Less, Maximum, Minimum, Where
from xrelay.dialects.ops.indexing import ScatterNd
from xrelay.dialects.ops.movement import StridedSlice, Take
from xrelay.dialects.ops.positions import Meshgrid
from xrelay.dialects.ops.reshape import ExpandDims, Squeeze
from xrelay.formats.tflite.node import Node
from xrelay.formats.tflite.registry import FIRST, converts

Bound = Dim | SSAValue
Span = tuple[Bound, Bound, Bound]
"""The begin, end and stride on one axis."""

_ENDLESS = 2**63 - 1
_WHOLE = (0, _ENDLESS, 1)


def _scalar(node: Node, bound: Bound) -> SSAValue:
    if isinstance(bound, SSAValue):
        return node.cast(bound, "int64")
    if isinstance(bound, int):
        return node.constant(bound, "int64")
    return node.dim_value(bound)


def _sum(node: Node, first: Bound, second: Bound) -> Bound:
    if isinstance(first, SSAValue) or isinstance(second, SSAValue):
        return node.emit(Add, _scalar(node, first), _scalar(node, second))
    return first + second


def _sliced(node: Node, data: SSAValue, spans: dict[int, Span]) -> SSAValue:
    """One op for the axes whose bounds are known, so that those keep their dims."""
    known: dict[int, Span] = {}
    for axis, span in spans.items():
        if any(isinstance(each, SSAValue) for each in span):
            begin, end, strides = (node.reshape(_scalar(node, each), (1,)) for each in span)
            data = node.emit(StridedSlice, data, begin=begin, end=end, strides=strides, axes=[axis])
        elif span != _WHOLE:
            known[axis] = span
    if not known:
        return data
    begin, end, strides = zip(*known.values())
    return node.emit(StridedSlice, data, begin=begin, end=end, strides=strides, axes=list(known))


def _run(node: Node, start: Bound, length: Dim) -> SSAValue:
    """`length` positions from `start` on."""
    return node.emit(Add, node.positions(length), _scalar(node, start))


@converts("SLICE", moves=FIRST)
def slice_by_sizes(node: Node) -> SSAValue:
    """A size of -1 takes the rest. A known size stays a known dim, wherever the slice begins."""
    data, spans = node[0], dict[int, Span]()
    for axis, (begin, size) in enumerate(zip(node.entries(1), node.entries(2), strict=True)):
        if isinstance(size, SSAValue):
            is_rest = node.emit(Less, size, node.scalar(0, size))
            ends = (_scalar(node, each) for each in (_ENDLESS, _sum(node, begin, size)))
            spans[axis] = begin, node.emit(Where, is_rest, *ends), 1
        elif size == -1 or (begin, size) == (0, node.shape()[axis]):
            spans[axis] = begin, _ENDLESS, 1
        elif isinstance(begin, SSAValue):
            data = node.emit(Take, data, _run(node, begin, size), axis=axis, mode="raise")
        else:
            spans[axis] = begin, begin + size, 1
    return _sliced(node, data, spans)


@converts("STRIDED_SLICE", moves=FIRST)
def strided_slice(node: Node) -> SSAValue:
    """Python's subscripts: bit i of each mask says what kind entry i is."""

    def marked(mask: str, index: int) -> bool:
        return bool(node.option(f"{mask}Mask") >> index & 1)

    entries: Sequence[Span] = list(zip(*map(node.entries, (1, 2, 3)), strict=True))
    spans, picks, added, axis = dict[int, Span](), dict[int, Bound](), list[int](), 0
    for index, (begin, end, stride) in enumerate(entries):
        if marked("Ellipsis", index):
            later = range(index + 1, len(entries))
            axis = len(node.shape()) - sum(not marked("NewAxis", each) for each in later)
            continue
        if marked("NewAxis", index):
            added.append(axis - len(picks) + len(added))
            continue
        end = _sum(node, begin, end) if node.option("Offset") else end
        if marked("ShrinkAxis", index):
            picks[axis] = 0 if marked("Begin", index) else begin
        else:
            begin = _edge(node, stride, -1, 0) if marked("Begin", index) else begin
            end = _edge(node, stride, -_ENDLESS, _ENDLESS) if marked("End", index) else end
            spans[axis] = begin, end, stride
        axis += 1
    data = _picked(node, node[0], spans, picks)
    return node.emit(ExpandDims, data, axis=added) if added else data


def _edge(node: Node, stride: Bound, backward: int, forward: int) -> Bound:
    if isinstance(stride, int):
        return backward if stride < 0 else forward
    is_backward = node.emit(Less, _scalar(node, stride), _scalar(node, 0))
    return node.emit(Where, is_backward, _scalar(node, backward), _scalar(node, forward))


def _picked(
    node: Node, data: SSAValue, spans: dict[int, Span], picks: dict[int, Bound]
) -> SSAValue:
    """Slice, and drop the axes on which one position is picked."""
    fixed = {axis: at for axis, at in picks.items() if isinstance(at, int)}
    single: dict[int, Span] = {axis: (at, at + 1 or _ENDLESS, 1) for axis, at in fixed.items()}
    is_static = all(isinstance(node.shape()[axis], int) for axis in picks)
    if picks and is_static and len(fixed) == len(picks):  # a form that more targets take
        return node.emit(Squeeze, _sliced(node, data, spans | single), axis=list(picks))
    data = _sliced(node, data, spans)
    for axis, at in reversed(picks.items()):
        data = node.emit(Take, data, _scalar(node, at), axis=axis, mode="raise")
    return data


@converts("DYNAMIC_UPDATE_SLICE", moves=slice(0, 2))
def update_slice(node: Node) -> SSAValue:
    """A start moves as far as it must for the update to fit."""
    shape, sizes, starts = node.shape(0), node.shape(1), node.entries(2)
    if not len(shape) == len(sizes) == len(starts):
        raise Error("the data, the update and the start must be of one rank")
    partial = [axis for axis, size in enumerate(sizes) if size != shape[axis]]
    if not partial:
        return node[1]
    runs = []
    for axis in range(partial[-1] + 1):
        start = node.emit(Maximum, _scalar(node, starts[axis]), _scalar(node, 0))
        start = node.emit(Minimum, start, _scalar(node, shape[axis] - sizes[axis]))
        runs.append(_run(node, start, sizes[axis]))
    return node.emit(ScatterNd, node[0], node.emit(Stack, *node.emit_all(Meshgrid, *runs)), node[1])
