"""Merges ops that compute the same value. Unlike stock `cse`, it never compares bodies."""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.traits import IsolatedFromAbove, IsTerminator, is_side_effect_free

from xrelay.analysis.quantized import DEQUANTIZE
from xrelay.dialects.builder.driver import sweep_once
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.passes.rewriting import replace


def _key(op: Operation) -> Hashable | None:
    """Equal for two ops if the later can use the earlier's results."""
    if isinstance(op, ConstantOp):
        return op.weights, *op.attributes.items()
    if isinstance(op, GuardOp):
        return op.condition
    if isinstance(op, TensorOp):
        if op.definition.stateful or op.name == DEQUANTIZE:  # each stays in its reader's unit
            return None
        args = sorted(op.args, key=id) if op.definition.commutative else op.args
        return type(op), repr(op.spec), *args, *op.attributes.items()
    if not isinstance(op, RelayOp) or op.regions or op.has_trait(IsTerminator):
        return None
    if not is_side_effect_free(op):
        return None
    properties = frozenset(item for item in op.properties.items() if item[0] != "binds")
    return op.name, properties, *op.operands, *op.attributes.items()


class MergeSubexpressions(RewritePattern):
    """Meets each op once, in order, and looks it up in its block and the blocks around that."""

    def __init__(self) -> None:
        self._seen: dict[Block, dict[Hashable, Operation]] = {}

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        key, block = _key(op), op.parent
        if key is None or block is None:
            return
        scope: Block | None = block
        while scope is not None:
            earlier = self._seen.get(scope, {}).get(key)
            if earlier is not None and earlier is not op and earlier.parent is not None:
                replace(op, earlier.results, rewriter)
                return
            owner = scope.parent_op()
            if owner is None or isinstance(owner, FuncOp) or owner.has_trait(IsolatedFromAbove):
                break
            scope = owner.parent
        self._seen.setdefault(block, {})[key] = op


def merge_subexpressions(module: ModuleOp) -> None:
    sweep_once(MergeSubexpressions(), module, revisit=False)
