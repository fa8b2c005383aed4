"""Recurrent layers on the native target."""

import numpy as np
import pytest
from c_helpers import make_test, needs_c
from native_helpers import check, compile_whole, floats, trace, use_vectors

import xrelay
from xrelay import relay
from xrelay.dialects import dims
from xrelay.dialects.builder.tracing import current_builder, wrap
from xrelay.dialects.ops.recurrent import Gru, Lstm, Rnn


def layer(kind, hidden, steps, batch, dtype="float32", peepholes=False, **options):
    sides, rows = 1 + (options.get("direction") == "bidirectional"), kind.gates * hidden

    def run(x, lengths, h):
        shapes = (sides, rows, 3), (sides, rows, hidden), (sides, 2 * rows), (sides, 3 * hidden)
        w, r, b, p = (relay.const((floats(*s) / hidden**0.5).astype(dtype)) for s in shapes)
        others = [h * 2, *[p] * peepholes] if kind is Lstm else []
        operands = (each.ssa for each in (x, w, r, b, lengths, h, *others))
        return wrap(current_builder().apply(kind, *operands, **options))

    def arguments(steps, batch):
        lengths = ((steps - np.arange(batch)) % (steps + 1)).astype(np.int32)
        x, h = floats(steps, batch, 3), floats(sides, batch, hidden)
        return x.astype(dtype), lengths, h.astype(dtype)

    shapes = (steps, batch, 3), ((batch,), "int32"), (sides, batch, hidden)
    return trace(run, *shapes, dtype=dtype), arguments


@pytest.mark.parametrize(
    ("kind", "hidden", "options"),
    [
        (Lstm, 21, {"direction": "bidirectional", "peepholes": True, "clip": 0.8}),
        (Gru, 37, {"direction": "reverse"}),
        (Rnn, 1, {"direction": "bidirectional", "activations": ("Elu", "Softplus")}),
    ],
)
def test_any_length_and_batch(kind, hidden, options):
    module, arguments = layer(kind, hidden, "t", "n", **options)
    check(module, *(arguments(*each) for each in [(5, 1), (4, 29), (1, 2), (0, 2), (3, 0)]))


def test_wide_vectors_and_float64(monkeypatch):
    use_vectors(monkeypatch, 16, 32)
    activations = ("HardSigmoid", "Softsign", "ScaledTanh")
    module, arguments = layer(Lstm, 18, 3, 9, "float64", input_forget=True, activations=activations)
    check(module, arguments(3, 9), tolerance=1e-12)


def test_weights_and_width_may_be_inputs():
    def run(x, w, r, b, h):
        return tuple(relay.nn.gru(x, w, r, b, relay.const([4, 4]), h, linear_before_reset=True))

    rows = 3 * dims.symbol("h")
    module = trace(run, (4, 2, 3), (1, rows, 3), (1, rows, "h"), (1, 2 * rows), (1, 2, "h"))
    shapes = [[(4, 2, 3), (1, 3 * h, 3), (1, 3 * h, h), (1, 6 * h), (1, 2, h)] for h in (5, 33)]
    check(module, *([floats(*shape) / 3 for shape in each] for each in shapes))


@pytest.mark.parametrize(("hidden", "direction"), [(200, "forward"), (370, "bidirectional")])
def test_threads_share_the_units_and_change_nothing(hidden, direction):
    """The wider layer's directions take turns."""
    module, arguments = layer(Gru, hidden, 40, 1, direction=direction)
    given = arguments(40, 1)
    alone = check(module, given, threads=1)(*given)
    exe = compile_whole(module, threads=3)
    for _ in range(10):
        np.testing.assert_equal(exe(*given), alone)


@needs_c
def test_the_c_export_runs_a_layer(tmp_path):
    module, arguments = layer(Gru, 37, "t", "n", direction="reverse")
    xrelay.export_c(module, tmp_path, inputs=dict(zip(("x", "lengths", "h"), arguments(6, 2))))
    assert make_test(tmp_path).count("the same bits") == 2


def test_a_length_beyond_the_steps_is_refused():
    module, arguments = layer(Rnn, 2, 3, 1)
    x, lengths, h = arguments(3, 1)
    with pytest.raises(xrelay.Error, match="each sequence length must be between 0 and 3"):
        compile_whole(module)(x, lengths + 1, h)
