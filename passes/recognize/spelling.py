"""What a spelling is, and the words in which spellings are written.

A pattern object binds one value in a match. So a part that may stand for several values is made by
a function, anew for each use.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation, SSAValue

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Shape
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.reshape import Reshape, Reshaping
from xrelay.passes.neighbours import producer, readers_of
from xrelay.passes.simplify.folding import fold
from xrelay.patterns import Match, Matcher, Pattern, is_constant, is_op
from xrelay.patterns.part import names_in

Reading = Callable[[Match, Builder], SSAValue | None]
"""Builds what a match computes around one large op, or gives None if it computes something else."""

_TOLERANCE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-6, "float64": 1e-15}
"""By how much a constant of each dtype may miss the number that it stands for."""


@dataclass(eq=False)
class Spelling:
    """The ways to write a large op as small ones."""

    pattern: Callable[[], Pattern]
    clues: tuple[type[OpDef], ...]
    """It always holds one of these ops. A module without any is not searched."""
    readings: Sequence[tuple[type[OpDef], Reading]]
    """The large ops that a match may be, the best first."""

    @functools.cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.pattern())

    def ends_after(self, clue: Operation) -> Iterator[Operation]:
        """The ops at which it may end, if it holds this one.

        Nothing outside reads a value within it, so all paths from the clue lead through its end.
        """
        reached = [clue]
        for op in itertools.islice(reached, len(self.matcher.unrepeated)):
            yield op
            users = dict.fromkeys(readers_of(op))
            if not all(short_name(user) in self._op_names for user in users):
                return
            reached += [user for user in users if user not in reached]

    @functools.cached_property
    def _op_names(self) -> frozenset[str]:
        return names_in(self.matcher.pattern)


# Patterns


def any_op(names: str) -> Pattern:
    return functools.reduce(operator.or_, map(is_op, names.split()))


def number(name: str | None = None) -> Pattern:
    """A constant of one finite float."""
    pattern = is_constant().where(lambda value: math.isfinite(scalar(value)))
    pattern.name = name
    return pattern


def near(wanted: float) -> Pattern:
    """A constant that is the number but for its last few digits."""
    return is_constant().where(lambda value: is_near(scalar(value), wanted, value))


def times(x: Pattern, factor: float) -> Pattern:
    return x * near(factor) | x / near(1 / factor)


def negated(x: Pattern) -> Pattern:
    return is_op("negative")(x) | x * near(-1)


def squared(x: Pattern) -> Pattern:
    return x * x | is_op("power")(x, near(2))


def reshape_of(x: Pattern) -> Pattern:
    return any_op("reshape squeeze expand_dims nn.batch_flatten")(x)


def perhaps_reshaped(x: Pattern) -> Pattern:
    return x.optional(reshape_of)


# Reading a match


def scalar(value: SSAValue) -> float:
    """The float in a constant of one element, or else NaN."""
    array = constant_array(value)
    is_one = array is not None and array.size == 1 and tensor_type(value).dtype in _TOLERANCE
    return float(array.item()) if array is not None and is_one else math.nan


def is_near(found: float, wanted: float, like: SSAValue) -> bool:
    return math.isclose(found, wanted, rel_tol=_TOLERANCE.get(tensor_type(like).dtype, 0))


def shape_of(value: SSAValue) -> Shape:
    return tensor_type(value).shape


def views(value: SSAValue) -> Iterator[SSAValue]:
    """The value, and each of which it is only a reshape."""
    yield value
    while (op := producer(value, Reshaping)) and not op.binds:
        yield (value := op.inputs[0])


# Building


def folded(builder: Builder, spec: OpDef, *inputs: SSAValue) -> SSAValue:
    """The op's result, as a constant if its inputs are."""
    result = builder.emit(spec, *inputs)
    arrays: list[Array] = [each for each in map(constant_array, inputs) if each is not None]
    if len(arrays) < len(inputs) or not isinstance(result.owner, TensorOp):
        return result
    results = fold(result.owner, arrays)
    return result if results is None else builder.constant(np.asarray(results[0]))


def reshaped(builder: Builder, value: SSAValue, shape: Shape) -> SSAValue:
    """The value in a shape of its size: as it was before a reshape, if it had that shape then."""
    for value in views(value):  # noqa: B020
        if shape_of(value) == shape:
            return value
    return folded(builder, Reshape(newshape=shape, allowzero=True), value)
