"""Matrix products, convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, bit_width, extremes, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.layouts import moved_axis
from xrelay.dialects.ops.convolution import Convolution
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.pooling import AvgPool, MaxPool, Pool
from xrelay.dialects.ops.transposed_convolution import TransposedConvolution
from xrelay.dialects.ops.windows import Window, inverse
from xrelay.formats.onnx.writer import integers
from xrelay.formats.onnx.writer.dtypes import NoKernel
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.site import Site, exports


def of_each_rank(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in (1, 2, 3)]


def _widened(site: Site, *operands: Tensor) -> list[Tensor]:
    """The operands in the dtype in which their products are summed."""
    dtype = max(site.result.dtype, *(each.dtype for each in operands), key=bit_width)
    if operands[0].dtype not in FLOAT and dtype not in FLOAT:
        dtype = "int64" if bit_width(dtype) > 32 else "int32"
    elif dtype not in FLOAT:
        dtype = max(site.result.dtype, operands[0].dtype, key=FLOAT.__contains__)
    return [each.cast(dtype) for each in operands]


@exports("nn.matmul", "nn.batch_matmul", "nn.dense")
def matmul(site: Site, spec: MatrixProduct, *operands: Tensor) -> Tensor:
    a, b = _widened(site, *operands)
    if a.rank == b.rank == 2 and a.dtype in FLOAT and any(spec.transposes):
        return site.op("Gemm", a, b, transA=spec.transposes[0], transB=spec.transposes[1])
    oriented = (
        site.move_axis(x, -1, -2, x.rank) if swap and x.rank > 1 else x
        for x, swap in zip((a, b), spec.transposes)
    )
    return site.op("MatMul", *oriented)


def _geometry(windows: Sequence[Window], pads: Sequence[tuple[Dim, Dim]] = ()) -> dict[str, Any]:
    dilations = [window.dilation for window in windows]
    return {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": [width for side in zip(*pads) for width in side] or None,
    }


def _declared_pads(windows: Sequence[Window]) -> list[tuple[Dim, Dim]]:
    return [(window.before, window.after) for window in windows]


def _has_kernel(x: Tensor) -> bool:
    """Whether onnxruntime can convolve it and average its windows."""
    return x.dtype in FLOAT and x.dtype != "float64"


def _taps(site: Site, x: Tensor, windows: Sequence[Window], fill: int | None = None) -> Tensor:
    """The cells of every window, as [batch, channels, *kernel, *positions]."""
    x, count = site.pad(x, _full_pads(windows), fill), len(windows)
    for index, window in enumerate(windows):
        offsets = site.op("Unsqueeze", site.arange(window.kernel) * window.dilation, [1])
        places = offsets + site.arange(window.count) * window.stride
        x = site.op("Gather", x, places, axis=2 + 2 * index)
    return site.transpose(x, [0, 1, *range(2, 2 + 2 * count, 2), *range(3, 3 + 2 * count, 2)])


def _by_product(
    site: Site, spec: Convolution, x: Tensor, weight: Tensor, windows: Sequence[Window]
) -> Tensor:
    """A convolution as a matrix product, which unlike `Conv` takes integers and float64."""
    batch, outputs, counts = x.shape[0], weight.shape[0], [window.count for window in windows]
    depth = dims.product(weight.shape[1:])
    cells = site.reshape(_taps(site, x, windows), (batch, spec.groups, depth, dims.product(counts)))
    rows = site.reshape(weight, (spec.groups, outputs // spec.groups, depth))
    return site.reshape(site.op("MatMul", rows, cells), (batch, outputs, *counts))


def _canonical(site: Site, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Transposes the integers of a dequantised tensor, so that a runtime still sees the unit."""
    node = x.node
    if node is None or node.op_type != "DequantizeLinear" or "block_size" in node.attributes:
        return site.transpose(x, axes)
    integers, *parameters = node.inputs
    if integers is None or "int8" not in integers.dtype or list(axes) == sorted(axes):
        return site.transpose(x, axes)
    known = integers.value
    moved = (
        site.transpose(integers, axes) if known is None else site.constant(known.transpose(axes))
    )
    options = {name: moved_axis(axis, axes) for name, axis in node.attributes.items()}
    (result,) = site.graph.node(node.op_type, [moved, *parameters], [x.dtype], **options)
    return result.shaped(x.shape[axis] for axis in axes)


def convolve(
    site: Site, spec: Convolution, op_type: str, x: Tensor, weight: Tensor, *zero_points: Tensor
) -> Tensor:
    of_data, of_weight, of_result = spec.permutations()
    x, weight = _canonical(site, x, of_data), _canonical(site, weight, of_weight)
    windows = spec.windows(ShapeRules(conditional=True), x.shape, weight.shape)
    if op_type == "Conv" and not _has_kernel(x):
        return site.transpose(_by_product(site, spec, x, weight, windows), inverse(of_result))
    pads = _declared_pads(windows)
    if not dims.is_static(sum(pads, ())):
        x, pads = site.pad(x, pads, zero_points[0] if zero_points else None), []
    result = site.op(
        op_type, x, weight, *zero_points, group=spec.groups, **_geometry(windows, pads)
    )
    return site.transpose(result, inverse(of_result))


@exports(*of_each_rank("nn.conv{}d"))
def convolution(site: Site, spec: Convolution, x: Tensor, weight: Tensor) -> Tensor:
    if {x.dtype, weight.dtype} <= {"int8", "uint8"}:
        return convolve(site, spec, "ConvInteger", x, weight)
    return convolve(site, spec, "Conv", *_widened(site, x, weight))


@exports(*of_each_rank("nn.conv{}d_transpose"))
def transposed(site: Site, spec: TransposedConvolution, *operands: Tensor) -> Tensor:
    if operands[0].dtype not in FLOAT:
        raise NoKernel(f"ONNX's ConvTranspose does not take {operands[0].dtype}")
    *orders, of_result = spec.permutations()
    x, weight = (_canonical(site, *each) for each in zip(_widened(site, *operands), orders))
    windows = spec.windows(ShapeRules(conditional=True), x.shape, weight.shape)
    crops: list[Any] = [(w.before, w.overhang) for w in windows]
    is_plain = dims.is_static(sum(crops, ())) and all(
        -after < window.stride for (_, after), window in zip(crops, windows)
    )
    if is_plain:
        options = _geometry(windows, [(before, max(after, 0)) for before, after in crops])
        options["output_padding"] = [max(-after, 0) for _, after in crops]
        result = site.op("ConvTranspose", x, weight, group=spec.groups, **options)
    else:
        whole = site.op("ConvTranspose", x, weight, group=spec.groups, **_geometry(windows))
        result = site.pad(whole, [(-before, -after) for before, after in crops])
    return site.transpose(result, inverse(of_result))


def _pool_attributes(site: Site, spec: Pool, windows: Sequence[Window]) -> dict[str, Any] | None:
    """None where ONNX's own padding would not do, or where runtimes refuse it."""
    pads: list[Any] = _declared_pads(windows)
    if not dims.is_static(sum(pads, ())):
        plain = all(w.dilation == 1 and w.kernel >= w.stride for w in windows)
        return _geometry(windows) | {"auto_pad": spec.auto_pad.upper()} if plain else None
    if any(max(pair) >= window.kernel for pair, window in zip(pads, windows)):
        return None
    rounds_up = spec.ceil_mode and not spec.auto_pad
    if rounds_up and not spec.drop_padded_window:
        last_starts = (((w.count - 1) * w.stride, w.size + w.before - 1) for w in windows)
        if not all(dims.proves_le(*pair) for pair in last_starts):
            return None
    elif rounds_up:  # the first opset whose shape rule drops that window
        site.graph.model.need_opset(22)
    return _geometry(windows, pads) | {"ceil_mode": rounds_up or None}


def _full_pads(windows: Sequence[Window]) -> list[tuple[Dim, Dim]]:
    return [(window.before, window.overhang) for window in windows]


@exports(*of_each_rank("nn.max_pool{}d"))
def max_pool(site: Site, spec: MaxPool, x: Tensor) -> Sequence[Tensor]:
    x = _canonical(site, x, spec.permutation)
    windows = spec.windows(ShapeRules(conditional=True), x.shape)
    lowest, _ = extremes(numpy_dtype(x.dtype))
    if x.dtype in ("int64", "uint64") and not spec.return_indices:  # no float holds these
        taps, kernel_axes = _taps(site, x, windows, lowest), list(range(2, 2 + len(windows)))
        largest = site.op("ReduceMax", taps, kernel_axes, keepdims=False)
        return [site.transpose(largest, inverse(spec.permutation))]
    options = _pool_attributes(site, spec, windows)
    if options is None:
        if spec.return_indices:
            raise Error("ONNX has no indices for windows that start in the padding")
        x, options = site.pad(x, _full_pads(windows), lowest), _geometry(windows)
    order = spec.storage_order or None
    results = site.ops("MaxPool", len(site.results), x, storage_order=order, **options)
    return [site.transpose(result, inverse(spec.permutation)) for result in results]


@exports(*of_each_rank("nn.avg_pool{}d"))
def avg_pool(site: Site, spec: AvgPool, x: Tensor) -> Tensor:
    x = _canonical(site, x, spec.permutation)
    windows = spec.windows(ShapeRules(conditional=True), x.shape)
    if _has_kernel(x) and (options := _pool_attributes(site, spec, windows)):
        result = site.op("AveragePool", x, count_include_pad=spec.count_include_pad, **options)
        return site.transpose(result, inverse(spec.permutation))

    def summed(data: Tensor, windows: Sequence[Window]) -> Tensor:
        kernel_axes = list(range(2, 2 + len(windows)))
        return integers.total(site, _taps(site, data, windows), kernel_axes, keepdims=False)

    total = summed(x, windows)
    if spec.count_include_pad:
        windows = [w._replace(size=w.size + w.before + w.after, before=0) for w in windows]
    cells = summed(site.full((1, 1, *(w.size for w in windows)), 1, "float32"), windows)
    return site.transpose(
        total / site.op("Max", cells, 1).cast(total.dtype), inverse(spec.permutation)
    )
