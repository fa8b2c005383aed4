"""The strided element-wise loop, with its variants for transposes and for checks."""

from collections.abc import Iterator

from xrelay.dialects import dims
from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import AnyShapeKernel, Cursor, Kernel, SharedStrideKernel
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.llvm.shuffles import joined, transposed
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.steps import Steps
from xrelay.targets.native.tensors import Assignment, Tensor, typical

_SQUARE = 16
SHORT_ROW = 4
_LONG_ROW, _LONG_INNER_ROW = 16, 512
"""Rows that repay finding their position by a division: in a matrix, and with more axes."""


def _each_vector(
    plan: Steps, kernel: Kernel, work: Assignment | Tensor, family: str
) -> Iterator[Cursor]:
    """Loop over the whole space. The kernel is launched once the loops have been filled."""
    *outer, columns = work.shape
    share = Share(plan, kernel, tuple(outer), columns, nodes.total_cost(*work.roots))
    streamed = (each.buffer for each in nodes.loads(*work.roots) if len(outer) in each.axes)
    lanes = kernel.width(columns, 1 if any(each.itemsize == 8 for each in streamed) else 2)
    with share.rows() as (position, span):
        row = Cursor(kernel, [*position, 0])
        yield from row.sweep(work.roots[:1], len(outer), columns, lanes, span)
    plan.launch(kernel, share.tasks, family)


def emit_assignment(plan: Steps, work: Assignment) -> None:
    """The loops follow the target's layout."""
    work, _ = work.transpose(work.target.layout).coalesce()
    family = "copy" if work.value.is_view else "loop"
    if _has_short_rows(work):
        _emit_interleaving(plan, work, family)
        return
    if (turned := _as_transpose(work)) is not None:
        _emit_transpose(plan, turned, family)
        return
    for cursor in _each_vector(plan, _kernel_for(plan, work), work, family):
        cursor.store(work.target.load, cursor.value(work.value.node))


def _kernel_for(plan: Steps, work: Assignment) -> Kernel:
    """Loops share their code, unless a row is too short to repay dividing or has gaps."""
    if isinstance(work.value.node, nodes.Literal):
        return _AnyIntegerKernel(plan.cpu)
    is_long = typical(work.shape[-1]) >= (_LONG_ROW if work.rank <= 2 else _LONG_INNER_ROW)
    is_dense = all(each.strides[-1] in (0, 1) for each in work.indexes)
    return (AnyShapeKernel if is_long and is_dense else Kernel)(plan.cpu)


def _has_short_rows(work: Assignment) -> bool:
    """Whether the rows are too short for a vector, and follow one another in the target."""
    columns = work.shape[-1]
    is_short = work.rank > 1 and columns in range(2, SHORT_ROW + 1)
    if not is_short or work.target.strides[-2:] != (columns, 1):
        return False
    return work.value.is_column_major or (work.value.is_view and work.value.strides[-2:] == (1, 0))


def _emit_interleaving(plan: Steps, work: Assignment, family: str) -> None:
    """Vectors run down the columns, and are shuffled into rows, as in a shuffle of channels."""
    kernel, (*outer, rows, columns) = Kernel(plan.cpu), work.shape
    count, lanes = typical(columns), plan.cpu.lanes
    share = Share(plan, kernel, tuple(outer), rows, nodes.total_cost(*work.roots) * count)
    with share.rows() as (position, span):
        for cursor in Cursor(kernel, [*position, 0, 0]).sweep((), len(outer), rows, lanes, span):
            parts = [cursor.moved(work.rank - 1, n).vector(work.value.node) for n in range(count)]
            picks = [n * lanes + lane for lane in range(lanes) for n in range(count)]
            filled = None if cursor.count is None else cursor.count * count
            whole = Cursor(kernel, cursor.position, work.rank - 1, len(picks), filled)
            whole.store(work.target.load, joined(parts).shuffle(picks))
    plan.launch(kernel, share.tasks, family)


def _as_transpose(work: Assignment) -> Assignment | None:
    """The work with loads that run along its last axis but one, if its stores run across them."""
    last, target = work.rank - 1, work.target
    if target.strides[last] != 1 or target.load.buffer.itemsize != 4:
        return None
    for axis in range(last):
        turned = work.transpose((*range(axis), *range(axis + 1, last), axis, last))
        if turned.value.is_column_major and min(map(typical, turned.shape[-2:])) >= _SQUARE // 2:
            return turned
    return None


def _emit_transpose(plan: Steps, work: Assignment, family: str) -> None:
    """Squares are turned in registers, so that whole cache lines are both read and written."""
    kernel, (*outer, rows, columns) = SharedStrideKernel(plan.cpu), work.shape
    value, down, across = work.value.node, work.rank - 2, work.rank - 1
    square = kernel.stack(value.dtype, _SQUARE * _SQUARE)
    lines = [square + line * _SQUARE for line in range(_SQUARE)]
    cost = nodes.total_cost(*work.roots) * _SQUARE
    share = Share(plan, kernel, (*outer, dims.ceildiv(rows, _SQUARE)), columns, cost)
    with share.rows() as ((*position, band), span):
        top = band * _SQUARE
        height = kernel.minimum(kernel.size(rows) - top, _SQUARE)
        for cursor in Cursor(kernel, [*position, top, 0]).sweep((), across, columns, _SQUARE, span):
            left = cursor.position[across]
            with kernel.loop(0, _SQUARE if cursor.count is None else cursor.count) as line:
                count = None if rows % _SQUARE == 0 else height
                column = Cursor(kernel, [*position, top, line + left], down, _SQUARE, count)
                (square + line * _SQUARE).store(column.vector(value))
            for line, vector in zip(lines, transposed([each.load(_SQUARE) for each in lines])):
                line.store(vector)
            with kernel.loop(0, height) as line:
                vector = (square + line * _SQUARE).load(_SQUARE)
                cursor.moved(down, line + top).store(work.target.load, vector)
    plan.launch(kernel, share.tasks, family)


class _AnyIntegerKernel(Kernel):
    """So that checks against different lengths share their code, and so do fills."""

    def literal(self, node: nodes.Literal) -> Value:
        return self.argument(int(node.value)) if node.dtype == "int64" else super().literal(node)


def emit_check(plan: Steps, wrong: Tensor, cause: str) -> None:
    wrong, _ = wrong.transpose(wrong.layout).coalesce()
    kernel = _AnyIntegerKernel(plan.cpu)
    for cursor in _each_vector(plan, kernel, wrong, "check"):
        found, mask = cursor.vector(wrong.node), cursor.mask
        found = found if mask is None else found & mask
        with kernel.when(found.any()):
            tested = map(cursor.vector, wrong.node.args if "{" in cause else ())
            faults = (found.select(each.cast("int64"), -(1 << 63)) for each in tested)
            kernel.fail(cause, *(each.fold(Value.at_least) for each in faults))
