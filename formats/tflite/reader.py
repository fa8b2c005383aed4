"""Reads one signature of a TFLite model into a module, op for op."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from xrelay.dialects import dims, functions, state
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.process import DEEPEST_NESTING
from xrelay.formats.importing import (
    MOST_EXPANDED_NODES,
    bind_params,
    distinct_names,
    refuse_unknown_ops,
)
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.importing.inputs import Shapes, input_shapes
from xrelay.formats.tflite.graph import Scope, SharedByScopes
from xrelay.formats.tflite.model_file import DAMAGE, Entry, ModelFile, Operator, Subgraph, Tensor
from xrelay.formats.tflite.registry import CONVERTERS
from xrelay.formats.tflite.tensors import element_dtype
from xrelay.formats.tflite.variables import find_variables
from xrelay.passes.infer_shapes import refine_inputs


def read_tflite(
    path: Path, shapes: Shapes, params: Mapping[str, Any], signature: str | None = None
) -> ModuleOp:
    """Without a `signature`, the first subgraph is read."""
    try:
        file = ModelFile(path)
        module = _convert(file, _entry(file, signature), shapes)
    except DAMAGE as error:
        raise Error(f"{path} is truncated or damaged ({error})") from error
    refine_inputs(module)
    bind_params(module, params)
    return module


def _entry(file: ModelFile, signature: str | None) -> Entry:
    entries = file.signatures
    if signature is None:
        return next((each for each in entries.values() if each.subgraph == 0), Entry(0, [], []))
    if not isinstance(signature, str) or signature not in entries:
        hint = suggestion(signature, entries)
        raise Error(f"there is no signature '{signature}' among ({', '.join(entries)}){hint}")
    return entries[signature]


def _convert(file: ModelFile, entry: Entry, shapes: Shapes) -> ModuleOp:
    graph = file.subgraph(entry.subgraph)
    if not graph.outputs:
        raise Error("the model has no outputs")
    _check_supported(_reached(file, graph.number, initialisers=True))
    variables, fixed = find_variables(file, _reached(file, graph.number, initialisers=False))
    tensors = [graph.tensors[position] for position in graph.inputs]
    names = _names(graph, graph.inputs, entry.inputs)
    names = distinct_names([*names, *(each.name for each in variables)])
    sizes = [*(each.signature for each in tensors), *(each.shape for each in variables)]
    declared = [[None if dim < 0 else dim for dim in shape] for shape in sizes]
    dtypes = [*map(element_dtype, tensors), *(each.initial.type.dtype for each in variables)]
    types = list(map(TensorType, input_shapes(list(zip(names, declared)), shapes), dtypes))
    outputs = _names(graph, graph.outputs, entry.outputs)
    outputs += [f"{name}.next" for name in names[len(tensors) :]]

    builder = ModelBuilder(ModuleOp([]), names, types)
    model, arguments = SharedByScopes(file, builder, fixed), builder.inputs
    model.variables.update(zip((each.key for each in variables), arguments[len(tensors) :]))
    results = Scope(model, graph.number).run(arguments[: len(tensors)])
    for position in graph.outputs:
        element_dtype(graph.tensors[position])  # refuses a complex output by its name
    results += [model.variables[each.key] for each in variables]
    returned = [each for each in results if isinstance(each, SSAValue)]
    if len(returned) < len(results):
        raise Error("an output of the model is not a tensor of real numbers")
    builder.finish(distinct_names(outputs), returned)
    state.mark_states(builder.main, [each.initial for each in variables])
    unpinned = [(t, each) for name, t, each in zip(names, types, tensors) if name not in shapes]
    functions.set_usual_sizes(builder.main, _batch_sizes(unpinned))
    return builder.module


def _batch_sizes(inputs: Iterable[tuple[TensorType, Tensor]]) -> dict[str, int]:
    """Converters leave the batch open whether or not anyone resizes it. Other open dims hold a 1
    that means nothing."""
    return {
        name: tensor.shape[0]
        for declared, tensor in inputs
        if declared.rank and (name := dims.symbol_name(declared.shape[0])) and tensor.shape[0] > 0
    }


def _names(graph: Subgraph, positions: list[int], aliases: Sequence[tuple[int, str]]) -> list[str]:
    """The signature's names, in the subgraph's order. One tensor may be returned under several."""
    unused, names = list(aliases), []
    for position in positions:
        alias = next((each for each in unused if each[0] == position), None)
        names.append(alias[1] if alias else graph.tensors[position].name)
        if alias:
            unused.remove(alias)
    return names


def _callees(operator: Operator, initialisers: bool) -> list[int]:
    if operator.kind == "CALL_ONCE" and not initialisers:
        return []
    return [value for name, value in operator.options.items() if name.endswith("SubgraphIndex")]


def _reached(file: ModelFile, root: int, initialisers: bool) -> list[Subgraph]:
    """The subgraphs that one uses, and itself. Each use is built anew, so uses must be few."""
    callees, pending = dict[int, list[int]](), [root]
    for number in pending:
        if number not in callees:
            operators = file.subgraph(number).operators
            callees[number] = [each for op in operators for each in _callees(op, initialisers)]
            pending += callees[number]
    sizes, depths = dict[int, int](), dict[int, int]()
    try:
        for number in TopologicalSorter(callees).static_order():
            inner = callees[number]
            sizes[number] = len(file.subgraph(number).operators) + sum(sizes[n] for n in inner)
            depths[number] = 1 + max((depths[each] for each in inner), default=0)
    except CycleError as error:
        raise Error(f"subgraph {error.args[1][0]} calls itself") from None
    if sizes[root] > MOST_EXPANDED_NODES or depths[root] > DEEPEST_NESTING:
        raise Error("the model's subgraphs nest too deeply, or expand to too many operators")
    return list(map(file.subgraph, callees))


def _check_supported(graphs: Iterable[Subgraph]) -> None:
    operators = (operator for graph in graphs for operator in graph.operators)
    refuse_unknown_ops([(op.kind, op.name) for op in operators if op.kind not in CONVERTERS])
