"""The arithmetic of Winograd's method, for windows of up to five taps along an axis.

The taps and the cells that they slide over are taken to their values at some points, where
convolving is one product for each point, and the results are interpolated from those.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.targets.native.llvm.values import Value

_PAIRS = {3: (1.0,), 4: (1.0,), 5: (0.625, 1.5), 6: (0.625, 1.5)}
"""By their number, the points: 0 if that is even, plus and minus each of these, and infinity.

These lose several times less to rounding than the customary 1 and 2.
"""


class Scheme(NamedTuple):
    """Computes `side` neighbouring results along an axis, with one product for each cell read."""

    taps: int
    side: int

    @property
    def cells(self) -> int:
        return self.side + self.taps - 1

    @property
    def is_possible(self) -> bool:
        return self.cells == 1 or self.cells in _PAIRS

    def weight_transform(self) -> Array:
        """The matrix that takes the taps to the points."""
        pairs = [sign * each for each in _PAIRS.get(self.cells, ()) for sign in (1, -1)]
        points = [0.0] * (1 - self.cells % 2) + pairs
        rows = [
            point ** np.arange(self.taps) / math.prod(point - p for p in points if p != point)
            for point in points
        ]
        return np.array([*rows, np.eye(self.taps)[-1]])

    def evaluated(self, cells: Sequence[Value]) -> list[Value]:
        """The data's transform."""
        return list(cells) if self.cells == 1 else _evaluated(cells)

    def interpolated(self, values: Sequence[Value]) -> list[Value]:
        """The results, from the products at the points."""
        return list(values) if self.cells == 1 else _interpolated(values, self.side)


class Patch(NamedTuple):
    """A scheme for each of the two innermost axes of an image."""

    down: Scheme
    across: Scheme

    @property
    def grid(self) -> tuple[int, int]:
        return self.down.cells, self.across.cells

    @property
    def points(self) -> int:
        return self.down.cells * self.across.cells

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def pixels(self) -> int:
        return self.down.side * self.across.side

    def weight_transform(self) -> Array:
        return np.kron(*(scheme.weight_transform() for scheme in self)).astype(np.float32)


def _evaluated(cells: Sequence[Value]) -> list[Value]:
    """Each result leaves out one point's factor of the points' polynomial."""
    pairs = _PAIRS[len(cells)]

    def without(terms: Sequence[Value], roots: Sequence[float]) -> Value:
        *lower, total = terms
        for term, coefficient in zip(lower, np.atleast_1d(np.poly(np.square(roots)))[::-1]):
            total = term.multiply_add(coefficient, total)
        return total

    if len(cells) % 2 == 0:
        return [without(cells[::2], pairs), *_evaluated(cells[1:])]
    results = []
    for point in pairs:
        others = [each for each in pairs if each != point]
        odd, even = without(cells[:-1:2], others), without(cells[1::2], others)
        results += [odd.multiply_add(point, even), odd.multiply_add(-point, even)]
    return [*results, without(cells[::2], pairs)]


def _interpolated(values: Sequence[Value], side: int) -> list[Value]:
    middle = values[1 - len(values) % 2 : -1]
    ends = {side - 1: values[-1]} | ({} if len(values) % 2 else {0: values[0]})
    pairs = list(zip(middle[::2], middle[1::2]))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    results = []
    for power in range(side):
        total = ends.get(power)
        for point, term in zip(_PAIRS[len(values)], halves[power % 2]):
            factor = point**power
            total = term * factor if total is None else term.multiply_add(factor, total)
        assert total is not None
        results.append(total)
    return results
