"""The fewest regions for one target in one block.

Host and target take turns: the host runs level 0, the target level 1, the host level 2, and so
on. Each op gets the first level of its side that is not before any of its sources, and the ops of
an odd level form a region. No edge leads to an earlier level, so there is no cycle. An op of the
k-th region ends a path that enters the target k times, so no partition has fewer regions.
"""

from collections.abc import Container, Hashable

from xdsl.ir import Block, Operation

from xrelay.passes.placement import region_of, target_of
from xrelay.passes.quantized_units import quantized_units
from xrelay.patterns.schedule import Dependencies, Effects


class BlockGraph:
    """A snapshot of a block, in which each region so far and each quantised unit is one node."""

    def __init__(self, block: Block, effects: Effects) -> None:
        dependencies = Dependencies(block, effects)
        self.ops, self.sources = dependencies.ops[:-1], dependencies.sources
        self._generators = {op for op in self.ops if not op._operands} - dependencies.effects
        groups = settled_groups(self.ops)
        self._nodes = dependencies.schedule(groups) if groups else [[op] for op in self.ops]

    def levels(self, taken: Container[Operation]) -> dict[Operation, int]:
        """The level of each op, if the target takes these.

        An op that reads nothing, such as `zeros`, is not worth a region. It goes to the level of
        its first reader, which may be the host's.
        """
        levels: dict[Operation, int] = {}
        floating: set[Operation] = set()
        for node in self._nodes:
            level, offloaded = 0, True
            for op in node:
                offloaded = offloaded and op in taken
                for source in self.sources[op]:
                    level = max(level, levels.get(source, 0))
            if offloaded and node[0] in self._generators and len(node) == 1:
                floating.add(node[0])
            elif level % 2 != offloaded:
                level += 1
            for op in node:
                levels[op] = level
        first_read: dict[Operation, int] = {}
        for op in self.ops if floating else ():
            for source in floating.intersection(self.sources[op]):
                first_read[source] = min(levels[op], first_read.get(source, levels[op]))
        return levels | first_read

    def regions(self, taken: Container[Operation]) -> list[list[Operation]]:
        levels = self.levels(taken)
        members: dict[int, list[Operation]] = {}
        for op in self.ops:
            if levels[op] % 2:
                members.setdefault(levels[op], []).append(op)
        return [members[level] for level in sorted(members)]


def settled_groups(ops: list[Operation]) -> dict[Operation, Hashable]:
    """A key that is equal for ops that must stay together: a region's, or a quantised unit's."""
    groups: dict[Operation, Hashable] = {
        op: (target_of(op), region)
        for op in ops
        if op.attributes and (region := region_of(op)) is not None
    }
    for unit in quantized_units(ops):
        if groups.keys().isdisjoint(unit) and len(set(map(target_of, unit))) == 1:
            groups.update(dict.fromkeys(unit, unit[0]))
    return groups
