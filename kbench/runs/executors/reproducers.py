"""Shrinks one case of each cause in a fresh worker, and saves it as a script."""

import re
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...formats.peers import Peer
from ...model.detail import FAILURES
from ...model.job import Key
from ...model.outcome import NO_ROOM, WORKER_LOST, Cause, Stage
from ...results.schema import Row
from ..plan.plan import Plan
from ..worker.messages import Shrink
from .fork_server import ForkServers
from .supervisor import supervising

_WRITING_S = 30  # for a worker to make the script, once the budget is spent
_NO_CALL_TO_BLAME = {*NO_ROOM, Cause.LOAD_FAILED, Cause.BUILD_FAILED, Cause.IMPOSSIBLY_FAST}
_BEFORE_THE_KERNEL = {Stage.STARTING, Stage.IMPORTING, Stage.INPUTS, Stage.REFERENCE}


class Script(NamedTuple):
    summary: str
    path: Path
    needs_kbench: bool = False  # to run it


def save_reproducers(
    servers: ForkServers, plan: Plan, rows: Sequence[Row], budget_s: float, results: Path
) -> dict[Key, Script]:
    """The budget is shared, and starting a worker is no part of it. Ctrl-C keeps those that are done."""
    rows = [row for row in rows if row.cause not in _NO_CALL_TO_BLAME and row.stage not in _BEFORE_THE_KERNEL]
    rows = [row for row in rows if row.cause and not isinstance(plan.by_key[row.key].implementation, Peer)]
    rows = [row for row in rows if not row.solution]  # a model fixes its sizes, and its file is the reproducer
    saved = {}
    with suppress(KeyboardInterrupt), supervising(servers, [plan.by_key[row.key] for row in rows]) as supervisor_of:
        for done, row in enumerate(rows):
            job = plan.by_key[row.key]
            supervisor = supervisor_of(job)
            supervisor.wait_until_ready()
            # Each try of a call that crashes or hangs would cost a worker.
            share = 0 if row.cause in WORKER_LOST else max(budget_s / (len(rows) - done), 1e-3)
            began = time.monotonic()
            found = supervisor.shrink(Shrink(job, row.cause, row.detail, share), _WRITING_S)
            budget_s -= time.monotonic() - began
            if found:
                with suppress(OSError):  # the rows are saved, and are still to be shown
                    saved[row.key] = Script(found.summary, _save(found.script, row, results), found.needs_kbench)
    return saved


def _save(script: str, row: Row, results: Path) -> Path:
    """Beside the result file, and never over another script: its user may have worked on it."""
    stem = re.sub(r"\W+", "_", f"{row.op} {row.backend} {FAILURES.get(Cause(row.cause), 'error')}")[:100]
    if results.is_file() and not results.is_relative_to("/dev"):
        with suppress(OSError):
            return _claim(results.with_suffix(".repro"), stem, script)
    return _claim(Path(tempfile.mkdtemp(prefix="kbench-")), stem, script)


def _claim(folder: Path, stem: str, script: str) -> Path:
    folder.mkdir(exist_ok=True)
    for number in count(1):
        path = folder / (f"{stem}.py" if number == 1 else f"{stem}_{number}.py")
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(script)
            break
        if path.read_bytes() == script.encode():
            break
    return path
