"""Every example of every op definition: the rule, the text and the interpreter must agree."""

import numpy as np
import pytest
from op_examples import EXAMPLES, build, parse_type, random_inputs
from xdsl.parser import Parser

import xrelay
from xrelay.dialects import dims, functions
from xrelay.dialects.core import GuardOp
from xrelay.dialects.dialect import new_context
from xrelay.dialects.dtypes import dtype_name
from xrelay.dialects.ops import all_definitions
from xrelay.dialects.rules import holds
from xrelay.dialects.verify import verify
from xrelay.runtime.arguments import read_sizes

CONTEXT = new_context()


def test_every_op_has_an_example():
    assert [name for name, each in all_definitions().items() if not each.examples] == []


@pytest.mark.parametrize("key", EXAMPLES)
def test_example(key):
    definition, example = EXAMPLES[key]
    if example.error:
        with pytest.raises(xrelay.Error, match=example.error):
            build(definition, example)
        return
    module = build(definition, example)
    verify(module)
    main = functions.get_function(module)
    types = main.function_type.outputs.data
    assert list(types) == [parse_type(text) for text in example.results]
    assert xrelay.structurally_equal(module, Parser(CONTEXT, str(module)).parse_module())

    rng = np.random.default_rng(0)
    guards = [op.condition for op in main.body.ops if isinstance(op, GuardOp)]
    ran = 0
    for _ in range(24):
        sizes = {
            n: int(rng.choice([0, 1, 1, 2, 3, 4, 6])) for n in functions.parameter_symbols(main)
        }
        inputs = random_inputs(module, example, sizes, rng)
        if not all(holds(condition, sizes) for condition in guards):
            with pytest.raises(xrelay.Error, match="needs that"):
                xrelay.interpret(module, *inputs)
            continue
        results = xrelay.interpret(module, *inputs)
        for expected, result in zip(types, results if len(types) > 1 else [results], strict=True):
            read_sizes(expected, result, sizes)
            assert result.shape == tuple(dims.evaluate(dim, sizes) for dim in expected.shape)
            assert dtype_name(result.dtype) == expected.dtype
        ran += 1
    assert ran
