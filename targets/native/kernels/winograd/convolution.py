"""Convolution by Winograd's method, which needs up to four times fewer products.

The result's two innermost axes are cut into *patches*. The data under a patch and the weights are
both taken to their values at a grid of points, where convolving is one matrix product for each
point, and the patch is interpolated from those. Along any further axis, each of the window's
*planes* counts as more channels.

The transforms would smear an outlier, an infinity or a NaN over the patch, so one that is not safe
(see `safety.py`) or not finite is computed directly.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.ops.windows import Window
from xrelay.targets.native.kernel import AnyShapeKernel, Kernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.kernels.products.tiles import RegisterTile, fetched_share, micro_kernel
from xrelay.targets.native.kernels.tasks import ceildiv, part
from xrelay.targets.native.kernels.windows.images import (
    Image,
    Sliding,
    assumed_images,
    epilogue_by_group,
    share_inside,
)
from xrelay.targets.native.kernels.winograd.safety import are_often_safe, channel_factors
from xrelay.targets.native.kernels.winograd.schemes import Patch, Scheme
from xrelay.targets.native.kernels.winograd.transforms import (
    data_function,
    direct_function,
    result_function,
)
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan, identity_of
from xrelay.targets.native.tensors import Assignment, Tensor, dense_strides, typical

_MOST_SHARED = 32
"""Up to so many patches, threads share the transformed data and divide the weights."""
_LEAST_IN_BLOCK, _MOST_IN_BLOCK = 26, 64
_GAP = 16
"""Elements between the points' matrices, which would else compete for the same cache sets."""
_FETCH_BYTES_PER_CYCLE = 3
"""Less than a core gets from main memory, as transformed weights cost room as well as time."""
_SIDES = 2, 4
_SIDE_TIMES_CHANNELS, _LEAST_SIDE = 4096, 8
"""For an image of unknown size. A network's images shrink as its channels grow."""


def possible_patches(windows: Sequence[Window]) -> list[Patch]:
    """Those with one side along both axes, so that a network needs few kinds."""
    patches = (
        Patch(*(Scheme(w.kernel, side if w.kernel > 1 else 1) for w in windows[-2:]))
        for side in _SIDES
    )
    if any(w.stride > 1 for w in windows[-2:]):
        return []
    return [p for p in patches if p.pixels > 1 and all(scheme.is_possible for scheme in p)]


def _grid(batch: Dim, windows: Sequence[Window], patch: Patch) -> Shape:
    """The patches along each axis. Those of a dilated window interleave."""
    inner = zip(windows[-2:], patch)
    counts = (dims.ceildiv(w.count, s.side * w.dilation) * w.dilation for w, s in inner)
    return batch, *(window.count for window in windows[:-2]), *counts


def best_patch(
    cpu: Cpu, batch: Dim, windows: Sequence[Window], weights: Array, speed: float
) -> Patch | None:
    """The patches that take the fewest cycles. None if the direct kernel is best.

    `speed` is that kernel's, in multiples of float32's.
    """
    *taps, channels, outputs = weights.shape
    planes, images = math.prod(taps[:-2]), assumed_images(batch)
    side = max(_SIDE_TIMES_CHANNELS // channels, _LEAST_SIDE)
    windows = [
        w if isinstance(w.count, int) else w._replace(count=min(typical(w.count), side))
        for w in windows
    ]
    vectors = planes * ceildiv(channels, cpu.lanes) + ceildiv(outputs, cpu.lanes)

    def multiplying(rows: float, matrices: int) -> float:
        products = rows * max(outputs, cpu.lanes) / (2 * cpu.lanes)
        return planes * channels * max(products, matrices * outputs * 4 / _FETCH_BYTES_PER_CYCLE)

    def cycles(patch: Patch) -> float:
        rows = math.prod(map(typical, _grid(images, windows, patch))) * patch.points
        return multiplying(rows, patch.points) + rows * (vectors * 5 + 8)

    if (best := min(possible_patches(windows), key=cycles, default=None)) is None:
        return None
    rows = images * math.prod(typical(w.count) for w in windows) * best.taps
    direct = multiplying(rows * math.prod(map(share_inside, windows[-2:])), best.taps) / speed
    return best if cycles(best) < direct and are_often_safe(_flat(weights)) else None


def _flat(weights: Array) -> Array:
    """As [rows, columns, inputs, outputs], where the inputs are the channels of all planes."""
    *_, rows, columns, channels, outputs = weights.shape
    planes = weights.reshape(-1, rows, columns, channels, outputs)
    return np.moveaxis(planes, 0, 2).reshape(rows, columns, -1, outputs)


class PatchBlocks(NamedTuple):
    """Each of a group's blocks of patches has so many runs of panels.

    Either a step before transforms all the `shared` patches, or each task does its own block.
    """

    tasks: Count
    blocks: Count
    runs: Count
    shared: Count


def choose_blocks(
    groups: Number, patches: Number, panels: Number, fitting: Number, threads: Number
) -> PatchBlocks:
    """`fitting` is how many patches the cache has room for."""
    most = fitting.at_least(_LEAST_IN_BLOCK).at_most(_MOST_IN_BLOCK)
    threads = threads.ceildiv(groups)
    count = patches.ceildiv(most).rounded_up(threads).at_most(patches.ceildiv(6))
    are_few = (patches <= _MOST_SHARED) & groups.equals(1) & (panels >= threads)
    runs = threads.ceildiv(count).at_most(panels)
    # One task more than there are threads would take as long as twice as many.
    fewer = (threads // runs).at_most(count).at_least(patches.ceildiv(most))
    count = are_few.select(patches.at_most(1), (count < threads).select(fewer, count))
    runs = are_few.select(panels, runs)
    return PatchBlocks(groups * count * runs, count, runs, are_few.select(patches, 0))


@dataclass
class Winograd(Sliding):
    """Channels-last `data` with constant `weights` of [*taps, channels, all groups' outputs]."""

    data: Tensor
    weights: Array
    windows: Sequence[Window]
    patch: Patch
    shape: Shape
    groups: int
    dtype: str = "float32"

    @cached_property
    def _grid(self) -> Shape:
        return _grid(self.shape[0], self.windows, self.patch)

    @cached_property
    def _weights(self) -> Array:
        return _flat(self.weights)

    @property
    def _planes(self) -> int:
        return math.prod(self.weights.shape[:-4])

    @property
    def _outputs(self) -> int:
        """The outputs of one group."""
        return self.weights.shape[-1] // self.groups

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        points, patches = self.patch.points, dims.product(self._grid)
        spans = [
            w._replace(kernel=scheme.cells, count=w.count + w.dilation)
            for w, scheme in zip(self.windows[-2:], self.patch)
        ]
        image = Image.of(plan, self.data, [*self.windows[:-2], *spans])
        epilogue = epilogue_by_group(
            plan, work, result, (*self.shape[:-1], self.groups, self._outputs)
        )
        channels, inputs, outputs = self.weights.shape[-2], self._weights.shape[2], self._outputs
        tile = RegisterTile.fitting(plan.cpu, self.dtype, outputs)
        panels, spare = ceildiv(outputs, tile.width), -channels % tile.lanes
        row = ceildiv(inputs + spare, tile.lanes) * tile.lanes
        fitting = plan.cpu.level2_bytes // 2 // (points * (row + tile.width) * 4)
        tasks, *blocks = plan.choose(
            choose_blocks, self.groups, patches, panels, fitting, plan.threads
        )

        def room(most: int) -> Dim:
            """A matrix for each point, and one more whose rows start with 1 if they are safe."""
            return (points + 1) * (dims.minimum(patches, most) * row + _GAP)

        common = plan.allocate((room(_MOST_SHARED),), self.dtype).load.buffer

        def transform(kernel: Kernel, group: Int, patch: Int, out: Pointer, size: Value) -> None:
            function = kernel.argument(data_function(plan.cpu, self.patch, spare != 0))
            table, stride = self._addresses(kernel, image, group, patch), size + _GAP
            sizes = map(kernel.argument, (self._planes, channels))
            factors = kernel.address(self._factors(plan)) + group * kernel.argument(4 * inputs)
            _, *extent = self._place(kernel, patch)
            is_safe = kernel.call(function, table, *sizes, out, stride, factors, *extent)
            (out + points * stride).store(is_safe.cast(self.dtype))

        kernel = AnyShapeKernel(plan.cpu)
        pitch = kernel.argument(row)
        start = kernel.address(common) + kernel.task * pitch
        transform(kernel, 0, kernel.task, start, kernel.argument(patches) * pitch)
        plan.launch(kernel, blocks[-1], "winograd data")

        kernel = AnyShapeKernel(plan.cpu)
        count, runs, shared = map(kernel.argument, blocks)
        pitch, depth, all_panels = map(kernel.argument, (row, inputs, panels))
        run, block = kernel.task % runs, kernel.task // runs % count
        group = kernel.task // runs // count
        top, bottom = part(kernel.argument(patches), block, count)
        own, height = kernel.scratch(self.dtype, room(_MOST_IN_BLOCK)), bottom - top
        with kernel.when(shared.equals(0)), kernel.loop(top, bottom) as patch:
            transform(kernel, group, patch, own + (patch - top) * pitch, height * pitch)
        left = Pointer(
            shared.equals(0).select(own.address, kernel.address(common).address), self.dtype
        )
        sums = kernel.scratch(self.dtype, points * (_MOST_IN_BLOCK * tile.width + _GAP))
        sums_stride, tiles = height * tile.width + _GAP, height.ceildiv(tile.rows)
        share = fetched_share(tile.step_bytes, tiles)
        safety, any_safe = left + points * (height * pitch + _GAP), kernel.variable(0)
        with kernel.loop(0, height) as offset:
            any_safe.value |= (safety + offset * pitch).load().cast("int64")
        with kernel.loop(*part(all_panels, run, runs)) as number:
            with kernel.loop(0, points * any_safe.value) as point:
                panel = kernel.address(self._packed(plan, tile))
                panel += ((group * all_panels + number) * points + point) * (depth * tile.width)
                following = (panel + depth * tile.width).view("int8")
                rows = left + point * (height * pitch + _GAP), pitch
                out = sums + point * sums_stride, tile.width
                tile.multiply(kernel, height, inputs, rows, panel, out, (following, share))
            column, is_packed = number * tile.width, kernel.variable(0)
            with (
                kernel.loop(top, bottom) as patch,
                self._finishing(kernel, tile, epilogue.within([group]), patch, column) as pixels,
            ):
                is_wrong = kernel.variable(1)
                with kernel.when((safety + (patch - top) * pitch).load().differs(0)):
                    function = kernel.argument(result_function(tile, self.patch))
                    given = sums + (patch - top) * tile.width, sums_stride
                    is_wrong.value = kernel.call(function, *given, pixels)
                with kernel.when(is_wrong.value.differs(0)):
                    table = self._addresses(kernel, image, group, patch)
                    self._sum_directly(kernel, tile, table, group, column, pixels, is_packed.value)
                    is_packed.value = 1
        flops = 2 * self.patch.taps * inputs * dims.product(self.shape)
        plan.launch(kernel, tasks, "winograd", flops)

    def _corner(self, kernel: Kernel, patch: Int) -> list[Value]:
        """The position of a patch's first pixel in the result."""
        position = kernel.unify(*kernel.unravel(patch, self._grid))
        for axis, scheme in enumerate(self.patch, -2):
            phase = position[axis] % self.windows[axis].dilation
            position[axis] = (position[axis] - phase) * scheme.side + phase
        return position

    def _addresses(self, kernel: Kernel, image: Image, group: Int, patch: Int) -> Pointer:
        table = kernel.scratch("int64", self._planes * self.patch.points)
        image.list_taps(kernel, self._corner(kernel, patch), table)
        if self.groups > 1:
            with kernel.loop(0, self._planes * self.patch.points) as cell:
                skipped = group * kernel.argument(self.weights.shape[-2] * 4)
                (table + cell).store((table + cell).load() + skipped)
        return table

    def _place(self, kernel: Kernel, patch: Int) -> tuple[Int, Value, Value]:
        """The number of a patch's first pixel, and its rows and columns within the result."""
        corner = self._corner(kernel, patch)
        rows, columns = (
            ((kernel.size(w.count + w.dilation - 1) - at) // w.dilation).at_most(scheme.side)
            for at, w, scheme in zip(corner[-2:], self.windows[-2:], self.patch)
        )
        return kernel.dot(corner, dense_strides(self.shape[:-1])), rows, columns

    @contextmanager
    def _finishing(
        self, kernel: Kernel, tile: RegisterTile, epilogue: Epilogue, patch: Int, column: Value
    ) -> Iterator[Pointer]:
        """Gives room for one panel of a patch, and then hands its rows to the epilogue."""
        pixels = kernel.stack(self.dtype, self.patch.pixels * tile.width)
        corner, rows, columns = self._place(kernel, patch)
        down, across = (window.dilation for window in self.windows[-2:])
        together = self.patch.across.side if across == 1 else 1

        @contextmanager
        def neighbours() -> Iterator[tuple[Value, Value, Pointer]]:
            with kernel.loop(0, rows) as row, kernel.loop(0, columns, together) as at:
                first = row * kernel.size(down * self.shape[-2]) + at * across + corner
                given = pixels + (row * self.patch.across.side + at) * tile.width
                yield first, columns.at_most(together), given

        with neighbours() as (first, count, _):
            epilogue.prefetch(kernel, first, count, column, tile.width)
        yield pixels
        with neighbours() as (first, count, given):
            epilogue.apply(kernel, first, count, column, tile.width, (given, tile.width))

    def _sum_directly(
        self,
        kernel: Kernel,
        tile: RegisterTile,
        table: Pointer,
        group: Value,
        column: Value,
        pixels: Pointer,
        is_packed: Value,
    ) -> None:
        weights = self._weights
        inputs = self._weights.shape[2]
        outputs = kernel.argument(self._outputs)
        data, panel = (
            kernel.scratch(self.dtype, n * inputs)
            for n in (self.patch.points, self.patch.taps * tile.width)
        )
        strides = [kernel.argument(stride // weights.itemsize) for stride in weights.strides]
        first = kernel.address(Buffer(self.dtype, weights.size, weights))
        first += (group * outputs + column) * strides[-1]
        function = kernel.argument(direct_function(tile, self.patch))
        multiply = kernel.argument(micro_kernel(tile, True))
        sizes = self._planes, kernel.argument(self.weights.shape[-2]), outputs - column
        kernel.call(
            function, table, pixels, data, panel, first, multiply, is_packed, *sizes, *strides
        )

    def _factors(self, plan: Plan) -> Buffer:
        weights = self._weights

        def pack(flat: Array) -> None:
            flat[:] = np.ravel(
                [channel_factors(each) for each in np.split(weights, self.groups, -1)]
            )

        key = "winograd factors", self.groups, identity_of(weights)
        return plan.packed(key, self.dtype, 4 * self.groups * weights.shape[2], pack)

    def _packed(self, plan: Plan, tile: RegisterTile) -> Buffer:
        """For each panel, its matrix at each point."""
        weights = self._weights
        inputs = self._weights.shape[2]
        matrix = self.patch.weight_transform()
        starts = range(0, self._outputs, tile.width)
        parts = [
            each[..., at : at + tile.width]
            for each in np.split(weights, self.groups, -1)
            for at in starts
        ]
        together = math.gcd(inputs, 8)
        pieces = inputs // together, together * tile.width

        def pack(flat: Array) -> None:
            taps = np.empty((*weights.shape[:3], tile.width), np.float32)
            for panel, own in zip(flat.reshape(len(parts), len(matrix), -1), parts):
                taps[..., : own.shape[-1]] = own
                taps[..., own.shape[-1] :] = 0
                # BLAS would give one large product to threads that then spin in LLVM's way.
                source, target = (each.reshape(-1, *pieces) for each in (taps, panel))
                with np.errstate(all="ignore"):
                    np.matmul(matrix, source.swapaxes(0, 1), out=target.swapaxes(0, 1))

        key = "winograd", self.patch, self.groups, identity_of(weights)
        return plan.packed(key, self.dtype, len(parts) * len(matrix) * inputs * tile.width, pack)
