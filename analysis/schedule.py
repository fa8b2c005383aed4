"""Which ops of a block must run before which, and an order that keeps groups of them together."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, OpResult
from xdsl.traits import RecursiveMemoryEffect, is_side_effect_free

from xrelay.analysis.uses import reads
from xrelay.dialects.errors import error_at
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.xdsl_internals import body_ops, ops_of


def nested_ops(op: Operation) -> Iterator[Operation] | tuple[Operation]:
    """The op and all that its bodies hold."""
    return op.walk() if op.regions else (op,)


def mentioned_symbols(op: Operation) -> set[str]:
    """The symbols that the properties of the op, or of any op in its bodies, read."""
    relay_ops = (each for each in nested_ops(op) if isinstance(each, RelayOp))
    return {name for each in relay_ops for name in each.mentioned_symbols}


class Effects:
    """Tells the ops that must keep their order. A guard is not one: it can only stop the run."""

    def __init__(self) -> None:
        self._functions: dict[FuncOp, bool] = {}

    def __call__(self, op: Operation) -> bool:
        if _is_harmless(type(op)):
            return False
        pending = [op]
        entered: set[FuncOp] = set()
        for current in pending:
            if isinstance(current, CallOp):
                callee = current.callee
                acts = self._functions.get(callee)
                if acts is None and callee not in entered:
                    entered.add(callee)
                    pending += _suspects(callee)
            elif current.regions and current.has_trait(RecursiveMemoryEffect):
                pending += _suspects(current)
                continue
            else:
                acts = not _is_harmless(type(current)) and not is_side_effect_free(current)
            if acts:
                if isinstance(op, CallOp):
                    self._functions[op.callee] = True
                return True
        for function in entered:
            self._functions[function] = False
        return False

    def any_of(self, ops: Sequence[Operation]) -> bool:
        return not all(map(_is_harmless, map(type, ops))) and any(map(self, ops))


@cache
def _is_harmless(kind: type[Operation]) -> bool:
    if issubclass(kind, TensorOp):
        return not kind.definition.stateful
    return issubclass(kind, ConstantOp | GuardOp | ReturnOp)


def _suspects(holder: Operation) -> list[Operation]:
    """The ops in the holder's own bodies that may have an effect."""
    return [op for op in body_ops(holder) if not _is_harmless(type(op))]


class Dependencies:
    """A snapshot of a block's ops and the edges between them.

    An op's `sources` define what it reads or its bodies capture, bind the local dims that it
    mentions, or have the effect that precedes its own. The terminator is the last of `ops`.
    """

    def __init__(self, block: Block, has_effect: Effects | None = None) -> None:
        self.block, self.ops, self._has_effect = block, ops_of(block), has_effect or Effects()
        binding = (op for op in self.ops if "binds" in op.properties and isinstance(op, RelayOp))
        self.binders: dict[str, Operation] = {
            name: op for op in binding for name in op.bound_symbols
        }

    @cached_property
    def sources(self) -> dict[Operation, list[Operation]]:
        block, binders, has_effect = self.block, self.binders, self._has_effect
        found: dict[Operation, list[Operation]] = {}
        previous_effect = None
        for op in self.ops:
            sources = [v.op for v in reads(op) if isinstance(v, OpResult) and v.op.parent is block]
            if binders:
                names = sorted(mentioned_symbols(op) & binders.keys())
                sources += [binders[name] for name in names if binders[name] in found]
            if has_effect(op) and op is not self.ops[-1]:
                sources += [previous_effect] if previous_effect else []
                previous_effect = op
            found[op] = sources
        return found

    def runs_as_they_stand(self, group_of: Mapping[Operation, Hashable]) -> list[list[Operation]]:
        """What `schedule` gives if only constants have to move, without the cost of the edges.

        That is so if the guards lead and no other op interrupts a group. Otherwise this gives [].
        """
        runs: list[list[Operation]] = []
        seen, current, length = set[Hashable](), None, 0
        for op in self.ops:
            group, kind = group_of.get(op), type(op)
            if kind is GuardOp and (group is not None or (runs and type(runs[-1][0]) is not kind)):
                return []
            if group is None:
                runs.append([op])
                current = current if kind is ConstantOp else None
            elif group == current:
                if len(runs) > length:  # constants came between
                    runs.append(runs.pop(length - 1))
                    length = len(runs)
                runs[-1].append(op)
            elif group in seen:
                return []
            else:
                seen.add(current := group)
                runs.append([op])
                length = len(runs)
        return runs

    def schedule(self, group_of: Mapping[Operation, Hashable]) -> list[list[Operation]]:
        """The ops in runs, one for each group and for each other op, in an order that can run.

        A group stands where its last op stood, unless something needs it earlier. A guard comes as
        soon as its dims are known, and so ahead of all that rely on it.
        """
        members: dict[Hashable, list[Operation]] = {}
        run_of: dict[Operation, list[Operation]] = {}
        for op in self.ops:
            group = group_of.get(op)
            run = run_of[op] = [] if group is None else members.setdefault(group, [])
            run.append(op)
        guards = [op for op in self.ops if isinstance(op, GuardOp) and op not in group_of]
        waiting: dict[Operation, list[Operation]] = {}
        for guard in guards:
            for source in self.sources[guard]:
                waiting.setdefault(run_of[source][0], []).append(guard)

        order: list[list[Operation]] = []
        finished: dict[Operation, bool] = {}  # by the first op of each run that has been entered

        def is_ready(op: Operation) -> bool:
            return all(finished.get(run_of[source][0]) for source in self.sources[op])

        def sources_of(run: list[Operation]) -> Iterator[Operation]:
            return chain.from_iterable(map(self.sources.__getitem__, run))

        for start in (*filter(is_ready, guards), *self.ops):
            run = run_of[start]
            if start is not run[-1] or run[0] in finished:
                continue
            finished[run[0]] = False
            stack = [(run, sources_of(run))]
            while stack:
                run, sources = stack[-1]
                for source in sources:
                    needed = run_of[source]
                    if needed[0] not in finished:
                        finished[needed[0]] = False
                        stack.append((needed, sources_of(needed)))
                        break
                    if needed is not run and not finished[needed[0]]:
                        raise error_at(source, "a path leaves this op's group and comes back to it")
                else:
                    stack.pop()
                    finished[run[0]] = True
                    order.append(run)
                    for guard in waiting.get(run[0], ()):
                        if guard not in finished and is_ready(guard):
                            finished[guard] = True
                            order.append(run_of[guard])
        return order


def enclosing_op(op: Operation | None, block: Block) -> Operation | None:
    """The op of `block` that is `op` or holds it."""
    while op is not None and op.parent is not block:
        op = op.parent_op()
    return op
