"""The builder with which each reader of models makes its `@main`."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from xrelay.dialects import functions
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dims import Relation
from xrelay.dialects.ir.core import GuardOp
from xrelay.dialects.ir.shape_rules import ShapeRules


class ModelBuilder(Builder):
    """Starts an empty `@main` in the module, with the names that the source gives its inputs."""

    def __init__(self, module: ModuleOp, inputs: Sequence[str], types: Sequence[Attribute]) -> None:
        self.module, self.main = module, functions.add_function(module, "main", types)
        functions.name_inputs(self.main, inputs)
        super().__init__(self.main.body.block)
        self.inputs = self.block.args
        self._constants: list[Any] = []

    def constant(self, data: Any, dtype: str | None = None) -> SSAValue:
        value = super().constant(data, dtype)
        self._constants.append(value.owner)
        return value

    def require(self, relation: Relation, what: str, user: str) -> None:
        """Add a guard in the name of one of the source's ops, unless the relation is proved."""
        anchor: Any = super().constant(False).owner
        try:
            rules = ShapeRules(anchor.is_conditional)
            rules.require(relation, what=what)
            for requirement in rules.requirements:
                guard = GuardOp.of(requirement, user)
                guard.location = self.location
                self.place_guard(guard, anchor)
        finally:
            self.block.erase_op(anchor)

    def finish(self, outputs: Sequence[str], results: Sequence[SSAValue]) -> None:
        """Return the results. The constants that converters read only as attributes go."""
        functions.set_names(self.main, functions.OUTPUTS, outputs)
        functions.finish_function(self.main, results)
        for op in self._constants:
            if op.parent is not None and op.results[0].first_use is None:
                op.parent.erase_op(op)
