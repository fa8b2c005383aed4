"""The constants of a unit become dequantised integers, where that changes no number."""

from dataclasses import replace

import numpy as np
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import (
    Quantization,
    Unit,
    output_axis,
    parameters_of,
    quantization_of,
    selected_operands,
    unit_of,
)
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.decomposition import compute_spec
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Copy
from xrelay.dialects.ops.movement import StridedSlice, Transpose
from xrelay.dialects.ops.normalization import BiasAdd, along
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.dialects.ops.reshape import Reshaping
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.neighbours import producer
from xrelay.passes.quantized_ops import dequantize, rebuilt
from xrelay.passes.rewriting import Replacement, Rule, RuleSet, rule
from xrelay.passes.simplify.constants import fold_constants

_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def folding_rules(offer: Offer) -> RuleSet:
    @rule(*offer.present - {Dequantize})
    def fold_open(op: TensorOp, builder: Builder) -> Replacement:
        is_early = all(constant_array(each) is not None for each in op.args)
        return fold_constants.rewrite(op, builder) if is_early and offer.is_open(op) else None

    @rule(Transpose, Reshaping, StridedSlice)
    def move_integers(op: TensorOp, builder: Builder) -> Replacement:
        """f(dq(weight)) = dq(f(weight)). Moving the channels' numbers shows their new axis."""
        if not (source := producer(op.inputs[0], Dequantize)) or op.runtime_operands:
            return None
        codes, how = constant_array(source.inputs[0]), parameters_of(source)
        if codes is None or how is None or how.block_size > 0 or op.mentioned_symbols:
            return None
        if tensor_type(op.results[0]).dtype != "float32" or not offer.is_open(op):
            return None
        if how.axis is not None:
            numbers = along(np.arange(how.scale.size, dtype=np.int32), how.axis, codes.ndim)
            if not (varying := _only_axis(_moved(op, np.broadcast_to(numbers, codes.shape)))):
                return None
            axis, order = varying
            how = replace(how, scale=how.scale[order], zero_point=how.zero_point[order], axis=axis)
        return dequantize(builder, builder.constant(_moved(op, codes)), how)

    @rule(Copy)
    def drop_copy(op: TensorOp, builder: Builder) -> Replacement:
        """Exporters put one between a shared weight and each of its readers."""
        return op.inputs[0] if offer.is_open(op) else None

    return RuleSet((drop_copy, fold_open, move_integers))


def _moved(op: TensorOp, array: Array) -> Array:
    return compute_spec(op.spec, [array], [array.dtype])[0]


def _only_axis(array: Array) -> tuple[int, Array] | None:
    """The one axis along which the array varies, and its elements along that."""
    for axis in range(array.ndim if array.size else 0):
        line = array[tuple(slice(None) if each == axis else 0 for each in range(array.ndim))]
        if (array == along(line, axis, array.ndim)).all():
            return axis, line
    return None


def integer_rules(offer: Offer) -> Rule:
    @rule(*offer.present - {Quantize, Dequantize})
    def as_integers(op: TensorOp, builder: Builder) -> Replacement:
        for value in selected_operands(op) or op.inputs:
            array = constant_array(value)
            if array is None or array.dtype != np.float32 or not array.size:
                continue
            if not (unit := unit_of(op)) or not offer.is_open(op) or not offer.takes(op):
                return None
            is_bias = value is unit.bias
            for how in _for_bias(unit, op, array) if is_bias else _grids(op, value, array):
                if (codes := _codes(array, how)) is not None:
                    integers = dequantize(builder, builder.constant(codes), how)
                    return rebuilt(builder, op, {value: integers})
        return None

    return as_integers


def _codes(array: Array, how: Quantization) -> Array | None:
    """The integers that stand for the array, but for the rounding of floats."""
    scale = how.scale if how.axis is None else along(how.scale, how.axis, array.ndim)
    with np.errstate(all="ignore"):
        steps = np.rint(array.astype(np.float64) / scale)
        is_exact = abs(steps * scale - array) <= _ROUNDING * abs(array)
    codes, limits = steps + how.zero_point.flat[0], np.iinfo(how.dtype)
    fits = (is_exact & (limits.min <= codes) & (codes <= limits.max)).all()
    return codes.astype(how.dtype) if fits else None


def _symmetric(scale: Array, axis: int | None, dtype: str) -> Quantization:
    return Quantization(
        np.asarray(scale, np.float32), np.zeros(np.shape(scale), dtype), axis, dtype
    )


def _for_bias(unit: Unit, op: TensorOp, bias: Array) -> list[Quantization]:
    """A bias is added to the sums, and so has their scale."""
    data, weight, *_ = (*map(quantization_of, unit.core.operands), None)
    if data is None or weight is None or data.axis is not None or weight.block_size > 0:
        return []
    scale = data.scale * weight.scale
    if weight.axis is None:
        return [_symmetric(scale, None, "int32")]
    is_by_channel = scale.size == bias.size == max(bias.shape, default=1)
    axis = 0 if isinstance(op.spec, BiasAdd) or not bias.ndim else int(np.argmax(bias.shape))
    return [_symmetric(scale, axis, "int32")] if is_by_channel else []


def _grids(op: TensorOp, value: SSAValue, array: Array) -> list[Quantization]:
    """The quantisations that the array may have come from."""
    if not np.isfinite(array).all():
        return []
    grids: list[Quantization] = []
    levels = np.unique(np.append(array, 0)).astype(np.float64)
    if len(levels) <= 256:
        span = levels[-1] - levels[0]
        step = span / np.rint(span / np.diff(levels).min()) if span else 1.0
        low, high = np.rint(levels[[0, -1]] / step)
        zero_point = np.asarray(np.clip(0, -128 - low, 127 - high))
        grids.append(Quantization(np.asarray(step, np.float32), zero_point, None, "int8"))
    if value is not op.inputs[0] and (axis := output_axis(op)) is not None:
        largest = abs(np.moveaxis(array, axis, 0)).reshape(array.shape[axis], -1).max(1)
        grids.append(_symmetric(np.where(largest, largest / 127, 1), axis, "int8"))
    return grids
