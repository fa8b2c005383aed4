"""Rules for ops that only move data."""

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Copy
from xrelay.dialects.ops.layout import LayoutTransform, parse_layout
from xrelay.dialects.ops.movement import (
    BroadcastTo,
    Concatenate,
    Split,
    StridedSlice,
    Tile,
    Transpose,
)
from xrelay.dialects.ops.reshape import Reshape, Reshaping
from xrelay.dialects.ops.windows import inverse
from xrelay.passes.neighbours import producer
from xrelay.passes.rewriting import Replacement, rule


@rule(Copy, Reshaping, BroadcastTo, Tile, Split, StridedSlice)
def drop_identity(op: TensorOp, builder: Builder) -> Replacement:
    """These ops keep the order of the elements, so if they keep the shape they do nothing."""
    data = op.inputs[0]
    if op.runtime_operands or op.result_types != (data.type,):
        return None
    strides = (op.spec.strides or ()) if isinstance(op.spec, StridedSlice) else ()
    return data if all(stride == 1 for stride in strides) else None


@rule(Reshaping)
def merge_reshapes(op: TensorOp, builder: Builder) -> Replacement:
    """reshape(reshape(x)) = reshape(x). The result's shape is stated in full, zeros included."""
    inner = producer(op.inputs[0], Reshaping)
    if not inner or any(each.runtime_operands or each.binds for each in (op, inner)):
        return None
    shape = tensor_type(op.results[0]).shape
    return builder.emit(Reshape(newshape=shape, allowzero=True), inner.inputs[0])


def _as_permutation(op: TensorOp) -> tuple[int, ...] | None:
    if isinstance(op.spec, Transpose):
        return op.spec.permutation(tensor_type(op.results[0]).rank)
    source, target = op.spec_as(LayoutTransform).layouts()
    return tuple(map(list(source).index, target)) if source == target else None


def _permuted(layout: str, axes: tuple[int, ...]) -> str:
    parts = [f"{size or ''}{letter}" for letter, size in parse_layout(layout).items()]
    return "".join(parts[axis] for axis in axes)


@rule(Transpose, LayoutTransform)
def merge_transposes(op: TensorOp, builder: Builder) -> Replacement:
    """Two transposes or layout_transforms in a row are one, and the identity is none."""
    (data,), spec, second = op.inputs, op.spec, _as_permutation(op)
    if second is not None and list(second) == sorted(second):
        return data if data.type == op.results[0].type else None
    inner = data.owner
    if not isinstance(inner, TensorOp) or inner.definition not in (Transpose, LayoutTransform):
        return None
    first = _as_permutation(inner)
    if first is not None and second is not None:
        merged: OpDef = Transpose(axes=tuple(first[axis] for axis in second))
    elif second is not None:
        split = inner.spec_as(LayoutTransform)
        merged = split.replace(dst_layout=_permuted(split.dst_layout, second))
    elif first is not None:
        split = op.spec_as(LayoutTransform)
        merged = split.replace(src_layout=_permuted(split.src_layout, inverse(first)))
    elif (split := inner.spec_as(LayoutTransform)).dst_layout == spec.attributes["src_layout"]:
        merged = spec.replace(src_layout=split.src_layout)
    else:
        return None
    result = builder.emit(merged, inner.inputs[0])
    return result if result.type == op.results[0].type else None


@rule(Reshaping)
def transpose_in_place(op: TensorOp, builder: Builder) -> Replacement:
    """Merging the leading axes, transposing the others and splitting again is one transpose."""
    moved = producer(op.inputs[0], Transpose)
    merged = moved and producer(moved.inputs[0], Reshaping)
    if not moved or not merged or op.runtime_operands or merged.runtime_operands:
        return None
    data, flat = merged.inputs[0], tensor_type(moved.inputs[0]).shape
    shape, inner = tensor_type(data).shape, moved.spec_as(Transpose).permutation(len(flat))
    lead = len(shape) - len(flat) + 1
    if inner[:1] != (0,) or lead < 0 or shape[lead:] != flat[1:]:
        return None
    axes = (*range(lead), *(axis + lead - 1 for axis in inner[1:]))
    if tuple(shape[axis] for axis in axes) != tensor_type(op.results[0]).shape:
        return None
    return builder.emit(Transpose(axes=axes), data)


@rule(Reshaping)
def transpose_at_lower_rank(op: TensorOp, builder: Builder) -> Replacement:
    """Between reshapes, axes of size 1 need not raise a transpose's rank past an image's.

    PyTorch's `MultiheadAttention` has such a transpose, and few accelerators take rank 5.
    """
    moved = op.inputs[0].owner
    if not isinstance(moved, TensorOp) or not isinstance(moved.spec, Transpose):
        return None
    (data,) = moved.inputs
    shape = tensor_type(data).shape
    if len(shape) <= 4 or not spec_of(data, Reshaping) or op.runtime_operands or op.binds:
        return None
    order = moved.spec.permutation(len(shape))
    kept = [axis for axis, dim in enumerate(shape) if dim != 1 or axis == order[0] == 0]
    if len(kept) > 4 or not (data.has_one_use() and moved.results[0].has_one_use()):
        return None
    sizes = tuple(shape[axis] for axis in kept)
    narrow = builder.emit(Reshape(newshape=sizes, allowzero=True), data)
    axes = tuple(kept.index(axis) for axis in order if axis in kept)
    result = Reshape(newshape=tensor_type(op.results[0]).shape, allowzero=True)
    return builder.emit(result, builder.emit(Transpose(axes=axes), narrow))


@rule(Concatenate)
def drop_empty_parts(op: TensorOp, builder: Builder) -> Replacement:
    """A tensor that is joined only with empty ones is the result."""
    axis = op.spec_as(Concatenate).axis
    parts = [part for part in op.inputs if tensor_type(part).shape[axis] != 0]
    return parts[0] if len(parts) == 1 and parts[0].type == op.results[0].type else None


RULES = (
    drop_identity,
    merge_reshapes,
    merge_transposes,
    transpose_in_place,
    transpose_at_lower_rank,
    drop_empty_parts,
)
