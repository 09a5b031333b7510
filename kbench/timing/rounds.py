"""The sampling loop of every timer: short rounds that alternate between a kernel and its control."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..model.timer import Rounds, TimedCall, Turns
from ..system.garbage import without_gc

if TYPE_CHECKING:
    from .disturbance import GpuMonitor

# Short rounds keep a kernel and its control close in time, and let a quiet case be timed in about a tenth of a second.
WARMUP_MS = 0.2
ROUND_MS = 3.0

Side = TypeVar("Side")


class StoppingRule(NamedTuple):
    """Decides how many rounds to take: until the standard error is small enough, or time or rounds run out."""

    min_rounds: int
    max_rounds: int
    target_error: float  # the standard error, as a fraction of the time
    budget_s: float
    in_turns: int  # the fixed number of rounds when two workers take turns, so that their rounds pair up
    target_error_us: float = 0  # an absolute standard error that is also small enough

    def is_done(self, rounds: Sequence[tuple[float, float]], spent_s: float) -> bool:
        if len(rounds) < self.min_rounds:
            return False
        if len(rounds) >= self.max_rounds or spent_s > self.budget_s:
            return True
        raw = statistics.stdev(math.log(kernel) for kernel, _ in rounds)
        relative = statistics.stdev(math.log(kernel / control) for kernel, control in rounds)
        target = max(self.target_error, self.target_error_us / statistics.median(kernel for kernel, _ in rounds))
        return min(raw, relative) <= target * math.sqrt(len(rounds))


# Each trades precision against the length of a run. The target errors lie well under the default threshold of 5%.
CPU_PACE = StoppingRule(min_rounds=5, max_rounds=20, target_error=0.01, budget_s=0.06, in_turns=11)
REVISIT_PACE = StoppingRule(min_rounds=3, max_rounds=10, target_error=0.01, budget_s=0.03, in_turns=3)
EVENT_PACE = StoppingRule(min_rounds=5, max_rounds=15, target_error=0.02, budget_s=0.06, in_turns=7)
HOST_PACE = StoppingRule(min_rounds=5, max_rounds=10, target_error=0.02, budget_s=0.01, in_turns=7)
# Kernel times vary by 0.06 µs between processes (see compare/noise.py), so an error under 0.03 µs gains nothing.
TRACE_PACE = StoppingRule(
    min_rounds=5, max_rounds=40, target_error=0.002, budget_s=0.2, in_turns=11, target_error_us=0.03
)


class Calls(NamedTuple):
    """The two calls that are timed against each other. The control is the reference in eager torch."""

    kernel: TimedCall
    control: TimedCall


class CaptureFailed(Exception):
    """CUDA graph capture failed. That corrupts streams and the random generator, so the process must be replaced."""

    @property
    def left_a_stream_running(self) -> bool:
        return "unjoined" in str(self.__cause__)  # from CUDA's message


def no_turns() -> None:
    """Does nothing: the `take_turn` callback of a worker that alternates with no other worker."""


ALONE = Turns(no_turns, are_shared=False)


def alternate(
    measure: Callable[[Side], float],
    kernel: Side,
    control: Side,
    rule: StoppingRule,
    turns: Turns = ALONE,
    monitor: "GpuMonitor | None" = None,
) -> Rounds:
    """Measures the kernel and the control once in each round, until `rule` is met, and returns their times.

    Drift in the machine then affects both alike. Each goes first in every other round.
    """
    rounds: list[tuple[float, float]] = []
    began = time.perf_counter()

    def take_round() -> tuple[float, float]:
        if len(rounds) % 2 == 0:
            return measure(kernel), measure(control)
        control_us = measure(control)
        return measure(kernel), control_us

    def is_done() -> bool:
        if turns.are_shared:
            return len(rounds) == rule.in_turns
        return rule.is_done(rounds, time.perf_counter() - began)

    with without_gc():
        turns.take()
        while not is_done():
            rounds.append(monitor.retry_if_disturbed(take_round) if monitor else take_round())
            turns.take()
    return Rounds(*zip(*rounds, strict=True))


def wall_clock_us(call: TimedCall, budget_ms: float, max_calls: int = 1000, min_calls: int = 1) -> float:
    """Returns the median wall time of as many calls as fit in the budget, and of at least `min_calls`."""
    samples: list[int] = []
    deadline = time.perf_counter_ns() + budget_ms * 1e6
    run = call.run
    while True:
        call.prepare()
        start = time.perf_counter_ns()
        run()
        end = time.perf_counter_ns()
        samples.append(end - start)
        if (end >= deadline and len(samples) >= min_calls) or len(samples) >= max_calls:
            return statistics.median(samples) / 1e3
