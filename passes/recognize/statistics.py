"""Reductions within a spelling, which must all run along the same axes of its data."""

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.shape_rules import pad_rank
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.pooling import GlobalPool
from xrelay.dialects.ops.reduce import Reduction
from xrelay.passes.recognize.spelling import perhaps_reshaped, shape_of
from xrelay.patterns import Match, Pattern

Axes = tuple[int, ...]


def spread(statistic: Pattern) -> Pattern:
    """The result of a reduction, where it is broadcast back over the data."""
    return perhaps_reshaped(statistic).named("statistic")


def long_axes(shape: Shape, axes: Axes | range) -> Axes:
    """An axis of size 1 is the same whether it is reduced or not."""
    return tuple(axis for axis in axes if shape[axis] != 1)


def reduced_axes(op: TensorOp) -> Axes | None:
    """The long axes that an op reduces, or None if it is no reduction along fixed axes."""
    if op.runtime_operands:
        return None
    spec, shape = op.spec, shape_of(op.inputs[0])
    spec = spec.reduction if isinstance(spec, GlobalPool) else spec
    if not isinstance(spec, Reduction) or not dims.is_static(spec.axis or ()):
        return None
    return long_axes(shape, spec.axes(len(shape)))


def common_axes(found: Match, data: SSAValue) -> Axes | None:
    """The axes of the data that each reduction runs along, and that each statistic spreads over."""
    shape = shape_of(data)
    reductions = [
        op
        for op in found.ops
        if isinstance(op, TensorOp) and isinstance(op.spec, Reduction | GlobalPool)
    ]
    choices = {reduced_axes(op) if shape_of(op.inputs[0]) == shape else None for op in reductions}
    if len(choices) != 1 or not (axes := choices.pop()):
        return None
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    fits = all(pad_rank(shape_of(each), len(shape)) == kept for each in found.all("statistic"))
    return axes if fits else None
