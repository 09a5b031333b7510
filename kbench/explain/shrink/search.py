"""The search, inside a worker: take any simpler call that fails in the same way, until none does or time is up."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ...model.call import Call
from ...model.detail import describe
from ...model.outcome import NEED_SEVERAL_CALLS, Cause, Outcome
from ...model.sweeps import Case
from ...runs.worker.messages import Reproducer
from ...runs.worker.runner import Runner
from . import candidates
from .script import describe_call, write_script

_SAVED_AT_EACH_STEP = 4096  # elements
_SHRUNK, _UNSHRUNK = "Shrunk to the call", "Saved the call"


def shrink(
    runner: Runner, case: Case, cause: Cause, detail: str, budget_s: float, offer: Callable[[Reproducer], None]
) -> None:
    """`cause` and `detail` are those of the case's row."""
    deadline = time.monotonic() + budget_s

    def save(failing: Case, outcome: Outcome | None, draw: int, how: str = _SHRUNK) -> None:
        why = (outcome.cause or cause, describe(outcome)) if outcome else (cause, detail)
        bias = outcome.bias if outcome else None
        with suppress(Exception):  # a call that cannot be written down still has its row
            script = write_script(runner, failing, *why, draw, bias)
            offer(Reproducer(f"{how} {describe_call(failing.call)}", script, runner.report.needs_kbench))

    if not budget_s:
        return save(case, None, 0, _UNSHRUNK)
    # Some faults show only now and then, or after the timing's many calls.
    for settings in (runner.settings._replace(timed=False), runner.settings):
        runner.has_passed = cause not in NEED_SEVERAL_CALLS
        if (found := runner.run(case, settings)).cause:
            break
    if found.wants_second_look or (found.configuration and not found.fault):  # no script would show it
        return None
    if found.status in ("pass", "skip"):
        return save(case, None, 0, "It did not fail again by itself. Saved the call")

    case = runner.last_case or case
    first, draw, needs_several_calls = found, runner.last_draw, found.cause in NEED_SEVERAL_CALLS
    if case.elements <= _SAVED_AT_EACH_STEP or not runner.is_process_sound:
        save(case, found, draw, _UNSHRUNK)
    best = replace(case, call=candidates.pinned(case.call, runner.fixture(case).values), shape=())

    def simpler(call: Call) -> Iterator[Call]:
        return chain(
            candidates.with_smaller_shapes(call),
            candidates.with_plainer_layouts(call),
            candidates.with_fewer_options(call),
            () if needs_several_calls else candidates.with_plainer_values(call, settings.seed, draw),
        )

    pending = iter(()) if case.raises else simpler(best.call)
    while runner.is_process_sound and time.monotonic() < deadline and (call := next(pending, None)):
        runner.has_passed = settings.timed or not needs_several_calls
        outcome = runner.run(replace(best, call=call), settings)
        if _kind(outcome) == _kind(found):
            best, found, draw, pending = replace(best, call=call), outcome, runner.last_draw, simpler(call)
            if best.elements <= _SAVED_AT_EACH_STEP:
                save(best, found, draw)
    if best.elements > _SAVED_AT_EACH_STEP:
        save(best, found, draw, _UNSHRUNK if found is first else _SHRUNK)


def _kind(outcome: Outcome) -> object:
    return outcome.cause, outcome.error, outcome.stage, outcome.location
