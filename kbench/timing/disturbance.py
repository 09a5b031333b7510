"""Detects throttling and other processes on an NVIDIA GPU through NVML, and repeats the rounds that they disturbed.

It only reads the GPU's state, and never sets a clock.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

from ..model.text import count

T = TypeVar("T")

POWER_CAP = "power cap"

# NVML's nvmlClocksEventReason bits. The others are settings of the card, or mean that it is idle.
_THROTTLE_REASONS = {0x4: POWER_CAP, 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_MAX_RETRIES = 3  # of one round; waiting out a lasting cause would stall the run
_MIN_CLOCK_FRACTION = 0.95  # of the case's highest clock; a larger drop could pass the default threshold of 5%


class Sample(NamedTuple):
    """The state of a GPU at one moment."""

    sm_mhz: int | None
    throttled_by: tuple[str, ...] = ()
    other_processes: int = 0  # processes on the GPU that are not this run's
    is_idle: bool = False  # no kernel ran in NVML's latest period, which is up to a second


class GpuMonitor:
    """Samples the GPU after each round of one case, and records its lowest clock and any lasting disturbance."""

    def __init__(self, sample: Callable[[], Sample] | None) -> None:
        self._sample = sample
        self._highest_mhz = 0
        self.sm_mhz: int | None = None  # the lowest of the rounds that were kept
        self.disturbed = ""  # what disturbed one of them

    def retry_if_disturbed(self, take_round: Callable[[], T]) -> T:
        """Takes a round, and takes it again up to three times while the GPU is throttled or shared."""
        if self._sample is None:
            return take_round()
        if not self._highest_mhz:
            self._highest_mhz = self._sample().sm_mhz or 0
        for _ in range(1 if self.disturbed else 1 + _MAX_RETRIES):
            times, sample = take_round(), self._sample()
            if not (cause := self._describe_disturbance(sample)):
                break
        self.disturbed = self.disturbed or cause
        self.sm_mhz = min(filter(None, [self.sm_mhz, sample.sm_mhz]), default=None)
        return times

    def _describe_disturbance(self, sample: Sample) -> str:
        self._highest_mhz = max(self._highest_mhz, sample.sm_mhz or 0)
        clock_fell = bool(sample.sm_mhz and sample.sm_mhz < _MIN_CLOCK_FRACTION * self._highest_mhz)
        # A busy GPU touches its power cap all the time, at next to no cost.
        reasons = [each for each in sample.throttled_by if each != POWER_CAP or clock_fell]
        causes = []
        if reasons:
            causes.append(f"throttled by {' and '.join(reasons)}")
        elif clock_fell:
            causes.append("the clock fell")
        if sample.other_processes:
            causes.append(f"{count(sample.other_processes, 'other process', 'other processes')} on the GPU")
        return ", ".join(causes)


@cache
def nvml_sampler(device: torch.device) -> Callable[[], Sample] | None:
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
        reasons = tuple(dict.fromkeys(name for bit, name in _THROTTLE_REASONS.items() if bits & bit))
        clock = ask(pynvml.nvmlDeviceGetClockInfo, card, pynvml.NVML_CLOCK_SM)
        use = ask(pynvml.nvmlDeviceGetUtilizationRates, own)
        return Sample(clock, reasons, count_other_processes(users), use is not None and use.gpu == 0)

    return sample


def is_gpu_idle(device: torch.device) -> bool:
    """Whether NVML knows that no process has a kernel running on a GPU."""
    sample = nvml_sampler(device)
    return bool(sample and sample().is_idle)


def _handles(pynvml: Any, uuid: str) -> tuple[Any, Any]:
    """Returns the NVML handles of a device and its card. A MIG instance has its own processes, but the card's clock."""
    try:
        card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError:  # torch leaves out the prefix that would tell them apart
        instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        return instance, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
    return card, card


@lru_cache(maxsize=64)
def count_other_processes(users: frozenset[int]) -> int:
    """Counts the processes on a GPU that are not this run's, given their ids. The run's other workers are idle."""
    if len(users) < 2:
        return 0
    ours = _session_processes()
    if os.getpid() in users:
        return len(users - ours)
    return max(len(users) - sum(map(_uses_a_gpu, ours)), 0)  # in a container, NVML has the host's numbers


def _session_processes() -> set[int]:
    """Returns the ids of the session's main process, its fork servers and their workers, but no other child's."""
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
