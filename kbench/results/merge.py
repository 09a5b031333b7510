"""Joins result files, and finds what keeps them from being one whole run."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from ..model.backends import BACKENDS
from ..model.errors import UsageError
from ..model.job import Key
from ..model.loaded import parse_stamps
from ..model.shards import Shard, parse_shard
from ..model.text import count
from .reader import Results
from .recorded_options import options_of
from .schema import MAX_ROWS, Row
from .status import nothing_checked

_MOST_NAMED = 5
_WORST_FIRST = ("fail", "error", "pass", "skip")
_MUST_AGREE = {"code": "code", "seed": "seeds", "settings": "settings", "torch": "torch", "triton": "Triton"}


class Finding(NamedTuple):
    words: str
    fails: bool


class Merged(NamedTuple):
    rows: list[Row]
    findings: list[Finding]
    nothing_checked: str = ""  # why the shards, taken together, are no success


class _Sourced(NamedTuple):
    file: str
    row: Row


def merge(files: Sequence[Results], allow_different_hardware: bool) -> Merged:
    given = [_Sourced(each.name, row) for each in files for row in each.rows]
    if not given:
        raise UsageError("there is no row in any of the files")
    if len(kinds := {bool(row.target): file for file, row in given}) > 1:
        raise UsageError(f"{kinds[True]} is from `kbench inspect` and {kinds[False]} is not; merge files of one kind")
    rivals: dict[Key, list[_Sourced]] = defaultdict(list)
    runs: dict[str, list[_Sourced]] = defaultdict(list)  # by selection, less its shard
    for each in given:
        rivals[each.row.key].append(each)
        runs[_identity(each.row.selection)].append(each)
    if len(rivals) > MAX_ROWS:
        raise UsageError(f"the files have {len(rivals):,} rows, and a result file holds {MAX_ROWS:,}")

    # Of two rows for one case, the one that passed must not hide the one that failed.
    kept = [min(each, key=lambda rival: _WORST_FIRST.index(rival.row.status)) for each in rivals.values()]
    planned = len(kept) + sum(map(_rows_lacking, runs.values()))
    findings = [
        *(finding for run in runs.values() for finding in (*_gaps(run), *_mixed_runs(run))),
        *_duplicates([each for each in rivals.values() if len(each) > 1]),
        *_mixed_hardware(given, allow_different_hardware),
    ]
    if len(runs) > 1:
        names = _some([run[0].file for run in runs.values()])
        findings.append(Finding(f"The files hold {len(runs)} different selections ({names}).", False))
    rows = [replace(row, selection=_split(row.selection)[0], planned=planned, planned_in_all=0) for _, row in kept]
    of_shards = any(_split(row.selection)[1] for _, row in kept)
    unchecked = nothing_checked(rows, {row.backend for row in rows} - BACKENDS.keys()) if of_shards else ""
    return Merged(sorted(rows, key=attrgetter("op", "backend")), findings, unchecked)


@cache
def _split(selection: str) -> tuple[str, Shard | None]:
    with suppress(ValueError, UsageError, AttributeError, KeyError, TypeError, RecursionError):
        filters = json.loads(selection)
        shard = parse_shard(filters.pop("shard"))
        return json.dumps(filters, separators=(",", ":")), shard
    return selection, None


@cache
def _identity(selection: str) -> str:
    """Shards of one run may have used different GPUs of a machine."""
    return json.dumps(options_of(_split(selection)[0]), sort_keys=True)


def _rows_lacking(run: Sequence[_Sourced]) -> int:
    planned = max(row.planned_in_all or row.planned for _, row in run)
    return max(planned - len({row.key for _, row in run}), 0)


def _gaps(run: Sequence[_Sourced]) -> Iterator[Finding]:
    if not (lacking := _rows_lacking(run)):
        return
    parts: dict[Shard | None, list[_Sourced]] = defaultdict(list)
    for each in run:
        parts[_split(each.row.selection)[1]].append(each)
    causes = []
    for shard, part in parts.items():
        if (held := len({row.key for _, row in part})) < (planned := part[0].row.planned):
            causes.append(f"{part[0].file}{f' (shard {shard})' * bool(shard)} has {held:,} of its {planned:,}")
    for total in sorted({shard.total for shard in parts if shard}):
        if absent := [str(shard) for number in range(total) if (shard := Shard(number + 1, total)) not in parts]:
            causes.append(f"there are none of shard{'s' * (len(absent) > 1)} {_some(absent)}")
    causes = causes or ["the shards' machines ran different backends or devices"]
    yield Finding(f"Gap: {count(lacking, 'row')} missing; {'; '.join(causes)}.", True)


def _mixed_runs(run: Sequence[_Sourced]) -> Iterator[Finding]:
    for column, what in _MUST_AGREE.items():
        values = {value: file for file, row in reversed(run) if (value := getattr(row, column)) != ""}
        if len(values) > 1:
            yield Finding(f"Mixed {what}: {_some([f'{x} in {file}' for x, file in reversed(values.items())])}.", True)
    builds: dict[str, dict[str, str]] = defaultdict(dict)  # the file that has each digest, by what was loaded
    for file, row in run:
        for stamp in parse_stamps(row.loaded):
            builds[stamp.name].setdefault(stamp.digest, file)
    # What a kernel compiles as it loads is built on each machine, and need not come out the same.
    if name := next((each for each, files in builds.items() if len(files) > 1), None):
        yield Finding(f"Mixed builds: {name} differs between {_some(list(builds[name].values()))}.", False)


def _duplicates(groups: Sequence[Sequence[_Sourced]]) -> Iterator[Finding]:
    by_files: dict[tuple[tuple[str, ...], bool], list[str]] = defaultdict(list)
    for group in groups:
        is_copy = all(row == group[0].row for _, row in group)
        by_files[tuple(file for file, _ in group), is_copy].append(" ".join(group[0].row.key))
    for (files, is_copy), cases in by_files.items():
        fate = "Exact copies count once" if is_copy else "They differ; kept a failure if there is one, else the first"
        where = f"{count(len(cases), 'row')} in {_some(files)} ({_some(cases, 2)})"
        yield Finding(f"Duplicates: {where}. {fate}.", not is_copy)


def _mixed_hardware(given: Sequence[_Sourced], is_allowed: bool) -> Iterator[Finding]:
    """Only one backend's times from two machines are wrong together."""
    every = {row.hardware or row.target: file for file, row in given if row.hardware or row.target}
    timed: dict[str, dict[str, str]] = defaultdict(dict)
    for file, row in given:
        if (row.time_us or row.target) and row.machine:
            timed[row.backend].setdefault(row.machine, file)
    clash = next((machines for machines in timed.values() if len(machines) > 1), None)
    one_file_has_all = any({row.hardware for file, row in given if file == x} >= every.keys() for x in every.values())
    if clash or (len(every) > 1 and not one_file_has_all):
        names = "; ".join(f"{machine} in {file}" for machine, file in (clash or every).items())
        fails = bool(clash) and not is_allowed
        yield Finding(f"Mixed hardware: {names}." + " --allow-different-hardware accepts that." * fails, fails)


def _some(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
