"""Reads an ONNX model into a module, op for op."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.dialects.builder.prelude import add_types
from xrelay.dialects.errors import Error
from xrelay.formats.importing import MALFORMED, bind_params
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.importing.inputs import Shapes
from xrelay.formats.onnx.containers import flipped, is_zip_map, materialize
from xrelay.formats.onnx.graph import Scope
from xrelay.formats.onnx.inputs import input_types, repeats_a_name, true_inputs
from xrelay.formats.onnx.model_file import RawData, read_model
from xrelay.formats.onnx.node_order import check_expansion, check_supported, opsets_of
from xrelay.formats.onnx.states import read_states
from xrelay.formats.onnx.tensors import TensorReader
from xrelay.passes.infer_shapes import refine_inputs
from xrelay.passes.remnants import copy_remnants
from xrelay.runtime.arguments import TWO_SIZES


def read_onnx(source: Path | ModelProto, shapes: Shapes, params: Mapping[str, Any]) -> ModuleOp:
    """`shapes` refines the declared shapes of inputs: each dim is a size, a name or None."""
    if isinstance(source, ModelProto):
        reading, path, label = nullcontext((source, RawData())), None, "the model"
    else:
        reading, path, label = read_model(source), source, str(source)
    with reading as (proto, raw):
        _check_header(proto, label)
        try:
            module = _convert(proto, raw, TensorReader(path), shapes)
        except MALFORMED as error:
            raise Error(f"{label} is damaged ({error})") from error
    try:
        refine_inputs(module)
    except Error as error:
        raise Error(f"{error}{TWO_SIZES if repeats_a_name(proto.graph) else ''}") from None
    bind_params(module, params)
    return module


def _check_header(proto: ModelProto, label: str) -> None:
    graph, opsets = proto.graph, opsets_of(proto.opset_import)
    if not graph.output or not opsets:
        lacking = "opset" if graph.output else "graph with outputs"
        raise Error(f"{label} has no {lacking}: it is truncated, or is not an ONNX model")
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        raise Error(f"{label} is of opset {opsets['']}, but the onnx package ends at {newest}")
    if not all(isinstance(each.name, str) for each in (*graph.input, *graph.output)):
        raise Error(f"{label} is damaged: the name of an input or output is not UTF-8")


def _convert(
    proto: ModelProto, raw: RawData, read_tensor: TensorReader, shapes: Shapes
) -> ModuleOp:
    graph, opsets = proto.graph, opsets_of(proto.opset_import)
    local = {(each.domain, each.name, each.overload): each for each in proto.functions}
    check_supported(graph, opsets, local)
    check_expansion(graph, local)

    module, inputs = ModuleOp([]), true_inputs(graph)
    types = input_types(inputs, shapes)
    add_types(module, types)
    builder = ModelBuilder(module, [each.name for each in inputs], types)

    scope, outputs = Scope(builder, read_tensor, local, opsets), [o.name for o in graph.output]
    scope.define_initializers(graph, raw)
    for each, argument in zip(inputs, builder.inputs):
        scope.values[each.name] = flipped(builder, argument)
    scope.convert_all(graph.node, outputs)
    builder.finish(outputs, [_output(scope, name) for name in outputs])
    for name in raw:
        scope.find(name)  # an initializer that no node reads is checked too
    copy_remnants(module)
    read_states(proto, builder.main)
    return module


def _output(scope: Scope, name: str) -> SSAValue:
    try:
        value = scope.value(name)
        if isinstance(value, SSAValue) and is_zip_map(value.type):
            return value
        return flipped(scope.builder, materialize(scope.builder, value))
    except Error as error:
        raise Error(f"output '{name}': {error}") from None
