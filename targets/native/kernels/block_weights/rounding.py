"""Rounds the left operand of a product to int8, with a scale for each block of the weights."""

import operator
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.targets.native.kernel import AnyStrideKernel
from xrelay.targets.native.kernels.block_weights.codes import Coding
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor

_TASK_ELEMENTS = 8192


class RoundedRow(NamedTuple):
    """The parts of a row. Each has an entry for every word of a row of the weights.

    A sum of the rounded numbers makes up for the weights' zero point. It is an int32 that has been
    multiplied by minus that already, or a float32 if the zero points are in a table.
    """

    scales: Pointer
    word_sums: Pointer
    run_sums: Pointer
    """Only the entry of a run's first word is set."""
    planes: list[Pointer]

    @staticmethod
    def size(coding: Coding) -> int:
        return (3 + coding.planes) * coding.words

    @staticmethod
    def at(start: Pointer, coding: Coding) -> "RoundedRow":
        parts = (start.view("int32") + n * coding.words for n in range(3 + coding.planes))
        scales, word_sums, run_sums, *planes = parts
        dtype = "float32" if coding.has_zeros else "int32"
        sums = word_sums.view(dtype), run_sums.view(dtype)
        return RoundedRow(scales.view("float32"), *sums, planes)


def scaled_sums(coding: Coding, sums: Value, left_sums: Value, tables: dict[str, Value]) -> Value:
    """What a chain has summed, less the zero points' share, times the scales of the weights."""
    if not coding.has_zeros:
        return (coding.chain.finish(sums) + left_sums).cast("float32") * tables["scales"]
    whole = coding.chain.finish(sums).cast("float32")
    return (coding.bias - tables["zeros"]).multiply_add(left_sums, whole) * tables["scales"]


def rounded_rows(plan: Plan, left: Tensor, coding: Coding) -> Tensor:
    """A `RoundedRow` for each of a view's. Products with the same left operand share them."""
    key = left, coding._replace(tables=(("zeros", ""),) * coding.has_zeros)
    if key not in plan.derived:
        plan.derived[key] = _launch(plan, left, coding)
    return plan.derived[key]


def _launch(plan: Plan, left: Tensor, coding: Coding) -> Tensor:
    rows, size = left.shape[0], RoundedRow.size(coding)
    result = plan.allocate((rows, size), "int32")
    kernel, share = AnyStrideKernel(plan.cpu), max(_TASK_ELEMENTS // coding.depth, 1)
    top = kernel.task * share
    with (
        kernel.loop(top, (top + share).at_most(kernel.argument(rows))) as row,
        kernel.loop(0, coding.words, coding.block_words) as word,
    ):
        start = kernel.element(left.load, [row]) + word * coding.per_word
        target = RoundedRow.at(kernel.element(result.load, [row]) + word, coding)
        _round_block(coding, start.load(coding.block_words * coding.per_word), target)
    plan.launch(kernel, dims.ceildiv(rows, share), "round")
    return result


def _round_block(coding: Coding, block: Value, target: RoundedRow) -> None:
    """The largest is found by its bits, so that a NaN reaches the scale."""
    largest = (block.bitcast("int32") & 0x7FFFFFFF).fold(Value.at_least).bitcast("float32")
    target.scales.store((largest * (1 / 127)).splat(coding.block_words))
    numbers = (block / (largest > 0).select(largest, 1) * 127).intrinsic("rint").cast("int32")
    narrow = numbers.cast(f"int{BITS[coding.chain.dot.left]}")
    for plane, place in enumerate(target.planes):
        picked = narrow.shuffle(list(range(plane, block.lanes, coding.planes)))
        place.store(picked.bitcast("int32"))
    while numbers.lanes > coding.block_words:
        even, odd = (numbers.shuffle(list(range(at, numbers.lanes, 2))) for at in (0, 1))
        numbers = even + odd
    factor = 1 if coding.has_zeros else coding.bias - coding.zero
    sums = (numbers * factor).cast(target.word_sums.dtype)
    target.word_sums.store(sums)
    for first in range(0, coding.block_words, coding.run_words):
        run = sums.shuffle(list(range(first, first + coding.run_words))) if sums.lanes > 1 else sums
        (target.run_sums + first).store(run.fold(operator.add))
