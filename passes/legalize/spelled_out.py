"""The steps that find an op on images which TensorFlow's converter spelled in moves of data."""

from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import parameters_of
from xrelay.dialects import dims
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.blocks import BatchToSpace
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.movement import Tile
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.dialects.ops.reshape import Reshaping
from xrelay.dialects.ops.resize import Resize
from xrelay.passes.legalize.drafting import Draft
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.replacing import Replacer
from xrelay.passes.legalize.respelling import ops_of_kinds
from xrelay.passes.legalize.search import Search, Values
from xrelay.passes.quantized_ops import restored_bytes
from xrelay.passes.simplify.dilation import dilate_convolution


def find_dilations(module: ModuleOp, offer: Offer) -> bool:
    def dilate(op: TensorOp, draft: Draft) -> Values | None:
        found = dilate_convolution.rewrite(op, draft.builder)
        return [found] if isinstance(found, SSAValue) else None

    def is_taken(draft: Draft) -> bool:
        parts = (part for part in draft.parts if isinstance(part, TensorOp))
        return all(offer.takes(part) for part in parts if isinstance(part.spec, Convolution))

    replacer = Replacer(offer)
    for op in ops_of_kinds(module, offer.present & {BatchToSpace}):
        if offer.is_open(op):
            replacer.replace(op, partial(dilate, op), is_taken)
    return replacer.finish()


def find_resizes(module: ModuleOp, offer: Offer) -> bool:
    """Keras's `UpSampling2D` is a `tile` for each axis, between reshapes."""
    if Tile not in offer.present:
        return False
    search, replacer = Search(offer.takes), Replacer(offer)

    def resize(op: TensorOp, image: SSAValue, draft: Draft) -> Values | None:
        size = tensor_type(op.results[0]).shape[1:3]
        spec = Resize(
            size=size,
            axes=(1, 2),
            method="nearest_neighbor",
            coordinate_transformation_mode="asymmetric",
            rounding_method="floor",
        )
        (data,) = draft.terms([image])
        return search.attempt(op, draft.builder, lambda _, relay, __: relay.apply(spec, data), 2)

    kinds = {kind for kind in offer.present if issubclass(kind, Reshaping)}
    for op in reversed(ops_of_kinds(module, kinds)):
        path = _path_from_image(op) if op.parent else []
        gains = _repeats_pixels(path) and not all(map(offer.takes, _moves(path)))
        if gains and all(map(offer.is_open, path)):
            replacer.replace(op, partial(resize, op, path[0].inputs[0]))
    return replacer.finish()


def _moves(path: list[TensorOp]) -> list[TensorOp]:
    return [op for op in path if isinstance(op.spec, Reshaping | Tile)]


def _path_from_image(last: TensorOp) -> list[TensorOp]:
    """The longest row of reshapes, tiles and pairs that change nothing, from an image to `last`."""
    result, path, longest = tensor_type(last.results[0]), list[TensorOp](), 0
    op = last
    while result.rank == 4 and isinstance(op, TensorOp) and not op.runtime_operands:
        if not isinstance(op.spec, Reshaping | Tile | Quantize | Dequantize):
            break
        path.append(op)
        data = tensor_type(op.inputs[0])
        if isinstance(op.spec, Reshaping) and (data.rank, data.dtype) == (4, result.dtype):
            longest = len(path)
        op = op.inputs[0].owner
    path = path[:longest][::-1]
    pairs = [op for op in path if isinstance(op.spec, Quantize | Dequantize)]
    if pairs and restored_bytes(pairs[0], path[0].inputs[0]) is None:
        return []
    found = [parameters_of(op) for op in pairs]
    return path if all(each and each.axis is None and each == found[0] for each in found) else []


def _repeats_pixels(path: list[TensorOp]) -> bool:
    """Whether the path does no more than repeat the pixels and rows of an NHWC image."""
    tiles = [op for op in path if spec_of(op, Tile)]
    if not tiles:
        return False
    batch, height, width, channels = tensor_type(path[0].inputs[0]).shape
    for op in tiles:
        old, new = (tensor_type(value).shape for value in (op.inputs[0], op.results[0]))
        if len(old) != len(new):
            return False
        for axis in reversed(range(len(old))):
            if old[axis] == new[axis]:
                continue
            repeated = dims.product((old[axis], *new[axis + 1 :]))
            if old[axis] == 1 and repeated == channels:
                width *= new[axis]
            elif old[axis] == 1 and repeated == width * channels:
                height *= new[axis]
            else:
                return False
    is_known = dims.is_static((height, width)) and height * width != 0
    return is_known and tensor_type(path[-1].results[0]).shape == (batch, height, width, channels)
