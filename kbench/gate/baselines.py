"""The two things that a run can be held against. Each `measure` is made in fresh processes."""

from collections.abc import Generator
from contextlib import ExitStack, closing

from ..compare.criteria import Criteria
from ..compare.matching import require_common_rows, require_same_hardware
from ..results.reader import Results
from ..results.schema import KILLED, OUT_OF_MEMORY, Key, Row
from ..runner.plan import Plan
from ..runner.run import Announce, Run, Settings, run_plan
from ..runner.turns import take_turns

Measured = Generator[tuple[Row | None, Row], None, None]  # the baseline's row if it has one, and the new row


class SavedBaseline:
    interleaved = False

    def __init__(self, results: Results, plan: Plan, name: str, criteria: Criteria) -> None:
        require_common_rows(results, name, plan.work)
        self._results, self._criteria = results, criteria
        self._rows = {row.key: row for row in results.rows}

    def measure(self, plan: Plan, settings: Settings, announce: Announce) -> Measured:
        with closing(run_plan(plan, settings, announce)) as rows:
            for row in rows:
                base = self._rows.get(row.key)
                if base and base.time_us and row.time_us:
                    require_same_hardware([(base, row)], self._criteria)  # now, not after the whole run
                yield base, row

    def results(self, measured: dict[Key, Row]) -> Results:
        return self._results


class RevisionBaseline:
    """Both trees stay loaded, and take the rounds of each case in turn."""

    interleaved = True

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._order: dict[Key, int] = {}

    def measure(self, plan: Plan, settings: Settings, announce: Announce) -> Measured:
        with ExitStack() as stack:
            base, new = (
                stack.enter_context(closing(Run(each, settings, announce)))
                for each in (self._plan.only(plan.work), plan)
            )
            for key in new.work:
                if key in base.work:
                    new.prepare(key)
                    base.prepare(key)
                    yield self._both(base, new, key)
                else:
                    yield None, new.row(key)

    def _both(self, base: Run, new: Run, key: Key) -> tuple[Row, Row]:
        # Who goes first changes from case to case, and for one case from pass to pass.
        order = self._order[key] = -self._order.get(key, (-1) ** len(self._order))
        rows = take_turns([run.turns(key, paced=True) for run in (base, new)[::order]])[::order]
        if any(row.status == "skip" or row.detail.startswith((OUT_OF_MEMORY, KILLED)) for row in rows):
            return base.row(key), new.row(key)  # there may be room for one at a time
        return rows[0], rows[1]

    def results(self, measured: dict[Key, Row]) -> Results:
        """A case that only the revision has is not run: it is missing whatever it would have done."""
        assert self._plan.tree
        rows = [measured.get(key) or batch.row(case, "pass") for key, (batch, case) in self._plan.work.items()]
        label = self._plan.tree.label
        return Results(label, rows, [] if rows else [f"In {label}, {self._plan.notes[0]}."])


Baseline = SavedBaseline | RevisionBaseline
