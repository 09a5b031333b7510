"""Finds the earlier case without which a failure does not happen, so that its command repeats it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...model.job import Job
from ...model.outcome import ALL_EARLIER, Cause, Outcome, Stage

_BUDGET_S = 20  # for one search
_MOST_SEARCHES = 3  # for one kind of failure


class EarlierCases:
    """A kind of failure is tried alone once. If it repeats, others of that kind are taken to do so too."""

    def __init__(self, fails_afresh: Callable[[Sequence[Job]], bool]) -> None:
        """`fails_afresh` runs jobs in a new worker, and says whether the last one goes wrong."""
        self._fails_afresh = fails_afresh
        self._independent: set[object] = set()
        self._searches: Counter[object] = Counter()

    def needed_by(self, job: Job, outcome: Outcome, history: Sequence[Job]) -> str:
        """`history` is what its worker had run before."""
        is_the_kernels = outcome.status == "fail" or (outcome.cause, outcome.stage) == (Cause.EXCEPTION, Stage.KERNEL)
        kind = job.implementation, outcome.cause, outcome.error, outcome.location
        if not (history and is_the_kernels) or kind in self._independent:
            return ""
        if self._searches[kind] >= _MOST_SEARCHES:
            return ALL_EARLIER
        if self._fails_afresh([job]):
            if not self._searches[kind]:
                self._independent.add(kind)
            return ""
        self._searches[kind] += 1
        untimed = [replace(each, settings=each.settings._replace(timed=False)) for each in history]
        culprit = self._bisect(untimed, job)
        return culprit.case.id if culprit and culprit.implementation == job.implementation else ALL_EARLIER

    def _bisect(self, suspects: Sequence[Job], job: Job) -> Job | None:
        deadline = time.monotonic() + _BUDGET_S
        while time.monotonic() < deadline:
            halves = filter(None, [suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]])
            suspects = next((half for half in halves if self._fails_afresh([*half, job])), ())
            if len(suspects) < 2:
                return next(iter(suspects), None)
        return None
