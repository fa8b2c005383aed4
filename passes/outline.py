"""The rewrite pattern that outlines whatever groups of ops an analysis finds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xrelay.dialects.call import CallOp
from xrelay.dialects.functions import open_functions
from xrelay.patterns.outliner import Group, blocks_of, outline

__all__ = ["Group", "OutlineGroups", "outline"]


@dataclass
class OutlineGroups(RewritePattern):
    """Outlines, in each block of a function, the groups that `find_groups` gives for it."""

    find_groups: Callable[[Block], Sequence[Group]]
    calls: list[CallOp] = field(default_factory=list, init=False)
    """The calls that have been made so far."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, FuncOp):
            for block in blocks_of(op):
                if groups := self.find_groups(block):
                    self.calls += outline(block, groups)
                    rewriter.notify_op_modified(op)

    def apply_to(self, function: FuncOp) -> list[CallOp]:
        self.match_and_rewrite(function, PatternRewriter(function))
        return self.calls

    def apply(self, module: ModuleOp) -> list[CallOp]:
        """Rewrite every function but those that were themselves outlined."""
        for function in open_functions(module):
            self.apply_to(function)
        return self.calls
