"""`legalize`: rewrite a model in the ops, the layout and the numbers that its targets take.

Each target in turn has the `STEPS` run for it. A step is exact but for the rounding of floats,
changes only ops that are open, and only where the target then takes them.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from xrelay.passes.infer_shapes import pin_usual_sizes
from xrelay.passes.inline import undo_fusion
from xrelay.passes.legalize.convert_layout import use_layout
from xrelay.passes.legalize.fused_products import split_products
from xrelay.passes.legalize.large_ops import recognize_large_ops
from xrelay.passes.legalize.padding import fold_padding
from xrelay.passes.legalize.respelling import fit_patterns, respell
from xrelay.passes.legalize.spelled_out import find_dilations, find_resizes
from xrelay.passes.legalize.trials import MOST_TRIALS, GivenUp, Step, legalize
from xrelay.passes.legalize.units import form_units, to_int8_pairs
from xrelay.passes.legalize.units.relay_form import qnn_to_units
from xrelay.passes.legalize.weights import fold_weights
from xrelay.passes.partition.base import Notes, PartitioningPass
from xrelay.passes.partition.by_hand import place_by_hand
from xrelay.passes.partition.placement import refuse

STEPS: tuple[Step, ...] = (
    qnn_to_units,
    to_int8_pairs,
    fold_weights,
    recognize_large_ops,
    find_dilations,
    find_resizes,
    fold_padding,
    split_products,
    fit_patterns,
    respell,
    form_units,
    use_layout,
)


@dataclass(frozen=True)
class Legalize(PartitioningPass):
    """Rewrite the ops that a target does not take as ones that it does."""

    name = "legalize"

    def partition(self, module: ModuleOp, notes: Notes) -> None:
        """An op that stays as it was is refused for what really keeps it out, not for its form."""
        for (op, target), reason in self._legalize(module).items():
            if op.parent is not None and target.refusal(op) is not None:
                refuse(op, target.name, reason)

    def run(self, module: ModuleOp) -> None:
        place_by_hand(module)
        self._legalize(module)

    def _legalize(self, module: ModuleOp) -> GivenUp:
        self.require_targets()
        given_up: GivenUp = {}
        ranks = [rank for rank, target in enumerate(self.targets) if target.legalize]
        if ranks:
            undo_fusion(module)
        if any(each.legalize and each.static_shapes for each in self.targets):
            pin_usual_sizes(module)
        for _ in range(MOST_TRIALS):  # what one round makes may let a target take more
            changed = [
                legalize(module, self.targets[: rank + 1], STEPS, given_up) for rank in ranks
            ]
            if not any(changed):
                break
        return given_up
