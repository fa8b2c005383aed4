"""What the steps of `legalize` ask: which ops they may change, and what the target would take."""

from collections.abc import Container, Sequence
from functools import cached_property
from itertools import chain

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xrelay.backend.target import Target
from xrelay.dialects.definition import OpDef
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import enclosing_function, is_open, open_blocks
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.xdsl_internals import ops_of
from xrelay.passes.legalize.layout_trials import taken_conversion
from xrelay.passes.partition import placement
from xrelay.patterns.part import names_in


class Offer:
    """A module as it is offered to one target, less the `closed` ops and those of the `earlier`."""

    def __init__(
        self,
        module: ModuleOp,
        target: Target,
        earlier: Sequence[Target] = (),
        closed: Container[Operation] = (),
    ) -> None:
        self.module, self.target, self.earlier, self.closed = module, target, earlier, closed
        self._classes: set[type[Operation]] | None = None

    @property
    def classes(self) -> set[type[Operation]]:
        """The classes of the module's ops, by which a step sees that it has nothing to do."""
        if self._classes is None:
            ops = chain.from_iterable(map(ops_of, open_blocks(self.module)))
            self._classes = set(map(type, ops))
        return self._classes

    @property
    def present(self) -> set[type[OpDef]]:
        """The definitions of the tensor ops among them."""
        return {kind.definition for kind in self.classes if issubclass(kind, TensorOp)}

    @cached_property
    def in_patterns(self) -> frozenset[str]:
        """The names of the ops that the target's patterns mention."""
        return frozenset().union(*(names_in(each) for each, _ in self.target.patterns.values()))

    def forget(self) -> None:
        """Drop what is cached about the module, after a step has changed it."""
        self._classes = None

    def is_open(self, op: Operation) -> bool:
        """Whether a step may change the op: it is not outlined, and no earlier target takes it."""
        if op in self.closed or placement.TARGET in op.attributes:
            return False
        if not is_open(enclosing_function(op)):
            return False
        return not isinstance(op, TensorOp) or all(each.refusal(op) for each in self.earlier)

    def takes(self, op: TensorOp) -> bool:
        """Whether the target would take the op, alone or in a pattern, after the later steps.

        To try a new op, a rule builds it in place, asks, and returns None if the answer is no.
        A pattern is taken to match if it names the op: the trial partition will show if it does.
        """
        return op.definition.name in self.in_patterns or self.takes_alone(op)

    def takes_alone(self, op: TensorOp) -> bool:
        try:
            return self.target.refusal(op) is None or taken_conversion(op, self.target) is not None
        except Error:  # a predicate need not expect an op that the user's model does not have
            return False
