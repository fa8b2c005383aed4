"""Each twin computes what its op does, and `legalize` leaves alone what its target does not get."""

import numpy as np
import pytest
from op_examples import build, random_inputs, with_other_dtypes

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import symbols_in
from xrelay.dialects.ir.verify import verify
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.replacing import Replacer
from xrelay.passes.legalize.search import Search
from xrelay.passes.legalize.twins import TWINS, twins_of

ROWS = relay.tensor(("n", 4), "float32")
SPECIAL = np.float32([[np.nan, np.inf, -np.inf, -0.0], [-2, 0.5, 7, 1e-30]])


def names(module):
    return [op.definition.name for op in module.walk() if isinstance(op, TensorOp)]


def legalized(module, *targets):
    copy = module.clone()
    xrelay.apply(copy, "legalize", targets)
    return copy


def spelled(module, twin):
    """A copy in which the one op is its twin, or None if that does not apply."""
    copy = module.clone()
    (op,) = (op for op in copy.walk() if isinstance(op, TensorOp))
    replacer, search = Replacer(Offer(copy, xrelay.Target("all", ["*"]))), Search(lambda _: True)
    values = replacer.replace(op, lambda draft: search.attempt(op, draft.builder, twin.spell, 0))
    return values and copy


@pytest.mark.parametrize("kind", dict.fromkeys(twin.source for twin in TWINS), ids=lambda k: k.name)
def test_twins_on_the_examples(kind):
    rng = np.random.default_rng(0)
    for given in (example for example in kind.examples if not example.error):
        variants = with_other_dtypes(kind, given, ["u8"])
        for example, module in [(given, build(kind, given)), *variants]:
            sizes = symbols_in(functions.declared_types(functions.get_function(module)))
            inputs = random_inputs(module, example, dict.fromkeys(sizes, 4), rng)
            for copy in filter(None, (spelled(module, twin) for twin in twins_of(kind))):
                verify(copy)
                found, expected = (xrelay.interpret(each, *inputs) for each in (copy, module))
                pairs = zip(found, expected) if isinstance(found, tuple) else [(found, expected)]
                for a, b in pairs:
                    np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (relay.nn.relu, ["clip"]),
        (lambda x: relay.clip(x, 0, 6), ["maximum", "multiply"]),
        (lambda x: relay.minimum(x, 3.0), ["clip"]),
        (lambda x: relay.nn.leaky_relu(x, 0.1), ["maximum", "multiply"]),
        (lambda x: 2.0 - x / 8.0, ["add", "multiply"]),
        (lambda x: x**3.0, ["multiply"]),
        (relay.isnan, ["equal", "logical_not"]),
    ],
)
def test_special_values_survive(function, ops):
    module = relay.trace(function, x=ROWS)
    after = legalized(module, xrelay.Target("npu", ops))
    assert set(names(after)) == set(ops)
    np.testing.assert_allclose(*(xrelay.interpret(m, SPECIAL) for m in (after, module)), rtol=1e-6)


def test_attention_gives_zeros_to_a_blind_query_without_a_comparison():
    x, mask = (
        np.random.default_rng(0).random((1, 1, 2, 4), np.float32),
        np.float32([[0], [-np.inf]]),
    )
    module = relay.trace(
        lambda x: relay.nn.attention(x, x, x, mask), x=relay.tensor(x.shape, "float32")
    )
    ops = ["nn.matmul", "add", "subtract", "multiply", "divide", "exp", "max", "sum", "concatenate"]
    after = legalized(module, xrelay.Target("npu", ops))
    assert set(names(after)) == set(ops)
    np.testing.assert_allclose(*(xrelay.interpret(m, x) for m in (after, module)), rtol=1e-5)


def test_an_op_is_spelled_for_the_target_that_gets_it():
    module = relay.trace(lambda x: relay.nn.relu(relay.exp(x)), x=ROWS)
    clips, compares = xrelay.Target("a", ["clip"]), xrelay.Target("b", ["maximum"])
    assert names(legalized(module, clips, compares)) == ["exp", "clip"]
    small = xrelay.Target("a", ["clip"], min_ops=2)
    assert names(legalized(module, small, compares)) == ["exp", "maximum"]
    costly = xrelay.Target("a", ["clip", "exp"], cost=lambda work: 1)
    assert xrelay.structurally_equal(legalized(module, costly), module)
    fused = xrelay.Target("a", patterns={"both": "nn.relu(exp(x))"})
    assert xrelay.structurally_equal(legalized(module, fused, compares), module)
    plain = xrelay.Target("a", ["clip"], legalize=False)
    assert xrelay.structurally_equal(legalized(module, plain), module)


def test_a_predicate_may_fail_on_an_op_that_is_only_tried():
    module = relay.trace(relay.nn.relu, x=ROWS)
    npu = xrelay.Target("npu", {"clip": lambda op: 1 / 0, "maximum": True})
    assert names(legalized(module, npu)) == ["maximum"]


def test_zeros_go_into_a_max_pool_only_where_no_element_is_below_them():
    def pooled(x):
        return relay.nn.max_pool2d(relay.nn.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), 3)

    image, npu = relay.tensor((1, 1, 3, 3), "float32"), xrelay.Target("npu", ["nn.max_pool2d"])
    module = relay.trace(lambda x: (pooled(relay.nn.relu(x)), pooled(x)), x=image)
    after = legalized(module, npu)
    assert names(after) == ["nn.relu", "nn.max_pool2d", "nn.pad", "nn.max_pool2d"]
    x = np.arange(-6, 3, dtype=np.float32).reshape(1, 1, 3, 3)
    np.testing.assert_equal(xrelay.interpret(after, x), xrelay.interpret(module, x))


def test_a_padded_value_is_judged_in_the_dtype_of_the_data():
    def pooled(x):
        widths = [(0, 0), (0, 0), (1, 1), (1, 1)]
        return relay.nn.max_pool2d(relay.nn.pad(x, widths, np.int32(-200)), 3)

    module = relay.trace(pooled, x=relay.tensor((1, 1, 2, 2), "int8"))
    after = legalized(module, xrelay.Target("npu", ["nn.max_pool2d"]))
    assert (xrelay.interpret(after, np.zeros((1, 1, 2, 2), np.int8)) == 56).all()


@pytest.mark.parametrize(
    ("option", "value"),
    [("quantized", "int4"), ("layout", "nhwc"), ("max_bytes", 0), ("max_bytes", True)],
)
def test_bad_options(option, value):
    with pytest.raises(xrelay.Error, match=f"target 'npu': '{option}' must be .* got {value!r}"):
        xrelay.Target("npu", ["add"], **{option: value})
