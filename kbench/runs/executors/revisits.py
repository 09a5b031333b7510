"""Times each CPU case again later in the run, since a burst of noise can last through all the rounds of one visit."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from ...model.progress import Progress
from ...model.timer import CPU_TIMER
from ...results.rows import Result
from ...results.schema import ROUNDS_OF, Row, with_rates
from ..plan.plan import Plan
from .distribute import distribute
from .protocol import Executor

_REVISITS = 2  # three visits are the fewest whose median ignores one burst
_MIN_RUN_S = 0.5  # of timing; in less, every visit would meet the same noise
_MAX_VISIT_S = 1.5  # a longer one has outlasted most bursts
_MIN_ROUND_S = 0.003  # `timing.rounds.ROUND_MS`


def revisited(
    executor: Executor, plan: Plan, rows: Sequence[Row], make_row: Callable[[Result], Row], progress: Progress
) -> list[Row] | None:
    """Times the short CPU cases twice more, and returns all the rows, or None if the run is too short to gain."""
    visits = {row.key: [row] for row in rows if row.timer == CPU_TIMER and timing_seconds(row) < _MAX_VISIT_S}
    if sum(timing_seconds(row) for (row,) in visits.values()) < _MIN_RUN_S:
        return None
    jobs = [replace(job := plan.by_key[key], settings=job.settings._replace(is_revisit=True)) for key in visits]
    for _ in range(_REVISITS):
        progress.begin(len(jobs), 0)
        for result in distribute([executor], jobs):
            visits[result.job.key].append(make_row(result))
            progress.advance()
    return [join_visits(visits[row.key]) if row.key in visits else row for row in rows]


def timing_seconds(row: Row) -> float:
    """Estimates how long a row took to time, from its rounds."""
    return sum(max(each / 1e6, _MIN_ROUND_S) for each in (*row.rounds_us, *row.ref_rounds_us))


_MAX_VISIT_OVER_MEDIAN = 1.05  # a slower visit met a burst of noise; 5% is the default threshold of a comparison


def join_visits(visits: Sequence[Row]) -> Row:
    """Returns one row with the rounds of every visit that was not unusually slow, or the first visit that failed."""
    first = visits[0]
    if broken := next((each for each in visits if each.is_broken), None):
        return replace(broken, loaded=first.loaded)
    columns: dict[str, Any] = {}
    for own, control in (("time_us", "ref_us"), ("host_us", "ref_host_us")):
        if timed := [each for each in visits if getattr(each, own)]:
            max_us = _MAX_VISIT_OVER_MEDIAN * median(getattr(each, own) for each in timed)
            calm = [each for each in timed if getattr(each, own) <= max_us]
            for column in (own, control):
                columns |= _joined(calm, column)
    return with_rates(replace(first, **columns))


def with_rounds_of(row: Row, other: Row) -> Row:
    """Returns a row with all the rounds of another visit after its own, so that they stay paired with a gate's base."""
    columns: dict[str, Any] = {"disturbed": row.disturbed or other.disturbed}
    for column in ROUNDS_OF:
        columns |= _joined([row, other], column)
    return with_rates(replace(row, **columns))


def _joined(visits: Sequence[Row], column: str) -> dict[str, Any]:
    """Returns a time and its rounds over several visits, by column. It is empty if none of them has such rounds."""
    rounds = array("d", [time for each in visits for time in getattr(each, ROUNDS_OF[column])])
    return {column: median(rounds), ROUNDS_OF[column]: rounds} if rounds else {}
