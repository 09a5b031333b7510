"""The protocol that every timer follows: short rounds, alternating between a kernel and its control."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

from ...model.timer import Rounds, Thunk, TimedCall
from .disturbance import GpuMonitor

ROUNDS = 7
WARMUP_MS = 0.2
ROUND_MS = 3.0

Side = TypeVar("Side")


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


def alternate(
    measure: Callable[[Side], float],
    kernel: Side,
    control: Side,
    take_turn: Thunk = no_turns,
    monitor: GpuMonitor | None = None,
) -> Rounds:
    """Drift in the machine hits both sides alike, and each goes first in every other round.

    `take_turn` is called around every round, and may hold this process back while another takes its own.
    """

    def take_round(order: int) -> list[float]:
        return [measure(side) for side in (kernel, control)[::order]][::order]

    rounds, steady = [], (monitor or GpuMonitor(None)).steady
    with without_gc():
        take_turn()
        for round_ in range(ROUNDS):
            rounds.append(steady(partial(take_round, (-1) ** round_)))
            take_turn()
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
