"""Finds the earlier case without which a failure does not happen, so that the printed command repeats it."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..model.job import Job
from ..model.outcome import ALL_EARLIER, Cause, Outcome, Stage
from .explanation import Budget, Explanation, Ran, Reruns

_MAX_SEARCHES = 3  # for one kind of failure, so that one kernel with a bad cache leaves time for the others


class EarlierCase(Explanation):
    """Runs the first failure of each kind alone. If it passes there, this bisects the cases that came before it."""

    def __init__(self, reruns: Reruns, budget: Budget) -> None:
        super().__init__(reruns, budget)
        self._independent: set[object] = set()  # the kinds that fail alone too
        self._searches: Counter[object] = Counter()

    def amend(self, ran: Ran) -> Outcome:
        job, outcome, seconds, history = ran
        is_the_kernels = outcome.status == "fail" or (outcome.cause, outcome.stage) == (Cause.EXCEPTION, Stage.KERNEL)
        kind = job.implementation, outcome.cause, outcome.error, outcome.location
        if not history:
            self._independent.add(kind)
        if not is_the_kernels or kind in self._independent:
            return outcome
        if self._searches[kind] >= _MAX_SEARCHES or seconds > self.budget.left_during_run_s:
            return replace(outcome, after=ALL_EARLIER) if self._searches[kind] else outcome
        deadline = time.monotonic() + self.budget.left_during_run_s
        with self.budget.charging():
            if self.reruns.run_afresh([job]).is_broken:
                if not self._searches[kind]:
                    self._independent.add(kind)
                return outcome
            self._searches[kind] += 1
            culprit = self._bisect(
                [replace(x, settings=x.settings._replace(timed=False)) for x in history], job, deadline
            )
        is_nameable = culprit and culprit.implementation == job.implementation
        return replace(outcome, after=culprit.case.id if culprit and is_nameable else ALL_EARLIER)

    def _bisect(self, suspects: Sequence[Job], job: Job, deadline: float) -> Job | None:
        """Returns the one suspect after which `job` fails, or None if it takes several or time runs out."""
        while time.monotonic() < deadline:
            halves = filter(None, [suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]])
            suspects = next((half for half in halves if self.reruns.run_afresh([*half, job]).is_broken), ())
            if len(suspects) < 2:
                return next(iter(suspects), None)
        return None
