"""Phrases about a run as a whole: why it was not judged, how long it took, and where it was saved."""

from collections.abc import Iterator

from ...model.text import count, one_line
from ...results.status import nothing_checked
from ...runs.session import Run


def why_not_judged(run: Run) -> str:
    """Says that a run was interrupted, or why it checked nothing. Empty if neither holds."""
    return _interruption(run) if run.is_interrupted else run.ending.reason


def closing_lines(run: Run, seconds: float) -> Iterator[str]:
    """Yields the lines that end a run's output: its shard, its duration, its result file and how to resume it."""
    plan = run.plan
    if shard := plan.selection.shard:
        yield f"Shard {shard} holds {len(plan.jobs):,} of the selection's {count(plan.size_in_all, 'row')}."
        if not run.ending.reason and nothing_checked(run.rows, plan.user_kernels):
            yield "A kernel had nothing checked in this shard. `kbench merge` fails if that holds for all of them."
    if run.resumed:
        yield f"Resumed after {count(run.resumed, 'row')}."
    ending = _interruption(run) if run.is_interrupted else "Finished"
    yield from saved_in(f"{ending} in {seconds:.0f} s", run.file, run.backup)
    if run.is_interrupted and run.file and run.file.is_file() and not plan.settings.target:
        yield "The same command with --resume goes on from there."


def saved_in(what: str, file: object, backup: object) -> Iterator[str]:
    """Yields `what` with the name of the result file, and then the name of any backup of an earlier file."""
    yield f"{what}. Results: {one_line(str(file))}"
    if backup:
        yield f"The file that was there is now {one_line(str(backup))}"


def _interruption(run: Run) -> str:
    return f"Interrupted after {len(run.rows):,} of {len(run.plan.jobs):,} rows"
