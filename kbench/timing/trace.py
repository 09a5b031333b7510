"""The device's own time for a call: while any of its kernels, copies or memsets runs, on any stream."""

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
from .rounds import TRACE_PACE, Calls, alternate

_OPENING_BYTES, _CLOSING_BYTES = 1201, 1213  # of the copies that mark where a call begins and ends
_FLUSHED_CACHES = 3
_MOST_CALLS, _ROUND_S = 16, 0.003
_DRAWS_POWER_US = 100
_KEPT_BYTES = 2**25
_SPACER_BYTES = 4096  # neighbours in one page have the same luck


class _Incomplete(Exception):
    pass


def trace(calls: Calls, turns: Turns, monitor: GpuMonitor) -> Trace | Remark | None:
    """A remark says why there is none. A call that gives the device nothing to do has none either."""
    try:
        with cupti.tracing() as collect:
            kernel, control = (_Side(each, collect) for each in calls)
            rounds = alternate(_Side.one_round, kernel, control, TRACE_PACE, turns, monitor)
    except cupti.Unavailable as problem:
        return problem.remark
    except _Incomplete:
        return None
    return Trace(rounds, statistics.median_high(kernel.launches), statistics.median_high(control.launches))


class _Side:
    def __init__(self, call: TimedCall, collect: Callable[[], list[Activity]]) -> None:
        self._call, self._collect, self.launches = call, collect, list[int]()
        self._open, self._close = _mark(_OPENING_BYTES), _mark(_CLOSING_BYTES)
        self._kept, self._rests = deque[object](), False
        before = torch.cuda.memory_allocated()
        first_us = busy_us(self._run(1)[0])
        self._rests, self._count = first_us > _DRAWS_POWER_US, _calls_in_a_round(first_us / 1e6)
        # The address of a small result can be worth 10%, so some are kept, and each call gets another.
        self._kept = deque(maxlen=_KEPT_BYTES // max(torch.cuda.memory_allocated() - before, 1))

    def one_round(self) -> float:
        began = time.perf_counter()
        each_call = self._run(self._count)
        self._count = _calls_in_a_round((time.perf_counter() - began) / self._count)
        self.launches += map(len, each_call)
        # The clock ticks in steps of 32 ns, which a median would keep.
        times, ends = sorted(map(busy_us, each_call)), len(each_call) // 4
        return statistics.fmean(times[ends : len(times) - ends])

    def _run(self, count: int) -> list[list[Activity]]:
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        flushed = torch.empty(_FLUSHED_CACHES * cache_bytes // 4, dtype=torch.float32, device="cuda")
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
            raise _Incomplete
        return each_call


def _calls_in_a_round(each_s: float) -> int:
    return min(max(int(_ROUND_S / each_s), 1), _MOST_CALLS)


def _mark(size: int) -> Thunk:
    source = torch.empty(size, dtype=torch.uint8, device="cuda")
    return partial(torch.empty_like(source).copy_, source)


def between_marks(activities: Sequence[Activity]) -> Iterator[list[Activity]]:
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
    """What overlaps counts once. They come in the order of their starts."""
    busy = until = 0
    for each in activities:
        busy += max(each.end_ns - max(each.start_ns, until), 0)
        until = max(until, each.end_ns)
    return busy / 1e3
