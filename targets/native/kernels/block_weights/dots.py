"""A few rows times block weights, which are decoded in registers. Lanes lie along the depth."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import NamedTuple

from xrelay.dialects.ops.sums import LONGEST_RUN
from xrelay.targets.native.kernels.block_weights.codes import Coding, exponent_bits
from xrelay.targets.native.kernels.block_weights.rounding import RoundedRow, scaled_sums
from xrelay.targets.native.kernels.products.few_rows import STREAMS
from xrelay.targets.native.llvm.code import Code, Variable
from xrelay.targets.native.llvm.values import Int, Pointer, Value


class _Column(NamedTuple):
    words: Value
    tables: dict[str, Value]
    """With the entry of each word's block."""
    total: Variable


@cache
def row_dots(coding: Coding) -> Code:
    """`out = left @ weights`, for so many rows and columns.

    A row on the left is a `RoundedRow`, or else floats in planes. The columns are cut into
    `STREAMS` ranges, which are read side by side.
    """
    arrays = ["pointer"] * (1 + len(coding.tables))
    code = Code(coding.cpu, "int64", "int64", "pointer", "int64", "pointer", "int64", *arrays)
    rows, count, left, left_stride, out, out_stride, *weights = code.parameters
    lanes, share = code.cpu.lanes, count.ceildiv(STREAMS)
    whole, rest = divmod(coding.words, lanes)
    with code.loop(0, share) as first, code.loop(0, rows) as row:
        columns = [(first + share * stream).at_most(count - 1) for stream in range(STREAMS)]
        start = Pointer(left, "float32") + row * left_stride
        totals, sums = (
            [code.variable(code.constant(0, "float32", lanes)) for _ in columns] for _ in range(2)
        )
        with code.loop(0, whole, LONGEST_RUN) if whole > LONGEST_RUN else nullcontext(0) as run:
            with code.loop(run, code.minimum(run + LONGEST_RUN, whole)) as step:
                _add_words(coding, start, weights, columns, step * lanes, lanes, sums)
            for total, each in zip(totals, sums):
                total.value, each.value = total.value + each.value, 0
        if rest:
            _add_words(coding, start, weights, columns, whole * lanes, rest, totals)
        for column, total in zip(columns, _lane_sums([each.value for each in totals])):
            (Pointer(out, "float32") + (row * out_stride + column)).store(total)
    return code


def _lane_sums(vectors: list[Value]) -> list[Value]:
    """The sum of each of four vectors' lanes. They share the shuffles."""
    (a, b, c, d), lanes = vectors, vectors[0].lanes

    def merged(left: Value, right: Value, *picks: tuple[int, ...]) -> Value:
        x, y = ([at + n for at in range(0, lanes, 4) for n in each] for each in picks)
        return left.shuffle(x, right) + left.shuffle(y, right)

    pairs = (0, lanes, 1, lanes + 1), (2, lanes + 2, 3, lanes + 3)
    halves = merged(a, b, *pairs), merged(c, d, *pairs)
    sums = merged(*halves, (0, 1, lanes, lanes + 1), (2, 3, lanes + 2, lanes + 3))
    while sums.lanes > 4:
        half = sums.lanes // 2
        sums = sums.shuffle(list(range(half))) + sums.shuffle(list(range(half, 2 * half)))
    return [sums.lane(index) for index in range(4)]


def _add_words(
    coding: Coding,
    left: Pointer,
    weights: Sequence[Value],
    columns: Sequence[Value],
    word: Int,
    count: int,
    sums: Sequence[Variable],
) -> None:
    """Add the products with `count` words of each column. The other lanes get zeros."""
    code, lanes, (words, *arrays) = left.code, coding.cpu.lanes, weights
    mask = None if count == lanes else code.first_lanes(count, lanes)

    def spread(table: Pointer, column: Value) -> Value:
        blocks = (count - 1) // coding.block_words + 1
        block = word >> coding.block_words.bit_length() - 1
        start = table + (column * coding.blocks + block)
        if blocks == 2 and table.dtype == "bfloat16":  # one broadcast and one shuffle of bytes
            pairs = start.view("int32").load().splat(lanes).bitcast("int16")
            halves = [(2 * lanes, 2 * lane + (lane >= coding.block_words)) for lane in range(lanes)]
            zeros = code.constant(0, "int16", 2 * lanes)
            return pairs.shuffle([at for each in halves for at in each], zeros).bitcast("float32")
        if blocks == 2:  # two broadcasts and a blend cost less than a shuffle across halves
            first, second = ((start + n).load().cast("float32") for n in range(2))
            return code.first_lanes(coding.block_words, lanes).select(first, second)
        entries = start.load(blocks).cast("float32")
        picks = [min(lane // coding.block_words, blocks - 1) for lane in range(lanes)]
        return entries.splat(lanes) if blocks == 1 else entries.shuffle(picks)

    codes = [
        (Pointer(words, "int32") + (column * coding.words + word)).load(lanes, mask)
        for column in columns
    ]
    tables = [
        {
            name: spread(Pointer(array, dtype), column)
            for (name, dtype), array in zip(coding.tables, arrays)
        }
        for column in columns
    ]
    add = _add_integers if coding.rounds_left else _add_floats
    add(coding, left + word, mask, list(map(_Column, codes, tables, sums)))


def _add_integers(
    coding: Coding, left: Pointer, mask: Value | None, columns: Sequence[_Column]
) -> None:
    row, lanes = RoundedRow.at(left, coding), coding.cpu.lanes
    parts = row.scales, row.word_sums, *row.planes
    scale, left_sums, *planes = (part.load(lanes, mask) for part in parts)
    for words, tables, total in columns:
        products = left.code.constant(0, "int32", lanes)
        for integers, plane in zip(coding.integers(words), planes):
            products = coding.chain.dot.multiply_add(integers, plane, products)
        products = scaled_sums(coding, products, left_sums, tables)
        total.value = products.multiply_add(scale, total.value)


def _add_floats(
    coding: Coding, left: Pointer, mask: Value | None, columns: Sequence[_Column]
) -> None:
    """Plane by plane, which needs few registers. A scale with no offset can wait for the sum."""
    scales_last = columns[0].tables.keys() - {"zeros"} == {"scales"}
    decode, exponents = coding.centered if scales_last else coding.decoded, exponent_bits(left.code)
    planes = [decode(words, tables, exponents) for words, tables, _ in columns]
    products: list[Value | float] = [-0.0] * len(columns)
    for index in range(coding.planes):
        numbers = (left + index * coding.words).load(coding.cpu.lanes, mask)
        products = [next(each).multiply_add(numbers, p) for each, p in zip(planes, products)]
    for (_, tables, total), product in zip(columns, products):
        if scales_last:
            total.value = tables["scales"].multiply_add(product, total.value)
        else:
            total.value += product
