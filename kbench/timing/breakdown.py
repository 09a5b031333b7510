"""Splits the time of a call between torch's operators and the kernels that are its own."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from .._compat.timing import demangled
from ..calls.cuda_graphs import is_capturing, watching_graphs
from ..calls.dispatch import OperatorHook, name_of
from ..model.timer import Launch, Thunk, TimedCall
from . import cupti
from .cupti import Activity
from .rounds import ROUND_MS, wall_clock_us
from .trace import between_marks, is_mark, marks

_CPU_CALLS = 3  # under the hook, whose first call is slow


def breakdown(call: TimedCall, device: torch.device) -> tuple[Launch, ...]:
    """Returns the time of each kernel of a call, the longest first. It is empty if their origin cannot be told."""
    totals: dict[tuple[str, bool], float] = defaultdict(float)
    for name, us, is_own in _on_gpu(call, device) if device.type == "cuda" else _on_cpu(call):
        totals[name, is_own] += us
    launches = (Launch(name, us, is_own) for (name, is_own), us in totals.items())
    return tuple(sorted(launches, key=lambda each: -each.us))


class MarkedOperators(OperatorHook):
    """Times each ATen operator by the wall clock, between calls of `before` and `after`."""

    def __init__(self, device: torch.device, before: Thunk = lambda: None, after: Thunk = lambda: None) -> None:
        super().__init__()
        self._device, self._before, self._after = device, before, after
        self.seen: list[Launch] = []
        self.on_operator: Callable[[Launch], None] = lambda seen: None

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.is_view or is_capturing(self._device):
            return operator(*args, **kwargs)
        self._before()
        began = time.perf_counter()
        result = operator(*args, **kwargs)
        self.seen.append(Launch(f"aten::{name_of(operator)}", 1e6 * (time.perf_counter() - began), is_own=False))
        self._after()
        self.on_operator(self.seen[-1])
        return result


def _on_cpu(call: TimedCall) -> list[Launch]:
    """Returns the time of each operator. Whatever else a plain call takes counts as the kernel's own."""

    def operators() -> list[Launch]:
        call.prepare()
        with (hook := MarkedOperators(torch.device("cpu"))):
            call.run()
        return hook.seen

    seen = min((operators() for _ in range(_CPU_CALLS)), key=_total_us)
    return [*seen, Launch("its own code", max(wall_clock_us(call, ROUND_MS) - _total_us(seen), 0), is_own=True)]


def _on_gpu(call: TimedCall, device: torch.device) -> list[Launch]:
    """Traces one call with a marker around each operator. A replayed graph would hide what is torch's."""
    hook = MarkedOperators(device, *marks())
    call.prepare()
    torch.cuda.synchronize(device)
    with suppress(cupti.Unavailable), cupti.tracing() as collect, watching_graphs() as graphs:
        with hook:
            call.run()
        return [] if graphs.has_graph else list(attributed(collect(), [each.name for each in hook.seen]))
    return []


def attributed(activities: Sequence[Activity], operators: Sequence[str]) -> Iterator[Launch]:
    """Yields a `Launch` for each activity. One between the nth pair of markers is named after the nth operator."""
    owners = {each: name for name, inside in zip(operators, between_marks(activities), strict=False) for each in inside}
    for each in activities:
        if not is_mark(each):
            yield Launch(owners.get(each) or short_name(each), (each.end_ns - each.start_ns) / 1e3, each not in owners)


def short_name(activity: Activity) -> str:
    """Returns a kernel's name without its return type, its parameters and its template's arguments."""
    symbol = activity.name.decode(errors="replace")
    name = demangled(symbol) if symbol.startswith("_Z") else symbol
    return re.split(r"[<(]", name.replace("(anonymous namespace)::", ""))[0].removeprefix("void ") or "copy or memset"


def _total_us(launches: Iterable[Launch]) -> float:
    return sum(each.us for each in launches)
