"""How far each channel of a tensor reached on the samples, and may reach on other data."""

import numpy as np

from xrelay.dialects.dtypes import Array
from xrelay.passes.quantize.ranges import LARGEST

NARROWEST = 1 / 1024
"""No channel counts as a smaller part of the widest."""


class Channels:
    """The range of each channel of a tensor. With a `ceiling`, a relu or a clip reads the tensor.

    Their operand is measured, since a channel that was mostly negative may not stay so.
    """

    def __init__(self, axis: int, ceiling: float | None = None) -> None:
        self.axis, self._ceiling = axis, ceiling
        self.low, self.high = np.array(np.inf), np.array(-np.inf)
        self._lows, self._highs, self._count = np.array(0.0), np.array(0.0), 0

    def add(self, array: Array) -> None:
        batch = np.moveaxis(array[None] if self.axis == 0 else array, max(self.axis, 1), 1)
        places = tuple(range(2, batch.ndim))
        lows, highs = batch.min(places), batch.max(places)
        self.low, self.high = np.minimum(self.low, lows.min(0)), np.maximum(self.high, highs.max(0))
        self._lows, self._highs = self._lows + lows.sum(0), self._highs + highs.sum(0)
        self._count += len(batch)

    @property
    def is_finite(self) -> bool:
        """False for a mask, beside which a shift would leave nothing of the other values."""
        return bool((np.abs([self.low, self.high]) < LARGEST).all())

    @property
    def is_one_sided(self) -> bool:
        """Whether most channels hardly go below zero, as after a GELU."""
        return bool(np.mean(self.high > -2 * self.low) > 0.5)

    def widths(self, middles: Array | float = 0) -> Array:
        """How far each channel may get from its middle, as a part of the furthest that was seen."""
        low = self.low - self._margin(self._lows / self._count - self.low)
        high = self.high + self._margin(self.high - self._highs / self._count)
        if self._ceiling is None:
            reach = np.maximum(middles - low, high - middles)
            widest = np.maximum(middles - self.low, self.high - middles).max()
        else:
            reach, widest = high, min(self.high.max(), self._ceiling)
        return (reach / widest).clip(NARROWEST, 1) if widest > 0 else np.ones_like(reach)

    def _margin(self, spread: Array) -> Array:
        """`spread` is how far the extreme sample is from the usual one.

        A channel that was quiet may wake up like the others, and few samples say little.
        """
        return spread + np.quantile(spread, 0.75) + (self.high - self.low) / self._count
