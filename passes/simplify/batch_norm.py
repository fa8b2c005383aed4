"""Folds a batch norm with constant statistics into the op before it, or into a multiply and add."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.elementwise import Multiply
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.normalization import BatchNorm, BiasAdd, along
from xrelay.passes.neighbours import sole_producer
from xrelay.passes.rewriting import Replacement, rule
from xrelay.passes.simplify.scales import channel_axes, held_constant


@rule(BatchNorm)
def fold_batch_norm(op: TensorOp, builder: Builder) -> Replacement:
    """batch_norm(x) = x * scale + shift, for finite factors in at least float32."""
    spec, (data, *statistics) = op.spec_as(BatchNorm), op.inputs
    tensor = tensor_type(data)
    arrays = [array for value in statistics if (array := held_constant(value)) is not None]
    if len(arrays) < 4 or tensor.dtype not in ("float32", "float64"):
        return None
    if data.type != op.results[0].type or op.result_types[1:] != op.operand_types[3:5]:
        return None
    axis = spec.axis % tensor.rank
    product, bias = _without_bias(data, axis)
    if not (found := scale_and_shift(spec, arrays, tensor.dtype, bias)):
        return None
    scale, shift = found
    scaled = _scale_weights(product, axis, scale, builder)
    if scaled is None:
        scaled = builder.emit(
            Multiply(), product, builder.constant(along(scale, axis, tensor.rank))
        )
    return builder.emit(BiasAdd(axis=axis), scaled, builder.constant(shift)), *statistics[2:]


def scale_and_shift(
    spec: BatchNorm, statistics: Sequence[Array], dtype: str, bias: Array | float = 0.0
) -> tuple[Array, Array] | None:
    """The vectors with which `batch_norm(x + bias)` is `x * scale + shift`, if they are finite."""
    gamma, beta, mean, variance = (array.astype(np.float64) for array in statistics)
    with np.errstate(all="ignore"):
        scale = (gamma if spec.scale else 1) / np.sqrt(variance + spec.epsilon)
        shift = ((beta if spec.center else 0) + (bias - mean) * scale).astype(dtype)
        scale = scale.astype(dtype)
    return (scale, shift) if np.isfinite(scale).all() and np.isfinite(shift).all() else None


def _without_bias(data: SSAValue, axis: int) -> tuple[SSAValue, Array | float]:
    op = sole_producer(data, BiasAdd)
    if not op or op.spec_as(BiasAdd).axis % tensor_type(data).rank != axis:
        return data, 0.0
    bias = held_constant(op.inputs[1])
    return (data, 0.0) if bias is None else (op.inputs[0], bias)


def _scale_weights(data: SSAValue, axis: int, scale: Array, builder: Builder) -> SSAValue | None:
    """The convolution or product that defines `data`, with its output channels scaled."""
    if not (op := sole_producer(data, Convolution, MatrixProduct)):
        return None
    weight = held_constant(op.inputs[1])
    if weight is None or weight.dtype != scale.dtype or not scale.all():
        return None
    if (axes := channel_axes(op)) is None or axes[0] != axis:
        return None
    with np.errstate(all="ignore"):
        scaled = weight * along(scale, axes[1], weight.ndim)
    if not np.isfinite(scaled).all():
        return None
    return builder.emit(op.spec, op.inputs[0], builder.constant(WeightsAttr(scaled)))


RULES = (fold_batch_norm,)
