"""Opens a run's result file, and checks that `--resume` never mixes rows of different code, options or hardware."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...loading.loaded import digest_now
from ...model.errors import UsageError
from ...model.job import Key, Machine
from ...model.loaded import Stamp, is_shared_library, parse_stamps
from ...model.options import OPTIONS
from ...results.recorded_options import options_of
from ...results.schema import MAX_ROWS, Row, describe_hardware
from ...results.writer import RUNS, ResultWriter
from .plan import Plan

_MAX_SHOWN_CHARACTERS = 80  # of an option's value in a message: one line of a terminal


def open_writer(plan: Plan, destination: Path | None, resume: bool) -> ResultWriter:
    """Returns the writer of the plan's result file. Raises UsageError if the plan has too many rows for one.

    With `resume`, it opens `destination` or finds the interrupted run's file, and changes nothing in it until the
    writer's `go_on` prepares it for new rows.
    """
    if len(plan.jobs) > MAX_ROWS:
        raise UsageError(
            f"the selection has {len(plan.jobs):,} rows, and a result file holds {MAX_ROWS:,}; use --shard"
        )
    if not resume:
        return ResultWriter(destination, plan.label)
    from ...results.resuming import ResumingWriter  # the reader imports pandas

    return ResumingWriter(destination or _find_interrupted(plan), plan.label)


def _find_interrupted(plan: Plan) -> Path:
    """Returns the newest file in results/runs that has the plan's selection. Raises UsageError if there is none."""
    from ...results.reader import load_results

    wanted = options_of(plan.selection.to_json())
    for file in sorted(RUNS.glob(f"*-{glob.escape(plan.label)}*.csv"), key=lambda each: -each.stat().st_mtime):
        with suppress(UsageError, OSError), file.open("rb") as lines:
            header_and_first_row = lines.readline() + lines.readline()
            first = load_results(file, size=len(header_and_first_row)).rows[0]
            if options_of(first.selection) == wanted:
                return file
    raise UsageError(f"--resume finds no run of this selection in {RUNS}; name its file with --out")


class ResumeCheck:
    """Raises UsageError where a run differs from the one that wrote the earlier rows of its file.

    With no earlier rows, every check passes.
    """

    def __init__(self, file: Path, earlier: Sequence[Row]) -> None:
        self._file, self._earlier = file, earlier
        self._machine_facts: dict[tuple[str, str], set[str]] = defaultdict(set)  # by backend and name of the fact
        self._library_digests: dict[tuple[str, str], set[str]] = defaultdict(set)  # by backend and file name
        for row in earlier:
            for name, value in _machine_facts(row):
                self._machine_facts[row.backend, name].add(value)
            for name, stamp in _shared_libraries(row):
                self._library_digests[row.backend, name].add(stamp.digest)

    def key_per_backend(self) -> dict[str, Key]:
        """Returns the key of one earlier row for each backend."""
        return {row.backend: row.key for row in self._earlier}

    def require_same_run(self, plan: Plan, columns: Mapping[str, Any]) -> None:
        """Raises UsageError if the options, the jobs or the code have changed.

        `columns` are the values that this run will record in each of its rows.
        """
        distinct = {(row.code, row.seed, row.selection, row.settings, row.planned): row for row in self._earlier}
        for row in distinct.values():
            if difference := next(_differences(row, columns), None):
                raise self._refusal(difference)
        for row in self._earlier:
            if row.key not in plan.by_key:
                raise self._refusal(f"it has a row that this run would not make ({' '.join(row.key)})")
        for stamp in dict.fromkeys(stamp for row in self._earlier for stamp in parse_stamps(row.loaded)):
            if digest_now(stamp) not in (None, stamp.digest):
                raise self._refusal(f"{stamp.name} has changed since it was loaded")

    def require_same_machine(self, backend: str, machine: Machine) -> None:
        """Raises UsageError if a backend's earlier rows have other hardware, or another torch, Triton or Python."""
        for name, value in _machine_facts(machine):
            earlier = self._machine_facts.get((backend, name))
            if earlier and value not in earlier:
                raise self._refusal(f"it was measured with other {name} ({min(earlier)}, and here {value})")

    def require_same_libraries(self, row: Row) -> None:
        """Raises UsageError if a new row loaded another build of a shared library than its backend's earlier rows.

        This catches a library that has moved, or is built during the run, which `require_same_run` cannot read.
        """
        for name, stamp in _shared_libraries(row):
            earlier = self._library_digests.get((row.backend, name))
            if earlier and stamp.digest not in earlier:
                raise self._refusal(f"it was measured with another build of {name} than {stamp.name}")

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"cannot resume {self._file}: {problem}. Without --resume, the run starts again")


def _shared_libraries(row: Row) -> list[tuple[str, Stamp]]:
    """Returns the file name and the stamp of each shared library in a row's `loaded` column."""
    return [(Path(each.name).name, each) for each in parse_stamps(row.loaded) if is_shared_library(Path(each.name))]


def _machine_facts(machine: Machine | Row) -> list[tuple[str, str]]:
    """Returns the hardware and the versions that are known, each as a name and a value."""
    hardware = describe_hardware(machine.hardware, machine.threads)
    facts = {"hardware": hardware, "torch": machine.torch, "Triton": machine.triton, "Python": machine.python}
    return [(name, value) for name, value in facts.items() if value]


def _differences(row: Row, columns: Mapping[str, Any]) -> Iterator[str]:
    """Yields a message for each way in which an earlier row's options, code or number of jobs differ from ours."""
    if not row.code:
        yield "it does not say what code it measured, being from an inspection, an older kbench or another tool"
    before = {**options_of(row.selection), **options_of(row.settings), "seed": row.seed}
    now = {**options_of(columns["selection"]), **options_of(columns["settings"]), "seed": columns["seed"]}
    labels = {each.json_key: each.label for each in OPTIONS if each.json_key}
    for key in dict.fromkeys([*before, *now]):
        if before.get(key) != now.get(key):
            message = f"it was run with other settings: {labels.get(key, f'--{key}')} differs"
            if not isinstance(now.get(key), bool):
                message += f" ({_format_value(before.get(key))} there, {_format_value(now.get(key))} here)"
            yield message
    if row.code != columns["code"]:
        yield "the code has changed since: a kernel, a table or kbench itself"
    if row.planned != columns["planned"]:
        yield f"it planned {row.planned:,} rows, and here there are {columns['planned']:,}; is a backend missing?"


def _format_value(value: object) -> str:
    """Formats a recorded option's value for a message."""
    if value is None:
        return "none"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list):
        # A list within the list is an `EntryPoint`, which is shown as SOURCE:FUNCTION.
        value = ",".join(":".join(map(str, each[1:3])) if isinstance(each, list) else str(each) for each in value)
    return str(value)[:_MAX_SHOWN_CHARACTERS]
