"""What a session needs of the places where jobs run."""

from collections.abc import Sequence
from typing import Protocol

from ...model.job import Job
from ...model.machine import Machine
from ...model.progress import Progress
from ...results.rows import Result
from ..plan.plan import Plan


class Executor(Protocol):
    """Runs one job at a time."""

    def wait_until_free(self) -> None:
        """It is given no job before."""

    def run(self, job: Job) -> Result: ...

    def machine_for(self, job: Job) -> Machine:
        """What it would run on."""

    def cancel(self) -> None:
        """From another thread: makes `run` raise Cancelled soon."""


class Cluster(Protocol):
    """This machine or several, for the length of one run."""

    plan: Plan  # of the whole selection, as those machines can run it

    def start(self, plan: Plan, progress: Progress) -> Sequence[Executor]:
        """For `plan`, which is a part of its own."""

    def compile_ahead(self, plan: Plan, progress: Progress) -> None: ...

    def close(self) -> None: ...


class Cancelled(Exception):
    """Another thread has ended the run."""


class TryAgain(Exception):
    """The job was lost through no fault of the kernel's, and any executor may take it."""
