"""What a `qnn.quantize` makes with the op before it, if that reads only dequantised tensors."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import Quantization, counts_padding
from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import all_definitions
from xrelay.dialects.ops.qnn_arithmetic import (
    AVERAGES,
    OnIntegers,
    QnnAvgPool2d,
    QnnBinary,
    QnnConcatenate,
    QnnMul,
    QnnSoftmax,
)
from xrelay.dialects.ops.quantization import BYTES, Quantize
from xrelay.dialects.ops.resize import Resize
from xrelay.passes.fake_quantization.codes import (
    Codes,
    centered,
    codes_of,
    parameters,
    per_tensor_codes,
    plain_parameters,
    requantized,
)
from xrelay.passes.neighbours import sole_producer
from xrelay.passes.rewriting import Replacement, Rule, rule

_COARSE = QnnSoftmax, QnnAvgPool2d
"""These are used only on request. The pool truncates, so its errors add up in the next product."""
_FINER = 64
"""An integer mean truncates, so it is taken in steps that are this much finer than the data's."""
_MOST_TERMS = (1 << 31) // (255 * _FINER)


def rules(optional: Collection[type[OpDef]]) -> Rule:
    kinds = (each for each in all_definitions().values() if issubclass(each, OnIntegers))
    twins = {x.plain: x for x in kinds if x not in _COARSE or x.plain in optional}

    @rule(Quantize)
    def use_integer_op(op: TensorOp, builder: Builder) -> Replacement:
        real, how = op.inputs[0], plain_parameters(op)
        if how is None or how.axis is not None:
            return None
        if (same := codes_of(real)) is not None:
            return requantized(builder, *same, how)
        if not (source := sole_producer(real)) or source.runtime_operands:
            return None
        twin = twins.get(source.definition)
        if not (codes := per_tensor_codes(*source.inputs)):
            is_binary = twin and issubclass(twin, QnnBinary)
            return _binary(builder, twin, source, how) if twin and is_binary else None
        if twin and _is_faithful(twin, source, codes):
            shared = twin.defaults.keys() & source.spec.attributes.keys()
            spec = twin(**{name: getattr(source.spec, name) for name in shared})
            return _applied(builder, spec, codes, how)
        if _is_mean(source.spec) and _is_short(source, codes[0]):
            fine = centered(codes[0].how.scale / _FINER)
            means = builder.emit(source.spec, requantized(builder, *codes[0], fine))
            return requantized(builder, means, fine, how)
        return None

    return use_integer_op


def _binary(
    builder: Builder, twin: type[OpDef], source: TensorOp, how: Quantization
) -> SSAValue | None:
    """The `qnn` twin of a binary op on bytes with a scale for each channel, or with a constant."""
    found = list(map(codes_of, source.inputs))
    known = [each for each in found if each]
    if not known or not BYTES.issuperset([how.dtype, *(each.how.dtype for each in known)]):
        return None
    if any(each.how.axis is not None and each.how.dtype != how.dtype for each in known):
        return None
    # An error in a factor grows by the other factor, which is up to 255 of its steps.
    growth = 255 * known[0].how.scale.max() if twin is QnnMul else 1
    lhs, rhs = (
        each or _constant_codes(builder, value, how.dtype, how.scale / (4 * growth))
        for each, value in zip(found, source.inputs)
    )
    if not lhs or not rhs:
        return None
    axes = (-1 if each.how.axis is None else each.how.axis for each in (lhs, rhs))
    return _applied(builder, twin(**dict(zip(("lhs_axis", "rhs_axis"), axes))), [lhs, rhs], how)


def _constant_codes(builder: Builder, value: SSAValue, dtype: str, error: Array) -> Codes | None:
    """A float constant as bytes, if no element is then off by more than `error`."""
    array = constant_array(value)
    if array is None or not 1e-15 < (largest := abs(array).max(initial=0)) < 1e15:
        return None
    scale, zero_point = np.asarray(largest / 127, np.float32), 128 if dtype == "uint8" else 0
    steps = np.rint(array / scale)
    if (abs(steps * scale - array) > error).any():
        return None
    how = Quantization(scale, np.asarray(zero_point, np.int32), None, dtype)
    return Codes(builder.constant(steps + zero_point, dtype), how)


def _is_faithful(twin: type[OpDef], source: TensorOp, codes: list[Codes]) -> bool:
    if twin is QnnAvgPool2d:
        return not counts_padding(source)
    return twin is not QnnSoftmax or (
        codes[0].how.dtype == "int8" and float(codes[0].how.scale) <= 1
    )


def _is_mean(spec: OpDef) -> bool:
    """Whether each result is a weighted mean of elements."""
    if isinstance(spec, Resize):
        return spec.method == "linear" and not (spec.crops or spec.out_dtype)
    return isinstance(spec, AVERAGES)


def _is_short(mean: TensorOp, data: Codes) -> bool:
    """Whether its sum fits in int32, as far as the shapes tell."""
    before, after = (tensor_type(x).size for x in (data.value, mean.results[0]))
    return data.how.dtype in BYTES and not dims.proves_le(after * _MOST_TERMS + 1, before)


def _applied(
    builder: Builder, spec: OpDef, codes: list[Codes], how: Quantization
) -> SSAValue | None:
    """The result of such an op has the dtype of its operands, so they get that of the result."""
    if not all(x.how.dtype == how.dtype or {x.how.dtype, how.dtype} == BYTES for x in codes):
        return None
    codes = [_with_dtype(builder, each, how.dtype) for each in codes]
    pairs = [parameters(builder, each.how) for each in codes]
    groups = zip(*pairs) if isinstance(spec, QnnConcatenate) else pairs
    operands = *(each.value for each in codes), *(x for group in groups for x in group)
    return builder.emit(spec, *operands, *parameters(builder, how))


def _with_dtype(builder: Builder, codes: Codes, dtype: str) -> Codes:
    """One kind of byte as the other, with nothing lost."""
    if codes.how.dtype == dtype:
        return codes
    shift = 128 if dtype == "uint8" else -128
    how = replace(codes.how, zero_point=codes.how.zero_point.astype("int32") + shift, dtype=dtype)
    return Codes(requantized(builder, *codes, how), how)
