"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column


@contextmanager
def progress_bar(console: Console, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yields `show(done, doing)`. The bar is drawn only then: a redraw thread would disturb CPU timings."""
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
        disable=not console.is_interactive,
    ) as progress:
        task = progress.add_task("", total=total)
        yield lambda done, doing: progress.update(task, completed=done, description=doing, refresh=True)
