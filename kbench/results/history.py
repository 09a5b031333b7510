"""Several result files as one story for each machine: the latest of every row, and how times moved."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from ..model.job import Key
from .reader import Results
from .schema import Row, by_kernel

_MOVERS = 5
_NOTABLE_SHARE, _NOTABLE_US = 0.05, 2  # or the jitter of the shortest kernels would fill the list


class Point(NamedTuple):
    """One run of one kernel. Changes are geometric means, each case against the first run that timed it."""

    run: int
    cases: int
    broken: int
    raw_change: float | None
    change: float | None  # relative to torch


class Mover(NamedTuple):
    case: str
    times_us: Sequence[float | None]  # for each point
    change: float


class Trend(NamedTuple):
    op: str
    backend: str
    points: Sequence[Point]
    movers: Sequence[Mover]  # the cases whose raw time moved most


class History(NamedTuple):
    machine: str
    runs: Sequence[Results]  # oldest first
    latest: Sequence[Row]
    trends: Sequence[Trend]


def histories(files: Sequence[Results]) -> list[History]:
    """Times from different machines make no trend, so each has its own."""
    if all(each.rows[0].started for each in files):
        files = sorted(files, key=lambda each: each.rows[0].started)
    by_machine = defaultdict(list)
    for each in files:
        timed = [row for row in each.rows if row.time_us]
        by_machine[Counter(row.machine for row in timed or each.rows).most_common(1)[0][0]].append(each)
    return [
        History(machine, runs, list({row.key: row for run in runs for row in run.rows}.values()), _trends(runs))
        for machine, runs in by_machine.items()
    ]


def _trends(runs: Sequence[Results]) -> list[Trend]:
    kernels: dict[tuple[str, str], dict[int, list[Row]]] = defaultdict(dict)
    for number, run in enumerate(runs):
        for kernel, rows in by_kernel(run.rows).items():
            kernels[kernel][number] = rows
    return [
        Trend(*kernel, _points(own), _movers(list(own.values())))
        for kernel, own in kernels.items()
        if len(own) > 1 and any(row.time_us or row.is_broken for rows in own.values() for row in rows)
    ]


def _points(runs: dict[int, list[Row]]) -> list[Point]:
    first: dict[Key, Row] = {}
    points = []
    for number, rows in runs.items():
        timed = [row for row in rows if row.time_us]
        # A case that is new in this run says nothing about a change.
        pairs = [(first.get(row.key, row), row) for row in timed if row.key in first or not first]
        first = {**{row.key: row for row in timed}, **first}
        raw = [new.time_us / old.time_us for old, new in pairs if old.time_us and new.time_us]
        relative = [old.speedup / new.speedup for old, new in pairs if old.speedup and new.speedup]
        changes = (geometric_mean(ratios) - 1 if ratios else None for ratios in (raw, relative))
        points.append(Point(number, len(pairs), sum(row.is_broken for row in rows), *changes))
    return points


def _movers(runs: Sequence[Sequence[Row]]) -> list[Mover]:
    times: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(runs))
    for number, rows in enumerate(runs):
        for row in rows:
            times[row.case][number] = row.time_us
    movers = []
    for case, series in times.items():
        known = [time for time in series if time]
        if known and abs(known[-1] - known[0]) >= max(_NOTABLE_US, _NOTABLE_SHARE * known[0]):
            movers.append(Mover(case, series, known[-1] / known[0] - 1))
    return sorted(movers, key=lambda mover: -max(1 + mover.change, 1 / max(1 + mover.change, 1e-18)))[:_MOVERS]
