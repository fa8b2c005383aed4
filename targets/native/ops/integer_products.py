"""Exact products of quantised tensors.

With constant weights the data stays bytes, and the zero points are mostly accounted for afterwards:
for sums along the depth,

    sum((x - zero) * (w + excess)) = sum(x * w) + excess * sum(x) - zero * sum(w + excess)

Otherwise the zero points are subtracted first, which leaves int16, or int32 if they may be far
from every byte.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops import quantization as qnn
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernels.int8.blocks import ByteWeights
from xrelay.targets.native.kernels.int8.depthwise import ByteDepthwise
from xrelay.targets.native.kernels.int8.depthwise_pairs import PairedDepthwise
from xrelay.targets.native.kernels.int8.lines import ByteImage
from xrelay.targets.native.kernels.int8.measured_blocks import repays_measuring
from xrelay.targets.native.kernels.int8.product import ByteProduct
from xrelay.targets.native.kernels.int8.winograd import ByteWinograd, suits_winograd
from xrelay.targets.native.kernels.products.words import fills_words, word_convolution, word_product
from xrelay.targets.native.kernels.windows.images import is_pointwise, positions
from xrelay.targets.native.llvm.dots import Dot, byte_dot, pair_dot
from xrelay.targets.native.nodes import Literal
from xrelay.targets.native.ops.convolution import convolve, oriented, restored
from xrelay.targets.native.ops.matmul import product as plain_product
from xrelay.targets.native.ops.quantization import spread
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.registry import lowers, result_shape
from xrelay.targets.native.tensors import Tensor


class _Weights(NamedTuple):
    """Less their zero points, the weights are the int8 `values` plus each output's `excess`."""

    values: Array
    """[groups, depth, outputs]"""
    excess: Array
    totals: Array
    """The sum of each output's weights, with the excess."""


def _may_be_far(zero_point: Tensor) -> bool:
    """Whether a byte less this zero point may not fit in int16."""
    if "int8" in zero_point.dtype:
        return False
    known = zero_point.array
    return known is None or bool(np.any((known < -(1 << 14)) | (known > 1 << 14)))


def _centered(tensor: Tensor, zero_point: Tensor) -> Tensor:
    """A constant stays one."""
    known, zero = tensor.array, zero_point.array
    if known is None or zero is None:
        return tensor.cast("int16") - zero_point.cast("int16")
    return Tensor.constant(np.subtract(known, zero, dtype=np.int16, casting="unsafe"))


def _centered_weight(weight: Tensor, zero_point: Tensor) -> Tensor:
    """Symmetric int8, which most weights are, is left as it is."""
    zero = zero_point.array
    if zero is None or weight.dtype != "int8":
        return _centered(weight, zero_point)
    distinct = zero[tuple(slice(None if step else 1) for step in zero.strides)]
    return _centered(weight, zero_point) if np.any(distinct) else weight


def _as_bytes(centered: Array) -> _Weights | None:
    """For weights of [groups, *depth, outputs], unless those of an output differ by over 255."""
    groups, *_, outputs = centered.shape
    known = centered.reshape(groups, -1, outputs)
    totals = known.sum(1, np.int32)
    if known.dtype == np.int8:
        return _Weights(known, np.zeros_like(totals), totals)
    low, high = (extreme(known, 1).astype(np.int32) for extreme in (np.min, np.max))
    if (high - low).max() > 255:
        return None
    excess = np.clip(0, high - 127, low + 128).astype(np.int32)
    return _Weights((known - excess[:, None].astype(np.int16)).astype(np.int8), excess, totals)


def _in_wide_groups(weights: Array, lanes: int) -> Array:
    """Groups whose outputs fit one vector together become one, with zeros between them."""
    groups, *taps, inputs, outputs = weights.shape
    count = max(n for n in range(1, max(lanes // outputs, 1) + 1) if groups % n == 0)
    if count == 1:
        return weights
    wide = np.zeros((groups // count, *taps, count, inputs, count, outputs), weights.dtype)
    for member in range(count):
        wide[..., member, :, member, :] = weights[member::count]
    return wide.reshape(groups // count, *taps, count * inputs, count * outputs)


def _is_one_byte_for_a_row(zero_point: Tensor) -> bool:
    node = zero_point.node
    is_byte = abs(node.value) <= 255 if isinstance(node, Literal) else "int8" in node.dtype
    return is_byte and zero_point.rank - 1 not in node.axes


def _known_byte(zero_point: Tensor, dtype: str) -> int | None:
    node, limits = zero_point.node, np.iinfo(dtype)
    if isinstance(node, Literal) and limits.min <= node.value <= limits.max:
        return node.value
    return None


def _is_one_of_the_bytes(zero: Tensor, image: ByteImage) -> bool:
    return image.zero is not None or (zero.dtype == image.data.dtype and not zero.node.axes)


def _dot_for(plan: Plan, weights: Array) -> Dot:
    largest = max(int(weights.max()), -int(weights.min()))
    return byte_dot(plan.cpu, largest) or pair_dot(plan.cpu)


def _image(data: Tensor, windows: Sequence[Window], zero: Tensor, dot: Dot) -> ByteImage:
    dtype = "int8" if dot.left == "int8" else "uint8"
    return ByteImage(data, windows, _known_byte(zero, data.dtype), dtype)


def _starts(image: ByteImage, totals: Array) -> Array:
    """The filler is the zero point if that is known, and else 0."""
    return -(image.filler + image.shift) * totals


def _finished(sums: Tensor, image: ByteImage, zero: Tensor, totals: Array) -> Tensor:
    if image.zero is not None:
        return sums
    columns = Tensor.constant(totals.ravel()).broadcast(sums.shape)
    return sums - zero.cast("int32").broadcast(sums.shape) * columns


def _byte_product(
    plan: Plan,
    data: Tensor,
    windows: Sequence[Window],
    zero: Tensor,
    weights: _Weights,
    shape: Shape,
) -> Tensor:
    if is_pointwise(windows):  # one long line
        rows = dims.product(data.shape[:-1])
        data = plan.reshape(data, (1, rows, data.shape[-1]))
        windows = [Window(rows, 1, 1, 1, 0, 0, rows)]
    values, excess, totals = weights
    dot = _dot_for(plan, values)
    image = _image(data, windows, zero, dot)
    known = ByteWeights(values, excess, _starts(image, totals))
    if suits_winograd(plan.cpu, image, known):
        product: Producer = ByteWinograd(image, known, shape)
    elif repays_measuring(plan.cpu, image, values) and _is_one_of_the_bytes(zero, image):
        known, zero = known._replace(starts=0 * totals), zero.resized((1,) * zero.rank).reshape(())
        return plan.pending(ByteProduct(image, pair_dot(plan.cpu), known, shape, zero))
    else:
        product = ByteProduct(image, dot, known, shape)
    return _finished(plan.pending(product), image, zero, totals)


def _byte_depthwise(
    plan: Plan, data: Tensor, windows: Sequence[Window], zero: Tensor, weights: Array
) -> Tensor:
    """A channel that has several outputs is first repeated."""
    groups, *taps, _, outputs = weights.shape
    channels = groups * outputs
    data = plan.reshape(data.insert_axes(data.rank, (outputs,)), (*data.shape[:-1], channels))
    weights = np.moveaxis(weights, 0, -2).reshape(*taps, channels)
    narrow, totals = weights.astype(np.int8), weights.reshape(-1, channels).sum(0, np.int32)
    weights = narrow if (narrow == weights).all() else weights
    shape = *positions(data, windows), channels
    if weights.dtype == np.int8 and (dot := byte_dot(plan.cpu, 128)):
        kind, image = ByteDepthwise, _image(data, windows, zero, dot)
    else:
        kind, dot = PairedDepthwise, pair_dot(plan.cpu)
        image = ByteImage(data, windows, _known_byte(zero, data.dtype), data.dtype)
    sums = plan.pending(kind(image, dot, weights, _starts(image, totals), shape))
    return _finished(sums, image, zero, totals)


def _matrix_product(plan: Plan, data: Tensor, zero: Tensor, weight: Tensor, shape: Shape) -> Tensor:
    known, is_shared = weight.array, all(dim == 1 for dim in weight.shape[:-2])
    is_plain = is_shared and _is_one_byte_for_a_row(zero)
    if is_plain and known is not None and (found := _as_bytes(known.reshape(1, *known.shape[-2:]))):
        return _byte_product(plan, data, (), zero.slice(data.rank - 1, 0, 1), found, shape)
    return word_product(plan, pair_dot(plan.cpu), _centered(data, zero), _in_int16(weight), shape)


def _in_int16(weight: Tensor) -> Tensor:
    return _centered(weight, Tensor.full(weight.shape, 0, "int16"))


@lowers(qnn.QuantizedMatmul)
def _matmul(plan: Plan, op: TensorOp, data: Tensor, weight: Tensor, *zeros: Tensor) -> Tensor:
    shape = result_shape(op)
    batch = shape[: len(shape) - (data.rank > 1) - (weight.rank > 1)]
    zero = zeros[0].broadcast(data.shape)
    weight_zero = zeros[1].broadcast(weight.shape)
    if is_far := any(map(_may_be_far, zeros)):
        weight = weight.cast("int32") - weight_zero.cast("int32")
    else:
        weight = _centered_weight(weight, weight_zero)
    if data.rank == 1:
        data, zero = (each.insert_axes(0, (1,)) for each in (data, zero))
    weight = weight.insert_axes(1, (1,)) if weight.rank == 1 else weight
    (rows, depth), columns = data.shape[-2:], weight.shape[-1]
    if 0 in (*shape, depth):
        return Tensor.full(shape, 0, "int32")
    weight = weight.resized((*weight.shape[:-2], depth, columns))
    if is_far:
        centered = data.cast("int32") - zero.cast("int32")
        return plain_product(plan, centered, weight, batch).reshape(shape)
    return _matrix_product(plan, data, zero, weight, (*batch, rows, columns)).reshape(shape)


def _convolved(plan: Plan, spec: Convolution, data: Tensor, zero: Tensor, weight: Tensor) -> Tensor:
    data, weight, windows = oriented(spec, data, weight)
    (groups, *_, inputs, outputs), known = weight.shape, weight.array
    shape = (*positions(data, windows), groups * outputs)
    if 0 in (*shape, *weight.shape):
        return Tensor.full(shape, 0, "int32")
    # Padding must be the zero point, so that has to be known, and one of the data's values.
    is_padded = not all(dims.proves_le(cells, 0) for w in windows for cells in (w.before, w.after))
    can_pad = _known_byte(zero, data.dtype) is not None
    if known is not None and (can_pad or (_is_one_byte_for_a_row(zero) and not is_padded)):
        if groups != 1 and inputs == 1:
            return _byte_depthwise(plan, data, windows, zero, known)
        if found := _as_bytes(_in_wide_groups(known, plan.cpu.lanes)):
            return _byte_product(plan, data, windows, zero, found, shape)
    centered = _centered(data, zero.broadcast(data.shape))
    if fills_words(weight):
        return word_convolution(plan, pair_dot(plan.cpu), centered, _in_int16(weight), windows)
    wide = weight.cast("int32") if known is None else Tensor.constant(known.astype(np.int32))
    return convolve(plan, centered.cast("int32"), wide, windows)


@lowers(qnn.QuantizedConv1d, qnn.QuantizedConv2d, qnn.QuantizedConv3d)
def _convolution(plan: Plan, op: TensorOp, data: Tensor, weight: Tensor, *zeros: Tensor) -> Tensor:
    spec = op.spec_as(qnn.QuantizedConvolution)
    by_input, by_output = spec.channel_axes
    weight_zero = spread(plan, by_output, zeros[1], weight)
    is_on_bytes = spec.is_on_bytes(data.dtype, weight.dtype) and not any(map(_may_be_far, zeros))
    if not is_on_bytes or zeros[0].size != 1:
        pairs = (data, spread(plan, by_input, zeros[0], data)), (weight, weight_zero)
        centered = (x.cast(spec.out_dtype) - offset.cast(spec.out_dtype) for x, offset in pairs)
        return restored(spec.convolution, convolve(plan, *oriented(spec.convolution, *centered)))
    weight = _centered_weight(weight, weight_zero)
    zero = zeros[0].resized((1,) * zeros[0].rank).reshape(())
    return restored(spec.convolution, _convolved(plan, spec.convolution, data, zero, weight))
