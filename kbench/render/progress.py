"""Shows a run's progress on stderr: notes, and a progress bar on a terminal or a few lines about long cases."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.table import Column

from ..model.progress import Progress
from .console import make_console

_MIN_QUIET_S, _MAX_QUIET_S = 5.0, 60.0  # before a line about a long case


class _Notes(Progress):
    """Prints notes and shows no progress bar."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def note(self, text: str) -> None:
        self._console.print(text, style="yellow", soft_wrap=True)


class Lines(_Notes):
    """Prints a line about a long case after 5, 10, 20, 40 and 80 seconds, and then once a minute, as suits a log."""

    def __init__(self, console: Console, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(console)
        self._clock, self._printed_at = clock, -math.inf

    def lingering(self, job: str, activity: str, seconds: float) -> None:
        quiet_s = min(self._clock() - self._printed_at, seconds)
        if quiet_s >= min(max(seconds / 2, _MIN_QUIET_S), _MAX_QUIET_S):
            self._printed_at = self._clock()
            self._console.print(f"{job}, after {seconds:.0f} s: {activity}", soft_wrap=True)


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

    def lingering(self, job: str, activity: str, seconds: float) -> None:
        self.doing(f"{activity}, {seconds:.0f} s into {job}")  # a narrow terminal cuts off the end


@contextmanager
def show_progress() -> Iterator[Progress]:
    console = make_console(stderr=True)
    if not (console.is_interactive and console.file.isatty()):  # FORCE_COLOR makes rich take a pipe for a terminal
        yield Lines(console)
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
