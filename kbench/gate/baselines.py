"""The two things that a run can be held against."""

from collections.abc import Generator

from ..compare.criteria import Criteria
from ..compare.matching import require_common_rows, require_same_hardware
from ..model.errors import UsageError
from ..model.job import Key
from ..model.machine import Machine
from ..model.outcome import NO_ROOM, Outcome
from ..model.progress import Progress
from ..results.reader import Results
from ..results.rows import Result, make_row
from ..results.schema import Row, by_kernel
from ..runs.executors.turns import take_turns
from ..runs.plan.plan import Plan
from ..runs.session import OpenPlan, Session
from .revisions import Revisions, require_up_to_date

Measured = tuple[Row | None, Row]  # the baseline's row if it has one, and the new row


class SavedBaseline:
    interleaved = False

    def __init__(self, results: Results, plan: Plan, name: str, criteria: Criteria) -> None:
        require_common_rows(results, name, plan.by_key)
        self._results, self._criteria = results, criteria
        self._rows = {row.key: row for row in results.rows}

    def measure(self, session: Session, new: OpenPlan, progress: Progress) -> Generator[Measured, None, None]:
        verified = 0
        for key in new.plan.by_key:
            base, row = self._rows.get(key), new.row(key)
            if len(new.loaded) > verified:
                require_up_to_date(new.loaded)
                verified = len(new.loaded)
            if base and base.time_us and row.time_us:
                require_same_hardware([(base, row)], self._criteria)  # now, not after the whole run
            yield base, row

    def results(self, measured: dict[Key, Row]) -> Results:
        return self._results


class RevisionBaseline:
    """Both sides stay loaded, and take the rounds of each case in turn."""

    interleaved = True

    def __init__(self, plan: Plan, label: str, revisions: Revisions | None) -> None:
        self._plan, self._label, self._revisions = plan, label, revisions
        self._order: dict[Key, int] = {}

    def measure(self, session: Session, new: OpenPlan, progress: Progress) -> Generator[Measured, None, None]:
        with session.open(self._plan.only(new.plan.by_key), progress) as base:
            for key in new.plan.by_key:
                before, row = self._both(base, new, key) if key in base.plan.by_key else (None, new.row(key))
                if before and self._revisions:
                    failure = before.detail if before.could_not_run and not row.is_broken else ""
                    self._revisions.verify(base.loaded, new.loaded, self._revisions.base.shorten(failure))
                yield before, row

    def _both(self, base: OpenPlan, new: OpenPlan, key: Key) -> tuple[Row, Row]:
        new.prepare(key)
        base.prepare(key)
        # Who goes first changes from case to case, and for one case from pass to pass.
        order = self._order[key] = -self._order.get(key, (-1) ** len(self._order))
        rows = take_turns([side.steps(key) for side in (base, new)[::order]])[::order]
        if any(row.status == "skip" or row.cause in NO_ROOM for row in rows):
            return base.row(key), new.row(key)  # there may be room for one at a time
        return rows[0], rows[1]

    def results(self, measured: dict[Key, Row]) -> Results:
        """A case that only the revision has is not run: it is missing whatever it would have done."""
        rows = [
            measured.get(job.key) or make_row(Result(job, Outcome(), Machine(job.device))) for job in self._plan.jobs
        ]
        return Results(self._label, rows, [] if rows else [f"In {self._label}, {self._plan.notes[0]}."])


Baseline = SavedBaseline | RevisionBaseline


def require_a_baseline(base: Results, new: Results) -> None:
    """A kernel that the base could not run at all was compared with nothing. One that crashed now and then was."""
    passing = {row.key for row in new.rows if row.status == "pass"}
    for (op, name), rows in by_kernel([row for row in base.rows if row.key in passing]).items():
        errors = [row for row in rows if row.status == "error"]
        has_run = any(row.status in ("pass", "fail") and not row.is_vacuous for row in rows)
        if blocked := [row for row in errors if row.could_not_run or not has_run]:
            raise UsageError(f"{base.name} could not run {op} on {name}, so it is no baseline: {blocked[0].detail}")
