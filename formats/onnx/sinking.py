"""An `If` whose branches differ in rank takes in the nodes after it, until the ranks agree.

PyTorch exports `x.squeeze(axis)` on a dynamic dim as such an `If`.
"""

from collections.abc import Collection, Sequence

from onnx import NodeProto, ValueInfoProto, helper

from xrelay.formats.onnx.structure import names_read, node_name, subgraphs


def with_first_reader(
    branch: NodeProto, later: Sequence[NodeProto], outputs: Collection[str]
) -> list[NodeProto] | None:
    """The later nodes, with the first that reads `branch` replaced by an `If` that does both.

    `outputs` are the names that are read after the last node. None if no node reads `branch`.
    """
    given, reads = set(branch.output), [names_read(node) for node in later]
    index = next((i for i, names in enumerate(reads) if not given.isdisjoint(names)), None)
    if index is None:
        return None
    reader, needed = later[index], set(outputs).union(*reads[index + 1 :])
    results = [name for name in (*branch.output, *reader.output) if name and name in needed]
    larger = helper.make_node("If", branch.input, results, node_name(branch))
    larger.attribute.extend(branch.attribute)
    for graph in subgraphs(larger):
        for inner, outer in zip(graph.output, branch.output):
            if outer and inner.name != outer:
                graph.node.append(helper.make_node("Identity", [inner.name], [outer]))
        graph.node.append(reader)
        del graph.output[:]
        graph.output.extend(ValueInfoProto(name=name) for name in results)
    return [*later[:index], larger, *later[index + 1 :]]
