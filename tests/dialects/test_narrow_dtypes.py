"""Ops on dtypes that numpy lacks give what they do on wide ones."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn
from op_examples import EXAMPLES, random_inputs, with_other_dtypes
from shape_support import results_of

import xrelay
from xrelay import relay
from xrelay.dialects import functions


@pytest.mark.parametrize(
    ("key", "narrow", "wide"),
    [
        ("image.resize-0", "i4", "i64"),
        ("vision.non_max_suppression-0", "f8_e4m3fn", "f64"),
        ("vision.regular_non_max_suppression-0", "f8_e4m3fn", "f64"),
    ],
)
def test_a_narrow_dtype(key, narrow, wide):
    (example, module), (_, reference) = (
        list(with_other_dtypes(*EXAMPLES[key], [dtype]))[-1] for dtype in (narrow, wide)
    )
    sizes = dict.fromkeys(functions.parameter_symbols(functions.get_function(module)), 4)
    inputs = random_inputs(module, example, sizes, np.random.default_rng(0))
    types = functions.declared_types(functions.get_function(reference))
    expected = results_of(reference, *(x.astype(each.dtype) for x, each in zip(inputs, types)))
    for found, wanted in zip(results_of(module, *inputs), expected, strict=True):
        np.testing.assert_array_equal(found.astype(wanted.dtype), wanted)


def test_clip_of_a_float_without_infinity():
    x = np.float32([-2, 3]).astype(float8_e4m3fn)
    module = relay.trace(lambda x: relay.clip(x, a_min=0), x=relay.tensor((2,), x.dtype))
    for passes in ((), "decompose"):
        xrelay.apply(module, passes)
        assert xrelay.interpret(module, x).tolist() == [0, 3]
