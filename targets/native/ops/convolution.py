"""Convolutions, and the choice of a kernel for each."""

import math
from collections.abc import Sequence

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import convolution as ops
from xrelay.dialects.ops import transposed_convolution as transposed
from xrelay.dialects.ops.convolution import Conv1d, Conv2d, Conv3d, Convolving
from xrelay.dialects.ops.windows import Window, permute
from xrelay.targets.native.kernels.products.bfloat16 import bf16_convolution, uses_bf16
from xrelay.targets.native.kernels.products.sparse import SPARSE_SPEED, sparse_convolution
from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.kernels.windows.channelwise import Channelwise, fold_windows
from xrelay.targets.native.kernels.windows.convolution import (
    ConvolutionKernel,
    deepest_piece,
    is_finite,
)
from xrelay.targets.native.kernels.windows.images import (
    cells_inside,
    channels_first,
    channels_last,
    covered,
    interleaved,
    is_pointwise,
    positions,
)
from xrelay.targets.native.kernels.windows.thin import (
    ThinConvolution,
    ThinPointwise,
    is_thin,
    suits_lines,
)
from xrelay.targets.native.kernels.winograd.convolution import Winograd, best_patch
from xrelay.targets.native.llvm.dtypes import wider
from xrelay.targets.native.ops.matmul import mixes_floats, product
from xrelay.targets.native.ops.reductions import SUM, folded
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers, result_dtype
from xrelay.targets.native.tensors import Tensor, inverse, typical
from xrelay.targets.native.zeros import has_many_zeros

_FEW_CHANNELS = 8
_FEW_OUTPUTS = 4
_MANY_PIXELS = 64
_MOST_PHASES = 64


def convolve(
    plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window], has_zeros: bool = False
) -> Tensor:
    """Channels-last `data` with `weights` of [groups, *taps, inputs, outputs]."""
    weights, windows = _without_idle_taps(weights, windows)
    groups, *taps, inputs, outputs = weights.shape
    shape = (*positions(data, windows), groups * outputs)
    if 0 in (*shape, *weights.shape):
        return Tensor.full(shape, 0, data.dtype)
    if has_zeros and (sparse := sparse_convolution(plan, data, weights, windows)):
        return _winograd(plan, data, weights, windows, SPARSE_SPEED) or plan.pending(sparse)
    if groups == 1 and _is_product(plan, weights, windows):
        return _pointwise(plan, data, weights.reshape((inputs, outputs)))
    is_depthwise = groups != 1 and inputs == 1 and dims.proves_le(outputs, _FEW_OUTPUTS)
    if is_depthwise or groups == outputs == 1:
        return _by_channel(plan, data, weights, windows)
    if groups != 1 and inputs == outputs and inputs in (2, 4, min(plan.cpu.lanes, 8)):
        factors = _by_tap(plan, weights)
        return plan.pending(
            Channelwise(data, windows, SUM, factors, shape, data.dtype, typical(inputs))
        )
    has_few = dims.proves_le(inputs, _FEW_CHANNELS)
    if not has_few and (fast := _winograd(plan, data, weights, windows, 1 + uses_bf16(plan))):
        return fast
    if rounded := bf16_convolution(plan, data, weights, windows):
        return rounded
    known = weights.array if groups == 1 and suits_lines(windows[-1]) else None
    if known is not None and is_thin(known[0], shape):
        return plan.pending(ThinConvolution(data, known[0], shape, windows))
    if groups == 1 and has_few and taps[-1] != 1 and windows[-1].dilation == 1:
        data, windows = _with_rows_as_taps(plan, data, windows)
        weights = _reshaped(plan, weights, (1, *taps[:-1], 1, taps[-1] * inputs, outputs))
    return plan.pending(ConvolutionKernel(data, weights, windows, shape, data.dtype))


def _is_product(plan: Plan, weights: Tensor, windows: Sequence[Window]) -> bool:
    """A product takes its panels whole, so deep ones that many pixels use are not left to it."""
    if not is_pointwise(windows):
        return False
    inputs, outputs = weights.shape[-2:]
    deepest = 2 * deepest_piece(RegisterTile.fitting(plan.cpu, weights.dtype, outputs))
    return typical(inputs) <= deepest or all(window.size == 1 for window in windows)


def _pointwise(plan: Plan, data: Tensor, matrix: Tensor) -> Tensor:
    """Data that is channels-first stays so, as the right operand."""
    batch, *sizes, inputs = data.shape
    pixels = dims.product(sizes)
    if data.layout[-1] != data.rank - 1:
        data = plan.settled(data)
    planes = channels_first(data).try_reshape((batch, inputs, pixels))
    if planes and planes.is_dense and typical(pixels) >= _MANY_PIXELS and not uses_bf16(plan):
        result = product(plan, matrix.swapped(), planes, (batch,))
        return channels_last(result.reshape((batch, matrix.shape[1], *sizes)))
    shape = (batch, *sizes, matrix.shape[1])
    if (known := matrix.array) is not None and is_thin(known, shape) and not uses_bf16(plan):
        return plan.pending(ThinPointwise(data, known, shape))
    return product(plan, data, matrix, data.shape[:-2])


def _by_tap(plan: Plan, weights: Tensor) -> Tensor:
    """The weights as a row of all outputs for each tap and input."""
    groups, *inner, outputs = weights.shape
    moved = weights.transpose((*range(1, len(inner) + 1), 0, len(inner) + 1))
    return _reshaped(plan, moved, (dims.product(inner), groups * outputs))


def _by_channel(plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
    """For outputs too few to fill a tile: each has one input, or one output sums them all."""
    inputs, outputs = weights.shape[-2:]
    taps, channels = dims.product(weights.shape[1:-2]), data.shape[-1] * outputs
    factors = _by_tap(plan, weights).reshape((taps, channels))
    data = plan.reshape(data.insert_axes(data.rank, (outputs,)), (*data.shape[:-1], channels))
    result = fold_windows(plan, data, windows, SUM, factors)
    return result if inputs == 1 else folded(plan, result, (result.rank - 1,), SUM)


def _winograd(
    plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window], speed: float
) -> Tensor | None:
    if (known := weights.array) is None or known.dtype != np.float32:
        return None
    groups, shape = len(known), (*positions(data, windows), len(known) * known.shape[-1])
    if len(windows) == 1:  # an image of one row
        data, known = data.insert_axes(1, (1,)), known[:, None]
        windows = [Window(1, 1, 1, 1, 0, 0, 1), *windows]
    patch = best_patch(plan.cpu, shape[0], windows, known[0], speed)
    if patch is None:
        return None
    merged = np.moveaxis(known, 0, -2).reshape(*known.shape[1:-1], -1)
    own = (*positions(data, windows), shape[-1])
    return plan.pending(Winograd(data, merged, windows, patch, own, groups)).reshape(shape)


def _without_idle_taps(weights: Tensor, windows: Sequence[Window]) -> tuple[Tensor, list[Window]]:
    """Taps that only ever meet the padding add nothing, unless a weight is not finite."""
    kept, narrowed = weights, []
    for axis, window in enumerate(windows, 1):
        if used := [tap for tap, count in enumerate(cells_inside(window) or ()) if count]:
            first, count = used[0], used[-1] + 1 - used[0]
            kept = kept.slice(axis, first, count)
            window = window._replace(kernel=count, before=window.before - first * window.dilation)
        narrowed.append(window)
    if kept.shape != weights.shape and is_finite(weights):
        return kept, narrowed
    return weights, list(windows)


def _reshaped(plan: Plan, weights: Tensor, shape: Shape) -> Tensor:
    """A constant stays one."""
    if (known := weights.array) is None:
        return plan.reshape(weights, shape)
    return Tensor.constant(
        np.ascontiguousarray(known).reshape([dims.evaluate(d, {}) for d in shape])
    )


def _with_rows_as_taps(
    plan: Plan, data: Tensor, windows: Sequence[Window]
) -> tuple[Tensor, list[Window]]:
    """A few channels are too short a run, so they run on through a whole row of the window."""
    last, axis = windows[-1], data.rank - 2
    data, start = covered(plan, data, axis, last, 0)
    data = plan.dense(data).slice(axis, start, last.count, last.stride)
    shape = (*data.shape[:-1], last.kernel * data.shape[-1])
    data = data.remap(shape, lambda offset, strides: (offset, (*strides[:-1], 1)))
    return data, [*windows[:-1], Window(last.count, 1, 1, 1, 0, 0, last.count)]


def _spread(plan: Plan, data: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
    """A transposed convolution, whose `windows` move over the result.

    Result cells that are whole strides apart meet the same taps. Each such phase is an ordinary
    convolution with those taps in reverse, so no zero is ever multiplied.
    """
    data = plan.with_unit_stride(data)

    def part(phase: Sequence[int]) -> Tensor:
        own, gathering = weights, []
        for axis, (start, spread) in enumerate(zip(phase, windows), 1):
            taps, window = _phase(spread, start)
            own = own.slice(axis, taps.start, len(taps), taps.step)
            gathering.append(window)
        return convolve(plan, data, own, gathering)

    shape = (data.shape[0], *(w.size for w in windows), weights.shape[0] * weights.shape[-1])
    return interleaved(plan, part, [window.stride for window in windows], shape, data.dtype)


def _phase(spread: Window, start: int) -> tuple[range, Window]:
    """For the result's cells from `start` on: the taps that reach them, and their window."""
    stride = spread.stride
    dilation = spread.dilation
    shift = start + dims.evaluate(spread.before, {})
    meeting = (t for t in reversed(range(spread.kernel)) if (shift - t * dilation) % stride == 0)
    common = math.gcd(stride, dilation)
    taps = range(next(meeting, -1), -1, -stride // common)
    before = (taps.start * dilation - shift) // stride
    count = dims.ceildiv(spread.size - start, stride)
    return taps, Window(spread.count, len(taps), 1, dilation // common, before, 0, count)


def _orders(spec: Convolving) -> tuple[str, list[tuple[int, ...]]]:
    """The weight's channel axes, and the transposes of data, weight and result to canonical."""
    letters = "IO" if isinstance(spec, transposed.TransposedConvolution) else "OI"
    return letters, spec.permutations()


def _windows(spec: Convolving, *shapes: Shape) -> list[Window]:
    assert isinstance(spec, ops.Convolution | transposed.TransposedConvolution)
    return spec.windows(ShapeRules(), *map(permute, shapes, _orders(spec)[1]))


def oriented(spec: Convolving, data: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, list[Window]]:
    """An op's operands and windows as `convolve` takes them."""
    letters, (of_data, of_weight, _) = _orders(spec)
    windows = _windows(spec, data.shape, weight.shape)
    data, weight = channels_last(data.transpose(of_data)), weight.transpose(of_weight)
    taps = (window.kernel for window in windows)
    split = (spec.groups, weight.shape[0] // spec.groups, weight.shape[1], *taps)
    weight = weight.resized((split[0] * split[1], *split[2:])).reshape(split)
    weight = weight.transpose((0, *range(3, weight.rank), *(1 + letters.index(c) for c in "IO")))
    return data.resized((*data.shape[:-1], spec.groups * weight.shape[-2])), weight, windows


def restored(spec: Convolving, result: Tensor) -> Tensor:
    """A channels-last result in the op's layout."""
    return channels_first(result).transpose(inverse(_orders(spec)[1][2]))


def _widened(op: TensorOp, *operands: Tensor) -> list[Tensor]:
    return [each.cast(wider(result_dtype(op), "int32")) for each in operands]


@lowers(Conv1d, Conv2d, Conv3d, refuse=mixes_floats)
def _convolution(plan: Plan, op: TensorOp, data: Tensor, weight: Tensor) -> Tensor:
    operands = oriented(op.spec_as(Convolving), *_widened(op, data, weight))
    result = convolve(plan, *operands, has_many_zeros(op.inputs[0]))
    return restored(op.spec_as(Convolving), result).cast(result_dtype(op))


def _unusual_phases(op: TensorOp) -> str | None:
    windows = _windows(op.spec_as(Convolving), *(tensor_type(each).shape for each in op.inputs))
    if not dims.is_static([window.before for window in windows]):
        return "native must know the padding before the program runs"
    if math.prod(window.stride for window in windows) > _MOST_PHASES:
        return f"native takes strides whose product is at most {_MOST_PHASES}"
    return mixes_floats(op)


@lowers(
    transposed.Conv1dTranspose,
    transposed.Conv2dTranspose,
    transposed.Conv3dTranspose,
    refuse=_unusual_phases,
)
def _transposed_convolution(plan: Plan, op: TensorOp, data: Tensor, weight: Tensor) -> Tensor:
    result = _spread(plan, *oriented(op.spec_as(Convolving), *_widened(op, data, weight)))
    return restored(op.spec_as(Convolving), result).cast(result_dtype(op))
