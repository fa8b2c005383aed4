"""Builds quantise and dequantise ops from a `Quantization`, and tells where two cancel."""

import numpy as np
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import Quantization, parameters_of
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import dtype_name, numpy_dtype
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.quantization import BYTES, Dequantize, Quantize
from xrelay.passes.neighbours import producer


def parameters(builder: Builder, how: Quantization, zero_dtype: str) -> tuple[SSAValue, SSAValue]:
    """The scale, and the zero point, which is a scalar if it does not vary."""
    zero_point = how.zero_point
    if zero_point.size > 1 and (zero_point == zero_point.flat[0]).all():
        zero_point = np.asarray(zero_point.flat[0])
    return builder.constant(how.scale), builder.constant(zero_point, zero_dtype)


def quantize(builder: Builder, value: SSAValue, how: Quantization) -> SSAValue:
    spec = Quantize(axis=-1 if how.axis is None else how.axis, out_dtype=how.dtype)
    return builder.emit(spec, value, *parameters(builder, how, how.dtype))


def dequantize(
    builder: Builder, value: SSAValue, how: Quantization, zero_dtype: str = ""
) -> SSAValue:
    """The value as float32. By default the zero point has the value's dtype, if that holds it."""
    if not zero_dtype:
        fits = np.array_equal(how.zero_point.astype(numpy_dtype(how.dtype)), how.zero_point)
        zero_dtype = how.dtype if fits else dtype_name(how.zero_point.dtype)
    spec = Dequantize(axis=-1 if how.axis is None else how.axis)
    return builder.emit(spec, value, *parameters(builder, how, zero_dtype))


def rebuilt(builder: Builder, op: TensorOp, changes: dict[SSAValue, SSAValue]) -> list[SSAValue]:
    """The results of a copy of the op, with some operands changed."""
    return list(builder.copy(op, dict(changes), {}).results)


def exact_bytes(real: SSAValue) -> tuple[SSAValue, Quantization] | None:
    """The bytes that a float32 is dequantised from, if it keeps them apart and in their order."""
    op = producer(real, Dequantize)
    if not op or not (how := parameters_of(op)) or how.axis is not None or how.dtype not in BYTES:
        return None
    is_tame = 1e-30 < float(how.scale) < 1e30 and float(how.zero_point) in range(-512, 512)
    return (op.inputs[0], how) if is_tame and tensor_type(real).dtype == "float32" else None


def restored_bytes(op: TensorOp, real: SSAValue) -> SSAValue | None:
    """The bytes that `real` is dequantised from, if the op would quantise it to them again."""
    if not isinstance(op.spec, Quantize) or op.spec.precision or not (found := exact_bytes(real)):
        return None
    return found[0] if found[1] == parameters_of(op) else None
