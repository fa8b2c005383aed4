"""The processor that code is generated for."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from xrelay.dialects.errors import Error, suggestion

CPU_VARIABLE = "XRELAY_CPU"
"""An environment variable that keeps generated code to a lower level than the host's."""

_AVX2 = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_LEVELS = {"baseline": ("x86-64", ()), "avx2": ("x86-64-v3", _AVX2)}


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


@cache
def host_cpu() -> Cpu:
    from llvmlite import binding

    try:
        flags = dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot read them on every system; the name still implies some
        flags = {}
    present = frozenset(name for name, on in flags.items() if on)
    triple, name = binding.get_process_triple(), binding.get_host_cpu_name()
    return Cpu.of(triple, name, present, frozenset(flags) - present)


def current_cpu() -> Cpu:
    """The host, or as much of it as the environment allows."""
    host, level = host_cpu(), os.environ.get(CPU_VARIABLE) or "host"
    if level == "host":
        return host
    if level not in _LEVELS:
        valid = ["host", *_LEVELS]
        hint = suggestion(level, valid)
        raise Error(f"{CPU_VARIABLE} must be one of {', '.join(valid)}, got '{level}'{hint}")
    name, features = _LEVELS[level]
    if not host.features.issuperset(features):
        raise Error(f"{CPU_VARIABLE} is '{level}', which this processor lacks")
    return Cpu.of(host.triple, name if host.is_x86 else "generic", frozenset(features))


def _system_text(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def available_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota.

    Two threads of one core share its arithmetic units, so they count as one.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings"
    cores = {_system_text(siblings.format(each)) or each for each in os.sched_getaffinity(0)}
    quota, _, period = _system_text("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(len(cores), -(-int(quota) // int(period))) if quota.isdecimal() else len(cores)
