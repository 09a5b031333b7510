"""Names the largest causes of a call's time. Each rule estimates the share that removing its cause could save."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..model.outcome import Location
from ..model.profile import Profile, Step, busy_us, elapsed_us, gaps_us, label
from ..model.text import count
from ..results.schema import Row
from .counters import LOAD_EFFICIENCY

MAX_FINDINGS = 3
_MIN_SHARE = 0.1  # of the call; a smaller gain is no finding
_NEAR_THE_ROOFLINE = 0.8
_COPIES = ("aten::clone", "aten::copy", "aten::_to_copy", "aten::contiguous", "aten::cat")
_SHORT_KERNEL_US = 3  # about what any launch takes, however it is configured
_HOOK_US = 10  # timing a CPU's operator from Python can add this much
_LAUNCH_GAP_US = 2  # between launches that are already queued
_NARROW_BYTES = 4
_UNPROVEN = 0.6  # the weight of a cause that is likely, and whose cost was not measured


class Finding(NamedTuple):
    share: float  # of the call's time
    text: str


class _Call:
    """A profile with its row, and the figures that several rules need."""

    def __init__(self, profile: Profile, row: Row) -> None:
        self.profile, self.steps = profile, profile.steps
        self.total_us = elapsed_us(self.steps)
        self.of_limit = row.roofline_share or row.ceiling_share or 0
        self.is_gpu = row.device != "cpu"
        self.is_memory_bound = row.bound != "compute"
        self.own = [each for each in self.steps if not each.operator and each.grid]

    def share(self, *steps: Step) -> float:
        return busy_us(list(steps)) / self.total_us if self.total_us else 0

    def headroom(self, step: Step) -> float:
        """Returns the share of the call that is saved if a kernel reaches the roofline, or 3 µs if that is longer."""
        least_us = max(self.of_limit * busy_us(self.steps), _SHORT_KERNEL_US)
        return max((step.us or 0) - least_us, 0) / self.total_us


def _at(location: Location | None) -> str:
    return f" at {location.file}:{location.line}" if location else ""


def _torch_operators(call: _Call) -> Iterator[Finding]:
    by_line: dict[tuple[str, Location | None], list[Step]] = {}
    for each in (x for x in call.steps if x.operator):
        by_line.setdefault((each.operator, each.location), []).append(each)
    for (operator, location), steps in by_line.items():
        share, source = call.share(*steps), location.source if location else ""
        if not call.is_gpu and busy_us(steps) < _HOOK_US * len(steps):
            continue
        if operator in _COPIES:
            spelt = next((x for x in (".contiguous()", ".clone()", ".reshape(", ".to(") if x in source), operator)
            what = f"A copy from {spelt}{')' * spelt.endswith('(')}"
            yield Finding(share, f"{what}{_at(location)} takes {share:.0%} of the call.")
        elif len(call.steps) > len(steps):
            yield Finding(_UNPROVEN * share, f"torch's {operator}{_at(location)} takes {share:.0%} of the call.")


def _idle_gpu(call: _Call) -> Iterator[Finding]:
    idle_us, waits = sum(gaps_us(call.steps)), call.profile.synchronisations
    share = idle_us / call.total_us if call.total_us else 0
    idle = f"the GPU is idle between launches for {idle_us:,.1f} \N{MICRO SIGN}s, which is {share:.0%} of the call"
    if waits:  # it also keeps the host from queueing the next call, which no trace of one call shows
        text = f"The host waits for the GPU{_at(waits[0])} ({count(len(waits), 'time')} in a call)"
        yield Finding(max(share, _UNPROVEN / 2), f"{text}, and {idle}." if idle_us else f"{text}.")
    else:
        by_host = sum(max(each - _LAUNCH_GAP_US, 0) for each in gaps_us(call.steps)) / (call.total_us or 1)
        yield Finding(by_host, f"The host queues {count(len(call.steps), 'launch', 'launches')} too slowly: {idle}.")


def _few_programs(call: _Call) -> Iterator[Finding]:
    for step in call.own:
        if not (fill := step.occupancy):
            continue
        if fill.programs < fill.multiprocessors:
            idle, text = 1 - fill.programs / fill.multiprocessors, f"on {fill.multiprocessors} SMs"
        elif fill.waves > 1:
            idle, text = _UNPROVEN * (1 - fill.waves / math.ceil(fill.waves)), f"in {fill.waves:.2f} waves"
        else:
            continue
        share = min(idle * call.share(step), call.headroom(step))
        yield Finding(share, f"{step.name} has {count(fill.programs, 'program')} {text}, so part of the GPU is idle.")


def _spills(call: _Call) -> Iterator[Finding]:
    for step in (each for each in call.own if each.spills):
        weight = min(step.spills / (4 * step.registers), 1) ** 0.5  # by how much of a thread's state is in memory
        text = f"{step.name} spills {step.spills:,} bytes for each thread, with {step.registers} registers."
        yield Finding(weight * call.headroom(step), text)
    if not call.own:
        for each in (x for x in call.profile.compiled if x.spills and not x.is_candidate):
            yield Finding(_UNPROVEN, f"{each.name} would spill {each.spills:,} bytes for each thread on an H100.")


def _uncoalesced_loads(call: _Call) -> Iterator[Finding]:
    loads = {each.name: each.loads for each in call.profile.compiled}
    for step in call.own:
        if (used := (step.counters or {}).get(LOAD_EFFICIENCY)) is not None:
            text = f"{step.name}'s loads are not coalesced: it uses {used:.0f}% of the bytes that they fetch."
            yield Finding((1 - used / 100) * call.headroom(step) if 0 < used < 50 else 0, text)
        elif (
            call.is_memory_bound and 0 < (widest := max(loads.get(step.name, {}).values(), default=0)) <= _NARROW_BYTES
        ):
            reached = f"and the call reaches {call.of_limit:.0%} of the bandwidth"
            text = f"{step.name} loads {widest} bytes at a time, {reached}, so its loads may not be coalesced."
            yield Finding(_UNPROVEN * call.headroom(step), text)


def _configurations(call: _Call) -> Iterator[Finding]:
    for each in call.profile.tunings:
        if each.best and each.remeasured_us:
            before, after = each.remeasured_us
            yield Finding(
                1 - after / before,
                f"{each.kernel} makes the call {before / after:.2f}x as fast with {label(each.best)}.",
            )


_RULES: list[Callable[[_Call], Iterator[Finding]]] = [
    *(_torch_operators, _idle_gpu, _few_programs),
    *(_spills, _uncoalesced_loads, _configurations),
]


def findings_on(profile: Profile, row: Row) -> list[str]:
    """Returns up to three findings, the largest first. `row` has its rates by kernel time."""
    call = _Call(profile, row)
    found = sorted((x for rule in _RULES for x in rule(call) if x.share >= _MIN_SHARE), key=lambda x: -x.share)
    if not found and call.of_limit >= _NEAR_THE_ROOFLINE:
        return [f"The call is at {call.of_limit:.0%} of the roofline, so little is left to gain."]
    return list(dict.fromkeys(each.text for each in found))[:MAX_FINDINGS]
