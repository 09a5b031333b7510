"""Times each CPU case again later in the run. A burst of noise can last through all the rounds of one visit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...model.progress import Progress
from ...model.timer import CPU_TIMER
from ...results.rows import Result
from ...results.schema import Row
from ...results.visits import joined
from ..plan.plan import Plan
from .distribute import distribute
from .protocol import Executor

_REVISITS = 2
_SHORTEST_RUN_S = 0.5  # of timing. In less, every visit would meet the same noise.
_LONGEST_VISIT_S = 1.5  # a longer one has outlasted most bursts


def revisited(
    executor: Executor, plan: Plan, rows: Sequence[Row], make_row: Callable[[Result], Row], progress: Progress
) -> list[Row] | None:
    """None if there is nothing to gain."""
    visits = {row.key: [row] for row in rows if row.timer == CPU_TIMER and _about_seconds(row) < _LONGEST_VISIT_S}
    if sum(_about_seconds(row) for (row,) in visits.values()) < _SHORTEST_RUN_S:
        return None
    jobs = [replace(job := plan.by_key[key], settings=job.settings._replace(is_revisit=True)) for key in visits]
    for _ in range(_REVISITS):
        progress.begin(len(jobs), 0)
        for result in distribute([executor], jobs):
            visits[result.job.key].append(make_row(result))
            progress.advance()
    return [joined(visits[row.key]) if row.key in visits else row for row in rows]


def _about_seconds(row: Row) -> float:
    return sum(max(each / 1e6, 0.003) for each in (*row.rounds_us, *row.ref_rounds_us))
