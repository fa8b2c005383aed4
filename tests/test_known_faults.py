"""Programs that once gave a wrong answer, or were refused, run in every way.

A program's first lines give its inputs or dims and the answer. Without one, onnxruntime's counts.
"""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import assert_same, assert_same_everywhere, oracle

import xrelay
from xrelay import relay
from xrelay.runtime.samples import sample_inputs

FAULTS = Path(__file__).parent / "cases" / "faults"


def stated(path, key):
    return re.findall(rf"^(?://|#) {key}: (.*)", path.read_text(), re.MULTILINE)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("path", sorted(FAULTS.iterdir()), ids=lambda path: path.stem)
def test_known_fault(path):
    module, trials = xrelay.load(path), []
    for line in stated(path, "dims") or [""]:
        sizes = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", line)}
        inputs, _ = sample_inputs(module, sizes)
        for (name, sample), given in zip(inputs.items(), stated(path, "input")):
            inputs[name] = np.array(json.loads(given), sample.dtype).reshape(sample.shape)
        if answer := stated(path, "gives"):
            found = xrelay.interpret(module, **inputs)
            assert_same(found.ravel(), np.array(json.loads(answer[0]), found.dtype))
            trials.append((inputs, [found]))
        else:
            trials.append((inputs, oracle(onnx.load(path)).run(None, inputs)))
    assert_same_everywhere(module, trials)


def test_attention_takes_no_heads_as_its_spelling_does():
    module = relay.trace(lambda x: relay.nn.attention(x, x, x), x=relay.tensor((1, "h", 2, 3)))
    parts = module.clone()
    xrelay.apply(parts, "decompose")
    for run in (xrelay.compile(module), xrelay.compile(module, []), xrelay.compile(parts, [])):
        for heads in (0, 2):
            x = np.ones((1, heads, 2, 3), np.float32)
            np.testing.assert_allclose(run(x), x, rtol=1e-6, strict=True)
