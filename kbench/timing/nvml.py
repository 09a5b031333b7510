"""Reads an NVIDIA GPU's clock, its reasons for throttling and its other users. Nothing is ever set."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import psutil
import torch

from .disturbance import POWER_CAP, Sample

# NVML's bits. The others are settings of the card, or mean that it is idle.
_REASONS = {0x4: POWER_CAP, 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@cache
def sampler(device: torch.device) -> Callable[[], Sample] | None:
    """Returns a function that samples a GPU's state through NVML, or None if NVML does not know the device."""
    if device.type != "cuda" or torch.version.hip:
        return None
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        own, card = _handles(pynvml, str(torch.cuda.get_device_properties(device).uuid))
    except pynvml.NVMLError:
        return None

    def ask(query: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return query(*arguments)
        except pynvml.NVMLError:  # a virtual machine may withhold any of them
            return None

    def sample() -> Sample:
        bits = ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, card) or 0
        users = frozenset(each.pid for each in ask(pynvml.nvmlDeviceGetComputeRunningProcesses, own) or ())
        reasons = tuple(dict.fromkeys(name for bit, name in _REASONS.items() if bits & bit))
        clock = ask(pynvml.nvmlDeviceGetClockInfo, card, pynvml.NVML_CLOCK_SM)
        return Sample(clock, reasons, count_other_processes(users))

    return sample


def _handles(pynvml: Any, uuid: str) -> tuple[Any, Any]:
    """Returns the NVML handles of a device and its card. A MIG instance has its own processes, but the card's clock."""
    try:
        return (pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"),) * 2
    except pynvml.NVMLError:  # torch leaves out the prefix that would tell them apart
        instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        return instance, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)


@lru_cache(maxsize=64)
def count_other_processes(users: frozenset[int]) -> int:
    """The run's own other workers have a context on the GPU too, and are idle."""
    if len(users) < 2:
        return 0
    ours = _session_processes()
    if os.getpid() in users:
        return len(users - ours)
    return max(len(users) - sum(map(_uses_a_gpu, ours)), 0)  # in a container, NVML has the host's numbers


def _session_processes() -> set[int]:
    """The process that waits for this worker, and its workers. What else a user's program has started is not ours."""
    ours = {os.getpid()}
    with suppress(psutil.Error):
        server = psutil.Process(os.getppid())
        ours.add(server.ppid())
        for sibling in psutil.Process(server.ppid()).children():
            with suppress(psutil.Error):
                if sibling.cmdline()[:3] == server.cmdline()[:3]:  # a fork server
                    ours |= {sibling.pid, *(each.pid for each in sibling.children(recursive=True))}
    return ours


def _uses_a_gpu(pid: int) -> bool:
    try:
        return "/dev/nvidia-uvm" in Path(f"/proc/{pid}/maps").read_text()
    except OSError:
        return False
