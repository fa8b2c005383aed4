"""The pattern language: matching, explaining, partitioning and rewriting."""

import re
from functools import partial

import numpy as np
import pytest

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.dialects.definition import Fusion
from xrelay.dialects.errors import short_name
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.verify import verify
from xrelay.passes.partition.merge_composite import MergeComposite
from xrelay.patterns import (
    DFPatternCallback,
    FunctionPattern,
    Rewrite,
    dominates,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    match,
    parse_pattern,
    rewrite,
    roots,
    variadic,
    wildcard,
)

A, B = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)
KERNEL = np.ones((2, 1, 3, 3), np.float32)
relu, tanh, exp = is_op("nn.relu"), is_op("tanh"), is_op("exp")


def traced(function):
    return relay.trace(function, a=relay.tensor(("n", 4)), b=relay.tensor(("n", 4)))


def op_names(function):
    return [short_name(op) for op in function.body.ops][:-1]


def main_ops(module):
    return op_names(functions.get_function(module))


def callees(module):
    return [op.callee for op in functions.get_function(module).walk() if isinstance(op, CallOp)]


def checked(module, transform):
    """Transform the module, and see that it still computes the same."""
    expected = xrelay.interpret(module, A, B)
    transform(module)
    verify(module)
    np.testing.assert_allclose(xrelay.interpret(module, A, B), expected, rtol=1e-5, atol=1e-6)
    return module


def conv(a, b):
    return relay.nn.conv2d(relay.reshape(a, (-1, 1, 2, 2)), KERNEL, padding=1)


@pytest.mark.parametrize(
    ("text", "program", "fits"),
    [
        ("nn.relu(add(x, y))", lambda a, b: relay.nn.relu(a + b), True),
        ("nn.relu(add(x, y))", lambda a, b: relay.nn.relu(a - b), False),
        ("add(x, x)", lambda a, b: a + b, False),
        ("add(_, _)", lambda a, b: a + a, True),
        ("maximum(exp(x), y)", lambda a, b: relay.maximum(b, relay.exp(a)), True),
        ("exp(x) - y", lambda a, b: b - relay.exp(a), False),
        ("(x + y) - x", lambda a, b: (a + b) - b, True),  # the first order must be undone
        ("(exp(x) | x) - x", lambda a, b: (lambda e: e - e)(relay.exp(a)), True),
        ("x * 0.1", lambda a, b: 0.1 * a, True),
        ("x * 0.1", lambda a, b: 0.2 * a, False),
        ("x * const", lambda a, b: a * b, False),
        ("(exp | tanh)(x)", lambda a, b: relay.tanh(a), True),
        ("_(exp(x))", lambda a, b: -relay.exp(a), True),
        ("concatenate(*exp(_))", lambda a, b: relay.concatenate([relay.exp(a)] * 3), True),
        ("concatenate(*exp(_))", lambda a, b: relay.concatenate([relay.exp(a), b]), False),
        ("concatenate(..., -1, ...)", lambda a, b: relay.concatenate([a, b]), False),
        ("concatenate(..., exp(x), x)", lambda a, b: relay.concatenate([b, relay.exp(a), a]), True),
        ("concatenate(*(x + _), x)", lambda a, b: relay.concatenate([b + a, a + a, a]), True),
        ("concatenate(*(x + _), x)", lambda a, b: relay.concatenate([b + b, a + a, a]), False),
        ("s = split(x); s[0] - s[1]", lambda a, b: relay.subtract(*relay.split(a, 2, 1)), True),
        ("s = split(x); s[1] - s[0]", lambda a, b: relay.subtract(*relay.split(a, 2, 1)), False),
        ("nn.conv2d(x, w, kernel_size=[3, 3], padding=[1, 1, 1, 1], channels=2)", conv, True),
        ("nn.conv2d(x, w, strides=2)", conv, False),
    ],
)
def test_text_patterns(text, program, fits):
    assert bool(parse_pattern(text).match(traced(program))) == fits


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nn.rellu(x)", "did you mean 'nn.relu'"),
        ("relu(x)", "did you mean 'nn.relu'"),
        ("nn.conv2d(x, w, stride=1)", "did you mean 'strides'"),
        ("add(x)", r"takes the operands \(lhs, rhs\)"),
        ("add(x, ", "malformed"),
        ("", "must end in an expression"),
        ("x.y", "expected a pattern"),
        ("print('hello')", "expected a pattern"),
        ("exp(x), tanh(y)", "shares no part"),
        ("x" + "+x" * 200, "nested"),
        ("x = exp(x); x", "already in use"),
    ],
)
def test_bad_text(text, message):
    with pytest.raises(xrelay.Error, match=message):
        parse_pattern(text)


def test_captures():
    module = traced(lambda a, b: relay.nn.relu(b * relay.exp(a)))
    x = wildcard("x")
    found = match(relu((exp(x) * wildcard("y")).named("product")), module)
    assert (found[x].name_hint, found["y"].name_hint) == ("a", "b")
    assert found["product"].owner is found.ops[1]
    assert [short_name(op) for op in found.ops] == ["nn.relu", "multiply", "exp"]
    with pytest.raises(xrelay.Error, match="did you mean 'product'"):
        found["prodct"]


def test_types_variables_and_expressions():
    module = traced(lambda a, b: relay.exp(a) - relay.exp(a))
    first = functions.get_function(module).body.block.first_op.results[0]
    assert (wildcard() - is_expr(first)).match(module)
    assert (exp(is_var("a")) - wildcard().has_shape(("n", None))).has_dtype("float32").match(module)
    assert wildcard().has_type(relay.tensor(("n", 4))).match(module)
    assert not (exp(is_var("b")) - wildcard()).match(module)
    assert not wildcard().has_dtype(np.int8).match(module)


def test_an_abridged_attribute_of_a_window_matches_its_full_form():
    module = relay.trace(
        lambda x: relay.nn.conv2d_transpose(x, KERNEL, strides=2, output_padding=1),
        x=relay.tensor((1, 2, 4, 4)),
    )
    assert is_op("nn.conv2d_transpose").has_attr(output_padding=[1, 1]).match(module)


def test_a_function_has_no_dtype():
    module = traced(lambda a, b: a + b)
    assert not FunctionPattern(None, wildcard()).has_dtype("float32").match(module)


def test_relay_spellings_of_tuples():
    joined = traced(lambda a, b: relay.concatenate([relay.exp(a), b]))
    assert is_op("concatenate")(is_tuple([exp(wildcard()), wildcard()])).match(joined)
    assert is_op("concatenate")(is_tuple(None)).match(joined)
    assert is_op("concatenate")(wildcard()).match(joined)
    assert not is_op("concatenate")(variadic(at_least=3)).match(joined)
    part = traced(lambda a, b: relay.split(a, 2, 1)[1])
    fits = [bool(is_tuple_get_item(is_op("split")(None), i).match(part)) for i in (0, 1, None)]
    assert fits == [False, True, True]


def test_if_let_and_function():
    module = traced(lambda a, b: relay.if_(relay.sum(a) > 0, lambda: relay.exp(a), lambda: b))
    x, y, v = wildcard(), wildcard(), is_var()
    body = is_if(is_op("greater")(None), exp(x), y)
    assert FunctionPattern([x, y], body).match(module)
    assert not FunctionPattern([y, x], body).match(module)
    checked(module, body.partition)
    assert main_ops(module)[-1] == "call"
    assert FunctionPattern(None, is_op("if"))(None).match(module)
    assert is_let(v, exp(x), v * v).match(traced(lambda a, b: (lambda e: e * e)(relay.exp(a))))
    assert not is_let(v, exp(x), v * v).match(traced(lambda a, b: a * a))


def test_a_recursive_pattern_follows_a_deep_chain():
    def chain(a, b):
        a = relay.exp(a)
        for _ in range(2000):
            a = relay.tanh(a)
        return a

    more = wildcard()
    pattern = exp(wildcard()) | tanh(more)
    more.redirect_to(pattern)
    assert len(pattern.match(traced(chain)).ops) == 2001


@pytest.mark.parametrize(
    ("program", "count"),
    [
        (lambda e, b: relay.tanh(-e) + relay.nn.relu(e), 5),
        (lambda e, b: e + relay.nn.relu(e), 3),
        (lambda e, b: relay.tanh(e) + relay.exp(b), 0),  # two parents
        (lambda e, b: b + relay.tanh(e), 3),
        (lambda e, b: relay.nn.relu(b) + relay.tanh(e), 0),  # a route that meets no parent
        (lambda e, b: relay.nn.relu(relay.const(A[0])) + e, 0),
        (lambda e, b: relay.nn.softmax(e) + e, 0),  # not on the path
        (lambda e, b: (relay.tanh(e) + e, e), 0),  # not post-dominated
    ],
)
def test_dominator(program, count):
    elementwise = wildcard().has_attr({"TOpPattern": Fusion.ELEMENTWISE})(wildcard())
    path = elementwise.where(lambda value: short_name(value.op) != "exp")
    pattern = dominates(exp(wildcard()), path, wildcard() + wildcard())
    found = pattern.match(traced(lambda a, b: program(relay.exp(a), b)))
    assert (len(found.ops) if found else 0) == count


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (relu(exp(wildcard())), r"expected exp, found add at .*test_patterns.py:\d+"),
        (parse_pattern("nn.relu(x + x)"), "x must be one value, but is both parameter 'a' and"),
        (relu(wildcard().has_dtype("int8")), "expected int8, found float32"),
        (relu(wildcard().where(lambda value: "too big")), "add at .*: too big"),
    ],
)
def test_a_mismatch_says_where_and_why(pattern, reason):
    assert re.search(reason, pattern.match(traced(lambda a, b: relay.nn.relu(a + b))).reason)


def test_three_adds_not_four():
    def shared(a, b):
        s = a + b
        return (a + s) + s

    target = xrelay.Target("npu", patterns={"p": parse_pattern("s = x + y; (x + s) + s")})
    (body,) = callees(checked(traced(shared), MergeComposite((target,)).run))
    assert op_names(body) == ["add"] * 3
    body.attributes.clear()
    three, four = traced(shared), traced(lambda a, b: (a + (a + b)) + (a + b))
    assert xrelay.structurally_equal(body, functions.get_function(three))
    assert not xrelay.structurally_equal(body, functions.get_function(four))


def test_a_veto_blocks_no_other_match():
    module = traced(lambda a, b: relay.tanh(relay.tanh(relay.tanh(a))))
    pattern = tanh(tanh(wildcard("x")))
    checked(module, lambda m: pattern.partition(m, check=lambda hit: hit["x"].name_hint == "a"))
    assert main_ops(module) == ["call", "tanh"]


def test_parameters_follow_the_pattern_and_only_matched_constants_are_bound():
    module = traced(lambda a, b: (a * 2) * (b + 3))
    pattern = (wildcard() + wildcard()) * (wildcard() * is_constant())
    (body,) = callees(checked(module, pattern.partition))
    assert [arg.name_hint for arg in body.body.block.args] == ["b", None, "a"]
    assert op_names(body).count("constant") == 1


def test_several_roots_expose_an_inner_value():
    def program(a, b):
        s = a + b
        return relay.tanh(s) - relay.nn.relu(s)

    s = wildcard() + wildcard()
    assert not callees(checked(traced(program), relu(s).partition))
    (body,) = callees(checked(traced(program), roots(relu(s), s).partition))
    assert (op_names(body), len(body.function_type.outputs)) == (["add", "nn.relu"], 2)


def test_matches_that_close_a_cycle_only_together_are_not_both_taken():
    def crossed(a, b):
        p, q = relay.exp(a), relay.exp(b)
        return a - q, b - p

    x = wildcard()
    module = checked(traced(crossed), roots(x - wildcard(), exp(x)).partition)
    assert len(callees(module)) == 1


def test_dequantise_op_quantise_is_one_composite():
    def program(a, b):
        scale, zero = np.float32(0.1), np.int8(0)
        x, y = (relay.qnn.quantize(each, scale, zero) for each in (a, b))
        total = relay.qnn.dequantize(x, scale, zero) + relay.qnn.dequantize(y, scale, zero)
        return relay.qnn.quantize(total, scale, zero)

    pattern = parse_pattern("qnn.quantize(_(*qnn.dequantize(_, const, const)), const, const)")
    (body,) = callees(checked(traced(program), pattern.partition))
    assert [each.dtype for each in body.function_type.inputs] == ["int8", "int8"]


def test_a_check_that_raises_names_the_target_and_pattern():
    target = xrelay.Target("npu", patterns={"p": (exp(wildcard()), lambda found: 1 / 0)})
    with pytest.raises(xrelay.Error, match=r"target 'npu': the check of 'npu.p' failed on exp"):
        MergeComposite((target,)).run(traced(lambda a, b: relay.exp(a)))


def test_rewrite_with_a_callback_class():
    class DoubleNegative(DFPatternCallback):
        def __init__(self):
            super().__init__()
            self.x = wildcard()
            self.pattern = is_op("negative")(is_op("negative")(self.x))

        def callback(self, pre, post, node_map):
            return node_map[self.x][0]

    def program(a, b):
        for _ in range(5):
            a = -a
        return a

    assert main_ops(checked(traced(program), DoubleNegative().rewrite)) == ["negative"]


def test_rewrite_once_and_the_limit_on_runs():
    swap = parse_pattern("x + y"), lambda x, y: y + x
    module = traced(lambda a, b: a + b)
    rewrite(Rewrite(*swap, rewrite_once=True), module)
    assert [v.name_hint for v in match(is_op("add"), module).args] == ["b", "a"]
    with pytest.raises(xrelay.Error, match="still changes after 100 runs"):
        rewrite(Rewrite(*swap), module)


def test_rewrite_once_takes_only_the_outermost_match_of_a_recursive_pattern():
    class AddRelu(DFPatternCallback):
        def __init__(self):
            super().__init__(rewrite_once=True)
            more = wildcard()
            self.pattern = tanh(more)
            more.redirect_to(self.pattern | exp(wildcard()))

        def callback(self, pre, post, node_map):
            return relay.nn.relu(post)

    def chain(x):
        return relay.tanh(relay.tanh(relay.tanh(relay.exp(x))))

    module, callback = traced(lambda a, b: (chain(a), chain(b))), AddRelu()
    assert main_ops(rewrite(callback, module)) == ["exp", "tanh", "tanh", "tanh", "nn.relu"] * 2
    assert main_ops(rewrite(callback, module)).count("nn.relu") == 4


class Rebuild(DFPatternCallback):
    def __init__(self, name):
        super().__init__(rewrite_once=True)
        self.pattern = is_op(name)(None)

    def callback(self, pre, post, node_map):
        return relay.Call(post.op, post.args, post.attrs)


@pytest.mark.parametrize("name", ["nn.pad", "gather", "adv_index", "concatenate", "argwhere"])
def test_a_call_is_built_again_from_its_parts(name):
    def program(a, b):
        places = relay.argwhere(a)
        picked = relay.adv_index([b, relay.take(places, 0, axis=1)])
        joined = relay.concatenate([picked, relay.gather(a, 0, np.int32([[1, 0, 1, 0]]))])
        return relay.nn.pad(joined, ((0, 1), (0, 0)), 5.0)

    module = rewrite(Rebuild(name), traced(program))
    assert xrelay.structurally_equal(module, traced(program))


def test_a_rewrite_replaces_an_op_whose_data_decides_a_dim():
    def program(a, b):
        places = relay.argwhere(a > b)
        return relay.zeros((places.shape[0], 2)) + places.astype("float32")

    def replace(x):
        places = relay.argwhere(relay.transpose(x))
        return relay.reverse(places + relay.zeros((places.shape[0], 1), "int32"), 1)

    module = traced(program)
    rewrite(Rewrite(is_op("argwhere")(wildcard("x")), replace, rewrite_once=True), module)
    verify(module)
    for run in partial(xrelay.interpret, module), xrelay.compile(module):
        assert sorted(run(A, B).tolist()) == np.argwhere(A > B).tolist()


def test_a_rewrite_must_keep_the_type():
    module = traced(lambda a, b: relay.exp(a))
    with pytest.raises(xrelay.Error, match=r"gives int8\[n, 4\] in place of float32"):
        rewrite(Rewrite(parse_pattern("exp(x)"), lambda x: x.astype("int8")), module)
    assert main_ops(module) == ["exp"]


def test_rewrite_of_several_roots():
    def joined(x, u, v):
        return relay.split(x @ relay.concatenate([u, v], 1), [u.shape[1]], 1)

    module = traced(lambda a, b: relay.tanh(a @ A) + a @ B)
    rule = Rewrite(parse_pattern("nn.matmul(x, u), nn.matmul(x, v)"), joined)
    assert main_ops(checked(module, rule.rewrite)).count("nn.matmul") == 1
