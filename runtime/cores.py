"""How many cores this process has to work with."""

import os


def system_text(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def available_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota.

    Two threads of one core share its arithmetic units, so they count as one.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings"
    cores = {system_text(siblings.format(each)) or each for each in os.sched_getaffinity(0)}
    quota, _, period = system_text("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(len(cores), -(-int(quota) // int(period))) if quota.isdecimal() else len(cores)
