"""Shows a run's progress on stderr: notes, and a progress bar if stderr is a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.table import Column

from ..model.progress import Progress
from .console import make_console


class _Notes(Progress):
    """Prints notes and shows no progress bar."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def note(self, text: str) -> None:
        self._console.print(text, style="yellow", soft_wrap=True)


class _Bar(_Notes):
    """A progress bar that is redrawn only when it is updated, since a refresh thread would disturb CPU timings."""

    def __init__(self, bar: progress.Progress) -> None:
        super().__init__(bar.console)
        self._bar, self._task = bar, bar.add_task("", total=None)

    def begin(self, total: int, done: int = 0) -> None:
        self._bar.reset(self._task, total=total, completed=done)

    def advance(self) -> None:
        self._bar.advance(self._task)

    def doing(self, what: str) -> None:
        self._bar.update(self._task, description=what, refresh=True)


@contextmanager
def show_progress() -> Iterator[Progress]:
    console = make_console(stderr=True)
    if not (console.is_interactive and console.file.isatty()):  # FORCE_COLOR makes rich take a pipe for a terminal
        yield _Notes(console)
        return
    doing = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    with progress.Progress(
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=doing),
        console=console,
        auto_refresh=False,
        transient=True,
        expand=True,
    ) as bar:
        yield _Bar(bar)
