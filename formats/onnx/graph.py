"""Converts the nodes of a graph, a subgraph or a function body, one after another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
)
from xdsl.ir import SSAValue, SSAValues

from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.locations import name_results, node_location
from xrelay.dialects.process import DEEPEST_NESTING
from xrelay.formats.importing import MALFORMED, blame_node
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.onnx import converters  # noqa: F401  (registers them)
from xrelay.formats.onnx.containers import Items, RanksDiffer, form_of
from xrelay.formats.onnx.model_file import RawData
from xrelay.formats.onnx.node import Node, is_tensor
from xrelay.formats.onnx.node_order import (
    Functions,
    function_key,
    in_order,
    names_read,
    node_name,
    opsets_of,
)
from xrelay.formats.onnx.registry import CONVERTERS
from xrelay.formats.onnx.schemas import (
    PlainSchema,
    body_opsets,
    canonical_domain,
    find_signature,
    function_body,
)
from xrelay.formats.onnx.sinking import next_attempt
from xrelay.formats.onnx.tensors import TensorReader, element_code

MOST_SUNK = 32
"""The most nodes that an `If` takes in. A nested one takes fewer, as the work multiplies."""
_PLAIN_ATTRIBUTES: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda attribute: attribute.i,
    AttributeProto.INTS: lambda attribute: tuple(attribute.ints[:]),
    AttributeProto.FLOAT: lambda attribute: attribute.f,
    AttributeProto.FLOATS: lambda attribute: tuple(attribute.floats[:]),
    AttributeProto.STRING: lambda attribute: attribute.s.decode(),
    AttributeProto.STRINGS: lambda attribute: tuple(each.decode() for each in attribute.strings),
    AttributeProto.TYPE_PROTO: lambda attribute: attribute.tp,
}


class _Unread(NamedTuple):
    """An initializer whose bytes may still be on their way from the file."""

    tensor: TensorProto
    wait: Callable[[], Array]


class Subgraph(NamedTuple):
    """A graph attribute, with the scope in which it is written."""

    proto: GraphProto
    scope: Scope

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Convert the graph where the builder stands, and return its outputs."""
        return self.scope.nested().run_subgraph(self.proto, inputs)


@dataclass
class Scope:
    """The values that names stand for. A constant stays a `WeightsAttr` until something reads it,
    so that each subgraph that reads it gets its own op."""

    builder: ModelBuilder
    read_tensor: TensorReader
    functions: Functions
    opsets: Mapping[str, int]
    parent: Scope | None = None
    values: dict[str, Any] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the call whose function body this is."""
    call: str = ""
    """The name of that call's node, which the ops of the body take as their location."""
    depth: int = 0
    placed: dict[str, SSAValue] = field(default_factory=dict)

    def nested(self, **changes: Any) -> Scope:
        if self.depth >= DEEPEST_NESTING:
            raise Error(f"functions and subgraphs nest more than {DEEPEST_NESTING} deep")
        fresh = {"parent": self, "values": {}, "placed": {}, "depth": self.depth + 1}
        return replace(self, **fresh | changes)

    # Names

    def find(self, name: str) -> Any:
        scope: Scope | None = self
        while scope is not None:
            if name in scope.values:
                if type(found := scope.values[name]) is _Unread:
                    array = self.read_tensor(found.tensor, found.wait())
                    found = scope.values[name] = WeightsAttr(array)
                return found
            scope = scope.parent
        raise Error(f"nothing defines the value '{name}'")

    def __contains__(self, name: object) -> bool:
        return name in self.values or (self.parent is not None and name in self.parent)

    def value(self, name: str) -> Any:
        found = self.find(name)
        if not isinstance(found, WeightsAttr):
            return found
        if name not in self.placed:
            self.placed[name] = self.builder.constant(found)
        return self.placed[name]

    # Graphs

    def define_initializers(self, graph: GraphProto, raw: RawData) -> None:
        read = self.read_tensor
        for tensor in graph.initializer:
            wait = raw.get(tensor.name)
            self.values[tensor.name] = _Unread(tensor, wait) if wait else WeightsAttr(read(tensor))
        for sparse in graph.sparse_initializer:
            self.values[sparse.values.name] = WeightsAttr(read.densify(sparse))

    def run_subgraph(self, graph: GraphProto, inputs: Sequence[Any]) -> list[Any]:
        """Convert a graph in this scope, which must be new, and return its outputs."""
        self.define_initializers(graph, {})
        names = [each.name for each in graph.input]
        if len(names) != len(inputs):
            names = [name for name in names if name not in self.values]
        if len(names) != len(inputs):
            raise Error(f"graph '{graph.name}' must take {len(inputs)} inputs, not {len(names)}")
        self.values.update(zip(names, inputs))
        outputs = [output.name for output in graph.output]
        self.convert_all(graph.node, outputs)
        return [self.value(name) for name in outputs]

    def convert_all(self, nodes: Sequence[NodeProto], outputs: Collection[str]) -> None:
        """Nodes are sorted only once one reads a name too early. A node whose results have no one
        rank is tried again in the form that `sinking` gives it."""
        location, pending = self.builder.location, list(reversed(nodes))
        is_sorted, attempts = False, Counter[str]()
        while pending:
            node = pending.pop()
            if not is_sorted and not all(n in self.values or n in self for n in names_read(node)):
                pending, is_sorted = in_order([node, *reversed(pending)], self.values)[::-1], True
                continue
            try:
                self.convert(node)
            except RanksDiffer as error:
                attempts[name := node_name(node)] += 1
                may_grow = attempts[name] <= MOST_SUNK >> 2 * self.depth
                later = next_attempt(node, pending[::-1], outputs, may_grow)
                if later is None:
                    raise Error(str(error)) from None
                pending = later[::-1]
        self.builder.location = location

    # Nodes

    def convert(self, proto: NodeProto) -> None:
        location = self.builder.location = node_location(self.call or node_name(proto))
        try:
            results = self._results(proto)
            results = results if isinstance(results, (tuple, list, SSAValues)) else (results,)
            for index, name in enumerate(names := proto.output[:]):
                if not name:
                    continue
                if index >= len(results) or results[index] is None:
                    raise Error(f"output {index} ('{name}') is not supported")
                if name in self.values:
                    raise Error(f"the value '{name}' is defined twice")
                self.values[name] = results[index]
            name_results(location, results, names)
        except (Error, *MALFORMED) as error:
            blame_node(error, proto.op_type, location)

    def _results(self, proto: NodeProto) -> Any:
        attributes = {}
        for attribute in proto.attribute[:]:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = self.decode(attribute)
            elif attribute.ref_attr_name in self.arguments:
                attributes[attribute.name] = self.arguments[attribute.ref_attr_name]
        if self.functions and (function := self.functions.get(function_key(proto))) is not None:
            defaults = {each.name: self.decode(each) for each in function.attribute_proto}
            inner = f"{self.call}/" if self.call else ""
            return self._expand(function, proto, defaults | attributes, inner + node_name(proto))
        domain, op_type = canonical_domain(proto.domain), proto.op_type
        if domain not in self.opsets:
            raise Error(f"the model imports no opset of the domain '{domain or 'ai.onnx'}'")
        signature = find_signature(domain, op_type, self.opsets[domain])
        inputs = proto.input[:]
        if signature.schema is not None:
            _check_node(signature, proto, inputs, attributes)
        elif not domain:
            raise Error(f"opset {self.opsets[domain]} has no such op")
        node = Node(proto, self, self.opsets[domain], signature, inputs, attributes)
        converter = CONVERTERS.get((domain, op_type))
        results = NotImplemented if converter is None else converter(node)
        return self._expand_standard(node) if results is NotImplemented else results

    def _expand_standard(self, node: Node) -> list[Any]:
        """Convert the function body by which ONNX defines the op."""
        schema = node.signature.schema
        if schema is None or not body_opsets(schema):
            raise Error("the op is not supported")
        attributes = {name: node.attribute(name) for name in node.signature.defaults}
        attributes |= node.attributes
        call = NodeProto()
        call.CopyFrom(node.proto)
        del call.attribute[:]
        for name, value in attributes.items():
            kind: Any = node.signature.attribute_types[name]
            given = value.proto if isinstance(value, Subgraph) else value
            call.attribute.append(helper.make_attribute(name, given, attr_type=kind))
        body = function_body(schema, call, [_type_proto(value) for value in node.inputs])
        name = self.call or node_name(call)
        return self._expand(body, call, attributes, name, parent=self)

    def _expand(
        self,
        function: FunctionProto,
        call: NodeProto,
        attributes: Mapping[str, Any],
        name: str,
        parent: Scope | None = None,
    ) -> list[Any]:
        if len(call.input) > len(function.input):
            raise Error(f"the function takes {len(function.input)} inputs, got {len(call.input)}")
        opsets = {**self.opsets, **opsets_of(function.opset_import)}
        scope = self.nested(parent=parent, opsets=opsets, arguments=attributes, call=name)
        scope.values.update(dict.fromkeys(function.input))
        scope.values.update((p, self.find(a)) for p, a in zip(function.input, call.input) if a)
        scope.convert_all(function.node, function.output)
        return [
            scope.find(o) if wanted else None for o, wanted in zip(function.output, call.output)
        ]

    def decode(self, attribute: AttributeProto) -> Any:
        """An attribute's value in Python."""
        if (plain := _PLAIN_ATTRIBUTES.get(attribute.type)) is not None:
            return plain(attribute)
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.read_tensor(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.read_tensor.densify(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                return Subgraph(attribute.g, self)
        raise Error(f"attribute '{attribute.name}' is of a kind that is not supported")


def _check_node(
    signature: PlainSchema, proto: NodeProto, inputs: list[str], attributes: Mapping[str, Any]
) -> None:
    while len(inputs) > signature.most_inputs and not inputs[-1]:
        inputs.pop()
    if not signature.required_inputs <= len(inputs) <= signature.most_inputs:
        raise Error(f"takes the inputs ({', '.join(signature.inputs)}), got {len(inputs)}")
    for attribute in proto.attribute[:]:
        name = attribute.name
        expected = signature.attribute_types.get(name)
        if expected is None and not name.startswith("_"):
            raise Error(f"has no attribute '{name}' in this opset")
        if expected not in (None, attribute.type) and not attribute.ref_attr_name:
            kind = AttributeProto.AttributeType.Name(expected)  # type: ignore[arg-type]
            raise Error(f"attribute '{name}' must be of type {kind}")
    for name in signature.required_attributes:
        if name not in attributes:
            raise Error(f"needs the attribute '{name}'")


def _type_proto(value: Any) -> TypeProto:
    if value is None:
        return TypeProto()
    if is_tensor(value):
        shape = [dim if isinstance(dim, int) else str(dim) for dim in value.type.shape]
        return helper.make_tensor_type_proto(element_code(value.type.dtype), shape)
    dtype = value.dtype if isinstance(value, Items) else form_of(value).dtype  # ranks may differ
    return helper.make_sequence_type_proto(helper.make_tensor_type_proto(element_code(dtype), None))
