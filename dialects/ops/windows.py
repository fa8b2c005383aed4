"""The geometry of sliding windows, which convolutions and pools share."""

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import Fusion, OpDef
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules


class Window(NamedTuple):
    """How a window moves along one spatial axis."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    """The declared padding; with `ceil_mode` the last window may reach past it."""
    count: Dim  # type: ignore[assignment]
    """The number of positions."""

    @property
    def overhang(self) -> Dim:
        """How far the last window reaches past the data. It is negative if that stops short."""
        reach = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return reach - self.before - self.size


def spatial_letters(rank: int) -> str:
    return "DHW"[-rank:]


def layout_permutation(layout: str, canonical: str) -> tuple[int, ...]:
    """The transpose that takes data in `layout` (the canonical one if empty) to `canonical`."""
    layout = layout or canonical
    if sorted(layout) != sorted(canonical):
        raise Error(f"layout '{layout}' must be an order of the letters {canonical}")
    return tuple(map(layout.index, canonical))


def spatial_axes(layout: str, rank: int) -> tuple[int, ...]:
    """The axes D, H and W, as far as a tensor of this rank has them."""
    return layout_permutation(layout, "NC" + spatial_letters(max(rank - 2, 1)))[2:]


def permute(shape: Shape, permutation: tuple[int, ...]) -> Shape:
    return tuple(shape[axis] for axis in permutation)


def inverse(permutation: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(permutation.index(axis) for axis in range(len(permutation)))


class Windowed(OpDef, fusion=Fusion.ANCHOR):
    """`padding` has one entry for all sides, one for each axis, or all starts then all ends.

    `auto_pad` is ONNX's: pad so that there are `ceil(size / stride)` positions.
    """

    spatial_rank: ClassVar[int]
    strides: tuple[int, ...] = (1,)
    padding: tuple[int, ...] = (0,)
    dilation: tuple[int, ...] = (1,)
    auto_pad: Literal["", "same_upper", "same_lower"] = ""

    def per_axis(self, name: str, values: tuple[int, ...], least: int = 1) -> tuple[int, ...]:
        if len(values) not in (1, self.spatial_rank) or min(values) < least:
            raise Error(f"'{name}' must be {self.spatial_rank} numbers of {least} or more")
        return values * (self.spatial_rank // len(values))

    def pads(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        rank, padding = self.spatial_rank, self.padding
        halves = (
            (padding[:rank], padding[rank:]) if len(padding) == 2 * rank else (padding, padding)
        )
        return self.per_axis("padding", halves[0], 0), self.per_axis("padding", halves[1], 0)

    def slide(
        self,
        rules: ShapeRules,
        sizes: Shape,
        kernels: tuple[int, ...],
        ceil_mode: bool = False,
        drop_padded_window: bool = False,
    ) -> list[Window]:
        strides = self.per_axis("strides", self.strides)
        dilations = self.per_axis("dilation", self.dilation)
        windows = []
        before: Dim
        after: Dim
        for size, kernel, stride, dilation, before, after in zip(
            sizes, self.per_axis("kernel", kernels), strides, dilations, *self.pads()
        ):
            extent = (kernel - 1) * dilation + 1
            if self.auto_pad:
                count = dims.ceildiv(size, stride)
                total = dims.maximum((count - 1) * stride + extent - size, 0)
                before = total // 2 if self.auto_pad == "same_upper" else total - total // 2
                after = total - before
            else:
                room = size + before + after - extent
                count = (dims.ceildiv(room, stride) if ceil_mode else room // stride) + 1
                if ceil_mode and drop_padded_window:
                    count = dims.minimum(count, dims.ceildiv(size + before, stride))
                rules.at_most(0, count, "the window fits in the padded data")
            windows.append(Window(size, kernel, stride, dilation, before, after, count))
        return windows


def window_taps(data: Array, windows: list[Window], fill: object) -> Iterator[Array]:
    """For each kernel position in row-major order, the view of the cells that it meets.

    The windows move along the last axes of `data`, which is padded with `fill`.
    """
    spans: Any = windows
    sizes = tuple(w.before + w.size + max(w.overhang, 0) for w in spans)
    if sizes != data.shape[-len(sizes) :]:
        padded = np.full((*data.shape[: -len(sizes)], *sizes), fill, data.dtype)
        padded[(..., *(slice(w.before, w.before + w.size) for w in spans))] = data
        data = padded
    choices = [
        [slice(tap * dilation, tap * dilation + count * stride, stride) for tap in range(kernel)]
        for _, kernel, stride, dilation, _, _, count in spans
    ]
    return (data[(..., *index)] for index in itertools.product(*choices))
