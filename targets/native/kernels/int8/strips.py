"""The epilogue of a block of integer sums, in strips of a few vectors' width."""

from collections.abc import Iterator

from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.epilogue import Epilogue
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Int, Strided, Value
from xrelay.targets.native.nodes import Index, Node


def strip_width(cpu: Cpu) -> int:
    """As many columns as a vector holds bytes."""
    return 4 * cpu.lanes


def each_strip(kernel: Kernel, columns: int, first: Int, end: Int) -> Iterator[tuple[Value, int]]:
    """A loop over the strips with these numbers. Yields the first column and the width.

    It yields once for the whole strips, and once for a narrower last one.
    """
    width = strip_width(kernel.cpu)
    whole, rest = kernel.argument(columns // width), columns % width
    if columns >= width:
        with kernel.loop(first, whole.at_most(end)) as number:
            yield number * width, width
    if rest:
        with kernel.when(whole < end):
            yield whole * width, rest


class StripEpilogue(Epilogue):
    """Runs down a strip, with the scales and biases of its columns in registers."""

    def apply_to_strip(
        self, kernel: Kernel, row: Int, rows: Int, column: Int, width: int, sums: Strided
    ) -> None:
        work, (block, stride) = self._work, sums
        assert self._read is not None
        axis, root = work.rank - 1, work.value.node
        row_axes = set(range(len(self.outer), axis))
        summed: set[Node] = {self._read}
        for node in nodes.walk((root,)):
            if not summed.isdisjoint(node.args):
                summed.add(node)
        top = Cursor(kernel, [*self.outer, *(0 for _ in row_axes), column], axis, width)
        for node in nodes.outermost((root,), lambda n: n not in summed and not n.axes & row_axes):
            # LLVM multiplies faster where it sees that an int64 was an int32.
            is_widened = node.dtype == "int64" and all(arg.dtype == "int32" for arg in node.args)
            if not is_widened and not isinstance(node, Index):
                top.value(node)
        with kernel.loop(0, rows) as offset:
            known = {**top.known, self._read: (block + offset * stride).load(width)}
            position = [*self._position(kernel, offset + row), column]
            cursor = Cursor(kernel, position, axis, width, known=known)
            cursor.store(work.target.load, cursor.value(root))
