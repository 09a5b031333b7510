"""Which file a run may go on in. Rows of other code, settings or hardware must never end up beside each other."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...loading.loaded import digest_now
from ...model.errors import UsageError
from ...model.loaded import Stamp, is_shared_library, parse_stamps
from ...model.machine import Machine
from ...results.recorded_options import options_of
from ...results.schema import MAX_ROWS, Row, describe_hardware
from ...results.writer import RUNS, ResultWriter
from .plan import Plan

_FLAGS = {
    "ops": "the operator",
    "keywords": "-k",
    "cases": "--cases",
    "timed": "--no-time",
    "guards": "--no-guards",
    **{f"{name}s": f"--{name}" for name in ("dtype", "shape", "layout", "backend", "impl")},
}


def open_writer(plan: Plan, destination: Path | None, resume: bool) -> ResultWriter:
    """Nothing in a file that is resumed changes before the writer's `go_on`."""
    if len(plan.jobs) > MAX_ROWS:
        raise UsageError(
            f"the selection has {len(plan.jobs):,} rows, and a result file holds {MAX_ROWS:,}; use --shard"
        )
    if not resume:
        return ResultWriter(destination, plan.label)
    from ...results.resuming import ResumingWriter  # the reader imports pandas

    return ResumingWriter(destination or _find_interrupted(plan), plan.label)


def _find_interrupted(plan: Plan) -> Path:
    """The latest run of this selection in results/runs."""
    from ...results.reader import load_results

    wanted = options_of(plan.selection.to_json())
    for file in sorted(RUNS.glob(f"*-{glob.escape(plan.label)}*.csv"), key=lambda each: -each.stat().st_mtime):
        with suppress(UsageError, OSError), file.open("rb") as lines:
            first = load_results(file, size=len(lines.readline() + lines.readline())).rows[0]
            if options_of(first.selection) == wanted:
                return file
    raise UsageError(f"--resume finds no run of this selection in {RUNS}; name its file with --out")


def require_same_run(file: Path, rows: Sequence[Row], plan: Plan, columns: Mapping[str, Any]) -> None:
    """`columns` are the provenance of the rows to come."""
    work = plan.by_key
    accounts = {(row.code, row.seed, row.selection, row.settings, row.planned): row for row in rows}
    problems = [problem for row in accounts.values() for problem in _differences(row, columns)]
    problems += (f"it has a row that this run would not make ({' '.join(x.key)})" for x in rows if x.key not in work)
    stamps = dict.fromkeys(stamp for row in rows for stamp in parse_stamps(row.loaded))
    problems += (
        f"{each.name} has changed since it was loaded" for each in stamps if digest_now(each) not in (None, each.digest)
    )
    if problems:
        raise _refusal(file, problems[0])


class SameMachine:
    """Holds new rows to the hardware and versions that the file has for their backend."""

    def __init__(self, file: Path, rows: Sequence[Row]) -> None:
        self._file = file
        self.samples = list({row.backend: row.key for row in rows}.values())  # a row of each backend
        self._seen: dict[tuple[str, str], set[str]] = defaultdict(set)
        for row in rows:
            for what, value in _facts(row):
                self._seen[row.backend, what].add(value)

    def require(self, backend: str, machine: Machine) -> None:
        for what, value in _facts(machine):
            if (seen := self._seen[backend, what]) and value not in seen:
                raise _refusal(self._file, f"it was measured with other {what} ({min(seen)}, and here {value})")


class SameLibraries:
    """Holds new rows to the builds that the file has, where one lies in another place by now or is made anew."""

    def __init__(self, file: Path, rows: Sequence[Row]) -> None:
        self._file = file
        self._digests: dict[tuple[str, str], set[str]] = defaultdict(set)
        for row in rows:
            for name, stamp in _libraries(row):
                self._digests[row.backend, name].add(stamp.digest)

    def require(self, row: Row) -> None:
        for name, stamp in _libraries(row):
            if (earlier := self._digests.get((row.backend, name))) and stamp.digest not in earlier:
                raise _refusal(self._file, f"it was measured with another build of {name} than {stamp.name}")


def _libraries(row: Row) -> list[tuple[str, Stamp]]:
    return [(Path(each.name).name, each) for each in parse_stamps(row.loaded) if is_shared_library(Path(each.name))]


def _facts(machine: Machine | Row) -> list[tuple[str, str]]:
    hardware = describe_hardware(machine.hardware, machine.threads)
    facts = {"hardware": hardware, "torch": machine.torch, "Triton": machine.triton, "Python": machine.python}
    return [(what, value) for what, value in facts.items() if value]


def _differences(row: Row, columns: Mapping[str, Any]) -> Iterator[str]:
    if not row.code:
        yield "it does not say what code it measured, being from an inspection, an older kbench or another tool"
    before = {**options_of(row.selection), **options_of(row.settings), "seed": row.seed}
    now = {**options_of(columns["selection"]), **options_of(columns["settings"]), "seed": columns["seed"]}
    for name in dict.fromkeys([*before, *now]):
        if before.get(name) != now.get(name):
            values = f" ({_show(before.get(name))} there, {_show(now.get(name))} here)"
            flag = _FLAGS.get(name, f"--{name}")
            yield f"it was run with other settings: {flag} differs" + values * (not isinstance(now.get(name), bool))
    if row.code != columns["code"]:
        yield "the code has changed since: a kernel, a table or kbench itself"
    if row.planned != columns["planned"]:
        yield f"it planned {row.planned:,} rows, and here there are {columns['planned']:,}; is a backend missing?"


def _show(value: object) -> str:
    if isinstance(value, list):
        return ",".join(":".join(map(str, each[1:3])) if isinstance(each, list) else str(each) for each in value)[:80]
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)[:80]


def _refusal(file: Path, problem: str) -> UsageError:
    return UsageError(f"cannot resume {file}: {problem}. Without --resume, the run starts again")
