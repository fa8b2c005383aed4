"""Gathers what is done to attention's scores into one scale, one cap and one added mask.

That is exact while the scores are finite, and far above any number that is put in to hide them.
"""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dims import Shape
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.shape_rules import pad_rank
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Add, Divide, Multiply, Negative, Subtract, Tanh, Where
from xrelay.dialects.ops.movement import BroadcastTo
from xrelay.dialects.ops.reshape import Reshaping
from xrelay.passes.neighbours import producer, uniform_element
from xrelay.passes.recognize.spelling import folded, reshaped, scalar, shape_of

_HIDES = -1e4
"""A score from here down is put in to hide a key."""
_SWALLOWS = -1e30
"""To a float32 from here down, adding a score makes no difference."""


@dataclass
class Scores:
    """`softcap * tanh(scale * product / softcap) + mask`, or that without the cap, in a shape."""

    builder: Builder
    shape: Shape
    dtype: str
    scale: float
    softcap: float = 0.0
    mask: SSAValue | None = None
    mask_shape: Shape = ()
    """The shape that the scores had when they were last masked."""

    def follow(self, op: TensorOp, scores: SSAValue, is_last: bool) -> bool:
        """Take in one more op on the scores, if the form can hold it."""
        spec, shape = op.spec, shape_of(op.results[0])
        if isinstance(spec, Reshaping):
            self.shape, before = shape, self.shape
            return shape[-2:] == before[-2:]
        others = [each for each in op.inputs if each is not scores]
        if shape != self.shape or len(others) != len(op.inputs) - 1:
            return False
        match spec:
            case Tanh() if self.mask is None and not self.softcap:
                self.softcap = 1.0
            case Multiply() | Divide() if 0 < abs(factor := scalar(others[0])) < math.inf:
                factor = factor if isinstance(spec, Multiply) else 1 / factor
                self.scale, self.softcap = self.scale * factor, self.softcap * factor
                if self.mask is not None:
                    self.mask = folded(self.builder, spec, self.mask, others[0])
                return factor > 0 or (self.mask is None and not self.softcap)
            case Add():
                self._add(others[0])
            case Subtract():
                self._add(folded(self.builder, Negative(), others[0]))
            case Where():
                return self._fill(op, scores, others[1], is_last)
            case _:
                return False
        return True

    def _add(self, term: SSAValue) -> None:
        mask = self.mask_for(self.shape)
        self.mask = term if mask is None else folded(self.builder, Add(), mask, term)
        self.mask_shape = self.shape

    def _fill(self, op: TensorOp, scores: SSAValue, fill: SSAValue, is_last: bool) -> bool:
        """Take in a `where`. Adding the fill must round any score away, as replacing it did."""
        value = _only_value(fill)
        is_wide = self.dtype == "float32"
        if is_wide and is_last and self.mask is None and _SWALLOWS < value <= _HIDES:
            value = float(np.finfo(np.float32).min)
        if not (value == -math.inf or (is_wide and value <= _SWALLOWS)):
            return False
        seen = self.mask_for(self.shape) or self.builder.constant(0, self.dtype)
        hidden = self.builder.constant(value, self.dtype)
        choices = (seen, hidden) if op.inputs[1] is scores else (hidden, seen)
        self.mask = folded(self.builder, Where(), op.inputs[0], *choices)
        self.mask_shape = self.shape
        return True

    def mask_for(self, shape: Shape) -> SSAValue | None:
        """The mask for the scores in another shape. It spreads over the axes that are regrouped."""
        if self.mask is None:
            return None
        same = 0
        while same < min(len(shape), len(self.mask_shape)):
            if shape[-1 - same] != self.mask_shape[-1 - same]:
                break
            same += 1
        own = pad_rank(shape_of(self.mask), len(self.mask_shape))
        tail = own[-same:]
        if set(own[:-same]) <= {1}:
            is_short = len(shape_of(self.mask)) <= len(shape)
            return self.mask if is_short else reshaped(self.builder, self.mask, tail)
        whole = (*self.mask_shape[:-same], *tail)
        mask = self.mask
        if own != whole:
            mask = folded(self.builder, BroadcastTo(shape=whole), mask)
        return reshaped(self.builder, mask, (*shape[:-same], *tail))


def _only_value(value: SSAValue) -> float:
    """The number that fills a constant, or else NaN."""
    return math.nan if (element := uniform_element(value)) is None else float(element)


def gather(builder: Builder, product: SSAValue, last: SSAValue, scale: float) -> Scores | None:
    """The form of the scores `last`, to which a chain of ops leads from the scaled product."""
    value = product
    scores = Scores(builder, shape_of(value), tensor_type(value).dtype, scale)
    while value is not last:
        op = value.get_user_of_unique_use()
        if not isinstance(op, TensorOp) or not scores.follow(op, value, op.results[0] is last):
            return None
        value = op.results[0]
    array = None if scores.mask is None else constant_array(scores.mask)
    if array is not None and not array.any():
        scores.mask = None
    return scores if 1e-30 < abs(scores.scale) < 1e30 else None


def may_hide_all(mask: SSAValue | None) -> bool:
    """Whether the mask may be -inf for all the keys of a query."""
    if mask is None:
        return False
    if (array := constant_array(mask)) is not None:
        return bool((np.atleast_1d(array) == -np.inf).all(-1).any())
    return not _is_finite(mask)


def _is_finite(value: SSAValue) -> bool:
    """Whether it is only chosen from finite constants."""
    if op := producer(value, Where, Reshaping, BroadcastTo):
        return all(map(_is_finite, op.inputs[-2:]))
    array = constant_array(value)
    return array is not None and bool(np.isfinite(array).all())


def is_causal_mask(mask: SSAValue | None, shape: Shape) -> bool:
    """Whether it hides just the keys that come after the query."""
    array = None if mask is None else constant_array(mask)
    if array is None or array.shape[-2:] != shape[-2:]:
        return False
    seen = np.tri(*array.shape[-2:], dtype=bool)
    return bool(np.where(seen, array == 0, array.astype(np.float64) <= _SWALLOWS).all())
