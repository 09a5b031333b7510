"""Runs jobs on one device of this machine, with a worker for each implementation."""

import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Event

from ...formats.implementations import InterpretedKernel
from ...model.detail import describe
from ...model.errors import RunAborted, mentions_full_disk
from ...model.job import Job
from ...model.machine import Machine
from ...model.progress import Progress
from ...results.rows import Result
from .earlier_cases import EarlierCases
from .fork_server import ForkServers
from .process import WorkerProcess
from .second_looks import SecondLooks
from .supervisor import Supervisor
from .turns import take_turns
from .workers import Workers

_WORTH_REPEATING_S = 10  # a case that fails after longer is not tried again alone


class LocalExecutor:
    def __init__(
        self,
        servers: ForkServers,
        jobs: Sequence[Job],
        progress: Progress,
        device: str | None = None,
        spare: WorkerProcess | None = None,
    ) -> None:
        """Starts the workers for `jobs`. `device` replaces theirs, and `spare` is offered to the first."""
        self._progress, self._device, self._cancel = progress, device, Event()
        self._servers, self._earlier = servers, EarlierCases(self._fails_afresh)
        with ExitStack() as stack:
            self._second_looks = stack.enter_context(closing(SecondLooks(servers, self._cancel)))
            self._workers = stack.enter_context(closing(Workers(servers, map(self._placed, jobs), self._cancel)))
            self._workers.start(spare)
            self.close = stack.pop_all().close

    def wait_until_free(self) -> None:
        """A device of this machine always is."""

    def cancel(self) -> None:
        self._cancel.set()

    def machine_for(self, job: Job) -> Machine:
        """Waits for every worker, since nothing may be timed until every build is over."""
        own = self._workers.supervisor_of(job)
        for each in [own] if isinstance(job.implementation, InterpretedKernel) else self._workers.started:
            if not each.is_ready:
                self._progress.doing("loading and building the kernels")
                each.wait_until_ready()
        return own.machine

    def run(self, job: Job) -> Result:
        return take_turns([self.steps(job, takes_turns=False)])[0]

    def steps(self, job: Job, takes_turns: bool) -> Generator[None, None, Result]:
        machine = self.machine_for(job)
        self._progress.doing(str(job))
        supervisor = self._workers.supervisor_of(job)
        history, known = supervisor.history, len(supervisor.history)  # a worker that is lost leaves its list behind
        began = time.monotonic()
        outcome = yield from supervisor.steps(self._placed(job), takes_turns)
        # A gate has its own way to confirm a failure.
        if outcome.cause and not takes_turns and time.monotonic() - began < _WORTH_REPEATING_S:
            outcome = replace(outcome, after=self._earlier.needed_by(self._placed(job), outcome, history[:known]))
        if outcome.status == "error" and mentions_full_disk(outcome.message):  # no fault of the kernel's
            raise RunAborted(f"a disk is full, at {job.key[0]} {job.case.id}: {describe(outcome)}")
        return Result(job, self._second_looks.amended(job, outcome), machine)

    def _fails_afresh(self, jobs: Sequence[Job]) -> bool:
        with closing(Supervisor(self._servers, jobs, self._cancel)) as fresh:
            return [fresh.run(job) for job in jobs][-1].status in ("fail", "error")

    def _placed(self, job: Job) -> Job:
        return replace(job, device=self._device) if self._device else job
