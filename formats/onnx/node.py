"""One ONNX node as its converter sees it, with the means to emit relay ops."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any, Protocol

from onnx import AttributeProto, NodeProto
from xdsl.ir import SSAValue

from xrelay.dialects.dims import Shape
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import TensorType, tensor_type
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.importing.emitter import Emitter
from xrelay.formats.onnx.schemas import PlainSchema
from xrelay.formats.onnx.tensors import element_dtype


class Names(Protocol):
    """What a node needs of the scope that it stands in, which is a `graph.Scope`."""

    builder: ModelBuilder
    call: str

    def find(self, name: str) -> Any: ...
    def value(self, name: str) -> Any: ...
    def decode(self, attribute: AttributeProto) -> Any: ...
    def nested(self, **changes: Any) -> Names: ...


def is_tensor(value: Any) -> bool:
    """False for a sequence or an optional."""
    return isinstance(value, SSAValue) and isinstance(value.type, TensorType)


class Node(Emitter):
    """`node[i]` is a tensor input that must be there; an omitted one is None in `inputs`."""

    def __init__(
        self,
        proto: NodeProto,
        scope: Names,
        opset: int,
        signature: PlainSchema,
        names: Sequence[str],
        attributes: dict[str, Any],
    ) -> None:
        self.proto, self.scope, self.opset, self.signature = proto, scope, opset, signature
        self.builder, self._names = scope.builder, names
        self.attributes = attributes
        """Those that the node gives: numbers, str, arrays, subgraphs, or tuples of these."""

    @cached_property
    def inputs(self) -> list[Any]:
        return [self._input(index) for index in range(len(self._names))]

    def _input(self, index: int) -> Any:
        name = self._names[index] if index < len(self._names) else ""
        return self.scope.value(name) if name else None

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    def changed(self, *inputs: SSAValue, **attributes: Any) -> Node:
        """The node with further attributes, and with these inputs if any are given."""
        values = {str(index): value for index, value in enumerate(inputs or self.tensors)}
        scope, attributes = self.scope.nested(values=values), self.attributes | attributes
        return Node(self.proto, scope, self.opset, self.signature, list(values), attributes)

    # Reading the node

    def __getitem__(self, index: int) -> SSAValue:
        value = self.optional(index)
        if value is None:
            raise Error(f"input {index} is missing")
        return value

    def optional(self, index: int) -> SSAValue | None:
        value = self._input(index)
        if value is not None and not is_tensor(value):
            raise Error(f"input {index} must be a tensor")
        return value

    def operands(self, without: Container[int | None] = ()) -> list[SSAValue]:
        """The inputs that are given, but for those at some positions."""
        return [self[i] for i, name in enumerate(self._names) if name and i not in without]

    @property
    def tensors(self) -> list[SSAValue]:
        """All inputs of a variadic op."""
        return [self[index] for index in range(len(self._names))]

    def shape(self, index: int = 0) -> Shape:
        return tensor_type(self[index]).shape

    def rank(self, index: int = 0) -> int:
        return len(self.shape(index))

    def dtype(self, index: int = 0) -> str:
        return tensor_type(self[index]).dtype

    def attribute(self, name: str, default: Any = None) -> Any:
        """The node's value, or else the default of its opset's schema, or else `default`."""
        if name in self.attributes:
            return self.attributes[name]
        found = self.signature.defaults.get(name)
        return default if found is None else self.scope.decode(found)

    def dtype_attribute(self, name: str, default: str = "") -> str:
        """An attribute that holds one of ONNX's element types."""
        code = self.attribute(name)
        return element_dtype(code) if code or not default else default

    def argument(self, name: str, default: Any = None) -> Any:
        """The input of this name, or the attribute in the opsets where it is one."""
        if name not in self.signature.inputs:
            return self.attribute(name, default)
        value = self.optional(self.signature.inputs[name])
        return default if value is None else value

    def literal_argument(self, name: str) -> Any:
        """Like `argument`, but a constant vector or scalar is Python numbers, and adds no op."""
        index = self.signature.inputs.get(name, len(self._names))
        if index < len(self._names) and self._names[index]:
            found = self.scope.find(self._names[index])
            if isinstance(found, WeightsAttr) and found.data.ndim <= 1 and not found.is_stored:
                return found.data.tolist()
        return self.argument(name)

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def wants(self, index: int) -> bool:
        """Whether the node has this optional output."""
        return index < self.output_count and bool(self.proto.output[index])
