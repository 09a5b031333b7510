"""Timing on a GPU: `do_bench` over a captured call, so that launch cost is not charged to the kernel."""

import warnings
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple

import torch
from triton.testing import do_bench

from ..results.schema import GRAPH_TIMER, PLAIN_TIMER
from .disturbance import Watch
from .rounds import (
    ROUND_MS,
    ROUNDS,
    WARMUP_MS,
    CaptureFailed,
    Paired,
    Thunk,
    alternate,
    unpaced,
    wall_clock_us,
    without_gc,
)

_SPREAD_OUT_BYTES = 16 * 2**20  # results this large lie all over the memory, wherever they start
_HOST_CALLS = 12  # far too few to fill the launch queue and wait on the device


class Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    result: Any  # where a replay writes


def time_calls(
    kernel: Thunk, control: Thunk, may_capture: bool, pace: Thunk = unpaced, watch: Watch | None = None
) -> tuple[Paired, str, Captured | None]:
    """Both sides get the same timer, whose name comes back with the times and one of the kernel's graphs."""
    captures = may_capture and not _synchronises(kernel) and not _synchronises(control)
    if not (captures and (ours := _graphs(kernel)) and (theirs := _graphs(control))):
        return alternate(device_us, kernel, control, pace, watch), PLAIN_TIMER, None
    times = alternate(lambda graphs: device_us(next(graphs).graph.replay), cycle(ours), cycle(theirs), pace, watch)
    return times, GRAPH_TIMER, ours[-1]


def time_host(kernel: Thunk, control: Thunk, pace: Thunk = unpaced) -> Paired:
    """How long the caller waits for a call to be queued."""

    def one_round(call: Thunk) -> float:
        taken = wall_clock_us(call, ROUND_MS, _HOST_CALLS)
        torch.cuda.synchronize()
        return taken

    return alternate(one_round, kernel, control, pace)


def device_us(call: Thunk, budget_ms: float = ROUND_MS) -> float:
    return 1e3 * float(do_bench(call, warmup=WARMUP_MS, rep=budget_ms, return_mode="median"))


def _synchronises(call: Thunk) -> bool:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def _graphs(call: Thunk) -> list[Captured]:
    """A graph for each round, each with its result at another address; none for a call that launches nothing.

    The address of a flag that every block polls is worth 10% of a kernel's time. With one graph that
    luck would hold for all the rounds, and look like a change in the code.
    """
    graphs: list[Captured] = []
    before = torch.cuda.memory_reserved()
    while len(graphs) < ROUNDS and torch.cuda.memory_reserved() - before < _SPREAD_OUT_BYTES:
        if (captured := _capture(call)) is None:
            return []
        graphs.append(captured)
    return graphs


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture(call: Thunk) -> Captured | None:
    # Not `torch.cuda.graph`, which empties the allocator's cache each time.
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    try:
        with without_gc(), torch.cuda.stream(_capture_stream()), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            graph.capture_begin()
            result = call()
            graph.capture_end()
    except Exception as error:
        raise CaptureFailed(str(error)) from error
    return None if any("Graph is empty" in str(each.message) for each in caught) else Captured(graph, result)
