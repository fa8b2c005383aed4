"""`recognize`: put a large op in the place of the small ones that spell it.

It is the inverse of `decompose`, and changes only the rounding of floats. Ops are tried from the
outputs back, so that the largest spelling wins. No value within a spelling may be read outside it.
To recognise one more op, add its `Spelling`s to `SPELLINGS`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xrelay.backend.target import Target
from xrelay.dialects.builder.driver import RootedPattern, Sweep, sweep_once
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.xdsl_internals import all_ops, users_of
from xrelay.dialects.ops import get_definition
from xrelay.passes.recognize import activations, attention, norms, softmax
from xrelay.passes.recognize.spelling import Reading, Spelling
from xrelay.passes.rewriting import RelayPass, Replacement, replace
from xrelay.passes.simplify.dead_code import remove_dead_code
from xrelay.patterns import Match

SPELLINGS = (*activations.SPELLINGS, *norms.SPELLINGS, *attention.SPELLINGS, *softmax.SPELLINGS)
LARGE_OPS = frozenset(kind for spelling in SPELLINGS for kind, _ in spelling.readings)

Wanted = Callable[[TensorOp, Sequence[TensorOp]], bool]
"""Whether a large op, which is built in place, shall replace these small ones."""
_Ends = dict[Operation, dict[Spelling, None]]
"""The spellings that may end at each op, the best first."""


class RecognizeOps(RootedPattern):
    """Replaces the last op of a spelling. The others stay, as dead code."""

    def __init__(self, ends: _Ends, kinds: Collection[type[OpDef]], wanted: Wanted) -> None:
        self._ends, self._kinds, self._wanted = ends, kinds, wanted
        self._end_classes = set(map(type, ends))
        self._dead: set[Operation] = set()

    def takes(self, kind: type[Operation]) -> bool:
        return kind in self._end_classes

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if op in self._ends and op not in self._dead:
            values = Sweep.of(rewriter).attempt(self._attempts(op), op, rewriter)
            if values is not None:
                replace(op, values, rewriter)

    def _attempts(self, op: Operation) -> Iterator[Callable[[Operation, Builder], Replacement]]:
        for spelling in self._ends[op]:
            for found in filter(_stands_alone, spelling.matcher.matches(op)):
                for kind, reading in spelling.readings:
                    if kind in self._kinds:
                        yield partial(self._build, found, kind, reading)

    def _build(
        self, found: Match, kind: type[OpDef], reading: Reading, op: Operation, builder: Builder
    ) -> Replacement:
        value = reading(found, builder)
        if value is None or value.type != op.results[0].type:  # a constant may add axes
            return None
        large = value.owner
        while isinstance(large, TensorOp) and large.definition is not kind:
            large = large.inputs[0].owner
        small = [each for each in found.ops if isinstance(each, TensorOp)]
        if not isinstance(large, TensorOp) or not self._wanted(large, small):
            return None
        self._dead.update(small)
        # A batch norm passes its last operands on as results, which nothing reads.
        return [value, *op.operands[3 : 2 + len(op.results)]]


def _stands_alone(found: Match) -> bool:
    """Whether only the match's result is read outside it, and no op in it decides a size."""
    ops, result = set(found.ops), found.root.results[0]
    values: list[SSAValue] = [each for op in ops for each in op.results if each is not result]
    is_plain = all(isinstance(op, TensorOp) and not op.binds for op in ops)
    return is_plain and all(ops.issuperset(users_of(value)) for value in values)


def _possible_ends(module: ModuleOp, spellings: Sequence[Spelling]) -> _Ends:
    """The ops at which each spelling may end. A search is costly, so it starts only near a clue."""
    by_kind: dict[type[OpDef], list[Operation]] = {}
    for op in all_ops(module.body):
        if isinstance(op, TensorOp):
            by_kind.setdefault(op.definition, []).append(op)
    ends: _Ends = {}
    for spelling in spellings:
        for clue in (op for kind in spelling.clues for op in by_kind.get(kind, ())):
            for end in spelling.ends_after(clue):
                if end.name in (spelling.matcher.op_names or ()):
                    ends.setdefault(end, {})[spelling] = None
    return ends


def recognize(
    module: ModuleOp,
    present: Collection[type[OpDef]],
    wanted: Wanted,
    kinds: Collection[type[OpDef]] = LARGE_OPS,
) -> bool:
    """Recognise these `kinds` in a module that has the `present` ops. True if there were any."""
    spellings = [
        spelling
        for spelling in SPELLINGS
        if any(clue in present for clue in spelling.clues)
        and any(kind in kinds for kind, _ in spelling.readings)
    ]
    ends = _possible_ends(module, spellings) if spellings else {}
    pattern = RecognizeOps(ends, kinds, wanted)
    changed = bool(ends) and sweep_once(pattern, module, reverse=True, revisit=False)
    if changed:
        remove_dead_code(module)
    return changed


@dataclass(frozen=True)
class Recognize(RelayPass):
    """Recognise the large ops that are spelled out, or only some: `recognize{ops="nn.gelu"}`."""

    name = "recognize"

    ops: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()

    def run(self, module: ModuleOp) -> None:
        chosen = set(map(get_definition, self.ops)) or LARGE_OPS
        for definition in chosen - LARGE_OPS:
            names = ", ".join(sorted(each.name for each in LARGE_OPS))
            raise Error(f"cannot recognise {definition.name}, only {names}")
        present = {op.definition for op in module.walk() if isinstance(op, TensorOp)}
        recognize(module, present, self._is_taken, chosen)

    def _is_taken(self, large: TensorOp, _: Sequence[TensorOp]) -> bool:
        return not self.targets or not all(target.refusal(large) for target in self.targets)
