"""Everything that reruns a failure to learn more about it.

In: failed jobs, a `Reruns` that runs jobs in workers, and one `Budget` of seconds. Out: amended outcomes, and `Notes`
with a hint and a script for each group of failures. To add an explanation, subclass `Explanation` and list it here.

The session's process imports this package, so only `shrink`, `candidates` and `script`, which run in a worker, import
torch.
"""

from collections.abc import Sequence
from contextlib import suppress

from ..model.job import Job, Key
from ..model.outcome import Outcome
from ..results.groups import BROKEN, MAX_GROUPS_SHOWN, group_problems
from ..results.schema import Row
from .earlier_case import EarlierCase
from .explanation import Budget, Explanation, Notes, Ran, Reruns, Wanted
from .hints import Hints
from .reproducers import Reproducers
from .source_line import SourceLine

EXPLANATIONS: list[type[Explanation]] = [EarlierCase, SourceLine, Reproducers, Hints]


class Explainer:
    """Applies every explanation to the failures of one run."""

    def __init__(self, reruns: Reruns, budget: Budget) -> None:
        self._reruns, self._budget = reruns, budget
        self._explanations = [kind(reruns, budget) for kind in EXPLANATIONS]

    def amend(self, ran: Ran) -> Outcome:
        """Returns a job's outcome with what reruns have added to it, ready to become a row."""
        if ran.outcome.status != "pass":
            for each in self._explanations:
                ran = ran._replace(outcome=each.amend(ran))
        return ran.outcome

    def notes(self, jobs: dict[Key, Job], rows: Sequence[Row], wanted: Wanted) -> Notes:
        """Explains each group of failures that will be shown. Ctrl-C keeps the notes that are done."""
        notes, groups = Notes({}, {}), group_problems(rows, BROKEN)[:MAX_GROUPS_SHOWN]
        with suppress(KeyboardInterrupt):
            for each in self._explanations:
                chosen = [(jobs[group.rows[0].key], group) for group in groups]
                chosen = [(job, group) for job, group in chosen if each.suits(job, group, wanted)]
                reserve_s = max(self._budget.left_s - each.limit_s(wanted), 0)
                for done, (job, group) in enumerate(chosen):
                    self._reruns.restart(job)  # a kernel's import may be slow, and is not charged
                    share_s = (self._budget.left_s - reserve_s) / (len(chosen) - done)
                    with self._budget.charging():
                        each.add_note(job, group, share_s, wanted, notes)
        return notes
