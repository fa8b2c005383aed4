"""Relay's `rewrite`: replace each match by what a callback builds, until nothing changes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter

from xrelay.analysis.expressions import Tuple, called_function, traced
from xrelay.analysis.schedule import Effects
from xrelay.analysis.uses import is_removable, reads
from xrelay.dialects import functions
from xrelay.dialects.builder import tracing
from xrelay.dialects.builder.driver import RootedPattern, Sweep, drive
from xrelay.dialects.builder.graph import Builder, learn_locals
from xrelay.dialects.dims import Dim
from xrelay.dialects.errors import Error, describe
from xrelay.dialects.ir.attributes import substitute_literal
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.types import describe_types, substitute_type
from xrelay.dialects.ir.xdsl_internals import all_ops, set_type
from xrelay.dialects.language import ClosureOp
from xrelay.patterns.part import op_of, parts
from xrelay.patterns.pattern import Pattern
from xrelay.patterns.search import Match, Matcher


class DFPatternCallback(RootedPattern):
    """Subclass it, set `self.pattern`, and write `callback`.

    With `rewrite_once` it retires after the first sweep in which it changes something, and no op
    of a rewritten match is the root of another. Types are always inferred, so `require_type` has
    no effect.
    """

    pattern: Pattern
    rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Any, post: Any, node_map: dict[Any, list[Any]]) -> Any:
        """What replaces the root, built with `xrelay.relay`; `post` or None to leave it.

        `pre` and `post` are both the root. `node_map` has the values that each part of the pattern
        bound, by the part and by its name.
        """
        raise NotImplementedError

    def rewrite(self, module: ModuleOp) -> ModuleOp:
        return rewrite(self, module)

    def takes(self, kind: type[Operation]) -> bool:
        names = Matcher(self.pattern).op_names
        return issubclass(kind, RelayOp) and (names is None or kind.name in names)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, RelayOp) and op.results:
            sweep, function = Sweep.of(rewriter), functions.enclosing_function(op)
            matches = sweep.note(self, function, lambda: _Matches(self, function, sweep))
            matches.rewrite_at(op, sweep, rewriter)


class Rewrite(DFPatternCallback):
    """A callback made of a function that takes the pattern's named values by keyword."""

    def __init__(
        self, pattern: Pattern, replace: Callable[..., Any], rewrite_once: bool = False
    ) -> None:
        super().__init__(rewrite_once=rewrite_once)
        self.pattern, self._replace = pattern, replace
        found, single = parts(pattern), set(parts(pattern, repeated=False))
        self._is_single = {each.name: each in single for each in found if each.name}

    def callback(self, pre: Any, post: Any, node_map: dict[Any, list[Any]]) -> Any:
        named = {
            name: next(iter(node_map[name]), None) if is_single else node_map[name]
            for name, is_single in self._is_single.items()
        }
        return self._replace(**named)


def rewrite(callbacks: RewritePattern | Iterable[RewritePattern], module: ModuleOp) -> ModuleOp:
    """Run the callbacks in order, again and again until nothing changes. It works in place."""
    functions.require_module(module)
    listed = [callbacks] if isinstance(callbacks, RewritePattern) else list(callbacks)
    drive(listed, module, reverse=True)
    return module


class _Matches:
    """Where a callback's pattern fits a function at the start of a sweep.

    As in Relay, roots are found from outputs to inputs, so the longer match wins in whichever
    order the walker goes. Each root is tried once, and new ops wait for the next sweep.
    """

    def __init__(self, callback: DFPatternCallback, function: FuncOp, sweep: Sweep) -> None:
        self.callback, self.matcher = callback, Matcher(callback.pattern)
        self.keys = [key for part in parts(callback.pattern) for key in (part, part.name) if key]
        self.untried: set[Operation] = set()
        self.holder: dict[Operation, Operation] = {}
        """For an op inside a match, the root of that match."""
        if sweep.is_retired(callback) or functions.is_outlined(function):
            return
        names = self.matcher.op_names
        for op in all_ops(function.body, reverse=True):
            may_be_root = (names is None or op.name in names) and op not in self.holder
            if may_be_root and (found := self.matcher.first(op)):
                self.holder.update({each: op for each in found.ops if each not in self.holder})
                self.untried.update((op, *found.ops))

    def rewrite_at(self, op: Operation, sweep: Sweep, rewriter: PatternRewriter) -> None:
        for root in (self.holder.get(op, op), op):
            if root in self.untried and root.parent is not None:
                self.untried.remove(root)
                if any(self._replace(each, sweep, rewriter) for each in self.matcher.matches(root)):
                    return

    def _replace(self, found: Match, sweep: Sweep, rewriter: PatternRewriter) -> bool:
        old = [root for root in found.roots if isinstance(root, SSAValue)]
        if (placed := _last_root(found)) is None:
            return False
        last, late = placed
        follower = last.next_op
        # The new ops go after the roots, so that they may use them, and such uses stay.
        users = {use.operation for value in (*old, *found.root.results) for use in value.uses}
        users.difference_update(found.ops)

        def build(root: Operation, builder: Builder) -> list[SSAValue] | None:
            new = self._call_back(found, old, builder)
            if len(old) == 1 and len(new) == len(root.results) > 1:
                old[:] = root.results
            if not new or new == old:
                return None
            _hand_over_locals(old, new, list(_between(last, follower)))
            before, after = ([value.type for value in values] for values in (old, new))
            if before != after:
                raise Error(
                    f"the rewrite of {describe(root)} gives {describe_types(after)} "
                    f"in place of {describe_types(before)}"
                )
            is_used = any(use.operation in users for value in old for use in value.uses)
            root_stays = bool(users) or not _can_go(root)
            return None if root_stays and not is_used else new  # or it would match for ever

        new = sweep.attempt([build], found.root, rewriter, InsertPoint.after(last))
        if new is None:
            return False
        assert follower is not None
        for op in late:
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(follower))
            rewriter.notify_op_modified(op)
        for value, replacement in zip(old, new):
            rewriter.replace_uses_with_if(value, replacement, lambda use: use.operation in users)
        _erase_dead(found.ops, rewriter)
        if self.callback.rewrite_once:
            self.untried.difference_update(found.ops)
            sweep.retired.append(self.callback)
        return True

    def _call_back(self, found: Match, roots: list[SSAValue], builder: Builder) -> list[SSAValue]:
        node_map = {key: list(map(traced, found.all(key))) for key in self.keys}
        report = builder.on_insert

        def locate(op: Operation) -> None:
            op.location = found.root.location  # and not the callback's line
            if report is not None:
                report(op)

        builder.on_insert = locate
        root = traced(roots[0] if len(roots) == 1 else Tuple(roots))
        token = tracing.active_builder.set(builder)
        try:
            result = self.callback.callback(root, root, node_map)
            return [] if result is None else tracing.unwrap(result)
        finally:
            tracing.active_builder.reset(token)


def _last_root(found: Match) -> tuple[Operation, list[Operation]] | None:
    """The last root, and the ops before it that wait for an earlier root, and so must move.

    None if the roots are in different blocks, or if a path leaves the match and comes back.
    """
    roots, first = {op_of(root) for root in found.roots}, found.root
    if any(root is None or root.parent is not first.parent for root in roots):
        return None
    # Look to both sides in step, so that the cost is that of the distance between the roots.
    missing, before, after = roots - {first}, first.prev_op, first.next_op
    while missing:
        first = before if before is not None and before in missing else first
        missing -= {before, after}
        before, after = before and before.prev_op, after and after.next_op
    matched, has_effect = set(found.ops), Effects()
    late: dict[Operation | None, None] = {}
    missing, op, effect_is_late = roots - {first}, first, False
    while missing:
        assert op.next_op is not None
        op = op.next_op
        missing.discard(op)
        sources = set(map(op_of, reads(op)))
        waits = not sources.isdisjoint(late) or (effect_is_late and has_effect(op))
        if op in matched or op in roots:
            if waits:
                return None
        elif waits or not sources.isdisjoint(roots):
            late[op] = None
            effect_is_late = effect_is_late or has_effect(op)
    return op, list(filter(None, late))


def _between(start: Operation, end: Operation | None) -> Iterator[Operation]:
    op = start.next_op
    while op is not None and op is not end:
        yield op
        op = op.next_op


def _hand_over_locals(old: list[SSAValue], new: list[SSAValue], built: list[Operation]) -> None:
    """Where a root that will go binds a dim, the new op that decides that dim takes its name."""
    read = {value for op in built for value in reads(op)}.union(new)
    freed = {
        local
        for root in map(op_of, old)
        if isinstance(root, RelayOp) and root.binds and read.isdisjoint(root.results)
        if _can_go(root) and all(each in old or each.first_use is None for each in root.results)
        for local, _ in root.binds
    }
    names: dict[str, Dim] = {}
    bound = frozenset[str]().union(*(op.bound_symbols for op in built if isinstance(op, RelayOp)))
    learn_locals(bound, [value.type for value in new], [value.type for value in old], names)
    if not names or len(freed.intersection(names.values())) < len(names):
        return
    for op in (inner for each in built for inner in each.walk()):
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            set_type(value, substitute_type(value.type, names))
        if isinstance(op, RelayOp):
            op.substitute(names, {})
            op.set_literal("binds", substitute_literal(op.binds, names) or None)


def _can_go(op: Operation) -> bool:
    """The call of a function value can go too, if that is written in place and has no effects."""
    if isinstance(function := called_function(op), ClosureOp):
        return not Effects().any_of(list(function.body.ops)[:-1])
    return is_removable(op)


def _erase_dead(ops: Sequence[Operation], rewriter: PatternRewriter) -> None:
    pending = list(ops)
    while pending:
        op = pending.pop()
        unused = all(result.first_use is None for result in op.results)
        if op.parent is not None and unused and _can_go(op):
            pending += filter(None, map(op_of, reads(op)))
            rewriter.erase(op)
