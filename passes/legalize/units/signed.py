"""uint8 becomes int8: the integers and their zero point are both 128 less.

Each op is rewritten between conversions, and those that meet cancel. What is left converts the
model's own inputs and outputs, or the operands of ops that need uint8.
"""

import numpy as np
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import may_select, parameters_of, quantization_of, selected_operands
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.elementwise import BitwiseXor, Cast, Clip, Relu
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.quantized_ops import rebuilt
from xrelay.passes.rewriting import Replacement, Rule, rule

_SHIFT = 128


def rules(offer: Offer) -> Rule:
    converted: dict[SSAValue, SSAValue] = {}
    """The int8 behind each conversion to uint8."""
    conversions: dict[SSAValue, TensorOp] = {}
    """The last conversion of each other uint8, for its next reader to share."""

    def signed(builder: Builder, value: SSAValue) -> SSAValue:
        if (array := constant_array(value)) is not None:
            return builder.constant((array ^ _SHIFT).view(np.int8))
        if value in converted:
            return converted[value]
        earlier, reader = conversions.get(value), builder.before
        if not (
            earlier
            and reader
            and earlier.parent is reader.parent
            and earlier.is_before_in_block(reader)
        ):
            cast = TensorOp.of(Cast(dtype="int8"), [_flipped(builder, value)])
            earlier = conversions[value] = builder.add(cast)
        return earlier.results[0]

    def unsigned(builder: Builder, value: SSAValue) -> SSAValue:
        result = _flipped(builder, builder.emit(Cast(dtype="uint8"), value))
        converted[result] = value
        return result

    @rule(Quantize, Dequantize, Relu, *filter(may_select, offer.present))
    def on_int8(op: TensorOp, builder: Builder) -> Replacement:
        spec = op.spec
        if not op.inputs or not _is_uint8(
            op.results[0] if isinstance(spec, Quantize) else op.inputs[0]
        ):
            return None
        if not offer.is_open(op):
            return None
        if isinstance(spec, Quantize | Dequantize):
            if (zero_point := _shifted_zero_point(op, builder)) is None:
                return None
            data, scale, _ = op.inputs
            if isinstance(spec, Dequantize):
                return builder.emit(spec, signed(builder, data), scale, zero_point)
            result = builder.emit(spec.replace(out_dtype="int8"), data, scale, zero_point)
            return unsigned(builder, result)
        if not (selected := selected_operands(op)) and not isinstance(spec, Relu):
            return None
        if op.inputs[0] not in converted and quantization_of(op.results[0]) is None:
            return None
        if isinstance(spec, Relu):
            return op.inputs[0]
        if isinstance(spec, Clip):
            low, high = (limit - _SHIFT for limit in spec.limits("uint8"))
            results = builder.emit_all(Clip(a_min=low, a_max=high), signed(builder, selected[0]))
        elif isinstance(spec, Pad):
            filler = op.inputs[1] if len(op.inputs) > 1 else builder.constant(0, "uint8")
            if not _is_uint8(filler):
                filler = builder.emit(Cast(dtype="uint8"), filler)
            operands = signed(builder, selected[0]), signed(builder, filler)
            results = builder.apply(
                Pad, *operands, **spec.explicit_attributes | op.runtime_operands
            )
        else:
            results = rebuilt(builder, op, {each: signed(builder, each) for each in selected})
        return [unsigned(builder, each) for each in results]

    return on_int8


def _is_uint8(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and value.type.dtype == "uint8"


def _flipped(builder: Builder, value: SSAValue) -> SSAValue:
    return builder.emit(BitwiseXor(), value, builder.constant(_SHIFT, "uint8"))


def _shifted_zero_point(op: TensorOp, builder: Builder) -> SSAValue | None:
    given = constant_array(op.inputs[2])
    if given is None or parameters_of(op) is None or (given.astype(np.uint8) != given).any():
        return None
    return builder.constant(given.astype(np.int16) - _SHIFT, "int8")
