"""Concatenation, which has no kernel: each part is written straight to where it belongs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.targets.native import nodes
from xrelay.targets.native.nodes import Buffer, Load
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor, dense_strides, inverse, typical


@dataclass
class Concatenation(Producer):
    parts: Sequence[Tensor]
    axis: int
    shape: Shape
    dtype: str
    priority = -1

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        plan.fill(work.value.node, but=[result])
        start: Dim = 0
        for part in self.parts:
            length = part.shape[self.axis]
            piece = work.slice(self.axis, start, length)
            plan.assign_with(piece, result, part)
            start = start + length


def join(plan: Plan, parts: Sequence[Tensor], axis: int) -> Tensor:
    """The parts end to end, in the layout of the largest. Their other dims must be the same."""
    order = max(parts, key=lambda part: typical(part.size)).layout
    moved, position = [part.transpose(order) for part in parts], order.index(axis)
    shape = replace_dims(moved[0].shape, position, sum(part.shape[axis] for part in parts))
    whole = plan.pending(Concatenation(moved, position, shape, parts[0].dtype))
    return whole.transpose(inverse(order))


def join_growing(
    plan: Plan, key: Hashable, parts: Sequence[Tensor], axis: int, length: Dim
) -> Tensor:
    """As `join`, for one of several that all start alike and that have a `length` at most.

    Those with one key are views of one tensor, so each part is copied once.
    """
    if any(plan.derived.get((key, n), part) != part for n, part in enumerate(parts)):
        return join(plan, parts, axis)
    if key not in plan.derived:
        shape = replace_dims(parts[0].shape, axis, length)
        plan.derived[key] = plan.allocate(shape, parts[0].dtype, parts[0].layout)
    whole, start = plan.derived[key], 0
    for number, part in enumerate(parts):
        if (key, number) not in plan.derived:
            plan.derived[key, number] = part
            plan.assign(Assignment.of(part, whole.slice(axis, start, part.shape[axis])))
        start = start + part.shape[axis]
    return whole.slice(axis, 0, start)


def deferred_copy(plan: Plan, tensor: Tensor) -> Tensor:
    """The tensor in row-major order. A kernel that reads it by `pieces` may spare the copy."""
    return plan.pending(Concatenation([tensor], 0, tensor.shape, tensor.dtype))


def deferred_shapes(tensor: Tensor) -> list[Shape]:
    """Those of the deferred copies that the tensor reads."""
    producers = (each.buffer.producer for each in nodes.loads(tensor.node))
    return [p.shape for p in producers if isinstance(p, Concatenation) and len(p.parts) == 1]


class Piece(NamedTuple):
    start: Dim
    tensor: Tensor


def pieces(tensor: Tensor, axis: int) -> list[Piece]:
    """The tensor, cut along an axis so that it reads the parts of a pending concatenation.

    Each piece costs code, so only a concatenation of two parts is cut, and only one.
    """
    found = [Piece(0, tensor)]
    while len(found) == 1:
        whole = found[0].tensor
        cuts = (_cut(whole, each, axis) for each in nodes.loads(whole.node))
        if (cut := next(filter(None, cuts), None)) is None:
            break
        found = cut
    return found


def _cut(tensor: Tensor, read: Load, axis: int) -> list[Piece] | None:
    """None unless the load is the only one of a concatenation, and at most transposes it."""
    joined = read.buffer.producer
    if not isinstance(joined, Concatenation) or len(joined.parts) > 2:
        return None
    if _loads_of(tensor, read.buffer) != [read] or not read.is_strided or read.index.offset != 0:
        return None
    axes = {pair: a for a, pair in enumerate(zip(joined.shape, dense_strides(joined.shape)))}
    sources = {a: axes.get((tensor.shape[a], read.index.strides[a]), -1) for a in read.axes}
    if sorted(sources.values()) != [a for a, dim in enumerate(joined.shape) if dim != 1]:
        return None
    if len(joined.parts) > 1 and sources.get(axis) != joined.axis:
        return None

    def move(offset: Dim, strides: Shape) -> tuple[Dim, list[Dim]]:
        return offset, [strides[sources[a]] if a in sources else 0 for a in range(tensor.rank)]

    found: list[Piece] = []
    start: Dim = 0
    for part in joined.parts:
        length = part.shape[joined.axis] if len(joined.parts) > 1 else tensor.shape[axis]
        piece = tensor.slice(axis, start, length)
        moved = part.remap(piece.shape, move).node
        replaced = piece.substitute(dict.fromkeys(_loads_of(piece, read.buffer), moved))
        found.append(Piece(start, replaced))
        start = start + length
    return found


def _loads_of(tensor: Tensor, buffer: Buffer) -> list[Load]:
    return [each for each in nodes.loads(tensor.node) if each.buffer is buffer]
