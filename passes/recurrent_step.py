"""One time step of a recurrent layer in tensor ops, for the passes that write it as a loop."""

from collections.abc import Callable, Sequence

from xrelay.dialects.decomposition import Term
from xrelay.dialects.ops.recurrent import Gru, Lstm, Recurrent

_ACTIVATIONS: dict[str, Callable[..., Term]] = {
    "relu": lambda relay, x: relay.nn.relu(x),
    "tanh": lambda relay, x: relay.tanh(x),
    "sigmoid": lambda relay, x: relay.sigmoid(x),
    "affine": lambda relay, x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda relay, x, alpha: relay.nn.leaky_relu(x, alpha),
    "thresholdedrelu": lambda relay, x, alpha: relay.where(x > alpha, x, 0),
    "scaledtanh": lambda relay, x, alpha, beta: alpha * relay.tanh(beta * x),
    "hardsigmoid": lambda relay, x, alpha, beta: relay.nn.hard_sigmoid(x, alpha, beta),
    "elu": lambda relay, x, alpha: relay.where(x < 0, alpha * relay.expm1(relay.minimum(x, 0)), x),
    "softsign": lambda relay, x: x / (1 + abs(x)),
    "softplus": lambda relay, x: relay.maximum(x, 0) + relay.log1p(relay.exp(-abs(x))),
}


def next_states(
    spec: Recurrent, side: int, x: Term, weight: Term, bias: Term, *states: Term
) -> list[Term]:
    """The new states of one direction, from its projected input `x`.

    `weight` is the recurrence, a column for each output. An LSTM's peepholes follow its states.
    """
    relay, h = x.relay, states[0]

    def activate(index: int, total: Term) -> Term:
        name, parameters = spec.named_activations()[side][index]
        return _ACTIVATIONS[name](relay, total, *parameters)

    def apply(index: int, total: Term) -> Term:
        clip = spec.clip
        return activate(index, total if clip is None else relay.clip(total, -clip, clip))

    def parts(whole: Term, count: int) -> Sequence[Term]:
        return relay.split(whole, sizes=[h.shape[1]] * count, axis=-1)

    if isinstance(spec, Gru):
        terms = zip(*(parts(each, 3) for each in (x, weight, bias)))
        *gates, (x, weight, bias) = terms
        update, reset = (apply(0, own + h @ w + b) for own, w, b in gates)
        late = spec.linear_before_reset
        recalled = reset * (h @ weight + bias) if late else (reset * h) @ weight + bias
        return [(1 - update) * apply(1, x + recalled) + update * h]
    if not isinstance(spec, Lstm):
        return [apply(0, x + h @ weight + bias)]
    (_, c, *peepholes), sums = states, parts(x + h @ weight + bias, 4)

    def opened(index: int, cell: Term) -> Term:
        peep = parts(peepholes[0], 3)[index] if peepholes else None
        return apply(0, sums[index] if peep is None else sums[index] + peep * cell)

    admit = opened(0, c)
    c = (1 - admit if spec.input_forget else opened(2, c)) * c + admit * apply(1, sums[3])
    return [opened(1, c) * activate(2, c), c]
