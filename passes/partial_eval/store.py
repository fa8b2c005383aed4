"""What is known of the contents of references."""

from xdsl.ir import SSAValue

from xrelay.passes.partial_eval.values import Cell, Value

Reference = Cell | SSAValue


class Store:
    """The store of one residual function or closure, which starts out knowing nothing.

    Every change is logged, so that a branch or an abandoned unfolding can be undone.
    """

    def __init__(self) -> None:
        self.unwritten: list[Cell] = []
        """Cells made here that have escaped, and whose earlier writes are still to be emitted."""
        self._known: dict[Reference, Value] = {}
        self._log: list[tuple[Reference, Value | None]] = []
        self._escaped: set[Reference] = set()
        self._foreign: set[Reference] = set()

    def get(self, reference: Reference) -> Value | None:
        return self._known.get(reference)

    def put(self, reference: Reference, value: Value | None) -> None:
        self._log.append((reference, self._known.pop(reference, None)))
        if value is not None:
            self._known[reference] = value

    def expose(self, reference: Reference) -> None:
        """Note that unknown code may reach the reference."""
        self._escaped.add(reference)
        if not isinstance(reference, Cell):
            self._foreign.add(reference)

    def forget_reachable(self) -> None:
        """Account for an unknown effect."""
        self._forget(self._escaped)

    def forget_aliases(self, reference: Reference) -> None:
        """Account for a write. Two cells are distinct, but an unknown reference may be any."""
        self._forget(self._foreign if isinstance(reference, Cell) else self._escaped)

    def _forget(self, references: set[Reference]) -> None:
        for reference in self._known.keys() & references:
            self.put(reference, None)

    @property
    def version(self) -> int:
        return len(self._log)

    def roll_back(self, version: int) -> dict[Reference, Value | None]:
        """Return to an earlier version. Gives what each reference that had changed held last."""
        changes = {reference: self.get(reference) for reference, _ in self._log[version:]}
        while len(self._log) > version:
            reference, value = self._log.pop()
            self._known.pop(reference, None)
            if value is not None:
                self._known[reference] = value
        return changes
