"""An op and a pass in a package of their own. docs/guides/extending.md explains them."""

from xdsl.universe import Universe

from xrelay.dialects.definition import Fusion, OpDef, Operand
from xrelay.dialects.dtypes import FLOAT
from xrelay.passes.rewriting import RelayPass, RuleSet, rewrite_to_fixpoint, rule


class Shrink(OpDef, name="lab.shrink", fusion=Fusion.ELEMENTWISE):
    """Move each element towards 0 by `amount`, and no further than 0."""

    operands = (Operand("data", FLOAT),)
    amount: float = 0.5

    def decompose(self, relay, data):
        return data - relay.clip(data, -self.amount, self.amount)


@rule(Shrink)
def merge_shrinks(op, builder):
    """Two shrinks in a row are one, by the sum of their amounts."""
    inner = op.inputs[0].owner
    if not isinstance(getattr(inner, "spec", None), Shrink):
        return None
    if min(inner.spec.amount, op.spec.amount) < 0:
        return None
    return builder.emit(Shrink(amount=inner.spec.amount + op.spec.amount), inner.inputs[0])


class MergeShrinks(RelayPass):
    name = "merge-shrinks"

    def run(self, module):
        rewrite_to_fixpoint(RuleSet([merge_shrinks]), module)


universe = Universe(all_passes={MergeShrinks.name: lambda: MergeShrinks})
