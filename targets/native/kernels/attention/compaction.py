"""`nn.compact_cache`, which copies whole rows, straight from the old cache and the new rows."""

from dataclasses import dataclass

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.concatenation import pieces
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.llvm.values import Int
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Tensor

_ROWS_AT_ONCE = 16


@dataclass
class Compaction(Producer):
    grown: Tensor
    starts: Tensor
    new: Dim
    shape: Shape
    dtype: str

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        kernel, parts = Kernel(plan.cpu), pieces(self.grown, 2)
        roots = work.value.node, self.starts.node, *(each.tensor.node for each in parts)
        plan.fill(*roots, but=[result])
        (batch, heads, length, size), read = self.shape, work.read_of(result)
        assert read is not None
        rows, new = kernel.size(self.grown.shape[2]), kernel.size(self.new)

        def copy(position: list[Int], tensor: Tensor, source: Int) -> None:
            for cursor in Cursor(kernel, position).sweep((), 3, size, kernel.width(size)):
                cursor.known[read] = cursor.moved(2, source).vector(tensor.node)
                cursor.store(work.target.load, cursor.value(work.value.node))

        bands = batch, heads, dims.ceildiv(length, _ROWS_AT_ONCE)
        share = Share(plan, kernel, bands, 1, _ROWS_AT_ONCE * size)
        with share.rows() as ((sample, head, band), _):
            start, top = Cursor(kernel, [sample]).value(self.starts.node), band * _ROWS_AT_ONCE
            with kernel.loop(top, kernel.minimum(top + _ROWS_AT_ONCE, kernel.size(length))) as row:
                position, beyond = [sample, head, row, 0], row - start
                source = (beyond < 0).select(row.at_most(rows - 1), beyond + (rows - new))
                with kernel.block() as copied:
                    for first, tensor in parts:
                        inside, count = source - kernel.size(first), kernel.size(tensor.shape[2])
                        with kernel.when((inside >= 0) & (inside < count) & (beyond < new)):
                            copy(position, tensor, inside)
                            kernel.jump(copied)
                    copy(position, Tensor.full(self.shape, 0, self.dtype), 0)
        plan.launch(kernel, share.tasks, "copy")
