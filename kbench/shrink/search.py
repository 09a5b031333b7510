"""The search, inside a worker: take any simpler call that fails in the same way, until none does or time is up."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ..causes import cause_of
from ..faults import NEED_HISTORY, Fault
from ..runner.execute import Execution
from ..runner.messages import Outcome, Shrunk
from ..spec import Call, Case
from . import candidates
from .script import describe_call, write_script

_SAVED_AT_EACH_STEP = 4096  # elements
_SHRUNK, _UNSHRUNK = "Shrunk to the call", "Saved the call"


def shrink(execution: Execution, case: Case, detail: str, budget_s: float, offer: Callable[[Shrunk], None]) -> Outcome:
    """Returns the outcome of the last call that was tried, which says whether the worker is still sound."""
    deadline = time.monotonic() + budget_s

    def save(failing: Case, detail: str, draw: int, how: str = _SHRUNK) -> None:
        with suppress(Exception):  # a call that cannot be written down still has its row
            script = write_script(execution.trial(failing), execution, detail, draw)
            offer(Shrunk(f"{how} {describe_call(failing.call)}", script))

    if not budget_s:
        save(case, detail, 0, _UNSHRUNK)
        return Outcome("error")
    # Some faults show only now and then, or after the timing's many calls.
    for timed in (False, True):
        execution.is_thorough = Fault.named_in(detail) in NEED_HISTORY
        found = last = execution.run(case, timed=timed)
        if found.status != "pass":
            break
    if found.status in ("pass", "skip"):
        save(case, detail, 0, "It did not fail again by itself. Saved the call")
        return found

    draw, has_history = execution.last_draw, Fault.named_in(found.detail) in NEED_HISTORY
    if case.elements <= _SAVED_AT_EACH_STEP or found.spoilt:
        save(case, found.detail, draw, _UNSHRUNK)
    first = found
    best = replace(case, call=candidates.pinned(case.call, execution.trial(case).values), shape=())

    def simpler(call: Call) -> Iterator[Call]:
        return chain(
            candidates.with_smaller_shapes(call),
            candidates.with_plainer_layouts(call),
            candidates.with_fewer_options(call),
            () if has_history else candidates.with_plainer_values(call, execution.setup.seed, draw),
        )

    pending = iter(()) if case.raises else simpler(best.call)
    while not last.spoilt and time.monotonic() < deadline and (call := next(pending, None)):
        execution.is_thorough = has_history and not timed
        last = execution.run(replace(best, call=call), timed=timed)
        if last.status == found.status and cause_of(last.detail) == cause_of(found.detail):
            best, found, draw, pending = replace(best, call=call), last, execution.last_draw, simpler(call)
            if best.elements <= _SAVED_AT_EACH_STEP:
                save(best, found.detail, draw)
    if best.elements > _SAVED_AT_EACH_STEP:
        save(best, found.detail, draw, _UNSHRUNK if found is first else _SHRUNK)
    return last
