"""Shrinks one case of each cause in a fresh worker, and saves it as a script."""

import re
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..backends import REFERENCE
from ..faults import Fault
from ..results.schema import KILLED, OUT_OF_MEMORY, TIMED_OUT, Key, Row
from .messages import ShrinkJob
from .plan import Plan
from .run import Settings, setups
from .worker import Worker

_WRITING_S = 30  # for a worker to make the script, once the budget is spent
_WORKER_LOST = ("the worker", TIMED_OUT)


class Reproducer(NamedTuple):
    summary: str
    script: Path


def save_reproducers(
    plan: Plan, settings: Settings, rows: Sequence[Row], budget_s: float, results: Path
) -> dict[Key, Reproducer]:
    """The budget is shared, and starting a worker is no part of it. Ctrl-C keeps those that are done."""
    work = plan.work
    rows = [row for row in rows if _has_a_call_to_blame(row) and not work[row.key][0].backend.peer]
    part, saved = plan.only({row.key for row in rows}), {}
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        workers = {each.backend: stack.enter_context(closing(Worker(each))) for each in setups(part, settings)}
        for done, row in enumerate(rows):
            batch, case = part.work[row.key]
            workers[batch.backend].wait_until_ready()
            # Each try of a call that crashes or hangs would cost a worker.
            share = 0 if row.detail.startswith(_WORKER_LOST) else max(budget_s / (len(rows) - done), 1e-3)
            began = time.monotonic()
            shrunk = workers[batch.backend].shrink(ShrinkJob(batch.table, case.id, row.detail, share), _WRITING_S)
            budget_s -= time.monotonic() - began
            if shrunk:
                with suppress(OSError):  # the rows are saved, and are still to be shown
                    saved[row.key] = Reproducer(shrunk.summary, _save(shrunk.script, row, results))
    return saved


def _has_a_call_to_blame(row: Row) -> bool:
    elsewhere = re.search(
        r"while (starting|making the inputs|running the reference)|^cannot load|did not build", row.detail
    )
    is_the_machine = row.detail.startswith((OUT_OF_MEMORY, KILLED))
    return not (elsewhere or is_the_machine or Fault.named_in(row.detail) is Fault.TOO_FAST or row.backend == REFERENCE)


def _save(script: str, row: Row, results: Path) -> Path:
    """Beside the result file, and never over another script: its user may have worked on it."""
    cause = row.detail.partition(":")[0] if row.status == "fail" else "error"
    stem = re.sub(r"\W+", "_", f"{row.op} {row.backend} {cause}")[:100]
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
