"""Cheaper ways from integer sums back to bytes."""

from collections.abc import Container, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from xrelay.analysis.quantized import sole_reader
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.elementwise import Add, Cast, Clip, Multiply, Relu, RightShift, Subtract
from xrelay.dialects.ops.movement import BroadcastTo
from xrelay.dialects.ops.normalization import BiasAdd, along
from xrelay.dialects.ops.qnn_arithmetic import Requantize
from xrelay.dialects.ops.reshape import Reshaping
from xrelay.passes.rewriting import Replacement, rule

_DEEPEST_SUM = 8


def _own_parameters(op: TensorOp) -> tuple[float, float] | None:
    """The scale and zero point of a plain `qnn.quantize` from float32 to bytes."""
    spec, (scale, zero) = op.spec_as(qnn.Quantize), map(constant_array, op.inputs[1:])
    if scale is None or zero is None or (scale.size, zero.size) != (1, 1) or spec.precision:
        return None
    is_plain = "int8" in spec.out_dtype and scale.dtype == np.float32 and 1e-9 < scale.item() < 1e9
    is_float32 = tensor_type(op.inputs[0]).dtype == "float32"
    return (scale.item(), zero.item()) if is_plain and is_float32 else None


def divide_early(
    products: Container[Operation], requantized: set[SSAValue], op: TensorOp, builder: Builder
) -> Replacement:
    """quantize(clip(sums * f + b), s) = quantize(clip(sums * (f / s) + b / s), 1)

    Only for the `products` that this pass has scaled, since they are rounded in their own way, and
    for sums of what was `requantized` so.
    """
    if (parameters := _own_parameters(op)) is None or parameters[0] == 1:
        return None
    (scale, zero), data, met = parameters, op.inputs[0], []

    def divided(value: SSAValue, depth: int = 0) -> SSAValue | None:
        if (known := constant_array(value)) is not None:
            return builder.constant(known / np.float32(scale))
        owner = value.owner
        if not isinstance(owner, TensorOp) or owner.binds or depth > _DEEPEST_SUM:
            return None
        if owner in products and sole_reader(value):
            met.append(value)
            linear: Sequence[int] = (1,)
        elif isinstance(owner.spec, qnn.Dequantize):
            met.extend(filter(requantized.__contains__, owner.inputs))
            linear = (1,)
        elif isinstance(owner.spec, Add | BiasAdd | BroadcastTo | Reshaping) and sole_reader(value):
            linear = (0, 1) if isinstance(owner.spec, Add | BiasAdd) else (0,)
        else:
            return None
        inputs = [
            divided(x, depth + 1) if index in linear else x for index, x in enumerate(owner.inputs)
        ]
        ready = [each for each in inputs if each is not None]
        return builder.emit(owner.spec, *ready) if ready == inputs else None

    low, high = -np.inf, np.inf
    last = data.owner
    if isinstance(last, TensorOp) and isinstance(last.spec, Relu | Clip) and sole_reader(data):
        low, high = last.spec.limits("float32") if isinstance(last.spec, Clip) else (0, high)
        data = last.inputs[0]
    if (quotient := divided(data)) is None or not met:
        return None
    limits = np.iinfo(tensor_type(op.results[0]).dtype)
    low, high = low / scale, high / scale
    if not (low + zero < limits.min + 0.5 and high + zero > limits.max - 0.5):  # else it saturates
        quotient = builder.emit(Clip(a_min=low, a_max=high), quotient)
    result = builder.emit(op.spec, quotient, builder.constant(np.float32(1)), op.inputs[2])
    requantized.add(result)
    return result


@rule(Requantize)
def requantize_in_32_bits(op: TensorOp, builder: Builder) -> Replacement:
    """Where sums are scaled far down, only the high half of the 64-bit product counts."""
    spec, data = op.spec_as(Requantize), op.inputs[0]
    known = [array for each in op.inputs[1:] if (array := constant_array(each)) is not None]
    is_plain = spec.rounding != "TONEAREST" and "float" not in spec.compute_dtype
    is_to_bytes = tensor_type(data).dtype == "int32" and "int8" in spec.out_dtype
    if not is_plain or not is_to_bytes or len(known) < 4:
        return None
    scale, zero, new_scale, new_zero = (each.ravel() for each in known)
    with np.errstate(all="ignore"):
        ratio = scale.astype(np.float64) / new_scale
    if not ((ratio > 0) & (ratio < 0.24)).all():
        return None
    bits = np.minimum(31 - np.frexp(ratio)[1], 62)
    multiplier = np.floor(np.ldexp(ratio, bits) + 0.5).astype(np.int64)
    carry = multiplier >> 31
    shift = bits - 32 - carry

    def channels(numbers: Array) -> SSAValue:
        spread = (
            along(numbers, spec.axis, tensor_type(data).rank) if numbers.size != 1 else numbers[0]
        )
        return builder.constant(spread.astype(np.int32))

    factors = builder.emit(Subtract(), data, channels(zero)), channels(multiplier >> carry)
    product = builder.emit(Multiply(), *(builder.emit(Cast(dtype="int64"), x) for x in factors))
    high = builder.emit(RightShift(), product, builder.constant(np.int64(32)))
    value = builder.emit(Cast(dtype="int32"), high)
    for step, numbers in ((Add, 1 << shift - 1), (RightShift, shift), (Add, new_zero)):
        value = builder.emit(step(), value, channels(numbers))
    limits = np.iinfo(spec.out_dtype)
    value = builder.emit(Clip(a_min=limits.min, a_max=limits.max), value)
    return builder.emit(Cast(dtype=spec.out_dtype), value)
