"""Times each CPU case again later in the run, since a burst of noise can last through all the rounds of one visit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...model.progress import Progress
from ...model.timer import CPU_TIMER
from ...results.rows import Result
from ...results.schema import Row
from ...results.visits import join_visits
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
    visits = {row.key: [row] for row in rows if row.timer == CPU_TIMER and _timing_seconds(row) < _MAX_VISIT_S}
    if sum(_timing_seconds(row) for (row,) in visits.values()) < _MIN_RUN_S:
        return None
    jobs = [replace(job := plan.by_key[key], settings=job.settings._replace(is_revisit=True)) for key in visits]
    for _ in range(_REVISITS):
        progress.begin(len(jobs), 0)
        for result in distribute([executor], jobs):
            visits[result.job.key].append(make_row(result))
            progress.advance()
    return [join_visits(visits[row.key]) if row.key in visits else row for row in rows]


def _timing_seconds(row: Row) -> float:
    """Estimates how long a row took to time, from its rounds."""
    return sum(max(each / 1e6, _MIN_ROUND_S) for each in (*row.rounds_us, *row.ref_rounds_us))
