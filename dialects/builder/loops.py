"""Builds a `relay.loop` from a function that builds one iteration, for any front end.

The body is first built for the types that the carried values have on entry. Where it changes a
dim, that dim becomes `?`, and the body is built again.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.ir import Attribute, SSAValue

from xrelay.dialects.builder import programs
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dtypes import zero_of
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import YieldOp, bound_in
from xrelay.dialects.ir.types import CompoundType, TensorType, describe_type, same_form
from xrelay.dialects.language.loop import Count, LoopOp
from xrelay.dialects.language.types import UnsizedType, unsized
from xrelay.dialects.ops.creation import Full


class Step(NamedTuple):
    """What one iteration gives."""

    carried: Sequence[SSAValue]
    rows: Sequence[SSAValue] = ()
    """The tensors to stack."""
    condition: SSAValue | None = None
    """Whether to go on, in a loop that has a condition."""


Iteration = Callable[[SSAValue, list[SSAValue]], Step]
"""Builds an iteration from its index and the carried values. It may be called several times."""


def loop(
    builder: Builder,
    iteration: Iteration,
    initial: Sequence[SSAValue] = (),
    count: Count = None,
    condition: SSAValue | None = None,
) -> tuple[list[SSAValue], Sequence[SSAValue]]:
    """Add a loop, and return its last carried values and its stacks.

    `condition` is that of the first iteration. Tensors come with a name for each dim, both in the
    body and after the loop.
    """
    types, location = [value.type for value in initial], builder.location
    while True:
        op = builder.place(
            LoopOp.of(programs.coerce_all(builder, initial, types), count, condition)
        )
        try:
            needed = _fill(builder, op, iteration)
            builder.location = location
            if needed == types:
                results = builder.settle(op).results
                last = [programs.open_dims(builder, value) for value in results[: len(types)]]
                return last, results[len(types) :]
        except Exception:
            builder.block.erase_op(op, safe_erase=False)
            raise
        entering, types = op.initial, needed
        builder.block.erase_op(op, safe_erase=False)
        for value, given in zip(entering, initial):
            if value is not given:
                builder.block.erase_op(value.owner)  # type: ignore[arg-type]


def zeros(builder: Builder, target: TensorType) -> SSAValue:
    """A tensor that only holds a place, such as a stack of no rows."""
    return builder.emit(Full(shape=target.shape), builder.constant(zero_of(target.dtype)))


def _fill(builder: Builder, op: LoopOp, iteration: Iteration) -> list[Attribute]:
    """Build the body, and return the types that the carried values need."""
    with builder.inside(op.body):
        given = [programs.open_dims(builder, value) for value in op.carried]
        step = iteration(op.body.args[0], given)
        if len(step.carried) != len(given):
            raise Error(f"the loop carries {len(given)} values, but gets {len(step.carried)} back")
        builder.location = op.location
        types = [_widen(old.type, new.type) for old, new in zip(op.carried, step.carried)]
        carried = programs.coerce_all(builder, step.carried, types)
        # A pass may learn a dim that the body binds, which must not change a stack of no rows.
        hidden = bound_in((op.body,))
        row_types = [programs.without_symbols(row.type, hidden) for row in step.rows]
        rows = programs.coerce_all(builder, step.rows, row_types)
        condition = () if step.condition is None else (step.condition,)
        builder.place(YieldOp.create(operands=(*condition, *carried, *rows)))
    return types


def _widen(old: Attribute, new: Attribute) -> Attribute:
    """The type that holds both, with `?` where their dims differ."""
    if isinstance(old, TensorType | UnsizedType) and isinstance(new, TensorType | UnsizedType):
        if (old.dtype, len(old.shape)) == (new.dtype, len(new.shape)):
            return unsized((a if a == b else None for a, b in zip(old.shape, new.shape)), old.dtype)
    elif isinstance(old, CompoundType) and isinstance(new, CompoundType) and same_form(old, new):
        return old.with_children(map(_widen, old.children, new.children))
    if old != new:
        raise Error(
            f"a carried value may change only its dims, but {describe_type(old)} "
            f"becomes {describe_type(new)}"
        )
    return old
