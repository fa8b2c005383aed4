"""`Loop` and `Scan`."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Relation
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Subtract
from xrelay.dialects.ops.movement import StridedSlice, Take, Transpose
from xrelay.formats.onnx.containers import Value
from xrelay.formats.onnx.loops import ContainerStep, emit_loop
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts


def _run_body(node: Node, inputs: Sequence[Value], carried: int) -> ContainerStep:
    outputs = node.attribute("body").run(inputs)
    if len(outputs) < carried:
        raise Error(f"the body must give {carried} outputs or more, got {len(outputs)}")
    return ContainerStep(outputs[:carried], outputs[carried:])


@converts("Loop")
def loop(node: Node) -> Sequence[SSAValue]:
    count, condition = (x and node.as_scalar(x) for x in (node.optional(0), node.optional(1)))
    initial = node.inputs[2:]
    if None in initial:
        raise Error("a carried value is missing")
    # A body may declare its index and its condition as vectors of one element.
    declared = node.attribute("body").proto.input
    ranks = [min(len(each.type.tensor_type.shape.dim), 1) for each in declared] + [0, 0]

    def iteration(index: SSAValue, carried: list[Value]) -> ContainerStep:
        scalars = [node.reshape(x, (1,) * n) for x, n in zip((index, node.constant(True)), ranks)]
        (go_on, *following), rows, _ = _run_body(node, (*scalars, *carried), 1 + len(carried))
        if not isinstance(go_on, SSAValue):
            raise Error("the body's first output must be a tensor")
        return ContainerStep(following, rows, node.as_scalar(go_on))

    return emit_loop(node.builder, iteration, initial, count, condition or node.constant(True))


@converts("Scan")
def scan(node: Node) -> Sequence[SSAValue]:
    if node.opset >= 9:
        return _scan(node, node.tensors)
    if node.optional(0) is not None:
        raise Error("'sequence_lens' is not supported")
    batched = [node[index] for index in range(1, len(node.inputs))]

    def one_of_batch(index: SSAValue, _: list[Value]) -> ContainerStep:
        inputs = [node.emit(Take, each, index, axis=0, mode="raise") for each in batched]
        return ContainerStep((), _scan(node, inputs))

    batch = _common_length(node, batched, [0] * len(batched))
    return emit_loop(node.builder, one_of_batch, (), batch)


def _common_length(node: Node, tensors: Sequence[SSAValue], axes: Sequence[int]) -> Dim:
    shapes = [tensor_type(each).shape for each in tensors]
    lengths = [shape[normalize_axis(axis, len(shape))] for shape, axis in zip(shapes, axes)]
    for first, second in pairwise(lengths):
        node.builder.require(Relation(first, "==", second), "the scanned axes are equal", "Scan")
    return min(lengths, key=dims.size_of)


def _per_tensor(node: Node, name: str, count: int) -> Sequence[int]:
    values = node.attribute(name) or (0,) * count
    if len(values) != count:
        raise Error(f"'{name}' must have {count} entries")
    return values


def _scan(node: Node, inputs: Sequence[SSAValue]) -> list[SSAValue]:
    count = node.attribute("num_scan_inputs")
    if not 1 <= count <= len(inputs):
        raise Error(f"'num_scan_inputs' must be from 1 to {len(inputs)}")
    initial, scanned = inputs[:-count], inputs[-count:]
    axes = _per_tensor(node, "scan_input_axes", count)
    backward = _per_tensor(
        node, "scan_input_directions" if node.opset >= 9 else "directions", count
    )
    length = _common_length(node, scanned, axes)

    def iteration(index: SSAValue, carried: list[Value]) -> ContainerStep:
        from_end = node.emit(Subtract, node.scalar(-1, index), index) if any(backward) else index
        slices = [
            node.emit(Take, tensor, from_end if reverse else index, axis=axis, mode="raise")
            for tensor, axis, reverse in zip(scanned, axes, backward)
        ]
        return _run_body(node, (*carried, *slices), len(carried))

    results = emit_loop(node.builder, iteration, initial, length)
    last, stacks = results[: len(initial)], results[len(initial) :]
    placements = (
        _per_tensor(node, f"scan_output_{k}", len(stacks)) for k in ("axes", "directions")
    )
    return [*last, *map(partial(place_stack, node), stacks, *placements)]


def place_stack(node: Node, stack: SSAValue, axis: int, reverse: int) -> SSAValue:
    """A loop's stack with its rows along `axis`, and last to first if `reverse`."""
    if reverse:
        stack = node.emit(StridedSlice, stack, begin=-1, end=-(2**63), strides=-1)
    order = list(range(1, tensor_type(stack).rank))
    order.insert(normalize_axis(axis, len(order) + 1), 0)
    return node.emit(Transpose, stack, axes=order) if order[0] else stack
