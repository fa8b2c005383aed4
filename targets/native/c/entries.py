"""The functions that `templates/model.h` declares."""

from collections.abc import Mapping
from math import prod

from xrelay.backend.hooks import MOST_THREADS
from xrelay.dialects import dims as symbolic
from xrelay.dialects.dtypes import numpy_dtype
from xrelay.targets.native.c.calls import Calls, refuse_workspace
from xrelay.targets.native.c.checksum import write_checksum
from xrelay.targets.native.c.extensions import check_processor
from xrelay.targets.native.c.interface import ALIGNMENT, Fault, ModelField
from xrelay.targets.native.c.library import CHECKSUM, Function, Library, is_null, put
from xrelay.targets.native.c.program import Home, Program, Tensor
from xrelay.targets.native.c.tensors import Passed, describe
from xrelay.targets.native.c.threads import add_threads, start_model, stop_model
from xrelay.targets.native.llvm.cpu import plainest_cpu
from xrelay.targets.native.llvm.values import Pointer, Value
from xrelay.targets.native.run.table import Given

_MEASURE, _HOST_SIZING = "measure", "sizing"


def object_of(program: Program, prefix: str, externals: Mapping[str, str]) -> bytes:
    """The object file. `externals` has the C function of each region of another target.

    All but the regions is for the plainest processor, so that any can run it far enough to refuse.
    """
    library = Library(plainest_cpu(program.cpu.triple))
    add_threads(library)
    library.functions[_HOST_SIZING] = program.sizing.code
    _measure(library.function(_MEASURE, *["pointer"] * 4), program)
    write_checksum(library.function(CHECKSUM, "pointer", "int64", "pointer"))
    exports: list[str] = []

    def entry(name: str, *parameters: str) -> Function:
        exports.append(f"{prefix}_{name}")
        return library.function(exports[-1], *parameters)

    pointer = "pointer"
    stop_model(entry("unload", pointer))
    load = entry("load", pointer, pointer, "int64", "int32", pointer, pointer)
    _load(load, program, f"{prefix}_unload")
    _shapes(entry("shapes", *[pointer] * 5), program)
    _workspace_size(entry("workspace_size", *[pointer] * 4), program)
    _initial_states(entry("initial_states", *[pointer] * 4), program)
    _run(entry("run", *[pointer] * 5, "int64", pointer), program, externals)
    return library.object_file(exports)


def _is_misaligned(pointer: Pointer) -> Value:
    return (pointer.as_integer() & (ALIGNMENT - 1)).differs(0)


def _load(code: Function, program: Program, unload: str) -> None:
    result, weights, context, _ = code.pointers
    size, threads = code.parameters[2].cast("uint64"), code.parameters[3].cast("int64")
    code.require(model=result)
    put(result, 0)
    check_processor(code, program.cpu)
    cause = f"threads must be from 1 to {MOST_THREADS}, got {{}}"
    code.refuse((threads < 1) | (threads > MOST_THREADS), Fault.ARGUMENT, cause, threads)
    code.require(weights=weights)
    file = program.weights
    header = code.stored(code.library.constant(file.header))
    for length, cause in (
        (len(file.MAGIC), "these are not the weights of an exported model"),
        (len(file.header), "the weights are of another build"),
    ):
        order = code.call("memcmp", weights, header, size.at_most(length), dtype="int32")
        code.refuse(order.differs(0), Fault.WEIGHTS, cause)
    cause = f"the weights are truncated: got {{}} of {file.size} bytes"
    code.refuse(size < file.size, Fault.WEIGHTS, cause, size)
    cause = f"the weights must be aligned to {ALIGNMENT} bytes"
    code.refuse(_is_misaligned(weights), Fault.WEIGHTS, cause)
    expected, found = file.checksum.sums.tobytes(), code.stack("uint64", file.checksum.sums.size)
    code.call(
        CHECKSUM, weights.view("int8") + len(file.header), file.size - len(file.header), found
    )
    stored = code.stored(code.library.constant(expected))
    order = code.call("memcmp", found, stored, len(expected), dtype="int32")
    code.refuse(order.differs(0), Fault.WEIGHTS, "the weights are damaged: their checksum differs")
    model = start_model(code, threads, unload)
    put(model + ModelField.WEIGHTS, weights)
    put(model + ModelField.CONTEXT, context)
    put(result, model)


def _measure(code: Function, program: Program) -> None:
    """Checks the dims and fills in the sizes. The word after those gets the workspace's bytes."""
    model, dims, sizes, _ = code.pointers
    code.require(model=model)
    if program.dims:
        code.require(dims=dims)
    with code.loop(0, len(program.dims)) as index:
        put(sizes + Given.MEMORIES + index, (dims + index).load())
    refused = code.call(_HOST_SIZING, sizes)
    code.refuse_by_number(refused, Fault.DIMS, program.sizing.messages, sizes)
    calls, most = Calls(code, program, model, sizes, {}), code.constant(0)
    for call in program.calls:
        if call.image:
            most = most.at_least(calls.workspace_bytes(call, call.image))
    put(sizes + program.sizing.count, calls.size(program.region_workspace) + most)


def _measured(code: Function, program: Program) -> Pointer:
    """The sizes, in a function whose first parameters are the model and the dims."""
    sizes = code.stack("int64", program.sizing.count + 1)
    code.attempt(_MEASURE, *code.pointers[:2], sizes)
    return sizes


def _shapes(code: Function, program: Program) -> None:
    sizes = _measured(code, program)
    for tensors, given in zip((program.inputs, program.outputs), code.pointers[2:]):
        with code.when(~is_null(given)):
            describe(code, tensors, sizes, given)


def _workspace_size(code: Function, program: Program) -> None:
    sizes, result = _measured(code, program), code.pointers[2]
    code.require(bytes=result)
    put(result, (sizes + program.sizing.count).load())


def _initial_states(code: Function, program: Program) -> None:
    model, _, inputs, _ = code.pointers
    sizes, first = _measured(code, program), len(program.inputs) - len(program.initial_states)
    Passed(code, "inputs", program.inputs, inputs, sizes).check(first)
    calls = Calls(code, program, model, sizes, {"inputs": inputs})
    for state, initial in zip(program.inputs[first:], program.initial_states):
        _broadcast(code, calls, initial, state)


def _broadcast(code: Function, calls: Calls, source: Tensor, target: Tensor) -> None:
    item = numpy_dtype(target.type.dtype).itemsize
    lengths = [symbolic.evaluate(each, {}) for each in source.type.shape]
    with code.loop(0, calls.size(target.bytes_place), item) as offset:
        rest, element = offset // item, calls.data(source)
        for axis in range(-1, -len(lengths) - 1, -1):
            length = calls.size(target.shape_places[axis])
            element += rest % length % lengths[axis] * (item * prod(lengths[axis:][1:]))
            rest //= length
        code.call_void("memcpy", calls.data(target) + offset, element, item)


def _run(code: Function, program: Program, externals: Mapping[str, str]) -> None:
    model, _, inputs, outputs, workspace, _ = code.pointers
    sizes, capacity = _measured(code, program), code.parameters[5]
    read = Passed(code, "inputs", program.inputs, inputs, sizes)
    written = Passed(code, "outputs", program.outputs, outputs, sizes)
    read.check()
    written.check()
    written.check_apart_from(read)
    written.check_apart_from(written)
    code.require(workspace=workspace)
    cause = f"the workspace must be aligned to {ALIGNMENT} bytes"
    code.refuse(_is_misaligned(workspace), Fault.WORKSPACE, cause)
    with code.when(capacity.cast("uint64") < (needed := (sizes + program.sizing.count).load())):
        refuse_workspace(code, capacity, needed)
    for each in (read, written):
        each.check_outside(workspace, capacity)
    arrays: dict[Home, Pointer] = {"inputs": inputs, "outputs": outputs, "workspace": workspace}
    calls = Calls(code, program, model, sizes, arrays)
    for call in program.calls:
        if call.image:
            calls.run_native(call, call.image, capacity)
        else:
            calls.run_external(call, externals[call.name])
    for source, output in program.copies:
        calls.copy(source, output)
