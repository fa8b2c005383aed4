"""Turns the exported graphs into ONNX's messages."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from xrelay.dialects import dims, functions
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array
from xrelay.formats.onnx.states import write_states
from xrelay.formats.onnx.tensors import element_code
from xrelay.formats.onnx.writer.graph import Graph, Tensor, WrittenNode
from xrelay.formats.onnx.writer.walk import DOMAIN, ExportedFunction

Store = Callable[[str, Array], TensorProto]
"""Makes the initializer of a weight, from its name and data."""


def embed(name: str, array: Array) -> TensorProto:
    return numpy_helper.from_array(array, name)


def model_proto(
    main: ExportedFunction, callees: Sequence[ExportedFunction], store: Store
) -> ModelProto:
    graph = main.graph
    opsets = [helper.make_opsetid("", graph.model.declared_opset)]
    model = ModelProto(producer_name="xrelay", ir_version=helper.find_min_ir_version_for(opsets))
    opsets += [helper.make_opsetid(DOMAIN, 1)] if callees else []
    opsets += [helper.make_opsetid(each, 1) for each in sorted(graph.model.domains)]
    model.opset_import.extend(opsets)
    outputs = set(graph.outputs)
    small = [n for n in graph.nodes if n.op_type == "Constant" and n.outputs[0] not in outputs]
    _fill(model.graph, graph, main.source.sym_name.data, left_out=set(small))
    for node in small:
        model.graph.initializer.append(embed(node.outputs[0].name, node.attributes["value"]))
    for weight in main.weights:
        assert weight.value is not None
        model.graph.initializer.append(store(weight.name, weight.value))
    model.functions.extend(_function(callee, opsets) for callee in callees)
    write_states(model, main.source, len(main.dims))
    return model


def _fill(
    proto: GraphProto, graph: Graph, name: str, left_out: Container[WrittenNode] = ()
) -> GraphProto:
    proto.name = name
    proto.input.extend(map(_value_info, graph.inputs))
    proto.output.extend(map(_value_info, graph.outputs))
    proto.node.extend(_node(node) for node in graph.nodes if node not in left_out)
    return proto


def _function(function: ExportedFunction, opsets: Sequence[OperatorSetIdProto]) -> FunctionProto:
    graph, source = function.graph, function.source
    proto = FunctionProto(domain=DOMAIN, name=source.sym_name.data, opset_import=opsets)
    proto.input.extend(_names((*graph.inputs, *function.weights)))
    proto.output.extend(_names(graph.outputs))
    proto.node.extend(map(_node, graph.nodes))
    for mark in (functions.COMPOSITE, functions.COMPILER):
        if (value := functions.string_attribute(source, mark)) is not None:
            proto.metadata_props.add(key=mark, value=value)
    return proto


def _names(tensors: Iterable[Tensor | None]) -> list[str]:
    return [tensor.name if tensor else "" for tensor in tensors]


def _value_info(tensor: Tensor) -> ValueInfoProto:
    """Only the main graph's symbols hold throughout the model, so no other graph names its dims."""
    shape: Any = tensor.known_shape
    if shape is not None:
        shape = [_dim(dim) if tensor.is_public or isinstance(dim, int) else None for dim in shape]
    return helper.make_tensor_value_info(tensor.name, element_code(tensor.dtype), shape)


def _dim(dim: Dim | None) -> int | str | None:
    return dims.symbol_name(dim) or str(dim) if isinstance(dim, dims.Expr) else dim


def _node(node: WrittenNode) -> NodeProto:
    attributes = {name: _attribute(name, value) for name, value in node.attributes.items()}
    return helper.make_node(
        node.op_type,
        _names(node.inputs),
        _names(node.outputs),
        node.name or None,
        domain=node.domain or None,
        **attributes,
    )


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, Graph):
        return _fill(GraphProto(), value, name)
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    return int(value) if isinstance(value, bool) else value
