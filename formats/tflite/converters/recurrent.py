"""Recurrent layers. Their states are variable tensors, which outlive the call.

A layer is one product of all its inputs, then a loop over the steps. A quantised layer stores each
value in between as LiteRT's integer kernels do.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder import loops
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.arrangement import Reverse
from xrelay.dialects.ops.elementwise import Add, Clip, Multiply
from xrelay.dialects.ops.lstm_cell import LstmCell
from xrelay.dialects.ops.matmul import Dense
from xrelay.dialects.ops.movement import Concatenate, StridedSlice, Take, Tile, Transpose
from xrelay.dialects.ops.reduce import Sum
from xrelay.formats.tflite.converters.elementwise import activate, fused_activation
from xrelay.formats.tflite.model_file import Scales, Tensor
from xrelay.formats.tflite.node import Node, is_quantized, scales_of
from xrelay.formats.tflite.registry import converts

Cell = Callable[[SSAValue, list[SSAValue]], list[SSAValue]]
"""From a step's product of the inputs, and the states, to the next ones. The first is output."""
Sources = Sequence[tuple[int, int]]
"""The position of each input sequence, with that of its first weight."""

_GATE_STEP = 2.0**-12
"""That of an int16 gate which is not normalised."""


def _joined(node: Node, indices: Iterable[int]) -> SSAValue:
    """Those of the inputs that are given, one after another, as real numbers."""
    parts = [
        node.dequantize(node.raw(i), node.tensor(i)) if scales_of(node.tensor(i)) else node[i]
        for i in filter(node.has, indices)
    ]
    return parts[0] if len(parts) == 1 else node.emit(Concatenate, *parts)


def _rounded(node: Node, value: SSAValue, tensor: Tensor | None) -> SSAValue:
    """The nearest numbers that the tensor can store, if there is a tensor."""
    return node.real(node.stored(value, tensor), tensor) if tensor else value


def _products(node: Node, sources: Sources, gates: int, bias: SSAValue | None) -> SSAValue:
    """On flattened steps, since onnxruntime fails to load an export of rank 3 with int8 data."""

    def rows(index: int) -> SSAValue:
        *outer, depth = node.shape(index)
        flat = node.reshape(node.raw(index), (dims.product(outer), depth))
        return node.real(flat, node.tensor(index))

    terms = [node.emit(Dense, rows(i), _joined(node, range(w, w + gates))) for i, w in sources]
    total, *rest = terms if bias is None else (*terms, bias)
    for term in rest:
        total = node.emit(Add, total, term)
    return node.reshape(total, (*node.shape()[:-1], tensor_type(total).shape[-1]))


def _scan(node: Node, cell: Cell, steps: SSAValue, states: Sequence[int], back: bool) -> SSAValue:
    """Run the cell over each step, or over a matrix that is one, and leave the last states."""
    tensors, shape = [node.tensor(index) for index in states], tensor_type(steps).shape

    def step(inputs: SSAValue, stored: Sequence[SSAValue]) -> list[SSAValue]:
        return list(map(node.stored, cell(inputs, list(map(node.real, stored, tensors))), tensors))

    def iteration(index: SSAValue, stored: list[SSAValue]) -> loops.Step:
        new = step(node.emit(Take, steps, index, axis=time), stored)
        return loops.Step(new, new[:1])

    time = 0 if node.option("TimeMajor") else 1
    batch = shape[1 - time] if len(shape) == 3 else shape[0]
    initial = [node.reshape(node.raw(i), (batch, node.shape(i)[-1])) for i in states]
    if len(shape) == 2:
        output = (last := step(steps, initial))[0]
    else:
        steps = node.emit(Reverse, steps, axis=time) if back else steps
        last, (output,) = loops.loop(node.builder, iteration, initial, shape[time])
        output = node.emit(Reverse, output, axis=0) if back else output
        output = node.emit(Transpose, output, axes=(1, 0, 2)) if time else output
    for index, value in zip(states, last):
        node.assign(index, value)
    is_ready = tensors[0].dtype == node.outputs[0].dtype and not node.option("MergeOutputs")
    return output if is_ready else node.real(output, tensors[0])


def _lstm(node: Node, sources: Sources, first: int, state: int, back: bool = False) -> SSAValue:
    """From `first` on, the inputs are 4 weights, 4 recurrent ones, 3 peepholes, 4 biases and the
    projection's weight and bias."""
    bias, recurrence = (_joined(node, range(first + at, first + at + 4)) for at in (11, 4))
    normalized = node.operator.kind != "BIDIRECTIONAL_SEQUENCE_LSTM" and node.has(21)
    peepholes = node.has(first + 9)
    extras = [_joined(node, range(first + 8, first + 11))] if peepholes else []
    extras += [_joined(node, range(20, 24)), bias] if normalized else []
    projection = [_joined(node, [i]) for i in (first + 15, first + 16) if node.has(i)]
    gates, hidden = _stored_in_between(node, state, normalized)
    attributes = {
        "activation": fused_activation(node).lower(),
        "cell_clip": node.option("CellClip") or None,
        "coupled": not node.has(first),
        "peepholes": peepholes,
        "normalized": normalized,
    }

    def cell(inputs: SSAValue, states: list[SSAValue]) -> list[SSAValue]:
        is_diagonal = tensor_type(recurrence).rank == 1
        h = node.emit(Tile, states[0], reps=(1, 3 + node.has(first))) if is_diagonal else states[0]
        sums = node.emit(Add, inputs, node.emit(Multiply if is_diagonal else Dense, h, recurrence))
        h, c = node.emit_all(
            LstmCell, _rounded(node, sums, gates), states[1], *extras, **attributes
        )
        if projection:
            h = node.emit(Dense, _rounded(node, h, hidden), projection[0])
            h = node.emit(Add, h, projection[1]) if projection[1:] else h
            if (limit := node.option("ProjClip")) > 0:
                h = node.emit(Clip, h, a_min=-limit, a_max=limit)
        return [h, c]

    steps = _rounded(node, _products(node, sources, 4, None if normalized else bias), gates)
    return _scan(node, cell, steps, (state, state + 1), back)


def _stored_in_between(node: Node, state: int, normalized: bool) -> Sequence[Tensor | None]:
    """How an integer LSTM stores its gates, and its hidden state before the projection."""
    if not is_quantized(cell := node.tensor(state + 1)):
        return None, None
    listed = [node.scope.subgraph.tensors[each] for each in node.operator.intermediates]
    if len(listed) != 5:
        return None, None
    scale = np.array([_GATE_STEP], np.float32)
    if normalized:
        each = [
            found.scale[0] for gate in listed[not node.has(1) : 4] if (found := scales_of(gate))
        ]
        scale = np.repeat(each, cell.shape[-1])
    return cell._replace(quantization=Scales(scale, np.zeros(1, np.int64), -1)), listed[4]


def _rnn(node: Node, sources: Sources, first: int, back: bool = False) -> SSAValue:
    """From `first` on, the inputs are the weight, the recurrent one, the bias and the state."""
    recurrence = node[first + 1]

    def cell(inputs: SSAValue, states: list[SSAValue]) -> list[SSAValue]:
        return [activate(node, node.emit(Add, inputs, node.emit(Dense, states[0], recurrence)))]

    return _scan(node, cell, _products(node, sources, 1, node[first + 2]), [first + 3], back)


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", activates=True)
def lstm(node: Node) -> SSAValue:
    if node.option("KernelType"):
        raise Error("the basic kernel is not supported")
    return _lstm(node, [(0, 1)], 1, 18)


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", activates=True)
def rnn(node: Node) -> SSAValue:
    return _rnn(node, [(0, 1)], 1)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", activates=True)
def bidirectional_lstm(node: Node) -> list[SSAValue]:
    forward, backward = _both_sources(node, (1, 18), 39, (40, 44))
    return _merged(node, _lstm(node, forward, 1, 35), _lstm(node, backward, 18, 37, back=True))


@converts("BIDIRECTIONAL_SEQUENCE_RNN", activates=True)
def bidirectional_rnn(node: Node) -> list[SSAValue]:
    forward, backward = _both_sources(node, (1, 5), 9, (10, 11))
    return _merged(node, _rnn(node, forward, 1), _rnn(node, backward, 5, back=True))


def _both_sources(
    node: Node, weights: Sequence[int], second: int, its_weights: Sequence[int]
) -> list[Sources]:
    """A `second` sequence goes both ways if it has weights, and else only backward."""
    if node.has(second) and node.has(its_weights[0] + 1):
        return [[(0, own), (second, other)] for own, other in zip(weights, its_weights)]
    return [[(0, weights[0])], [(second if node.has(second) else 0, weights[1])]]


def _merged(node: Node, *outputs: SSAValue) -> list[SSAValue]:
    merges = node.option("MergeOutputs")
    return [node.emit(Concatenate, *outputs, axis=-1)] if merges else list(outputs)


@converts("SVDF", activates=True)
def svdf(node: Node) -> SSAValue:
    """Each filter remembers its last few features, and `Rank` filters add up to a unit."""
    batch, (filters, memory), rank = node.shape()[0], node.shape(2), node.option("Rank")
    newest = node.stored(node.emit(Dense, node[0], node[1]), node.tensor(4))
    old = node.reshape(node.raw(4), (batch, filters, memory))
    kept = node.emit(StridedSlice, old, begin=[1], end=[memory], axes=[2])
    state = node.emit(Concatenate, kept, node.reshape(newest, (batch, filters, 1)), axis=2)
    node.assign(4, state)
    terms = node.emit(Multiply, node.real(state, node.tensor(4)), node[2])
    total = node.emit(Sum, node.reshape(terms, (batch, filters // rank, rank * memory)), axis=2)
    total = node.emit(Add, total, node.bias(3, 4, 2)) if node.has(3) else total
    # The integer kernel leaves the activation to the range of its result.
    return total if is_quantized(node.outputs[0]) else activate(node, total)
