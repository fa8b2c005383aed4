"""Runs planned code with an explicit stack, so that depth never touches Python's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from xrelay.dialects.errors import Error

DEEPEST = 4_000_000
"""The most calls and branches that may wait at once. Endless recursion stops here."""


class Frame:
    """One activation of a function: its values by slot, and the sizes of its symbols."""

    __slots__ = ("sizes", "values")

    def __init__(self, values: list[Any], sizes: dict[str, int]) -> None:
        self.values, self.sizes = values, sizes


class Enter(NamedTuple):
    """A step's request to run a body, whose results become the step's."""

    body: "Body"
    frame: Frame


class Step(NamedTuple):
    run: Callable[[Frame], Sequence[Any] | Enter]
    """Reads its operands from the frame, and returns its results or a body to enter."""
    results: tuple[int, ...]
    dead: tuple[int, ...]
    """The slots that nothing reads after this step."""
    bind: Callable[[Frame], None] | None
    """Reads the sizes of the step's local symbols off its results."""
    is_tail: bool
    """The step's results are the body's, so an entered body can take this one's place."""


class Body(NamedTuple):
    steps: list[Step]
    results: tuple[int, ...]


def execute(body: Body, frame: Frame) -> Sequence[Any]:
    suspended: list[tuple[Body, Frame, Iterator[Step], Step]] = []
    steps = iter(body.steps)
    while True:
        step = next(steps, None)
        if step is None:
            results = [frame.values[slot] for slot in body.results]
            if not suspended:
                return results
            body, frame, steps, step = suspended.pop()
        else:
            results = step.run(frame)
            if type(results) is Enter:
                if not step.is_tail:
                    suspended.append((body, frame, steps, step))
                    if len(suspended) > DEEPEST:
                        raise Error(f"the recursion is more than {DEEPEST:,} levels deep")
                body, frame = results
                steps = iter(body.steps)
                continue
        values = frame.values
        for slot, value in zip(step.results, results):
            values[slot] = value
        if step.bind is not None:
            step.bind(frame)
        for slot in step.dead:
            values[slot] = None
