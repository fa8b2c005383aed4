"""One TFLite operator as its converter sees it.

A converter works on real numbers. Its quantised inputs are dequantised as it reads them, and its
results are quantised after it, which makes the operator one unit.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import FLOAT, INTEGER, bit_width, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.creation import Arange
from xrelay.dialects.ops.movement import Take
from xrelay.dialects.ops.quantization import Dequantize, Quantize
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.importing.emitter import Emitter
from xrelay.formats.tflite.model_file import Blocks, Operator, Scales, Subgraph, Tensor
from xrelay.formats.tflite.tensors import element_dtype


class Complex(NamedTuple):
    """A tensor of complex numbers, which the dialect lacks."""

    real: SSAValue
    imaginary: SSAValue


class Handle(NamedTuple):
    """A resource variable."""

    container: bytes
    name: bytes


Value = SSAValue | Complex | Handle


class Values(Protocol):
    """What a node needs of the subgraph that it stands in, which is a `graph.Scope`."""

    builder: ModelBuilder
    subgraph: Subgraph
    variables: dict[Hashable, SSAValue]

    def value(self, position: int) -> Value: ...
    def read_variable(self, handle: Handle) -> SSAValue: ...
    def subgraph_at(self, number: int) -> Subgraph: ...
    def call(self, number: int, arguments: Sequence[Value]) -> list[Value]: ...


def scales_of(tensor: Tensor) -> Scales | None:
    """Converters leave scales on tensors that they did not quantise, too."""
    is_integer = tensor.dtype in INTEGER and isinstance(tensor.quantization, Scales)
    return tensor.quantization if is_integer else None  # type: ignore[return-value]


def is_quantized(tensor: Tensor) -> bool:
    """Wider integers are plain numbers, except as a bias or in `QUANTIZE`."""
    return bool(tensor.quantization) and tensor.dtype in INTEGER and bit_width(tensor.dtype) <= 16


class Node(Emitter):
    """`node[i]` is an input that must be there. With `keeps_integers` nothing is dequantised."""

    def __init__(self, operator: Operator, scope: Values) -> None:
        self.operator, self.scope, self.builder = operator, scope, scope.builder
        self.keeps_integers = False
        self.part: int | None = None
        """Which part of complex inputs the converter is working on."""
        self._real: dict[int, SSAValue] = {}

    # Reading the operator

    def option(self, name: str) -> Any:
        """Without a table of options, each is 0."""
        return self.operator.options.get(name, 0)

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] >= 0

    def _position(self, index: int) -> int:
        if not self.has(index):
            raise Error(f"input {index} is missing")
        return self.operator.inputs[index]

    def tensor(self, index: int) -> Tensor:
        """What the file says of an input."""
        return self.scope.subgraph.tensors[self._position(index)]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.scope.subgraph.tensors[each] for each in self.operator.outputs]

    @property
    def indices(self) -> range:
        return range(len(self.operator.inputs))

    def value(self, index: int) -> Value:
        return self.scope.value(self._position(index))

    def raw(self, index: int) -> SSAValue:
        """An input as it is stored."""
        value = self.value(index)
        if isinstance(value, Complex) and self.part is not None:
            return value[self.part]
        if not isinstance(value, SSAValue):
            tensor = self.tensor(index)
            raise Error(f"cannot take tensor '{tensor.name}', which is of {tensor.dtype}")
        return value

    def __getitem__(self, index: int) -> SSAValue:
        if (position := self._position(index)) not in self._real:
            self._real[position] = self.real(self.raw(index), self.tensor(index))
        return self._real[position]

    def shape(self, index: int = 0) -> Shape:
        return tensor_type(self.raw(index)).shape

    def numbers(self, index: int) -> list[Dim]:
        """The elements of an input, which must not depend on the data."""
        found = self.static(self.raw(index), self.tensor(index).name)
        return np.ravel(np.array(found, object)).tolist()

    def number(self, index: int) -> Any:
        (only,) = self.numbers(index)
        return only

    def argument(self, index: int) -> Any:
        """For an attribute that may be given at run time: the elements if they are known."""
        value = self.raw(index)
        return value if self.known(value) is None else self.numbers(index)

    def entries(self, index: int) -> list[Dim | SSAValue]:
        """Each element of a short vector: a dim if it is known, or else a scalar."""
        vector = self.raw(index)
        if (known := self.builder.known(vector)) is None:
            raise Error(f"tensor '{self.tensor(index).name}' must be a short vector of integers")
        return [
            self.emit(Take, vector, self.constant(at, "int32")) if dims.is_opaque(dim) else dim
            for at, dim in enumerate(known.reshape(-1).tolist())
        ]

    def as_dim(self, size: Dim | SSAValue) -> Dim:
        """A size as a dim, which the data decides if it is a scalar that is not known."""
        if not isinstance(size, SSAValue):
            return size
        return tensor_type(self.emit(Arange, stop=size, dtype="int32")).shape[0]

    def assign(self, index: int, value: SSAValue) -> None:
        """Give an input that is a variable tensor its next value."""
        key = self.scope.subgraph.number, self._position(index)
        if key not in self.scope.variables:
            raise Error(f"tensor '{self.tensor(index).name}' must be a variable")
        self.scope.variables[key] = self.reshape(value, self.shape(index))

    # Quantisation

    def real(self, value: SSAValue, tensor: Tensor) -> SSAValue:
        """The numbers that a value stands for, which is stored as this tensor is."""
        if self.keeps_integers or not is_quantized(tensor):
            return value
        if not isinstance(blocks := tensor.quantization, Blocks):
            return self.dequantize(value, tensor)
        *rows, length = tensor_type(value).shape

        def per_block(position: int) -> SSAValue:
            parameter: Any = self.scope.value(position)
            return self.reshape(parameter, (*rows, dims.ceildiv(length, blocks.size)))

        scale = self.cast(per_block(blocks.scales), "float32")
        zero = per_block(blocks.zero_points) if blocks.zero_points >= 0 else self.scalar(0, value)
        return self.emit(Dequantize, value, scale, zero, block_size=blocks.size)

    def dequantize(self, value: SSAValue, tensor: Tensor) -> SSAValue:
        parameters, attributes = self._parameters(tensor)
        return self.emit(Dequantize, value, *parameters, **attributes)

    def quantize(self, value: SSAValue, tensor: Tensor) -> SSAValue:
        parameters, attributes = self._parameters(tensor)
        return self.emit(Quantize, value, *parameters, out_dtype=tensor.dtype, **attributes)

    def _parameters(self, tensor: Tensor) -> tuple[list[SSAValue], dict[str, int]]:
        scales = scales_of(tensor)
        if scales is None or not (np.isfinite(scales.scale) & (scales.scale >= 0)).all():
            raise Error(f"tensor '{tensor.name}' has no valid scale")
        scale, zero_point = scales.scale, scales.zero_point if scales.zero_point.size else [0]
        zero = np.broadcast_to(zero_point, scale.shape).astype(numpy_dtype(tensor.dtype))
        if (zero.astype(np.int64) != zero_point).any():
            raise Error(f"the zero point of tensor '{tensor.name}' does not fit {tensor.dtype}")
        if scale.size == 1:
            return [self.constant(scale[0]), self.constant(zero[0])], {}
        axis = scales.axis if len(tensor.shape) > 1 else 0  # old files give a bias its weight's
        return [self.constant(scale), self.constant(zero)], {"axis": axis}

    def bias(self, index: int, data: int = 0, weight: int = 1) -> SSAValue:
        """An integer bias counts in steps of the product, whatever scale the file gives it."""
        tensor, factors = self.tensor(index), [scales_of(self.tensor(i)) for i in (data, weight)]
        if tensor.dtype in INTEGER and factors[0] and factors[1]:
            scales = Scales(factors[0].scale * factors[1].scale, np.zeros(1, np.int64), 0)
            return self.dequantize(self.raw(index), tensor._replace(quantization=scales))
        return self[index]

    def stored(self, value: SSAValue, tensor: Tensor) -> SSAValue:
        """A result in the form that the file declares for it."""
        if tensor_type(value).dtype in FLOAT and is_quantized(tensor) and not self.keeps_integers:
            return self.quantize(value, tensor)
        return self.cast(value, element_dtype(tensor))
