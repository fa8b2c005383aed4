"""An op that only moves data or picks by order does the same on the integers."""

import numpy as np
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import Quantization, comes_from_integers, may_select
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import all_definitions, get_definition
from xrelay.dialects.ops.elementwise import Clip, Maximum, Minimum, Relu
from xrelay.dialects.ops.normalization import along
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.quantization import Quantize
from xrelay.passes.fake_quantization.codes import (
    codes_of,
    dequantized,
    per_tensor_codes,
    plain_parameters,
)
from xrelay.passes.legalize.units.pairs import clip_limits, ordered_operands, stays_on_grid
from xrelay.passes.neighbours import producer, sole_producer
from xrelay.passes.quantized_ops import rebuilt
from xrelay.passes.rewriting import Replacement, rule


def _on_integers(
    builder: Builder,
    op: TensorOp,
    integers: dict[SSAValue, SSAValue],
    how: Quantization,
    spec: OpDef,
) -> list[SSAValue] | None:
    """The op on these integers, with the numbers that it brings quantised by `spec` too."""
    first = integers[op.inputs[0]]

    def rounded(numbers: Array) -> Array:
        return spec.compute(numbers.astype(np.float32), how.scale, how.zero_point)

    if isinstance(op.spec, Clip | Relu):
        low, high = rounded(np.array(clip_limits(op))).tolist()
        return [builder.emit(Clip(a_min=low, a_max=high), first)]
    if isinstance(op.spec, Pad):
        filler = constant_array(op.inputs[1]) if len(op.inputs) > 1 else np.zeros(())
        if filler is None:
            return None
        value = builder.constant(rounded(filler), how.dtype)
        attributes = op.spec.explicit_attributes | op.runtime_operands
        return list(builder.apply(Pad, first, value, **attributes))
    return rebuilt(builder, op, integers)


@rule(Relu, *filter(may_select, all_definitions().values()))
def dequantize_later(op: TensorOp, builder: Builder) -> Replacement:
    operands = ordered_operands(op)
    if not (codes := per_tensor_codes(*operands)):
        return None
    how = codes[0].how
    if any(each.how != how for each in codes) or not stays_on_grid(op, how):
        return None
    integers = {x: each.value for x, each in zip(operands, codes)}
    results = _on_integers(builder, op, integers, how, Quantize(out_dtype=how.dtype))
    return results and [dequantized(builder, each, how) for each in results]


@rule(Quantize)
def quantize_earlier(op: TensorOp, builder: Builder) -> Replacement:
    real, how = op.inputs[0], plain_parameters(op)
    if not (source := sole_producer(real)) or how is None or how.axis is not None:
        return None
    if not (operands := ordered_operands(source)) or len(source.results) > 1:
        return None
    if how.dtype == "int32" or not comes_from_integers(real):
        return None
    integers = {each: builder.emit(op.spec, each, *op.inputs[1:]) for each in operands}
    return _on_integers(builder, source, integers, how, op.spec)


@rule(Quantize)
def compare_integers(op: TensorOp, builder: Builder) -> Replacement:
    """q(maximum(a, b)) = maximum(q(a), q(b)), since rounding keeps the order."""
    real, how = op.inputs[0], plain_parameters(op)
    source = sole_producer(real, Maximum, Minimum)
    if not source or how is None or how.axis is not None or not comes_from_integers(real):
        return None

    def integers(value: SSAValue) -> SSAValue:
        if (array := constant_array(value)) is None:
            return builder.emit(op.spec, value, *op.inputs[1:])
        return builder.constant(op.spec.compute(array, how.scale, how.zero_point), how.dtype)

    return builder.emit(source.spec, *map(integers, source.inputs))


@rule(Quantize)
def clip_each_channel(op: TensorOp, builder: Builder) -> Replacement:
    """With a scale for each channel, the integers have limits for each channel."""
    source, how = producer(op.inputs[0], Clip, Relu), plain_parameters(op)
    if not source or how is None or how.axis is None:
        return None
    if how.dtype == "int32" or not (codes := codes_of(source.inputs[0])) or codes.how != how:
        return None
    value, rank = codes.value, tensor_type(codes.value).rank
    for kind, limit in zip((Maximum, Minimum), clip_limits(source)):
        limits = np.full(how.scale.shape, limit, np.float32)
        steps = op.spec.replace(axis=0).compute(limits, how.scale, how.zero_point)
        value = builder.emit(
            kind(), value, builder.constant(along(steps, how.axis, rank), how.dtype)
        )
    return value


@rule(*map(get_definition, ("argmax", "argmin", "argsort", "topk")))
def rank_integers(op: TensorOp, builder: Builder) -> Replacement:
    """The integers have the order of the floats."""
    if not (codes := per_tensor_codes(op.inputs[0])) or op.binds:
        return None
    ((data, how),) = codes
    results = rebuilt(builder, op, {op.inputs[0]: data})
    return [
        new if new.type == old.type else dequantized(builder, new, how)
        for new, old in zip(results, op.results)
    ]


RULES = dequantize_later, quantize_earlier, compare_integers, clip_each_channel, rank_integers
