"""Timing on the CPU, where a call is over when it returns."""

from .rounds import ROUND_MS, WARMUP_MS, Paired, Thunk, alternate, unpaced, wall_clock_us

TIMER = "cpu"
_COLD_START_IS_LOST_US = 30_000  # a call this long has outrun the caches by itself
_HOST_ROUND_MS = 0.5
_CALLS_PER_ROUND = 30  # more would not steady a median that varies from round to round


def time_calls(kernel: Thunk, control: Thunk, pace: Thunk = unpaced) -> Paired:
    return alternate(_one_round, kernel, control, pace)


def time_host(kernel: Thunk, control: Thunk, pace: Thunk = unpaced) -> Paired:
    """For calls on a few elements, whose time is all overhead."""
    return alternate(lambda call: _one_round(call, _HOST_ROUND_MS), kernel, control, pace)


def _one_round(call: Thunk, budget_ms: float = ROUND_MS) -> float:
    warmup = wall_clock_us(call, WARMUP_MS)
    return warmup if warmup > _COLD_START_IS_LOST_US else wall_clock_us(call, budget_ms, _CALLS_PER_ROUND)
