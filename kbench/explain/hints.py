"""Gives a group of failures a hint of the form "It fails only when ...", once that has stood a test."""

import time
from collections.abc import Iterator
from dataclasses import replace

from ..model.job import CaseInfo, Job, Machine
from ..model.outcome import NO_ROOM, Cause, Outcome
from ..results.groups import Group, is_alike
from ..results.rows import Result, make_row
from ..stress import cases_of
from .conditions import guess
from .explanation import Explanation, Notes, Wanted

_ENOUGH_TRIALS = 8  # in a row; a hint that is right for half of them by chance survives 1 time in 256
_TOO_COSTLY = {*NO_ROOM, Cause.TIMEOUT}


class Hints(Explanation):
    """Guesses a hint from the run's rows, and tests it on neighbours of one failing case that should pass by it."""

    def suits(self, job: Job, group: Group, wanted: Wanted) -> bool:
        first = group.rows[0]
        is_testable = not (first.after or first.solution or first.cause in _TOO_COSTLY)
        return wanted.hints and is_testable and guess(group.rows, group.passed) is not None

    def add_note(self, job: Job, group: Group, seconds: float, wanted: Wanted, notes: Notes) -> None:
        deadline = time.monotonic() + seconds
        centre = replace(job, variation=job.variation._replace(near=job.case.id))
        centre = replace(centre, settings=job.settings._replace(timed=False))
        near = {x.id: replace(centre, case=x) for x in self.reruns.perform(centre, _neighbours, job.settings.timeout_s)}
        failed, passed, stood = list(group.rows), list(group.passed), 0
        known = {row.case for row in (*failed, *passed)}
        untried = [make_row(Result(x, Outcome(), Machine())) for name, x in near.items() if name not in known]
        while (hint := guess(failed, passed, untried)) and stood < _ENOUGH_TRIALS:
            if not (trial := next((row for row in untried if row.case in hint.excluded), None)):
                break
            if time.monotonic() > deadline:
                return
            untried.remove(trial)
            row = make_row(self.reruns.run(near[trial.case]))
            if is_alike(row, failed[0]):  # which refutes the hint, so the next guess is another
                failed, stood = [*failed, row], 0
            elif row.status == "pass":
                passed, stood = [*passed, row], stood + 1
        # The hint must cover a single change that turned the failing case into a pass.
        turned = (row.case for row in passed if row.case in near or job.case.id.startswith(f"{row.case}/"))
        if hint and not hint.excluded.isdisjoint(turned):
            notes.hints[job.key] = hint.words


def _neighbours(runner: object, job: Job) -> Iterator[CaseInfo]:
    return (CaseInfo.of(each, job.device) for each in cases_of(job.implementation.table, job.variation).values())
