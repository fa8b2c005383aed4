"""All time steps of a recurrent layer in one kernel.

Directions and blocks of the batch do not depend on each other, and each has a *team* of tasks. A
team cuts the hidden units into parts, so that a part's weights stay in the cache of one core. Each
part has a word that says how far it is. In each round a task claims and computes its own part, then
any that nobody has claimed, and waits for the rest. So it never waits for a task that has not
started, and one task alone does the work of all.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.targets.native import nodes
from xrelay.targets.native.kernel import AnyStrideKernel, Cursor, Kernel
from xrelay.targets.native.kernels.concatenation import join
from xrelay.targets.native.kernels.products.few_rows import FEW_ROWS
from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.kernels.tasks import part
from xrelay.targets.native.llvm import atomics
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.numbers import Count, Number
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.run.memory import CACHE_LINE
from xrelay.targets.native.tensors import Assignment, Tensor, typical

_LEAST_ROWS = 12
"""So many rows of the batch repay reading all the weights."""
_LEAST_PART = 24_000
"""The multiply-adds of a round that repay waiting for another core."""
_CACHED_WEIGHTS = 1 << 17
"""So many stay in a core's cache. Directions take turns if most of their weights then do."""
_WORDS_APART = 16
_SPINS = 1 << 10
"""Polls before a waiting thread lets the system run another, which it may be waiting for."""


class Round(NamedTuple):
    """A product, and what becomes of it. All but the weights are [time, direction, batch, unit]."""

    source: Tensor
    weights: Tensor
    """[direction, gate, unit, unit of the source]"""
    sums: Sequence[Tensor]
    """For each gate, a tensor without memory that stands for its product."""
    writes: Sequence[Assignment]
    """All their values are computed before any is written."""


class Teams(NamedTuple):
    tasks: Count
    turns: Count
    """The directions that a team takes, one after the other."""
    blocks: Count
    parts: Count


def choose_teams(
    directions: Number, batch: Number, groups: Number, row_work: Number, threads: Number
) -> Teams:
    """`row_work` is the multiply-adds of one row of the batch in a round."""
    cached = _CACHED_WEIGHTS * threads
    fits_alone = (row_work * directions > cached) & (row_work <= 2 * cached)
    turns = (fits_alone & (batch <= FEW_ROWS)).select(directions, 1)
    abreast = directions // turns
    each = (threads // abreast).at_least(1)
    blocks = each.at_most(batch // _LEAST_ROWS).at_least(1)
    parts = (each // blocks).at_most(batch // blocks * row_work // _LEAST_PART)
    parts = groups.ceildiv(groups.ceildiv(parts.at_least(1))).at_least(1)
    return Teams(abreast * blocks * parts, turns, blocks, parts)


class _Place(NamedTuple):
    """Where a task is."""

    time: Value
    direction: Value
    rows: tuple[Value, Value]


def recur(plan: Plan, rounds: Sequence[Round], is_reversed: bool) -> None:
    """Run the rounds in turn for each time step. A second direction always runs backwards."""
    steps, directions, batch, hidden = rounds[0].source.shape
    if 0 in rounds[0].source.shape:
        return
    plan.fill(*(work.value.node for each in rounds for work in each.writes))
    gates = [len(each.sums) for each in rounds]
    lanes = RegisterTile(plan.cpu, rounds[0].source.dtype, 1, 1).lanes
    width = lanes * (4 if min(gates) < 3 and typical(hidden) > 2 * lanes else 2)
    groups, row_work = dims.ceildiv(hidden, width), sum(gates) * hidden * hidden
    sizes = directions, batch, groups, row_work // len(rounds), plan.threads
    tasks, *shares = plan.choose(choose_teams, *sizes)
    progress = plan.copy(Tensor.full((tasks * _WORDS_APART,), 0, "int64"))

    kernel = AnyStrideKernel(plan.cpu)
    turns, blocks, parts = map(kernel.argument, shares)
    team, length = kernel.task // parts, kernel.argument(steps)
    rows = part(kernel.argument(batch), team % blocks, blocks)
    words = kernel.address(progress.load.buffer) + team * parts * _WORDS_APART
    with kernel.loop(0, turns) as turn, kernel.loop(0, length) as step:
        direction, done = team // blocks + turn, (turn * length + step) * len(rounds)
        time = (direction + int(is_reversed) > 0).select(length - 1 - step, step)
        place = _Place(time, direction, rows)
        for number, each in enumerate(rounds):
            with kernel.when(parts > 1):
                _fetch_source(kernel, each.source, place)
            with _claimed_parts(kernel, words, parts, done + number) as claimed:
                first, end = part(kernel.argument(groups), claimed, parts)
                with kernel.loop(first, end) as index:
                    # To and fro, so that a step starts with the weights that were read last.
                    group = (step & 1).equals(0).select(index, first + end - 1 - index)
                    _compute_group(plan, kernel, each, place, group, width)
    plan.launch(kernel, tasks, "recurrence", 2 * steps * directions * batch * row_work)


@contextmanager
def _claimed_parts(kernel: Kernel, words: Pointer, parts: Value, done: Value) -> Iterator[Value]:
    """A loop over the parts that this task gets in a round. It ends when all parts are computed.

    A word counts twice for each round that is `done`, and once for the one that is claimed.
    """
    with kernel.loop(0, parts) as distance:
        number = (kernel.task + distance) % parts
        word = words + number * _WORDS_APART
        with (
            kernel.when(atomics.read(word).equals(done * 2)),
            kernel.when(atomics.replace(word, done * 2, done * 2 + 1)),
        ):
            yield number
            atomics.publish(word, done * 2 + 2)
    with kernel.loop(0, parts) as number, kernel.forever() as computed:
        with kernel.loop(0, _SPINS):
            with kernel.when(atomics.read(words + number * _WORDS_APART) >= done * 2 + 2):
                kernel.jump(computed)
            atomics.spin_hint(kernel)
        kernel.call("sched_yield", dtype="int32")


def _fetch_source(kernel: Kernel, source: Tensor, place: _Place) -> None:
    """Ask for all that other cores wrote at once. The product would wait for each line in turn."""
    (top, bottom), line = place.rows, CACHE_LINE // source.load.buffer.itemsize
    with kernel.loop(top, bottom.at_most(top + _LEAST_ROWS)) as row:
        start = kernel.element(source.load, [place.time, place.direction, row])
        with kernel.loop(0, kernel.size(source.shape[-1]), line) as unit:
            (start + unit).prefetch()


def _compute_group(
    plan: Plan, kernel: Kernel, each: Round, place: _Place, group: Value, width: int
) -> None:
    """The products and the writes of `width` units, for the task's rows."""
    source, columns = each.source, len(each.sums) * width
    *_, batch, hidden = source.shape
    tile = RegisterTile.fitting(plan.cpu, source.dtype, columns)
    flat = RegisterTile(plan.cpu, source.dtype, 1, columns // tile.lanes)
    sums, unit = kernel.stack(source.dtype, tile.rows * columns), group * width
    number = place.direction * kernel.size(dims.ceildiv(hidden, width)) + group

    def multiply(tile: RegisterTile, first: Value, rows: Value) -> None:
        left = kernel.element(source.load, [place.time, place.direction, first])
        panels = kernel.address(_panels(plan, each.weights, width, tile))
        with kernel.loop(0, columns, tile.width) as column:
            panel = panels + (number * columns + column) * kernel.size(hidden)
            strided = left, kernel.stride(source.strides[2])
            tile.multiply(kernel, rows, hidden, strided, panel, (sums + column, columns))

    values = [work.value.node for work in each.writes]
    top, count = place.rows[0], place.rows[1] - place.rows[0]
    tiles = count.ceildiv(tile.rows)
    with kernel.loop(0, tiles) as index:
        start, end = part(count, index, tiles)  # evenly, as a low tile waits for its own sums
        first, rows = top + start, end - start
        with kernel.loop(first, first + rows) as row:
            for work in each.writes:
                position = [place.time, place.direction, row, unit]
                kernel.prefetch(work.value, position, width)
                kernel.prefetch(work.target, position, width, writing=True)
        is_single = kernel.argument(batch).equals(1)
        if not isinstance(batch, int) or batch == 1:
            with kernel.when(is_single):
                multiply(flat, first, rows)
        if batch != 1:
            with kernel.when(~is_single):
                multiply(tile, first, rows)
        with kernel.loop(0, rows) as row:
            given: dict[nodes.Node, Pointer] = {
                total.node: sums + (row * columns + gate * width - unit)
                for gate, total in enumerate(each.sums)
            }
            origin = Cursor(kernel, [place.time, place.direction, first + row, 0], rows=given)
            span = unit, kernel.minimum(unit + width, kernel.size(hidden))
            for cursor in origin.sweep(values, 3, hidden, 2 * tile.lanes, span):
                for work, value in zip(each.writes, list(map(cursor.value, values))):
                    cursor.store(work.target.load, value)


def _panels(plan: Plan, weights: Tensor, width: int, tile: RegisterTile) -> Buffer:
    """The columns are in the order [direction, group, gate, unit of the group]."""
    directions, gates, hidden, _ = weights.shape
    groups = dims.ceildiv(hidden, width)
    lacking: Dim = groups * width - hidden
    grouped, order = (directions, gates, groups, width, hidden), (0, 2, 1, 3, 4)
    if (known := weights.array) is not None:
        padded = np.pad(known, np.array([(0, 0), (0, 0), (0, lacking), (0, 0)]))
        matrix = padded.reshape(np.array(grouped)).transpose(order).reshape(-1, known.shape[-1])
        return tile.pack_constant(plan, matrix.T)
    zeros = Tensor.full((directions, gates, lacking, hidden), 0, weights.dtype)
    rows = plan.reshape(join(plan, [weights, zeros], 2), grouped).transpose(order)
    count = directions * groups * (gates * width // tile.width)
    return plan.copy(plan.reshape(rows, (count, tile.width, hidden)).swapped()).load.buffer
