"""What outlives a call: variable tensors, such as an LSTM's, and resource variables."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects import functions
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.dialects.errors import error_at
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.tflite.converters.control import handle_of
from xrelay.formats.tflite.graph import Scope, SharedByScopes
from xrelay.formats.tflite.model_file import ModelFile, Subgraph
from xrelay.formats.tflite.node import Handle, scales_of
from xrelay.formats.tflite.tensors import element_dtype
from xrelay.runtime.interpreter import Program

_MOST_COMPUTED = 2**24
"""The elements of a tensor that an initialiser may compute while the model loads."""


class Variable(NamedTuple):
    key: Hashable
    name: str
    shape: Sequence[int]
    """With -1 for a dim that may change."""
    initial: WeightsAttr


def find_variables(
    file: ModelFile, graphs: Sequence[Subgraph]
) -> tuple[list[Variable], dict[Handle, WeightsAttr]]:
    """The variables that these subgraphs may change, and the values of the others."""
    changing = [each for graph in graphs for each in _variable_tensors(graph)]
    operators = (operator for graph in graphs for operator in graph.operators)
    initialisers = [op.options["InitSubgraphIndex"] for op in operators if op.kind == "CALL_ONCE"]
    fixed = _initial_values(file, initialisers)
    assigned = {handle for graph in graphs for handle in _assigned(graph)}
    for handle in [each for each in fixed if each in assigned or None in assigned]:
        initial = fixed.pop(handle)
        name = handle.name.decode(errors="replace")
        changing.append(Variable(handle, name, initial.data.shape, initial))
    return changing, fixed


def _variable_tensors(graph: Subgraph) -> list[Variable]:
    """They start as the number zero, whatever their buffer holds."""
    read = {position for operator in graph.operators for position in operator.inputs}
    variables = []
    for position, tensor in enumerate(graph.tensors):
        if tensor.is_variable and position in read and position not in graph.inputs:
            scales = scales_of(tensor)
            zero = np.array(scales.zero_point[:1].sum() if scales else 0)
            initial = WeightsAttr(zero.astype(numpy_dtype(element_dtype(tensor))))
            key = graph.number, position
            variables.append(Variable(key, tensor.name, tensor.signature, initial))
    return variables


def _assigned(graph: Subgraph) -> list[Handle | None]:
    """None stands for a variable that the subgraph is handed, which may be any."""
    handles = {op.outputs[0]: handle_of(op) for op in graph.operators if op.kind == "VAR_HANDLE"}
    return [handles.get(op.inputs[0]) for op in graph.operators if op.kind == "ASSIGN_VARIABLE"]


def _initial_values(file: ModelFile, initialisers: Sequence[int]) -> dict[Handle, WeightsAttr]:
    """Builds the initialisers as a program of their own, and runs it."""
    builder = ModelBuilder(ModuleOp([]), (), ())
    model, main = SharedByScopes(file, builder), builder.main
    for number in dict.fromkeys(initialisers):
        Scope(model, number).run(())
    values = {key: value for key, value in model.variables.items() if isinstance(key, Handle)}
    functions.finish_function(main, list(values.values()))
    computed = [op for op in main.walk() if not isinstance(op, ConstantOp) and op.results]
    for op in computed:
        sizes = [tensor_type(result).size for result in op.results]
        if not all(isinstance(size, int) and size <= _MOST_COMPUTED for size in sizes):
            raise error_at(op, "is too large a part of a variable's initial value")
    return dict(zip(values, map(WeightsAttr, Program(builder.module).run(main, (), {}))))
