"""Times GPU calls with CUDA events, through Triton's `do_bench`, in a CUDA graph where possible."""

import statistics
import time
import warnings
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple

import torch
from triton.testing import do_bench

from .._compat.timing import bind_l2_flush
from ..calls.cuda_graphs import watching_graphs
from ..model.timer import EVENT_TIMER, GRAPH_TIMER, Replay, Rounds, Thunk, TimedCall, Turns
from ..system.garbage import without_gc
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
)

_MAX_GRAPH_RESULTS_BYTES = 16 * 2**20  # results this large span so many pages that their address does not matter
_MIN_PREPARED_CALLS = 3  # in a round; the fewest whose median ignores an outlier
_MAX_PREPARED_CALLS = 30  # more would not steady a median that varies from round to round
_MAX_HOST_CALLS = 12  # far too few to fill the launch queue and wait on the device


class _Graph(NamedTuple):
    """A call in a CUDA graph, with one way to replay it for timing and one for checking its result."""

    timed: TimedCall
    replay: Replay


class EventTimer:
    """Times plain calls with CUDA events. Launch overhead that outlasts the cache flush counts as part of the time."""

    name = EVENT_TIMER
    replay: Replay | None = None

    def __init__(self, calls: Calls, monitor: GpuMonitor) -> None:
        self._calls, self._monitor = calls, monitor

    def time_calls(self, turns: Turns) -> Rounds:
        return alternate(device_us, *self._calls, EVENT_PACE, turns, self._monitor)

    def time_host(self, turns: Turns) -> Rounds:
        """Measures the wall time that the host needs to queue a call."""

        def one_round(call: TimedCall) -> float:
            if call.needs_preparing:  # one that waits for the device must not wait for its preparation too
                call = TimedCall(call.run, call.prepare, torch.cuda.synchronize)
            taken = wall_clock_us(call, ROUND_MS, _MAX_HOST_CALLS)
            torch.cuda.synchronize()
            return taken

        return alternate(one_round, *self._calls, HOST_PACE, turns)


class GraphTimer(EventTimer):
    """Times replays of a CUDA graph with CUDA events, which leaves out the launch overhead."""

    name = GRAPH_TIMER

    def __init__(self, calls: Calls, monitor: GpuMonitor, kernel: Sequence[_Graph], control: Sequence[_Graph]) -> None:
        super().__init__(calls, monitor)
        self._graphs, self.replay = [cycle(kernel), cycle(control)], kernel[-1].replay

    @classmethod
    def capture(cls, calls: Calls, monitor: GpuMonitor) -> "GraphTimer | None":
        """Returns a timer that replays the kernel and the eager reference as CUDA graphs, or None if one cannot be."""
        if (
            all(map(_may_be_captured, calls))
            and (kernel := _capture_graphs(calls.kernel))
            and (control := _capture_graphs(calls.control))
        ):
            return cls(calls, monitor, kernel, control)
        return None

    def time_calls(self, turns: Turns) -> Rounds:
        """Times the graphs and frees them, so it can be called only once."""
        (kernel, control), self._graphs = self._graphs, []
        return alternate(
            lambda graphs: device_us(next(graphs).timed), kernel, control, EVENT_PACE, turns, self._monitor
        )


def device_us(call: TimedCall, budget_ms: float = ROUND_MS) -> float:
    """Returns the median time of a call between two CUDA events, with the L2 cache flushed before each call."""
    if not call.needs_preparing:
        return 1e3 * float(do_bench(call.prepare_and_run, warmup=WARMUP_MS, rep=budget_ms, return_mode="median"))
    # This is do_bench's loop, with the untimed preparation added before the flush.
    flush_l2 = bind_l2_flush()

    def enqueue() -> tuple[torch.cuda.Event, torch.cuda.Event]:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        call.prepare()
        flush_l2()
        start.record()
        call.run()
        end.record()
        return start, end

    began = time.perf_counter()
    enqueue()[1].synchronize()
    fitting = int(budget_ms / 1e3 / (time.perf_counter() - began))
    events = [enqueue() for _ in range(min(max(fitting, _MIN_PREPARED_CALLS), _MAX_PREPARED_CALLS))]
    torch.cuda.synchronize()
    return 1e3 * float(statistics.median(start.elapsed_time(end) for start, end in events))


def _may_be_captured(call: TimedCall) -> bool:
    """Makes a call, and returns False if it waits for the GPU or uses a graph of its own. Either breaks a capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught, watching_graphs() as graphs:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call.prepare_and_run()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return not (graphs.has_graph or any("called a synchronizing" in str(warning.message) for warning in caught))


def _capture_graphs(call: TimedCall) -> list[_Graph]:
    """Captures a call in several graphs, each with its result at another address, or in none if it launches nothing.

    The address of a flag that every block polls can change a kernel's time by 10%. With one graph, that
    offset would be in every round, and look like a change in the code.
    """
    graphs: list[_Graph] = []
    before = torch.cuda.memory_reserved()
    while len(graphs) < EVENT_PACE.min_rounds and torch.cuda.memory_reserved() - before < _MAX_GRAPH_RESULTS_BYTES:
        if (captured := _capture_steps(call)) is None:
            return []
        graphs.append(captured)
    return graphs


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture_steps(call: TimedCall) -> _Graph | None:
    """Captures a call, and its forward if it has one, in separate graphs. Returns None if it launches nothing."""
    # A backward runs on the stream of its forward, and reads memory that the forward fills.
    pool, forward = torch.cuda.graph_pool_handle(), None
    call.expire()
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
