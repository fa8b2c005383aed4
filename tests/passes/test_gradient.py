"""Gradients through the language, of gradients, and of third parties' ops; and the errors."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from gradient_support import check_gradient, check_values, runner
from language_support import op_counts, program
from shape_support import parse

import xrelay
from xrelay import relay
from xrelay.dialects import functions
from xrelay.dialects.definition import DEFINITIONS, OpDef
from xrelay.dialects.ir.base import OPS
from xrelay.dialects.ir.verify import verify
from xrelay.dialects.state import add_states

ROOT = Path(__file__).parents[2]
MACHINERY = {"closure", "apply", "ref", "ref_read", "ref_write"}
X, Y = np.array([0.3, -0.7, 0.9]), np.array([0.5, 0.2, -0.4])


def text(body, before=""):
    main = f"def @main(%x: V, %y: V, %n: int32) {{ {body} }}"
    return program(f"{before}\n{main}".replace("V", "Tensor[(3), float64]"))


def traced(function):
    vector = relay.tensor(("k",), "float64")
    return relay.trace(function, x=vector, y=vector, n=relay.tensor((), "int32"))


POWER = "def @power(%x: V, %n: int32) -> V { if (%n == 0) { %x } else { %x * @power(%x, %n - 1) } }"
TREE = """type Tree { Leaf(V), Node(Tree, fn (V) -> V, Tree) }
def @grow(%x: V, %n: int32) -> Tree {
  if (%n == 0) { Leaf(%x) }
  else { Node(@grow(sin(%x), %n - 1), fn (%a: V) { %a * %x }, @grow(%x * %x, %n - 1)) }
}
def @fold(%t: Tree) -> V {
  match (%t) { Leaf(%v) => %v, Node(%l, %f, %r) => %f(@fold(%l)) + @fold(%r) }
}"""
FIRST_ORDER = {
    "shared": lambda: text("let %a = %x * %y; %a * %a + %x"),
    "tuple": lambda: text("let %t = (%x * %y, (%n, sin(%x))); %t.0 * %t.1.1"),
    "closure": lambda: text("let %f = fn (%a: V) { tanh(%a * %y) }; %f(%f(%x))"),
    "reference": lambda: text(
        "let %r = ref(%x); ref_write(%r, ref_read(%r) * %y); ref_read(%r) * ref_read(%r)"
    ),
    "list": lambda: text("@foldl(fn (%a: V, %b: V) { %a * sin(%b) }, %x, Cons(%y, Cons(%x, Nil)))"),
    "known recursion": lambda: text("@power(%x * %y, 3)", POWER),
    "branch": lambda: text("if (%n > 1) { %x * %y } else { if (%n > 0) { exp(%x) } else { %y } }"),
    "branch of tuples": lambda: text(
        "let %t = if (%n > 1) { (%x * %y, %x) } else { (%y, %y) }; %t.0 * %t.1"
    ),
    "branch of two sizes": lambda: traced(
        lambda x, y, n: relay.if_(n > 1, lambda: relay.concatenate([x, y]), lambda: x * y) ** 3
    ),
    "size from data": lambda: traced(
        lambda x, y, n: relay.sin(relay.take(x * y, relay.argwhere(x > 0)))
    ),
    "loop": lambda: traced(
        lambda x, y, n: relay.loop(lambda i, a, b: (relay.tanh(a * b), a + y), x, y, count=n)[0]
    ),
    "stack": lambda: traced(
        lambda x, y, n: relay.sin(relay.loop(lambda i, a: (a * y, a * x), x, count="k")[1])
    ),
    "slices": lambda: traced(loop_over_slices),
    "while": lambda: traced(
        lambda x, y, n: relay.loop(
            lambda i, a: relay.loop(lambda j, b: b + y * y, a * 1.5, count=n),
            x * x,
            condition=lambda a: relay.sum(a) < 6,
        )
    ),
}  # fmt: skip


def loop_over_slices(x, y, n):
    matrix = relay.stack([x, y * x], 0)

    def step(index, total):
        return total * relay.take(matrix, index, axis=1) + relay.take(y, n, axis=0) * relay.sum(y)

    return relay.loop(step, np.ones(2), count=n + 2)


def loop_with_reference(x, y, n):
    cell = relay.ref(x)

    def step(index):
        relay.ref_write(cell, relay.sin(relay.ref_read(cell)) * y)
        return relay.ref_read(cell) * x

    return relay.sin(relay.loop(step, count=n)) * relay.ref_read(cell)


HIGHER_ORDER = {
    "recursion": lambda: text("@power(%x, %n) * %y", POWER),
    "local recursion": lambda: text(
        "let %f = fn (%a: V, %i: int32) -> V { if (%i == 0) { %a } else { %f(%a * %y, %i - 1) } };"
        "%f(%x, %n)"
    ),
    "chosen closure": lambda: text(
        "let %f = if (%n > 1) { fn (%a: V) { %a * %y } } else { fn (%a: V) { sin(%a) } }; %f(%x)"
    ),
    "data type": lambda: text("@fold(@grow(%x * %y, %n))", TREE),
    "generic": lambda: text(
        "@repeat(%n, fn (%a: V) { sin(%a) * %y }, %x)",
        "def @repeat[A](%n: int32, %f: fn (A) -> A, %v: A) -> A {"
        "if (%n == 0) { %v } else { @repeat(%n - 1, %f, %f(%v)) } }",
    ),
    "growing loop": lambda: traced(
        lambda x, y, n: relay.loop(
            lambda i, a: relay.concatenate([relay.sin(a), y * relay.sum(a)]), x, count=n
        )
    ),
    "loop with a reference": lambda: traced(loop_with_reference),
}


@pytest.mark.parametrize("name", [*FIRST_ORDER, *HIGHER_ORDER])
def test_programs(name):
    module = (FIRST_ORDER | HIGHER_ORDER)[name]()
    before, two = str(module), (X, Y, np.int32(2))
    derived = check_gradient(module, *two)
    assert str(module) == before
    if name in ("closure", "branch", "stack", "recursion"):
        assert xrelay.structurally_equal(derived, parse(str(derived)))
        check_gradient(derived, *two, of=1, wrt=[1])
    xrelay.apply(derived, "partial-eval")
    verify(derived)
    assert MACHINERY.isdisjoint(op_counts(derived)) == (name in FIRST_ORDER)
    for count in (0, 3):
        check_values(runner(module), runner(derived), (X, Y, np.int32(count)))


def test_compiled_recursion():
    derived, args = xrelay.gradient(HIGHER_ORDER["recursion"]()), (X, Y, np.int32(2))
    for pair in zip(xrelay.compile(derived)(*args), xrelay.interpret(derived, *args), strict=True):
        np.testing.assert_allclose(*pair)


def test_deep_recursion():
    derived = xrelay.gradient(text("@power(%x, %n)", POWER), "x")
    _, slope = xrelay.interpret(derived, np.ones(3), Y, np.int32(1100))
    np.testing.assert_equal(slope, 1101)


def test_inputs_with_structure():
    module = program("""def @main(%xs: List[float32], %t: (float32, float32)) {
      @foldl(fn (%a: float32, %b: float32) { %a * %b }, %t.0, %xs) }""")
    items, pair = list(np.float32([2, 3])), tuple(np.float32([5, 7]))
    assert xrelay.interpret(xrelay.gradient(module), items, pair) == (30, [15, 10], (6, 0))


def test_integers_in_an_input_have_a_gradient_of_zero():
    module = program("def @main(%t: (float32, int32, (bool, List[int32]))) { %t.0 * %t.0 }")
    given = np.float32(3), np.int32(7), (np.True_, [np.int32(4)])
    assert xrelay.interpret(xrelay.gradient(module), given) == (9, (6, 0, (False, [0])))


def test_the_pass_takes_names_and_positions():
    module = traced(lambda x, y, n: (x, x * y))
    xrelay.apply(module, "gradient{wrt=1,x of=output1}")
    np.testing.assert_equal(xrelay.interpret(module, X, Y, np.int32(0)), (X * Y, X, Y))


def test_choice_of_inputs():
    module = traced(lambda x, y, n: (x * y, x))
    derived = xrelay.gradient(module, ["y", np.int64(0)])
    assert functions.output_names(functions.get_function(derived))[1:] == ["grad_y", "grad_x"]
    np.testing.assert_equal(xrelay.interpret(derived, x=X, y=Y, n=np.int32(0)), (X * Y, X, Y))
    for wrt, message in (("z", "no input 'z'"), ("n", "'n' is int32"), ([3], "no input 3")):
        with pytest.raises(xrelay.Error, match=message):
            xrelay.gradient(module, wrt)
    with pytest.raises(xrelay.Error, match="the result 'output0' is bool"):
        xrelay.gradient(traced(lambda x, y, n: x < y))


@pytest.mark.parametrize("through", [lambda x: x, lambda x: relay.ref_read(relay.ref(x))])
def test_states_are_kept(through):
    vector = relay.tensor((3,), "float64")
    module = relay.trace(lambda x, h: (through(x) * h, h + x), x=vector, h=vector)
    add_states(functions.get_function(module), {"h": "output1"})
    session = xrelay.compile(xrelay.gradient(module), targets=[]).session()
    np.testing.assert_equal([session(X), session(Y)], [(0 * X, 0 * X), (X * Y, X)])


def test_broadcast_at_run_time():
    a, b = (relay.tensor((name,), "float64") for name in "ab")
    module = relay.trace(lambda x, y: relay.sin(x * y), x=a, y=b)
    for inputs in ((X, Y), (X[:1], Y), (X, Y[:1]), (X[:0], Y[:1])):
        check_gradient(module, *inputs)


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (relay.nn.relu, [0, -1, 2], [0, 0, 1]),
        (relay.max, [2, 2, 1], [0.5, 0.5, 0]),
        (relay.prod, [2, 0, 3], [0, 6, 0]),
        (relay.cumprod, [2, 0, 3], [1, 8, 0]),
        (relay.sigmoid, [-1000, 0, 1000], [0, 0.25, 0]),
        (lambda x: x**0 + x**2, [0, -1, 1], [0, -2, 2]),
        (lambda x: relay.nn.max_pool1d(relay.reshape(x, (1, 1, 3)), 2), [1, 1, 1], [1, 1, 0]),
    ],
)
def test_awkward_points(function, x, slope):
    derived = xrelay.gradient(relay.trace(lambda x: function(x), x=relay.tensor((3,))))
    np.testing.assert_equal(xrelay.interpret(derived, np.float32(x))[1], slope)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, n: relay.prod(x),
        lambda x, y, n: relay.cumprod(x),
        lambda x, y, n: relay.scatter_elements(y, np.int64([1, 1, 1]), x, reduction="mul"),
    ],
)
def test_second_gradients_at_zeros(function):
    once = xrelay.gradient(traced(function), "x")
    first, second = runner(once), runner(xrelay.gradient(once, of=1))
    for x in ([2.0, 0, 3], [0.0, 3, 0], [0.0, 0, 0]):
        check_values(first, second, (np.array(x), Y, np.int32(0)), of=1)


def test_a_second_gradient_at_the_power_zero():
    twice = xrelay.gradient(xrelay.gradient(traced(lambda x, y, n: x**y)), "y", of=1)
    np.testing.assert_allclose(xrelay.interpret(twice, abs(X), 0 * Y, np.int32(0))[1], 1 / abs(X))


def test_random_numbers_are_drawn_once():
    def noisy(x, y, n):
        return relay.if_(
            n > 0,
            lambda: x * relay.random.uniform((3,), "float64"),
            lambda: x * relay.ones((3,), "float64"),
        )

    result, slope = xrelay.interpret(xrelay.gradient(traced(noisy), "x"), X, Y, np.int32(1))
    np.testing.assert_allclose(slope * X, result)


@pytest.fixture
def cube():
    class Cube(OpDef, name="my.cube"):
        def infer(self, rules, data):
            return data

        def compute(self, data):
            return data**3

    yield Cube
    del DEFINITIONS["my.cube"], OPS["relay.my.cube"]


def test_own_rule(cube):
    cube.gradient = lambda self, relay, grad, result, data: 3 * data * data * grad
    check_gradient(traced(lambda x, y, n: relay.my.cube(x * y)), X, Y, np.int32(0))


@pytest.mark.parametrize("is_higher_order", [False, True])
def test_missing_rule(cube, is_higher_order):
    def function(x, y, n):
        product = relay.my.cube(y) * relay.my.cube(relay.floor(x)) * x
        return loop_with_reference(product, x, n) if is_higher_order else product

    check_gradient(traced(function), X, Y, np.int32(2), wrt=[0])
    with pytest.raises(xrelay.Error, match=r"my.cube at .*test_gradient.py:\d+:1: has no gradient"):
        xrelay.gradient(traced(function))


def test_the_example_learns():
    accuracy, step = runpy.run_path(str(ROOT / "examples/training.py"))["train"](steps=300)
    assert accuracy > 0.9
    assert not step.report.fallbacks


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float16", 1e-4), ("float32", 1e-30), ("float32", 1e30), ("float64", 1e-200)],
)
def test_the_slopes_of_a_product_that_is_out_of_range(dtype, scale):
    def scattered(x):
        return relay.scatter_elements(np.ones(1, dtype), np.int64([0, 0, 0]), x, reduction="mul")

    x = np.array([scale, -2 * scale, 3], dtype)
    a, b, c = x.tolist()
    cases = {relay.prod: [b * c, a * c, a * b], scattered: [b * c, a * c, a * b]}
    if dtype != "float64":
        cases[relay.cumprod] = [1 + b + b * c, a + a * c, a * b]
    for function, exact in cases.items():
        derived = xrelay.gradient(
            relay.trace(lambda x, f=function: f(x), x=relay.tensor((3,), dtype))
        )
        with np.errstate(over="ignore"):
            exact = np.array(exact, dtype)
        tolerance = max(4 * np.finfo(dtype).eps, 1e-12)
        np.testing.assert_allclose(xrelay.interpret(derived, x)[1], exact, rtol=tolerance)
