"""Stable orders of rows, or their first few, and the positions of the elements that are true."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.targets.native.kernel import Cursor, Kernel
from xrelay.targets.native.kernels.tasks import Share
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.dtypes import BITS
from xrelay.targets.native.llvm.values import Int, Pointer, Value
from xrelay.targets.native.nodes import Node
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor, apply

LANES = 16
_FEW = 48
"""Up to so many entries are sorted by insertion."""
_DIGITS = 256


def _key(x: Value, descending: bool) -> Value:
    dtype = "uint64" if BITS[x.dtype] == 64 else "uint32"
    top = 1 << (BITS[dtype] - 1)
    if x.is_float:
        bits = x.equals(0).select(0, x).bitcast(dtype)
        key = x.differs(x).select(-1, (bits >= top).select(~bits, bits | top))
    else:
        key = x.cast(dtype) ^ top if x.is_signed else x.cast(dtype)
    return ~key if descending else key


def keys_of(data: Tensor, descending: bool = False) -> Tensor:
    """Unsigned integers that rise in the wanted order. NaN is the largest, and -0 equals 0."""
    dtype = "uint64" if BITS[data.dtype] == 64 else "uint32"
    return apply(_key, data, dtype=dtype, parameters=(descending,), cost=5)


@cache
def _sort(cpu: Cpu, places: int) -> Code:
    """Takes pairs of a key of so many bytes and a position, room for as many, and their count."""
    code = Code(cpu, "pointer", "pointer", "int64")
    entries, count = Pointer(code.parameters[0], "uint64"), code.parameters[2]
    with code.when(count <= _FEW):
        with code.loop(1, count) as index:
            entry, place = (entries + index * 2).load(2), code.variable(index * 2)
            with code.forever() as found:
                with code.when(place.value.equals(0)):
                    code.jump(found)
                before = entries + (place.value - 2)
                with code.when(before.load() <= entry.lane(0)):
                    code.jump(found)
                (before + 2).store(before.load(2))
                place.value -= 2
            (entries + place.value).store(entry)
        code.leave()
    # By one byte after another, from the lowest. Their number is even, so it ends where it began.
    starts = code.stack("int64", _DIGITS * places)

    def start_for(entry: Pointer, byte: Int) -> Pointer:
        return starts + byte * _DIGITS + (entry.view("uint8") + byte).load().cast("int64")

    with code.loop(0, _DIGITS * places, 8) as digit:
        (starts + digit).store(code.constant(0, lanes=8))
    with code.loop(0, count * 2, 2) as index:  # all at once, as equal digits wait for each other
        for byte in range(places):
            start = start_for(entries + index, byte)
            start.store(start.load() + 2)
    totals = [code.variable(0) for _ in range(places)]
    with code.loop(0, _DIGITS) as digit:
        for byte, total in enumerate(totals):
            own = (start := starts + (digit + byte * _DIGITS)).load()
            start.store(total.value)
            total.value += own
    with code.loop(0, places) as byte:
        is_even, (a, b) = (byte & 1).equals(0), code.parameters[:2]
        source, target = (Pointer(is_even.select(*e), "uint64") for e in ((a, b), (b, a)))
        with code.loop(0, count * 2, 2) as index:
            place = (start := start_for(source + index, byte)).load()
            (target + place).store((source + index).load(2))
            start.store(place + 2)
    return code


@contextmanager
def true_lanes(kernel: Kernel, truths: Value, mask: Value | None = None) -> Iterator[Value]:
    """A loop over the numbers of the lanes that are in use and true. A scalar fills `LANES`."""
    truths = truths.splat(max(truths.lanes, LANES)) if mask is None else truths & mask
    left = kernel.variable(truths.as_bits().cast("int64"))
    with kernel.forever() as done:
        with kernel.when(left.value.equals(0)):
            kernel.jump(done)
        yield kernel.call("llvm.cttz.i64", left.value, kernel.constant(True, "bool"))
        left.value &= left.value - 1


def rank_row(
    row: Cursor, keys: Tensor, wanted: Dim, takes_part: Node | None = None
) -> tuple[Pointer, Value]:
    """The positions along the last axis of the `wanted` least keys, in order, and their number.

    Each is the second of a pair of int64. Candidates are gathered, and whenever there are twice as
    many as wanted, the worse half goes. From then on few elements are good enough to look at.
    """
    kernel, length, axis = row.kernel, keys.shape[-1], keys.rank - 1
    room = dims.minimum(2 * wanted + LANES, length)
    entries, spare = (kernel.scratch("int64", 2 * (room + LANES)) for _ in range(2))
    most, sort = kernel.argument(wanted), kernel.argument(_sort(kernel.cpu, BITS[keys.dtype] // 8))
    count, worst = kernel.variable(0), kernel.variable(kernel.constant(-1, keys.dtype))
    spilled = kernel.stack(keys.dtype, LANES)

    def keep_best() -> None:
        kernel.call(sort, entries, spare, count.value)
        count.value = count.value.at_most(most)

    for cursor in row.sweep((), axis, length, LANES):
        spilled.store(vector := cursor.vector(keys.node))
        is_good = vector <= worst.value
        is_good = is_good if takes_part is None else is_good & cursor.value(takes_part)
        with true_lanes(kernel, is_good, cursor.mask) as lane:
            entry = entries + count.value * 2
            entry.store((spilled + lane).load().cast("int64"))
            (entry + 1).store(lane + cursor.position[axis])
            count.value += 1
        with kernel.when((count.value >= most * 2 + LANES) & (most > 0)):
            keep_best()
            worst.value = (entries + (most - 1) * 2).load().cast(keys.dtype).at_least(1) - 1
        count.value = most.equals(0).select(0, count.value)
    keep_best()
    return entries + 1, count.value


@contextmanager
def each_row(plan: Plan, kernel: Kernel, keys: Tensor, family: str) -> Iterator[list[Int]]:
    """A loop over a task's share of the rows. The kernel is launched afterwards."""
    share = Share(plan, kernel, keys.shape[:-1], 1, 8 * keys.shape[-1])
    with share.rows() as (position, _):
        yield position
    plan.launch(kernel, share.tasks, family)


def order_of(plan: Plan, keys: Tensor, wanted: Dim) -> Tensor:
    """The positions of the `wanted` least keys along the last axis. Ties keep their order."""
    plan.fill(keys.node)
    order = plan.allocate((*keys.shape[:-1], wanted), "int64")
    if 0 not in order.shape:
        kernel = Kernel(plan.cpu)
        with each_row(plan, kernel, keys, "sort") as position:
            ranked, count = rank_row(Cursor(kernel, [*position, 0]), keys, wanted)
            with kernel.loop(0, count) as index:
                (kernel.element(order.load, position) + index).store((ranked + index * 2).load())
    return order


def true_positions(plan: Plan, truths: Tensor) -> Tensor:
    """The numbers of the true elements in row-major order. The vector's length is a new dim."""
    plan.fill(truths.node)
    truths, _ = truths.coalesce()
    found, total = plan.allocate((truths.size,), "int64"), plan.allocate((1,), "int64")
    kernel, (*outer, columns) = Kernel(plan.cpu), truths.shape
    count, places = kernel.variable(0), kernel.address(found.load.buffer)
    with kernel.loop(0, kernel.size(dims.product(outer))) as row:
        start = Cursor(kernel, [*kernel.unravel(row, outer), 0])
        for cursor in start.sweep((), len(outer), columns, LANES):
            with true_lanes(kernel, cursor.value(truths.node), cursor.mask) as lane:
                (places + count.value).store(
                    row * kernel.size(columns) + cursor.position[-1] + lane
                )
                count.value += 1
    kernel.address(total.load.buffer).store(count.value)
    plan.launch(kernel, 1, "search")
    length = plan.variable("found")
    plan.bind([length], total.load.buffer)
    return found.slice(0, 0, length)
