"""Sequences and optionals. `containers` says how they are held."""

from collections.abc import Callable
from typing import Any

from xdsl.ir import Attribute, SSAValue

from xrelay.dialects import functions
from xrelay.dialects.builder import programs
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.builder.prelude import INT, A, Shorthand, list_of
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ops import elementwise
from xrelay.dialects.ops.movement import Concatenate, Split, StridedSlice
from xrelay.dialects.ops.reshape import ExpandDims, Squeeze
from xrelay.formats.onnx.containers import (
    Form,
    Items,
    Maybe,
    Value,
    common_form,
    declared_form,
    flipped,
    form_of,
    materialize,
)
from xrelay.formats.onnx.converters.loops import place_stack
from xrelay.formats.onnx.loops import ContainerStep, emit_loop
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts

LONGEST_STATIC = 1024
"""A tensor that splits into more parts is split by a loop."""


def _sequence(node: Node) -> SSAValue | Items:
    value = node.inputs[0]
    if not isinstance(value, Items):
        form = value and form_of(value)
        if not form or not form.sequence or form.optional:
            raise Error("input 0 must be a sequence")
    return value


def _static_position(node: Node, index: int, last: int) -> int | None:
    """The position in a known sequence, from the front. It may be `last` past the last item."""
    sequence, given = _sequence(node), node.optional(index)
    known = None if given is None else node.known(given)
    position = -1 if given is None else None if known is None else known.item()
    if not isinstance(sequence, Items) or not isinstance(position, int):
        return None
    length = len(sequence.tensors)
    if not -length <= position < length + last:
        raise Error(f"position {position} is out of range for a sequence of {length} tensors")
    return position + length * (position < 0)


def _distance(node: Node, items: SSAValue, index: int, last: int) -> SSAValue:
    """How far the position lies from the head of the list. One out of range fails in the walk."""
    code, given = Shorthand(node.builder), node.optional(index)
    if given is None:
        return code.number(0)
    bounded = node.emit(elementwise.Clip, node.as_scalar(given), a_min=-(2**30), a_max=2**30)
    position = node.cast(bounded, "int32")
    end = code.if_(
        code.op("less", position, 0), lambda: code.number(0), lambda: code.call("length", items)
    )
    return code.op("subtract", code.op("add", end, last - 1), position)


def _edit_list(
    node: Node, name: str, edit: Callable[..., SSAValue], items: SSAValue, *args: SSAValue
) -> SSAValue:
    """Call a function that walks `args[0]` cells down the list, and there applies `edit`."""
    module = programs.module_of(node.builder)
    if (function := functions.find_function(module, name)) is None:
        parameters: list[Attribute] = [list_of(A), INT, A][: 1 + len(args)]
        function = programs.declare_function(module, name, parameters, (list_of(A),))
        code = Shorthand(Builder(function.body.block))
        cells, distance, *rest = function.body.block.args

        def walk(head: SSAValue, tail: SSAValue) -> SSAValue:
            nearer = code.op("subtract", distance, 1)
            return code.cons(head, programs.call(code.builder, function, (tail, nearer, *rest))[0])

        result = code.if_(
            code.op("equal", distance, 0),
            lambda: edit(code, cells, *rest),
            lambda: code.match(cells, Cons=walk),
        )
        programs.finish_declared(code.builder, function, (result,))
    return programs.call(node.builder, function, (items, *args))[0]


@converts("SequenceEmpty")
def empty(node: Node) -> Items:
    return Items((), node.dtype_attribute("dtype", "float32"))


@converts("SequenceConstruct")
def construct(node: Node) -> Items:
    return Items(tuple(node.tensors), node.dtype())


@converts("SequenceLength")
def length(node: Node) -> SSAValue:
    if isinstance(sequence := _sequence(node), Items):
        return node.constant(len(sequence.tensors), "int64")
    return node.cast(Shorthand(node.builder).call("length", sequence), "int64")


@converts("SequenceAt")
def at(node: Node) -> SSAValue:
    if (position := _static_position(node, 1, 0)) is not None:
        return node.inputs[0].tensors[position]
    items = materialize(node.builder, node.inputs[0])
    item = Shorthand(node.builder).call("nth", items, _distance(node, items, 1, 0))
    return programs.open_dims(node.builder, item)


def _append(node: Node, sequence: SSAValue | Items, tensor: SSAValue) -> SSAValue | Items:
    if isinstance(sequence, Items):
        return Items((*sequence.tensors, tensor), sequence.dtype)
    return Shorthand(node.builder).cons(_as_item(node, tensor, sequence), sequence)


def _form_with(sequence: Value, tensor: SSAValue) -> Form:
    forms = form_of(sequence), form_of(tensor)._replace(sequence=True)
    return common_form(forms, "the tensors of a sequence")


def _as_item(node: Node, tensor: SSAValue, sequence: Value) -> SSAValue:
    return programs.coerce(node.builder, tensor, _form_with(sequence, tensor).item_type)


@converts("SequenceInsert")
def insert(node: Node) -> SSAValue | Items:
    sequence, tensor = _sequence(node), node[1]
    if node.optional(2) is None:
        return _append(node, sequence, tensor)
    if (position := _static_position(node, 2, 1)) is not None and isinstance(sequence, Items):
        before, after = sequence.tensors[:position], sequence.tensors[position:]
        return Items((*before, tensor, *after), sequence.dtype)
    items = materialize(node.builder, sequence, _form_with(sequence, tensor))
    arguments = _distance(node, items, 2, 1), _as_item(node, tensor, items)
    return _edit_list(node, "sequence_insert", lambda c, xs, x: c.cons(x, xs), items, *arguments)


@converts("SequenceErase")
def erase(node: Node) -> SSAValue | Items:
    sequence = _sequence(node)
    if (position := _static_position(node, 1, 0)) is not None and isinstance(sequence, Items):
        before, after = sequence.tensors[:position], sequence.tensors[position + 1 :]
        return Items((*before, *after), sequence.dtype)
    items = materialize(node.builder, sequence)
    distance = _distance(node, items, 1, 0)
    return _edit_list(node, "sequence_erase", lambda c, xs: c.call("tl", xs), items, distance)


@converts("ConcatFromSequence")
def concatenate(node: Node) -> SSAValue:
    sequence, axis, builder = _sequence(node), node.attribute("axis"), node.builder

    if isinstance(sequence, Items):
        parts = sequence.tensors
        if node.attribute("new_axis"):
            parts = [node.emit(ExpandDims, each, axis=axis) for each in parts]
        return node.emit(Concatenate, *parts, axis=axis)
    code = Shorthand(builder)

    def first(items: SSAValue) -> SSAValue:
        return programs.open_dims(builder, code.call("hd", items))

    def stack(_: SSAValue, carried: list[Any]) -> ContainerStep:
        return ContainerStep([code.call("tl", *carried)], [first(*carried)])

    def prepend(_: SSAValue, carried: list[Any]) -> ContainerStep:
        rest, joined = carried
        return ContainerStep(
            [code.call("tl", rest), node.emit(Concatenate, first(rest), joined, axis=axis)]
        )

    if node.attribute("new_axis"):
        count = code.op("maximum", code.call("length", sequence), 1)  # an empty sequence fails
        return place_stack(node, emit_loop(builder, stack, [sequence], count)[1], axis, reverse=1)
    others = code.call("tl", sequence)
    return emit_loop(builder, prepend, [others, first(sequence)], code.call("length", others))[1]


@converts("SplitToSequence")
def split(node: Node) -> SSAValue | Items:
    axis, given = normalize_axis(node.attribute("axis"), node.rank()), node.optional(1)
    if given is not None and node.rank(1) > 0:
        return Items(tuple(node.emit_all(Split, node[0], sizes=given, axis=axis)), node.dtype())
    size = node.constant(1, "int64") if given is None else node.cast(given, "int64")
    dim, known = node.shape()[axis], node.known(size)
    step = None if known is None else known.item()
    if isinstance(step, int) and step < 1:
        raise Error(f"'split' must be positive, got {step}")

    def finish(part: SSAValue) -> SSAValue:
        keep = given is not None or node.attribute("keepdims")
        return part if keep else node.emit(Squeeze, part, axis=axis)

    if isinstance(dim, int) and isinstance(step, int) and dim <= step * LONGEST_STATIC:
        sizes = [min(step, dim - start) for start in range(0, dim, step)]
        parts = node.emit_all(Split, node[0], sizes=sizes, axis=axis) if sizes else ()
        return Items(tuple(map(finish, parts)), node.dtype())

    def iteration(index: SSAValue, carried: list[Any]) -> ContainerStep:
        begin = node.emit(elementwise.Multiply, index, size)
        end = node.emit(elementwise.Add, begin, size)
        part = node.emit(StridedSlice, data, begin=begin, end=end, axes=axis)
        return ContainerStep([_append(node, carried[0], finish(part))])

    data = node[0]
    rounded_up = node.emit(elementwise.Add, node.dim_value(dim - 1), size)
    count = node.emit(elementwise.FloorDivide, rounded_up, size)
    return emit_loop(node.builder, iteration, [Items((), node.dtype())], count)[0]


@converts("SequenceMap")
def map_(node: Node) -> list[SSAValue]:
    """The loop carries what is left of each sequence, as a look-up by position walks the list."""
    code, body, inputs = Shorthand(node.builder), node.attribute("body"), node.inputs
    count = length(node)
    walked = [index for index, value in enumerate(inputs) if form_of(value).sequence]
    lists = [flipped(node.builder, materialize(node.builder, inputs[index])) for index in walked]
    empties = [Items((), declared_form(each.type).dtype) for each in body.proto.output]

    def iteration(_: SSAValue, carried: list[Any]) -> ContainerStep:
        left, done, items = carried[: len(lists)], carried[len(lists) :], list(inputs)
        for index, rest in zip(walked, left):
            items[index] = programs.open_dims(node.builder, code.call("hd", rest))
        longer = [_append(node, *pair) for pair in zip(done, body.run(items))]
        return ContainerStep([*(code.call("tl", rest) for rest in left), *longer])

    return emit_loop(node.builder, iteration, [*lists, *empties], count)[len(lists) :]


# Optionals


def _is_dynamic_optional(value: Any) -> bool:
    return isinstance(value, SSAValue) and form_of(value).optional


@converts("Optional")
def optional(node: Node) -> Maybe:
    if node.inputs and node.inputs[0] is not None:
        return Maybe(node.inputs[0])
    if "type" not in node.attributes:
        raise Error("needs an input or the attribute 'type'")
    return Maybe(None, declared_form(node.attribute("type"))._replace(rank=None))


@converts("OptionalHasElement")
def has_element(node: Node) -> SSAValue:
    value = node.inputs[0] if node.inputs else None
    if value is not None and _is_dynamic_optional(value):
        arms = {"Some": lambda _: node.constant(True), "None": lambda: node.constant(False)}
        return Shorthand(node.builder).match(value, **arms)
    return node.constant((value.content if isinstance(value, Maybe) else value) is not None)


@converts("OptionalGetElement")
def get_element(node: Node) -> Value:
    value = node.inputs[0]
    if _is_dynamic_optional(value):
        return programs.open_dims(
            node.builder, Shorthand(node.builder).match(value, Some=lambda x: x)
        )
    if (content := value.content if isinstance(value, Maybe) else value) is None:
        raise Error("the optional is empty")
    return content
