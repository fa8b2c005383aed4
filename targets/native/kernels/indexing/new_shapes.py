"""Reads a `newshape` that only the run can tell, as `Reshape.new_shape` does."""

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.ops.reshape import BESIDE_FREE, SAME_COUNT, Reshape
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.llvm.values import Int, Value
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.tensors import Tensor


def read_new_shape(plan: Plan, spec: Reshape, old: Shape, newshape: Tensor) -> list[Dim]:
    """A new dim for each size. It is for the caller to check the number of elements."""
    rank, kernel = dims.evaluate(newshape.size, {}), Kernel(plan.cpu)
    given = plan.copy(plan.reshape(newshape.cast("int64"), (rank,)))
    sizes = plan.allocate((rank,), "int64")
    entries, new = (kernel.address(each.load.buffer) for each in (given, sizes))
    # The old dims. Those that are copied, merged or split become 1.
    left = kernel.stack("int64", len(old))
    for axis, dim in enumerate(old[::-1] if spec.reverse else old):
        (left + axis).store(kernel.argument(dim))
    read, written, cursor, stated, free = map(kernel.variable, (0, 0, 0, 1, -1))

    def require(condition: Value, what: str) -> None:
        with kernel.when(~condition):
            kernel.fail(f"needs that {what}")

    def place(index: Value) -> Value:
        require(index < rank, "newshape gives as many dims as it has entries")
        return rank - 1 - index if spec.reverse else index

    def next_entry() -> Value:
        read.value += 1
        return (entries + place(read.value - 1)).load()

    def consume() -> Value:
        require(cursor.value < len(old), "newshape does not read past the dims of the data")
        dim = (left + cursor.value).load()
        (left + cursor.value).store(kernel.constant(1))
        cursor.value += 1
        return dim

    def write(size: Int) -> None:
        (new + place(written.value)).store(kernel.unify(size)[0])
        written.value += 1

    with kernel.loop(0, rank), kernel.when(read.value < rank):
        entry = next_entry()
        require(entry >= -4, "newshape holds no negative size")
        with kernel.when(entry >= int(not spec.allowzero)):
            write(entry)
            stated.value, cursor.value = stated.value * entry, cursor.value + 1
        with kernel.when(entry.equals(0) & int(not spec.allowzero)):
            write(consume())
        with kernel.when(entry.equals(-1)):
            require(free.value < 0, "newshape holds -1 only once")
            free.value, cursor.value = place(written.value), cursor.value + 1
            write(1)
        with kernel.when(entry.equals(-2)), kernel.loop(cursor.value, len(old)):
            write(consume())
        with kernel.when(entry.equals(-3)):
            write((consume() * consume()).at_least(0))
        with kernel.when(entry.equals(-4)):
            dim, first, second = consume(), next_entry(), next_entry()
            pairs = (first, second), (second, first)
            a, b = (
                x.equals(-1).select((y > 0).select(dim // y.at_least(1), x), x) for x, y in pairs
            )
            is_split = (a >= 0) & (b >= 0) & dim.equals(a * b)
            require(is_split, "the two entries after -4 multiply to the dim")
            write(a)
            write(b)
    require(written.value.equals(rank), "newshape gives as many dims as it has entries")
    with kernel.when(free.value >= 0):
        count = kernel.variable(1)
        with kernel.loop(0, len(old)) as axis:
            count.value *= (left + axis).load()
        require(stated.value > 0, BESIDE_FREE)
        require((count.value >= 0) & (count.value % stated.value).equals(0), SAME_COUNT)
        (new + free.value).store(count.value // stated.value)
    plan.launch(kernel, 1, "shape")
    return plan.read_sizes(sizes, "newshape")
