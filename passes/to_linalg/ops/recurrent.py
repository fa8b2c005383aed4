"""Recurrent layers: a loop over time, whose step is written in Relay's ops."""

from typing import Any

from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops.recurrent import Recurrent
from xrelay.passes.recurrent_step import next_states
from xrelay.passes.to_linalg.lowering import Code, lowers
from xrelay.passes.to_linalg.ops.indexing import checked_lengths
from xrelay.passes.to_linalg.scalars import Scalar
from xrelay.passes.to_linalg.tensors import Tensor


def _row(tensor: Tensor, at: Any) -> Tensor:
    return tensor.part(0, at, 1).reshape(tensor.shape[1:])


def _direction(
    code: Code, spec: Recurrent, side: int, data: Tensor, ends: Tensor, *own: Tensor
) -> list[Tensor]:
    weight, recurrence, bias, *states = own
    steps, rows, count = data.shape[0], weight.shape[0], spec.state_count
    projected = code.relay.nn.matmul(data, weight, transpose_b=True) + bias.part(0, 0, rows)
    fixed = recurrence.transpose((1, 0)), bias.part(0, rows, rows)

    def step(index: Scalar, table: Tensor) -> list[Tensor]:
        is_reversed = side or spec.direction == "reverse"
        time = code.as_dim(code.scalar(steps - 1) - index if is_reversed else index)
        old = [
            code.map(data.dtype, index.equals(0).select, states[at], _row(table, steps + at))
            for at in range(count)
        ]
        new = next_states(spec, side, _row(projected, time), *fixed, *old, *states[count:])
        running = code.map("bool", lambda end: end > time, ends)
        places = (time, *(steps + at for at in range(count)))
        for place, value, other in zip(places, (new[0], *new), (0, *old)):
            row = code.relay.where(running, value, other)
            table = table.with_slice(row.reshape((1, *row.shape)), (place, 0, 0))
        return [table]

    # One tensor holds the outputs and then the states; see `TensorCode.rounds`.
    (table,) = code.loop(steps, [code.empty((steps + count, *states[0].shape), data.dtype)], step)
    last = (code.relay.where(ends > 0, _row(table, steps + at), 0) for at in range(count))
    return [table.part(0, 0, steps), *last]


@lowers(Recurrent)
def recurrent(code: Code, spec: Recurrent, result: TensorType, *operands: Tensor) -> list[Tensor]:
    data, weight, recurrence, bias, lengths, *states = (each.widened() for each in operands)
    ends = checked_lengths(code, lengths, data.shape[0]).reshape((data.shape[1], 1))
    stacked = (weight, recurrence, bias, *states)
    sides = [
        _direction(code, spec, side, data, ends, *(_row(each, side) for each in stacked))
        for side in range(spec.directions)
    ]
    relay = code.relay
    return [
        relay.concatenate([relay.expand_dims(x, x.rank - 2) for x in both], both[0].rank - 2)
        for both in zip(*sides)
    ]
