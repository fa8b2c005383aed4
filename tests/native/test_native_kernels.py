"""The kernel families and their fusion, on sizes around every tile and vector edge."""

import numpy as np
import pytest
from native_helpers import check, families, floats, trace

from xrelay import relay

SIZES = (0, 1, 5, 7, 16, 33, 130)


@pytest.fixture(params=["host", "baseline"])
def cpu(request, monkeypatch):
    monkeypatch.setenv("XRELAY_CPU", request.param)


@pytest.mark.parametrize(("depth", "columns"), [(1, 3), (7, 16), (33, 70), (1100, 40)])
def test_product_with_weights_and_epilogue(cpu, depth, columns):
    w, bias = floats(depth, columns), floats(columns)
    module = trace(
        lambda x, skip: relay.tanh(x @ w * 0.1 + bias) + skip, ("b", "n", depth), ("n", columns)
    )
    exe = check(module, *([floats(2, n, depth), floats(n, columns)] for n in SIZES))
    assert families(exe) == ["matmul"]


@pytest.mark.parametrize("depth", [20, 300, 8300])
def test_a_costly_epilogue_follows_a_block_of_any_height(depth):
    w = floats(depth, 32) / depth**0.5
    module = trace(lambda x: relay.nn.gelu(x @ w), ("n", depth))
    check(module, *([floats(n, depth)] for n in range(4, 27)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_product_of_two_inputs(dtype):
    module = trace(
        lambda a, b: relay.nn.matmul(a, b, transpose_b=True),
        ("p", "n", "k"),
        ("q", "m", "k"),
        dtype=dtype,
    )
    sizes = [
        (3, 3, 7, 5, 33),
        (1, 2, 130, 64, 17),
        (2, 1, 1, 1, 1),
        (2, 2, 3, 0, 4),
        (2, 2, 3, 4, 0),
    ]
    check(
        module,
        *(
            [(floats(p, n, k) * 9).astype(dtype), (floats(q, m, k) * 9).astype(dtype)]
            for p, q, n, k, m in sizes
        ),
    )


def test_epilogue_stores_through_transposes_and_into_a_concatenation():
    u, v = floats(9, 24), floats(9, 24, seed=1)

    def program(x):
        heads = [relay.transpose(relay.reshape(x @ w, (0, 3, 8)), (1, 0, 2)) for w in (u, v)]
        return relay.concatenate(heads, axis=2)

    check(trace(program, ("n", 9)), *([floats(n, 9)] for n in SIZES))


@pytest.mark.parametrize(
    ("equation", "first", "second"),
    [
        ("bqhd,bkhd->bhqk", (2, 5, 3, 8), (2, 7, 3, 8)),
        ("...ij,jkl->l...i", (2, 3, 4), (4, 2, 5)),
        ("...i,...i", (2, 1, 6), (3, 6)),
        ("i,j", (3,), (4,)),
        ("iji,jkjj->ki", (3, 2, 3), (2, 4, 2, 2)),
    ],
)
def test_einsum(equation, first, second):
    module = trace(lambda a, b: relay.einsum([a, b], equation), first, second)
    check(module, [floats(*first), floats(*second)])


def test_einsum_of_three_operands():
    shapes = (2, 3, 4), (4, 2, 5), (5, 2)
    module = trace(lambda a, b, c: relay.einsum([a, b, c], "bij,jbk,kb->ib"), *shapes)
    check(module, [floats(*shape) for shape in shapes])


def test_fusion_does_not_depend_on_how_a_dim_is_computed():
    w = floats(9, 24)
    module = trace(lambda x: relay.tanh(relay.strided_slice(x, [0], [-1], [500]) @ w), ("n", 9))
    assert families(check(module, [floats(1200, 9)])) == ["matmul"]


GELUS = [
    lambda x: x * 0.5 * (1.0 + relay.erf(x / 2**0.5)),
    lambda x: (relay.erf(x * 0.70710678) + 1.0) * x * 0.5,
    lambda x: x * (0.5 * (1.0 + relay.tanh(0.7978845608 * (x + 0.044715 * relay.power(x, 3.0))))),
]


@pytest.mark.parametrize("program", [*GELUS, lambda x: x * 0.5 * (1.0 + relay.erf(x / 1.4))])
def test_gelu_is_recognised_however_it_is_spelled(program):
    x = np.array([*np.linspace(-9, 9, 999), np.nan, np.inf, -np.inf, 1e10, -1e10], np.float32)
    exe = check(trace(program, ("n",)), [x[:999]], [x[999:]], tolerance=2e-7)
    ((label, _),) = next(iter(exe.kernels.values())).run.steps
    assert ("nn.gelu" in label) == (program in GELUS)


def test_a_product_with_two_readers_runs_once():
    w = floats(9, 24)
    module = trace(lambda x: (lambda y: y / relay.sum(y * y, 1, keepdims=True))(x @ w), ("n", 9))
    assert families(check(module, [floats(5, 9)])) == ["matmul", "rows"]


def layer_norm(x, gamma):
    centered = x - relay.mean(x, -1, keepdims=True)
    return centered / relay.sqrt(relay.mean(centered * centered, -1, keepdims=True) + 1e-3) * gamma


def rms_norm(x, gamma):
    y = x * relay.sigmoid(x)
    return y * relay.rsqrt(relay.mean(relay.power(y, 2.0), -1, keepdims=True) + 1e-3) * gamma


def softmax(x, gamma=None):
    powers = relay.exp(x - relay.max(x, -1, keepdims=True))
    return powers / relay.sum(powers, -1, keepdims=True)


@pytest.mark.parametrize("program", [layer_norm, rms_norm, softmax])
def test_row_programs_are_one_kernel(cpu, program):
    module = trace(program, ("n", "c"), ("c",))
    exe = check(module, *([floats(n, c), floats(c)] for n in (0, 3, 300) for c in SIZES))
    assert families(exe) == ["rows"]


@pytest.mark.parametrize("axis", [0, 1, (0, 2), (1, 2), None])
def test_reductions_over_any_axes(axis):
    def program(x):
        return relay.sum(x, axis), relay.max(x, axis), x - relay.mean(x, axis, keepdims=True)

    inputs = [floats(*shape) for shape in [(3, 70, 130), (1, 1, 1), (2, 0, 5), (40, 3, 7)]]
    inputs[-1][5, 1, 2], inputs[-1][7, 0, 0] = np.nan, -np.inf
    check(trace(program, ("a", "b", "c")), *([x] for x in inputs))


def test_a_long_sum_stays_accurate():
    module = trace(lambda x: (relay.mean(x), relay.mean(x, 0)), ("n", 5))
    x = np.full((1 << 20, 5), 0.1, np.float32)
    for mean in check(module)(x):
        np.testing.assert_allclose(mean, 0.1, rtol=2e-5)


def test_argmax_takes_the_first_nan():
    module = trace(lambda x: (relay.argmax(x, 1), relay.argmin(x, 0)), ("n", "m"))
    x = floats(20, 37).round()
    x[3, 30] = x[3, 9] = x[11, 9] = np.nan
    check(module, [x])


@pytest.mark.parametrize("spelling", [relay.nn.softmax, softmax])
def test_attention_is_one_kernel(cpu, spelling):
    def program(q, k, v, mask):
        weights = spelling(q * 0.5 @ relay.transpose(k, (0, 2, 1)) + mask)
        return relay.transpose(relay.where(relay.isnan(weights), 0.0, weights) @ v, (1, 0, 2))

    def arguments(heads, s, t):
        mask = np.where(floats(s, t) > 0.5, -np.inf, 0).astype(np.float32)
        mask[:1] = -np.inf
        mask[1:2, : t // 2] = -np.inf
        return floats(heads, s, 10), floats(heads, t, 10, seed=1), floats(heads, t, 20), mask

    module = trace(program, ("h", "s", 10), ("h", "t", 10), ("h", "t", 20), ("s", "t"))
    sizes = [(3, 1, 1), (2, 7, 33), (1, 130, 70), (1, 50, 800), (2, 0, 3), (2, 3, 0)]
    for_few_queries = ["scores", "weights", "weighted sums", "attention total"]
    exe = check(module, *(arguments(*each) for each in sizes))
    assert families(exe) == [*for_few_queries, "attention"]


def test_layers_of_attention_share_a_copy_of_a_bias_whose_heads_are_innermost():
    def program(x, bias):
        for _ in range(2):
            scores = x @ relay.transpose(x, (0, 2, 1)) + relay.transpose(bias, (2, 0, 1))
            x = relay.nn.softmax(scores) @ x
        return x

    module = trace(program, (3, "n", 16), ("n", "n", 3))
    exe = check(module, *([floats(3, n, 16), floats(n, n, 3)] for n in (0, 1, 49)))
    assert families(exe) == ["copy", "attention", "attention"]


def test_attention_to_values_in_pieces_that_lie_by_columns():
    def program(q, k, old, new):
        values = relay.concatenate([old, relay.transpose(new, (0, 1, 3, 2))], axis=2)
        return relay.nn.attention(q, k, values)

    shapes = (1, 2, 20, 8), (1, 2, 30, 8), (1, 2, 19, 160), (1, 2, 160, 11)
    check(trace(program, *shapes), [floats(*shape) for shape in shapes])


def test_broadcasting_that_is_decided_at_run_time(cpu):
    module = trace(lambda a, b: relay.exp(a) * b + a, ("n", "m"), ("p", "q"))
    shapes = [(5, 37), (1, 37), (5, 1), (1, 1)]
    check(module, *([floats(*a), floats(*b)] for a in shapes for b in shapes))
    check(module, [floats(0, 1), floats(1, 3)])


def test_inputs_may_be_strided_unaligned_and_read_only():
    module = trace(lambda x: relay.nn.softmax(x + 1.0), ("n", "m"))
    x = floats(40, 50)
    x.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    check(module, [x], [x.T], [x[::-2, 3::3]], [np.broadcast_to(x[0], (3, 50))], [unaligned])


def test_constants_may_be_strided():
    w = floats(40, 50)
    module = trace(lambda x: x @ w[::-2, 5:45].T[:, :7] + w[3, ::7][:7], ("n", 40))
    check(module, [floats(9, 40)])


def test_slices_of_slices_do_not_blow_up():
    def program(x):
        for _ in range(30):
            x = relay.strided_slice(x, [1], [2**40]) - relay.strided_slice(x, [0], [-1]) * 0.5
        return x

    check(trace(program, (64,)), [floats(64)])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding(mode):
    def program(x):
        widths = ((1, 0), (2, 3)), ((-1, 2), (x.shape[0] - 4, -1))
        return tuple(relay.nn.pad(x + 1.0, pad_width=each, pad_mode=mode) for each in widths)

    check(trace(program, ("n", "m")), [floats(2, 4)], [floats(5, 40)], [floats(4, 2)])


@pytest.mark.parametrize("how", ["update", "add", "max"])
def test_scatters_with_repeated_indices(how):
    def program(x, i, rows):
        each = relay.broadcast_to(relay.expand_dims(i, 1), rows.shape)
        by_row = relay.scatter_nd(x, relay.expand_dims(i, 0), rows, mode=how)
        return by_row, relay.scatter_elements(by_row, each, -rows, reduction=how) + x

    module = trace(program, (5, "c"), (("n",), "int64"), ("n", "c"))
    check(module, *([floats(5, c), np.array([4, 0, -1, 0]), floats(4, c)] for c in (0, 1, 37)))
