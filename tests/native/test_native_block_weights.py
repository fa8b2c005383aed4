"""Products with weights that stay packed, and products with few rows."""

import ml_dtypes
import numpy as np
import pytest
from emulated_dots import emulate
from native_helpers import assert_close, check, compile_whole, families, fenced, floats, trace

import xrelay
from xrelay import relay
from xrelay.dialects.ops.packed_weights import FORMATS

ROWS = (0, 1, 3, 4, 13)


def blocks(columns, depth, bits, block, zeros=None):
    """The operands of `dequantize_blocks`."""
    rng, count = np.random.default_rng(depth), -(-depth // block)
    codes = rng.integers(0, 256, (columns, count * block * bits // 8), np.uint8)
    codes[0] = 255
    operands = [codes, floats(columns, count)]
    if zeros == "packed":
        operands.append(rng.integers(0, 256, (columns, -(-count * bits // 8)), np.uint8))
    return [*operands, floats(columns, count, seed=1) + 2] if zeros == "floats" else operands


def layer(columns, depth, bits, block, zeros=None, **attributes):
    operands = blocks(columns, depth, bits, block, zeros)
    sizes = {"columns": depth, "bits": bits, "block_size": block, **attributes}
    return trace(
        lambda x: relay.nn.dense(x, relay.qnn.dequantize_blocks(*operands, **sizes)) + 1,
        ("n", depth),
    )


def tied(weights, between=lambda rows: rows):
    """Rows of a table, times the table."""

    def model(ids):
        table = weights()
        rows = relay.take(table, ids, axis=0)
        return rows, relay.nn.dense(between(rows), table)

    return trace(model, (("n",), "int64"))


def whole_numbers(rows, depth, block):
    """Rounding to int8 changes none of these. The first row gives the largest sums."""
    x = np.random.default_rng(rows).integers(-127, 128, (rows, depth)).astype(np.float32)
    x[:1], x[:, ::block] = 127, 127
    return x * 2.0 ** (np.arange(depth) // block % 3).astype(np.float32)


@pytest.mark.parametrize(
    "form",
    [(37, 1000, 4, 32, "packed"), (5, 72, 8, 24, "floats"), (17, 300, 2, 512)],
    ids=str,
)
def test_block_weights_are_decoded_by_the_product(form):
    exe = check(layer(*form), *([floats(rows, form[1])] for rows in (*ROWS, 300)))
    assert "block matmul" in families(exe) and "round" not in families(exe)


@pytest.mark.parametrize(
    ("processor", "form"),
    [
        ("host", (37, 3200, 4, 128)),
        ("host", (9, 40, 2, 16, "floats")),
        ("haswell", (9, 160, 4, 64, "packed")),
        ("haswell", (9, 96, 8, 32)),
        ("znver5", (9, 160, 4, 32)),
        ("neoverse-n1", (7, 48, 8, 16, "packed")),
    ],
    ids=str,
)
def test_products_with_rounded_rows_are_exact(processor, form, monkeypatch):
    emulate(processor, monkeypatch)
    _, depth, _, block, *_ = form
    module = layer(*form, activation_dtype="int8")
    exe = check(module, *([whole_numbers(rows, depth, block)] for rows in ROWS))
    assert "round" in families(exe)


def test_rows_are_rounded_block_by_block_and_keep_what_is_not_finite():
    module = layer(20, 64, 4, 32, activation_dtype="int8")
    exe, x = compile_whole(module), floats(6, 2, 32)
    step = abs(x).max(-1, keepdims=True) / 127
    x, rounded = x.reshape(6, 64), (np.rint(x / step) * step).reshape(6, 64)
    for each in (x, rounded):
        each[0, 3], each[1], each[2] = np.nan, 0, 1e-42
    for rows in (3, 6):
        assert_close(exe(fenced(x[:rows])), xrelay.interpret(module, rounded[:rows]))
    x[0, 3] = np.inf
    assert not np.isfinite(exe(x)[0]).any()


@pytest.mark.parametrize("activation_dtype", ["", "int8"])
def test_float16_models_keep_their_weights_packed(activation_dtype):
    codes, scales = blocks(9, 608, 4, 32)
    scales = (scales / 64).astype(np.float16)
    sizes = {"columns": 608, "block_size": 32, "activation_dtype": activation_dtype}

    def model(x):
        return relay.nn.dense(x, relay.qnn.dequantize_blocks(codes, scales, **sizes))

    rows = ([whole_numbers(n, 608, 32).astype(np.float16) / 64] for n in (1, 7))
    exe = check(trace(model, ("n", 608), dtype="float16"), *rows, tolerance=2e-3)
    assert "block matmul" in families(exe)


def test_rows_that_a_branch_rounds_are_rounded_again_after_it():
    def times(x, columns):
        sizes = {"columns": 32, "block_size": 32, "activation_dtype": "int8"}
        return relay.nn.dense(x, relay.qnn.dequantize_blocks(*blocks(columns, 32, 4, 32), **sizes))

    def model(flag, x):
        return relay.if_(flag, lambda: times(x, 32), lambda: x), times(x, 5)

    check(trace(model, ((), "bool"), (2, 32)), [np.False_, whole_numbers(2, 32, 32)])


@pytest.mark.parametrize(
    ("dtype", "block", "scale_dtype"),
    [(ml_dtypes.int4, 16, np.float16), (np.int8, 32, np.float32), (ml_dtypes.uint4, 0, np.float32)],
)
def test_dequantised_integers_stay_packed(dtype, block, scale_dtype):
    rng, shape = np.random.default_rng(0), (-(-75 // block), 11) if block else (11,)
    codes, zeros = (rng.integers(-128, 128, each).astype(dtype) for each in ((75, 11), shape))
    operands = codes, floats(*shape).astype(scale_dtype), zeros
    attributes = {"axis": 0 if block else 1, "block_size": block}
    module = trace(lambda x: x @ relay.qnn.dequantize(*operands, **attributes), ("n", 75))
    assert "block matmul" in families(check(module, [floats(2, 75)], [floats(9, 75)]))


@pytest.mark.parametrize("name", ["q4_0", "q8_0", "q2_k", "q5_k"])
def test_gguf_blocks_stay_packed(name):
    elements, fields, _ = FORMATS[f"gguf:{name}"]
    size = 5 * 512 // elements * sum(fields)
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8) & 0xBF  # scales are below 2
    module = tied(lambda: relay.qnn.dequantize_packed(data, format=f"gguf:{name}", shape=(5, 512)))
    assert "block matmul" in families(check(module, [np.array([4, 0])], [np.arange(9) % 5]))


def test_rows_are_looked_up_in_packed_weights():
    operands = blocks(6, 40, 4, 16, "packed")
    module = tied(lambda: relay.qnn.dequantize_blocks(*operands, columns=40, block_size=16))
    assert "block matmul" in families(check(module, [np.array([5, -1, 2])]))


def test_a_tied_table_beside_block_weights_is_held_once(tmp_path):
    table = floats(4100, 67)

    def between(rows):
        weights = relay.qnn.dequantize_blocks(*blocks(67, 67, 4, 32), columns=67, block_size=32)
        return relay.nn.dense(rows, weights)

    exe = check(tied(lambda: relay.const(table), between), [np.arange(2)], [np.arange(9)])
    exe.save(tmp_path / "tied.xrx")
    assert (tmp_path / "tied.xrx").stat().st_size < 1.2 * table.nbytes


def test_panels_of_an_input_are_packed_together():
    module = trace(lambda x, w: x @ w, ("n", 40), (40, "m"))
    check(module, *([floats(n, 40), floats(40, m)] for n, m in ((7, 1403), (3, 70), (2, 0))))


def test_one_row_times_a_transposed_input_packs_no_panel():
    module = trace(lambda x, w: relay.nn.dense(x, w) + 1, (1, 1, 300), ("m", 300))
    exe = check(module, *([floats(1, 1, 300), floats(m, 300)] for m in (0, 1, 37)))
    assert "matmul" not in families(exe)


@pytest.mark.parametrize("depth", [48, 51])
def test_one_row_times_an_input_takes_its_vectors_along_the_columns(depth):
    def products(x, w):
        return x @ w + 1, relay.sum(relay.transpose(x) * w, 0)

    module = trace(products, (1, depth), (depth, "m"))
    exe = check(module, *([floats(1, depth), floats(depth, m)] for m in (0, 1, 77)))
    assert set(families(exe)) == {"columns"}


@pytest.mark.parametrize("depth", [3, 2051, 8195])
def test_few_rows_times_panels_of_any_depth(depth):
    w = floats(depth, 21)
    check(trace(lambda x: x @ w, ("n", depth)), *([floats(rows, depth)] for rows in range(5)))


def test_few_rows_give_the_same_bits_however_the_panels_are_dealt():
    w = floats(67, 4500)
    module = trace(lambda x: x @ w, ("n", 67))
    executables = [xrelay.compile(module, threads=threads) for threads in (1, 3, 7)]
    for x in (floats(rows, 67) for rows in (1, 2, 3)):
        first, *others = (exe(x) for exe in executables)
        assert_close(first, x @ w)
        assert all((first == each).all() for each in others)


def test_weights_are_held_as_bfloat16_only_if_that_changes_no_bit(tmp_path):
    exact = floats(2000, 90).astype(ml_dtypes.bfloat16).astype(np.float32)
    inexact = exact.copy()
    inexact.view(np.uint32)[-1, -1] += 1

    def saved_size(w):
        module = trace(lambda x: x @ w, ("n", 2000))
        exe = check(module, *([floats(rows, 2000)] for rows in ROWS))
        assert (exe(np.eye(1, 2000, 1999, np.float32)) == w[-1]).all()
        exe.save(tmp_path / "product.xrx")
        return (tmp_path / "product.xrx").stat().st_size

    assert saved_size(exact) < 0.6 * saved_size(inexact)


@pytest.mark.parametrize("columns", [43, 128])
def test_wide_tiles_widen_bfloat16_in_pairs(columns, monkeypatch):
    emulate("znver5", monkeypatch)
    w = floats(301, columns).astype(ml_dtypes.bfloat16).astype(np.float32)
    check(trace(lambda x: x @ w, ("n", 301)), *([floats(rows, 301)] for rows in (1, 3, 7)))


@pytest.mark.parametrize("block", [16, 32])
def test_scales_that_are_exactly_bfloat16(block):
    codes, scales = blocks(300, 224, 4, block)
    scales = scales.astype(ml_dtypes.bfloat16).astype(np.float32)
    module = tied(lambda: relay.qnn.dequantize_blocks(codes, scales, columns=224, block_size=block))
    assert "block matmul" in families(check(module, [np.arange(2)], [np.arange(9)]))


@pytest.mark.parametrize("activation_dtype", ["", "int8"])
def test_long_sums_of_blocks(activation_dtype):
    depth = 1 << 18
    operands = np.full((3, depth // 2), 0xFF, np.uint8), np.full((3, depth // 32), 0.1, np.float32)
    sizes = {"columns": depth, "bits": 4, "block_size": 32, "activation_dtype": activation_dtype}
    exe = compile_whole(
        trace(
            lambda x: relay.nn.dense(x, relay.qnn.dequantize_blocks(*operands, **sizes)),
            ("n", depth),
        )
    )
    x = np.full((6, depth), [[0.1], [0.7], [1], [1], [1.3], [3]], np.float32)
    x[2, :32], x[3, :32] = 2**24, 2**30
    for rows in (x[:3], x):
        np.testing.assert_allclose(exe(rows) / rows.sum(1, float, keepdims=True), 0.7, rtol=2e-5)
