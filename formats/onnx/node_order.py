"""Questions about the nodes of a graph: what they read, their order, and which are unsupported."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto

from xrelay.dialects.errors import Error
from xrelay.formats.importing import MOST_EXPANDED_NODES, refuse_unknown_ops
from xrelay.formats.onnx.registry import CONVERTERS
from xrelay.formats.onnx.schemas import body_opsets, canonical_domain, find_signature

_GRAPH = AttributeProto.GRAPH

Functions = Mapping[tuple[str, str, str], FunctionProto]
"""A model's own functions by domain, name and overload."""


def function_key(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(entry.domain): entry.version for entry in imports}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute[:] if each.type == _GRAPH]


def names_read(node: NodeProto) -> list[str]:
    """The node's inputs, and the outer values that its subgraphs capture."""
    names = [name for name in node.input[:] if name]
    for graph in subgraphs(node):
        names += captures(graph)
    return names


def captures(graph: GraphProto) -> list[str]:
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own.update(each.values.name for each in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in names_read(node)]
    read += [output.name for output in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def in_order(nodes: Sequence[NodeProto], defined: Container[str]) -> list[NodeProto]:
    """The nodes with each after those that it reads from."""
    producers = {
        name: i for i, node in enumerate(nodes) for name in node.output if name not in defined
    }
    sources = {
        index: [producers[name] for name in names_read(node) if name in producers]
        for index, node in enumerate(nodes)
    }
    try:
        return [nodes[index] for index in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        name = node_name(nodes[error.args[1][0]])
        raise Error(f"the graph has a cycle through node '{name}'") from None


def node_name(node: NodeProto) -> str:
    """A node without a name goes by its first output."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def check_expansion(graph: GraphProto, functions: Functions) -> None:
    """A few functions that call each other can describe more nodes than any machine holds."""
    if not functions:
        return
    bodies = {key: list(map(function_key, all_nodes(each.node))) for key, each in functions.items()}
    sizes: dict[tuple[str, str, str], int] = {}
    try:
        for key in TopologicalSorter(bodies).static_order():
            sizes[key] = 1 + sum(sizes[callee] for callee in bodies.get(key, ()))
    except CycleError as error:
        raise Error(f"the function '{error.args[1][0][1]}' calls itself") from None
    total = sum(sizes.get(function_key(node), 0) for node in all_nodes(graph.node))
    if total > MOST_EXPANDED_NODES:
        raise Error(f"the model's functions expand to more than {MOST_EXPANDED_NODES} nodes")


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def check_supported(graph: GraphProto, opsets: Mapping[str, int], functions: Functions) -> None:
    """Raise one error that counts every op that cannot be read."""
    missing: list[tuple[str, str]] = []
    pending, seen = [(graph.node, opsets)], set()
    while pending:
        nodes, opsets = pending.pop()
        for node in nodes:
            pending += [(each.node, opsets) for each in subgraphs(node)]
            domain, op_type = canonical_domain(node.domain), node.op_type
            if functions and (key := function_key(node)) in functions:
                if key not in seen:
                    seen.add(key)
                    function = functions[key]
                    pending.append((function.node, {**opsets, **opsets_of(function.opset_import)}))
            elif (domain, op_type) not in CONVERTERS and not body_opsets(
                find_signature(domain, op_type, opsets.get(domain, 0)).schema
            ):
                missing.append((f"{domain}.{op_type}" if domain else op_type, node_name(node)))
    refuse_unknown_ops(missing)
