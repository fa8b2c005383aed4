"""The micro-kernel for products with so few rows that the speed of memory is all that counts."""

from functools import cache

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.kernels.reductions.sums import LONGEST_IN_FLOAT32, MOST_TILE_ROWS
from xrelay.targets.native.kernels.tasks import spread
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.numbers import Number

FEW_ROWS = 3
STREAMS = 4
"""A core reads several places at once faster than one, and faster than it can prefetch."""
MOST_PANELS = 128
"""The most panels that one task takes."""
PANEL_ROOM = 2 * MOST_TILE_ROWS + 1
"""The rows of sums that `streaming_kernel` needs for each panel. Odd, to spread over a cache."""
_LEAST_BYTES = 16 << 10
"""The bytes of weights that repay handing out a task."""
_WORTH_NARROWING = 8 << 10


def streamed_run(panels: Number, panel_bytes: Number, threads: Number) -> Number:
    """The panels of a task. Streams are slow to start, so a thread gets one task if it can."""
    count = spread(panels * panel_bytes // _LEAST_BYTES, threads)
    return panels.ceildiv(panels.ceildiv(MOST_PANELS).rounded_up(count))


def narrowest(matrix: Array) -> Array:
    """A float32 matrix as a view of bfloat16, if that changes no bit. Otherwise it is as it was.

    Most language models are trained in bfloat16, whatever their files hold.
    """
    if matrix.dtype != np.float32 or matrix.nbytes < _WORTH_NARROWING:
        return matrix
    bits = matrix.view(np.uint32)
    if any(np.bitwise_or.reduce(part, axis=None) & 0xFFFF for part in (bits[0], bits)):
        return matrix
    return matrix[..., None].view(numpy_dtype("bfloat16"))[..., 1]


def streaming_kernel(tile: RegisterTile, counts: range, depth: Dim) -> Code:
    """`left @ panel` for so many panels, and these counts of rows.

    The sums of each panel start `PANEL_ROOM` rows after those of the one before.
    """
    is_long = tile.needs_runs(depth) and not dims.proves_le(depth * tile.terms, LONGEST_IN_FLOAT32)
    return _streaming_kernel(tile, counts, "float64" if is_long else tile.dtype)


@cache
def _streaming_kernel(tile: RegisterTile, counts: range, wide: str) -> Code:
    """The sums of runs are added as `wide`."""
    code = Code(tile.cpu, "int64", "int64", "pointer", "int64", "int64", "pointer", "pointer")
    count, depth, left, stride, panels, first, out = code.parameters
    for rows in counts:
        with code.when(count.equals(rows)):
            starts = [Pointer(left, tile.dtype) + stride * row for row in range(rows)]
            right = Pointer(first, tile.panel_dtype)
            _multiply(code, tile, starts, right, panels, depth, Pointer(out, wide))
    return code


def _multiply(
    code: Code,
    tile: RegisterTile,
    rows: list[Pointer],
    right: Pointer,
    panels: Value,
    depth: Value,
    out: Pointer,
) -> None:
    """Each panel's depth is cut into as many *parts* as there are streams.

    A stream reads parts that follow each other in memory. Each part has sums of its own, so their
    order of addition does not depend on the number of panels.
    """
    streams, lanes = min(max(tile.rows // len(rows), 1), STREAMS), tile.lanes
    zero, wide = code.constant(0, tile.dtype, lanes), out.dtype
    size, share = len(rows) * tile.width, depth // streams

    def totals(panel: Value, part: Int) -> Pointer:
        room = PANEL_ROOM * tile.width * tile.itemsize
        return (out.view("int8") + panel * room).view(wide) + part * size

    def add(parts: list[tuple[Value, Int]], start: Value, steps: Value) -> None:
        sums = [[[code.variable(zero) for _ in range(tile.vectors)] for _ in rows] for _ in parts]
        operands = [
            ([row + first for row in rows], right + (panel * depth + first) * tile.width)
            for panel, part in parts
            for first in [share * part + start]
        ]
        with code.loop(0, steps, cold=True) as k:
            for each, operand in zip(sums, operands):
                tile.step(each, *operand, k)
        for each, part in zip(sums, parts):
            tile.put_in_order(each)
            place = totals(*part)
            for total in (total for row in each for total in row):
                earlier = start.equals(0).select(zero.cast(wide), place.load(lanes))
                place.store(earlier + total.value.cast(wide))
                place += lanes

    with code.loop(0, panels) as turn, code.loop(0, share.at_least(1), tile.longest_run) as run:
        numbers = [panels * stream + turn for stream in range(streams)]
        parts: list[tuple[Value, Int]] = [(n // streams, n % streams) for n in numbers]
        add(parts, run, (share - run).at_most(tile.longest_run))
    with code.loop(0, panels) as panel:
        with code.when(share * streams < depth):
            add([(panel, 0)], share * streams, depth - share * streams)
        with code.loop(0, size, lanes, cold=True) as at:
            head, *others = ((totals(panel, part) + at).load(lanes) for part in range(streams))
            (totals(panel, 0).view(tile.dtype) + at).store(sum(others, head))
