"""The step that folds an `nn.pad` into the window of the convolution or pool that reads it."""

from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import parameters_of
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array, extremes, numpy_dtype
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.elementwise import Clip, Relu
from xrelay.dialects.ops.movement import Concatenate, Transpose
from xrelay.dialects.ops.padding import Pad
from xrelay.dialects.ops.pooling import AvgPool, MaxPool, Pool
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.dialects.ops.windows import permute
from xrelay.passes.legalize.drafting import Draft
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.replacing import Replacer
from xrelay.passes.legalize.respelling import matched_ops, ops_of_kinds
from xrelay.passes.legalize.search import Search, Values
from xrelay.passes.legalize.twins.windows import spatial_axes
from xrelay.passes.neighbours import producer
from xrelay.passes.quantized_ops import restored_bytes


def fold_padding(module: ModuleOp, offer: Offer) -> bool:
    """The op that results must be taken, or have a spelling that is and does not pad."""
    if Pad not in offer.present:
        return False
    kinds = {kind for kind in offer.present if issubclass(kind, Convolution | Pool)}
    pending = [op for op in ops_of_kinds(module, kinds) if _path_to(op) and offer.is_open(op)]
    matched = matched_ops(module, offer.target) if pending else ()
    search = Search(lambda op: not isinstance(op.spec, Pad | Concatenate) and offer.takes_alone(op))

    def is_taken(draft: Draft) -> bool:
        folded = draft.parts[-1]
        assert isinstance(folded, TensorOp) and isinstance(draft.op, TensorOp)
        if offer.takes_alone(folded) or (offer.takes(folded) and not offer.takes_alone(draft.op)):
            return True
        with Draft(draft.builder, folded):
            return search.respell(folded, draft.builder) is not None

    replacer = Replacer(offer)
    for op in pending:  # a folded op comes again, as there may be a second pad
        path = _path_to(op)
        if path and path[0] not in matched and all(map(offer.is_open, path)):
            values = replacer.replace(op, partial(_fold, op, path), is_taken) or ()
            pending += (each.owner for each in values if isinstance(each.owner, TensorOp))
    return replacer.finish()


def _path_to(op: TensorOp) -> list[TensorOp]:
    """The pad whose result is the op's data, then the transposes and quantisers between them."""
    path: list[TensorOp] = []
    while isinstance(source := (path[0] if path else op).operands[0].owner, TensorOp):
        path.insert(0, source)
        if isinstance(source.spec, Pad):
            return path
        found = parameters_of(source)
        if not (isinstance(source.spec, Transpose) or (found and found.axis is None)):
            break
    return []


def _fold(op: TensorOp, path: list[TensorOp], draft: Draft) -> Values | None:
    pad, *between = path
    spec, data, builder = pad.spec_as(Pad), pad.inputs[0], draft.builder
    dtype = numpy_dtype(tensor_type(data).dtype)
    fill = constant_array(pad.inputs[1]) if len(pad.inputs) > 1 else np.zeros((), dtype)
    if fill is None or pad.runtime_operands or spec.pad_mode != "constant":
        return None
    with np.errstate(all="ignore"):
        fill = fill.astype(dtype)
    widths: Any = spec.widths(tensor_type(data).rank)
    least = _least(data)
    for step in between:
        if isinstance(step.spec, Transpose):
            widths = permute(widths, step.spec.permutation(len(widths)))
        else:
            arrays: Any = map(constant_array, step.inputs[1:])
            parameters = [each.reshape(()) for each in arrays]
            with np.errstate(all="ignore"):
                fill, least = (step.evaluator()([x, *parameters], {})[0] for x in (fill, least))
            if not parameters[0] > 0:
                return None
        builder.location = step.location
        data = restored_bytes(step, data) or builder.emit(step.spec, data, *step.inputs[1:])
    builder.location = op.location
    folded = _with_padding(op.spec, widths, fill, least, tensor_type(data).shape)
    values = None if folded is None else builder.emit_all(folded, data, *op.inputs[1:])
    return values if values and tuple(each.type for each in values) == op.result_types else None


def _least(value: SSAValue) -> Array:
    """A number that no element is below."""
    dtype = numpy_dtype(tensor_type(value).dtype)
    if spec_of(value, Relu):
        return np.zeros((), dtype)
    if clip := spec_of(value, Clip):
        return np.array(min(clip.limits(tensor_type(value).dtype)), dtype)
    if source := producer(value, Dequantize):
        found = parameters_of(source)
        if found and found.axis is None and found.scale > 0:
            lowest = _least(source.inputs[0])
            return source.evaluator()([lowest, found.scale, found.zero_point], {})[0]
    return np.array(extremes(dtype)[0], dtype)


def _with_padding(spec: Any, widths: Any, fill: Array, least: Array, shape: Shape) -> OpDef | None:
    """The op that pads for itself as the `nn.pad` did, if there is one."""
    axes = spatial_axes(spec)
    added = [widths[axis][side] for side in (0, 1) for axis in axes]
    others = [width for axis, pair in enumerate(widths) if axis not in axes for width in pair]
    if not all(isinstance(n, int) and n >= 0 for n in added) or any(n != 0 for n in others):
        return None
    if spec.auto_pad or getattr(spec, "ceil_mode", False):
        return None
    own = [width for side in spec.pads() for width in side]
    folded = spec.replace(padding=[a + b for a, b in zip(own, added)])
    if isinstance(spec, MaxPool):  # it must never pick the padding
        shows = spec.return_indices or folded.may_miss_data(shape)
        return folded if fill <= least and not shows else None
    if fill != 0 or (isinstance(spec, AvgPool) and any(own) and not spec.count_include_pad):
        return None
    return folded.replace(count_include_pad=True) if isinstance(spec, AvgPool) else folded
