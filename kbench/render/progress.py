"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

_FEWEST_ROWS_PER_LINE = 100


@contextmanager
def progress_bar(console: Console, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yields `show(done, doing)`. The bar is drawn only then: a redraw thread would disturb CPU timings."""
    if not console.is_interactive:
        yield _log_each_tenth(console, total)
        return
    doing = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    with Progress(
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=doing),
        console=console,
        auto_refresh=False,
        transient=True,
        expand=True,
    ) as progress:
        task = progress.add_task("", total=total)
        yield lambda done, doing: progress.update(task, completed=done, description=doing, refresh=True)


def _log_each_tenth(console: Console, total: int) -> Callable[[int, str], None]:
    """For a log, where a long run should not look hung."""
    step = max(total // 10, _FEWEST_ROWS_PER_LINE)

    def show(done: int, doing: str) -> None:
        if done and done % step == 0 and done not in shown:
            shown.add(done)
            console.print(f"{done:,} of {total:,} rows", style="dim")

    shown: set[int] = set()
    return show
