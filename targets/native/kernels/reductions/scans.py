"""Running totals along an axis."""

from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.reductions.sums import Fold
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Assignment, Tensor


def scan(plan: Plan, data: Tensor, axis: int, fold: Fold, exclusive: bool, reverse: bool) -> Tensor:
    """Each lane has a line of its own, where the scanned axis is not the innermost."""
    plan.fill(data.node)
    result, length = plan.allocate(data.shape, data.dtype), data.shape[axis]
    # Every partial sum is a result, so a long sum is not cut into runs but kept in float64.
    data = data.cast("float64") if fold.needs_runs(data.dtype, length) else data
    work = Assignment.of(data, result)
    work = work.reversed(axis) if reverse else work
    work, (scanned, _) = work.coalesce(axis, axis + 1)
    kernel, (*outer, width) = Kernel(plan.cpu), work.shape
    del outer[scanned]
    share = Share(plan, kernel, tuple(outer), width, length * (2 + nodes.total_cost(data.node)))
    with share.rows() as (position, span):
        position.insert(scanned, 0)
        first = Cursor(kernel, [*position, 0])
        for start in first.sweep((), work.rank - 1, width, kernel.width(width), span):
            total = kernel.variable(kernel.constant(fold.identity, data.dtype, start.lanes))
            with kernel.loop(0, kernel.size(length)) as index:
                cursor = start.moved(scanned, index)
                before = total.value
                total.value = after = fold.combine(before, cursor.vector(work.value.node))
                cursor.store(work.target.load, (before if exclusive else after).cast(result.dtype))
    plan.launch(kernel, share.tasks, "scan")
    return result
