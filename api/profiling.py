"""Where the time of a call goes."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xrelay.backend.region_calls import RegionKernel
from xrelay.dialects import functions
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.executable import Executable
from xrelay.runtime.call_list import Kernel
from xrelay.runtime.interpreter import Program

HOST_LABEL = "numpy and the interpreter"


class Timing(NamedTuple):
    label: str
    seconds: float
    flops: int
    """Of products and convolutions; 0 for other kernels."""


def latency(call: Callable[[], object], seconds: float = 1.0) -> float:
    """The median time of a call, over about so many seconds of them after one to warm up."""
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def profile(executable: Executable, inputs: Mapping[str, Any], repeats: int = 5) -> list[Timing]:
    """The median time of each kernel in a call, in order, then that of all else if there is any.

    A back end whose callable has `profile(arguments, dims)` lists its own kernels. Any other
    region is timed whole. A region that runs many times is listed once, with its total.
    """
    runs = [_profile_once(executable, inputs) for _ in range(repeats)]
    return [
        timing._replace(seconds=statistics.median(run[key].seconds for run in runs if key in run))
        for key, timing in runs[0].items()
    ]


def _profile_once(executable: Executable, inputs: Mapping[str, Any]) -> dict[Any, Timing]:
    timings: dict[Any, Timing] = {}
    in_regions = 0.0

    def watched(kernel: RegionKernel) -> Kernel:
        def run(arguments: Sequence[Array], sizes: Mapping[str, int]) -> Sequence[Array]:
            nonlocal in_regions
            start = time.perf_counter()
            results = kernel(arguments, sizes)
            whole = f"{kernel.header.target}: @{kernel.name}", time.perf_counter() - start, 0
            parts = kernel.profile(arguments, sizes) or [whole]
            for index, (label, seconds, flops) in enumerate(parts):
                _, spent, done = timings.get((kernel.name, index), (label, 0.0, 0))
                timings[kernel.name, index] = Timing(label, spent + seconds, done + flops)
            in_regions += time.perf_counter() - start
            return results

        return run

    program = Program(executable.module, {n: watched(k) for n, k in executable.kernels.items()})
    program.plan(functions.get_function(executable.module))
    start = time.perf_counter()
    program(**inputs)
    if executable.report.fallbacks or not timings:
        timings[None] = Timing(HOST_LABEL, time.perf_counter() - start - in_regions, 0)
    return timings


def onnxruntime_call(
    source: str | Path, executable: Executable, inputs: Mapping[str, Any]
) -> Callable[[], Sequence[Any]]:
    """onnxruntime on the same inputs and threads. Raises `Error` if it cannot run the model.

    It gets an .onnx file as it is, and any other through our export.
    """
    try:
        import onnxruntime
    except ImportError:
        raise Error("it is not installed; pip install 'xrelay[onnxruntime]'") from None
    model: str | bytes = str(source)
    if Path(source).suffix.lower() != ".onnx":
        from xrelay.formats.onnx.writer import to_onnx

        model = to_onnx(executable.module).SerializeToString()
    states = executable.parts.states
    start = states.start([inputs[name] for name in executable.input_names])
    inputs = {**inputs, **dict(zip(states.names, start))}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = executable.options["threads"] or 0, 4
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        session.run(None, inputs)
    except Exception as error:
        raise Error(str(error).partition("\n")[0]) from None
    return lambda: session.run(None, inputs)
