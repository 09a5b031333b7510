"""Measures kernel time with CUPTI: the time during which any kernel, copy or memset of a call runs, on any stream."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch

from ..model.outcome import Remark
from ..model.timer import Thunk, TimedCall, Trace, Turns
from . import cupti
from .cupti import Activity
from .disturbance import GpuMonitor
from .rounds import ROUND_MS, TRACE_PACE, Calls, alternate

# Copies of these sizes mark the start and the end of a call in the trace. A kernel is unlikely to copy such primes.
_OPENING_BYTES = 1201
_CLOSING_BYTES = 1213
_FLUSH_SIZE_IN_L2_CACHES = 3  # a margin, since the cache need not evict its oldest lines first
_MAX_CALLS_PER_ROUND = 16  # bounds the cost of flushes and records for a short kernel
_MAX_BACK_TO_BACK_US = 100  # longer calls, such as large products, reach the power limit unless the GPU rests
_KEPT_RESULTS_BYTES = 2**25  # trades memory against the number of addresses that results get
_SPACER_BYTES = 4096  # results within one page run at the same speed


class Incomplete(Exception):
    """The trace lacks a call, or the call launched nothing."""


def trace(calls: Calls, turns: Turns, monitor: GpuMonitor) -> Trace | Remark | None:
    """Returns the kernel times of both calls, a remark if CUPTI is unavailable, or None if one launches nothing."""
    try:
        with cupti.tracing() as collect:
            kernel, control = (TracedCall(each, collect) for each in calls)
            rounds = alternate(TracedCall.one_round, kernel, control, TRACE_PACE, turns, monitor)
    except cupti.Unavailable as problem:
        return problem.remark
    except Incomplete:
        return None
    return Trace(rounds, statistics.median_high(kernel.launches), statistics.median_high(control.launches))


class TracedCall:
    """Runs the kernel or the control under CUPTI, one round at a time."""

    def __init__(self, call: TimedCall, collect: Callable[[], list[Activity]]) -> None:
        self._call = call
        self._collect = collect
        self.launches: list[int] = []  # of each call
        self._open, self._close = marks()
        self._kept: deque[object] = deque()
        self._rests = False
        before = torch.cuda.memory_allocated()
        first_us = busy_us(self.run(1)[0])
        self._rests = first_us > _MAX_BACK_TO_BACK_US
        self._count = _calls_in_a_round(first_us / 1e6)
        # The address of a small result can change the time by 10%, so some are kept, and each call gets another.
        self._kept = deque(maxlen=_KEPT_RESULTS_BYTES // max(torch.cuda.memory_allocated() - before, 1))

    def one_round(self) -> float:
        """Runs one round of calls, and returns the interquartile mean of their kernel times in µs."""
        began = time.perf_counter()
        each_call = self.run(self._count)
        self._count = _calls_in_a_round((time.perf_counter() - began) / self._count)
        self.launches += map(len, each_call)
        # The clock ticks in steps of 32 ns, which a median would keep.
        times, ends = sorted(map(busy_us, each_call)), len(each_call) // 4
        return statistics.fmean(times[ends : len(times) - ends])

    def run(self, count: int) -> list[list[Activity]]:
        """Makes `count` calls, each on a cold L2 cache, and returns the GPU activities of each."""
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        flushed = torch.empty(_FLUSH_SIZE_IN_L2_CACHES * cache_bytes // 4, dtype=torch.float32, device="cuda")
        for _ in range(count):
            self._call.prepare()
            flushed.sum()  # by reading: lines that were written would have to be evicted at the call's expense
            self._open()
            self._kept.append((self._call.run(), torch.empty(_SPACER_BYTES, dtype=torch.uint8, device="cuda")))
            self._close()
            if self._rests:  # as under a profiler; or the power limit would lower the clock
                torch.cuda.synchronize()
        each_call = list(between_marks(self._collect()))
        if len(each_call) != count or not all(each_call):
            raise Incomplete
        return each_call


def _calls_in_a_round(each_s: float) -> int:
    return min(max(int(ROUND_MS / 1e3 / each_s), 1), _MAX_CALLS_PER_ROUND)


def marks() -> tuple[Thunk, Thunk]:
    """Returns the functions that put an opening and a closing marker into the trace."""
    return _mark(_OPENING_BYTES), _mark(_CLOSING_BYTES)


def is_mark(activity: Activity) -> bool:
    return activity.kind == cupti.COPY and activity.bytes in (_OPENING_BYTES, _CLOSING_BYTES)


def _mark(size: int) -> Thunk:
    """Returns a function that copies `size` bytes on the GPU, as a marker in the trace."""
    source = torch.empty(size, dtype=torch.uint8, device="cuda")
    return partial(torch.empty_like(source).copy_, source)


def between_marks(activities: Sequence[Activity]) -> Iterator[list[Activity]]:
    """Yields the activities of each call, which lie between an opening and a closing marker copy."""
    inside: list[Activity] | None = None
    for each in activities:
        copied = each.bytes if each.kind == cupti.COPY else 0
        if inside is None:
            inside = [] if copied == _OPENING_BYTES else None
        elif copied == _CLOSING_BYTES:
            yield inside
            inside = None
        else:
            inside.append(each)


def busy_us(activities: Sequence[Activity]) -> float:
    """Returns the time during which at least one of the activities runs. They must be sorted by start time."""
    busy = until = 0
    for each in activities:
        busy += max(each.end_ns - max(each.start_ns, until), 0)
        until = max(until, each.end_ns)
    return busy / 1e3
