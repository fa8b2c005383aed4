"""Random tensors."""

from typing import Any

import numpy as np

from xrelay.dialects.definition import DType, Example, OpDef
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.movement import require_sizes


class Random(OpDef):
    """With a `seed` every run draws the same numbers.

    Without one they come from numpy's global generator, which `numpy.random.seed` makes repeatable.
    """

    operands = ()
    examples = (
        Example(shape=(2, 3), seed=1, result="f32[2, 3]"),
        Example(shape=(2,), dtype="int32", error="must be a float"),
    )
    stateful = True
    runtime = ("shape",)
    shape: tuple[Dim, ...]
    dtype: DType = "float32"
    seed: int | None = None

    @property
    def generator(self) -> Any:
        return np.random if self.seed is None else np.random.RandomState(self.seed % 2**32)

    def infer(self, rules: ShapeRules) -> TensorType:
        if self.dtype not in FLOAT:
            raise Error(f"the dtype must be a float, got '{self.dtype}'")
        require_sizes(rules, self.shape)
        return TensorType(self.shape, self.dtype)


class Uniform(Random, name="random.uniform"):
    """Random numbers from `low`, up to but not including `high`."""

    low: float = 0.0
    high: float = 1.0

    def compute(self) -> Array:
        dtype = numpy_dtype(self.dtype)
        draws = np.asarray(self.generator.uniform(self.low, self.high, self.shape)).astype(dtype)
        low, high = np.array([self.low, self.high], dtype)
        return np.where(draws == high, np.nextafter(high, low), draws)  # rounding may reach `high`


class Normal(Random, name="random.normal"):
    """Random numbers from a normal distribution."""

    mean: float = 0.0
    scale: float = 1.0

    def compute(self) -> Array:
        return self.generator.standard_normal(self.shape) * self.scale + self.mean
