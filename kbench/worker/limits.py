"""The cores and the memory that this process may use, within a container's limits."""

import math
import os
import sys
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def cpu_cores() -> int:
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, cpu_quota())


def cpu_quota() -> int:
    """Threads beyond it only get throttled."""
    quota, _, period = read_system_file(_CGROUP / "cpu.max").partition(" ")
    return math.ceil(int(quota) / int(period)) if quota.isdigit() and period.isdigit() else sys.maxsize


def free_host_memory() -> int:
    free = int(psutil.virtual_memory().available)
    limit = read_system_file(_CGROUP / "memory.max") or read_system_file(_CGROUP / "memory/memory.limit_in_bytes")
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def read_system_file(path: Path) -> str:
    """Empty where the system has none."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
