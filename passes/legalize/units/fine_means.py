"""The mean over an image of floats that a table gives, as where a hard-swish feeds a global pool.

Quantisers leave these floats unrounded, and rounding them to int8 would change the answer. So each
is looked up as two digits, `127 * high + low`, which hold 15 bits. The two images are stacked, and
a depthwise convolution with the weights 127 and 1 sums them in its 32-bit accumulator.
"""

import numpy as np
from xdsl.ir import SSAValue

from xrelay.analysis.quantized import Quantization
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.convolution import Conv2d
from xrelay.dialects.ops.movement import Concatenate
from xrelay.dialects.ops.pooling import AvgPool2d, GlobalAvgPool2d
from xrelay.dialects.ops.quantization import Lookup
from xrelay.dialects.ops.reduce import Mean
from xrelay.dialects.ops.reshape import Reshape
from xrelay.dialects.ops.windows import permute
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.twins.windows import IMAGE_LAYOUTS
from xrelay.passes.neighbours import producer
from xrelay.passes.quantized_ops import dequantize, rebuilt

_BASE = 127
_MOST_PIXELS = 1 << 15
"""More could overflow the accumulator."""


def fine_mean(
    builder: Builder, offer: Offer, end: TensorOp, source: SSAValue, entries: Array
) -> SSAValue | None:
    """What replaces `end`, which quantises a pool of `entries` looked up by `source`."""
    pool = producer(end.inputs[0])
    if not pool or not (layout := _layout_of_mean(pool)) or not offer.is_open(pool):
        return None
    sizes = dict(zip(layout, tensor_type(source).shape))
    channels, height, width = (sizes[letter] for letter in "CHW")
    if not (isinstance(channels, int) and isinstance(height, int) and isinstance(width, int)):
        return None
    is_per_tensor = all(tensor_type(each).size == 1 for each in end.inputs[1:])
    if not (is_per_tensor and channels and 0 < height * width <= _MOST_PIXELS):
        return None
    if entries.dtype != np.float32 or not np.isfinite(entries).all():
        return None
    *tables, of_digits = _digits(entries)
    images = [builder.emit(Lookup(), source, builder.constant(each)) for each in tables]
    stacked = builder.emit(Concatenate(axis=layout.index("H")), *images)
    weight = np.ones((channels, 1, 2 * height, width), np.int8)
    weight[:, :, :height] = _BASE
    of_weight = Quantization(
        np.asarray(1 / (height * width), np.float32), np.zeros(()), None, "int8"
    )
    convolution = Conv2d(
        groups=channels, channels=channels, kernel_size=weight.shape[2:], data_layout=layout
    )
    means = builder.emit(
        convolution,
        dequantize(builder, stacked, of_digits),
        dequantize(builder, builder.constant(weight), of_weight),
    )
    (result,) = rebuilt(builder, end, {end.inputs[0]: means})
    made = [each.owner for each in (*images, stacked, means)]
    if result.type != end.results[0].type:
        shape = tensor_type(end.results[0]).shape
        made.append((result := builder.emit(Reshape(newshape=shape, allowzero=True), result)).owner)
    return result if all(isinstance(op, TensorOp) and offer.takes(op) for op in made) else None


def _layout_of_mean(op: TensorOp) -> str | None:
    """The layout of the image, if the op takes the mean of all its pixels."""
    spec, shape = op.spec, tensor_type(op.operands[0]).shape if op.operands else ()
    if isinstance(spec, AvgPool2d):
        image = permute(shape, spec.permutation)[2:]
        is_whole = image == spec.per_axis("pool_size", spec.pool_size)
        is_padded = spec.auto_pad or np.any(spec.pads())
        return (spec.layout or "NCHW") if is_whole and not is_padded else None
    if isinstance(spec, Mean) and len(shape) == 4 and not op.runtime_operands:
        return IMAGE_LAYOUTS.get(spec.axes(4))
    return spec.layout if isinstance(spec, GlobalAvgPool2d) else None


def _digits(entries: Array) -> tuple[Array, Array, Quantization]:
    """The high and the low digits, and the quantisation that they share."""
    least, most = min(float(entries.min()), 0), max(float(entries.max()), 0)
    step = np.asarray((most - least) / (252 * _BASE) or 1, np.float32)
    zero_point = round(-(least + most) / 2 / float(step) / (_BASE + 1))
    numbers = np.rint(entries.astype(np.float64) / step) + (_BASE + 1) * zero_point
    high = np.rint(numbers / _BASE)
    how = Quantization(step, np.asarray(zero_point), None, "int8")
    return high.astype(np.int8), (numbers - _BASE * high).astype(np.int8), how
