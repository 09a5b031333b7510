"""Saves a script for each group of failures, if that script fails in a new process as the case did."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from ..formats.peers import Peer
from ..loading.tracebacks import root_cause
from ..model.detail import FAILURES
from ..model.job import Job
from ..model.outcome import NO_ROOM, WORKER_LOST, Cause, Stage
from ..results.groups import Group
from ..results.schema import Row
from ..stress import case_of
from .explanation import Explanation, Notes, Script, Wanted

if TYPE_CHECKING:
    from ..runner import Runner

_NO_CALL_TO_BLAME = {*NO_ROOM, Cause.LOAD_FAILED, Cause.BUILD_FAILED, Cause.IMPOSSIBLY_FAST, Cause.WRONG_REFUSAL}
_BEFORE_THE_KERNEL = {Stage.STARTING, Stage.IMPORTING, Stage.INPUTS, Stage.REFERENCE}


class Reproducers(Explanation):
    """Shrinks a failing case, and writes it as a call of `assert_matches`.

    A fault that `assert_matches` cannot show, such as one that needs the timing or an earlier case, gets no script.
    """

    def suits(self, job: Job, group: Group, wanted: Wanted) -> bool:
        row = group.rows[0]
        has_a_call = row.cause and row.cause not in _NO_CALL_TO_BLAME and row.stage not in _BEFORE_THE_KERNEL
        # A solution's model fixes its sizes, and its file is the reproducer.
        return bool(wanted.shrink_s and has_a_call and not (row.solution or isinstance(job.implementation, Peer)))

    def limit_s(self, wanted: Wanted) -> float:
        return wanted.shrink_s

    def add_note(self, job: Job, group: Group, seconds: float, wanted: Wanted, notes: Notes) -> None:
        assert wanted.result_file
        row, timeout_s = group.rows[0], seconds + job.settings.timeout_s
        drafts = self.reruns.perform(job, partial(_drafts, Cause(row.cause), row.detail, seconds), timeout_s)
        # The smallest call may fail only because of the shrinker's earlier calls, so the first is tried too.
        for summary, source in dict.fromkeys(drafts[-1:] + drafts[:1]):
            if self._fails_as(row, job, source):
                with suppress(OSError):  # the rows are saved, and are still to be shown
                    notes.scripts[job.key] = Script(summary, _save(source, row, wanted.result_file))
                return

    def _fails_as(self, row: Row, job: Job, source: str) -> bool:
        if row.cause in WORKER_LOST:  # trying it would cost a crash or a whole timeout
            return row.stage == Stage.KERNEL
        self.reruns.restart(job)
        raised = self.reruns.perform(job, partial(_exception_of, source), job.settings.timeout_s)
        return raised == [row.error if row.cause == Cause.EXCEPTION else AssertionError.__name__]


def _drafts(cause: Cause, detail: str, seconds: float, runner: "Runner", job: Job) -> Iterator[tuple[str, str]]:
    from .shrink import shrink

    return shrink(runner, case_of(job), cause, detail, seconds)


def _exception_of(source: str, runner: "Runner", job: Job) -> Iterator[str]:
    """Runs a script, and yields the name of the exception that ends it, if one does."""
    runner.is_process_sound = False  # the script may leave anything behind
    try:
        with redirect_stdout(None):
            exec(compile(source, "<script>", "exec"), {"__name__": "__main__"})
    except Exception as error:
        yield type(root_cause(error)).__name__


def _save(script: str, row: Row, results: Path) -> Path:
    """Saves a script beside the result file, or in a temporary folder, and returns its path."""
    stem = re.sub(r"\W+", "_", f"{row.op} {row.backend} {FAILURES.get(Cause(row.cause), 'error')}")[:100]
    if results.is_file() and not results.is_relative_to("/dev"):
        with suppress(OSError):
            return _claim(results.with_suffix(".repro"), stem, script)
    return _claim(Path(tempfile.mkdtemp(prefix="kbench-")), stem, script)


def _claim(folder: Path, stem: str, script: str) -> Path:
    """Writes a script under a free name. It never replaces another, which its user may have worked on."""
    folder.mkdir(exist_ok=True)
    for number in count(1):
        path = folder / (f"{stem}.py" if number == 1 else f"{stem}_{number}.py")
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(script)
            break
        if path.read_bytes() == script.encode():
            break
    return path
