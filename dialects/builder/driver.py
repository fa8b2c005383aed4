"""The one driver of rewrite patterns, and what rules share while a walker runs them.

The driver is xDSL's walker. A *sweep* is one round of a walker over the module, for which it makes
one rewriter. What a rule learns lasts for that sweep only, so any walker can run the rule.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriterListener, RewritePattern
from xdsl.rewriter import InsertPoint

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import enclosing_function
from xrelay.dialects.ir.xdsl_internals import SelectiveWalker

MOST_RUNS = 100

Note = TypeVar("Note")

_retired: WeakKeyDictionary[object, list[RewritePattern]] = WeakKeyDictionary()
"""`Sweep.retired` for each walk of a stock walker that is under way. The key is the handler that
the walker makes for one walk and gives to each of its rewriters, so the entry ends with it."""


class RootedPattern(RewritePattern):
    """A pattern that tells which ops it can rewrite, so that a rule set offers it no others."""

    def takes(self, kind: type[Operation]) -> bool:
        raise NotImplementedError


class Sweep:
    """A builder for each function, and the notes that patterns keep. It listens to a rewriter."""

    def __init__(self, retired: list[RewritePattern]) -> None:
        self.retired = retired
        """The patterns that rewrite in only one sweep of a walk, and have had that sweep."""
        self._retired_before = set(map(id, retired))
        self.builders: dict[FuncOp, Builder] = {}
        self._notes: dict[tuple[int, FuncOp], Any] = {}
        self._reporting = False

    @staticmethod
    def of(rewriter: PatternRewriter) -> "Sweep":
        handlers = rewriter.operation_insertion_handler
        for handler in handlers:
            if isinstance(handler, Sweep):
                return handler
        handlers.append(sweep := Sweep(_retired.setdefault(handlers[-1], []) if handlers else []))
        return sweep

    def __call__(self, inserted: Operation) -> None:
        if not self._reporting:  # another pattern's op, whose dims the builders do not know
            self.builders.clear()

    def note(self, pattern: RewritePattern, function: FuncOp, make: Callable[[], Note]) -> Note:
        """What `make` gave when the pattern first asked about this function."""
        if (key := (id(pattern), function)) not in self._notes:
            self._notes[key] = make()
        return self._notes[key]

    def is_retired(self, pattern: RewritePattern) -> bool:
        return id(pattern) in self._retired_before

    def attempt(
        self,
        builds: Iterable[Callable[[Operation, Builder], SSAValue | Sequence[SSAValue] | None]],
        root: Operation,
        rewriter: PatternRewriter,
        place: InsertPoint | None = None,
    ) -> Sequence[SSAValue] | None:
        """The values of the first of `builds` that gives any. The rewriter hears of its ops.

        Ops go at the place, or in front of the root, with the root's location. Those of a build
        that declines or fails are taken out unheard of.
        """
        function, block = enclosing_function(root), place.block if place else root.parent
        assert block is not None
        if (builder := self.builders.get(function)) is None:
            builder = self.builders[function] = Builder(block)
        built: list[Operation] = []
        builder.block, builder.before = block, place.insert_before if place else root
        builder.location, builder.on_insert = root.location, built.append
        values = None
        for build in builds:
            try:
                if (values := build(root, builder)) is not None:
                    break
            finally:
                while built and values is None:
                    if (op := built.pop()).parent is not None:
                        op.parent.erase_op(op, safe_erase=False)
        else:
            return None
        self._reporting = True
        for op in built:
            if op.parent is not None:
                rewriter.has_done_action = True
                rewriter.handle_operation_insertion(op)
        self._reporting = False
        return (values,) if isinstance(values, SSAValue) else values


@dataclass
class _KeepsFailure(RewritePattern):
    """Keeps an exception from the walker, which would print the module and its weights into it."""

    pattern: RewritePattern
    failure: Exception | None = None

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if self.failure is None:
            try:
                self.pattern.match_and_rewrite(op, rewriter)
            except Exception as failure:
                self.failure = failure


def sweep_once(
    pattern: RewritePattern,
    module: ModuleOp,
    reverse: bool = False,
    revisit: bool = True,
    sweep: Sweep | None = None,
) -> bool:
    """Offer each op to the pattern, and with `revisit` again if it changes. True if any did."""

    def stop(*_: object) -> bool:
        walker.apply_recursively = False
        return False

    guarded = _KeepsFailure(pattern)
    walker = SelectiveWalker(
        guarded,
        takes=cache(pattern.takes) if isinstance(pattern, RootedPattern) else lambda _: True,
        apply_recursively=revisit,
        walk_reverse=reverse,
        post_walk_func=stop,
        listener=PatternRewriterListener(operation_insertion_handler=[sweep] if sweep else []),
    )
    changed = walker.rewrite_module(module)
    walker.post_walk_func = None  # a cycle, which would keep the pattern until a collection
    if guarded.failure is not None:
        raise guarded.failure
    return changed


def drive(patterns: Sequence[RewritePattern], module: ModuleOp, reverse: bool = False) -> bool:
    """Give each pattern a sweep in turn, until none changes anything. True if any did."""
    retired: list[RewritePattern] = []
    active = patterns
    for run in range(MOST_RUNS):
        active = [p for p in patterns if sweep_once(p, module, reverse, sweep=Sweep(retired))]
        if not active:
            return run > 0
    names = ", ".join(type(each).__name__ for each in active)
    raise Error(f"the module still changes after {MOST_RUNS} runs of {names}")
