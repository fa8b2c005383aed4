"""Lets the buffers of a plan share the workspace, by their lifetimes."""

from collections.abc import Collection

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.dialects.ir.attributes import LiteralAttr
from xrelay.dialects.ir.types import TensorType
from xrelay.targets.native.dialect import BufferOp, LoopOp, PlanOp
from xrelay.targets.native.kernel import Address
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.steps import Choice, Launch, Step
from xrelay.targets.native.tensors import typical


def bytes_of(tensor: TensorType) -> Dim:
    return tensor.size * numpy_dtype(tensor.dtype).itemsize


def copy_out_early(steps: list[Step], outputs: Collection[Buffer]) -> None:
    """Move each copy into an output up to the last step that shares memory with it.

    What it reads, such as a layer's new keys, then need not live to the end.
    """
    if not all(isinstance(step, Launch | Choice) for step in steps):
        return
    places: dict[int, int] = {}
    last: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        if isinstance(step, Launch):
            used = [each.buffer for each in step.kernel.arguments if isinstance(each, Address)]
            is_copy = step.family == "copy" and not step.kernel.causes
            moves = is_copy and any(each in outputs for each in used)
            place = max(last.get(each, 0) for each in used) if moves else number
            last |= dict.fromkeys(used, place)
            places[number] = place
    if any(place != number for number, place in places.items()):  # the choices then come first
        steps[:] = [steps[n] for n in sorted(range(len(steps)), key=lambda n: places.get(n, -1))]


def _lifetimes(plan: PlanOp) -> dict[BufferOp, tuple[int, int]]:
    """The numbers of the first and last ops that need each buffer, in the order of the first.

    A buffer that is used both inside a loop and outside it lives through all of the loop.
    """
    spans: dict[BufferOp, tuple[int, int]] = {}
    loops: list[tuple[int, int]] = []
    for number, op in enumerate(plan.walk()):
        if type(op) is LoopOp:
            loops.append((number + 1, number + sum(1 for _ in op.walk()) - 1))
        for value in op.operands:
            if type(buffer := value.owner) is BufferOp:
                spans[buffer] = spans.get(buffer, (number,))[0], number
    for start, end in reversed(loops):
        for buffer, (first, last) in spans.items():
            if first < start <= last + 1 or first <= end < last:
                spans[buffer] = min(first, start), max(last, end)
    return dict(sorted(spans.items(), key=lambda entry: entry[1][0]))


def share_slots(plan: PlanOp) -> None:
    """Give each buffer a slot.

    A buffer takes the free slot nearest to its size, and of those the one freed last, which is
    the likeliest to be in the cache. Those whose sizes the data decides share only with each other.
    """
    decided = plan.decided_symbols()
    capacities: list[int] = []
    free: dict[bool, list[int]] = {False: [], True: []}
    taken: list[tuple[int, int, list[int]]] = []
    for buffer, (first, last) in _lifetimes(plan).items():
        for _, slot, home in sorted((e for e in taken if e[0] < first), key=lambda e: e[0]):
            home.append(slot)
        taken = [each for each in taken if each[0] >= first]
        size = bytes_of(buffer.tensor)
        need, home = typical(size), free[not decided.isdisjoint(dims.symbols_of((size,)))]
        if home:
            slot = min(home[::-1], key=lambda s: (capacities[s] < need, abs(capacities[s] - need)))
            home.remove(slot)
        else:
            slot = len(capacities)
            capacities.append(0)
        capacities[slot] = max(capacities[slot], need)
        buffer.properties["slot"] = LiteralAttr(slot)
        taken.append((last, slot, home))
