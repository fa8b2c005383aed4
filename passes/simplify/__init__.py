"""`simplify`: constant folding, identities, scales into weights, common subexpressions, dead code.

A rule keeps NaN, infinities, signed zeros, integer rounding and empty tensors as they were. Only
the rounding of floats may differ.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.builder.driver import sweep_once
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.passes.remnants import copy_remnants
from xrelay.passes.rewriting import RelayPass, RuleSet, rewrite_to_fixpoint
from xrelay.passes.simplify import (
    algebra,
    batch_norm,
    constants,
    dilation,
    known_forms,
    loops,
    movement,
    ranges,
    scales,
    softmax,
)
from xrelay.passes.simplify.dead_code import remove_dead_code
from xrelay.passes.simplify.subexpressions import merge_subexpressions

_LOCAL = (*known_forms.RULES, *loops.RULES, *movement.RULES, *algebra.RULES, *ranges.RULES)

CANONICAL = RuleSet((*constants.CHEAP_RULES, *_LOCAL))
"""The cheap rules, which xDSL's `canonicalize` applies. They touch no weights and round alike."""
RULES = (
    *constants.RULES,
    *_LOCAL,
    *batch_norm.RULES,
    *scales.RULES,
    *softmax.RULES,
    *dilation.RULES,
)


@dataclass(frozen=True)
class Simplify(RelayPass):
    name = "simplify"

    def run(self, module: ModuleOp) -> None:
        remove_dead_code(module)
        verify_tensor_ops(module)  # a stale shape would be folded into a constant
        rules = RuleSet(RULES)
        sweep_once(rules, module)
        while True:
            merge_subexpressions(module)
            remove_dead_code(module)
            # Either step can leave a value with one use, which some rules wait for.
            if not rewrite_to_fixpoint(rules, module):
                break
        copy_remnants(module)
