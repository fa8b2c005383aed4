"""The derivative of each primitive, and of a few larger ops; see `table` for the form of a rule."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Ceil, Floor, FloorDivide, Round, Sign, Trunc
from xrelay.dialects.ops.likeness import FilledLike, Like
from xrelay.dialects.ops.spectral import MelWeightMatrix
from xrelay.passes.gradient.rules import (
    elementwise,
    indexing,
    movement,
    products,
    quantization,
    recurrent,
    reductions,
    regions,
    sampling,
    windows,
)
from xrelay.passes.gradient.rules.table import RULES, SPELLINGS, RuleOps, Terms

__all__ = [
    "SPELLINGS", "RuleOps", "elementwise", "indexing", "lacks_gradient", "movement", "products",
    "quantization", "recurrent", "reductions", "regions", "rule_of",
    "sampling", "sloped_operands", "windows",
]  # fmt: skip

_STEPS = frozenset((Sign, Floor, Ceil, Trunc, Round, FloorDivide, MelWeightMatrix))
"""Ops that are constant between their jumps, so that their gradient is zero."""


def rule_of(definition: type[OpDef]) -> Callable[..., Terms] | None:
    """The op's own method `gradient`, or else the rule in the table."""
    return definition.gradient or RULES.get(definition)


def sloped_operands(op: TensorOp) -> Sequence[SSAValue]:
    """The operands for which the op's derivative may be other than zero."""
    if op.definition in _STEPS:
        return ()
    if issubclass(op.definition, FilledLike):
        return op.args[1:]
    return op.args[:1] if issubclass(op.definition, Like) else op.args


def lacks_gradient(op: TensorOp) -> bool:
    kind = op.definition
    if rule_of(kind) or kind.decompose or kind in SPELLINGS:
        return False
    sides = sloped_operands(op), op.results
    return all(any(tensor_type(value).dtype in FLOAT for value in side) for side in sides)
