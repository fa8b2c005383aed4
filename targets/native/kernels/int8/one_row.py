"""One row times a panel, with sums in 16 bits, where measuring does not prove enough.

Each byte, less the zero point, is cut into two *digits* of base 16. These are so small that the
products of a run fit in int16, whatever the weights: 8 * 16 * 255 < 2 ** 15.
"""

from functools import reduce
from operator import add

from xrelay.targets.native.kernels.int8.panels import RUN, RUN_BYTES, Multiplier
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.dots import paired_products
from xrelay.targets.native.llvm.values import Pointer, Value

_BASE = 16


def write_digits(
    code: Code, words: Pointer, row: Pointer, runs: Value, flip: Value, zero: Value
) -> None:
    """Each run's low digits and its high ones, and then the sum of the row."""
    total = code.variable(code.constant(0, "int32", RUN_BYTES))
    with code.loop(0, runs) as run:
        numbers = (row + run * RUN_BYTES).load(RUN_BYTES) ^ flip.cast("uint8")
        numbers = numbers.cast("int16") - zero.cast("int16")
        for place, digits in enumerate((numbers & (_BASE - 1), numbers >> 4)):
            (words + (2 * run + place) * RUN).view("int8").store(digits.cast("int8"))
        total.value += numbers.cast("int32")
    (words + 2 * runs * RUN).store(total.value.fold(add))


def multiply_digits(code: Multiplier, runs: Value, is_signed: bool) -> None:
    """`left` holds the digits. If they are signed, the panel is raised."""
    tile, lanes = code.tile, code.cpu.lanes
    start = -(code.left + 2 * runs * RUN).load() * code.offset.cast("int32")
    sums = [code.variable(start.splat(lanes)) for _ in range(tile.vectors)]
    with code.loop(0, runs) as run:
        for ahead in range(2 * RUN, 3 * RUN):
            (code.weights + (run * RUN + ahead) * tile.width).prefetch()
        steps = [tile.load(code.weights + (run * RUN + n) * tile.width) for n in range(RUN)]
        for place, worth in enumerate((1, _BASE)):
            first = code.left + (2 * run + place) * RUN
            digits = [(first + n).load().splat(lanes) for n in range(RUN)]
            factors = code.constant(worth, "int16", 2 * lanes).bitcast("int32")
            for total, weights in zip(sums, zip(*steps)):
                operands = (weights, digits) if is_signed else (digits, weights)
                pairs = reduce(add, map(paired_products, *operands))
                total.value = tile.dot.multiply_add(pairs, factors, total.value)
    for place, total in zip(code.places(code.constant(0), 1)[0], sums):
        place.store(total.value)
