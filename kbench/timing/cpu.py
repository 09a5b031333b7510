"""Times CPU calls by the wall clock."""

from collections.abc import Callable
from dataclasses import dataclass

from ..model.timer import CPU_TIMER, Rounds, TimedCall, Turns
from ..system.threads import move_to_first_core
from .rounds import HOST_PACE, ROUND_MS, WARMUP_MS, Calls, StoppingRule, alternate, wall_clock_us

_MAX_WARMED_UP_CALL_US = 30_000  # cold caches add little to a longer call, so its warm-up serves as the round
_HOST_ROUND_MS = 0.5  # enough for a full round of calls that take microseconds
_CALLS_TO_OUTVOTE = 5
_MAX_CALLS_PER_ROUND = 30  # more would not steady a median that varies from round to round


@dataclass(frozen=True)
class CpuTimer:
    """The `Timer` for CPU kernels. It does not flush the caches."""

    calls: Calls
    in_miniature: Callable[[], Calls | None]  # the same calls on a few elements, if there are such
    rule: StoppingRule

    name = CPU_TIMER
    replay = None

    def time_calls(self, turns: Turns) -> Rounds:
        return alternate(_one_round, *self.calls, self.rule, turns)

    def time_host(self, turns: Turns) -> Rounds:
        """Measures the fixed overhead of a call, by timing it on inputs of a few elements."""
        small = self.in_miniature()
        if small is None:
            return Rounds()
        return alternate(lambda call: _one_round(call, _HOST_ROUND_MS), *small, HOST_PACE, turns)


def _one_round(call: TimedCall, budget_ms: float = ROUND_MS) -> float:
    move_to_first_core()  # beside a busy process, this thread may have moved to another OpenMP thread's core
    warmup = wall_clock_us(call, WARMUP_MS)
    if warmup > _MAX_WARMED_UP_CALL_US:
        return warmup
    # One preempted call can use up the budget, and a median needs others to outvote it.
    min_calls = min(int(1e3 * budget_ms / warmup), _CALLS_TO_OUTVOTE)
    return wall_clock_us(call, budget_ms, _MAX_CALLS_PER_ROUND, min_calls)
