"""Ops that reshape, move, make and pad tensors."""

from collections.abc import Sequence

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ops import blocks, creation, movement, padding, reshape
from xrelay.formats.onnx.writer.graph import Tensor
from xrelay.formats.onnx.writer.site import Site, exports, twin

twin("ndarray_size", "Size")


@exports("reshape", "contrib_reverse_reshape", "nn.batch_flatten")
def reshape_(site: Site, spec: reshape.Reshaping, x: Tensor) -> Tensor:
    if not site.supplied:
        return site.reshape(x, spec.new_shape(ShapeRules(conditional=True), x.shape))
    assert isinstance(spec, reshape.Reshape)
    if spec.reverse:
        site.require_static("newshape")
    return site.op("Reshape", x, site.argument("newshape"), allowzero=spec.allowzero)


@exports("squeeze")
def squeeze(site: Site, spec: reshape.Squeeze, x: Tensor) -> Tensor:
    if x.rank == site.result.rank:
        return x
    ones = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    return site.op("Squeeze", x, site.argument("axis") or ones)


@exports("expand_dims")
def expand_dims(site: Site, spec: reshape.ExpandDims, x: Tensor) -> Tensor:
    for _ in range(site.result.rank - x.rank if _is_single(site, spec) else 1):
        x = site.op("Unsqueeze", x, site.argument("axis"))
    return x


def _is_single(site: Site, spec: reshape.ExpandDims) -> bool:
    supplier = site.supplied.get("axis")
    return not (supplier.rank if supplier else isinstance(spec.axis, tuple))


@exports("transpose")
def transpose(site: Site, spec: movement.Transpose, x: Tensor) -> Tensor:
    return site.transpose(x, spec.permutation(x.rank))


@exports("split")
def split(site: Site, spec: movement.Split, x: Tensor) -> Sequence[Tensor]:
    lengths = site.argument("sizes") or site.vector(t.shape[spec.axis] for t in site.results)
    return site.ops("Split", len(site.results), x, lengths, axis=spec.axis)


@exports("strided_slice")
def strided_slice(site: Site, spec: movement.StridedSlice, x: Tensor) -> Tensor:
    if site.supplied or not dims.is_static((*(spec.strides or ()), *(spec.axes or ()))):
        return _runtime_slice(site, spec, x)
    ranges = spec.ranges(x.shape)
    if not ranges:
        return x
    strides = [stride for _, stride, _ in ranges.values()]
    complete = len(spec.begin) == len(spec.end) == len(ranges) and spec.slice_mode != "size"
    if complete and all(dims.proves_le(1, stride) for stride in strides):
        return site.op("Slice", x, *map(site.vector, (spec.begin, spec.end, ranges, strides)))
    starts, stops = [], []
    for start, stride, length in ranges.values():
        # A stop before the first element can be written only as far beyond the other end.
        start = dims.maximum(start, 0)
        stop = start + stride * length
        starts.append(start)
        stops.append(dims.select(dims.Relation(0, "<=", stop), stop, -(2**62)))
    return site.op("Slice", x, *map(site.vector, (starts, stops, ranges, strides)))


def _runtime_slice(site: Site, spec: movement.StridedSlice, x: Tensor) -> Tensor:
    axes = site.argument("axes")
    count = site.length("axes") or max(map(site.length, ("begin", "end", "strides")))

    def extended(name: str, defaults: Tensor) -> Tensor:
        given, length = site.argument(name), site.length(name)
        if given is None or length == count:
            return given or defaults
        if length > count:
            return site.slice(given, 0, 0, count)
        return site.op("Concat", given, site.slice(defaults, 0, length, count), axis=0)

    strides = extended("strides", site.constant([1] * count, "int64"))
    begin = extended("begin", site.op("Where", strides < 0, -1, 0))
    end = extended("end", site.op("Where", strides < 0, 0, 2**62))
    # Going backward, onnxruntime reads the largest int32 or int64 as the start of the axis.
    end = site.where(strides < 0, site.op("Min", end, 2**31 - 2), end)
    if spec.slice_mode == "clamp":
        return site.op("Slice", x, begin, end, axes, strides)
    sizes = site.op("Gather", site.op("Shape", x), axes or list(range(count)))
    start = site.where(begin < 0, begin + sizes, begin)
    if spec.slice_mode == "size":
        start = site.op("Min", site.op("Max", start, 0), sizes)
        stop = site.where(end < 0, sizes, start + site.op("Min", end, sizes))
        return site.op("Slice", x, start, stop, axes)
    # A backward slice from before the data is empty in Python, and has one element in ONNX.
    end = site.where(site.op("And", strides < 0, start < 0), 0, end)
    return site.op("Slice", x, begin, end, axes, strides)


@exports("broadcast_to")
def broadcast_to(site: Site, spec: movement.BroadcastTo, x: Tensor) -> Tensor:
    return site.op("Expand", x, site.argument("shape"))


@exports("tile")
def tile(site: Site, spec: movement.Tile, x: Tensor) -> Tensor:
    rank, reps = site.result.rank, site.argument("reps")
    if x.rank < rank:
        x = site.op("Unsqueeze", x, list(range(rank - x.rank)))
    if missing := rank - site.length("reps"):
        reps = site.op("Concat", [1] * missing, reps, axis=0)
    return site.op("Tile", x, reps) if rank else x


@exports("nn.depth_to_space", "nn.space_to_depth")
def move_blocks(site: Site, spec: blocks.BlockMovement, x: Tensor) -> Tensor | None:
    if spec.layout != "NCHW":
        return None
    if isinstance(spec, blocks.DepthToSpace):
        return site.op("DepthToSpace", x, blocksize=spec.block_size, mode=spec.mode)
    return site.op("SpaceToDepth", x, blocksize=spec.block_size) if spec.mode == "DCR" else None


@exports("nn.pad")
def pad(site: Site, spec: padding.Pad, x: Tensor, value: Tensor | None = None) -> Tensor:
    if x.rank == 0:
        return x
    value = value and value.cast(x.dtype)
    if site.supplied or not dims.is_static(spec.axes or ()):
        pads = site.argument("pads") or site.vector(
            n for s in zip(*spec.pad_width or ()) for n in s
        )
        return site.op("Pad", x, pads, value, site.argument("axes"), mode=spec.pad_mode)
    widths = spec.widths(x.rank)
    if spec.pad_mode == "reflect" and not all(map(_reflects_once, x.shape, widths)):
        return _reflect_far(site, x, widths)
    return site.op(
        "Pad", x, site.vector(n for side in zip(*widths) for n in side), value, mode=spec.pad_mode
    )


def _reflects_once(size: Dim, widths: tuple[Dim, Dim]) -> bool:
    widest, kept = dims.maximum(*widths), size + sum(dims.minimum(each, 0) for each in widths)
    return dims.proves_le(widest, 0) or dims.proves_le(widest + 1, kept)


def _reflect_far(site: Site, x: Tensor, widths: Sequence[tuple[Dim, Dim]]) -> Tensor:
    """Runtimes reflect only once, so what may be wider picks its elements by index."""
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths)):
        if before or after:
            first = dims.maximum(-before, 0)
            last = size - first + dims.minimum(after, 0) - 1
            places = site.arange(size + before + after) - site.scalar(before + first)
            period, turn = site.scalar(dims.maximum(2 * last, 1)), site.scalar(last)
            folded = turn - site.op("Abs", site.op("Mod", places, period) - turn)
            x = site.op("Gather", x, folded + site.scalar(first), axis=axis)
    return x


@exports("shape_of")
def shape_of(site: Site, spec: creation.ShapeOf, x: Tensor) -> Tensor:
    return site.op("Shape", x, start=spec.start or None, end=spec.end)


@exports("dims")
def dims_(site: Site, spec: creation.Dims) -> Tensor:
    return site.reshape(site.vector(spec.values).shaped((len(spec.values),)), spec.shape)


@exports("full")
def full(site: Site, spec: creation.Full, value: Tensor) -> Tensor:
    return site.op("Expand", value.cast(site.result.dtype), site.argument("shape"))


@exports("arange")
def arange(site: Site, spec: creation.Arange) -> Tensor:
    """Runtimes add up a float step, so the elements are computed from their positions."""
    names = ("start", "stop", "step")
    floats = [isinstance(getattr(spec, name), float) for name in names]
    if not any(floats) and not any(each.dtype in FLOAT for each in site.supplied.values()):
        return site.op("Range", *map(site.scalar_argument, names))
    start, stop, step = (site.scalar_argument(name, "float64") for name in names)
    (length,) = site.result.shape
    count = length if isinstance(length, int) else site.op("Ceil", (stop - start) / step)
    positions = site.arange(count if isinstance(count, int) else count.cast("int64"))
    wide = "float64" if site.result.dtype in FLOAT else "int64"
    return start.cast(wide) + positions.cast(wide) * step.cast(wide)
