"""How the Python builder takes its arguments."""

import numpy as np
import pytest
from shape_support import parse

import xrelay
from xrelay import relay

SCALAR = relay.tensor(())


@pytest.mark.parametrize(
    "function",
    [
        lambda b, a: a - b,
        lambda x, y: x - y,
        lambda **named: named["a"] - named["b"],
        lambda b, **named: named["a"] - b,
        lambda a, /, b: a - b,
        lambda *, b, a: a - b,
        lambda *a: a[0] - a[1],
        relay.subtract,
    ],
)
def test_trace_passes_values_by_name_or_in_order(function):
    assert xrelay.interpret(relay.trace(function, a=SCALAR, b=SCALAR), 5.0, 2.0) == 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x, r"takes \(x, y\), but has types for \(x\)"),
        (None, "expected a function"),
        (lambda x: relay.sum(x, 0, axis=1), "sum: 'axis' is given twice"),
        (lambda x: relay.nn.attention(x, value=x, mask=x), "needs the operand 'key'"),
        (lambda x: relay.where(x > 0, None, x), "needs the operand 'x'"),
        (lambda x: x + [[1], [1, 2]], "cannot use .* as a tensor"),  # noqa: RUF005
        (lambda x: relay.const(300, "int8"), "cannot make a constant of int8"),
        (lambda x: relay.tensor(3), "must be a tuple of dims"),
        (lambda x: relay.dim(3), "cannot name a dim"),
    ],
)
def test_bad_arguments(function, message):
    with pytest.raises(xrelay.Error, match=message):
        relay.trace(function, x=SCALAR)


def test_a_python_integer_may_need_all_of_uint64():
    module = relay.trace(lambda x: x + 2**63, x=relay.tensor((), "uint64"))
    assert xrelay.interpret(module, np.uint64(1)) == 2**63 + 1


def test_equality_ignores_the_names_of_locals_in_stated_types():
    def program(x):
        found = relay.argwhere(x)
        return relay.closure(lambda y: y + found, found.checked_type)(found)

    module = relay.trace(program, x=relay.tensor((3,)))
    assert xrelay.structurally_equal(module, parse(str(module).replace("?0", "?7")))
