"""Many rows times block weights, which are decoded a panel at a time. Lanes lie along the columns.

A panel comes with its *entries*: for each block, a row of floats from each of the tables.
"""

from functools import cache

from xrelay.targets.native.kernels.block_weights.codes import Coding, exponent_bits
from xrelay.targets.native.kernels.block_weights.rounding import RoundedRow, scaled_sums
from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.shuffles import transposed
from xrelay.targets.native.llvm.values import Int, Pointer, Strided, Value


def _entries(coding: Coding, entries: Value, word: Int, width: int) -> dict[str, Pointer]:
    block = word >> coding.block_words.bit_length() - 1
    start = Pointer(entries, "float32") + block * (len(coding.tables) * width)
    return {name: start + index * width for index, (name, _) in enumerate(coding.tables)}


def _turn(
    code: Code, source: Strided, target: Strided, count: Value, columns: Value, width: int
) -> None:
    """So many elements of each column become as many rows of `width`. The last column repeats."""
    (start, stride), (panel, step), lanes = source, target, code.cpu.lanes

    def column(number: Value) -> Pointer:
        return start + number.at_most(columns - 1) * stride

    with code.when(count < lanes), code.loop(0, width) as left, code.loop(0, count) as k:
        (panel + (k * step + left)).store((column(left) + k).load().cast(panel.dtype))
    with code.when(count >= lanes), code.loop(0, width, lanes) as left:
        starts = [column(left + lane) for lane in range(lanes)]
        with code.loop(0, count, lanes) as square:
            k = square.at_most(count - lanes)  # the last overlaps the one before
            turned = transposed([(each + k).load(lanes).cast(panel.dtype) for each in starts])
            for index, row in enumerate(turned):
                (panel + (k * step + left) + index * step).store(row)


@cache
def panel_decoder(coding: Coding, width: int) -> Code:
    """Decodes so many words of so many columns, from the first word of a block on.

    It takes room for the words, the panel, its entries, and where the first column is.
    """
    code = Code(coding.cpu, "int64", "int64", "int64", *["pointer"] * (4 + len(coding.tables)))
    count, columns, first, turned, panel, entries, words, *tables = code.parameters
    source, lanes = (Pointer(words, "int32") + first, coding.words), code.cpu.lanes
    target = Pointer(turned if tables else panel, "int32"), width
    _turn(code, source, target, count, columns, width)
    if not tables:
        return code
    places = _entries(coding, entries, 0, width)
    for table, (name, dtype) in zip(tables, coding.tables):
        source = Pointer(table, dtype) + first // coding.block_words, coding.blocks
        target = places[name], len(tables) * width
        _turn(code, source, target, count // coding.block_words, columns, width)
    exponents = exponent_bits(code)
    with code.loop(0, count) as word:
        for table, (_, dtype) in zip(tables, coding.tables):  # those of the next panel
            ahead = (first + word + coding.words) * width // coding.block_words
            (Pointer(table, dtype) + ahead).prefetch()
        places = _entries(coding, entries, word, width)
        for column in range(0, width, lanes):
            codes = (Pointer(turned, "int32") + (word * width + column)).load(lanes)
            found = {name: (place + column).load(lanes) for name, place in places.items()}
            planes = (
                coding.integers(codes)
                if coding.rounds_left
                else coding.decoded(codes, found, exponents)
            )
            for index, plane in enumerate(planes):
                at = (word * coding.planes + index) * width + column
                (Pointer(panel, plane.dtype) + at).store(plane)
    return code


@cache
def rounded_tile(coding: Coding, tile: RegisterTile) -> Code:
    """Multiplies `RoundedRow`s with so many words of a panel, and writes a whole tile.

    It adds to the tile unless `adds` is 0. The registers hold the integer sums of one run.
    For each word, it prefetches so many more bytes.
    """
    code = Code(coding.cpu, "int64", "int64", "int64", *["pointer"] * 5, "int64")
    count, words, adds, left, panel, entries, out, ahead, ahead_bytes = code.parameters
    prefetch = tile.prefetcher(code, Pointer(ahead, "int8"), ahead_bytes)
    lanes, width, size = tile.lanes, tile.width, RoundedRow.size(coding)
    starts = (Pointer(left, "int32") + (count - 1).at_most(n) * size for n in range(tile.rows))
    rows, columns = [RoundedRow.at(start, coding) for start in starts], range(0, width, lanes)
    with code.when(adds.equals(0)), code.loop(0, tile.rows * width, lanes) as at:
        (Pointer(out, "float32") + at).store(code.constant(0, "float32", lanes))
    with code.loop(0, words, coding.run_words) as first:
        sums = [[code.variable(code.constant(0, "int32", lanes)) for _ in columns] for _ in rows]
        # A bound that LLVM cannot count keeps it from unrolling the loop, and spilling.
        with code.loop(first, (first + coding.run_words).at_most(words)) as word:
            prefetch()
            for plane in range(coding.planes):
                start = Pointer(panel, "int32") + (word * coding.planes + plane) * width
                right = [(start + column).load(lanes) for column in columns]
                for row, totals in zip(rows, sums):
                    numbers = (row.planes[plane] + word).load().splat(lanes)
                    for codes, total in zip(right, totals):
                        total.value = coding.chain.dot.multiply_add(codes, numbers, total.value)
        places = _entries(coding, entries, first, width)
        for index, (row, totals) in enumerate(zip(rows, sums)):
            scale, left_sum = (row.scales + first).load(), (row.run_sums + first).load()
            for column, total in zip(columns, totals):
                found = {name: (place + column).load(lanes) for name, place in places.items()}
                products = scaled_sums(coding, total.value, left_sum, found)
                place = Pointer(out, "float32") + (index * width + column)
                place.store(products.multiply_add(scale, place.load(lanes)))
    return code
