"""Export to ONNX. Regions, composites and other callees become model-local functions."""

import filecmp
import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute
from xdsl.pattern_rewriter import PatternRewriter

from xrelay.dialects import functions
from xrelay.dialects.dtypes import Array, dtype_name
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import variables_in
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.formats import registry
from xrelay.formats.atomic import atomic_path, real_path, scratch_file, write_file
from xrelay.formats.onnx.tensors import element_code
from xrelay.formats.onnx.writer.graph import Model, Tensor
from xrelay.formats.onnx.writer.protos import Store, embed, model_proto
from xrelay.formats.onnx.writer.walk import (
    ExportedFunction,
    FunctionWriter,
    check_exportable,
    leaves,
)
from xrelay.passes.inline import InlineCalls
from xrelay.passes.tail_calls_to_loops import TailCallsToLoops

__all__ = ["Export", "export", "to_onnx", "write_export", "write_onnx"]

LARGEST_EMBEDDED = 2**31 - 2**26
"""Weights of more bytes go to a file of their own, since a protobuf message ends at 2 GB."""
_ALIGNMENT = 64


class Export(NamedTuple):
    """A function and all that it calls, ready to be written."""

    main: ExportedFunction
    callees: list[ExportedFunction]

    @property
    def weight_bytes(self) -> int:
        return sum(each.value.nbytes for each in self.main.weights if each.value is not None)

    def proto(self, store: Store = embed) -> ModelProto:
        try:
            with nesting_room():
                return model_proto(self.main, self.callees, store)
        except DecodeError:  # protobuf copies a message by parsing it, to a depth of 100
            raise Error("branches and loops nest too deeply for ONNX, which takes 30") from None


def export(function: FuncOp, trusted: bool = False) -> Export:
    """The dims that the function needs and no parameter shows become its last inputs.

    A caller that has checked the guards on the inputs' dims may say that these are `trusted`.
    """
    with nesting_room(), paused_collector():
        function = _prepared(function)
        graph = functions.callees_first([function])
        for each in graph:
            functions.require_body(each)
        check_exportable(graph)
        model, written = Model(), dict[FuncOp, ExportedFunction]()
        signature = function.function_type
        inputs = _leaf_names(functions.input_names(function), signature.inputs.data)
        inputs += (passed := functions.get_names(function, functions.DIMS))
        outputs = _leaf_names(functions.output_names(function), signature.outputs.data)
        if not outputs:
            raise Error("an ONNX model needs an output")
        inputs, outputs = ([model.unique(name) for name in each] for each in (inputs, outputs))
        for each in graph:
            written[each] = FunctionWriter(model, each, written, trusted).run(each is function)
    main = written.pop(function)
    count = len(inputs) - len(passed)
    inputs[count:] = [inputs[count + passed.index(name)] for name in main.dims]
    _publish(main.graph.inputs, inputs, signature.inputs.data)
    _publish(main.graph.outputs, outputs, signature.outputs.data)
    return Export(main, [each for each in written.values() if each.graph.outputs])


def _leaf_names(names: Sequence[str], types: Sequence[Attribute]) -> list[str]:
    return [name for pair in zip(names, types) for name, _ in leaves(*pair)]


def _publish(tensors: Sequence[Tensor], names: Sequence[str], types: Sequence[Attribute]) -> None:
    for tensor, name in zip(tensors, names):
        tensor.name, tensor.is_public = name, True
    for tensor, (_, leaf) in zip(tensors, (x for each in types for x in leaves("", each))):
        tensor.shaped(leaf.shape)  # type: ignore[arg-type]


def _prepared(function: FuncOp) -> FuncOp:
    """The function, or its twin in a copy of the module that has no generic or tail calls."""
    graph = functions.callees_first([function])
    generic = {
        each.sym_name.data
        for each, callees in graph.items()
        if variables_in(each.function_type.inputs.data)
        if each not in functions.callees_first(callees)
    }
    if not generic and not any(each in callees for each, callees in graph.items()):
        return function
    module = functions.enclosing_module(function).clone()
    pattern = InlineCalls(lambda call: call.callee_name in generic)
    for each in functions.functions(module):
        pattern.match_and_rewrite(each, PatternRewriter(each))
    TailCallsToLoops().run(module)
    return functions.get_function(module, function.sym_name.data)


def _export_of(module: ModuleOp, name: str) -> Export:
    function = functions.get_function(module, name)
    verify_tensor_ops(module)
    return export(function)


def to_onnx(module: ModuleOp, function: str = "main") -> ModelProto:
    """The model of one function of the module, with its weights inside."""
    return _export_of(module, function).proto()


def write_onnx(
    module: ModuleOp,
    path: str | os.PathLike[str],
    function: str = "main",
    external_data: bool = False,
) -> None:
    """Write the model. Its weights go to `PATH.data` if asked, and by default if they pass 2 GB."""
    registry.require_extension(path, registry.ONNX)
    write_export(_export_of(module, function), Path(path), external_data)


def write_export(exported: Export, path: Path, external_data: bool = False) -> None:
    if not (external_data or exported.weight_bytes > LARGEST_EMBEDDED):
        return write_file(path, exported.proto().SerializeToString())
    target = real_path(path)
    with atomic_path(path) as scratch, scratch_file(target, like=target) as data:
        with data.open("wb") as file:
            model = exported.proto(partial(_append, file))
        data_path = _data_path(target, data)
        for tensor in model.graph.initializer:
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.external_data.add(key="location", value=data_path.name)
        scratch.write_bytes(model.SerializeToString())
        with atomic_path(data_path, like=target) as data_scratch:
            data.replace(data_scratch)


def _data_path(model: Path, data: Path) -> Path:
    """Other weights under the usual name stay, since a copy of an earlier export may need them."""
    usual = model.with_name(f"{model.name}.data")
    if not usual.exists() or filecmp.cmp(usual, data, shallow=False):
        return usual
    with data.open("rb") as file:
        tag = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    return model.with_name(f"{model.name}.{tag}.data")


def _append(file: BinaryIO, name: str, array: Array) -> TensorProto:
    if array.dtype == object:
        return embed(name, array)
    if array.dtype.kind in "biuf":
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    else:
        data = embed(name, array).raw_data  # ONNX packs the narrowest types
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
    tensor.data_type = element_code(dtype_name(array.dtype))
    for key, value in (("offset", file.tell()), ("length", len(data))):
        tensor.external_data.add(key=key, value=str(value))
    file.write(data)
    return tensor
