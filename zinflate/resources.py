"""The cores and memory that this process may use: the machine's, or fewer in a container or a Slurm job."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def core_count() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    slurm = _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE") or math.inf
    return math.ceil(min(visible, _cgroup_limits()[0], slurm))


def memory_bytes() -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**62
    # Slurm counts in mebibytes, and 0 stands for the whole node.
    by_core = _variable("SLURM_MEM_PER_CPU") * (_variable("SLURM_CPUS_ON_NODE") or core_count())
    slurm = 2**20 * (_variable("SLURM_MEM_PER_NODE") or by_core) or math.inf
    return int(min(installed, _cgroup_limits()[1], slurm))


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


@functools.cache
def _cgroup_limits() -> tuple[float, float]:
    """The fewest cores and bytes that this process's control groups and their parents allow."""
    cores = memory = math.inf
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for folder in (_CGROUPS / controllers / level for level in (own, *own.parents)):
            # Version 2's files, then version 1's. Without a limit, each is absent or holds "max" or -1.
            quota = _text(folder / "cpu.max") or _text(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
            with suppress(ValueError):
                time, period = map(int, quota.split())
                cores = min(cores, time / period if time > 0 else math.inf)
            with suppress(ValueError):
                memory = min(memory, int(_text(folder / "memory.max") or _text(folder / "memory.limit_in_bytes")))
    return cores, memory


def _text(*files: Path) -> str:
    try:
        return " ".join(file.read_text() for file in files)
    except OSError:
        return ""
