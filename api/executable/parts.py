"""What an executable is made of, whether it was compiled or loaded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xrelay.backend.hooks import MOST_THREADS
from xrelay.dialects.errors import Error

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from xrelay.backend.region_calls import RegionKernel
    from xrelay.backend.report import Report
    from xrelay.runtime.call_list import CallList
    from xrelay.runtime.growing import Growth
    from xrelay.runtime.parameters import Parameters
    from xrelay.runtime.session import States


class Parts:
    """`module` and `report` are functions, so that a loaded executable reads them only if asked.

    `inputs` and `outputs` leave out the states. `call_list` runs the function `entry`, states
    included, without the IR; it is None if that needs the interpreter. `growth` lists the states
    that a session appends to in place, and without any, `entry` is `@main`.
    `targets` has what stands for each target in a pickle, by the target's name.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        inputs: Parameters,
        outputs: Sequence[str],
        states: States,
        kernels: dict[str, RegionKernel],
        call_list: CallList | None,
        targets: Mapping[str, object],
        module: Callable[[], ModuleOp],
        report: Callable[[], Report],
        entry: str = "main",
        growth: Sequence[Growth] = (),
    ) -> None:
        self.entry, self.growth = entry, growth
        self.options, self.inputs, self.outputs = dict(options), inputs, list(outputs)
        self.kernels, self.call_list, self.targets = kernels, call_list, targets
        self.states, self.module, self.report = states, module, report


def checked_threads(threads: int | None) -> int | None:
    is_count = isinstance(threads, int | np.integer) and not isinstance(threads, bool)
    if threads is not None and not (is_count and 1 <= threads <= MOST_THREADS):
        raise Error(f"'threads' must be None or a count from 1 to {MOST_THREADS}, got {threads!r}")
    return threads and int(threads)
