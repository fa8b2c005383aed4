"""Estimates a model's time on more threads than this machine has. It is a bound, not a measurement.

Each step is cut into the tasks that so many threads would get, and timed on one thread. Its tasks
are taken to be equal, and to run in waves. A step of several tasks also pays for one barrier, as
measured here. Memory bandwidth, and the barriers inside a recurrent layer's kernel, are left out.
"""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from timing import best_of, print_table

import xrelay
from xrelay.runtime.cores import available_cores
from xrelay.runtime.interpreter import Program
from xrelay.targets.native.codegen.images import runner_code
from xrelay.targets.native.kernel import Kernel
from xrelay.targets.native.llvm.cpu import current_cpu
from xrelay.targets.native.llvm.jit import ENTRY, compile_code
from xrelay.targets.native.loader import NativeRegion
from xrelay.targets.native.run.pool import shared_pool
from xrelay.targets.native.run.table import Header, Row

_REPEATS = 5


class Step(NamedTuple):
    family: str
    seconds: float
    tasks: int


def barrier_seconds(threads: int, steps: int = 200) -> float:
    """The time of a step that gives each of this machine's threads a task that is all but empty."""
    cpu = current_cpu()
    kernel = Kernel(cpu)
    with kernel.loop(0, kernel.argument(0)):  # long enough that no thread can do another's task
        kernel.call("llvm.readcyclecounter")
    code, pool = compile_code(kernel), shared_pool(runner_code(cpu.machine.triple), threads)
    table = np.zeros(len(Header) + steps * len(Row), np.int64)
    rows = table[len(Header) :].reshape(steps, len(Row))
    table[[Header.LENGTH, Header.ARRAYS, Header.START]] = len(table), 1, len(Header)
    rows[:, Row.CODE], rows[:, Row.ARGUMENTS] = code.address(ENTRY), 100
    rows[:, Row.NEXT] = len(Header) + len(Row) * np.arange(1, steps + 1)
    pool.start()
    times = []
    for rows[:, Row.TASKS] in (1, threads):
        times.append(best_of(lambda: pool.run(pool.address, table.ctypes.data, (table,)), 500))
    return (times[1] - times[0]) / steps


def steps_of(executable: Any, inputs: Mapping[str, Any], threads: int) -> list[Step]:
    """The steps of one call as planned for so many threads. The last is all that Python does."""
    steps: list[Step] = []
    inside = 0.0

    def watched(kernel: Any) -> Callable[..., Any]:
        region = NativeRegion(kernel.run.image, 1, planned_threads=threads)

        def run(arguments: Sequence[Any], sizes: Mapping[str, int]) -> Any:
            nonlocal inside
            start = time.thread_time()
            runs = [region.profile(arguments, sizes) for _ in range(_REPEATS)]
            for tasks, *times in zip(region.task_counts(arguments, sizes), *runs):
                least = min(each.seconds for each in times)
                steps.append(Step(times[0].label.partition(":")[0], least, tasks))
            results = kernel(arguments, sizes)
            inside += time.thread_time() - start
            return results

        return run

    kernels = {name: watched(kernel) for name, kernel in executable.kernels.items()}
    program = Program(executable.module, kernels)
    for _ in range(2 if executable.report.fallbacks else 1):  # the first call also plans
        steps.clear()
        inside, start = 0.0, time.thread_time()
        program(**inputs)
    if executable.report.fallbacks:
        steps.append(Step("numpy", time.thread_time() - start - inside, 1))
    return steps


def losses(steps: Iterable[Step], threads: int, barrier: float) -> Counter[str]:
    """The seconds that a call takes beyond an even share of its work, by cause."""
    lost: Any = Counter()
    for family, seconds, tasks in steps:
        cause = "serial" if tasks <= 1 else "too few tasks in" if tasks < threads else "uneven"
        waves = -(-max(tasks, 1) // threads)
        lost[f"{cause} {family}"] += seconds * (waves / max(tasks, 1) - 1 / threads)
        lost["barriers"] += barrier * (tasks > 1)
    return lost


def print_bounds(models: Iterable[tuple[str, Path, dict[str, Any]]], threads: int) -> None:
    here = min(available_cores(), threads)
    barrier, speedups = barrier_seconds(here), []
    print(f"An estimate. A barrier of {here} threads takes {barrier * 1e6:.2f} µs here.\n")

    def rows() -> Iterator[list[Any]]:
        for name, path, inputs in models:
            executable = xrelay.compile(xrelay.load(path), threads=1)
            alone = sum(step.seconds for step in steps_of(executable, inputs, 1))
            steps = steps_of(executable, inputs, threads)
            work, lost = sum(step.seconds for step in steps), losses(steps, threads, barrier)
            bound = max(work, alone) / threads + lost.total()
            lost["smaller tasks"] = max(work - alone, 0) / threads
            caps = ", ".join(f"{cause} {time / bound:.0%}" for cause, time in lost.most_common(3))
            speedups.append(alone / bound)
            yield [name, len(steps), alone * 1e3, bound * 1e3, speedups[-1], caps]
        yield ["geometric mean", "", "", "", statistics.geometric_mean(speedups), ""]

    times = "1 thread ms", f"{threads} threads ms", "speed-up"
    print_table(["model", "steps", *times, "what caps it, as a share of the time"], rows())
