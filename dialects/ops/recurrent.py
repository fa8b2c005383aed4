"""Recurrent layers over whole sequences, with ONNX's operands and order of gates."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, INTEGER, Array, widen
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ir.shape_rules import ShapeRules, normalize_axes
from xrelay.dialects.ir.types import TensorType

Activation = Callable[[Array], Array]

_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "leakyrelu": (lambda x, alpha: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1, 1)),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), (1,)),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
}
"""Each function with the defaults of its parameters."""


def _check_lengths(lengths: Array, steps: int) -> None:
    if lengths.size and not 0 <= lengths.min() <= lengths.max() <= steps:
        raise Error(f"each sequence length must be between 0 and {steps}")


class ReverseSequence(OpDef, name="reverse_sequence", fusion=Fusion.INJECTIVE):
    """Reverse the first `seq_lengths[i]` steps of each sequence `i`."""

    operands = (Operand("data", min_rank=2), Operand("seq_lengths", INTEGER, rank=1))
    examples = (
        Example("f32[n, 4, c]", "i64[n] in 0..4", result="f32[n, 4, c]"),
        Example("f32[2, 4]", "i64[3]", error="a length for each sequence"),
    )
    seq_axis: int = 1
    batch_axis: int = 0

    def infer(self, rules: ShapeRules, data: TensorType, lengths: TensorType) -> TensorType:
        _, batch = normalize_axes((self.seq_axis, self.batch_axis), data.rank)
        rules.equal(lengths.shape[0], data.shape[batch], "there is a length for each sequence")
        return data

    def compute(self, data: Array, lengths: Array) -> Array:
        axes = self.seq_axis, self.batch_axis
        sequences, ends = np.moveaxis(data, axes, (0, 1)), lengths.astype(np.intp)
        _check_lengths(ends, len(sequences))
        step = np.arange(len(sequences))[:, None]
        sources = np.where(step < ends, ends - 1 - step, step)
        return np.moveaxis(sequences[sources, np.arange(len(ends))], (0, 1), axes)


class Recurrent(OpDef, fusion=Fusion.OPAQUE):
    """Run over data of [steps, batch, inputs]. All weights and states lead with the direction.

    The results are every hidden state, as [steps, directions, batch, hidden], then the last states.
    The steps past a sequence's length give zeros, as do the states of an empty sequence.
    `activation_alpha` and `activation_beta` go in turn to the activations that take them.
    """

    operands = (
        Operand("data", FLOAT, rank=3),
        Operand("weight", like="data", rank=3),
        Operand("recurrence", like="data", rank=3),
        Operand("bias", like="data", rank=2),
        Operand("lengths", INTEGER, rank=1),
        Operand("initial_h", like="data", rank=3),
    )
    gates: ClassVar[int]
    usual_activations: ClassVar[tuple[str, ...]]
    state_count: ClassVar[int] = 1
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    clip: float | None = None

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def functions(self) -> list[list[Activation]]:
        """The activations of each direction."""
        return [
            [lambda x, f=_ACTIVATIONS[name][0], p=parameters: f(x, *p) for name, parameters in own]
            for own in self.named_activations()
        ]

    def named_activations(self) -> list[list[tuple[str, list[float]]]]:
        """The activations of each direction, as names in lower case with their parameters."""
        count = len(self.usual_activations)
        names = self.activations or self.usual_activations * self.directions
        if len(names) < count * self.directions:
            raise Error(f"needs {count} activations for each direction")
        supplies = iter(self.activation_alpha), iter(self.activation_beta)
        functions: list[tuple[str, list[float]]] = []
        for name in map(str.lower, names):
            if name not in _ACTIVATIONS:
                raise Error(f"unknown activation '{name}'{suggestion(name, _ACTIVATIONS)}")
            _, defaults = _ACTIVATIONS[name]
            parameters = [next(supply, default) for supply, default in zip(supplies, defaults)]
            functions.append((name, parameters))
        return [functions[d * count : (d + 1) * count] for d in range(self.directions)]

    def infer(self, rules: ShapeRules, data: TensorType, *others: TensorType) -> list[TensorType]:
        self.functions()
        (steps, batch, inputs), hidden = data.shape, others[1].shape[2]
        state, rows = (self.directions, batch, hidden), (self.directions, self.gates * hidden)
        shapes = [(*rows, inputs), (*rows, hidden), (self.directions, 2 * rows[1]), (batch,)]
        shapes += [state, state, (self.directions, 3 * hidden)]
        for operand, given, shape in zip(self.operands[1:], others, shapes):
            rules.equal_shapes(given.shape, shape, f"'{operand.name}' fits the layer")
        return [data.with_shape((steps, *state)), *[data.with_shape(state)] * self.state_count]

    def clipped(self, x: Array) -> Array:
        return x if self.clip is None else x.clip(-self.clip, self.clip)

    step: ClassVar[Callable[..., list[Array]]]
    """`step(self, activations, projected input, recurrence, its bias, *states)`: the new states."""

    def compute(self, *operands: Array) -> list[Array]:
        data, weight, recurrence, bias, lengths, *carried = map(widen, operands)
        _check_lengths(lengths, len(data))
        outputs = np.zeros((len(data), *carried[0].shape), data.dtype)
        finals = []
        for side, functions in enumerate(self.functions()):
            input_bias, hidden_bias = np.split(bias[side], 2)
            projected = np.tensordot(data, weight[side].T, 1) + input_bias
            states = [each[side] for each in carried]
            times = range(lengths.max(initial=0))
            for time in reversed(times) if side or self.direction == "reverse" else times:
                new = self.step(
                    functions, projected[time], recurrence[side].T, hidden_bias, *states
                )
                running = (time < lengths)[:, None]
                states[: len(new)] = [np.where(running, *pair) for pair in zip(new, states)]
                outputs[time, side] = np.where(running, new[0], 0)
            finals.append([np.where(lengths[:, None], s, 0) for s in states[: self.state_count]])
        return [outputs, *map(np.stack, zip(*finals))]

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        steps, batch, _ = operands[0].shape
        return 2 * steps * batch * (operands[1].size + operands[2].size)


class Rnn(Recurrent, name="nn.rnn"):
    """A plain recurrent layer."""

    gates, usual_activations = 1, ("Tanh",)
    examples = (
        Example("f32[4, n, k]", "f32[1, 2, k]", "f32[1, 2, 2]", "f32[1, 4]", "i32[n] in 0..4",
                "f32[1, n, 2]", result=("f32[4, 1, n, 2]", "f32[1, n, 2]")),
        Example("f32[4, 1, 3]", "f32[1, 2, 5]", "f32[1, 2, 2]", "f32[1, 4]", "i32[1]",
                "f32[1, 1, 2]", error="'weight' fits the layer"),
    )  # fmt: skip

    def step(self, functions: Any, x: Array, weight: Array, bias: Array, h: Array) -> list[Array]:
        return [functions[0](self.clipped(x + h @ weight + bias))]


class Gru(Recurrent, name="nn.gru"):
    """A GRU layer. The gates are update, reset and candidate."""

    gates, usual_activations = 3, ("Sigmoid", "Tanh")
    examples = (
        Example("f32[4, n, 3]", "f32[2, 6, 3]", "f32[2, 6, 2]", "f32[2, 12]", "i32[n] in 0..4",
                "f32[2, n, 2]", direction="bidirectional",
                result=("f32[4, 2, n, 2]", "f32[2, n, 2]")),
    )  # fmt: skip
    linear_before_reset: bool = False

    def step(self, functions: Any, x: Array, weight: Array, bias: Array, h: Array) -> list[Array]:
        gate, squash = functions
        cut = 2 * h.shape[1]
        gates = gate(self.clipped(x[:, :cut] + h @ weight[:, :cut] + bias[:cut]))
        update, reset = np.split(gates, 2, 1)
        if self.linear_before_reset:
            recalled = reset * (h @ weight[:, cut:] + bias[cut:])
        else:
            recalled = (reset * h) @ weight[:, cut:] + bias[cut:]
        return [(1 - update) * squash(self.clipped(x[:, cut:] + recalled)) + update * h]


class Lstm(Recurrent, name="nn.lstm"):
    """An LSTM layer. The gates are input, output, forget and cell; `peepholes` has the first 3."""

    gates, usual_activations, state_count = 4, ("Sigmoid", "Tanh", "Tanh"), 2
    operands = (
        *Recurrent.operands,
        Operand("initial_c", like="data", rank=3),
        Operand("peepholes", like="data", rank=2, optional=True),
    )
    examples = (
        Example("f32[4, n, 3]", "f32[1, 8, 3]", "f32[1, 8, 2]", "f32[1, 16]", "i32[n] in 0..4",
                "f32[1, n, 2]", "f32[1, n, 2]", "f32[1, 6]", direction="reverse", clip=2.0,
                result=("f32[4, 1, n, 2]", "f32[1, n, 2]", "f32[1, n, 2]")),
    )  # fmt: skip
    input_forget: bool = False

    def step(
        self, functions: Any, x: Array, weight: Array, bias: Array, *states: Array
    ) -> list[Array]:
        gate, squash, emit = functions
        h, c, *peepholes = states
        *sums, candidate = np.split(x + h @ weight + bias, 4, 1)

        def opened(index: int, cell: Array) -> Array:
            peep = np.split(peepholes[0], 3)[index] * cell if peepholes else 0
            return gate(self.clipped(sums[index] + peep))

        admit = opened(0, c)
        keep = 1 - admit if self.input_forget else opened(2, c)
        c = keep * c + admit * squash(self.clipped(candidate))
        return [opened(1, c) * emit(c), c]
