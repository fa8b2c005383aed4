"""The integers behind a float, and their parameters as the operands that Relay's ops take."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import DEQUANTIZE, Quantization, parameters_of
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.qnn_arithmetic import CODES, Requantize
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.passes import quantized_ops
from xrelay.passes.neighbours import producer


class Codes(NamedTuple):
    value: SSAValue
    how: Quantization


def plain_parameters(op: TensorOp) -> Quantization | None:
    """The op's quantisation, if it is between float32 and integers that Relay's ops take."""
    how = parameters_of(op)
    if how is None or how.block_size > 0 or how.dtype not in CODES:
        return None
    real = tensor_type(op.results[0] if op.name == DEQUANTIZE else op.inputs[0])
    is_whole = (how.zero_point.astype(np.int32) == how.zero_point).all()
    is_tame = ((how.scale > 1e-18) & (how.scale < 1e18)).all()  # nor does a product overflow
    return how if real.dtype == how.scale.dtype == "float32" and is_whole and is_tame else None


def codes_of(value: SSAValue) -> Codes | None:
    """What a float is dequantised from."""
    op = producer(value, Dequantize)
    return Codes(op.inputs[0], how) if op and (how := plain_parameters(op)) else None


def per_tensor_codes(*values: SSAValue) -> list[Codes]:
    """The codes of all the values, if each has one scale and is not int32. Otherwise none."""
    found = [
        x for x in map(codes_of, values) if x and x.how.axis is None and x.how.dtype != "int32"
    ]
    return found if len(found) == len(values) else []


def parameters(builder: Builder, how: Quantization) -> tuple[SSAValue, SSAValue]:
    """The float32 scale and the int32 zero point."""
    return quantized_ops.parameters(builder, how, "int32")


def centered(scale: Array, axis: int | None = None) -> Quantization:
    """The quantisation of int32 with this scale and the zero point 0."""
    scale = np.asarray(scale, np.float32)
    return Quantization(scale, np.zeros(scale.shape, np.int32), axis, "int32")


def dequantized(builder: Builder, value: SSAValue, how: Quantization) -> SSAValue:
    return quantized_ops.dequantize(builder, value, how, "int32")


def requantized(
    builder: Builder, value: SSAValue, old: Quantization, new: Quantization
) -> SSAValue:
    if old == new:
        return value
    spec = Requantize(axis=-1 if old.axis is None else old.axis, out_dtype=new.dtype)
    return builder.emit(spec, value, *parameters(builder, old), *parameters(builder, new))
