"""`relay.loop` as `scf.for`, or as `scf.while` if it has a condition."""

from collections.abc import Callable, Sequence
from typing import Any

from xrelay.dialects import dims
from xrelay.dialects.dims import Relation
from xrelay.dialects.ir.shape_rules import Requirement
from xrelay.dialects.ir.types import TensorType
from xrelay.passes.to_linalg.lowering import Code, measured
from xrelay.passes.to_linalg.scalars import Scalar
from xrelay.passes.to_linalg.tensors import Tensor


def lower_loop(
    code: Code,
    count: Any,
    condition: Scalar | None,
    initial: Sequence[Tensor],
    stacks: Sequence[TensorType],
    decided: frozenset[str],
    body: Callable[[Sequence[Tensor]], list[Tensor]],
) -> list[Tensor]:
    """`decided` are the symbols that only the finished loop gives a size."""
    count = None if count is None else code.scalar(count).maximum(0)
    unknown = {name: code.as_dim(code.scalar(0)) for name in sorted(decided)}
    grows = [condition is not None or bool(decided & dims.symbols_of(s.shape[1:])) for s in stacks]
    blanks: list[Tensor] = []
    for stack, growing in zip(stacks, grows):
        room = code.as_dim(code.scalar(0 if growing or count is None else count))
        row = (dims.substitute(dim, unknown) for dim in stack.shape[1:])
        blanks.append(code.full((room, *row), stack.dtype, 0))
    kept = len(initial)

    def step(index: Scalar, *values: Tensor) -> list[Tensor]:
        given = body([code.full((), "int64", index), *values[:kept]])
        first = len(given) - len(stacks)
        rows = zip(values[kept:], given[first:], grows)
        return [*given[:first], *(_with_row(code, index, *each) for each in rows)]

    length: Any
    if condition is None:
        assert count is not None
        length, results = count, code.loop(count, [*initial, *blanks], step)
    else:

        def goes_on(*state: Any) -> Scalar:
            *_, index, holds = state
            return holds if count is None else holds & (index < count)

        def next_step(*state: Any) -> list[Any]:
            *values, index, _ = state
            holds, *others = step(index, *values)
            return [*others, index + 1, holds[()]]

        # IREE 3.14 crashes on a tensor that comes after a value which only the test reads.
        state: list[Any] = [*initial, *blanks, code.scalar(0), condition]
        *results, length, _ = code.repeat(goes_on, state, next_step)
    filled = (measured(each).part(0, 0, code.as_dim(length)) for each in results[kept:])
    return [*results[:kept], *filled]


def _with_row(code: Code, index: Scalar, stack: Tensor, row: Tensor, grows: bool) -> Tensor:
    """A stack whose final size is not known doubles whenever it is full."""
    at = code.as_dim(index)
    if grows:
        full = measured(stack)
        for have, given in zip(full.shape[1:], row.shape):
            cases = Relation(have, "==", given), Relation(at, "==", 0)
            code.require(Requirement(cases, "all rows have one shape"))

        def larger() -> list[Tensor]:
            return [code.full((2 * at + 1, *row.shape), row.dtype, 0).with_slice(full)]

        stack = code.branch(index >= full.shape[0], [stack], larger, lambda: [full])[0]
    return stack.with_slice(row.reshape((1, *row.shape)), (at, *[0] * row.rank))
