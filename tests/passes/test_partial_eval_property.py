"""Random programs give the same results after `partial-eval`, and after xDSL's stock passes."""

import numpy as np
import pytest
from fuzz.programs import random_inputs, random_program

import xrelay
from xrelay.dialects.ir.verify import verify
from xrelay.formats.relay_text.reader import read_relay

PIPELINES = (
    "partial-eval",
    "partial-eval{max_ops=0 max_steps=20}",
    "cse,dce,canonicalize",
    "simplify,partial-eval,cse,partial-eval,infer-shapes",
)


def check_program(seed, pipelines=PIPELINES):
    original = read_relay(random_program(seed), f"seed{seed}.rly")
    inputs = [random_inputs(3 * seed + index) for index in range(3)]
    expected = [xrelay.interpret(original, **each) for each in inputs]
    for pipeline in pipelines:
        module = original.clone()
        xrelay.apply(module, pipeline)
        verify(module)
        for each, wanted in zip(inputs, expected):
            np.testing.assert_equal(xrelay.interpret(module, **each), wanted, pipeline)


@pytest.mark.parametrize("seed", range(18))
def test_same_results(seed):
    check_program(seed, (PIPELINES[0], PIPELINES[1 + seed % 3]))
