"""The protocol that every timer follows: short rounds, alternating between a kernel and its control."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

from .disturbance import Watch

ROUNDS = 7
WARMUP_MS = 0.2
ROUND_MS = 3.0

Thunk = Callable[[], object]
Side = TypeVar("Side")


def unpaced() -> None:
    """The `pace` of a process that shares the machine with no other."""


class CaptureFailed(Exception):
    """The process is spoilt: a failed capture leaves streams and the random generator in disorder."""


class Paired(NamedTuple):
    """Microseconds, one figure a round. Figures at the same position were taken back to back."""

    kernel: tuple[float, ...] = ()
    control: tuple[float, ...] = ()


def alternate(
    measure: Callable[[Side], float], kernel: Side, control: Side, pace: Thunk = unpaced, watch: Watch | None = None
) -> Paired:
    """Drift in the machine hits both sides alike, and each goes first in every other round.

    `pace` is called around every round, and may hold this process back while another takes its own.
    """

    def take_round(order: int) -> list[float]:
        return [measure(side) for side in (kernel, control)[::order]][::order]

    rounds, steady = [], (watch or Watch(None)).steady
    with without_gc():
        pace()
        for round_ in range(ROUNDS):
            rounds.append(steady(partial(take_round, (-1) ** round_)))
            pace()
    return Paired(*zip(*rounds, strict=True))


def wall_clock_us(call: Thunk, budget_ms: float, at_most: int = 1000) -> float:
    """The median of as many calls as fit in the budget, and of one at least."""
    samples: list[int] = []
    deadline = time.perf_counter_ns() + budget_ms * 1e6
    while True:
        start = time.perf_counter_ns()
        call()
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
