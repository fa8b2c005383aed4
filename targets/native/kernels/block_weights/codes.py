"""Weights that kernels read where they lie: a row of codes for each column of the product.

The codes are not repacked, so the model's own are the only copy. A *word* is 32 bits of a row. One
shift and mask takes a *plane* from a vector of words: a code of each, or as many as a `Dot` takes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array, dtype_name
from xrelay.targets.native.kernels.products.few_rows import narrowest
from xrelay.targets.native.kernels.tasks import ceildiv
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dots import Chain, code_chain
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.values import Instructions, Value
from xrelay.targets.native.nodes import Buffer, Node
from xrelay.targets.native.tensors import Tensor

_LARGEST_BLOCK = 256


class Coding(NamedTuple):
    """All that the code which reads some weights depends on."""

    cpu: Cpu
    bits: int
    words: int
    """The words in a row."""
    block_words: int
    zero: int
    """The zero point, unless there is a table of them."""
    tables: tuple[tuple[str, str], ...]
    """The name and the dtype of each."""
    rounds_left: bool

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def depth(self) -> int:
        return self.words * self.per_word

    @property
    def blocks(self) -> int:
        return self.words // self.block_words

    @property
    def chain(self) -> Chain:
        return code_chain(self.cpu, self.bits)

    @property
    def planes(self) -> int:
        return self.per_word // (self.chain.dot.terms if self.rounds_left else 1)

    @property
    def run_words(self) -> int:
        """The words that a tile takes with one scale. They lie in one block."""
        longest = self.chain.longest // self.planes if self.rounds_left else self.block_words
        return min(self.block_words, longest)

    @property
    def has_zeros(self) -> bool:
        return "zeros" in dict(self.tables)

    @property
    def bias(self) -> int:
        """What `integers` takes off the codes, for an instruction that needs them signed."""
        return 128 if self.rounds_left and self.bits == 8 and self.chain.dot.left == "int8" else 0

    def integers(self, words: Value) -> list[Value]:
        """The planes, as the left operands of the `chain`."""
        ones = sum(1 << at for at in range(0, 32, BITS[self.chain.dot.left]))
        mask, flip = ones * (2**self.bits - 1), ones * self.bias
        bits = words.cast("uint32")
        planes = ((bits >> plane * self.bits) & mask ^ flip for plane in range(self.planes))
        return [plane.cast("int32") for plane in planes]

    def centered(self, words: Value, tables: dict[str, Value], exponents: Value) -> Iterator[Value]:
        """The planes as floats, less the zero point.

        One mask keeps a code and an exponent, which make a power of two plus that code.
        `exponents` are the `exponent_bits`.
        """
        for shift in (0, 16):
            half = words >> shift | exponents
            for at in range(0, 16, self.bits):
                mask = (127 + 23 - at) << 23 | (2**self.bits - 1) << at
                plane = (half & mask).bitcast("float32") - (2 ** (23 - at) + self.zero)
                yield plane - tables["zeros"] if self.has_zeros else plane

    def decoded(self, words: Value, tables: dict[str, Value], exponents: Value) -> Iterator[Value]:
        if self.bits == 32:
            return iter([words.bitcast("float32")])
        planes, scales = self.centered(words, tables, exponents), tables["scales"]
        if "offsets" in tables:
            return (each.multiply_add(scales, tables["offsets"]) for each in planes)
        return (each * scales for each in planes)


def exponent_bits(code: Instructions) -> Value:
    """A float32's exponent bits. They are hidden from LLVM, which would split each mask in two."""
    place = code.stack("int32", 1)
    with code.at_entry():
        place.store(code.constant(0xFF << 23, "int32"))
        return code.assign("int32", 1, f"load volatile i32, {place.address}")


@dataclass(eq=False)
class BlockWeights(Node):
    """`(code - zero) * scale + offset`, or plain float32 if a code has 32 bits.

    It is the node of a tensor that only products and look-ups read.
    """

    dtype: str
    words: Array
    """Of shape [columns, words], with rows of whole blocks."""
    bits: int
    block: int
    tables: dict[str, Array]
    """`scales`, and perhaps `zeros` and `offsets`, each of shape [columns, blocks]."""
    zero: int = 0
    rounds_left: bool = False
    """Whether the model lets the product round its left operand to int8, block by block."""

    @staticmethod
    def of_floats(rows: Array) -> "BlockWeights":
        return BlockWeights("float32", rows.view(np.int32), 32, 1, {})

    @staticmethod
    def of(
        dtype: str, codes: Array, bits: int, depth: int, block: int, **tables: Array
    ) -> "BlockWeights | None":
        """From rows of bytes, lowest bits first. None if a word would lie in several blocks."""
        block = block if block < depth else max(1 << (block - 1).bit_length(), 32 // bits)
        part = math.gcd(block, _LARGEST_BLOCK)
        if part * bits < 32:
            return None
        count, zero = ceildiv(depth, part), 0
        zeros = tables["zeros"]
        if zeros.min() == zeros.max() and zeros.flat[0] in range(2**bits):
            zero = int(tables.pop("zeros").flat[0])
        for name, table in tables.items():
            table = table if dtype_name(table.dtype) in BITS else table.astype(np.float32)
            parts = table if part == block else table[:, np.arange(count) * part // block]
            tables[name] = np.require(narrowest(parts), requirements=("C", "A"))
        size = count * part * bits // 8
        if codes.shape[1] < size:
            codes = np.pad(codes, ((0, 0), (0, size - codes.shape[1])))
        words = np.ascontiguousarray(codes[:, :size]).view(np.int32)
        return BlockWeights(dtype, words, bits, part, tables, zero)

    @cached_property
    def arrays(self) -> list[Tensor]:
        """The words and then the tables, as constants that are not copied."""
        return [
            Tensor.dense(Buffer(dtype_name(each.dtype), each.size, each, stays=True), each.shape)
            for each in (self.words, *self.tables.values())
        ]

    def coding(self, cpu: Cpu) -> Coding:
        tables = tuple((name, dtype_name(each.dtype)) for name, each in self.tables.items())
        sizes = self.bits, self.words.shape[1], self.block * self.bits // 32
        return Coding(cpu, *sizes, self.zero, tables, self.rounds_left)
