"""Folds constant scales into the weights of the convolution or product before or after them.

A scale has the rank of the tensor that it multiplies, and varies along one axis at most.
"""

from collections.abc import Callable

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import static_int
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import ConstantOp, constant_array
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.weights import WeightsAttr, compact
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.elementwise import (
    Add,
    Clip,
    Divide,
    LeakyRelu,
    Maximum,
    Minimum,
    Multiply,
    Relu,
)
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.normalization import BiasAdd, along
from xrelay.dialects.ops.windows import inverse
from xrelay.passes.neighbours import sole_producer
from xrelay.passes.rewriting import Replacement, rule
from xrelay.passes.simplify.folding import GROWTH_ELEMENTS

_SCALABLE = (Convolution, MatrixProduct, Add, BiasAdd, Relu, LeakyRelu)
_LIMITS = (Clip, Maximum, Minimum)
_FARTHEST = 4
"""The most ops that a scale is moved across."""
_WIDEST_SPREAD = 16
"""A scale that varies more evens out the channels of its result, which quantising needs."""


def held_constant(value: SSAValue) -> Array | None:
    """The data of a constant, unless it is a large broadcast, which has no memory yet."""
    array = constant_array(value)
    is_held = array is not None and array.size <= max(compact(array).size, GROWTH_ELEMENTS)
    return array if is_held else None


def _sole_reader(value: SSAValue) -> TensorOp | None:
    op = value.get_user_of_unique_use()
    return op if isinstance(op, TensorOp) else None


def channel_axes(op: TensorOp) -> tuple[int, int] | None:
    """The axis of the output channels in the result, and in the weight."""
    spec, rank = op.spec, tensor_type(op.inputs[1]).rank
    if isinstance(spec, Convolution):
        _, of_weight, of_result = spec.permutations()
        return of_result[1], of_weight[0]
    if isinstance(spec, MatrixProduct) and rank > 1:
        return tensor_type(op.results[0]).rank - 1, rank - 1 - spec.transposes[1]
    return None


def _beside_constant(op: TensorOp) -> tuple[SSAValue, Array] | None:
    """The operand that has the result's type, and the other one, which is a constant."""
    data, other = op.inputs
    if isinstance(data.owner, ConstantOp) and op.definition.commutative:
        data, other = other, data
    if not isinstance(other.owner, ConstantOp) or data.type != op.results[0].type:
        return None
    return None if (array := held_constant(other)) is None else (data, array)


def _leads_to_weights(data: SSAValue) -> bool:
    return sole_producer(data, *_SCALABLE) is not None


def _ends_no_spelling(data: SSAValue) -> bool:
    """The last factor of a spelled-out activation or norm stays, so that it is recognised."""
    op = data.owner
    return not isinstance(op, TensorOp) or op.definition not in (Multiply, Divide, *_LIMITS)


def _as_scale(op: TensorOp, is_wanted: Callable[[SSAValue], bool]) -> tuple[SSAValue, Array] | None:
    """The data of a multiply or divide, and its scale, which is finite and nowhere 0."""
    computed = [each for each in op.inputs if not isinstance(each.owner, ConstantOp)]
    if len(computed) != 1 or not is_wanted(*computed) or not (found := _beside_constant(op)):
        return None
    data, scale = found
    if scale.dtype not in (np.float32, np.float64):
        return None
    if not scale.size or scale.size != max(scale.shape, default=1):
        return None
    with np.errstate(all="ignore"):
        scale = 1 / scale if op.definition is Divide else scale
    scale = np.reshape(scale, (1,) * (tensor_type(data).rank - scale.ndim) + scale.shape)
    return (data, scale) if np.isfinite(scale).all() and scale.all() else None


def _product(value: SSAValue, scale: Array, builder: Builder) -> SSAValue | None:
    """A constant times a scale, unless an element leaves the range of its dtype."""
    array = held_constant(value)
    if array is None or array.dtype != scale.dtype:
        return None
    try:
        with np.errstate(all="raise"):
            return builder.constant(WeightsAttr(np.asarray(array * scale)))
    except FloatingPointError:
        return None


def _with_weights_scaled(
    op: TensorOp, data: SSAValue, scale: Array, builder: Builder
) -> SSAValue | None:
    """Shared weights are left alone, as they would be held twice."""
    weight = _product(op.inputs[1], scale, builder) if op.inputs[1].has_one_use() else None
    return weight and builder.emit(op.spec, data, weight)


def _lies_along(scale: Array, axis: int) -> bool:
    return scale.size == 1 or scale.size == scale.shape[axis]


def _trimmed(scale: Array) -> Array:
    """Without the leading 1s of its shape, so that a term that it scales gains no rank."""
    return scale.reshape(scale.shape[np.argmax(scale.shape) :] if scale.size > 1 else ())


def _scaled(value: SSAValue, scale: Array, builder: Builder, reach: int) -> SSAValue | None:
    """`value * scale`, by new weights and biases alone."""
    op = sole_producer(value)
    if op is None or reach < 0 or not isinstance(spec := op.spec, _SCALABLE):
        return None
    data = op.inputs[0]
    if isinstance(spec, Convolution | MatrixProduct):
        axes, rank = channel_axes(op), tensor_type(op.inputs[1]).rank
        if axes is None or len(op.inputs) > 2 or not _lies_along(scale, axes[0]):
            return None
        return _with_weights_scaled(op, data, along(scale.ravel(), axes[1], rank), builder)
    if isinstance(spec, Relu | LeakyRelu) and (scale > 0).all():
        inner = _scaled(data, scale, builder, reach - 1)
        return inner and builder.emit(spec, inner)
    if not isinstance(spec, Add | BiasAdd):
        return None
    if isinstance(spec, BiasAdd) and not _lies_along(scale, spec.axis):
        return None
    terms = []
    for term in op.inputs:
        if isinstance(term.owner, ConstantOp):
            factor = scale.ravel() if isinstance(spec, BiasAdd) else _trimmed(scale)
            terms.append(_product(term, factor, builder))
        else:
            terms.append(
                _scaled(term, scale, builder, reach - 1) if term.type == value.type else None
            )
        if terms[-1] is None:
            return None
    return builder.emit(spec, *terms)


@rule(Multiply, Divide)
def fold_scale_backward(op: TensorOp, builder: Builder) -> Replacement:
    """conv(x, w) * s = conv(x, w * s), also across biases, sums and, for s > 0, relu."""
    reader = _sole_reader(op.results[0])
    if reader and reader.definition is BiasAdd and spec_of(op.inputs[0], Relu):
        return None  # a batch norm after an activation: its bias would stay, so little is won
    if (found := _as_scale(op, _leads_to_weights)) is None:
        return None
    data, scale = found
    shift = _beside_constant(reader) if reader and reader.definition in (Add, BiasAdd) else None
    after = _sole_reader(reader.results[0]) if reader and shift else None
    if scale.size == 1 and after and after.definition in _LIMITS:
        return None  # a hard sigmoid, which is still to be recognised
    # A negative scale would turn a result of 0.0 into -0.0, unless an addition follows.
    if not (scale > 0).all() and not (shift and not np.signbit(shift[1][shift[1] == 0]).any()):
        return None
    return _scaled(data, scale, builder, _FARTHEST)


def _is_read_alike(data: SSAValue, op: TensorOp) -> bool:
    """Whether every reader is a layer like this op, so that each can take a scale of the data."""
    return all(
        isinstance(other := use.operation, type(op))
        and (use.index, other.image_layouts) == (0, op.image_layouts)
        and isinstance(other.inputs[1].owner, ConstantOp)
        and other.inputs[1].has_one_use()
        for use in data.uses
    )


def _unscaled(op: object, builder: Builder, reach: int) -> tuple[SSAValue, Array] | None:
    """A value and a scale whose product is the op's result, with one multiply less."""
    if not isinstance(op, TensorOp) or reach < 0:
        return None
    if op.definition in (Multiply, Divide):
        if not (found := _as_scale(op, _ends_no_spelling)):
            return None
        sizes = np.abs(found[1])
        return found if sizes.max() / _WIDEST_SPREAD <= sizes.min() else None
    if op.definition in (Relu, LeakyRelu):
        found = _unscaled(sole_producer(op.inputs[0]), builder, reach - 1)
        commutes = found and (found[1] > 0).all()
        return (builder.emit(op.spec, found[0]), found[1]) if found and commutes else None
    terms = _beside_constant(op) if op.definition is Add else None
    if not terms or not (found := _unscaled(sole_producer(terms[0]), builder, reach - 1)):
        return None
    with np.errstate(all="ignore"):
        inverted = 1 / _trimmed(found[1])
    shift = _product(op.inputs[op.inputs[0] is terms[0]], inverted, builder)
    if not shift or not np.isfinite(inverted).all():
        return None
    return builder.emit(Add(), found[0], shift), found[1]


@rule(Convolution, MatrixProduct)
def fold_scale_forward(op: TensorOp, builder: Builder) -> Replacement:
    """conv(x * s, w) = conv(x, w * s), also across constant terms and, for s > 0, relu."""
    data, weight = op.inputs[:2]
    if not isinstance(weight.owner, ConstantOp) or len(op.inputs) > 2:
        return None
    if not _is_read_alike(data, op) or not (found := _unscaled(data.owner, builder, _FARTHEST)):
        return None
    (data, scale), spec, shape = found, op.spec, tensor_type(weight).shape
    if scale.size == 1:
        return _with_weights_scaled(op, data, scale.reshape(()), builder)
    if isinstance(spec, Convolution):
        of_data, of_weight, _ = spec.permutations()
        if not _lies_along(scale, of_data[1]):
            return None
        rows = scale.reshape(spec.groups, -1, *(1,) * spec.spatial_rank)
        rows = rows.repeat(static_int(shape[of_weight[0]], "a weight") // spec.groups, 0)
        return _with_weights_scaled(op, data, rows.transpose(inverse(of_weight)), builder)
    first, second = op.spec_as(MatrixProduct).transposes
    if len(shape) < 2 or not _lies_along(scale, -1 - (first and scale.ndim > 1)):
        return None
    return _with_weights_scaled(op, data, along(scale.ravel(), second - 2, len(shape)), builder)


RULES = (fold_scale_backward, fold_scale_forward)
