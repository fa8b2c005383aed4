"""Reductions, and the work around them that can be done while a row is in the cache.

A reduction is a pending buffer. Work that reads it, and that spans the reduced axes again or not
at all, becomes the last of several passes over each row. That is how softmax, layer norm and RMS
norm are one kernel however they were spelled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from xrelay.dialects import dims
from xrelay.dialects.dims import Shape
from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import AnyShapeKernel, Cursor, Kernel
from xrelay.targets.native.kernels.reductions.sums import Fold, Totals
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.llvm.values import Int, Pointer, Strided, Value
from xrelay.targets.native.nodes import Buffer, Index, Load, Node
from xrelay.targets.native.plan import Plan, Producer
from xrelay.targets.native.tensors import Assignment, Space, Tensor, dense_strides, inverse, typical

_WORTH_SAVING = 4
"""The cost from which a value that two passes need is saved rather than computed again."""
_LONGEST_SAVED_ROW = 1 << 16
_GROUP_ELEMENTS = 512
"""Short rows are taken in groups of about so many elements."""
_LONG_COLUMN = 16
"""Steps enough that sizes gain nothing from being in the code, so that layers share it."""


@dataclass
class RowReduction(Producer):
    """Folds the trailing axes of `body`, which `shape` lacks."""

    fold: Fold
    body: Tensor
    shape: Shape
    dtype: str
    priority = 1

    @property
    def inner(self) -> Shape:
        return self.body.shape[len(self.shape) :]

    def align(self, work: Assignment, result: Buffer) -> Assignment | None:
        return work.aligned(result, self.shape) or work.aligned(result, self.shape, self.inner)

    def emit(self, plan: Plan, work: Assignment, result: Buffer) -> None:
        spans_rows = work.rank > len(self.shape)
        whole = work if spans_rows else work.insert_axes(work.rank, self.inner)
        passes = Passes(whole, len(self.shape))
        plan.fill(*passes.space.roots, but=passes.results)
        passes.coalesce()
        emit = _emit_across if passes.reads_across_rows() else _emit_along
        emit(plan, passes, spans_rows)


def reduce(plan: Plan, tensor: Tensor, axes: Sequence[int], fold: Fold) -> Tensor:
    """The fold over the axes, which stay with size 1."""
    layout = tensor.layout
    outer = [axis for axis in layout if axis not in axes]
    order = outer + [axis for axis in layout if axis in axes]
    shape = tuple(tensor.shape[axis] for axis in outer)
    result = plan.pending(RowReduction(fold, tensor.transpose(order), shape, tensor.dtype))
    return result.insert_axes(len(outer), (1,) * len(axes)).transpose(inverse(order))


class RowGroup(NamedTuple):
    rows: Int
    most: int
    position: Callable[[Value], Sequence[Int]]
    """From a row's number in the group."""
    meanwhile: Callable[[Value], None] | None = None
    """Runs for each row in the costliest pass, which hides what it waits for."""


class Passes:
    """Expressions over rows, with the pending reductions of those same rows that they need.

    The first `outer` axes number the rows. The roots of `space` are the body and the read of each
    reduction, in the order in which they can run, and then the roots that were given.
    """

    def __init__(self, work: Space, outer: int) -> None:
        self.outer = outer
        strides = (*dense_strides(work.shape[:outer]), *(0,) * (work.rank - outer))
        own_row = Index.of(0, strides)
        found: dict[Buffer, RowReduction] = {}
        unseen = list(work.roots)
        refused: set[Buffer] = set()
        while unseen:
            for load in nodes.loads(unseen.pop()):
                buffer, producer = load.buffer, load.buffer.producer
                if not isinstance(producer, RowReduction):
                    continue
                same_rows = (producer.body.shape, len(producer.shape)) == (work.shape, outer)
                if not same_rows or load.args != (own_row,):
                    refused.add(buffer)
                if same_rows and buffer not in found:
                    found[buffer] = producer
                    unseen.append(producer.body.node)
        self.results = sorted(found.keys() - refused, key=lambda buffer: buffer.serial)
        self.folds = [found[buffer].fold for buffer in self.results]
        pairs = [(found[buffer].body.node, Load.of(buffer, own_row)) for buffer in self.results]
        self.space = Space(work.shape, (*(node for pair in pairs for node in pair), *work.roots))

    @property
    def last(self) -> tuple[Node, ...]:
        """The roots that were given."""
        return self.space.roots[2 * len(self.folds) :]

    @property
    def reductions(self) -> list[tuple[Fold, Node, Node]]:
        roots = self.space.roots
        return list(zip(self.folds, roots[::2], roots[1::2]))

    @property
    def cost(self) -> int:
        return nodes.total_cost(*self.space.roots) + len(self.folds)

    def coalesce(self) -> None:
        self.space, (self.outer,) = self.space.coalesce(self.outer)

    def reads_across_rows(self) -> bool:
        """Whether neighbours in memory belong to different rows, or the rows are very short."""
        space, across = self.space, self.outer - 1
        if typical(space.shape[across]) < 4:
            return False
        loads = nodes.loads(space.roots[0])
        unrepeated = [each for each in loads if {across, space.rank - 1} <= each.axes]
        strides = [each.index.strides for each in unrepeated or loads]
        along = any(typical(each[-1]) == 1 for each in strides)
        return not along and any(typical(each[across]) == 1 for each in strides)

    def along(
        self,
        kernel: Kernel,
        group: RowGroup,
        given: Mapping[Node, Strided] | None = None,
        spans_rows: bool = True,
    ) -> Iterator[tuple[Value, Cursor]]:
        """Reduce a group of rows, with vectors along them. Yields the last pass, and its row.

        Each pass goes over the whole group, so that one row's latency hides behind the next's
        work. `given` are nodes that lie in memory, which the passes may overwrite.
        """
        space, extent = self.space, self.space.shape[-1]
        lanes, lines = kernel.width(extent), dict(given or {})
        steps = dims.product(space.shape[self.outer : -1]) * dims.ceildiv(extent, lanes)
        totals: dict[Node, Pointer] = {}

        def start_of(offset: Value) -> Cursor:
            position = [*group.position(offset), *(0,) * (space.rank - self.outer)]
            known = {read: (each + offset).load() for read, each in totals.items()}
            rows = {node: first + offset * stride for node, (first, stride) in lines.items()}
            return Cursor(kernel, position, known=known, rows=rows)

        bodies = [body for _, body, _ in self.reductions] + [self.last[0]]
        costliest = max(bodies[:-1] or bodies, key=nodes.total_cost)

        def start_of_pass(body: Node, offset: Value) -> Cursor:
            if group.meanwhile and body is costliest:
                group.meanwhile(offset)
            return start_of(offset)

        for number, (fold, body, read) in enumerate(self.reductions):
            saved = self._save(kernel, body, bodies[number + 1 :], lines, group.most, lanes)
            results = kernel.stack(body.dtype, group.most)
            with kernel.loop(0, group.rows) as offset:
                identity = kernel.constant(fold.identity, body.dtype, lanes)
                sums = Totals(kernel, fold, identity, steps)
                (total,) = sums.running
                for cursor in self._sweep(start_of_pass(body, offset), body, lanes):
                    value, mask = cursor.vector(body), cursor.mask
                    value = value if mask is None else mask.select(value, fold.identity)
                    total.value = fold.combine(total.value, value)
                    for node, (first, stride) in saved.items():
                        (first + (offset * stride + cursor.position[-1])).store(cursor.vector(node))
                    sums.end_step()
                (results + offset).store(sums.results()[0].fold(fold.combine))
            overwritten = [first for first, _ in saved.values()]
            lines = {n: at for n, at in lines.items() if at[0] not in overwritten} | saved
            totals[read] = results
        with kernel.loop(0, group.rows) as offset:
            start = start_of_pass(self.last[0], offset)
            for cursor in self._sweep(start, self.last[0], lanes) if spans_rows else [start]:
                yield offset, cursor

    def _save(
        self,
        kernel: Kernel,
        body: Node,
        later: Sequence[Node],
        lines: Mapping[Node, Strided],
        rows: int,
        lanes: int,
    ) -> dict[Node, Strided]:
        """Memory for what this pass computes and later ones need: that of a spent node, if any."""
        wanted = self._worth_saving(body, later, lines)
        needed = nodes.walk(later, lambda node: node in lines or node in wanted)
        spent = [node for node in lines if node not in needed]
        stride = (self.space.shape[-1] // lanes + 1) * lanes
        saved: dict[Node, Strided] = {}
        for node in wanted:
            if old := next((each for each in spent if each.dtype == node.dtype), None):
                spent.remove(old)
                saved[node] = lines[old]
            else:
                saved[node] = kernel.scratch(node.dtype, rows * stride), kernel.size(stride)
        return saved

    def _sweep(self, start: Cursor, root: Node, lanes: int) -> Iterator[Cursor]:
        for row in _inner_loops(start, self.space.shape, range(self.outer, self.space.rank - 1)):
            yield from row.sweep((root,), self.space.rank - 1, self.space.shape[-1], lanes)

    def _worth_saving(
        self, body: Node, later: Sequence[Node], rows: Mapping[Node, Strided]
    ) -> list[Node]:
        axis = self.space.rank - 1
        if axis != self.outer or typical(self.space.shape[axis]) > _LONGEST_SAVED_ROW:
            return []

        def cost(node: Node) -> int:
            needed = nodes.walk((node,), rows.__contains__)
            return sum(each.cost for each in needed if each not in rows)

        computed = set(nodes.walk((body,), rows.__contains__))
        return [
            node
            for node in nodes.outermost(later, lambda node: node in computed or node in rows)
            if axis in node.axes and cost(node) >= _WORTH_SAVING
        ]


def _inner_loops(start: Cursor, shape: Shape, axes: range) -> Iterator[Cursor]:
    """Scalar loops over the axes, which yield one cursor like `start` inside them all."""
    kernel, cursor = start.kernel, start
    with ExitStack() as loops:
        for axis in axes:
            index = loops.enter_context(kernel.loop(0, kernel.size(shape[axis])))
            cursor = cursor.moved(axis, index)
        yield cursor


def _write(passes: Passes, cursor: Cursor) -> None:
    value, target = passes.last
    assert isinstance(target, Load)
    cursor.store(target, cursor.value(value))


def _emit_along(plan: Plan, passes: Passes, spans_rows: bool) -> None:
    kernel, shape = Kernel(plan.cpu), passes.space.shape
    outer, length = shape[: passes.outer], dims.product(shape[passes.outer :])
    most = min(max(_GROUP_ELEMENTS // max(typical(length), 1), 1), 8)
    share = Share(plan, kernel, outer, 1, (length + 16) * passes.cost)
    with share.groups(most) as (first, count, _):
        group = RowGroup(count, most, lambda offset: kernel.unravel(first + offset, outer))
        for _, cursor in passes.along(kernel, group, spans_rows=spans_rows):
            _write(passes, cursor)
    plan.launch(kernel, share.tasks, "rows")


def _emit_across(plan: Plan, passes: Passes, spans_rows: bool) -> None:
    """Each lane has a row of its own."""
    shape, axis = passes.space.shape, passes.outer - 1
    inner, steps = range(passes.outer, len(shape)), dims.product(shape[passes.outer :])
    kernel = (AnyShapeKernel if typical(steps) >= _LONG_COLUMN else Kernel)(plan.cpu)
    row_cost = (steps + 1) * passes.cost
    share = Share(plan, kernel, shape[:axis], shape[axis], row_cost)
    lanes = kernel.width(shape[axis], registers=4 if passes.cost < 8 else 2)
    with share.rows() as (position, span):
        first = Cursor(kernel, [*position, *(0,) * (len(shape) - axis)])
        for start in first.sweep((), axis, shape[axis], lanes, span):
            for fold, body, read in passes.reductions:
                identity = kernel.constant(fold.identity, body.dtype, lanes)
                sums = Totals(kernel, fold, identity, steps)
                (total,) = sums.running
                for cursor in _inner_loops(start, shape, inner):
                    total.value = fold.combine(total.value, cursor.vector(body))
                    sums.end_step()
                (start.known[read],) = sums.results()
            for cursor in _inner_loops(start, shape, inner) if spans_rows else [start]:
                _write(passes, cursor)
    plan.launch(kernel, share.tasks, "columns")
