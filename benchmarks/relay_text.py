"""The time to load Relay text, which should be linear in its length.

python benchmarks/relay_text.py
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from timing import best_of, print_table, processor

import xrelay

SIZES = (2_000, 20_000)
TYPE = "Tensor[(?, 16), float32]"
STEPS = ("nn.dense({0}, %w, units=16)", "add({0}, {1})", "nn.relu({0})", "multiply({0}, 0.5f)")


def program(count: int, name: Callable[[int], str], keyword: str) -> str:
    """Residual layers, with the type comments that TVM prints."""
    names = ["%x", "%x", *map(name, range(count))]
    values = (STEPS[i % 4].format(names[i + 1], names[i]) for i in range(count))
    lines = [f"  {keyword}{n} = {value} /* ty={TYPE} */;" for n, value in zip(names[2:], values)]
    header = f'#[version = "0.0.5"]\ndef @main(%x: {TYPE}, %w: Tensor[(16, 16), float32]) {{'
    return "\n".join([header, *lines, f"  {names[-1]}", "}"])


def measure(folder: Path, label: str, name: Callable[[int], str], keyword: str) -> list[object]:
    times = []
    for count in SIZES:
        path = folder / f"{count}.rly"
        path.write_text(program(count, name, keyword))
        times.append(best_of(partial(xrelay.load, path), repeats=2))
    return [label, *times, times[1] / times[0]]


def main() -> None:
    print(processor(), end="\n\n")
    forms = ("graph bindings", "%{}".format, ""), ("let bindings", "%v{}".format, "let ")
    with tempfile.TemporaryDirectory() as folder:
        header = ["form", *(f"{count:,} bindings, s" for count in SIZES), "ratio"]
        print_table(header, (measure(Path(folder), *form) for form in forms))


if __name__ == "__main__":
    main()
