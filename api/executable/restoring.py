"""Makes the parts of an executable from its saved form, and imports no more than that needs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xrelay.backend.hooks import Load, aligned_blob
from xrelay.backend.region_calls import RegionHeader, RegionKernel
from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.executable.parts import Parts
from xrelay.runtime.call_list import CallList
from xrelay.runtime.growing import Growth
from xrelay.runtime.parameters import Parameters
from xrelay.runtime.session import States

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from xrelay.backend.report import Report
    from xrelay.backend.target import Target

_LOAD_HOOKS: dict[str, Load] = {}
"""Those of registered targets that are at hand without the target, which is slow to import."""
if os.name == "posix":  # elsewhere it does not import, and other targets must still work
    from xrelay.targets.native import loader

    _LOAD_HOOKS["native"] = loader.load


def restore(contents: Mapping[str, Any], given: Any, threads: int | None = None) -> Parts:
    """A region is built again if it has no blob, or if that does not load and it has its IR."""
    options = {**contents["options"], **({"threads": threads} if threads else {})}
    module = cache(partial(_parse, contents["ir"], contents["weights"]))
    targets, kernels = _Targets(given, contents["registered"]), {}
    for region in contents["regions"]:
        header = RegionHeader(**region["header"])
        if region["blob"] is not None:
            load, blob = targets.load_hook(header), aligned_blob(region["blob"])
            kernel = RegionKernel(header, load and partial(load, blob, options), blob)
            try:
                kernels[header.name] = kernel.loaded()
                continue
            except Error:
                if not region["has_ir"]:
                    raise
                options = {**options, "cpu": None}
        from xrelay.executable.building import rebuild_kernel

        kernels[header.name] = rebuild_kernel(targets.find(header), module(), header.name, options)
    call_list = contents["call_list"] and CallList(**contents["call_list"])
    if call_list is None:
        module()  # every call needs it, so this is the time to fail
    inputs, report = Parameters(**contents["inputs"]), cache(partial(_report, contents["report"]))
    outputs, states = contents["outputs"], States(**contents.get("states", {}))
    states.initial = [_array(*each) for each in states.initial]
    step = contents.get("entry", "main"), [Growth(*each) for each in contents.get("growth", ())]
    portable = targets.portable
    return Parts(
        options, inputs, outputs, states, kernels, call_list, portable, module, report, *step
    )


def _array(dtype: str, shape: Sequence[int], data: Any) -> Array:
    flat = np.array(data, object) if dtype == "string" else np.frombuffer(data, numpy_dtype(dtype))
    return flat.reshape(shape)


class _Targets:
    """Those that the caller gave, and then the registered ones. A file names no code to import."""

    def __init__(self, given: Any, registered: Mapping[str, str]) -> None:
        self._registered = registered
        self._found: dict[str, Target] = {}
        self.portable: dict[str, object] = {}
        if not isinstance(given, Sequence) or given:
            self._add(given)

    def _add(self, given: Any) -> None:
        from xrelay.target_lookup import resolve_portably

        found, portable = resolve_portably(given)
        self._found.update((each.name, each) for each in found)
        self.portable.update(portable)

    def find(self, region: RegionHeader) -> Target:
        from xrelay.target_lookup import is_installed

        name = self._registered.get(region.target, region.target)
        if region.target not in self._found and is_installed(name):
            self._add(name)
        if region.target not in self._found:
            raise Error(
                f"the target '{region.target}', which runs @{region.name}, is missing: install it, "
                "or give it in targets= (--accelerator on the command line)"
            )
        return self._found[region.target]

    def load_hook(self, region: RegionHeader) -> Load | None:
        if region.target in _LOAD_HOOKS and region.target not in self._found:
            self.portable[region.target] = region.target
            return _LOAD_HOOKS[region.target]
        return self.find(region).load


def _parse(text: bytes, weights: Mapping[str, Array]) -> ModuleOp:
    from xrelay.dialects.ir.dropped_weights import making_weights
    from xrelay.dialects.process import paused_collector
    from xrelay.formats.ir.text import parse_ir
    from xrelay.plugins import with_plugins

    with making_weights("load"), paused_collector():
        return with_plugins(lambda: parse_ir(text.decode(), "<executable>", weights=weights))


def _report(text: bytes) -> Report:
    from xrelay.backend.report import Report

    return Report.from_json(text)
