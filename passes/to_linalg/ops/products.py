"""Matrix products and convolutions, as named ops."""

from typing import Any

from xdsl.dialects import builtin
from xdsl.dialects.linalg import ops as linalg

from xrelay.dialects import dims
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import FLOAT, bit_width
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.matmul import Matmul
from xrelay.dialects.ops.quantization import QuantizedConvolution, QuantizedMatmul
from xrelay.dialects.ops.transposed_convolution import Col2Im, TransposedConvolution
from xrelay.dialects.ops.windows import Window, inverse, permute
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.ops.elementwise import spread
from xrelay.passes.to_linalg.ops.reductions import under_windows
from xrelay.passes.to_linalg.scalars import Scalar, working_dtype
from xrelay.passes.to_linalg.tensors import Index, Tensor, ravel, unravel

_CHANNELS_LAST = (0, 2, 3, 1)


def _widened(result: TensorType, *operands: Tensor) -> list[Tensor]:
    """The operands in the dtype that their products are summed in."""
    dtype = working_dtype(operands[0].dtype)
    if dtype not in FLOAT:
        dtype = "int64" if result.dtype in FLOAT or bit_width(result.dtype) > 32 else "int32"
    return [each.astype(dtype) for each in operands]


def _named(code: Code, kind: Any, a: Tensor, b: Tensor, shape: Shape, **steps: Any) -> Tensor:
    zeros = code.full(shape, a.dtype, 0)
    if a.size == 0 or b.size == 0:
        return zeros
    pair = builtin.TensorType(builtin.i64, [2])
    steps = {name: builtin.DenseIntOrFPElementsAttr.from_list(pair, x) for name, x in steps.items()}
    op = kind([a.ssa, b.ssa], [zeros.ssa], [zeros.ssa.type], **steps)
    return code.result_of(op, shape, a.dtype)


def _swapped(x: Tensor) -> Tensor:
    return x.transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)) if x.rank > 1 else x


def _by_matrix(code: Code, a: Tensor, b: Tensor) -> Tensor:
    """The product with a `b` that is one matrix, so that all the rows of `a` are another."""
    rows, (depth, columns) = dims.product(a.shape[:-1]), b.shape[-2:]
    a, b, leading = a.reshape((rows, a.shape[-1])), b.reshape((depth, columns)), a.shape[:-1]
    return _named(code, linalg.MatmulOp, a, b, (rows, columns)).reshape((*leading, columns))


@lowers(Matmul)
def matmul(code: Code, spec: Matmul, result: TensorType, *operands: Tensor) -> Tensor:
    pairs = zip(_widened(result, *operands), spec.transposes)
    a, b = (_swapped(x) if swap else x for x, swap in pairs)
    a, b = a.reshape((1, *a.shape)[-max(a.rank, 2) :]), b.reshape((*b.shape, 1)[: max(b.rank, 2)])
    if dims.product(b.shape[:-2]) == 1:
        return _by_matrix(code, a, b).reshape(result.shape)
    if dims.product(a.shape[:-2]) == 1:
        return _swapped(_by_matrix(code, _swapped(b), _swapped(a))).reshape(result.shape)
    # xDSL has no `linalg.batch_matmul`. A pointwise convolution with a group for each matrix is
    # the same sum, over the same layout.
    batch = ShapeRules(conditional=True).broadcast(a.shape[:-2], b.shape[:-2])
    a, b = (
        x
        if x.shape[:-2] == batch
        else code.generate(batch + x.shape[-2:], x.dtype, lambda _, v: v, x)
        for x in (a, b)
    )
    groups, (rows, depth), columns = dims.product(batch), a.shape[-2:], b.shape[-1]
    image, weight = (
        b.reshape((1, groups, depth, 1, columns)),
        a.reshape((groups, rows, depth, 1, 1)),
    )
    shape, steps = (1, groups, rows, 1, columns), {"strides": [1, 1], "dilations": [1, 1]}
    return _named(code, linalg.Conv2DNgchwGfchwOp, image, weight, shape, **steps).reshape(
        result.shape
    )


def _convolved(code: Code, x: Tensor, w: Tensor, windows: list[Window], groups: int) -> Tensor:
    """Convolve padded channels-first data. One or three spatial axes are restated as two."""
    batch, filters, counts = x.shape[0], w.shape[0], tuple(each.count for each in windows)
    if len(windows) == 1:
        x, w = (each.reshape((*each.shape[:2], 1, each.shape[2])) for each in (x, w))
        flat = _convolved(code, x, w, [Window(1, 1, 1, 1, 0, 0, 1), *windows], groups)
        return flat.reshape((batch, filters, *counts))
    if len(windows) == 3:  # each place in depth joins the batch, and each tap in depth the channels
        deep, channels, sizes = windows[0], x.shape[1], x.shape[3:]
        planes = code.generate(
            (batch, deep.count, channels, deep.kernel, *sizes),
            x.dtype,
            lambda at: x[at[0], at[2], at[1] * deep.stride + at[3] * deep.dilation, *at[4:]],
        ).reshape((batch * deep.count, channels * deep.kernel, *sizes))
        w = w.reshape((filters, w.shape[1] * deep.kernel, *w.shape[3:]))
        flat = _convolved(code, planes, w, windows[1:], groups)
        return flat.reshape((batch, deep.count, filters, *counts[1:])).transpose((0, 2, 1, 3, 4))
    if groups == 1:
        shape = (batch, filters, *counts)
        return _named(code, linalg.Conv2DNchwFchwOp, x, w, shape, **_steps(windows))
    x = x.reshape((batch, groups, w.shape[1], *x.shape[2:]))
    w, shape = w.reshape((groups, filters // groups, *w.shape[1:])), (groups, filters // groups)
    kind = linalg.Conv2DNgchwGfchwOp
    grouped = _named(code, kind, x, w, (batch, *shape, *counts), **_steps(windows))
    return grouped.reshape((batch, filters, *counts))


def _steps(windows: list[Window]) -> dict[str, list[int]]:
    return {"strides": [w.stride for w in windows], "dilations": [w.dilation for w in windows]}


@lowers(Convolution)
def convolution(code: Code, spec: Convolution, result: TensorType, *operands: Tensor) -> Tensor:
    (x, w), (of_data, of_weight, of_result) = _widened(result, *operands), spec.permutations()
    shapes = permute(x.shape, of_data), permute(w.shape, of_weight)
    windows = spec.windows(ShapeRules(conditional=True), *shapes)
    if spec.groups == 1 and of_data == of_result == inverse(_CHANNELS_LAST):
        x = under_windows(code, x, windows, 0, first=1)
        w = w.transpose([of_weight[axis] for axis in (2, 3, 1, 0)])
        return _named(code, linalg.Conv2DNhwc_HwcfOp, x, w, result.shape, **_steps(windows))
    x = under_windows(code, x.transpose(of_data), windows, 0)
    found = _convolved(code, x, w.transpose(of_weight), windows, spec.groups)
    return found.transpose(inverse(of_result))


@lowers(TransposedConvolution)
def transposed(
    code: Code, spec: TransposedConvolution, result: TensorType, *both: Tensor
) -> Tensor:
    """A convolution of the data, spread out by the strides, with the mirrored weight."""
    *orders, of_result = spec.permutations()
    x, w = (each.transpose(order) for each, order in zip(_widened(result, *both), orders))
    windows = spec.windows(ShapeRules(conditional=True), x.shape, w.shape)
    reaches = [(each.kernel - 1) * each.dilation for each in windows]

    def spread_out(at: Index) -> Scalar:
        places, is_cell = [], code.scalar(1, "bool")
        for cell, each, reach in zip(at[2:], windows, reaches):
            start = cell + (each.before - reach)
            places.append(start // each.stride)
            is_cell &= (start >= 0) & (start % each.stride).equals(0) & (places[-1] < each.count)
        zero = code.scalar(0, x.dtype)
        return code.branch(is_cell, [zero], lambda: [x[at[:2] + places]], lambda: [zero])[0]

    sizes = (each.size + reach for each, reach in zip(windows, reaches))
    data = code.generate((*x.shape[:2], *sizes), x.dtype, spread_out)
    depth, width = w.shape[0] // spec.groups, w.shape[1]

    def mirrored(at: Index) -> Scalar:
        taps = [each.kernel - 1 - tap for each, tap in zip(windows, at[2:])]
        return w[at[0] // width * depth + at[1], at[0] % width, *taps]

    weight = code.generate((width * spec.groups, depth, *w.shape[2:]), w.dtype, mirrored)
    plain = [each._replace(stride=1, count=each.size) for each in windows]
    return _convolved(code, data, weight, plain, spec.groups).transpose(inverse(of_result))


@lowers(Col2Im)
def col2im(code: Code, spec: Col2Im, result: TensorType, data: Tensor) -> Tensor:
    windows, taps = spec.windows(), dims.product(spec.block_shape)

    def element(at: Index) -> Scalar:
        def step(tap: Scalar, total: Scalar) -> list[Scalar]:
            places, covers = [], code.scalar(1, "bool")
            for cell, offset, w in zip(at[2:], unravel(tap, spec.block_shape), windows):
                start = cell + w.before - offset * w.dilation
                places.append((start // w.stride).clip(0, w.count - 1))
                covers &= (places[-1] * w.stride).equals(start)
            block = ravel(places, tuple(w.count for w in windows), code.scalar(0))
            return [total + covers.select(data[at[0], at[1] * taps + tap, block], 0)]

        return code.loop(taps, [code.scalar(0, working_dtype(data.dtype))], step)[0]

    return code.generate(result.shape, result.dtype, element)


def _centered(code: Code, data: Tensor, zero_point: Tensor, dtype: str) -> Tensor:
    wide = "int64" if bit_width(dtype) > 32 else "int32"
    return code.map(wide, lambda x, zero: x.astype(wide) - zero, data, zero_point)


@lowers(QuantizedMatmul)
def quantized_matmul(code: Code, spec: OpDef, result: TensorType, *operands: Tensor) -> Tensor:
    pairs = zip(operands, operands[2:])
    return code.relay.apply(Matmul(), *(_centered(code, *pair, result.dtype) for pair in pairs))


@lowers(QuantizedConvolution)
def quantized_convolution(
    code: Code, spec: QuantizedConvolution, result: TensorType, *operands: Tensor
) -> Tensor:
    centered = (
        _centered(code, x, spread(code, by, zero, x), result.dtype)
        for x, zero, by in zip(operands, operands[2:], spec.channel_axes)
    )
    return code.relay.apply(spec.convolution, *centered)
