"""The cores and the memory that this process may use, within the limits of a container or a batch job."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cpu_cores() -> int:
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, cpu_quota())


def cpu_quota() -> int:
    """Returns the number of cores that this process's cgroups allow. Further threads would only be throttled."""
    quotas = [sys.maxsize]
    for group in _cgroups("cpu"):
        in_version_1 = (read_system_file(group / f"cpu.cfs_{each}_us") for each in ("quota", "period"))
        quota, period = read_system_file(group / "cpu.max").split() or in_version_1
        if quota.isdigit() and period.isdigit():
            quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas)


def free_host_memory() -> int:
    """Returns the bytes that this process can still allocate, within the limits of its cgroups."""
    free = [int(psutil.virtual_memory().available)]
    for group in _cgroups("memory"):
        limit = read_system_file(group / "memory.max") or read_system_file(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # Not memory.current, which counts the files that are cached and can be dropped.
            figures = dict(line.split()[:2] for line in read_system_file(group / "memory.stat").splitlines())
            used = figures.get("anon") or figures.get("total_rss") or psutil.Process().memory_info().rss
            free.append(max(int(limit) - int(used), 0))
    return min(free)


def read_system_file(path: Path) -> str:
    """Returns the text of a file under /proc or /sys, or an empty string if this system has none."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cgroups(controller: str) -> Iterator[Path]:
    """Yields the folder of this process's cgroup, and of each above it. Slurm sets its limits some levels up."""
    for line in read_system_file(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, group = _CGROUPS / (controllers and controller), Path(path.lstrip("/"))
            yield from (top / each for each in (group, *group.parents))
