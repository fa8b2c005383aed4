"""The first seeds of each kind of the fuzzer, and those that once found a fault."""

import os
import signal

import numpy as np
import pytest
from fuzz import workers
from fuzz.judging import Judge
from fuzz.kinds import KINDS, Kind

from xrelay import relay

SEEDS = {
    "onnx": [*range(60), 14939, 70842],
    "operators": [*range(12), 50, 119],
    "examples": range(10),
    "relay": range(12),
    "networks": range(3),
    "layers": range(3),
    "loops": range(2),
    "legalize": [*range(8), 12, 62],
    "mixed": range(3),
    "integers": range(2),
    "quantize": range(3),
    "gradient_of_graph": range(6),
    "gradient_of_program": [1, 3],
    "sessions": range(1),
    "tflite": range(4),
    "pytorch": range(20),
    "c": range(1),
    "linalg": range(10),
}
MARKS = {"pytorch": pytest.mark.torch, "linalg": pytest.mark.iree}


@pytest.mark.parametrize(
    ("kind", "seed"),
    [pytest.param(kind, seed, marks=MARKS.get(kind, ())) for kind in KINDS for seed in SEEDS[kind]],
)
def test_program(kind, seed):
    if tool := KINDS[kind].missing():
        pytest.skip(f"needs {tool}")
    KINDS[kind].check(seed)


def test_an_outlier_hides_no_error_elsewhere():
    w = np.float32([[1], [-1]])
    module = relay.trace(lambda x: relay.nn.relu(x @ w), x=relay.tensor((2, 2)))
    judge = Judge(module, [{"x": np.float32([[1e8, 1e8], [3, 2]])}])
    judge.check(lambda x: np.float32([[8], [1.000001]]))
    for wrong in (1.002, np.nan):
        with pytest.raises(AssertionError, match=r"at \(1, 0\)"):
            judge.check(lambda x, wrong=wrong: np.float32([[0], [wrong]]))


def test_a_run_goes_on_after_a_crash_and_a_hang(monkeypatch):
    def check(seed):
        [lambda: os._exit(3), signal.pause, lambda: 1 / 0, list][seed]()

    monkeypatch.setitem(KINDS, "broken", Kind(check, 0, ()))
    run = workers.outcomes((("broken", seed) for seed in range(4)), 1)
    faults = []
    for patience in (300, 0, 300, 300):
        monkeypatch.setattr(workers, "PATIENCE", patience)
        faults.append(next(run)[2])
    assert faults == ["crashed with status 3", "hung", "ZeroDivisionError: division by zero", ""]
    assert not list(run)
