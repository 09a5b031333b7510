"""The protocol that every timer follows: short rounds, alternating between a kernel and its control."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

from ..model.timer import Rounds, TimedCall, Turns
from .disturbance import GpuMonitor

WARMUP_MS = 0.2
ROUND_MS = 3.0

Side = TypeVar("Side")


class Pace(NamedTuple):
    """Rounds go on until the time is known well enough, or the budget is spent."""

    fewest: int
    most: int
    error: float  # the standard error that is small enough, as a share of the time
    budget_s: float
    in_turns: int  # with another worker, whose rounds must pair up with these

    def is_done(self, rounds: Sequence[Sequence[float]], spent_s: float) -> bool:
        if len(rounds) < self.fewest or len(rounds) >= self.most or spent_s > self.budget_s:
            return len(rounds) >= self.fewest
        own = [math.log(kernel) for kernel, _ in rounds]
        relative = [math.log(kernel / control) for kernel, control in rounds]
        return min(map(statistics.stdev, (own, relative))) <= self.error * math.sqrt(len(rounds))


CPU_PACE = Pace(5, 20, 0.01, 0.06, in_turns=11)
REVISIT_PACE = Pace(3, 10, 0.01, 0.03, in_turns=3)
EVENT_PACE = Pace(5, 15, 0.02, 0.06, in_turns=7)
TRACE_PACE = Pace(5, 40, 0.002, 0.04, in_turns=11)
HOST_PACE = Pace(5, 10, 0.02, 0.01, in_turns=7)


class Calls(NamedTuple):
    kernel: TimedCall
    control: TimedCall


class CaptureFailed(Exception):
    """It leaves streams and the random generator in disorder, so the process must be replaced."""

    @property
    def left_a_stream_running(self) -> bool:
        return "unjoined" in str(self.__cause__)  # CUDA's word


def no_turns() -> None:
    """The `take_turn` of a worker that shares the machine with no other."""


ALONE = Turns(no_turns, are_shared=False)


def alternate(
    measure: Callable[[Side], float],
    kernel: Side,
    control: Side,
    pace: Pace,
    turns: Turns = ALONE,
    monitor: GpuMonitor | None = None,
) -> Rounds:
    """Drift in the machine hits both sides alike, and each goes first in every other round."""

    def take_round(order: int) -> list[float]:
        return [measure(side) for side in (kernel, control)[::order]][::order]

    rounds: list[list[float]] = []
    steady, began = (monitor or GpuMonitor(None)).steady, time.perf_counter()
    with without_gc():
        turns.take()
        while not (
            len(rounds) == pace.in_turns if turns.are_shared else pace.is_done(rounds, time.perf_counter() - began)
        ):
            rounds.append(steady(partial(take_round, (-1) ** len(rounds))))
            turns.take()
    return Rounds(*zip(*rounds, strict=True))


def wall_clock_us(call: TimedCall, budget_ms: float, at_most: int = 1000) -> float:
    """The median of as many calls as fit in the budget, and of one at least."""
    samples: list[int] = []
    deadline = time.perf_counter_ns() + budget_ms * 1e6
    run, needs_preparing = call.run, call.needs_preparing
    while True:
        if needs_preparing:
            call.prepare()
        start = time.perf_counter_ns()
        run()
        end = time.perf_counter_ns()
        samples.append(end - start)
        if end >= deadline or len(samples) >= at_most:
            return statistics.median(samples) / 1e3


@contextmanager
def without_gc() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
