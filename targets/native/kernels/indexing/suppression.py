"""Non-maximum suppression. Boxes go from the best down, and each meets those kept so far.

The kept boxes lie in *bundles* of one vector. Once they are many, they are dealt out again, so that
boxes from one *strip* of the picture share a bundle, and a box meets only the bundles whose outline
it touches. The strips decide only the speed.
"""

from math import inf, nan

from xrelay.dialects.dims import Dim
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.indexing.sorting import LANES, each_row, rank_row, true_lanes
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor

_MEASURES = 5
_MANY = 256
_AT_ONCE = 64
"""So many outlines are tested before a branch, which is hard to predict."""
_PER_STRIP = 128
"""There is one more strip for so many boxes."""


def _overlap(a: list[Value], b: list[Value]) -> Value:
    """The intersection over the union. A NaN among the corners comes through the area."""
    height, width = ((a[i + 2].at_most(b[i + 2]) - a[i].at_least(b[i])).at_least(0) for i in (0, 1))
    shared = height * width
    return shared / (a[4] + b[4] - shared)


class _Kept:
    """The boxes of one image and class that stay, which are at most `most`."""

    def __init__(self, kernel: Kernel, dtype: str, most: Dim) -> None:
        self._kernel, self._dtype, self._count = kernel, dtype, kernel.variable(0)
        most_strips = most // _PER_STRIP + 1
        most_bundles = most // LANES + most_strips
        self._bundles = kernel.scratch(dtype, most_bundles * _MEASURES * LANES)
        self._outlines = [kernel.scratch(dtype, most_bundles + _AT_ONCE) for _ in range(4)]
        self._places = kernel.scratch("int64", most_strips)
        """Where each strip's next box goes. At the start of a bundle, it needs a new one."""

    def clear(self, strips: Int) -> None:
        self._count.value = 0
        with self._kernel.loop(0, strips) as strip:
            (self._places + strip).store(self._kernel.constant(0))

    def _columns(self, bundle: Value) -> list[Pointer]:
        start = self._bundles + bundle * (_MEASURES * LANES)
        return [start + measure * LANES for measure in range(_MEASURES)]

    def add(self, box: list[Value], strip: Value) -> None:
        kernel, slot = self._kernel, self._places + strip
        with kernel.when((slot.load() & LANES - 1).equals(0)):
            new = self._count.value
            self._count.value = new + 1
            slot.store(new * LANES)
            for column in self._columns(new):  # an area of NaN overlaps nothing
                column.store(kernel.constant(nan, self._dtype, LANES))
            for outline, edge in zip(self._outlines, (inf, inf, -inf, -inf)):
                (outline + new).store(kernel.constant(edge, self._dtype))
        place = slot.load()
        slot.store(place + 1)
        bundle = place // LANES
        for column, measure in zip(self._columns(bundle), box):
            (column + (place & LANES - 1)).store(measure)
        for side, outline in enumerate(self._outlines):
            widen = Value.at_most if side < 2 else Value.at_least
            (outline + bundle).store(widen((outline + bundle).load(), box[side]))

    def jump_if_close(self, box: list[Value], threshold: Value, are_few: Value, label: str) -> None:
        kernel, count = self._kernel, self._count.value

        def meet(bundle: Value) -> None:
            others = [column.load(LANES) for column in self._columns(bundle)]
            are_close = _overlap(others, box).cast(threshold.dtype) > threshold
            with kernel.when(are_close.as_bits().differs(0)):
                kernel.jump(label)

        meets_all = are_few | (threshold < 0)  # boxes that do not touch overlap by 0
        with kernel.when(meets_all), kernel.loop(0, count) as bundle:
            meet(bundle)
        with kernel.when(~meets_all), kernel.loop(0, count, _AT_ONCE) as first:
            edges = [(outline + first).load(_AT_ONCE) for outline in self._outlines]
            y, x = ((edges[i] < box[i + 2]) & (edges[i + 2] > box[i]) for i in (0, 1))
            with true_lanes(kernel, y & x, kernel.first_lanes(count - first, _AT_ONCE)) as lane:
                meet(first + lane)


def suppress(
    plan: Plan, boxes: Tensor, keys: Tensor, passes: Tensor, limit: Tensor, most: Dim
) -> tuple[Tensor, Tensor]:
    """The boxes that stay, as [image, class, most], and their number, as [image, class].

    `boxes` is [image, box, 5]: the low corner, the high one and the area. `keys` and `passes` are
    [image, class, box]: the order of the boxes, and whether they take part.
    """
    plan.fill(keys.node, passes.node, limit.node)
    boxes, kernel = plan.dense(boxes), Kernel(plan.cpu)
    chosen, counts = (plan.allocate((*keys.shape[:2], *e), "int64") for e in ((most,), ()))
    with each_row(plan, kernel, keys, "suppression") as position:
        ranked, count = rank_row(Cursor(kernel, [*position, 0]), keys, keys.shape[2], passes.node)
        total, threshold = kernel.variable(0), Cursor(kernel, []).value(limit.node)
        numbers, kept = kernel.element(chosen.load, position), _Kept(kernel, boxes.dtype, most)
        strips = count.at_most(kernel.size(most)) // _PER_STRIP + 1
        top, bottom = (kernel.variable(kernel.constant(each, boxes.dtype)) for each in (inf, -inf))

        def box_at(number: Pointer) -> list[Value]:
            start = kernel.element(boxes.load, [position[0], number.load()])
            return [(start + each).load() for each in range(_MEASURES)]

        def strip_of(box: list[Value]) -> Value:
            share = (box[0] - top.value) / (bottom.value - top.value)
            strip = (share * strips.cast(boxes.dtype)).cast("int64").at_least(0).at_most(strips - 1)
            return (total.value < _MANY).select(0, strip)

        kept.clear(1)
        with kernel.block() as full, kernel.loop(0, count) as index, kernel.block() as suppressed:
            with kernel.when(total.value >= kernel.size(most)):
                kernel.jump(full)
            number, first_new = ranked + index * 2, kernel.variable(total.value)
            kept.jump_if_close(box_at(number), threshold, total.value < _MANY, suppressed)
            (numbers + total.value).store(number.load())
            total.value += 1
            with kernel.when(total.value.equals(_MANY)):
                with kernel.loop(0, count) as other:
                    edge = box_at(ranked + other * 2)[0]
                    top.value, bottom.value = top.value.at_most(edge), bottom.value.at_least(edge)
                kept.clear(strips)
                first_new.value = 0
            with kernel.loop(first_new.value, total.value) as new:
                box = box_at(numbers + new)
                kept.add(box, strip_of(box))
        kernel.element(counts.load, position).store(total.value)
    return chosen, counts
