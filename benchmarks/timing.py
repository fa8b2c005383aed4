"""How every benchmark measures and prints."""

import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_of(work: Callable[[], object], repeats: int = 3) -> float:
    """The least time of a few runs, for long and steady work."""
    return min(seconds(work) for _ in range(repeats))


def alternate(
    engines: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    burst: float = 0.2,
    rest: float = 0.1,
) -> dict[str, float]:
    """The median time of one call of each engine, in seconds.

    The engines take turns, so that drift in the machine meets them all. Each turn is a burst of
    calls of which the first is dropped, after a rest in which the last engine's workers stop
    spinning.
    """
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, call in engines.items():
            time.sleep(rest)
            call()
            end = time.perf_counter() + burst
            times[name].append(seconds(call))
            while time.perf_counter() < end:
                times[name].append(seconds(call))
    return {name: statistics.median(values) for name, values in times.items()}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{len(names)} cores of {names[0]}" if names else platform.processor()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A Markdown table, with each row printed as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
    print()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value < 999 else f"{value:.0f}"
    return str(value)
