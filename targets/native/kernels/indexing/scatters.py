"""Writes to the places that data names, in order, so that the last of several to one place wins."""

from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Assignment, Tensor


def scatter(plan: Plan, work: Assignment, when: Tensor | None = None) -> None:
    """The target is a load with a second index, and the value may read it. It is one task.

    `when` is a stored bool that says whether to do the work at all.
    """
    plan.fill(*work.roots)
    work, _ = work.coalesce()
    kernel, (*outer, columns), target = Kernel(plan.cpu), work.shape, work.target.load
    axis = work.rank - 1
    chosen_by_data = any(axis in each.axes for each in target.args[1:])
    lanes = 1 if chosen_by_data or axis not in target.axes else kernel.width(columns)
    rows = kernel.size(work.slice(axis, 0, 1).size)
    rows = rows if when is None else kernel.element(when.load, []).load().select(rows, 0)
    with kernel.loop(0, rows) as row:
        start = Cursor(kernel, [*kernel.unravel(row, outer), 0])
        for cursor in start.sweep((), axis, columns, lanes):
            cursor.store(target, cursor.value(work.value.node))
    plan.launch(kernel, 1, "scatter")
