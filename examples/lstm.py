"""An LSTM written as a fold over a list. With a list of known length it is one native region."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp

import xrelay
from xrelay import relay


def lstm(steps: int = 8, features: int = 32, hidden: int = 64) -> ModuleOp:
    """`@main` takes `[steps, batch, features]`, and gives the last hidden state."""
    random = np.random.default_rng(0)
    w, u, b = (
        random.normal(0, 0.1, shape).astype(np.float32)
        for shape in ((4 * hidden, features), (4 * hidden, hidden), (4 * hidden,))
    )

    def cell(state: relay.Value, x: relay.Value) -> tuple[relay.Value, relay.Value]:
        h, c = state
        i, f, g, o = relay.split(relay.nn.dense(x, w) + relay.nn.dense(h, u) + b, 4, axis=1)
        c = relay.sigmoid(f) * c + relay.sigmoid(i) * relay.tanh(g)
        return relay.sigmoid(o) * relay.tanh(c), c

    def main(xs: relay.Value, h: relay.Value, c: relay.Value) -> relay.Value:
        sequence = [relay.take(xs, relay.const(step), axis=0) for step in range(steps)]
        return relay.prelude.foldl(cell, (h, c), sequence)[0]

    state = relay.tensor(("batch", hidden))
    return relay.trace(main, xs=relay.tensor((steps, "batch", features)), h=state, c=state)


if __name__ == "__main__":
    module = lstm()
    xs = np.random.default_rng(1).normal(size=(8, 2, 32)).astype(np.float32)
    zeros = np.zeros((2, 64), np.float32)
    executable = xrelay.compile(module)
    print(executable.report)
    difference = executable(xs, zeros, zeros) - xrelay.interpret(module, xs, zeros, zeros)
    print(f"largest difference from the interpreter: {np.abs(difference).max():.1e}")
