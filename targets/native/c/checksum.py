"""The checksum of a weights file, in numpy for the export and as code for `load`.

It is Fletcher's, on each word of a cache line apart, so it runs as fast as memory is read: the sum
of the words, and the sum of those running sums. Each word's upper half is first mixed into its
lower, or changes to two top bits would cancel. It finds damage, not tampering.
"""

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.c.interface import ALIGNMENT
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.values import Pointer

WORDS = ALIGNMENT // 8
_PIECE = 1 << 18
"""So many bytes stay in the cache while numpy goes over them."""


class Checksum:
    def __init__(self) -> None:
        self.sums = np.zeros((2, WORDS), np.uint64)

    def add(self, data: Array) -> None:
        """Take in bytes, and the zeros that fill their last line."""
        for start in range(0, data.size, _PIECE):
            piece = data[start : start + _PIECE]
            words = np.pad(piece, (0, -piece.size % ALIGNMENT)).view("<u8").reshape(-1, WORDS)
            words ^= words >> 32
            self.sums[1] += self.sums[0] * len(words)
            self.sums[1] += np.einsum("i,ij", np.arange(len(words), 0, -1, dtype=np.uint64), words)
            self.sums[0] += np.einsum("ij->j", words)


def write_checksum(code: Code) -> None:
    """A function of whole lines, their number of bytes, and room for the sums."""
    data, size, out = code.parameters
    first, second = (code.variable(code.constant(0, "uint64", WORDS)) for _ in range(2))
    with code.loop(0, size, ALIGNMENT) as offset:
        words = (Pointer(data, "int8") + offset).view("uint64").load(WORDS)
        first.value += words ^ words >> 32
        second.value += first.value
    for index, each in enumerate((first, second)):
        (Pointer(out, "uint64") + index * WORDS).store(each.value)
