"""Shrinks a failing case: takes any simpler call that fails in the same way, until none does or time is up."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ..model.call import Call
from ..model.detail import describe
from ..model.outcome import NEED_SEVERAL_CALLS, WORKER_LOST, Cause, Outcome
from ..model.sweeps import Case
from ..runner import Runner
from . import candidates
from .script import describe_call, write_script

_QUICK_TO_WRITE_ELEMENTS = 4096  # such a case is written at each step, since the next may kill the worker
_SHRUNK, _UNSHRUNK = "Shrunk to the call", "Saved the call"


def shrink(runner: Runner, case: Case, cause: Cause, detail: str, seconds: float) -> Iterator[tuple[str, str]]:
    """Yields a summary and a script for the failing call, and then for ever simpler ones that fail alike.

    The last is the best. It stops after `seconds`, and yields nothing if the failure does not repeat. `cause` and
    `detail` are the row's.
    """
    deadline, settings = time.monotonic() + seconds, runner.settings._replace(timed=False)

    def draft(how: str, failing: Case, detail: str, draw: int) -> Iterator[tuple[str, str]]:
        with suppress(Exception):  # a call that cannot be written down still has its row
            yield f"{how} {describe_call(failing.call)}", write_script(runner, failing, detail, draw)

    def run(candidate: Case) -> Outcome:
        runner.has_passed = cause not in NEED_SEVERAL_CALLS  # a kernel's first case gets many more calls
        return runner.run(candidate, settings)

    if cause in WORKER_LOST:  # each try would cost a worker
        yield from draft(_UNSHRUNK, case, detail, 0)
        return
    if not (first := run(case)).is_broken:
        return
    case, found, draw = runner.last_case or case, first, runner.last_draw
    if case.elements <= _QUICK_TO_WRITE_ELEMENTS or not runner.is_process_sound:
        yield from draft(_UNSHRUNK, case, describe(found), draw)
    best = replace(case, call=candidates.pinned(case.call, runner.fixture(case).values), shape=())

    def simpler(call: Call) -> Iterator[Call]:
        return chain(
            candidates.with_smaller_shapes(call),
            candidates.with_shorter_rows(call),
            candidates.with_plainer_layouts(call),
            candidates.with_fewer_options(call),
            () if found.cause in NEED_SEVERAL_CALLS else candidates.with_plainer_values(call, settings.seed, draw),
        )

    pending = simpler(best.call)
    while runner.is_process_sound and time.monotonic() < deadline and (call := next(pending, None)):
        if _kind(outcome := run(replace(best, call=call))) == _kind(first):
            best, found, draw = replace(best, call=call), outcome, runner.last_draw
            pending = simpler(call)
            if best.elements <= _QUICK_TO_WRITE_ELEMENTS:
                yield from draft(_SHRUNK, best, describe(found), draw)
    if best.elements > _QUICK_TO_WRITE_ELEMENTS:
        yield from draft(_UNSHRUNK if found is first else _SHRUNK, best, describe(found), draw)


def _kind(outcome: Outcome) -> object:
    return outcome.cause, outcome.error, outcome.stage, outcome.location
