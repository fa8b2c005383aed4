"""Convolutions, pools and resizing on the native target, against the interpreter."""

import dataclasses
import functools
import random

import numpy as np
import pytest
from native_helpers import (
    check,
    families,
    floats,
    listings,
    plan_of,
    trace,
    use_cache,
    use_cpu,
    use_vectors,
    use_winograd,
)

import xrelay
from xrelay import relay
from xrelay.targets.native.llvm.cpu import current_cpu

nn = relay.nn


def spoilt(array):
    """A copy with a NaN and both infinities in it."""
    array = array.copy()
    if array.size:
        places = np.random.default_rng(array.size).integers(array.size, size=3)
        array.flat[places] = np.nan, np.inf, -np.inf
    return array


def images(choose, channels, least, letters, layout):
    """A shape in the layout, some of whose dims are symbols, and arrays that fit it."""
    fixed = {"N": choose([1, 2]), "C": channels}
    fixed |= {letter: size + choose(range(9)) for letter, size in zip(letters, least)}
    free = [letter for letter in "N" + letters if choose([True, False])]
    other = fixed | {letter: fixed[letter] + choose([1, 6]) for letter in free}
    empty = fixed | ({"N": 0} if "N" in free else {})
    first, second, third = (floats(*(each[c] for c in layout)) for each in (fixed, other, empty))
    shape = tuple(letter.lower() if letter in free else fixed[letter] for letter in layout)
    return shape, [first, np.asfortranarray(second), spoilt(second), third]


def sliding(choose):
    """The spatial letters, a kernel, the least sizes that it fits in, and attributes."""
    rank = choose([1, 2, 2, 2, 3])
    sizes = [1, 2, 3, 3, 5, 11] if rank < 3 else [1, 2, 3]
    kernel, strides, dilation = (
        tuple(choose(options) for _ in range(rank)) for options in (sizes, [1, 1, 2, 3], [1, 1, 2])
    )
    options = {"strides": strides, "dilation": dilation}
    if choose(range(5)):
        options["padding"] = tuple(choose([0, 1, 2]) for _ in range(2 * rank))
    else:
        options["auto_pad"] = choose(["same_upper", "same_lower"])
    return "DHW"[-rank:], kernel, [(k - 1) * d + 1 for k, d in zip(kernel, dilation)], options


@pytest.mark.parametrize("seed", range(36))
def test_random_convolutions(seed):
    choose = random.Random(seed).choice
    letters, kernel, least, options = sliding(choose)
    groups, inputs, outputs = choose(
        [
            (1, 3, 20),
            (1, 17, 33),
            (1, 16, 1),
            (1, 1, 1),
            (3, 5, 9),
            (4, 1, 2),
            (3, 1, 1),
            (21, 1, 1),
            (5, 4, 4),
            (3, 8, 8),
        ]
    )
    layout = choose(["NC" + letters, f"N{letters}C"])
    name, weight = f"conv{len(letters)}d", floats(groups * outputs, inputs, *kernel)
    if seed % 3 == 0:
        name, weight = f"{name}_transpose", floats(groups * inputs, outputs, *kernel)
        options["output_padding"], least = choose([0, 1]), [5] * len(letters)
    shape, arrays = images(choose, groups * inputs, least, letters, layout)
    is_constant, bias = choose([True, True, False]), floats(groups * outputs)

    def layer(x, w):
        w = weight if is_constant else w
        y = getattr(nn, name)(x, w, groups=groups, data_layout=layout, **options)
        return nn.relu(nn.bias_add(y, bias, axis=layout.index("C")))

    check(trace(layer, shape, weight.shape), *([each, weight] for each in arrays))


@pytest.mark.parametrize("seed", range(20))
def test_random_pools(seed):
    choose = random.Random(seed).choice
    letters, kernel, least, options = sliding(choose)
    kind, layout = choose(["max", "avg"]), choose(["NC" + letters, f"N{letters}C"])
    for flag in ["ceil_mode", "drop_padded_window"] + ["count_include_pad"] * (kind == "avg"):
        options[flag] = choose([True, False])
    shape, arrays = images(choose, choose([1, 3, 8, 21, 32]), least, letters, layout)
    pool = getattr(nn, f"{kind}_pool{len(letters)}d")
    module = trace(lambda x: pool(x, pool_size=kernel, layout=layout, **options), shape)
    check(module, *([each] for each in arrays))


@pytest.mark.parametrize("seed", range(16))
def test_random_resizing(seed):
    choose = random.Random(seed).choice
    modes = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    options = {
        "method": choose(["nearest_neighbor", "linear"]),
        "coordinate_transformation_mode": choose([*modes.split(), "tf_half_pixel_for_nn"]),
        "rounding_method": choose(["", "ceil", "round", "round_prefer_floor", "round_prefer_ceil"]),
    }
    name, sizes = choose([("scales", [0.5, 1.0, 1.5, 2.0, 3.0]), ("size", [1, 4, 7, 12])])
    options[name] = choose(sizes), choose(sizes)
    layout = choose(["NCHW", "NHWC"])
    shape, arrays = images(choose, choose([1, 19]), (2, 2), "HW", layout)
    axes = layout.index("H"), layout.index("W")
    module = trace(lambda x: relay.image.resize(x, axes=axes, **options), shape)
    check(module, *([each] for each in arrays))


@pytest.mark.parametrize(
    ("side", "size", "inputs", "outputs", "padding"),
    [(4, ("h", "w"), 32, 48, 1), (4, ("h", "w"), 35, 29, (0, 2, 1, 0)), (2, (13, 14), 96, 96, 1)],
)
def test_winograd_keeps_infinities_where_they_belong(
    monkeypatch, side, size, inputs, outputs, padding
):
    use_winograd(monkeypatch, side)
    weight = floats(outputs, inputs, 3, 3)
    module = trace(lambda x: nn.conv2d(x, weight, padding=padding), ("n", inputs, *size))
    sizes = [(7, 5), (2, 1), (30, 41)] if "h" in size else [size]
    arrays = [floats(batch, inputs, *each) for each in sizes for batch in (0, 1, 5)]
    exe = check(module, *([each] for each in arrays), *([spoilt(each)] for each in arrays))
    assert "winograd" in families(exe)


@pytest.mark.parametrize(("dilation", "padding"), [(2, 2), ((1, 3), (0, 1, 2, 5))])
def test_winograd_with_dilation(monkeypatch, dilation, padding):
    use_winograd(monkeypatch, 4)
    weight = floats(32, 32, 3, 3)
    layer = functools.partial(nn.conv2d, dilation=dilation, padding=padding)
    module = trace(lambda x: nn.relu(layer(x, weight)), (2, 32, "h", "w"))
    exe = check(module, [floats(2, 32, 1, 1)], [spoilt(floats(2, 32, 21, 14))])
    assert "winograd" in families(exe)


@pytest.mark.parametrize(
    ("side", "taps", "strides", "groups"),
    [(4, (3,), 1, 2), (4, (2, 3, 3), (2, 1, 1), 3), (2, (3, 5, 4), 1, 1), (4, (3, 1), 1, 1)],
)
def test_winograd_with_other_windows(monkeypatch, side, taps, strides, groups):
    use_winograd(monkeypatch, side)
    weight, layer = floats(20 * groups, 35, *taps), getattr(nn, f"conv{len(taps)}d")
    shape = (2, 35 * groups, *(4, 9)[3 - len(taps) :])
    module = trace(
        lambda x: layer(x, weight, strides=strides, padding=1, groups=groups), (*shape, "w")
    )
    exe = check(module, [floats(*shape, 1)], [floats(*shape, 14)], [spoilt(floats(*shape, 11))])
    assert "winograd" in families(exe)


@pytest.mark.parametrize("size", [6, "h"])
@pytest.mark.parametrize("spoil", [np.copy, spoilt])
def test_taps_in_the_padding_count_only_if_a_weight_is_not_finite(monkeypatch, size, spoil):
    use_winograd(monkeypatch, None)
    weight = spoil(floats(16, 16, 3, 3))
    module = trace(lambda x: nn.conv2d(x, weight, dilation=6, padding=6), (1, 16, size, size))
    exe = check(module, [floats(1, 16, 6, 6)])
    assert ("matmul" in families(exe)) == (size == 6 and spoil is np.copy)


@pytest.mark.parametrize("shape", [(2, 16, 32), (1, 37, 19), ("n", "c", "w")])
def test_transposes_in_registers(shape):
    module = trace(lambda x: nn.relu(relay.transpose(x, (0, 2, 1))), shape)
    sizes = [(3, 1, 1), (2, 50, 131), (1, 0, 3)] if "n" in shape else [shape]
    check(module, *([floats(*each)] for each in sizes))


def test_weights_that_are_one_number(monkeypatch):
    use_winograd(monkeypatch, 4)
    weight, x = np.broadcast_to(np.float32(0.5), (32, 32, 3, 3)), spoilt(floats(1, 32, 12, 12))

    def program(x):
        return nn.conv2d(x, weight), nn.conv2d(x, weight[:, :1], groups=32, strides=2)

    assert "winograd" in families(check(trace(program, x.shape), [x]))


@pytest.mark.parametrize("method", ["nearest_neighbor", "linear"])
def test_a_resize_to_the_size_that_the_image_has(method):
    options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "rounding_method": "ceil"}
    module = trace(lambda x: relay.image.resize(x, size=(5,), method=method, **options), ("w",))
    check(module, [spoilt(floats(5))], [floats(3)])


def test_winograd_with_sums_that_overflow_only_in_its_transforms(monkeypatch):
    use_winograd(monkeypatch, 4)
    weight, x = floats(32, 32, 3, 3) * 1e-3, np.sign(floats(1, 32, 12, 12)) * 3e38
    exe = check(trace(lambda x: nn.conv2d(x, weight), x.shape), [x])
    assert "winograd" in families(exe)
    assert np.isfinite(exe(x)).all()


@pytest.mark.parametrize("groups", [1, 32])
def test_an_infinite_weight_meets_the_padding(groups):
    weight = spoilt(floats(32, 32 // groups, 3, 3))
    module = trace(lambda x: nn.conv2d(x, weight, padding=1, groups=groups), (1, 32, 9, 9))
    check(module, [floats(1, 32, 9, 9)])


def test_channels_that_only_the_call_knows():
    def program(x, w):
        return nn.max_pool2d(nn.conv2d(x, w, padding=1), pool_size=2, padding=1)

    module = trace(program, (2, "c", 6, 5), ("k", "c", 3, 3))
    counts = [(1, 1), (19, 35), (0, 4), (4, 0)]
    check(module, *([floats(2, c, 6, 5), floats(k, c, 3, 3)] for c, k in counts))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float64"])
def test_other_dtypes(dtype):
    weight, x = ((floats(*s) * 9).astype(int).astype(dtype) for s in [(9, 10, 3, 3), (2, 10, 7, 6)])

    def program(x):
        return nn.max_pool2d(nn.conv2d(x, weight, padding=1), pool_size=3, padding=1)

    check(trace(program, x.shape, dtype=dtype), [x], tolerance=1e-12)


@pytest.mark.parametrize(
    "layer",
    [
        nn.global_avg_pool2d,
        nn.global_max_pool2d,
        lambda x: nn.adaptive_avg_pool2d(x, output_size=1),
        lambda x: nn.adaptive_avg_pool2d(x, output_size=(3, 2)),
        lambda x: nn.adaptive_max_pool2d(x, output_size=(1, 4)),
        lambda x: nn.adaptive_avg_pool2d(x, output_size=(17, 19)),
        lambda x: nn.adaptive_max_pool2d(x, output_size=(17, 3)),
        lambda x: nn.lrn(x, size=4, alpha=0.5),
        lambda x: nn.lrn(x, size=3, alpha=0.5, beta=0.6, lean_forward=True),
        lambda x: nn.upsampling(x, scale_h=2, scale_w=1.5, method="bilinear", align_corners=True),
        lambda x: nn.depth_to_space(x, block_size=2, mode="CRD"),
        lambda x: nn.space_to_depth(x, block_size=2),
        lambda x: nn.pad(x, ((0, 0), (0, 0), (1, 2), (0, 1))),
    ],
)
def test_layers_after_a_convolution(layer):
    weight = floats(20, 3, 1, 1)
    module = trace(lambda x: layer(nn.conv2d(x, weight)), ("n", 3, "2*h", 6))
    check(module, [floats(1, 3, 4, 6)], [spoilt(floats(2, 3, 10, 6))], [floats(0, 3, 2, 6)])


def network():
    def layer(x, outputs, inputs, size, **options):
        weight = floats(outputs, inputs, size, size) / (size * inputs**0.5)
        return nn.bias_add(nn.conv2d(x, weight, padding=size // 2, **options), floats(outputs))

    def program(x):
        stem = nn.max_pool2d(nn.relu(layer(x, 40, 3, 5)), pool_size=2, strides=2)
        block = nn.relu(layer(nn.relu(layer(stem, 72, 40, 3)), 40, 72, 1) + stem)
        both = relay.concatenate([layer(block, 40, 1, 3, groups=40), layer(block, 8, 40, 5)], 1)
        return layer(nn.upsampling(both, scale_h=2, scale_w=2), 70, 48, 3, strides=2)

    return trace(program, ("n", 3, "h", "w"))


def test_no_step_changes_the_layout_between_layers(monkeypatch):
    use_winograd(monkeypatch, 4)
    cpu = dataclasses.replace(current_cpu(), lanes=8, registers=16, level2_bytes=512 << 10)
    use_cpu(monkeypatch, cpu)
    exe = check(network(), [floats(1, 3, 9, 14)], [floats(3, 3, 40, 33)])
    heavy = [family for family in families(exe) if family != "loop"]
    assert heavy == [
        *("thin", "pool", "winograd data", "winograd", "thin"),
        *("depthwise", "winograd data", "winograd", "convolution"),
    ]


def test_a_dense_block_copies_each_layer_once():
    def program(x):
        layers = [x]
        for number in range(5):
            joined = nn.relu(relay.concatenate(layers, 3))
            layers.append(nn.conv2d(joined, floats(8, 8 + 8 * number, 1, 1), data_layout="NHWC"))
        return relay.concatenate(layers[:3], 3), layers[-1]

    exe = check(trace(program, ("n", 3, 4, 8)), [floats(2, 3, 4, 8)])
    assert families(exe).count("copy") <= 6 >= families(exe).count("loop")


@pytest.mark.parametrize(("rows", "columns"), [(37, 2), ("n", 3), (16, 4)])
def test_short_rows_are_interleaved(rows, columns):
    module = trace(lambda x: relay.transpose(x, (0, 2, 1)) * 2, (2, columns, rows))
    check(module, *([floats(2, columns, n)] for n in ((1, 8, 77) if rows == "n" else [rows])))


@pytest.mark.parametrize(
    ("layout", "inputs", "outputs", "size", "stride"),
    [("NCHW", 3, 24, 3, 2), ("NHWC", 3, 5, 7, 1), ("NHWC", 19, 43, 1, 1), ("NCHW", 1, 70, 2, 2)],
)
def test_thin_layers(layout, inputs, outputs, size, stride):
    weight, options = floats(outputs, inputs, size, size), {"strides": stride, "padding": size // 2}
    shapes = [
        tuple({"N": 2, "C": inputs, "H": h, "W": w}[letter] for letter in layout)
        for h, w in [("h", "w"), (1, 1), (5, 13), (3, 301)]
    ]
    module = trace(
        lambda x: relay.sigmoid(nn.conv2d(x, weight, data_layout=layout, **options)), shapes[0]
    )
    assert families(check(module, *([spoilt(floats(*each))] for each in shapes[1:])))[0] == "thin"


@pytest.mark.parametrize("stride", [1, 2])
def test_many_channels_are_done_in_slabs(stride):
    weight, options = floats(385, 1, 3, 3), {"strides": stride, "padding": 1, "groups": 385}
    module = trace(lambda x: nn.conv2d(x, weight, **options), (2, 385, 5, 11))
    check(module, [spoilt(floats(2, 385, 5, 11))])


@pytest.mark.parametrize("channels", [5, 20])
def test_squeeze_and_excite_stores_no_scaled_image(channels):
    def program(x):
        scales = relay.sigmoid(nn.global_avg_pool2d(x, layout="NHWC"))
        return nn.conv2d(x * scales, floats(9, channels, 1, 1), data_layout="NHWC")

    arrays = [floats(1, 1, 1, channels)], [spoilt(floats(3, 7, 9, channels))]
    exe = check(trace(program, ("n", "h", "w", channels)), *arrays)
    assert families(exe) == ["columns", "columns", "thin"]


@pytest.mark.parametrize(("pool", "stride"), [(nn.max_pool2d, 2), (nn.avg_pool2d, 1)])
def test_channels_first_pools_need_no_transposes(monkeypatch, pool, stride):
    use_vectors(monkeypatch, 8, 16)
    module = trace(lambda x: pool(x, pool_size=3, strides=stride, padding=1), (2, 5, "h", "w"))
    exe = check(module, [floats(2, 5, 1, 1)], [spoilt(floats(2, 5, 4, 555))])
    assert families(exe)[-1] == "pool"
    assert "copy" not in families(exe)


@pytest.mark.parametrize(("lanes", "size", "stride"), [(8, 13, 1), (8, 2, 4), (16, 3, 2)])
def test_channels_first_pools_in_bands(monkeypatch, lanes, size, stride):
    use_vectors(monkeypatch, lanes, 2 * lanes)
    options = {"pool_size": size, "strides": stride, "padding": size // 2, "ceil_mode": True}
    module = trace(lambda x: nn.max_pool2d(x, **options), (1, 2, "h", "w"))
    check(module, [spoilt(floats(1, 2, 301, 7) - 9)], [spoilt(floats(1, 2, 19, 1100) - 9)])


@pytest.mark.parametrize(("scale", "steps"), [(0.5, ["loop"]), (3.0, ["copy", "loop", "loop"])])
def test_evenly_spaced_neighbours_need_no_table(scale, steps):
    options = {"scales": (1, 1, scale, scale), "method": "nearest_neighbor"}
    options["coordinate_transformation_mode"] = "asymmetric"
    module = trace(lambda x: relay.image.resize(x, **options) + 1.0, ("n", 3, 6, 22))
    assert families(check(module, [spoilt(floats(2, 3, 6, 22))])) == steps


def test_a_shuffle_of_channels_is_part_of_the_convolution():
    weight = floats(36, 4, 1, 1)

    def program(x):
        groups = relay.reshape(
            nn.relu(nn.conv2d(x, weight, groups=3, data_layout="NHWC")), (0, 5, 4, 3, 12)
        )
        shuffled = relay.reshape(relay.transpose(groups, (0, 4, 3, 1, 2)), (0, 36, 5, 4))
        return relay.transpose(nn.max_pool2d(shuffled, pool_size=2), (0, 2, 3, 1))

    exe = check(trace(program, ("n", 5, 4, 12)), [floats(2, 5, 4, 12)])
    assert families(exe) == ["convolution", "pool"]


@pytest.mark.parametrize(("channels", "size"), [(1100, 1), (300, 3), (40, 7)])
def test_panels_that_are_used_in_pieces(monkeypatch, channels, size):
    use_cache(monkeypatch, 128 << 10)
    weight = floats(40, channels, size, size)
    module = trace(lambda x: nn.conv2d(x, weight, strides=2, padding=1), ("n", channels, 15, 9))
    check(module, [floats(1, channels, 15, 9)], [floats(7, channels, 15, 9)])


@pytest.mark.parametrize(("lanes", "registers"), [(4, 16), (4, 32), (16, 32)])
def test_the_tiles_of_other_processors(monkeypatch, lanes, registers):
    use_vectors(monkeypatch, lanes, registers)
    check(network(), [floats(2, 3, 37, 30)], [spoilt(floats(1, 3, 60, 9))])


@pytest.mark.parametrize(("cpu", "instruction"), [("aarch64", "fmla"), ("x86-64-v4", "%zmm2")])
def test_code_for_other_processors(cpu, instruction):
    assert any(instruction in listing for listing in listings(plan_of(network(), cpu)))


def test_what_native_refuses_runs_on_numpy():
    module = trace(lambda x: relay.image.resize(x, scales=(0.5, 0.5), antialias=True), (3, 4))
    exe = xrelay.compile(module)
    assert "antialiasing" in exe.report.fallbacks[0].reason
    np.testing.assert_array_equal(exe(floats(3, 4)), xrelay.interpret(module, floats(3, 4)))
