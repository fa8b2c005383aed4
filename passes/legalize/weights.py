"""The step that computes at once what the target cannot compute of a weight.

`simplify` would do so too, but `partition` may run without it.
"""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xrelay.dialects import dims
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.tensor_op import TensorOp, op_class, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.creation import ShapeOf
from xrelay.dialects.ops.quantization import Dequantize
from xrelay.passes.legalize.drafting import Draft
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.replacing import Replacer
from xrelay.passes.legalize.respelling import matched_ops, ops_of_kinds
from xrelay.passes.legalize.search import Values
from xrelay.passes.legalize.twins import relatives_of
from xrelay.passes.neighbours import readers_of
from xrelay.passes.simplify.constants import fold_constants, fold_dims


def fold_weights(module: ModuleOp, offer: Offer) -> bool:
    """Fold each op on constants that the target refuses, if an op that it takes depends on it."""
    if offer.classes.isdisjoint((ConstantOp, op_class(ShapeOf))):
        return False
    early: dict[Operation, list[Operation]] = {}
    for op in ops_of_kinds(module, offer.present - {Dequantize}):
        sources = [each.owner for each in op.operands if not isinstance(each.owner, ConstantOp)]
        if isinstance(op.spec, ShapeOf) and dims.is_static(tensor_type(op.inputs[0]).shape):
            early[op] = []
        elif all(each in early for each in sources) and not op.mentioned_symbols:
            early[op] = [each for each in sources if isinstance(each, Operation)]
    replacer = Replacer(offer)

    def is_wanted(reader: Operation) -> bool:
        if reader in early or not isinstance(reader, TensorOp):
            return False
        # A twin may need the constant, as the product does that stands for a quotient.
        has_twin = not relatives_of(reader.definition).isdisjoint(offer.target.ops)
        return has_twin or offer.takes(reader) or replacer.can_respell(reader)

    def ancestry(ops: Iterable[Operation]) -> list[TensorOp]:
        return [op for op in postorder(ops, early.__getitem__) if isinstance(op, TensorOp)]

    needed = (op for op in early if any(map(is_wanted, readers_of(op))))
    refused = [op for op in ancestry(needed) if not offer.takes_alone(op)]
    matched = matched_ops(module, offer.target) if refused else ()
    for op in ancestry(op for op in refused if op not in matched):
        if offer.is_open(op):
            replacer.replace(op, _folded)
    return replacer.finish()


def _folded(draft: Draft) -> Values | None:
    is_shape = spec_of(draft.op, ShapeOf) is not None
    folded = (fold_dims if is_shape else fold_constants).rewrite(draft.op, draft.builder)
    return folded if isinstance(folded, Sequence) else None
