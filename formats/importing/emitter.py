"""What the converter of one node uses to emit relay ops, whatever the format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.creation import Arange, Dims, Full
from xrelay.dialects.ops.elementwise import Cast, Multiply
from xrelay.dialects.ops.reshape import Reshape
from xrelay.formats.importing.builder import ModelBuilder


class Emitter:
    """The base of each reader's view of a node."""

    builder: ModelBuilder

    def static(self, argument: Any, what: str) -> Any:
        """An argument as Python numbers or dims, which must not depend on the data."""
        if not isinstance(argument, SSAValue):
            return argument
        contents = self.known(argument)
        if contents is None:
            raise Error(f"'{what}' must be known before the program runs")
        return contents.tolist()

    def known(self, value: SSAValue) -> Array | None:
        """The value's elements, numbers or dims, if none of them depends on the data."""
        contents = self.builder.known(value)
        if contents is not None and contents.dtype == object:
            return None if any(map(dims.is_opaque, contents.flat)) else contents
        return contents

    def emit_all(
        self, definition: type[OpDef], /, *inputs: SSAValue, **attributes: Any
    ) -> Sequence[SSAValue]:
        """Add an op. An attribute may be given by a value, as in `Builder.apply`."""
        return self.builder.apply(definition, *inputs, **attributes)

    def emit(self, definition: type[OpDef], /, *inputs: SSAValue, **attributes: Any) -> SSAValue:
        return self.emit_all(definition, *inputs, **attributes)[0]

    def constant(self, data: Any, dtype: str | None = None) -> SSAValue:
        return self.builder.constant(data, dtype)

    def scalar(self, number: float, like: SSAValue) -> SSAValue:
        """A constant of rank 0 with the dtype of `like`."""
        with np.errstate(all="ignore"):
            return self.constant(number, tensor_type(like).dtype)

    def cast(self, value: SSAValue, dtype: str) -> SSAValue:
        """Adds no op if the value has that dtype already."""
        return value if tensor_type(value).dtype == dtype else self.emit(Cast, value, dtype=dtype)

    def reshape(self, value: SSAValue, shape: Sequence[Dim]) -> SSAValue:
        """To exactly these dims. Adds no op if the value has them already."""
        if tensor_type(value).shape == tuple(shape):
            return value
        literal = all(dims.proves_le(1, dim) for dim in shape)
        return self.emit(Reshape, value, newshape=tuple(shape), allowzero=not literal)

    def as_scalar(self, value: SSAValue) -> SSAValue:
        """Exporters often write a scalar as a vector of one element."""
        return self.reshape(value, ())

    def times(self, value: SSAValue, factor: float) -> SSAValue:
        """Adds no op for a factor of 1."""
        return value if factor == 1 else self.emit(Multiply, value, self.scalar(factor, value))

    def filled(self, shape: Sequence[Dim] | SSAValue, number: float, like: SSAValue) -> SSAValue:
        """A tensor of one number, with the dtype of `like`."""
        return self.emit(Full, self.scalar(number, like), shape=shape)

    def dim_value(self, dim: Dim, dtype: str = "int64") -> SSAValue:
        """A dim as a scalar."""
        return self.emit(Dims, values=(dim,), shape=(), dtype=dtype)

    def positions(self, count: Dim, start: Dim = 0) -> SSAValue:
        """`count` whole numbers from `start` on, as an int64 vector."""
        return self.emit(Arange, start=start, stop=start + count, dtype="int64")
