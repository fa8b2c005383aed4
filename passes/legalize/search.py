"""Finds a spelling of an op that a target takes, through twins and decompositions.

A spelling is built in place, so that predicates see real operands. Each part that is refused is
searched in turn. Spellings with fewer twins in a row are tried first. Every failure is remembered,
so a kind of op is searched only once for the same types.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

from xdsl.ir import SSAValue

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.decomposition import Term
from xrelay.dialects.definition import OpDef
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops import elementwise
from xrelay.dialects.ops.annotation import Marker
from xrelay.dialects.ops.qnn_arithmetic import Requantize
from xrelay.passes.legalize.drafting import Draft, erase, is_quantized_weight, is_unread
from xrelay.passes.legalize.twins import twins_of
from xrelay.passes.legalize.twins.spelling import Spell
from xrelay.passes.neighbours import readers_of

MOST_TWINS = 3
"""How many twins of twins are tried. Decompositions do not count, since they end."""

_JUMPING = (
    *(elementwise.Floor, elementwise.Ceil, elementwise.Trunc, elementwise.Round, elementwise.Cast),
    *(elementwise.Comparison, elementwise.FloorDivide, elementwise.FloorMod, elementwise.Mod),
)
"""Ops whose result can jump when their operand is off by a rounding error."""

Values = Sequence[SSAValue]


def has_spellings(kind: type[OpDef]) -> bool:
    return bool(twins_of(kind)) or (_may_decompose(kind) and not issubclass(kind, Marker))


def _may_decompose(kind: type[OpDef]) -> bool:
    """The 64-bit parts of a requantise would cost a long search, and suit no accelerator."""
    return kind.decompose is not None and kind is not Requantize


class Search:
    """A search for spellings of which `accepts` holds for every op."""

    def __init__(self, accepts: Callable[[TensorOp], bool]) -> None:
        self._accepts = accepts
        self._failed: dict[Hashable, int] = {}
        """For a kind of op, the most twins with which it was searched in vain."""

    def respell(self, op: TensorOp, builder: Builder) -> Values | None:
        """What replaces the op, built in front of it."""
        if op.runtime_operands or op.binds or not has_spellings(op.definition):
            return None
        if all(isinstance(value.owner, ConstantOp) for value in op.inputs):
            return None  # it is for `simplify` to fold
        exact = any(
            isinstance(x, TensorOp) and isinstance(x.spec, _JUMPING) for x in readers_of(op)
        )
        for twins in range(1, MOST_TWINS + 1):
            if (values := self._spell(op, builder, twins, exact)) is not None:
                return values
        return None

    def attempt(
        self, op: TensorOp, builder: Builder, spell: Spell, twins: int, exact: bool = False
    ) -> Values | None:
        """One spelling, with each refused part spelled anew."""
        with Draft(builder, op) as draft:
            values = _build(draft, op, spell)
            if values is None:
                return None
            for part in reversed(draft.parts):
                if is_unread(part) and not any(result in values for result in part.results):
                    erase(part)
                elif isinstance(part, TensorOp) and not self._stays(part):
                    if (inner := self._spell(part, builder, twins, exact)) is None:
                        return None
                    renamed: dict[SSAValue, SSAValue] = dict(zip(part.results, inner))
                    for old, new in renamed.items():
                        old.replace_all_uses_with(new)
                    values = [renamed.get(value, value) for value in values]
                    erase(part)
            draft.kept = True
            return values

    def _stays(self, part: TensorOp) -> bool:
        return is_quantized_weight(part) or self._accepts(part)

    def _spell(self, op: TensorOp, builder: Builder, twins: int, exact: bool) -> Values | None:
        key = op.spec, exact, *map(_likeness, op.inputs)
        if self._failed.get(key, -1) >= twins or op.binds:
            return None
        for spell, left in _spellings(op.definition, twins, exact):
            if (values := self.attempt(op, builder, spell, left, exact)) is not None:
                return values
        self._failed[key] = twins
        return None


def _spellings(kind: type[OpDef], twins: int, exact: bool) -> Iterator[tuple[Spell, int]]:
    """Each spelling, with the twins that are left for its parts."""
    for twin in twins_of(kind) if twins else ():
        if not (exact and twin.rounds):
            yield twin.spell, 0 if twin.is_last else twins - 1
    if _may_decompose(kind):
        yield kind.decompose, twins


def _likeness(value: SSAValue) -> Hashable:
    """What a spelling or a predicate is likely to ask about an operand."""
    source = value.owner
    if isinstance(source, ConstantOp):
        return source.weights if source.weights.data.size <= 64 else (value.type, "constant")
    return value.type, is_quantized_weight(source)


def _build(draft: Draft, op: TensorOp, spell: Spell) -> list[SSAValue] | None:
    """The spelling's results, with the op's types."""
    try:
        found = spell(op.spec, draft.relay, *draft.terms(op.inputs))
        if found is None:
            return None
        terms: list[Term] = list(found) if isinstance(found, tuple | list) else [found]
        declared = map(tensor_type, op.results)
        values = [
            draft.relay.tensor(term).reshape(tensor.shape).astype(tensor.dtype).value
            for term, tensor in zip(terms, declared)
        ]
    except Error:  # it needs what is not known of these operands
        return None
    return values if tuple(value.type for value in values) == op.result_types else None
