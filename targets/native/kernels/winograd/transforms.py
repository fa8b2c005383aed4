"""The functions that all layers with one kind of patch share, in Winograd's method."""

from collections.abc import Callable, Sequence
from functools import cache

from xrelay.targets.native.kernels.products.tiles import RegisterTile
from xrelay.targets.native.kernels.winograd.safety import return_whether_safe
from xrelay.targets.native.kernels.winograd.schemes import Patch
from xrelay.targets.native.llvm.code import Code
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.llvm.values import Pointer, Value


def along_both_axes(
    code: Code,
    grid: tuple[int, int],
    transforms: Sequence[Callable[[Sequence[Value]], list[Value]]],
    read: Callable[[Value], Value],
    write: Callable[[Value, Value], None],
) -> None:
    """Transform a grid of vectors. `read` and `write` take an element's row-major number."""
    (height, width), (down, across) = grid, transforms
    with code.loop(0, width) as column:
        results = down([read(column + row * width) for row in range(height)])
        lanes = results[0].lanes
        between = code.stack(results[0].dtype, height * width * lanes)
        for row, value in enumerate(results):
            (between + (column + row * width) * lanes).store(value)
    with code.loop(0, len(results)) as row:
        cells = [(between + (row * width + column) * lanes).load(lanes) for column in range(width)]
        for column, value in enumerate(results := across(cells)):
            write(row * len(results) + column, value)


@cache
def data_function(cpu: Cpu, patch: Patch, is_ragged: bool) -> Code:
    """Takes the addresses of each plane's pixels to rows of channels that are `stride` apart.

    Returns whether the patch is safe.
    """
    code = Code(cpu, "pointer", "int64", "int64", *("pointer", "int64") * 2, "int64")
    table, planes, channels, out, stride, *for_safety = code.parameters
    with code.loop(0, planes) as plane, code.loop(0, channels, cpu.lanes) as channel:
        mask = code.first_lanes(channels - channel, cpu.lanes) if is_ragged else None
        entries = Pointer(table, "int64") + plane * patch.points
        first = Pointer(out, "float32") + (plane * channels + channel)

        def read(number: Value) -> Value:
            pixel = code.pointer((entries + number).load(), "float32")
            return (pixel + channel).load(cpu.lanes, mask)

        def write(number: Value, value: Value) -> None:
            (first + number * stride).store(value)

        along_both_axes(code, patch.grid, [each.evaluated for each in patch], read, write)
    return_whether_safe(code, patch, is_ragged, table, planes, channels, *for_safety)
    return code


@cache
def result_function(tile: RegisterTile, patch: Patch) -> Code:
    """Takes sums that are `stride` apart to a patch of one panel. Returns 0 if it is finite."""
    code = Code(tile.cpu, "pointer", "int64", "pointer")
    sums, stride, pixels = code.parameters
    total = code.variable(code.constant(0, "float32", tile.lanes))
    with code.loop(0, tile.width, tile.lanes) as channel:
        written: list[Value] = []

        def read(number: Value) -> Value:
            return (Pointer(sums, "float32") + (number * stride + channel)).load(tile.lanes)

        def write(number: Value, value: Value) -> None:
            (Pointer(pixels, "float32") + (number * tile.width + channel)).store(value)
            written.append(value)
            if len(written) == patch.across.side:
                total.value += sum(written[1:], written[0])

        along_both_axes(code, patch.grid, [each.interpolated for each in patch], read, write)
    code.leave((total.value * 0).differs(0).any().cast("int64"))
    return code


@cache
def direct_function(tile: RegisterTile, patch: Patch) -> Code:
    """A patch of one panel by direct sums: a product for each of its rows and each of the window's.

    Few patches need it, so the panel is packed on demand, from the weights as they were given.
    """
    code = Code(tile.cpu, *("pointer",) * 5, *("int64",) * 9)
    multiply, is_packed, planes, channels, outputs, *strides = code.parameters[5:]
    per_row, per_column, per_input, per_output = strides
    table, inputs, (down, across) = Pointer(code.parameters[0], "int64"), planes * channels, patch
    pixels, data, panel, weights = (Pointer(each, "float32") for each in code.parameters[1:5])
    with code.loop(0, planes) as plane, code.loop(0, patch.points) as cell:
        source = code.pointer((table + (plane * patch.points + cell)).load(), "int8")
        copy = data + (cell * inputs + plane * channels), source, channels * 4
        code.call_void("llvm.memcpy.p0.p0.i64", *copy, code.constant(False, "bool"))
    with code.when(is_packed.equals(0)), code.loop(0, patch.taps * inputs) as number:
        channel, tap = number // patch.taps, number % patch.taps
        first = weights + (tap // across.taps * per_row + tap % across.taps * per_column)
        with code.loop(0, tile.width) as column:
            at = channel * per_input + column.at_most(outputs - 1) * per_output
            (panel + ((tap * inputs + channel) * tile.width + column)).store((first + at).load())
    length = across.taps * inputs
    with code.loop(0, down.side * down.taps) as number, code.loop(0, length, tile.longest_run) as k:
        row, y = number // down.taps, number % down.taps
        left = data + ((row + y) * across.cells * inputs + k), inputs
        done, steps = y * length + k, (length - k).at_most(tile.longest_run)
        right, out = panel + done * tile.width, pixels + row * (across.side * tile.width)
        code.call(multiply, across.side, steps, *left, right, out, tile.width, right, 0, done)
    return code
