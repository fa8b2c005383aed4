"""The locations that tie an op to the user's source.

That of a model's node holds the names of its tensors too: `loc("node"("first"("second")))`.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, NameLoc, NoneAttr
from xdsl.ir import Attribute, Operation, OpResult

from xrelay.dialects.errors import describe_location
from xrelay.dialects.ir.xdsl_internals import new_attribute, new_string

_NO_CHILD = NoneAttr()
_MOST_NAMED = 32
"""So many results of a node get a name, since each nests a level deeper in its location."""


def line_location(file: str, line: int, column: int) -> FileLineColLoc:
    return new_attribute(
        FileLineColLoc,
        filename=new_string(file),
        line=new_attribute(IntAttr, data=line),
        column=new_attribute(IntAttr, data=column),
    )


def node_location(name: str, child: Attribute = _NO_CHILD) -> NameLoc:
    """The location of a named node of the source model."""
    return new_attribute(NameLoc, desc=new_string(name), location=child)


def name_results(node: NameLoc, values: Sequence[object], names: Sequence[str]) -> None:
    """Record the names of a node's results, on the ops that were made at its location."""
    for value, name in zip(values, names[:_MOST_NAMED]):
        if not isinstance(value, OpResult) or type(place := value.op.location) is not NameLoc:
            continue
        if place.desc is node.desc and name != node.desc.data:
            before = _names(place)[1:] + [""] * value.index if value.index else ()
            child = node_location(name)
            for earlier in reversed(before[: value.index]):
                child = node_location(earlier, child)
            value.op.location = new_attribute(NameLoc, desc=node.desc, location=child)


def node_name(op: Operation) -> str | None:
    """The name of the op's node, or else its place in the source's text."""
    location = op.location
    return location.desc.data if isinstance(location, NameLoc) else describe_location(location)


def result_name(value: OpResult) -> str | None:
    """The name of the tensor, or else that of its node."""
    node, *results = _names(value.op.location) or [None]
    return (results[value.index] if value.index < len(results) else None) or node


def _names(location: Attribute) -> list[str]:
    names = []
    while isinstance(location, NameLoc):
        names.append(location.desc.data)
        location = location.location
    return names
