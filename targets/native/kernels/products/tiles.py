"""What contractions share: the register tile, and panels of the right operand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.reductions.sums import (
    LONGEST_IN_FLOAT32,
    MOST_TILE_ROWS,
    TileRuns,
    equal_run,
    needs_runs,
)
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.code import Code, Variable
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.shuffles import bfloat16_halves, transposed
from xrelay.targets.native.llvm.values import Int, Pointer, Strided, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan, identity_of
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.tensors import Tensor

Sums = list[list[Variable]]
"""The vectors of each row of a tile."""
_SHALLOW = 64
"""The depth up to which storing a tile's sums takes a good part of its time."""
_STRIDED = "pointer", "int64"
_MULTIPLY_PARAMETERS = "int64", "int64", *_STRIDED, "pointer", *_STRIDED, *_STRIDED, "int64"


@dataclass(frozen=True)
class RegisterTile:
    """A block of the result that is summed in registers: `rows` by `vectors` of them.

    The right operand is cut into *panels* of the tile's width, each stored as [depth, width].
    """

    cpu: Cpu
    dtype: str
    rows: int
    vectors: int
    multiply_add: Callable[[Value, Value, Value], Value] = Value.multiply_add
    terms: int = 1
    """The products that one `multiply_add` sums, where an element packs several numbers."""
    narrow: str = ""
    """The dtype of the panels, if they are widened as they are read."""

    @staticmethod
    def fitting(cpu: Cpu, dtype: str, columns: Dim) -> "RegisterTile":
        """The widest tile that wastes little on a result of so many columns."""
        lanes = RegisterTile(cpu, dtype, 1, 1).lanes
        vectors = cpu.registers // 8
        if isinstance(columns, int):
            needed = max(ceildiv(columns, lanes), 1)
            options = range(vectors, 1, -1) if needed > 1 else (1,)
            vectors = min(options, key=lambda v: ceildiv(needed, v) * (v + 0.25))
        rows = 6 if vectors == cpu.registers // 8 else MOST_TILE_ROWS
        return RegisterTile(cpu, dtype, rows, vectors)

    def for_depth(self, depth: Dim) -> "RegisterTile":
        """Zen 3 hides the stores of eight sums behind the next tile's work, but not of twelve."""
        is_shallow = dims.proves_le(depth, _SHALLOW) and self.cpu.name == "znver3"
        return replace(self, rows=8 // self.vectors) if is_shallow else self

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    @property
    def lanes(self) -> int:
        return self.cpu.lanes * 4 // self.itemsize

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def panel_dtype(self) -> str:
        return self.narrow or self.dtype

    @property
    def step_bytes(self) -> int:
        """The bytes of a panel for each step of its depth."""
        return self.width * numpy_dtype(self.panel_dtype).itemsize

    def panels(self, columns: Dim) -> Dim:
        return dims.ceildiv(columns, self.width)

    @property
    def longest_run(self) -> int:
        return LONGEST_RUN // self.terms

    def needs_runs(self, depth: Dim) -> bool:
        return needs_runs(self.dtype, depth * self.terms)

    # Pieces of micro-kernels

    def registers(
        self, code: Code, count: Value, out: Pointer, stride: Int, adds: Value
    ) -> Iterator[Sums]:
        """Yields sums that start at zero, for each `count` of rows that there may be.

        The function then writes them to `out`, or adds them unless `adds` is 0, and returns.
        """
        for rows in range(self.rows, 0, -1):
            with code.when(count.equals(rows)):
                with self.summing(code, rows, (out, stride), adds) as sums:
                    yield sums
                code.leave()

    def tiles(self, code: Code, count: Value) -> Iterator[tuple[Value, int]]:
        """Loops over `count` rows, and then returns. Yields the first row, for each height of tile.

        Full tiles come first, then those that are a row short, so that no tile is very low.
        """
        top, short = code.variable(0), count.ceildiv(self.rows) * self.rows - count
        for rows in range(self.rows, 0, -1):
            end = count - short * (rows - 1) if rows == self.rows else count
            with code.forever() as done:
                with code.when(top.value + rows > end):
                    code.jump(done)
                yield top.value, rows
                top.value += rows
                if rows < self.rows - 1:
                    code.leave()
            with code.when(top.value.equals(count)):
                code.leave()

    @contextmanager
    def summing(self, code: Code, rows: int, out: Strided, adds: Value) -> Iterator[Sums]:
        """Sums that start at zero. They are then written to `out`, or added unless `adds` is 0."""
        zero, (first, stride) = code.constant(0, self.dtype, self.lanes), out
        sums = [[code.variable(zero) for _ in range(self.vectors)] for _ in range(rows)]
        yield sums
        self.put_in_order(sums)
        places = [
            (total, first + (stride * row + vector * self.lanes))
            for row, totals in enumerate(sums)
            for vector, total in enumerate(totals)
        ]
        with code.when(adds.differs(0)):
            for total, place in places:
                total.value += place.load(self.lanes)
        for total, place in places:
            place.store(total.value)

    def accumulate(
        self,
        code: Code,
        sums: Sequence[Sequence[Variable]],
        rows: Sequence[Pointer],
        panel: Pointer,
        depth: Int,
        each_step: Callable[[], None] | None = None,
    ) -> None:
        """Add the product of `depth` elements from each of the `rows` with as much of a panel."""
        # Not unrolled: the loop runs at the peak as it is, and LLVM spills in a longer body.
        with code.loop(0, depth) as k:
            self.step(sums, rows, panel, k)
            if each_step is not None:
                each_step()

    def step(
        self, sums: Sequence[Sequence[Variable]], rows: Sequence[Pointer], panel: Pointer, k: Value
    ) -> None:
        start = panel + k * self.width
        places, right = [start + v * self.lanes for v in range(self.vectors)], []
        for place in places[: self._paired : 2]:
            right += bfloat16_halves(place.view("int32").load(self.lanes))
        right += [place.load(self.lanes).cast(self.dtype) for place in places[self._paired :]]
        for row, totals in zip(rows, sums):
            left = (row + k).load().splat(self.lanes)
            for total, vector in zip(totals, right):
                total.value = self.multiply_add(left, vector, total.value)

    @property
    def _paired(self) -> int:
        """So many vectors are widened two at a time, one of even columns and one of odd."""
        return self.vectors & -2 if self.narrow == "bfloat16" else 0

    def put_in_order(self, sums: Sums) -> None:
        """After the last `step`, weave the sums of even and odd columns together again."""
        picks = [lane + at for lane in range(self.lanes) for at in (0, self.lanes)]
        for row in sums:
            for even, odd in zip(row[: self._paired : 2], row[1::2]):
                parts = picks[: self.lanes], picks[self.lanes :]
                even.value, odd.value = [even.value.shuffle(each, odd.value) for each in parts]

    def prefetcher(self, code: Code, ahead: Pointer, step_bytes: Value) -> Callable[[], None]:
        """An `each_step` that fetches so many more bytes."""
        lines = ceildiv(self.step_bytes, 2 * CACHE_LINE)
        travelled, advance = code.variable(0), step_bytes // lines

        def prefetch() -> None:
            for _ in range(lines):
                (ahead + travelled.value).prefetch()
                travelled.value += advance

        return prefetch

    # The micro-kernel of a matrix product

    def multiply(
        self,
        kernel: Kernel,
        rows: Int,
        depth: Dim,
        left: Strided,
        panel: Pointer,
        out: Strided,
        ahead: Strided | None = None,
        piece: tuple[Int, Int] | None = None,
    ) -> None:
        """`out = left @ panel`, for any number of rows. Each pair is a pointer and their stride.

        `ahead` is memory to prefetch meanwhile: its start, and its bytes for each step of a tile.
        A `piece` is the first step and the number of steps, if the call takes only part of the
        depth. The operands then start at that step, and `out` holds the sums of the earlier ones.
        """
        done, steps = piece or (0, kernel.size(depth))
        strided = [*left, panel, *out, *(ahead or (panel, 0))]
        function = kernel.argument(micro_kernel(self, ahead is not None))
        if not self.needs_runs(depth):
            kernel.call(function, rows, steps, *strided, done)
        elif isinstance(depth, int) and depth <= LONGEST_IN_FLOAT32:  # spares a call and a division
            run = kernel.argument(ceildiv(depth, ceildiv(depth, self.longest_run)))
            with kernel.loop(0, steps, run) as k:
                later = _after(k, self, rows, left, panel, out, ahead or (panel, 0))
                kernel.call(function, rows, (steps - k).at_most(run), *later, k + done)
        else:
            runs = kernel.argument(_in_runs(self))
            kernel.call(runs, function, rows, steps, *strided, done)

    # Panels

    def pack_constant(self, plan: Plan, matrix: Array) -> Buffer:
        """The panels of a [depth, columns] matrix, with zeros after its last column."""
        depth, columns = matrix.shape
        whole, rest = divmod(columns, self.width)

        def pack(flat: Array) -> None:
            panels = flat.reshape(whole + bool(rest), depth, self.width)
            cut = whole * self.width
            panels[:whole] = matrix[:, :cut].reshape(depth, whole, self.width).swapaxes(0, 1)
            panels[whole:, :, :rest] = matrix[:, cut:]
            panels[whole:, :, rest:] = 0

        key = self.width, identity_of(matrix)
        return plan.packed(key, self.panel_dtype, (whole + bool(rest)) * self.width * depth, pack)

    def pack(
        self, kernel: Kernel, matrices: Tensor, batch: Sequence[Int], column: Int, panel: Pointer
    ) -> None:
        """Copy the panel that starts at a column of one of the [..., depth, columns] matrices.

        It may write as far as `panel_room` past the start.
        """
        depth = matrices.shape[-2]
        if matrices.is_column_major:
            self._pack_transposing(kernel, matrices, batch, column, panel)
            return
        with kernel.loop(0, kernel.size(depth)) as k:
            self.pack_row(kernel, matrices, [*batch, k], column, panel + k * self.width)

    def pack_row(
        self, kernel: Kernel, matrices: Tensor, position: Sequence[Int], column: Int, row: Pointer
    ) -> None:
        """Copy one step of a panel's depth."""
        columns = matrices.shape[-1]
        end = kernel.minimum(column + self.width, kernel.size(columns))
        if columns % self.width != 0:  # stale memory could hold slow subnormals
            row.store(kernel.constant(0, self.dtype, self.width))
        start, axis = Cursor(kernel, [*position, 0]), matrices.rank - 1
        for cursor in start.sweep(matrices.roots, axis, columns, self.lanes, (column, end)):
            (row + (cursor.position[-1] - column)).store(cursor.vector(matrices.node))

    def panel_room(self, depth: Dim) -> Dim:
        return (depth + self.lanes) * self.width

    def _pack_transposing(
        self, kernel: Kernel, matrices: Tensor, batch: Sequence[Int], column: Int, panel: Pointer
    ) -> None:
        """Squares are read by columns, and turned in registers. The last column repeats."""
        (*_, depth, columns), lanes = matrices.shape, self.lanes
        square = kernel.stack(self.dtype, lanes * lanes)
        with kernel.loop(0, self.width, lanes) as left:
            start = Cursor(kernel, [*batch, 0, 0])
            for cursor in start.sweep((), matrices.rank - 2, depth, lanes):
                with kernel.loop(0, lanes) as lane:
                    at = kernel.minimum(left + lane + column, kernel.size(columns - 1))
                    vector = cursor.moved(matrices.rank - 1, at).vector(matrices.node)
                    (square + lane * lanes).store(vector)
                corner = panel + (left + cursor.position[-2] * self.width)
                turned = transposed([(square + i * lanes).load(lanes) for i in range(lanes)])
                for index, row in enumerate(turned):
                    (corner + index * self.width).store(row)


@cache
def micro_kernel(tile: RegisterTile, prefetches: bool) -> Code:
    """One function for all products, with a loop for each height of tile."""
    code = Code(tile.cpu, *_MULTIPLY_PARAMETERS)
    count, depth, left, left_stride, panel = code.parameters[:5]
    out, out_stride, ahead, ahead_bytes, adds = code.parameters[5:]
    each_step = tile.prefetcher(code, Pointer(ahead, "int8"), ahead_bytes) if prefetches else None
    for top, rows in tile.tiles(code, count):
        first, target = Pointer(left, tile.dtype) + top * left_stride, Pointer(out, tile.dtype)
        with tile.summing(code, rows, (target + top * out_stride, out_stride), adds) as sums:
            starts = [first + left_stride * row for row in range(rows)]
            tile.accumulate(code, sums, starts, Pointer(panel, tile.panel_dtype), depth, each_step)
    return code


def _after(
    steps: Value,
    tile: RegisterTile,
    rows: Int,
    left: Strided,
    panel: Pointer,
    out: Strided,
    ahead: Strided,
) -> list[Pointer | Int]:
    """A micro-kernel's operands, so many steps further on."""
    fetched = ahead[0].view("int8") + steps * ahead[1] * ((rows + (tile.rows - 1)) // tile.rows)
    return [left[0] + steps, left[1], panel + steps * tile.width, *out, fetched, ahead[1]]


@cache
def _in_runs(tile: RegisterTile) -> Code:
    """Takes a float32 micro-kernel and its arguments, and calls it for each run of the depth."""
    code = Code(tile.cpu, "int64", *_MULTIPLY_PARAMETERS)
    multiply, count, depth, *_, done = given = code.parameters
    # The float64 totals of a long sum have room for one tile.
    group = (done + depth > LONGEST_IN_FLOAT32).select(tile.rows, count)
    run, panel = equal_run(depth, tile.longest_run), Pointer(given[5], tile.panel_dtype)
    with code.loop(0, count, group) as row:
        rows, ahead = (count - row).at_most(group), (Pointer(given[8], "int8"), given[9])
        left, out = (
            (Pointer(given[at], "float32") + row * given[at + 1], given[at + 1]) for at in (3, 6)
        )
        sums = TileRuns(code, rows, tile.width, out, done, depth)
        with code.loop(0, depth.at_least(1), run) as k, sums.adding() as adds:
            later = _after(k, tile, rows, left, panel, out, ahead)
            code.call(multiply, rows, (depth - k).at_most(run), *later, adds)
    return code


def fetched_share(step_bytes: int, tiles: Value) -> Value:
    """While tiles use one piece of a panel, each fetches so many bytes of the next in each step."""
    return (tiles + (step_bytes - 1)) // tiles


@contextmanager
def row_tiles(
    code: Code, top: Value, bottom: Int, height: int, together: Int = 1
) -> Iterator[tuple[Value, Value, Value]]:
    """A loop over tiles of nearly equal height, so many `together`.

    Gives the number and the row of the first, and the rows of them all.
    """
    tiles, row = (bottom - top).ceildiv(height), code.variable(top)
    with code.loop(0, tiles, together) as number:
        first, later = row.value, (tiles - number - together).at_least(0)
        # Full tiles come first, then those that are a row short, so that no tile is very low.
        taken = (bottom - first - later * (height - 1)).at_most(together * height)
        taken = taken.at_least(together * (height - 1)).at_most(bottom - first)
        yield number, first, taken
        row.value = first + taken
