"""The hardware and software that a result was measured on."""

import math
import os
import platform
import sys
from importlib import metadata
from pathlib import Path

import psutil
import torch

_CGROUP = Path("/sys/fs/cgroup")


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return " ".join(line.partition(":")[2].split())
    return platform.processor() or platform.machine()


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def version(package: str) -> str:
    if package == "torch":
        return str(torch.__version__)  # its metadata leaves out the build, such as +cu130
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def cpu_threads() -> int:
    """torch's own count, held to a container's CPU quota: threads beyond it only get throttled."""
    return torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else min(torch.get_num_threads(), _cpu_quota())


def cpu_cores() -> int:
    """Those that this process may use."""
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, _cpu_quota())


def _cpu_quota() -> int:
    quota, _, period = _read(_CGROUP / "cpu.max").partition(" ")
    return math.ceil(int(quota) / int(period)) if quota.isdigit() and period.isdigit() else sys.maxsize


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = int(psutil.virtual_memory().available)
    limit = _read(_CGROUP / "memory.max") or _read(_CGROUP / "memory/memory.limit_in_bytes")
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
