"""Regions that are drawn by hand, from `annotation.compiler_begin` to `annotation.compiler_end`.

An op is inside if it reads a begin, or an op that is inside. Ops that touch are one region, which
is placed as it is drawn, whatever its target lists. The markers then go.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xrelay.analysis.outlined import can_offload
from xrelay.dialects.errors import error_at
from xrelay.dialects.functions import open_blocks
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.tensor_op import TensorOp, op_class, spec_of
from xrelay.dialects.ir.xdsl_internals import ops_of, users_of
from xrelay.dialects.ops.annotation import HOST, CompilerBegin, CompilerEnd, CompilerMarker
from xrelay.passes.neighbours import neighbours_of
from xrelay.passes.partition import placement
from xrelay.passes.per_function import blocks_to_rewrite, rewrite_functions
from xrelay.patterns.outlining.claims import Claims

_MARKERS = frozenset(map(op_class, (CompilerBegin, CompilerEnd)))


def place_by_hand(module: ModuleOp) -> None:
    ops = [op for block in open_blocks(module) for op in ops_of(block)]
    if names := {_compiler(op) for op in ops if type(op) in _MARKERS}:
        targets = sorted(names - {HOST})
        rewrite_functions(_PlaceRegions(targets, placement.unused_number(ops)), module)


def _compiler(marker: Operation) -> str:
    assert isinstance(marker, TensorOp)
    return marker.spec_as(CompilerMarker).compiler


@dataclass
class _PlaceRegions(RewritePattern):
    targets: list[str]
    next_number: int

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        for block in blocks_to_rewrite(op):
            inside = _inside(block)
            placed = {x: name for x, name in inside.items() if name in self.targets}
            for region in _regions(block, placed):
                for member in region:
                    member.attributes[placement.TARGET] = StringAttr(placed[member])
                    member.attributes[placement.REGION] = IntegerAttr(self.next_number, i64)
                self.next_number += 1
            for member, name in inside.items():
                for target in self.targets if name == HOST and can_offload(member) else ():
                    placement.refuse(member, target, f'it is annotated as "{HOST}"')
                rewriter.notify_op_modified(member)
            for marker in [each for each in ops_of(block) if type(each) in _MARKERS]:
                rewriter.replace(marker, [], marker.operands[:1])


def _inside(block: Block) -> dict[Operation, str]:
    """The compiler of each op that is between markers, and of each begin."""
    inside: dict[Operation, str] = {}
    for op in ops_of(block):
        if spec_of(op, CompilerBegin):
            inside[op] = _compiler(op)
            continue
        names = {inside[x] for value in op.operands if (x := value.owner) in inside}  # type: ignore[index]
        if spec_of(op, CompilerEnd):
            names.add(_compiler(op))
        if len(names) > 1:
            raise error_at(op, f"it is between the markers of {' and '.join(sorted(names))}")
        if names and not spec_of(op, CompilerEnd):
            (inside[op],) = names
    for op in reversed(ops_of(block)):  # such as `zeros`, which has no operand to mark
        if op not in inside and isinstance(op, TensorOp) and not op.operands:
            readers = [x for x in users_of(op.results[0]) if not spec_of(x, CompilerBegin)]
            names = {_compiler(x) if spec_of(x, CompilerEnd) else inside.get(x) for x in readers}
            if len(names) == 1 and (name := names.pop()):
                inside[op] = name
    return inside


def _regions(block: Block, inside: dict[Operation, str]) -> list[list[Operation]]:
    """Each in the order of the block. Those that share a begin are one, if that closes no cycle."""
    members = {op for op in inside if type(op) not in _MARKERS}
    if not members:
        return []
    for op in members:
        if not can_offload(op):
            raise error_at(
                op, f"a region of {inside[op]} cannot hold it; is a compiler_end missing?"
            )

    def touching(op: Operation) -> list[Operation]:
        return [each for each in neighbours_of(op) if each in members]

    claims, seen = Claims(block), set[Operation]()
    order = claims.position.__getitem__
    found = (
        postorder([op], touching, seen) for op in claims.ops if op in members and op not in seen
    )
    claims.reserve([sorted(region, key=order) for region in found])

    def regions() -> list[list[Operation]]:
        return [ops for op in claims.ops if (ops := claims.group_of.get(op)) and ops[0] is op]

    for region in regions():
        if claims.closes_cycle(region):
            raise error_at(region[-1], "a path leaves its annotated region and comes back")
    for begin in (op for op in inside if op not in members):
        readers = [op for op in users_of(begin.results[0]) if op in members]
        joined = sorted({each for op in readers for each in claims.group_of[op]}, key=order)
        if readers and joined != claims.group_of[readers[0]] and not claims.closes_cycle(joined):
            claims.reserve([joined])
    return regions()
