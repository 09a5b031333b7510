"""Timing on a GPU, with Triton's `do_bench`."""

import statistics
import time
import warnings
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple

import torch
from triton.runtime import driver
from triton.testing import do_bench

from ..model.timer import EVENT_TIMER, GRAPH_TIMER, Replay, Rounds, Thunk, TimedCall, Turns
from .disturbance import GpuMonitor
from .rounds import (
    EVENT_PACE,
    HOST_PACE,
    ROUND_MS,
    WARMUP_MS,
    Calls,
    CaptureFailed,
    alternate,
    wall_clock_us,
    without_gc,
)

_SPREAD_OUT_BYTES = 16 * 2**20  # results this large lie all over the memory, wherever they start
_PREPARED_CALLS = range(3, 31)  # in a round
_HOST_CALLS = 12  # far too few to fill the launch queue and wait on the device


class _Graph(NamedTuple):
    timed: TimedCall
    replay: Replay


class EventTimer:
    """Events around plain calls, so a launch that outlasts the cache flush is charged to the kernel."""

    name = EVENT_TIMER
    replay: Replay | None = None

    def __init__(self, calls: Calls, monitor: GpuMonitor) -> None:
        self._calls, self._monitor = calls, monitor

    def time_calls(self, turns: Turns) -> Rounds:
        return alternate(device_us, *self._calls, EVENT_PACE, turns, self._monitor)

    def time_host(self, turns: Turns) -> Rounds:
        """How long the caller waits for a call to be queued."""

        def one_round(call: TimedCall) -> float:
            if call.needs_preparing:  # one that waits for the device must not wait for its preparation too
                call = TimedCall(call.run, call.prepare, torch.cuda.synchronize)
            taken = wall_clock_us(call, ROUND_MS, _HOST_CALLS)
            torch.cuda.synchronize()
            return taken

        return alternate(one_round, *self._calls, HOST_PACE, turns)


class GraphTimer(EventTimer):
    """Events around replays of a captured call."""

    name = GRAPH_TIMER

    def __init__(self, calls: Calls, monitor: GpuMonitor, kernel: Sequence[_Graph], control: Sequence[_Graph]) -> None:
        super().__init__(calls, monitor)
        self._graphs, self.replay = [cycle(kernel), cycle(control)], kernel[-1].replay

    @classmethod
    def capture(cls, calls: Calls, monitor: GpuMonitor) -> "GraphTimer | None":
        """None unless both sides can be captured, since they must get the same timer."""
        if (
            not any(map(_synchronises, calls))
            and (kernel := _graphs(calls.kernel))
            and (control := _graphs(calls.control))
        ):
            return cls(calls, monitor, kernel, control)
        return None

    def time_calls(self, turns: Turns) -> Rounds:
        """Once only: the graphs' memory is let go."""
        (kernel, control), self._graphs = self._graphs, []
        return alternate(
            lambda graphs: device_us(next(graphs).timed), kernel, control, EVENT_PACE, turns, self._monitor
        )


def device_us(call: TimedCall, budget_ms: float = ROUND_MS) -> float:
    if not call.needs_preparing:
        return 1e3 * float(do_bench(call.run, warmup=WARMUP_MS, rep=budget_ms, return_mode="median"))
    # What do_bench does, which has no place for a step before its flush of the cache.
    flushed = driver.active.get_empty_cache_for_benchmark()

    def enqueue() -> tuple[torch.cuda.Event, torch.cuda.Event]:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        call.prepare()
        driver.active.clear_cache(flushed)
        start.record()
        call.run()
        end.record()
        return start, end

    began = time.perf_counter()
    enqueue()[1].synchronize()
    fitting = int(budget_ms / 1e3 / (time.perf_counter() - began))
    events = [enqueue() for _ in range(min(max(fitting, _PREPARED_CALLS[0]), _PREPARED_CALLS[-1]))]
    torch.cuda.synchronize()
    return 1e3 * float(statistics.median(start.elapsed_time(end) for start, end in events))


def _synchronises(call: TimedCall) -> bool:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call.prepare_and_run()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def _graphs(call: TimedCall) -> list[_Graph]:
    """Several to take in turn, each with its result at another address; none for a call that launches nothing.

    The address of a flag that every block polls is worth 10% of a kernel's time. With one graph that
    luck would hold for all the rounds, and look like a change in the code.
    """
    graphs: list[_Graph] = []
    before = torch.cuda.memory_reserved()
    while len(graphs) < EVENT_PACE.fewest and torch.cuda.memory_reserved() - before < _SPREAD_OUT_BYTES:
        if (captured := _capture_steps(call)) is None:
            return []
        graphs.append(captured)
    return graphs


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture_steps(call: TimedCall) -> _Graph | None:
    """A backward runs on the stream of its forward, and in memory that the forward fills, so both are captured."""
    pool, forward = torch.cuda.graph_pool_handle(), None
    if call.restore:
        call.restore()
    if call.forward:
        forward = _capture(call.forward, pool)
    if (timed := _capture(call.run, pool)).is_empty:
        return None
    steps = TimedCall(timed.graph.replay, call.restore, forward.graph.replay if forward else None)
    # The replay that is checked gets fresh values, so it must neither restore the old ones nor hold on to them.
    return _Graph(steps, Replay(steps._replace(restore=None).prepare_and_run, timed.result))


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    result: Any
    is_empty: bool


def _capture(call: Thunk, pool: Any) -> _Captured:
    # Not `torch.cuda.graph`, which empties the allocator's cache each time.
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    try:
        with without_gc(), torch.cuda.stream(_capture_stream()), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            graph.capture_begin(pool)
            result = call()
            graph.capture_end()
    except Exception as error:
        raise CaptureFailed from error
    return _Captured(graph, result, any("Graph is empty" in str(each.message) for each in caught))
