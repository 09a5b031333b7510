"""Tells a disturbed round from a clean one, and measures it again."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..model.text import count

T = TypeVar("T")

POWER_CAP = "power cap"

_RETRIES = 3  # of one round. A cause that outlasts them is here to stay.
_CLOCK_FELL = 0.95


class Sample(NamedTuple):
    sm_mhz: int | None
    throttled_by: tuple[str, ...] = ()
    other_processes: int = 0  # processes on the GPU that are not this run's


class GpuMonitor:
    """Over the rounds of one case."""

    def __init__(self, sample: Callable[[], Sample] | None) -> None:
        self._sample, self._highest_mhz = sample, 0
        self.sm_mhz: int | None = None  # the lowest of the rounds that were kept
        self.disturbed = ""  # what disturbed one of them

    def steady(self, take_round: Callable[[], T]) -> T:
        if self._sample is None:
            return take_round()
        if not self._highest_mhz:
            self._highest_mhz = self._sample().sm_mhz or 0
        for _ in range(1 if self.disturbed else 1 + _RETRIES):
            times, sample = take_round(), self._sample()
            if not (cause := self._cause(sample)):
                break
        self.disturbed = self.disturbed or cause
        self.sm_mhz = min(filter(None, [self.sm_mhz, sample.sm_mhz]), default=None)
        return times

    def _cause(self, sample: Sample) -> str:
        self._highest_mhz = max(self._highest_mhz, sample.sm_mhz or 0)
        has_fallen = bool(sample.sm_mhz and sample.sm_mhz < _CLOCK_FELL * self._highest_mhz)
        # A busy GPU touches its power cap all the time, at next to no cost.
        reasons = [each for each in sample.throttled_by if each != POWER_CAP or has_fallen]
        causes = [f"throttled by {' and '.join(reasons)}"] if reasons else ["the clock fell"] * has_fallen
        if sample.other_processes:
            causes.append(f"{count(sample.other_processes, 'other process', 'other processes')} on the GPU")
        return ", ".join(causes)
