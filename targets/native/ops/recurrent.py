"""Recurrent layers. The input's product is taken for all time steps at once."""

from collections.abc import Callable, Sequence

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ops.recurrent import Gru, Lstm, Recurrent, ReverseSequence, Rnn
from xrelay.targets.native.kernels.products.recurrence import Round, recur
from xrelay.targets.native.llvm import vector_math
from xrelay.targets.native.llvm.values import Value
from xrelay.targets.native.nodes import Buffer
from xrelay.targets.native.ops.elementwise import along
from xrelay.targets.native.ops.indexing import pick
from xrelay.targets.native.ops.matmul import product
from xrelay.targets.native.plan import Plan
from xrelay.targets.native.registry import lowers
from xrelay.targets.native.tensors import Assignment, Tensor, apply

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": lambda x: x.at_least(0),
    "tanh": vector_math.tanh,
    "sigmoid": vector_math.sigmoid,
    "affine": lambda x, alpha, beta: x * alpha + beta,
    "leakyrelu": lambda x, alpha: (x < 0).select(x * alpha, x),
    "thresholdedrelu": lambda x, alpha: (x > alpha).select(x, 0),
    "scaledtanh": lambda x, alpha, beta: vector_math.tanh(x * beta) * alpha,
    "hardsigmoid": lambda x, alpha, beta: (x * alpha + beta).at_least(0).at_most(1),
    "elu": lambda x, alpha: (x < 0).select(vector_math.expm1(x) * alpha, x),
    "softsign": lambda x: x / (abs(x) + 1),
    "softplus": lambda x: x.at_least(0) + vector_math.log1p(vector_math.exp(-abs(x))),
}


def _is_outside(length: Value, steps: Value) -> Value:
    return (length < 0) | (length > steps)


def _checked_lengths(plan: Plan, lengths: Tensor, steps: Dim) -> Tensor:
    lengths = plan.settled(lengths).cast("int64")
    wrong = apply(_is_outside, lengths, steps, dtype="bool")
    plan.require_none(wrong, "each sequence length must be between 0 and {1}")
    return lengths


def _mirrored(step: Value, length: Value, steps: Value) -> Value:
    return (step < length).select(length.at_most(steps) - 1 - step, step)


@lowers(ReverseSequence)
def _reverse_sequence(plan: Plan, op: TensorOp, data: Tensor, lengths: Tensor) -> Tensor:
    spec, data = op.spec_as(ReverseSequence), plan.stored(data)
    axis = spec.seq_axis % data.rank
    steps = data.shape[axis]
    lengths = along(_checked_lengths(plan, lengths, steps), spec.batch_axis, data)
    sources = apply(_mirrored, Tensor.coordinate(data.shape, axis), lengths, steps)
    strides = replace_dims(data.strides, axis, 0)
    return pick(data, data.shape, strides, [sources * data.strides[axis]])


class _Layer:
    """The tensors of a layer, each as [time, direction, batch, unit].

    All hidden states are kept, between the initial ones of the two directions. So the state before
    a time step is only another view of the same memory.
    """

    def __init__(self, plan: Plan, spec: Recurrent, *operands: Tensor) -> None:
        data, weight, recurrence, bias, lengths, initial = operands
        self.plan, self.spec, self.dtype = plan, spec, data.dtype
        (steps, batch, inputs), hidden, sides = data.shape, recurrence.shape[2], spec.directions
        self.shape, self.steps = (steps, sides, batch, hidden), steps
        self.weights = plan.reshape(recurrence, (sides, spec.gates, hidden, hidden))

        self.lengths = None
        if (known := lengths.array) is None or any(each != steps for each in known.tolist()):
            self.lengths = _checked_lengths(plan, lengths, steps)

        biases = plan.reshape(bias, (sides, 2, spec.gates, hidden))
        self.biases = self.by_gate(biases.slice(1, 1, 1).reshape((sides, spec.gates, hidden)))
        matrix = plan.reshape(weight, (sides * spec.gates * hidden, inputs)).swapped()
        sums = product(plan, plan.reshape(data, (steps * batch, inputs)), matrix, ())
        offsets = plan.reshape(biases.slice(1, 0, 1), sums.shape[1:])
        sums = plan.copy(sums + offsets.broadcast(sums.shape))
        sums = sums.reshape((steps, batch, sides, spec.gates, hidden)).transpose((3, 0, 2, 1, 4))
        self.inputs = [sums.slice(0, gate, 1).reshape(self.shape) for gate in range(spec.gates)]

        self._history = plan.allocate((steps + 2, sides, batch, hidden), self.dtype, (0, 2, 1, 3))
        plan.assign(Assignment.of(self._state(initial), self._states(0, steps + 1, 1)))
        self.before, self.after = self._states(0, 2, steps), self._states(1, 1, steps)

    def _states(self, forward: Dim, backward: Dim, count: Dim) -> Tensor:
        """So many hidden states from the history, where each direction has its own start."""
        first = backward if self.spec.direction == "reverse" else forward
        view = self._history.slice(0, first, count)
        apart = (backward - forward) * self._history.strides[0]
        return view.remap(view.shape, lambda at, s: (at, replace_dims(s, 1, s[1] + apart)))

    def _state(self, state: Tensor) -> Tensor:
        return state.resized(self.shape[1:]).insert_axes(0, (1,))

    def by_gate(self, vectors: Tensor) -> list[Tensor]:
        """From [direction, gate, unit]."""
        spread, count = vectors.insert_axes(0, (1,)), dims.evaluate(vectors.shape[1], {})
        return [spread.slice(2, gate, 1).broadcast(self.shape) for gate in range(count)]

    def carried(self, initial: Tensor | None = None) -> Tensor:
        """Memory that each time step overwrites."""
        room = self.plan.allocate(self.shape[1:], self.dtype)
        if initial is not None:
            self.plan.assign(Assignment.of(initial.resized(room.shape), room))
        return room.insert_axes(0, (self.steps,))

    def products(self, count: int) -> list[Tensor]:
        row = self.shape[3:]
        rows = (Tensor.dense(Buffer(self.dtype, row[0]), row) for _ in range(count))
        return [each.broadcast(self.shape) for each in rows]

    def totals(self, products: Sequence[Tensor]) -> list[Tensor]:
        return [x + h + b for x, h, b in zip(self.inputs, products, self.biases)]

    def activate(self, index: int, x: Tensor, clips: bool = True) -> Tensor:
        if clips and (clip := self.spec.clip) is not None:
            x = apply(Value.at_most, apply(Value.at_least, x, -clip), clip)
        first, *second = (
            apply(_ACTIVATIONS[own[index][0]], x, parameters=tuple(own[index][1]))
            for own in self.spec.named_activations()
        )
        if not second or second[0] == first:
            return first
        return Tensor.coordinate(self.shape, 1).cast("bool").select(second[0], first)

    def while_running(self, new: Tensor, old: Tensor) -> Tensor:
        if self.lengths is None:
            return new
        time, lengths = Tensor.coordinate(self.shape, 0), along(self.lengths, 2, new)
        return apply(Value.__lt__, time, lengths, dtype="bool").select(new, old)

    def advance(self, hidden: Tensor) -> Assignment:
        return Assignment.of(self.while_running(hidden, self.before), self.after)

    def results(self, *others: Tensor) -> list[Tensor]:
        """All hidden states, the last ones, and the last of the `others`."""
        zeros = Tensor.full(self.shape, 0, self.dtype)
        lasts = [self._states(self.steps, 1, 1), *(each.slice(0, 0, 1) for each in others)]
        empty = Tensor.full(lasts[0].shape, 0, self.dtype)
        if self.lengths is not None:
            has_begun = along(self.lengths, 2, empty).cast("bool")
            lasts = [has_begun.select(each, empty) for each in lasts]
        elif self.steps == 0:
            lasts = [empty] * len(lasts)
        every = self.while_running(self.after, zeros)
        return [every, *(each.reshape(self.shape[1:]) for each in lasts)]


def _complement(x: Value) -> Value:
    return 1 - x


def _rnn(layer: _Layer) -> tuple[list[Round], list[Tensor]]:
    sums = layer.products(1)
    write = layer.advance(layer.activate(0, layer.totals(sums)[0]))
    return [Round(layer.before, layer.weights, sums, [write])], []


def _gru(layer: _Layer) -> tuple[list[Round], list[Tensor]]:
    assert isinstance(layer.spec, Gru)
    sums, before, weights = layer.products(3), layer.before, layer.weights
    update, reset = (layer.activate(0, each) for each in layer.totals(sums)[:2])
    recalled = sums[2] + layer.biases[2]

    def mixed(update: Tensor, recalled: Tensor) -> Assignment:
        candidate = layer.activate(1, layer.inputs[2] + recalled)
        return layer.advance(apply(_complement, update) * candidate + update * before)

    if layer.spec.linear_before_reset:
        return [Round(before, weights, sums, [mixed(update, reset * recalled)])], []
    kept, source = layer.carried(), layer.carried()
    writes = Assignment.of(update, kept), Assignment.of(reset * before, source)
    first = Round(before, weights.slice(1, 0, 2), sums[:2], writes)
    return [first, Round(source, weights.slice(1, 2, 1), sums[2:], [mixed(kept, recalled)])], []


def _lstm(
    layer: _Layer, initial: Tensor, peepholes: Tensor | None = None
) -> tuple[list[Round], list[Tensor]]:
    assert isinstance(layer.spec, Lstm)
    sums, cell, (_, sides, _, hidden) = layer.products(4), layer.carried(initial), layer.shape
    totals = layer.totals(sums)
    peeps = layer.by_gate(layer.plan.reshape(peepholes, (sides, 3, hidden))) if peepholes else []

    def opened(gate: int, seen: Tensor) -> Tensor:
        return layer.activate(0, totals[gate] + peeps[gate] * seen if peeps else totals[gate])

    admit = opened(0, cell)
    keep = apply(_complement, admit) if layer.spec.input_forget else opened(2, cell)
    new = keep * cell + admit * layer.activate(1, totals[3])
    writes = (
        layer.advance(opened(1, new) * layer.activate(2, new, clips=False)),
        Assignment.of(layer.while_running(new, cell), cell),
    )
    return [Round(layer.before, layer.weights, sums, writes)], [cell]


_CELLS: dict[type, Callable[..., tuple[list[Round], list[Tensor]]]] = {
    Rnn: _rnn,
    Gru: _gru,
    Lstm: _lstm,
}
"""Each gives the rounds of a time step, and the states besides the hidden one."""


@lowers(Rnn, Gru, Lstm)
def _recurrent(plan: Plan, op: TensorOp, *operands: Tensor) -> list[Tensor]:
    spec = op.spec_as(Recurrent)
    layer = _Layer(plan, spec, *operands[:6])
    rounds, states = _CELLS[op.definition](layer, *operands[6:])
    recur(plan, rounds, spec.direction == "reverse")
    return layer.results(*states)
