"""Combines result files into a history for each machine: the latest result of each case, and trends in time."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean, mode
from typing import NamedTuple

from ..model.job import Key
from .reader import Results
from .schema import Row, by_kernel

_MAX_MOVERS = 5  # for each kernel; enough to show where a trend comes from
_MIN_MOVE_SHARE = 0.05  # the default threshold of `kbench compare`
_MIN_MOVE_US = 2  # or the jitter of the shortest kernels would fill the list


class Point(NamedTuple):
    """One run in a kernel's trend. Its changes are geometric means, each case against the first run that timed it."""

    run: int  # an index into History.runs
    cases: int
    broken: int
    raw_change: float | None
    change: float | None  # relative to torch


class Mover(NamedTuple):
    """A case whose time changed notably between the first and the last run that timed it."""

    case: str
    times_us: Sequence[float | None]  # for each point
    change: float


class Trend(NamedTuple):
    """How the times of one operator and backend changed from run to run."""

    op: str
    backend: str
    points: Sequence[Point]
    movers: Sequence[Mover]  # the cases whose raw time moved most


class History(NamedTuple):
    """The runs of one machine, with the latest row of each case and each kernel's trend."""

    machine: str
    runs: Sequence[Results]  # oldest first
    latest: Sequence[Row]
    trends: Sequence[Trend]


def histories(files: Sequence[Results]) -> list[History]:
    """Returns a history for each machine among the files, since times from different machines are not comparable."""
    if all(each.rows[0].started for each in files):
        files = sorted(files, key=lambda each: each.rows[0].started)
    by_machine = defaultdict(list)
    for each in files:
        timed = [row for row in each.rows if row.time_us]
        by_machine[mode(row.machine for row in timed or each.rows)].append(each)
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
        if known and abs(known[-1] - known[0]) >= max(_MIN_MOVE_US, _MIN_MOVE_SHARE * known[0]):
            movers.append(Mover(case, series, known[-1] / known[0] - 1))
    return sorted(movers, key=lambda mover: -max(1 + mover.change, 1 / max(1 + mover.change, 1e-18)))[:_MAX_MOVERS]
