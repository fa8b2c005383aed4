"""TensorFlow spells a dilated convolution as a plain one, on a batch of the image's sub-grids."""

from xdsl.ir import SSAValue

from xrelay.analysis.quantized import parameters_of, sole_reader
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import extremes, numpy_dtype
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.blocks import BatchToSpace, SpaceToBatch
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.elementwise import Add, Clip, Relu
from xrelay.dialects.ops.normalization import BiasAdd
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.passes.quantized_ops import restored_bytes
from xrelay.passes.rewriting import Replacement, rule


@rule(BatchToSpace)
def dilate_convolution(op: TensorOp, builder: Builder) -> Replacement:
    """batch_to_space(conv(space_to_batch(x))) is one convolution, dilated by the blocks' size."""
    after, convolved = _channel_ops_before(op)
    convolution = convolved.owner
    if not isinstance(convolution, TensorOp) or not isinstance(convolution.spec, Convolution):
        return None
    before, blocked = _channel_ops_before(convolution)
    cut = blocked.owner
    if not isinstance(cut, TensorOp) or not isinstance(cut.spec, SpaceToBatch):
        return None
    dilated = _dilated(cut.spec, convolution.spec, op.spec_as(BatchToSpace))
    if dilated is None or sole_reader(convolved) is None or not _pads_with_zero(cut, before):
        return None
    data = cut.inputs[0]
    if len(before) == 2 and restored_bytes(before[0], data):
        before = []
    for each in (*before, convolution, *after):
        builder.location = each.location
        data = builder.emit(dilated if each is convolution else each.spec, data, *each.inputs[1:])
    return data if data.type == op.results[0].type else None


def _channel_ops_before(op: TensorOp) -> tuple[list[TensorOp], SSAValue]:
    """The ops that lead to this one alone and treat all pixels alike, and what the first reads."""
    found, value = list[TensorOp](), op.inputs[0]
    while isinstance(source := value.owner, TensorOp) and sole_reader(value) and _is_alike(source):
        found.insert(0, source)
        value = source.inputs[0]
    return found, value


def _is_alike(op: TensorOp) -> bool:
    if op.runtime_operands or not op.inputs:
        return False
    if isinstance(op.spec, BiasAdd):
        return op.spec.axis in (-1, tensor_type(op.inputs[0]).rank - 1)
    if isinstance(op.spec, Add):
        return tensor_type(op.inputs[1]).rank <= 1
    found = parameters_of(op)
    return isinstance(op.spec, Relu | Clip) or (found is not None and found.axis is None)


def _dilated(cut: SpaceToBatch, spec: Convolution, join: BatchToSpace) -> Convolution | None:
    blocks, (of_data, _, of_result) = cut.block_shape, spec.permutations()
    channels_last = (0, len(blocks) + 1, *range(1, len(blocks) + 1))
    if not (of_data == of_result == channels_last and blocks == join.block_shape):
        return None
    if {*spec.strides, *spec.dilation} != {1} or spec.auto_pad or any(spec.padding):
        return None
    pairs = list(zip(cut.paddings, join.crops))
    padding = [added[side] - cropped[side] for side in (0, 1) for added, cropped in pairs]
    return spec.replace(dilation=blocks, padding=padding) if min(padding) >= 0 else None


def _pads_with_zero(cut: TensorOp, between: list[TensorOp]) -> bool:
    """Whether what is padded reaches the convolution as 0."""
    fill, kinds = cut.spec_as(SpaceToBatch).pad_value, [each.definition for each in between]
    if not between:
        return fill == 0
    last = parameters_of(between[-1])
    if kinds == [Dequantize]:
        return last is not None and bool(last.zero_point == fill)
    if kinds != [Quantize, Dequantize] or last is None or last != parameters_of(between[0]):
        return False
    least, most = extremes(numpy_dtype(last.dtype))
    return fill == 0 and bool(least <= last.zero_point <= most)


RULES = (dilate_convolution,)
