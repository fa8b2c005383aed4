"""The processor that code is generated for."""

import os
import sys
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from xrelay.dialects.errors import Error, suggestion
from xrelay.runtime.cores import system_text
from xrelay.targets.native.run.processor import architecture_of

CPU_VARIABLE = "XRELAY_CPU"
"""An environment variable that keeps generated code to a lower level than the host's."""

_TRIPLE = "{}-unknown-linux-gnu"
"""Code is linked from ELF objects, whatever the system."""
_X86, _ARM = _TRIPLE.format("x86_64"), _TRIPLE.format("aarch64")
_V2 = ("cx16", "sahf", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_NAMED = {
    "x86-64": (_X86, "x86-64", ()),
    "x86-64-v2": (_X86, "x86-64-v2", _V2),
    "x86-64-v3": (_X86, "x86-64-v3", _V3),
    "x86-64-v4": (_X86, "x86-64-v4", _V4),
    "x86-64-v4-vnni": (_X86, "x86-64-v4", (*_V4, "avx512vnni")),
    "aarch64": (_ARM, "generic", ("neon",)),
    "aarch64-dotprod": (_ARM, "generic", ("neon", "dotprod")),
}
_LEVELS = ("host", "baseline", "avx2")
_USUAL_LEVEL2_BYTES = 512 << 10


class Machine(NamedTuple):
    """A processor as LLVM is told of it."""

    triple: str
    name: str
    features: str


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    features: frozenset[str]
    """LLVM's names of the extensions that code may use, such as `avx512vnni`."""
    lanes: int
    """The float32 elements in a vector register."""
    registers: int
    disabled: frozenset[str] = frozenset()
    """Extensions that `name` implies, but that the operating system or hypervisor withholds."""
    level2_bytes: int = _USUAL_LEVEL2_BYTES
    """The size of the largest cache that a core has to itself."""

    @staticmethod
    def of(
        triple: str, name: str, features: frozenset[str], disabled: frozenset[str] = frozenset()
    ) -> "Cpu":
        if "avx512f" in features:
            lanes, registers = 16, 32
        elif "avx" in features:
            lanes, registers = 8, 16
        else:
            lanes, registers = 4, 16 if triple.startswith("x86") else 32
        return Cpu(triple, name, features, lanes, registers, disabled)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def feature_string(self) -> str:
        signed = [f"+{each}" for each in self.features] + [f"-{each}" for each in self.disabled]
        return ",".join(sorted(signed))

    @cached_property
    def machine(self) -> Machine:
        return Machine(self.triple, self.name, self.feature_string)


@cache
def host_cpu() -> Cpu:
    from llvmlite import binding

    try:
        flags = dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot read them on every system; the name still implies some
        flags = {}
    triple = _TRIPLE.format(architecture_of(binding.get_process_triple()))
    if triple == _X86:
        flags["sse4a"] = False  # it gains nothing, and would keep the code from Intel's processors
    elif sys.platform == "darwin":
        flags["reserve-x18"] = True
    present = frozenset(name for name, on in flags.items() if on)
    cpu = Cpu.of(triple, binding.get_host_cpu_name(), present, frozenset(flags) - present)
    size = system_text("/sys/devices/system/cpu/cpu0/cache/index2/size").strip().removesuffix("K")
    if size.isdecimal():
        return replace(cpu, level2_bytes=min(max(int(size) << 10, 256 << 10), 2 << 20))
    return cpu


def plainest_cpu(triple: str) -> Cpu:
    """What every processor of the architecture can run."""
    return named_cpu("x86-64" if triple.startswith("x86") else "aarch64")


def named_cpu(name: str) -> Cpu:
    if name == "host":
        return host_cpu()
    if name == "baseline":
        return plainest_cpu(host_cpu().triple)
    _require_among("'cpu'", name, [*_LEVELS, *_NAMED])
    triple, model, features = _NAMED["x86-64-v3" if name == "avx2" else name]
    return Cpu.of(triple, model, frozenset(features))


def current_cpu() -> Cpu:
    """The host, or as much of it as the environment allows."""
    host, level = host_cpu(), os.environ.get(CPU_VARIABLE) or "host"
    _require_among(CPU_VARIABLE, level, list(_LEVELS))
    cpu = named_cpu(level)
    if level == "avx2" and not host.features >= cpu.features:
        raise Error(f"{CPU_VARIABLE} is '{level}', which this processor lacks")
    return replace(cpu, level2_bytes=host.level2_bytes)


def _require_among(option: str, name: str, valid: list[str]) -> None:
    if name not in valid:
        hint = suggestion(name, valid)
        raise Error(f"{option} must be one of {', '.join(valid)}, got '{name}'{hint}")
