"""If, Loop, Scan, sequences, optionals and functions, against onnxruntime."""

import numpy as np
import pytest
from onnx_support import assert_agrees, assert_same, floats, model

import xrelay


def test_loop_with_a_growing_value_and_captures():
    source = model("""
    g (float[n, 2] x, float[2] w, int64 count) => (float[?, 2] grown, float[?, 2] sums) {
      start = Relu(x)
      grown, sums = Loop(count, "", start) <
          body = b (int64 i, bool c, float[?, 2] old) => (bool d, float[?, 2] new, float[2] sum) {
        d = Identity(c)
        scaled = Mul(x, w)
        new = Concat<axis = 0>(old, scaled)
        zero = Constant<value_ints = [0]>()
        sum = ReduceSum<keepdims = 0>(new, zero)
      }>
    }""")
    feeds = ({"x": floats(n, 2), "w": floats(2), "count": c} for n, c in ((3, 4), (1, 1), (2, 0)))
    assert_agrees(source, *feeds)


WHILE = """
g (float x, float limit) => (float y, float[?] trace) {
  go = Less(x, limit)
  y, trace = Loop("", go, x) <
      body = b (int64 i, bool c, float old) => (bool d, float new, float seen) {
    one = Constant<value_float = 1.0>()
    new = Add(old, one)
    d = Less(new, limit)
    seen = Identity(old)
  }>
}"""


def test_while_loop_runs_deeper_than_the_python_stack():
    limits = (3000, 3, -1)
    assert_agrees(model(WHILE), *({"x": np.float32(0), "limit": np.float32(n)} for n in limits))


def test_loop_keeps_shapes_that_it_captures_and_that_it_does_not_change():
    source = model("""
    g (float[n, m] x) => (float[?, ?] y, float[?, ?, ?] all) {
      shape = Shape(x)
      count = Size(x)
      flat = Flatten<axis = 0>(x)
      y, all = Loop(count, "", flat) <
          body = b (int64 i, bool c, float[?, ?] old)
              => (bool d, float[?, ?] new, float[?, ?] row) {
        d = Identity(c)
        new = Tanh(old)
        row = Reshape(new, shape)
      }>
    }""")
    module = assert_agrees(source, {"x": floats(2, 3)}, {"x": floats(1, 1)})
    assert xrelay.shape_function(module)((2, 3)) == [(1, 6), (6, 2, 3)]


def test_nested_loops_with_dims_that_the_data_decides():
    source = model("""
    g (float[n] x, int64 count) => (float[?] y, int64[?, ?, ?] found) {
      zero = Constant<value_float = 0.0>()
      positive = Greater(x, zero)
      picked = Compress(x, positive)
      y, found = Loop(count, "", picked) <
          body = b (int64 i, bool c, float[?] old) => (bool d, float[?] new, int64[?, ?] where) {
        d = Identity(c)
        where = NonZero(x)
        new = Loop(i, c, old) <body = e (int64 j, bool p, float[?] a) => (bool q, float[?] z) {
          q = Identity(p)
          z = Concat<axis = 0>(a, picked)
        }>
      }>
    }""")
    assert_agrees(source, {"x": floats(7), "count": 3}, {"x": floats(2), "count": 1})


def test_scan_along_any_axis_in_either_direction():
    source = model("""
    g (float[k] state, float[k, t] a, float[u, k] b)
        => (float[k] last, float[k, t] p, float[t, k] q) {
      last, p, q = Scan(state, a, b) <
        num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
        scan_output_axes = [1, 0], scan_output_directions = [1, 0],
        body = f (float[k] s, float[k] x, float[k] y) => (float[k] n, float[k] v, float[k] w) {
          v = Mul(s, x)
          n = Add(v, y)
          w = Sub(n, state)
        }>
    }""")
    feeds = [{"state": floats(3), "a": floats(3, t), "b": floats(t, 3, seed=1)} for t in (4, 1)]
    module = assert_agrees(source, *feeds)
    with pytest.raises(xrelay.Error, match=r"scanned axes are equal|must have shape"):
        xrelay.interpret(module, floats(3), floats(3, 2), floats(4, 3))


SQUEEZE_IF_ONE = """
g (float[{}, 3] x) => (float[3] y) {{
  rows = Shape<end = 1>(x)
  one = Constant<value_ints = [1]>()
  single = Equal(rows, one)
  y = If(single) <
    then_branch = t ()
        => (float[3] a) {{ zero = Constant<value_ints = [0]>()  a = Squeeze(x, zero) }},
    else_branch = e () => (float[?, 3] b) {{ b = Identity(x) }}>
}}"""


def test_a_decided_branch_may_choose_the_rank():
    assert_agrees(model(SQUEEZE_IF_ONE.format(1)), {"x": floats(1, 3)})
    open_model = model(SQUEEZE_IF_ONE.format("n"))
    with pytest.raises(xrelay.Error, match=r"If at node 'y'.*ranks \[1, 2\].*fixing n"):
        xrelay.load(open_model)
    x = floats(2, 3)
    assert_same(xrelay.interpret(xrelay.load(open_model, shapes={"x": (2, 3)}), x), x)


def test_a_branch_that_does_not_run_cannot_fail():
    source = model("""
    g (float[n] x, bool c) => (float[?] y) {
      y = If(c) <
        then_branch = t ()
            => (float[?] a) { five = Constant<value_ints = [5]>()  a = Reshape(x, five) },
        else_branch = e () => (float[?] b) { b = Concat<axis = 0>(x, x) }>
    }""")
    assert_agrees(source, {"x": floats(5), "c": True}, {"x": floats(2), "c": False})


def test_known_sequences_leave_no_list_and_may_mix_ranks():
    source = model("""
    g (float[4, n] x, float[2] v) => (float[?, ?] y, float[2] z, int64 count) {
      parts = SplitToSequence<keepdims = 0>(x)
      one = Constant<value_int = 1>()
      fewer = SequenceErase(parts, one)
      y = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
      single = SequenceConstruct(x)
      mixed = SequenceInsert(single, v)
      z = SequenceAt(mixed, one)
      count = SequenceLength(fewer)
    }""")
    assert "List" not in str(assert_agrees(source, {"x": floats(4, 3), "v": floats(2)}))


EDITS = """
g (seq(float[?]) s, float[n] x, int64 at)
    => (seq(float[?]) more, seq(float[?]) fewer, float[?] item, float[?] all) {
  more = SequenceInsert(s, x, at)
  fewer = SequenceErase(more, at)
  item = SequenceAt(more, at)
  all = ConcatFromSequence<axis = 0>(more)
}"""


def test_sequences_at_run_time():
    items = [floats(n, seed=n) for n in (1, 2, 3)]
    module = assert_agrees(
        model(EDITS), *({"s": items, "x": floats(4), "at": p} for p in range(-3, 4))
    )
    for position in (4, -5, 2**40):
        with pytest.raises(xrelay.Error):
            xrelay.interpret(module, items, floats(4), position)


def test_a_loop_fills_a_sequence():
    source = model("""
    g (float[n, 2] x) => (float[?, 2] y, seq(float[?, ?]) chunks) {
      rows = SplitToSequence<keepdims = 0>(x)
      count = SequenceLength(rows)
      empty = SequenceEmpty()
      filled = Loop(count, "", empty) <
          body = b (int64 i, bool c, seq(float[2]) old) => (bool d, seq(float[2]) new) {
        d = Identity(c)
        row = SequenceAt(rows, i)
        negated = Neg(row)
        new = SequenceInsert(old, negated)
      }>
      y = ConcatFromSequence<axis = 0, new_axis = 1>(filled)
      two = Constant<value_int = 2>()
      chunks = SplitToSequence(x, two)
    }""")
    assert_agrees(source, {"x": floats(5, 2)}, {"x": floats(1, 2)})


def test_a_sequence_is_mapped_and_stacked_by_loops():
    source = model("""
    g (seq(float[?]) s, seq(float[?]) t, float bias) => (seq(float[?]) sums, float[?, ?] stack) {
      sums = SequenceMap(s, bias, t) <body = b (float[?] x, float c, float[?] y) => (float[?] z) {
        z = Sum(x, c, y)
      }>
      stack = ConcatFromSequence<axis = -1, new_axis = 1>(sums)
    }""")
    items = [floats(2, seed=seed) for seed in range(3)]
    module = assert_agrees(source, {"s": items, "t": items[::-1], "bias": np.float32(1)})
    assert str(module).count("relay.loop") == 2
    with pytest.raises(xrelay.Error, match="the list is empty"):
        xrelay.interpret(module, [], [], 1.0)


def test_an_optional_input_may_be_none():
    source = model("""
    g (float[2] x, optional(float[2]) bias) => (float[2] y) {
      given = OptionalHasElement(bias)
      y = If(given) <
        then_branch = t () => (float[2] a) { b = OptionalGetElement(bias)  a = Add(x, b) },
        else_branch = e () => (float[2] c) { c = Neg(x) }>
    }""")
    assert_agrees(
        source, {"x": floats(2), "bias": floats(2, seed=1)}, {"x": floats(2), "bias": None}
    )


LOCAL = ', "local" : 1'


def test_local_functions_take_attributes_defaults_and_omitted_inputs():
    source = model(
        """
    g (float[n] x) => (float[n] y) <float top = {0.25}> {
      a = local.Twice<slope = 0.5>(x, top)
      y = local.Step(a)
    }
    <domain: "local", opset_import: ["" : 18]>
    Step <alpha: float = 0.1> (x, high) => (y) {
      a = LeakyRelu<alpha: float = @alpha>(x)
      y = Clip(a, "", high)
    }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Twice <slope> (x, high) => (y) {
      a = local.Step<alpha: float = @slope>(x, high)
      y = local.Step<alpha: float = @slope>(a)
    }""",
        imports=LOCAL,
    )
    x = floats(9)
    expected = np.where(x < 0, x * np.float32(0.025), np.minimum(x, np.float32(0.25)))
    assert_same(xrelay.interpret(xrelay.load(source), x), expected)


def calling_functions(count, last):
    header = f'<domain: "local", opset_import: ["" : 18{LOCAL}]>'
    bodies = [f"a = local.F{i + 1}(x)  y = local.F{i + 1}(a)" for i in range(count)] + [last]
    text = "".join(f"{header} F{i} (x) => (y) {{ {body} }}\n" for i, body in enumerate(bodies))
    return model(f"g (float x) => (float y) {{ y = local.F0(x) }}\n{text}", imports=LOCAL)


def test_functions_that_never_end_or_explode_are_refused():
    with pytest.raises(xrelay.Error, match="calls itself"):
        xrelay.load(calling_functions(2, "y = local.F0(x)"))
    with pytest.raises(xrelay.Error, match="expand to more than"):
        xrelay.load(calling_functions(60, "y = Neg(x)"))


SQUEEZE_THEN_READ = """
g (float[n, k] x) => (float[] y, float[] z) <int64 one = {1}, int64[1] last = {-1}> {
  shape = Shape(x)
  size = Gather(shape, one)
  is_one = Equal(size, one)
  t = If(is_one) <
    then_branch = a () => (float[] p) { p = Squeeze(x, last) },
    else_branch = b () => (float[] q) { q = Identity(x) }>
  z = Neg(x)
  r = Relu(t)
  READER
}"""


def test_if_takes_in_its_readers_until_the_ranks_agree():
    source = model(SQUEEZE_THEN_READ.replace("READER", "s = Add(r, t) y = Reshape(s, last)"))
    assert_agrees(source, {"x": floats(2, 1)}, {"x": floats(2, 3)})


def test_dims_must_choose_the_only_branch_that_fits_its_readers():
    text = SQUEEZE_THEN_READ.replace("Squeeze", "ReduceSum<keepdims = 0>")
    module = xrelay.load(model(text.replace("READER", 'y = Einsum<equation = "i,j->ij">(r, t)')))
    x = np.float32([[-1], [2]])
    assert xrelay.compile(module)(x)[0].tolist() == [[0, 0], [-2, 4]]
    with pytest.raises(xrelay.Error, match="avoid its else_branch"):
        xrelay.interpret(module, floats(2, 3))


def test_loop_body_may_declare_its_index_as_a_vector():
    source = model("""
    g (int64 count) => (int64[?, 2] y) {
      y = Loop(count, "") <body = b (int64[1] i, bool[1] go) => (bool[1] on, int64[2] row) {
        on = Identity(go)
        row = Concat<axis = 0>(i, i)
      }>
    }""")
    assert xrelay.interpret(xrelay.load(source), 2).tolist() == [[0, 0], [1, 1]]


def test_a_guard_of_a_scan_names_the_scan():
    source = model("""g (float[n] a, float[m] b) => (float[?] y) {
      y = Scan<num_scan_inputs = 2, body = f (float p, float q) => (float r) {
        r = Add(p, q)
      }>(a, b)
    }""")
    with pytest.raises(xrelay.Error, match="Scan at node 'y' needs that the scanned axes"):
        xrelay.interpret(xrelay.load(source), floats(3), floats(2))
