"""The public functions take what users would pass, and name what they cannot take."""

import numpy as np
import pytest
from onnx import parser

import xrelay

MODEL = parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
g (float[n] x, float[n] w) => (float[n] y) { unused = Tanh(x) y = Mul(x, w) }
""")


@pytest.mark.parametrize("passes", [" simplify , cse", ["simplify", "cse"]])
def test_ways_to_write_a_pipeline(passes):
    module = xrelay.load(MODEL)
    xrelay.apply(module, passes)
    assert "relay.tanh" not in str(module)


def test_params_make_constants_of_the_inputs_of_any_format():
    module = xrelay.load(MODEL, params={"w": np.float32([2, 3])})
    assert xrelay.interpret(module, [1, 2]).tolist() == [2, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xrelay.apply(xrelay.load(MODEL), None), "a pass must be"),
        (lambda: xrelay.apply(MODEL, "simplify"), "ModelProto"),
        (lambda: xrelay.save(MODEL, "m.mlir"), "ModelProto"),
        (lambda: xrelay.save(xrelay.load(MODEL), "m.txt"), "must be .mlir or .onnx"),
        (lambda: xrelay.load(3), "takes a path"),
        (lambda: xrelay.load(MODEL, shapes=[(1,)]), "'shapes' must map"),
        (lambda: xrelay.load(MODEL, params=[1]), "'params' must be"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(xrelay.Error, match=message):
        call()
