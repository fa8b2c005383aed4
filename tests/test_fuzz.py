"""The first seeds of each kind of the fuzzer, and those that once found a fault."""

import pytest
from fuzz.kinds import KINDS

SEEDS = {
    "onnx": [*range(60), 14939],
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
