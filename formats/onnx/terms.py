"""Converters that are written as decompositions are, with `relay` and Python's operators.

    @converts_terms("BiasGelu", domain=MICROSOFT)
    def bias_gelu(relay: NodeOps, data: Term, bias: Term | None = None, *, fast: int = 0) -> Term:
        ...

The parameters are the node's inputs, and those after `*` its attributes, with the defaults of the
op's schema. For an op that ONNX does not define, a node is checked against the function.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from onnx import NodeProto
from xdsl.ir import SSAValue

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import TensorType, tensor_type
from xrelay.dialects.ops.creation import Arange
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import CONVERTERS, Converter, converts
from xrelay.formats.onnx.schemas import find_signature

F = TypeVar("F", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


class _Values(NamedTuple):
    node: Node

    def type_of(self, value: SSAValue) -> TensorType:
        return tensor_type(value)

    def constant(self, array: Array) -> SSAValue:
        return self.node.constant(array)

    def apply(self, spec: OpDef, inputs: Sequence[SSAValue], _: object) -> Sequence[SSAValue]:
        return self.node.builder.emit_all(spec, *inputs)


def standard_node(
    node: Node, op_type: str, opset: int, inputs: Sequence[SSAValue | None], **attributes: Any
) -> Node:
    """A node of one of ONNX's own ops, in the place of `node`."""
    values = {str(index): value for index, value in enumerate(inputs)}
    scope, signature = node.scope.nested(values=values), find_signature("", op_type, opset)
    return Node(NodeProto(op_type=op_type), scope, opset, signature, list(values), attributes)


class NodeOps(Ops):
    """The `relay` of a converter."""

    def __init__(self, node: Node) -> None:
        super().__init__(_Values(node), None, {})
        self.node = node

    def standard(
        self, op_type: str, *inputs: Term | None, opset: int = 10, **attributes: Any
    ) -> Any:
        """Convert one of ONNX's own ops."""
        values = [None if each is None else each.value for each in inputs]
        found = CONVERTERS["", op_type](
            standard_node(self.node, op_type, opset, values, **attributes)
        )
        terms = list(map(self.term, [found] if isinstance(found, SSAValue) else found))
        return terms if len(terms) > 1 else terms[0]

    def positions(self, count: Dim | Term, start: Dim = 0) -> Term:
        """`count` whole numbers from `start` on. A count that is a scalar needs a start of 0."""
        if isinstance(count, Term):
            return self.term(self.node.emit(Arange, stop=count.value, dtype="int64"))
        return self.term(self.node.positions(count, start))

    def part(self, data: Term, axis: int, begin: Dim, end: Dim) -> Term:
        is_whole = (begin, end) == (0, data.shape[axis])
        return data if is_whole else self.strided_slice(data, begin, end, axes=axis)


def plus(data: Term, *others: Term | None) -> Term:
    """The sum with those of the others that are given."""
    return sum((each for each in others if each is not None), data)


def times(data: Term, factor: float) -> Term:
    return data if factor == 1 else data * factor


def as_float(data: Term) -> Term:
    """In a float dtype that is wide enough for sums of its squares or powers."""
    return data.widened() if data.dtype in FLOAT else data.astype("float64")


def require_rank(term: Term, what: str, *ranks: int) -> None:
    if term.rank not in ranks:
        raise Error(f"{what} must be of rank {' or '.join(map(str, ranks))}, got {term.rank}")


def _inputs(relay: NodeOps, declared: Sequence[inspect.Parameter]) -> list[Term | None]:
    node = relay.node
    if declared[0].kind is inspect.Parameter.VAR_POSITIONAL:
        return [None if x is None else relay.term(node[i]) for i, x in enumerate(node.inputs)]
    if any(each is not None for each in node.inputs[len(declared) :]):
        raise Error(f"takes the inputs ({', '.join(each.name for each in declared)}), got more")
    values = [node[i] if p.default is p.empty else node.optional(i) for i, p in enumerate(declared)]
    return [None if value is None else relay.term(value) for value in values]


def _attributes(
    node: Node, declared: dict[str, inspect.Parameter], is_open: bool
) -> dict[str, Any]:
    if node.signature.schema is not None:  # which the node has been checked by
        return {name: value for name in declared if (value := node.attribute(name)) is not None}
    given = {name: value for name, value in node.attributes.items() if not name.startswith("_")}
    if not is_open and (unknown := given.keys() - declared.keys()):
        raise Error(f"the attribute '{min(unknown)}' is not supported")
    for name, parameter in declared.items():
        kind = parameter.annotation
        if name not in given and parameter.default is parameter.empty:
            raise Error(f"needs the attribute '{name}'")
        if name in given and kind in (int, float, str) and not isinstance(given[name], kind):
            raise Error(f"attribute '{name}' must be of type {kind.__name__}")
    return given


def on_terms(function: Callable[..., Any]) -> Converter:
    """The converter that calls the function with a node's inputs and attributes."""
    _, *parameters = inspect.signature(function).parameters.values()
    inputs = [each for each in parameters if each.kind < each.KEYWORD_ONLY]
    attributes = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)

    def convert(node: Node) -> Any:
        relay = NodeOps(node)
        found = function(relay, *_inputs(relay, inputs), **_attributes(node, attributes, is_open))
        if found is NotImplemented:
            return found
        results = found if isinstance(found, tuple | list) else [found]
        return [each.value if isinstance(each, Term) else each for each in results]

    return convert


def converts_terms(*op_types: str, domain: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        converts(*op_types, domain=domain)(on_terms(function))
        return function

    return register
