"""The interface of an explanation, and what all of them share: workers to rerun in, and a budget of time."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from ..model.job import Job, Key
from ..model.outcome import Outcome
from ..results.groups import Group
from ..results.rows import Result

if TYPE_CHECKING:
    from ..runner import Runner

T = TypeVar("T")

Task = Callable[["Runner", Job], Iterator[T]]  # runs in a worker, so it must be picklable

BASE_BUDGET_S = 60.0  # a wait that is bearable after a failed run; `--shrink` adds its seconds to it


class Reruns(Protocol):
    """Runs jobs again, in a worker other than the one that failed. It keeps one worker, for the latest job's kernel."""

    def restart(self, job: Job) -> None:
        """Replaces the worker with a new one, and waits until that has loaded the job's kernel."""

    def run(self, job: Job) -> Result:
        """Checks the job as a run would."""

    def run_afresh(self, jobs: Sequence[Job]) -> Outcome:
        """Runs jobs in order in a new worker, which then ends. Returns the outcome of the last."""

    def perform(self, job: Job, task: Task[T], timeout_s: float) -> list[T]:
        """Returns what a task yields in the worker. If that crashes or hangs, it returns what came before."""


class Budget:
    """The seconds that one run may spend on reruns. The first half is all that is used before the run is over."""

    def __init__(self, extra_s: float = 0) -> None:
        self.left_s = BASE_BUDGET_S + extra_s
        self._reserved_s = BASE_BUDGET_S / 2 + extra_s

    @property
    def left_during_run_s(self) -> float:
        return self.left_s - self._reserved_s

    @contextmanager
    def charging(self) -> Iterator[None]:
        """Takes the time of the block out of the budget."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.left_s -= time.monotonic() - began


class Ran(NamedTuple):
    """A job that has just ended without a pass."""

    job: Job
    outcome: Outcome
    seconds: float
    history: Sequence[Job]  # what its worker had run before


class Wanted(NamedTuple):
    """The kinds of note that the caller has a use for."""

    hints: bool
    shrink_s: float  # 0 for no scripts
    result_file: Path | None  # the scripts are saved beside it


class Script(NamedTuple):
    summary: str  # such as "Shrunk to the call (fp32[1x3])"
    path: Path


class Notes(NamedTuple):
    """What is shown under each group of failures, by the key of the group's first row."""

    hints: dict[Key, str]
    scripts: dict[Key, Script]


class Explanation:
    """One way to learn about a failure by running it again.

    Override `amend` for what belongs in the failure's row. Override `suits` and `add_note` for what is shown once for
    a group of like failures, after the run.
    """

    def __init__(self, reruns: Reruns, budget: Budget) -> None:
        self.reruns, self.budget = reruns, budget

    def amend(self, ran: Ran) -> Outcome:
        """Returns the outcome to be written. It charges the budget itself, if it spends any."""
        return ran.outcome

    def suits(self, job: Job, group: Group, wanted: Wanted) -> bool:
        """Whether to call `add_note` for a group. `job` is that of its first row."""
        return False

    def limit_s(self, wanted: Wanted) -> float:
        """Returns the most of the budget that its notes may take together."""
        return math.inf

    def add_note(self, job: Job, group: Group, seconds: float, wanted: Wanted, notes: Notes) -> None:
        """Adds what it finds out in about so many seconds to `notes`. The worker of `job` is new and ready."""
