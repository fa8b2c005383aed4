"""What a picture shows of a module: nodes, the edges into them, and the boxes that they lie in."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xrelay.analysis.outlined import composite_of, region_target, tensor_ops
from xrelay.analysis.quantized import DEQUANTIZE, QUANTIZE
from xrelay.dialects import dims, functions
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp, IfOp
from xrelay.dialects.ir.types import TensorType, describe_type
from xrelay.dialects.locations import node_name, result_name

LINE_WIDTH = 56


@dataclass(frozen=True, eq=False)
class Box:
    """A function, a nested body, or with a `target` a region."""

    title: str
    outer: "Box | None"
    target: str | None = None


@dataclass(eq=False)
class Node:
    lines: list[str]
    box: Box | None
    kind: Literal["op", "pair", "port", "folded", "focus", "hidden"] = "op"
    """A `pair` is a quantise or a dequantise. `hidden` stands for what a zoom leaves out."""
    ops: list[str] = field(default_factory=list)
    """What it counts as in a folded node."""
    names: list[str] = field(default_factory=list)
    """What the user's source calls it."""
    target: str | None = None
    inputs: list[tuple["Node", str]] = field(default_factory=list)
    """Where each edge comes from, and its label."""


Producers = dict[SSAValue, Node | None]


def nodes_of(module: ModuleOp) -> list[Node]:
    """In the order of the program."""
    nodes: list[Node] = []
    for function in functions.open_functions(module):
        name = function.sym_name.data
        _add_function(nodes, function, None if name == "main" else Box(f"@{name}", None))
    return nodes


def _add_function(nodes: list[Node], function: FuncOp, box: Box | None) -> None:
    block, names = function.body.block, functions.input_names(function)
    producers: Producers = {x: _add_port(nodes, name, box) for x, name in zip(block.args, names)}
    _add_block(nodes, block, producers, box)
    for value, name in zip(functions.returned(block), functions.output_names(function)):
        _add_port(nodes, name, box).inputs = _edges([value], producers)


def _add_port(nodes: list[Node], name: str, box: Box | None) -> Node:
    nodes.append(Node([name], box, "port", names=[name]))
    return nodes[-1]


def _add_block(nodes: list[Node], block: Block, producers: Producers, box: Box | None) -> None:
    for op in block.ops:
        if op.next_op is None or isinstance(op, ConstantOp | GuardOp):
            continue
        if isinstance(op, CallOp) and (target := region_target(op)):
            body = op.callee.body.block
            inner: Producers = {arg: producers.get(v) for arg, v in zip(body.args, op.args)}
            _add_block(nodes, body, inner, Box(op.callee_name, box, target))
            producers.update(zip(op.results, map(inner.get, functions.returned(body))))
            continue
        nodes.append(node := _node_of(op, box))
        node.inputs = _edges(op.operands, producers)
        for index, region in enumerate(op.regions):
            title = short_name(op) + (f" {index}" if len(op.regions) > 1 else "")
            nested = Box(("then", "else")[index] if isinstance(op, IfOp) else title, box)
            for arg in region.block.args:
                producers[arg] = _add_port(nodes, arg.name_hint or f"arg{arg.index}", nested)
            _add_block(nodes, region.block, producers, nested)
            node.inputs += _edges(functions.returned(region.block), producers)
        producers.update(dict.fromkeys(op.results, node))


def _edges(values: Sequence[SSAValue], producers: Producers) -> list[tuple[Node, str]]:
    """A constant has no node, and so no edge."""
    return [(node, _type_text(x.type)) for x in dict.fromkeys(values) if (node := producers.get(x))]


def _node_of(op: Operation, box: Box | None) -> Node:
    """It shows the op's name, what an outlined function holds, and the shapes of its weights."""
    title, inner = short_name(op), [op]
    if isinstance(op, CallOp):
        title = composite_of(op) or f"@{op.callee_name}"
        inner += tensor_ops(op)
    lines = [title, *textwrap.wrap(", ".join(map(short_name, inner[1:])), LINE_WIDTH, max_lines=3)]
    is_pair = op.name in (QUANTIZE, DEQUANTIZE)
    weights = [] if is_pair else [w for each in inner for x in each.operands if (w := _weight(x))]
    lines += [f"weight {_type_text(each)}" for each in dict.fromkeys(weights)][:2]
    found = [*map(node_name, inner), *(result_name(x) for each in inner for x in each.results)]
    names = [name for name in (*found, *(x.name_hint for x in op.results)) if name]
    kind = "pair" if is_pair else "op"
    return Node(lines, box, kind, [title], names, box.target if box else None)


def _weight(value: SSAValue) -> TensorType | None:
    """The constant behind the value. Biases and scalars would only crowd the picture."""
    if isinstance(value.owner, Operation) and value.owner.name == DEQUANTIZE:
        value = value.owner.operands[0]
    if not isinstance(value.owner, ConstantOp) or not isinstance(value.type, TensorType):
        return None
    return value.type if sum(dim != 1 for dim in value.type.shape) > 1 else None


def _type_text(target: Attribute) -> str:
    """The usual dtype goes without saying."""
    if isinstance(target, TensorType) and target.dtype == "float32":
        return dims.format_shape(target.shape)
    return describe_type(target)
