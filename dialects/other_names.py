"""Relay's names for some uses of an op. Targets and patterns may give them for the op's own."""

from typing import Any

from xdsl.ir import Operation

from xrelay.dialects.calling import RESIZE_NAMES
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.layouts import layout_like
from xrelay.dialects.ops.resize import Resize


def own_name(name: str) -> str:
    """`image.resize` for `image.resize2d`."""
    return Resize.name if name in RESIZE_NAMES.values() else name


def other_name(op: Operation) -> str | None:
    """A resize has Relay's name if it leaves the batch and the channels alone."""
    if not isinstance(op, TensorOp) or op.definition is not Resize:
        return None
    changed, rank = _changed_axes(op), tensor_type(op.inputs[0]).rank
    return None if 0 in changed or changed >= {1, rank - 1} else RESIZE_NAMES.get(rank)


def other_attributes(op: TensorOp) -> dict[str, Any]:
    """The attributes that an op has only under its other name: the `layout` of a resize."""
    if other_name(op) is None:
        return {}
    rank = tensor_type(op.inputs[0]).rank
    listed = op.spec_as(Resize).resized_axes(rank)
    spatial = listed if len(listed) == rank - 2 else _changed_axes(op)
    return {"layout": layout_like("NHWC" if 1 in spatial else "NCHW", rank)}


def _changed_axes(op: TensorOp) -> set[int]:
    spec, old, new = op.spec_with_stand_ins, tensor_type(op.inputs[0]), tensor_type(op.results[0])
    assert isinstance(spec, Resize)
    return set(spec.changes(old.shape, new.shape))
