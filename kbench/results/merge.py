"""Joins result files, and reports gaps, duplicates, and mixed code, settings or hardware."""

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
from ..model.text import count, some_of
from .reader import Results
from .recorded_options import options_of
from .schema import MAX_ROWS, Row
from .status import nothing_checked

_MAX_NAMES_LISTED = 5  # keeps a finding to a line or two
_WORST_FIRST = ("fail", "error", "pass", "skip")
# The columns on which the shards of one run must agree, with what a finding calls them.
_MUST_AGREE = {"code": "code", "seed": "seeds", "settings": "settings", "torch": "torch", "triton": "Triton"}


class Finding(NamedTuple):
    """Something that `kbench merge` reports about its files."""

    message: str
    fails: bool  # whether it makes the exit status 1


class Merged(NamedTuple):
    rows: list[Row]
    findings: list[Finding]
    nothing_checked: str = ""  # why the shards, taken together, judged nothing


class _FileRow(NamedTuple):
    """A row, with the name of the file that it came from."""

    file: str
    row: Row


def merge(files: Sequence[Results], allow_different_hardware: bool) -> Merged:
    """Returns one row for each key in the files, with findings on what keeps them from being one complete run."""
    given = [_FileRow(each.name, row) for each in files for row in each.rows]
    if not given:
        raise UsageError("there is no row in any of the files")
    if len(kinds := {bool(row.target): file for file, row in given}) > 1:
        raise UsageError(f"{kinds[True]} is from `kbench inspect` and {kinds[False]} is not; merge files of one kind")
    by_key: dict[Key, list[_FileRow]] = defaultdict(list)
    runs: dict[str, list[_FileRow]] = defaultdict(list)  # by selection, less its shard
    for each in given:
        by_key[each.row.key].append(each)
        runs[_run_identity(each.row.selection)].append(each)
    if len(by_key) > MAX_ROWS:
        raise UsageError(f"the files have {len(by_key):,} rows, and a result file holds {MAX_ROWS:,}")

    # Of two rows for one case, the one that passed must not hide the one that failed.
    kept = [min(each, key=lambda given: _WORST_FIRST.index(given.row.status)) for each in by_key.values()]
    planned = len(kept) + sum(map(_count_missing_rows, runs.values()))
    findings = [
        *(finding for run in runs.values() for finding in (*_gaps(run), *_mixed_provenance(run))),
        *_duplicates([each for each in by_key.values() if len(each) > 1]),
        *_mixed_hardware(given, allow_different_hardware),
    ]
    if len(runs) > 1:
        names = _some([run[0].file for run in runs.values()])
        findings.append(Finding(f"The files hold {len(runs)} different selections ({names}).", False))
    rows = [
        replace(row, selection=_split_shard(row.selection)[0], planned=planned, planned_in_all=0) for _, row in kept
    ]
    of_shards = any(_split_shard(row.selection)[1] for _, row in kept)
    unchecked = nothing_checked(rows, {row.backend for row in rows} - BACKENDS.keys()) if of_shards else ""
    return Merged(sorted(rows, key=attrgetter("op", "backend")), findings, unchecked)


@cache
def _split_shard(selection: str) -> tuple[str, Shard | None]:
    """Returns a `selection` cell without its shard, and the shard if it has one."""
    with suppress(ValueError, UsageError, AttributeError, KeyError, TypeError, RecursionError):
        filters = json.loads(selection)
        shard = parse_shard(filters.pop("shard"))
        return json.dumps(filters, separators=(",", ":")), shard
    return selection, None


@cache
def _run_identity(selection: str) -> str:
    """Returns a key that is equal for the shards of one run, even if they used different GPUs of a machine."""
    return json.dumps(options_of(_split_shard(selection)[0]), sort_keys=True)


def _count_missing_rows(run: Sequence[_FileRow]) -> int:
    planned = max(row.planned_in_all or row.planned for _, row in run)
    return max(planned - len({row.key for _, row in run}), 0)


def _gaps(run: Sequence[_FileRow]) -> Iterator[Finding]:
    if not (lacking := _count_missing_rows(run)):
        return
    parts: dict[Shard | None, list[_FileRow]] = defaultdict(list)
    for each in run:
        parts[_split_shard(each.row.selection)[1]].append(each)
    causes = []
    for shard, part in parts.items():
        if (held := len({row.key for _, row in part})) < (planned := part[0].row.planned):
            name = f"{part[0].file} (shard {shard})" if shard else part[0].file
            causes.append(f"{name} has {held:,} of its {planned:,}")
    for total in sorted({shard.total for shard in parts if shard}):
        if absent := [str(shard) for number in range(total) if (shard := Shard(number + 1, total)) not in parts]:
            noun = "shards" if len(absent) > 1 else "shard"
            causes.append(f"there are none of {noun} {_some(absent)}")
    causes = causes or ["the shards' machines ran different backends or devices"]
    yield Finding(f"Gap: {count(lacking, 'row')} missing; {'; '.join(causes)}.", True)


def _mixed_provenance(run: Sequence[_FileRow]) -> Iterator[Finding]:
    """Yields a finding for each way in which the rows of one selection differ in code, settings or versions."""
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


def _duplicates(groups: Sequence[Sequence[_FileRow]]) -> Iterator[Finding]:
    by_files: dict[tuple[tuple[str, ...], bool], list[str]] = defaultdict(list)
    for group in groups:
        is_copy = all(row == group[0].row for _, row in group)
        by_files[tuple(file for file, _ in group), is_copy].append(" ".join(group[0].row.key))
    for (files, is_copy), cases in by_files.items():
        fate = "Exact copies count once" if is_copy else "They differ; kept a failure if there is one, else the first"
        where = f"{count(len(cases), 'row')} in {_some(files)} ({some_of(cases, 2)})"
        yield Finding(f"Duplicates: {where}. {fate}.", not is_copy)


def _mixed_hardware(given: Sequence[_FileRow], is_allowed: bool) -> Iterator[Finding]:
    """Yields a finding if the rows come from several machines. It fails only if one backend was timed on several."""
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
        advice = " --allow-different-hardware accepts that." if fails else ""
        yield Finding(f"Mixed hardware: {names}.{advice}", fails)


def _some(names: Sequence[str]) -> str:
    return some_of(names, _MAX_NAMES_LISTED)
