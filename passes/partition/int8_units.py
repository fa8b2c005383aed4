"""What a target with `quantized="int8"` takes: units on int8, and ops that pick among int8."""

from collections.abc import Iterable, Sequence

from xdsl.ir import Operation, SSAValue

from xrelay.analysis.outlined import composite_of
from xrelay.analysis.quantized import (
    DEQUANTIZE,
    QUANTIZE,
    Unit,
    is_float,
    output_axis,
    parameters_of,
    quantization_of,
    selected_operands,
)
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type, tensors_in
from xrelay.passes.partition.placement import NOT_QUANTIZED, OUTSIDE_UNITS, SHARED

_ON_INTEGERS = ("relay.qnn.lookup", "relay.nn.relu")


def refusal_outside_units(op: Operation) -> str | None:
    """Why an op that is in no unit is not for such a target."""
    if op.name in (QUANTIZE, DEQUANTIZE):
        return OUTSIDE_UNITS
    if (
        isinstance(op, TensorOp)
        and op.name.startswith("relay.qnn.")
        and output_axis(op) is not None
    ):
        return "it is in operator form, and is not taken as a unit either"
    values = (*(x for x in op.operands if constant_array(x) is None), *op.results)
    if floats := [value for value in values if is_float(value)]:
        bare = next((each for each in floats if quantization_of(each) is None), None)
        which = "it" if bare is None else "its result" if bare in op.results else "an operand"
        return f"{NOT_QUANTIZED}: {which} is {tensor_type(floats[0]).dtype}"
    if composite_of(op) or selected_operands(op) or op.name in _ON_INTEGERS:
        return _other_dtype(values)
    return f"{NOT_QUANTIZED}: it computes on plain integers"


def unit_refusal(unit: Unit) -> str | None:
    """Why a unit is not for such a target, whatever ops that has."""
    core, ends = unit.core, [unit.result]
    is_fused = any(map(composite_of, unit.body))
    is_product = isinstance(core, TensorOp) and output_axis(core) is not None
    bias = unit.bias if is_product or is_fused else None
    if not is_fused and len(unit.body) > 1 + (bias is not None) + (unit.activation is not None):
        return f"{NOT_QUANTIZED}: {short_name(core)} gives floats to the op after it"
    fillers = core.operands[1:] if core.name == "relay.nn.pad" else ()
    for value in unit.operands:
        source, is_constant = value.owner, constant_array(value) is not None
        if not is_float(value):
            ends += () if is_constant else (value,)
        elif is_constant:
            if not is_fused and value is not bias and value not in fillers:
                dtype = tensor_type(value).dtype
                return f"{NOT_QUANTIZED}: a constant of {short_name(core)} is {dtype}"
        elif not isinstance(source, Operation) or source not in unit.dequantizers:
            return SHARED
        elif reason := _scales_refusal(source, _free_axes(unit, value)):
            return reason
        elif not ((is_fused or value is bias) and tensor_type(source.operands[0]).dtype == "int32"):
            ends.append(source.operands[0])
    if unit.quantize.name == QUANTIZE and (reason := _scales_refusal(unit.quantize, ())):
        return reason
    return _other_dtype(ends)


def _free_axes(unit: Unit, value: SSAValue) -> Sequence[int]:
    """The axes along which an operand's scale may vary: a weight's outputs, or a constant's."""
    core, source, rank = unit.core, value.owner, tensor_type(value).rank
    axis = output_axis(core) if isinstance(core, TensorOp) else None
    if axis is not None and value is core.operands[1]:
        return (axis,)
    is_constant = isinstance(source, Operation) and constant_array(source.operands[0]) is not None
    return range(rank) if is_constant else ()


def _scales_refusal(op: Operation, axes: Sequence[int]) -> str | None:
    if (how := parameters_of(op)) is None:
        return f"{NOT_QUANTIZED} statically: a scale or zero point is not a constant"
    if how.axis is not None and (how.block_size > 0 or how.axis not in axes):
        return f"{NOT_QUANTIZED} per tensor: a scale varies along axis {how.axis}"
    return None


def _other_dtype(values: Iterable[SSAValue]) -> str | None:
    dtypes = (each.dtype for each in tensors_in([value.type for value in values]))
    return next(
        (f"{NOT_QUANTIZED} to int8: it has {each}" for each in dtypes if each != "int8"), None
    )
