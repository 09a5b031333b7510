"""Measures a gate's new side against either kind of baseline: a result file or a git revision."""

import time
from collections.abc import Generator

from ..compare.criteria import Criteria
from ..compare.matching import require_common_rows, require_same_hardware
from ..model.errors import UsageError
from ..model.job import Key, Machine
from ..model.outcome import NO_ROOM, Outcome
from ..model.progress import Progress
from ..results.reader import Results
from ..results.rows import Result, make_row
from ..results.schema import Row, by_kernel
from ..runs.executors.distribute import take_turns
from ..runs.executors.revisits import timing_seconds, with_rounds_of
from ..runs.plan.plan import Plan
from ..runs.session import OpenPlan, Session
from .revisions import Revisions, require_up_to_date

Measured = tuple[Row | None, Row]  # the baseline's row if it has one, and the new row

# A pass costs seconds to start, so each of its N cases is measured again for an Nth of this time.
_MIN_PASS_S = 1.5


class SavedBaseline:
    """A baseline whose rows are read from a result file."""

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
    """A baseline that is measured beside the new side: the two run the timing rounds of each case alternately."""

    interleaved = True

    def __init__(self, plan: Plan, label: str, revisions: Revisions | None) -> None:
        self._plan, self._label, self._revisions = plan, label, revisions
        self._base_went_first: dict[Key, bool] = {}

    def measure(self, session: Session, new: OpenPlan, progress: Progress) -> Generator[Measured, None, None]:
        with session.open(self._plan.only(new.plan.by_key), progress) as base:
            for key in new.plan.by_key:
                if key not in base.plan.by_key:
                    yield None, new.row(key)
                    continue
                before, row = self._measure_for(_MIN_PASS_S / len(new.plan.jobs), base, new, key)
                if self._revisions:
                    failure = before.detail if before.could_not_run and not row.is_broken else ""
                    self._revisions.verify(base.loaded, new.loaded, self._revisions.base.shorten(failure))
                yield before, row

    def _measure_for(self, seconds: float, base: OpenPlan, new: OpenPlan, key: Key) -> tuple[Row, Row]:
        """Measures a case, and then again for so many seconds, if both sides could be timed."""
        before, row = self._measure_in_turns(base, new, key)
        deadline, visit_s = time.monotonic() + seconds, timing_seconds(before) + timing_seconds(row)
        while before.time_us and row.time_us and time.monotonic() + visit_s < deadline:
            again = self._measure_in_turns(base, new, key)
            if not all(each.time_us for each in again):
                return again
            before, row = map(with_rounds_of, (before, row), again)
        return before, row

    def _measure_in_turns(self, base: OpenPlan, new: OpenPlan, key: Key) -> tuple[Row, Row]:
        new.prepare(key)
        base.prepare(key)
        # The side that goes first alternates from case to case, and for one case from pass to pass.
        base_goes_first = not self._base_went_first.get(key, len(self._base_went_first) % 2 == 0)
        self._base_went_first[key] = base_goes_first
        if base_goes_first:
            before, row = take_turns([base.steps(key), new.steps(key)])
        else:
            row, before = take_turns([new.steps(key), base.steps(key)])
        if any(each.status == "skip" or each.cause in NO_ROOM for each in (before, row)):
            return base.row(key), new.row(key)  # there may be memory for one at a time
        return before, row

    def results(self, measured: dict[Key, Row]) -> Results:
        """Returns the base's rows. A case that only the base has gets a blank row, since it is `missing` anyway."""
        rows = [
            measured.get(job.key) or make_row(Result(job, Outcome(), Machine(job.device))) for job in self._plan.jobs
        ]
        return Results(self._label, rows, [] if rows else [f"In {self._label}, {self._plan.notes[0]}."])


Baseline = SavedBaseline | RevisionBaseline


def require_a_baseline(base: Results, new: Results) -> None:
    """Raises UsageError if a kernel that passes now could not run in the base, and so was compared with nothing.

    That is so if the base lacked a module or a file, or if every case of the kernel ended in an error.
    """
    passing = {row.key for row in new.rows if row.status == "pass"}
    for (op, name), rows in by_kernel([row for row in base.rows if row.key in passing]).items():
        errors = [row for row in rows if row.status == "error"]
        has_run = any(row.status in ("pass", "fail") and not row.is_vacuous for row in rows)
        if blocked := [row for row in errors if row.could_not_run or not has_run]:
            raise UsageError(f"{base.name} could not run {op} on {name}, so it is no baseline: {blocked[0].detail}")
