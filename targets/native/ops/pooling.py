"""Pools over sliding windows."""

from xrelay.dialects import dims
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops import pooling
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernels.windows.channelwise import fold_windows
from xrelay.targets.native.kernels.windows.images import channels_first, channels_last
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Index
from xrelay.targets.native.ops.elementwise import along, divide
from xrelay.targets.native.ops.reductions import SUM, largest
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers
from xrelay.targets.native.tensors import Tensor, apply, inverse


def _with_indices(op: TensorOp) -> str | None:
    return "native does not give a pool's indices" if len(op.results) > 1 else None


@lowers(pooling.AvgPool1d, pooling.AvgPool2d, pooling.AvgPool3d)
@lowers(pooling.MaxPool1d, pooling.MaxPool2d, pooling.MaxPool3d, refuse=_with_indices)
def _pool(plan: Plan, op: TensorOp, data: Tensor) -> Tensor:
    spec = op.spec_as(pooling.Pool)
    data = data.transpose(spec.permutation)
    windows = spec.windows(ShapeRules(), data.shape)
    if isinstance(spec, pooling.MaxPool):
        result = fold_windows(plan, channels_last(data), windows, largest(data.dtype))
    else:
        is_float = data.dtype.startswith("float")
        terms = channels_last(data if is_float else data.cast("int64"))
        result = fold_windows(plan, terms, windows, SUM)
        with_padding = op.spec_as(pooling.AvgPool).count_include_pad
        cells = Tensor.full(result.shape, 1, "int64")
        for axis, window in enumerate(windows, 1):
            cells *= along(_counted_cells(window, with_padding), axis, result)
        cells = apply(Value.at_least, cells, 1).cast(result.dtype)
        counts = plan.settled(cells.reciprocal() if is_float else cells)
        result = result * counts if is_float else apply(divide, result, counts)
        result = result.cast(data.dtype)
    return channels_first(result).transpose(inverse(spec.permutation))


def _taps_within(start: Value, size: Value, kernel: int, dilation: int) -> Value:
    first, end = (((edge - start).at_least(0) + dilation - 1) // dilation for edge in (0, size))
    return end.at_most(kernel) - first.at_most(kernel)


def _counted_cells(window: Window, with_padding: bool) -> Tensor:
    """For each position along an axis, how many of the window's cells its average counts."""
    size, kernel, stride, dilation, before, after, count = window
    if with_padding:
        size, before = size + before + after, 0
    if before == 0 and dims.proves_le((count - 1) * stride + (kernel - 1) * dilation + 1, size):
        return Tensor.full((count,), kernel, "int64")
    starts = Tensor.of((count,), Index.of(-before, (0 if count == 1 else stride,)))
    return apply(_taps_within, starts, size, parameters=(kernel, dilation))
