"""The words about a run as a whole."""

from collections.abc import Iterator

from ...model.text import count, one_line
from ...results.status import nothing_checked
from ...runs.session import Run


def shortfall(run: Run) -> str:
    """Why a run is no success though no row failed."""
    return _interruption(run) if run.is_interrupted else run.ending.reason


def closing_lines(run: Run, seconds: float) -> Iterator[str]:
    plan = run.plan
    if shard := plan.selection.shard:
        yield f"Shard {shard} holds {len(plan.jobs):,} of the selection's {count(plan.size_in_all, 'row')}."
        if not run.ending.reason and nothing_checked(run.rows, plan.user_kernels):
            yield "A kernel had nothing checked in this shard. `kbench merge` fails if that holds for all of them."
    if run.resumed:
        yield f"Resumed after {count(run.resumed, 'row')}."
    yield from saved_in(
        f"{_interruption(run) if run.is_interrupted else 'Finished'} in {seconds:.0f} s", run.file, run.backup
    )
    if run.is_interrupted and run.file and run.file.is_file() and not plan.settings.target:
        yield "The same command with --resume goes on from there."


def saved_in(what: str, file: object, backup: object) -> Iterator[str]:
    yield f"{what}. Results: {one_line(str(file))}"
    if backup:
        yield f"The file that was there is now {one_line(str(backup))}"


def _interruption(run: Run) -> str:
    return f"Interrupted after {len(run.rows):,} of {len(run.plan.jobs):,} rows"
