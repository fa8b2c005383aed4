"""Relay's `qnn` ops become units, so that a quantised target sees them as it sees any model.

    requantize(qnn.conv2d(x, w) + b) = quantize(conv2d(dq(x), dq(w)) + dq(b))
    qnn.add(x, y) = quantize(dq(x) + dq(y))

A unit leaves the rounding to the target, so a result may be a step from Relay's.
"""

from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from xrelay.analysis.quantized import (
    Quantization,
    counts_padding,
    output_axis,
    parameters_of,
    quantization_of,
    sole_reader,
)
from xrelay.dialects.builder.driver import drive
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import extremes, numpy_dtype
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.convolution import Convolving
from xrelay.dialects.ops.elementwise import Add, Cast, Clip, Relu
from xrelay.dialects.ops.matmul import BatchMatmul, Dense
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.dialects.ops.qnn_arithmetic import AVERAGES, OnIntegers, Requantize
from xrelay.dialects.ops.qnn_products import CONVOLUTIONS, QnnBatchMatmul, QnnDense
from xrelay.dialects.ops.quantization import BYTES, Dequantize
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.respelling import matched_ops
from xrelay.passes.legalize.units.operator_form import biased, checked_quantization
from xrelay.passes.neighbours import sole_producer
from xrelay.passes.quantized_ops import dequantize, quantize
from xrelay.passes.rewriting import Replacement, RuleSet, rule
from xrelay.passes.simplify.dead_code import remove_dead_code

_PRODUCTS: dict[type[OpDef], type[OpDef]] = {
    QnnDense: Dense,
    QnnBatchMatmul: BatchMatmul,
    **{exact: plain for plain, exact in CONVOLUTIONS.items()},
}
_ENDS = Requantize, OnIntegers
_RELAY_OPS = *_ENDS, *_PRODUCTS
Real = tuple[SSAValue, Quantization]
"""A float, and the quantisation that is to end its unit."""


def qnn_to_units(module: ModuleOp, offer: Offer) -> bool:
    """For a quantised target. What one of its patterns matches stays as it is."""
    if not offer.target.quantized or not any(issubclass(x, _RELAY_OPS) for x in offer.present):
        return False
    matched = matched_ops(module, offer.target)

    @rule(*_ENDS, Cast)
    def as_unit(op: TensorOp, builder: Builder) -> Replacement:
        if op in matched or tensor_type(op.results[0]).dtype not in BYTES:
            return None
        if (found := _real(builder, op)) is None or not offer.is_open(op):
            return None
        real, how = found
        reader = sole_reader(op.results[0])
        clip = reader and spec_of(reader, Clip)
        if reader and clip and reader not in matched and offer.is_open(reader):
            real = _activated(builder, real, how, clip)
            absorbed.add(reader)
        return quantize(builder, real, how)

    @rule(Dequantize)
    def as_float_product(op: TensorOp, builder: Builder) -> Replacement:
        how = parameters_of(op)
        if op in matched or how is None or tensor_type(op.results[0]).dtype != "float32":
            return None
        real = _product(builder, op.inputs[0], how) if how.dtype == "int32" else None
        return real if real and offer.is_open(op) else None

    @rule(Clip)
    def drop_absorbed(op: TensorOp, builder: Builder) -> Replacement:
        return op.inputs[0] if op in absorbed else None

    absorbed: set[Operation] = set()
    if not drive([RuleSet((as_unit, as_float_product))], module):
        return False
    drive([drop_absorbed], module)
    remove_dead_code(module)
    return True


def _activated(builder: Builder, real: SSAValue, how: Quantization, clip: Clip) -> SSAValue:
    """The clip of the integers, on the floats before them."""
    limits, widest = clip.limits(how.dtype), extremes(numpy_dtype(how.dtype))
    if tuple(limits) == tuple(widest):
        return real
    if limits == [how.zero_point, widest[1]]:
        return builder.emit(Relu(), real)
    low, high = ((np.array(limits, np.float32) - how.zero_point) * how.scale).tolist()
    return builder.emit(Clip(a_min=low, a_max=high), real)


def _stated(data: SSAValue, scale: SSAValue, zero: SSAValue, axis: int = 0) -> Quantization | None:
    scales, zeros, tensor = constant_array(scale), constant_array(zero), tensor_type(data)
    if scales is None or zeros is None:
        return None
    return checked_quantization(scales, zeros, axis % max(tensor.rank, 1), tensor.dtype)


def _before(op: TensorOp) -> Quantization | None:
    """The quantisation of a requantise's operand."""
    data, scale, zero_point, *_ = op.inputs
    return _stated(data, scale, zero_point, op.spec_as(Requantize).axis)


def _after(op: TensorOp) -> Quantization | None:
    return _stated(op.results[0], op.inputs[-2], op.inputs[-1])


def _real(builder: Builder, op: TensorOp) -> Real | None:
    spec = op.spec
    if isinstance(spec, Cast):  # around a mean that keeps the quantisation
        data = _averaged(op.inputs[0])
        how = quantization_of(data[1].inputs[0]) if data and spec_of(data[1], Cast) else None
        real = how and how.dtype == spec.dtype and _mean(builder, op.inputs[0], how)
        return (real, how) if real and how else None
    if (result := _after(op)) is None:
        return None
    if isinstance(spec, OnIntegers):
        tensors = spec.tensors(op.inputs)
        hows = [how for each in tensors if (how := _stated(*each))]
        if len(hows) < len(tensors) or (counts_padding(op) and result.zero_point != 0):
            return None
        reals = (dequantize(builder, each[0], how) for each, how in zip(tensors, hows))
        return builder.emit(spec.on_floats, *reals), result
    data = op.inputs[0]
    if (how := _before(op)) is None:
        return None
    if how.dtype in BYTES:
        return dequantize(builder, data, how), result
    real = _mean(builder, data, how) or _product(builder, data, how)
    return real and (real, result)


def _averaged(value: SSAValue) -> tuple[TensorOp, TensorOp] | None:
    """The integer mean that gives the value, and the op that widens bytes for it."""
    mean = sole_producer(value, *AVERAGES)
    start = mean and sole_producer(mean.inputs[0], Cast, Requantize)
    if not mean or not start or mean.runtime_operands or tensor_type(value).dtype != "int32":
        return None
    return (mean, start) if tensor_type(start.inputs[0]).dtype in BYTES else None


def _mean(builder: Builder, value: SSAValue, how: Quantization) -> SSAValue | None:
    """The float that an integer mean stands for, if that has this quantisation."""
    if (found := _averaged(value)) is None or how.axis is not None:
        return None
    mean, start = found
    if counts_padding(mean) and how.zero_point != 0:
        return None
    data = start.inputs[0]
    of_data: Quantization | None = replace(how, dtype=tensor_type(data).dtype)
    if isinstance(start.spec, Requantize):
        of_data = _before(start) if _after(start) == how else None
    return of_data and builder.emit(mean.spec, dequantize(builder, data, of_data))


def _product(builder: Builder, value: SSAValue, how: Quantization) -> SSAValue | None:
    """The float that a product and its bias stand for.

    Only the scale of the sums decides the result. The weight's is made to fit it, if it does not.
    """
    addition = sole_producer(value, BiasAdd, Add)
    product = sole_producer(addition.inputs[0] if addition else value, *_PRODUCTS)
    if product is None or how.zero_point.any() or product.results[0].type != value.type:
        return None
    spec, (data, weight, *parameters) = product.spec, product.inputs
    rank, arrays = tensor_type(value).rank, list(map(constant_array, parameters))
    channels = spec.permutations()[2][1] if isinstance(spec, Convolving) else rank - 1
    axis, known = output_axis(product) or 0, [each for each in arrays if each is not None]
    if len(known) < len(arrays) or how.axis not in (None, channels):
        return None
    data_zero, weight_zero, *scales = known
    data_scale = scales[0].ravel()[:1] if scales else np.ones(1, np.float32)
    weight_scale = how.scale / data_scale
    is_stated = len(scales) > 1 and scales[1].size == how.scale.size
    if is_stated and np.allclose(scales[1].ravel(), weight_scale, rtol=1e-6, atol=0):
        weight_scale = scales[1]
    if weight_scale.size > 1 and weight_scale.size != tensor_type(weight).shape[axis]:
        return None
    of_data = checked_quantization(data_scale, data_zero, 0, tensor_type(data).dtype)
    of_weight = checked_quantization(weight_scale, weight_zero, axis, tensor_type(weight).dtype)
    if of_data is None or of_data.axis is not None or of_weight is None:
        return None
    operands = dequantize(builder, data, of_data), dequantize(builder, weight, of_weight)
    core = _PRODUCTS[product.definition](**spec.attributes | {"out_dtype": ""})
    return biased(builder, builder.emit(core, *operands), addition, of_data, of_weight, channels)
