"""Timing on the CPU, where a call is over when it returns."""

from collections.abc import Callable
from dataclasses import dataclass

from ..model.timer import CPU_TIMER, Rounds, TimedCall, Turns
from .rounds import HOST_PACE, ROUND_MS, WARMUP_MS, Calls, Pace, alternate, wall_clock_us

_COLD_START_IS_LOST_US = 30_000  # a call this long has outrun the caches by itself
_HOST_ROUND_MS = 0.5
_CALLS_PER_ROUND = 30  # more would not steady a median that varies from round to round


@dataclass(frozen=True)
class CpuTimer:
    calls: Calls
    in_miniature: Callable[[], Calls | None]  # the same calls on a few elements, if there are such
    pace: Pace

    name = CPU_TIMER
    replay = None

    def time_calls(self, turns: Turns) -> Rounds:
        return alternate(_one_round, *self.calls, self.pace, turns)

    def time_host(self, turns: Turns) -> Rounds:
        """A CPU call has no queue to hide its work in, so its fixed cost is read off a miniature."""
        small = self.in_miniature()
        return alternate(lambda call: _one_round(call, _HOST_ROUND_MS), *small, HOST_PACE, turns) if small else Rounds()


def _one_round(call: TimedCall, budget_ms: float = ROUND_MS) -> float:
    warmup = wall_clock_us(call, WARMUP_MS)
    return warmup if warmup > _COLD_START_IS_LOST_US else wall_clock_us(call, budget_ms, _CALLS_PER_ROUND)
