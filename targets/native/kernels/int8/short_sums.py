"""Multiplies the records that `measuring` leaves, with sums in 16 bits."""

from collections.abc import Iterator
from functools import cache
from itertools import chain

from xrelay.targets.native.kernels.int8.measuring import AS_DIGITS, LENGTH, RECORD, ROWS, STRAY
from xrelay.targets.native.kernels.int8.one_row import multiply_digits
from xrelay.targets.native.kernels.int8.panels import RUN, Multiplier, Tile, pinned
from xrelay.targets.native.kernels.int8.strips import strip_width
from xrelay.targets.native.llvm.code import Code, Variable
from xrelay.targets.native.llvm.dots import paired_products
from xrelay.targets.native.llvm.values import Int, Pointer, Value


class _ShortMultiplier(Multiplier):
    def __init__(self, tile: Tile, is_signed: bool) -> None:
        super().__init__(tile, is_signed)
        self.is_signed, self.runs = is_signed, (self.steps + (RUN - 1)) >> 2
        with self.when(self.extra.load().equals(AS_DIGITS)):
            multiply_digits(self, self.runs, is_signed)
            self.leave()
        self._prefetch = self.prefetcher(self.rows // ROWS * self.runs)
        # As a constant, it would take a register from the sums all along.
        self._ones = self.pointer(self.stack("int32", tile.cpu.lanes).as_integer(), "int32")
        self._ones.store(self.constant(0x10001, "int32", tile.cpu.lanes))
        self._zeros = self.stack("int32", ROWS * strip_width(tile.cpu))
        with self.loop(0, self.rows.at_most(ROWS)) as row:
            (self._zeros + row * strip_width(tile.cpu)).store(self.constant(0, "int32", tile.width))

    def sum_tile(self, grid: list[list[Pointer]], records: Pointer, row: Int) -> None:
        """The int32 sums are in the places of the `grid`, and each chain adds to them."""
        places, lanes = list(chain(*grid)), self.cpu.lanes
        zeros, run = self.constant(0, "int32", lanes), self.variable(0)
        before = self.variable(self._zeros.address)
        with self.forever() as end:
            first = records + run.value * RECORD
            beyond = run.value + (first + LENGTH).load().cast("int64")
            starts = (
                self._words(first + row, RUN, len(grid)) if self.is_signed else [zeros] * len(grid)
            )
            sums = [self.variable(each.bitcast("int16")) for each in starts for _ in grid[0]]
            with self.block() as summed:
                if len(grid) == ROWS and not self.is_signed:  # LLVM drops the additions to 0
                    self._add_run(sums, records + row, run, (beyond, summed))
                with self.forever():
                    self._add_run(sums, records + row, run, (beyond, summed))
            ones = self._ones.load(lanes)
            earlier = chain(*self.tile.places(Pointer(before.value, "int32"), len(grid)))
            for place, total, pairs in zip(places, earlier, sums):
                place.store(self.tile.dot.multiply_add(pairs.value, ones, total.load(lanes)))
            before.value = places[0].address
            with self.when(beyond >= self.runs):
                self.jump(end)

    def _words(self, record: Pointer, step: int, rows: int) -> Iterator[Value]:
        return ((record + (step * ROWS + n)).load().splat(self.cpu.lanes) for n in range(rows))

    def _add_run(
        self, sums: list[Variable], records: Pointer, counter: Variable, end: tuple[Value, str]
    ) -> None:
        """Counts the run, and if that has reached the `end`, leaves for its label."""
        run = counter.value
        record = records + run * RECORD
        tile, rows = self.tile, len(sums) // self.tile.vectors
        for step in range(RUN):
            weights = tile.load(self.weights + run * (RUN * tile.width) + step * tile.width)
            pairs = ((word, each) for word in self._words(record, step, rows) for each in weights)
            for total, pair in zip(sums, pairs):
                products = paired_products(*(pair[::-1] if self.is_signed else pair))
                total.value = pinned(total.value + products) if rows > 1 else total.value + products
        self._prefetch()
        counter.value = run + 1
        with self.when(counter.value >= end[0]):
            self.jump(end[1])

    def add_strays(self) -> None:
        tile, lanes = self.tile, self.cpu.lanes
        with self.loop(0, self.extra.load().cast("int64")) as number:
            stray = self.extra + (number * STRAY + 1)
            row, run = ((stray + n).load().cast("int64") for n in range(2))
            (places,) = self.places(row, 1)
            sums = [self.variable(place.load(lanes)) for place in places]
            with self.loop(0, RUN) as step:
                for part, vectors in enumerate(self.split_step(run * RUN + step)):
                    word = (stray + (2 * step + (2 + part))).load().splat(lanes)
                    for total, vector in zip(sums, vectors):
                        total.value = tile.dot.multiply_add(word, vector, total.value)
            for place, total in zip(places, sums):
                place.store(total.value)


@cache
def multiply_measured(tile: Tile, is_signed: bool) -> Code:
    """`left` holds the records, and `extra` the strays. The sums start from 0."""
    code = _ShortMultiplier(tile, is_signed)
    for top, grid in code.tiles(ROWS, 1):
        records = code.left + top // ROWS * code.runs * RECORD
        code.sum_tile(grid, records, top % ROWS if len(grid) == 1 else 0)
    code.add_strays()
    return code
