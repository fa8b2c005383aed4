"""Converts the operators of a subgraph, one after another."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects.errors import Error, describe_location
from xrelay.dialects.ir.weights import WeightsAttr
from xrelay.dialects.locations import name_results, node_location
from xrelay.formats.importing import MALFORMED
from xrelay.formats.importing.builder import ModelBuilder
from xrelay.formats.tflite import converters  # noqa: F401  (registers them)
from xrelay.formats.tflite.converters.elementwise import activate, fused_activation
from xrelay.formats.tflite.model_file import ModelFile, Operator, Subgraph, Tensor
from xrelay.formats.tflite.node import Complex, Handle, Node, Value, is_quantized, scales_of
from xrelay.formats.tflite.registry import CONVERTERS
from xrelay.formats.tflite.tensors import contents, is_constant


@dataclass
class SharedByScopes:
    """What all the subgraphs of one model share."""

    file: ModelFile
    builder: ModelBuilder
    fixed: dict[Handle, WeightsAttr] = field(default_factory=dict)
    """The variables that keep their initial value."""
    variables: dict[Hashable, SSAValue] = field(default_factory=dict)
    """What the others hold now, by handle, or by subgraph and position for a variable tensor."""
    weights: dict[tuple[int, int], WeightsAttr] = field(default_factory=dict)


class Scope:
    """One use of a subgraph, which is built where the builder stands."""

    def __init__(self, model: SharedByScopes, number: int) -> None:
        self.model, self.builder, self.variables = model, model.builder, model.variables
        self.subgraph: Subgraph = model.file.subgraph(number)
        self._values: dict[int, Value] = {}

    def run(self, arguments: Sequence[Value]) -> list[Value]:
        graph, location = self.subgraph, self.builder.location
        if len(arguments) != len(graph.inputs):
            raise Error(
                f"subgraph {graph.number} takes {len(graph.inputs)} inputs, got {len(arguments)}"
            )
        self._values.update(zip(graph.inputs, arguments))
        for index, operator in enumerate(graph.operators):
            self._convert(index, operator)
        self.builder.location = location
        return list(map(self.value, graph.outputs))

    def subgraph_at(self, number: int) -> Subgraph:
        return self.model.file.subgraph(number)

    def call(self, number: int, arguments: Sequence[Value]) -> list[Value]:
        return Scope(self.model, number).run(arguments)

    def value(self, position: int) -> Value:
        key, tensor = (self.subgraph.number, position), self.subgraph.tensors[position]
        if position in self._values:
            return self._values[position]
        if key in self.variables:
            return self.variables[key]
        if not is_constant(tensor):
            raise Error(f"tensor '{tensor.name}' has no data, and nothing has computed it")
        if key not in self.model.weights:
            self.model.weights[key] = WeightsAttr(contents(tensor))
        self._values[position] = self.builder.constant(self.model.weights[key])
        return self._values[position]

    def read_variable(self, handle: Handle) -> SSAValue:
        if handle in self.variables:
            return self.variables[handle]
        if handle not in self.model.fixed:
            name = handle.name.decode(errors="replace")
            raise Error(f"variable '{name}' is read before it has a value")
        return self.builder.constant(self.model.fixed[handle])

    def _convert(self, index: int, operator: Operator) -> None:
        location = self.builder.location = node_location(operator.name)
        node = Node(operator, self)
        try:
            results = _results(node)
            if len(results) != len(node.outputs):
                raise Error(f"gives {len(results)} results, but has {len(node.outputs)} outputs")
            results = [_finish(node, *pair) for pair in zip(results, node.outputs)]
        except (Error, *MALFORMED) as error:
            if " (operator " in str(error):  # it is from a subgraph, and says where
                raise
            cause = error if isinstance(error, Error) else f"the operator is malformed ({error})"
            cause = str(cause).replace(f" at {describe_location(location)}", "")
            inside = f" of subgraph {self.subgraph.number}" if self.subgraph.number else ""
            place = f"(operator {index}{inside}) at {describe_location(location)}"
            raise Error(f"{operator.kind} {place}: {cause}") from error
        self._values.update(zip(operator.outputs, results))
        name_results(location, results, [each.name for each in node.outputs])


def _results(node: Node) -> list[Value]:
    """An operator that only moves data keeps its integers, and moves each complex part in turn."""
    convert, moves, _ = CONVERTERS[node.operator.kind]

    def run(part: int | None = None) -> list[Any]:
        each = Node(node.operator, node.scope)
        each.part, each.keeps_integers = part, node.keeps_integers
        found = convert(each)
        return found if isinstance(found, list) else [found]

    if moves is None:
        return run()
    moved = [index for index in node.indices[moves] if node.has(index)]
    tensors = [*map(node.tensor, moved), *node.outputs]
    only_copies = len(moved) == 1 or len(set(map(_coding, tensors))) == 1
    is_plain = len({each.dtype for each in tensors}) == 1 and fused_activation(node) == "NONE"
    node.keeps_integers = only_copies and is_plain
    if any(isinstance(node.value(index), Complex) for index in moved):
        return list(map(Complex, run(0), run(1)))
    return run()


def _coding(tensor: Tensor) -> Hashable:
    """Equal for two tensors whose integers stand for the same numbers."""
    scales = scales_of(tensor) if is_quantized(tensor) else None
    return scales and (scales.scale.tobytes(), scales.zero_point.tobytes())


def _finish(node: Node, result: Value, tensor: Tensor) -> Value:
    """Apply the fused activation, and store the result as its tensor declares."""
    if not isinstance(result, SSAValue):
        return result
    is_activated = CONVERTERS[node.operator.kind].activates
    return node.stored(result if is_activated else activate(node, result), tensor)
