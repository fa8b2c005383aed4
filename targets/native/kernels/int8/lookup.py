"""Looks bytes up in a constant table of 256, a vector at a time."""

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.llvm import dots
from xrelay.targets.native.llvm.shuffles import joined
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Buffer

_PIECE = 16
"""`vpshufb` picks among so many bytes by the low bits of an index, or gives 0 if it is negative."""


class ByteTable:
    """For each sign, pieces of the entries. Each is the exclusive or with the piece before.

    An index meets its own piece and all before it, and is negative for the others.
    """

    def __init__(self, entries: Array) -> None:
        pieces = entries.reshape(2, -1, _PIECE)
        changes = pieces.copy()
        changes[:, 1:] ^= pieces[:, :-1]
        self._buffer = Buffer("int8", changes.size, changes)

    def read(self, data: Value) -> Value:
        kernel, count = data.code, data.lanes
        assert isinstance(kernel, Kernel)
        width, table = 4 * kernel.cpu.lanes, kernel.address(self._buffer)
        name = {32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}[width]
        repeated = [lane % _PIECE for lane in range(width)]
        data, results = data.splat(max(count, 2)), []
        for start in range(0, count, width):
            own = data.shuffle([min(start + lane, count - 1) for lane in range(width)])
            halves = [kernel.constant(0, "int8", width)] * 2
            for half, index in enumerate((own ^ -128, own)):
                for first in range(128 * half, 128 * (half + 1), _PIECE):
                    piece = (table + first).load(_PIECE).shuffle(repeated)
                    halves[half] ^= dots.instruction(name, "int8", piece, index)
                    index = index.intrinsic("ssub.sat", _PIECE)
            results.append(halves[0] ^ halves[1])
        return joined(results).shuffle(list(range(count)))
