"""An int8, channels-last NPU, and a simulator of it that computes only with integers.

docs/guides/accelerator.md explains it. Try
`xrelay check int8.onnx --accelerator examples/int8_npu.py`.

`build` makes the bytes that a saved executable keeps: a listing of instructions, and the weights as
they lie in memory. `load` makes the simulator of those alone.

Scales are floats, so they are not used once a region is loaded. Each kernel gets an instruction and
the scales of its inputs, and returns the function that runs it: from inputs less their zero points,
to a fixed-point number of `unit`s, which is the scale of the output.
"""

import json
from types import SimpleNamespace

import numpy as np

import xrelay

FRACTION = 16  # bits after the point
ONE = 1 << FRACTION


def rescaler(factor):
    """A function from integers to their product with a real factor, by a multiply and a shift."""
    factor = np.asarray(factor, np.float64) * ONE
    shift = np.clip(31 - np.frexp(factor)[1], 0, 62).astype(np.int64)
    multiplier = np.rint(factor * 2.0**shift).astype(np.int64)
    return lambda x: (x * multiplier) >> shift


def clamper(unit, *bounds):
    """A function that keeps fixed-point numbers between two real bounds."""
    low, high = (int(np.clip(bound / unit, -256, 256).item() * ONE) for bound in bounds)
    return lambda x: np.clip(x, low, high)


def along(vector, axis, rank):
    """The vector, shaped to broadcast along an axis. With no axis, it broadcasts as it is."""
    return vector if axis is None else vector.reshape(-1, *[1] * (rank - 1 - axis % rank))


def taps(x, step, kernel, padding, fill):
    """For each cell of a window, the values that it meets as it slides over NHWC data."""
    (sy, sx), (dy, dx), (_, rows, columns, _) = (
        step.attrs.strides,
        step.attrs.dilation,
        step.output.shape,
    )
    top, left, bottom, right = padding  # with ceil_mode, a window may overhang by a stride more
    x = np.pad(x, [(0, 0), (top, bottom + sy), (left, right + sx), (0, 0)], constant_values=fill)
    for i, j in np.ndindex(*kernel):
        yield x[:, i * dy :: sy, j * dx :: sx][:, :rows, :columns]


# Kernels that do their own rescaling


def conv2d(step, unit, data_scale, weight_scale):
    attrs, rescale = step.attrs, rescaler(data_scale * weight_scale.ravel() / unit)
    order = [attrs.kernel_layout.index(letter) for letter in "HWOI"]

    def run(x, w):
        w, total = w.transpose(order), 0
        w = w.reshape(-1, attrs.groups, attrs.channels // attrs.groups, w.shape[-1])
        for tap, weights in zip(taps(x, step, attrs.kernel_size, attrs.padding, 0), w):
            grouped = tap.reshape(*tap.shape[:3], attrs.groups, -1)
            total += np.einsum("nhwgi,goi->nhwgo", grouped, weights)
        return rescale(total.reshape(step.output.shape))

    return run


def dense(step, unit, data_scale, weight_scale):
    rescale = rescaler(data_scale * weight_scale.ravel() / unit)
    return lambda x, w: rescale(x @ w.T)


def multiply(step, unit, a_scale, b_scale):
    rescale = rescaler(a_scale * b_scale / unit)
    return lambda a, b: rescale(a * b)


def clip(step, unit, scale):
    rescale, clamp = rescaler(scale / unit), clamper(unit, step.attrs.a_min, step.attrs.a_max)
    return lambda x: clamp(rescale(x))


def resize(step, unit, scale):
    rescale = rescaler(scale / unit)

    def run(x):
        x = rescale(x)
        for axis, mix in step.attrs.mixes:
            x = np.moveaxis(np.tensordot(mix, x, (1, axis)), 0, axis) >> FRACTION
        return x

    return run


# Kernels whose inputs are brought to the output's scale first


def max_pool2d(step, x):
    return np.maximum.reduce([*taps(x, step, step.attrs.pool_size, step.attrs.padding, -(2**62))])


def avg_pool2d(step, x):
    size, padding = step.attrs.pool_size, step.attrs.padding
    if step.attrs.count_include_pad:
        x, padding = np.pad(x, [(0, 0), padding[::2], padding[1::2], (0, 0)]), (0, 0, 0, 0)
    cells = sum(taps(np.ones_like(x[:1, ..., :1]), step, size, padding, 0))
    return sum(taps(x, step, size, padding, 0)) // np.maximum(cells, 1)


def pad(step, x, value=0):
    widths, mode = step.attrs.widths, step.attrs.pad_mode
    x = x[tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, widths))]
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, np.maximum(widths, 0), mode, **options)


def strided_slice(step, x):
    for axis, (first, stride, length) in step.attrs.ranges:
        x = x.take(first + stride * np.arange(length), axis)
    return x


def rescaled(function):
    def kernel(step, unit, *scales):
        rescalers = [rescaler(scale / unit) for scale in scales]
        return lambda *inputs: function(step, *(f(x) for f, x in zip(rescalers, inputs)))

    return kernel


KERNELS = {
    "nn.conv2d": conv2d,
    "nn.dense": dense,
    "multiply": multiply,
    "clip": clip,
    "image.resize": resize,
    "add": rescaled(lambda step, a, b: a + b),
    "nn.bias_add": rescaled(lambda step, x, b: x + along(b, step.attrs.axis, x.ndim)),
    "nn.relu": rescaled(lambda step, x: np.maximum(x, 0)),
    "nn.max_pool2d": rescaled(max_pool2d),
    "nn.avg_pool2d": rescaled(avg_pool2d),
    "nn.pad": rescaled(pad),
    "strided_slice": rescaled(strided_slice),
    "concatenate": rescaled(lambda step, *parts: np.concatenate(parts, step.attrs.axis)),
    "reshape": rescaled(lambda step, x: x.reshape(step.output.shape)),
    "qnn.lookup": lambda step, *scales: lambda x, table: table[x + 128] << FRACTION,
}


# Building: from steps to bytes

ATTRIBUTES = (
    *("strides", "dilation", "padding", "kernel_size", "kernel_layout", "groups", "channels"),
    *("pool_size", "count_include_pad", "pad_mode", "axis", "a_min", "a_max"),
)


def mix(attrs, old, new, factor):
    """The matrix that mixes the old elements along an axis. Resizing the identity gives it."""
    extent = {"size": (new,)} if attrs.size else {"scales": (factor,)}
    return np.rint(attrs.replace(axes=(0,), **extent).compute(np.eye(old)) * ONE).astype(np.int64)


def attributes(step):
    attrs, shape = step.attrs, step.inputs[0].type.shape
    if step.name == "image.resize":
        return {"mixes": [(axis, mix(attrs, *rest[:3])) for axis, *rest in attrs.stretches(shape)]}
    if step.name == "strided_slice":
        return {"ranges": list(attrs.ranges(shape).items())}
    plain = {name: getattr(attrs, name) for name in ATTRIBUTES if hasattr(attrs, name)}
    return plain | ({"widths": attrs.widths(len(shape))} if step.name == "nn.pad" else {})


def place(plan, value):
    return {"offset": plan[value].offset, "shape": value.type.shape, "dtype": value.type.dtype}


def quantization(step, value, found):
    """The scale and the zero point, shaped to broadcast. Outside a unit, an op is on plain int8."""
    if value.type.dtype.startswith("float"):  # a constant, such as the value to pad with
        array = step.constants[value].astype(np.float64)
        scale = np.abs(array).max(initial=1e-9) / 2**20
        return {"scale": np.array(scale), "integers": np.rint(array / scale).astype(np.int64)}
    if not step.is_unit:
        return {"scale": np.array(1.0), "zero_point": 0}
    scale = along(found.scale, found.axis, value.type.rank)
    return {"scale": scale, "zero_point": along(found.zero_point, found.axis, value.type.rank)}


def instruction(plan, step):
    (output,), bias, activation = step.outputs, step.bias, step.activation
    inputs = list(zip(step.inputs, step.input_quantization))
    inputs += [] if bias is None else [(bias, step.quantization.get(bias))]
    return {
        "name": step.name,
        "attrs": attributes(step),
        "inputs": [place(plan, value) for value, _ in inputs],
        "input_quantization": [quantization(step, *each) for each in inputs],
        "output": place(plan, output) | quantization(step, output, step.quantization.get(output)),
        "bias": None if bias is None else {"axis": step.bias_axis},  # it is the last input
        "bounds": (activation.low, activation.high) if activation else None,
    }


def build(region):
    plan = region.memory_plan()
    weights = np.zeros(plan.weight_bytes, np.uint8)
    for value, array in region.constants.items():
        view(weights, SimpleNamespace(**place(plan, value)))[...] = array
    listing = {
        "memory": plan.peak_bytes,
        "inputs": [place(plan, value) for value in region.inputs],
        "outputs": [place(plan, value) for value in region.outputs],
        "steps": [instruction(plan, step) for step in region.steps],
    }
    text = json.dumps(listing, default=lambda array: {"array": array.tolist()})
    return {"listing": text.encode(), "weights": weights}


# Loading: from bytes to a simulator


def view(sram, place):
    return np.ndarray(place.shape, place.dtype, sram, place.offset)


def reader(place, found):
    """The function that reads an input from memory, less its zero point."""
    if hasattr(found, "integers"):
        return lambda sram: found.integers
    return lambda sram: view(sram, place).astype(np.int64) - found.zero_point


def load_step(step):
    unit, zero_point = step.output.scale, step.output.zero_point
    readers = list(map(reader, step.inputs, step.input_quantization))
    scales = [found.scale for found in step.input_quantization]
    if step.bias:
        read_bias, rescale_bias = readers.pop(), rescaler(scales.pop() / unit)
    kernel = KERNELS[step.name](step, unit, *scales)
    activate = clamper(unit, *step.bounds) if step.bounds else None

    def run(sram):
        total = kernel(*(read(sram) for read in readers))
        if step.bias:
            total = total + along(rescale_bias(read_bias(sram)), step.bias.axis, total.ndim)
        rounded = ((activate(total) if activate else total) + ONE // 2) >> FRACTION
        view(sram, step.output)[...] = np.clip(rounded + zero_point, -128, 127)

    return run


def from_json(fields):
    return np.array(fields["array"]) if "array" in fields else SimpleNamespace(**fields)


def load(blob, options):
    listing = json.loads(blob["listing"].tobytes(), object_hook=from_json)
    program, weights = [load_step(step) for step in listing.steps], blob["weights"]

    def run(*arrays):
        sram = np.zeros(listing.memory, np.uint8)
        sram[: weights.size] = weights
        for where, array in zip(listing.inputs, arrays):
            view(sram, where)[...] = array
        for step in program:
            step(sram)
        return [view(sram, where) for where in listing.outputs]

    return run


target = xrelay.Target(
    "npu",
    list(KERNELS),
    build=build,
    load=load,
    quantized="int8",
    layout="NHWC",
    static_shapes=True,
)
