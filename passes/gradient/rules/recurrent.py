"""Recurrent layers as loops over their steps, which the sweep knows how to run backwards."""

from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects.builder import loops
from xrelay.dialects.decomposition import Term
from xrelay.dialects.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from xrelay.passes.gradient.rules.table import SPELLINGS, RuleOps
from xrelay.passes.recurrent_step import next_states


def _direction(spec: Recurrent, side: int, data: Term, lengths: Term, *own: Term) -> list[Term]:
    """The results of one direction, from its part of each operand."""
    relay: Any = data.relay
    weight, recurrence, bias, *states = (relay.take(each, side, axis=0) for each in own)
    input_bias, hidden_bias = relay.split(bias, sizes=[weight.shape[0]] * 2)
    projected, recurrence = relay.nn.dense(data, weight) + input_bias, recurrence.transpose((1, 0))
    is_reversed, count = side or spec.direction == "reverse", spec.state_count
    ends = relay.expand_dims(lengths.astype("int64"), 1)

    def iteration(index: SSAValue, carried: list[SSAValue]) -> loops.Step:
        time = data.shape[0] - 1 - relay.term(index) if is_reversed else relay.term(index)
        old, x = list(map(relay.term, carried)), relay.take(projected, time, axis=0)
        new = next_states(spec, side, x, recurrence, hidden_bias, *old, *states[count:])
        kept = [relay.where(time < ends, a, b).reshape(b.shape).value for a, b in zip(new, old)]
        return loops.Step(kept, [relay.where(time < ends, new[0], 0).value])

    initial = [each.value for each in states[:count]]
    last, (stack,) = loops.loop(relay.builder, iteration, initial, data.shape[0])
    outputs = relay.reverse(relay.term(stack), 0) if is_reversed else relay.term(stack)
    return [outputs, *(relay.where(ends > 0, relay.term(each), 0) for each in last)]


def _layer(spec: Recurrent, relay: RuleOps, data: Term, *others: Term) -> list[Term]:
    own = [each.widened() for each in (*others[:3], *others[4:])]
    sides = [_direction(spec, i, data.widened(), others[3], *own) for i in range(spec.directions)]
    outputs, *states = zip(*sides)
    return [relay.stack(outputs, 1), *(relay.stack(each, 0) for each in states)]


SPELLINGS.update(dict.fromkeys((Rnn, Gru, Lstm), _layer))
