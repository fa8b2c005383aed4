"""Chains of casts and of clips."""

import math

from xdsl.ir import SSAValue

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import BOOL, FLOAT, INTEGER, NUMBER, extremes, numpy_dtype
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Cast, Clip
from xrelay.passes.neighbours import producer
from xrelay.passes.rewriting import Replacement, rule

_WHOLE = INTEGER | BOOL
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}
"""Up to here a float holds every integer."""


def _range(value: SSAValue) -> tuple[float, float]:
    """The least and the most that an integer can be, by its dtype and a clip that defines it."""
    dtype = tensor_type(value).dtype
    if clip := producer(value, Clip):
        low, high = clip.spec_as(Clip).limits(dtype)
        return min(low, high), high
    return extremes(numpy_dtype(dtype))


def _fits(value: SSAValue, dtype: str) -> bool:
    """Whether a cast to the dtype loses nothing."""
    source = tensor_type(value).dtype
    if source in FLOAT:
        return dtype == "float64" or (dtype == "float32" and source != "float64")
    if source not in _WHOLE or (dtype not in _WHOLE and dtype not in _EXACT_UP_TO):
        return False
    exact = _EXACT_UP_TO.get(dtype)
    least, most = (-exact, exact) if exact else extremes(numpy_dtype(dtype))
    low, high = _range(value)
    return least <= low and high <= most


@rule(Cast)
def shorten_casts(op: TensorOp, builder: Builder) -> Replacement:
    """A cast to the same dtype goes, and so does one that loses nothing in front of another."""
    (data,), spec = op.inputs, op.spec_as(Cast)
    if data.type == op.results[0].type:
        return data
    if not (inner := producer(data, Cast)) or inner.spec_as(Cast).saturate:
        return None
    source, middle = inner.inputs[0], tensor_type(data).dtype
    if not _fits(source, middle) or spec.dtype not in NUMBER | BOOL:
        return None
    if source.type == op.results[0].type:
        return source
    wraps = middle in FLOAT and spec.dtype in INTEGER and tensor_type(source).dtype in INTEGER
    return None if wraps and not _fits(source, spec.dtype) else builder.emit(spec, source)


@rule(Clip)
def shorten_clips(op: TensorOp, builder: Builder) -> Replacement:
    """clip(clip(x)) is one clip, also across a cast that loses nothing. A needless one goes."""
    (data,), spec = op.inputs, op.spec_as(Clip)
    if inner := producer(data, Clip):
        return _one_clip(inner, spec.a_min, spec.a_max, builder)
    cast, dtype = producer(data, Cast), tensor_type(data).dtype
    source = cast.inputs[0] if cast else data
    if tensor_type(source).dtype not in _WHOLE or not _fits(source, dtype):
        source = data
    # Pattern tables name the clip after a `qnn` op, even where it does nothing.
    if tensor_type(source).dtype not in _WHOLE or _is_qnn(data.owner):
        return None
    low, high = _range(source)
    if spec.a_min <= low and high <= spec.a_max:
        return data
    inner = producer(source, Clip)
    if not (cast and inner and dtype in INTEGER and data.has_one_use() and source.has_one_use()):
        return None
    least, most = spec.limits(dtype)
    overlaps = -(2**53) < low <= most and least <= high < 2**53  # a float holds these limits
    merged = _one_clip(inner, float(least), float(most), builder) if overlaps else None
    return merged and builder.emit(cast.spec, merged)


def _is_qnn(op: object) -> bool:
    return isinstance(op, TensorOp) and op.definition.name.startswith("qnn.")


def _one_clip(inner: TensorOp, least: float, most: float, builder: Builder) -> SSAValue | None:
    first = inner.spec_as(Clip)
    if any(map(math.isnan, (first.a_min, first.a_max, least, most))):
        return None
    ends = min(first.a_min, first.a_max), first.a_max
    low, high = (min(max(end, least), most) for end in ends)
    return builder.emit(Clip(a_min=low, a_max=high), inner.inputs[0])


RULES = (shorten_casts, shorten_clips)
