"""The gradient of every example of every op agrees with finite differences."""

import re
from pathlib import Path

import numpy as np
import pytest
from gradient_support import check_values, runner
from op_examples import EXAMPLES, argument, build, parse_type, random_inputs

import xrelay
from xrelay.dialects import functions
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import Example
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.verify import verify
from xrelay.dialects.ops import get_definition
from xrelay.passes.gradient.rules import RuleOps

MANUAL = (Path(__file__).parents[2] / "docs/guides/gradient.md").read_text()
WITHOUT = re.findall(r"`(.+?)`", re.search(r"have no gradient:(.*?)\.\s", MANUAL, re.S)[1])

IMAGE = "f32[n, 2, h, 5]"
MORE = [
    *(("scatter_elements", Example("f32[3, n]", "i64[5, n] in -3..2", "f32[5, n]", reduction=how))
      for how in ("update", "mul", "min", "mean")),
    *(("nn.pad", Example("f32[3, n]", "f32[]", pads=(4, 1, -1, 2), pad_mode=mode))
      for mode in ("constant", "edge", "wrap")),
    *((name, Example(IMAGE, pool_size=(2, 3), **more))
      for name in ("nn.max_pool2d", "nn.avg_pool2d")
      for more in ({"strides": (2, 3)}, {"strides": 2, "dilation": 2, "padding": 1},
                   {"strides": (3, 2), "auto_pad": "same_lower"})),
    ("nn.conv2d", Example("f32[n, 2, 8, 7]", "f32[4, 1, 2, 3]", groups=2, strides=(3, 2),
                          dilation=(2, 1), padding=(1, 0, 0, 3), out_layout="NHWC")),
    ("nn.conv1d", Example("f32[n, 4, 300]", "f32[6, 2, 2]", groups=2)),
    ("nn.conv2d_transpose", Example(IMAGE, "f32[2, 3, 2, 2]", strides=(3, 1), dilation=2,
                                    padding=(0, 1, 1, 2), output_padding=(2, 0))),
    ("nn.matmul", Example("f32[b, k, n]", "f32[k]", transpose_a=True)),
    ("nn.matmul", Example("f32[b, k, n]", "f32[k, 2]", transpose_a=True)),
    ("strided_slice", Example("f32[n, 7]", begin=(-2, 5), end=(0, -9), strides=(-2, -3))),
    ("image.resize", Example(IMAGE, size=(3, 4), axes=(2, 3), roi=(0.2, -0.3, 0.9, 1.2),
                             coordinate_transformation_mode="tf_crop_and_resize",
                             extrapolation_value=2)),
    ("image.resize", Example(IMAGE, scales=(1, 1, 2, 1.5), method="nearest_neighbor")),
    ("image.resize", Example(IMAGE, size=(4, 3), axes=(2, 3), method="cubic", cubic_exclude=True)),
    ("image.grid_sample", Example(IMAGE, "f32[n, 2, 3, 3] in -2..2", padding_mode="border",
                                  align_corners=False)),
    ("image.grid_sample", Example(IMAGE, "f32[n, 2, 3, 3] in -1..1", method="nearest")),
    *(("vision.roi_align", Example("f32[4, 2, 3, 5]", "f32[3, 5] in 0..4",
                                   pooled_size=(2, 1), **more))
      for more in ({"mode": "max", "sample_ratio": 2}, {"mode": "max_corner"}, {"aligned": True})),
    ("gather_nd", Example("f32[2, 3]", "i64[2, 9] in -2..1")),
    ("topk", Example("f32[n, 4]", k=2, ret_type="values")),
    ("unique", Example("f32[n]")),
    ("fft", Example("f32[n, 4, 2]", length=5, inverse=True, onesided=True)),
    ("fft", Example("f32[n, 4, 1]", length=3)),
    ("power", Example("f32[n] in 1..3", "f32[n]")),
    *((name, Example("f32[n] in 0..1")) for name in ("log", "sqrt", "rsqrt", "log1p", "asin",
                                                     "acos", "atanh")),
    ("acosh", Example("f32[n] in 1..3")),
]  # fmt: skip
CASES = {
    key: (definition, example)
    for key, (definition, example) in (
        *EXAMPLES.items(),
        *((f"{name}-more{i}", (get_definition(name), each)) for i, (name, each) in enumerate(MORE)),
    )
    if not example.error
    and not definition.stateful
    and any(parse_type(text).dtype in FLOAT for text in example.operands)
    and any(parse_type(text).dtype in FLOAT for text in example.results or example.operands)
}


def in_float64(definition, example, supplied):
    """Finite differences need the precision. An op that takes no float64 keeps its dtypes."""
    operands = [re.sub(r"^b?f\w+", "f64", text) for text in example.operands]
    attributes = {
        name: "float64" if name.endswith("dtype") and value in FLOAT else value
        for name, value in definition(**example.attributes).attributes.items()
    }
    try:
        return build(definition, Example(*operands, **attributes), supplied)
    except xrelay.Error:
        return build(definition, example, supplied)


def weigh_results(module):
    """Return one sum of all float results, in which each element has a weight of its own."""
    main = functions.get_function(module)
    end = main.body.block.last_op
    relay = RuleOps(Builder(main.body.block, end), get_definition("copy")(), {})
    terms = [relay.term(v).astype("float64") for v in end.operands if tensor_type(v).dtype in FLOAT]
    weighted = (x * relay.cos(relay.positions(x, 1).astype("float64")) for x in terms)
    end.operands = [sum(map(relay.sum, weighted)).value]
    functions.update_signature(main)


def check(definition, example, supplied=()):
    module, rng = in_float64(definition, example, supplied), np.random.default_rng(0)
    main = functions.get_function(module)
    types = [*main.function_type.inputs.data[: len(example.operands)], *main.function_type.outputs]
    is_wide = all(each.dtype == "float64" for each in types if each.dtype in FLOAT)
    wrt = [i for i, each in enumerate(types[: len(example.operands)]) if each.dtype in FLOAT]
    weigh_results(module)
    try:
        derived = xrelay.gradient(module, wrt)
    except xrelay.Error as error:
        lacking = re.search(r"(\S+): has no gradient$", str(error))
        if (lacking and lacking[1] in WITHOUT) or (supplied and "must be known" in str(error)):
            return
        raise
    verify(derived)
    function, slopes = runner(module), runner(derived)
    symbols, runs = functions.parameter_symbols(main), 0
    for choices in ([2, 3, 4], [0, 1, 3], *[[1, 2, 3, 4, 6]] * 20):
        sizes = dict(zip(symbols, rng.choice(choices, len(symbols)).tolist()))
        inputs = random_inputs(module, example, sizes, rng)
        inputs[len(inputs) - len(supplied) :] = [
            argument(definition, example, name, sizes) for name in supplied
        ]
        try:
            function(*inputs)
        except xrelay.Error:
            continue  # these sizes do not fit the op
        check_values(function, slopes, inputs, wrt, 0, *(() if is_wide else (1e-3, 5e-3)))
        if (runs := runs + 1) == (2 if symbols else 1):
            break
    assert runs


@pytest.mark.parametrize("key", CASES)
def test_gradient_of_example(key):
    definition, example = CASES[key]
    check(definition, example)
    for name in set(definition.runtime) & example.attributes.keys():
        check(definition, example, [name])
