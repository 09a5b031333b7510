"""Runs jobs on one device of this machine, with a worker for each implementation."""

import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Event

from ...explain import Explainer
from ...explain.explanation import Budget, Ran
from ...formats.implementations import InterpretedKernel
from ...model.detail import describe
from ...model.errors import RunAborted, mentions_full_disk
from ...model.job import Job
from ...model.machine import Machine
from ...model.progress import Progress
from ...results.rows import Result
from .fork_server import ForkServers
from .process import WorkerProcess
from .reruns import LocalReruns
from .turns import take_turns
from .workers import Workers


class LocalExecutor:
    def __init__(
        self,
        servers: ForkServers,
        jobs: Sequence[Job],
        progress: Progress,
        device: str | None = None,
        spare: WorkerProcess | None = None,
        budget: Budget | None = None,
    ) -> None:
        """Starts the workers for `jobs`. `device` replaces theirs, and `spare` is offered to the first."""
        self._progress, self._device, self._cancel = progress, device, Event()
        with ExitStack() as stack:
            reruns = stack.enter_context(closing(LocalReruns(servers, self._cancel)))
            self._explainer = Explainer(reruns, budget or Budget())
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
        if outcome.status == "error" and mentions_full_disk(outcome.message):  # no fault of the kernel's
            raise RunAborted(f"a disk is full, at {job.key[0]} {job.case.id}: {describe(outcome)}")
        earlier = () if takes_turns else history[:known]  # a gate has its own way to confirm a failure
        ran = Ran(self._placed(job), outcome, time.monotonic() - began, earlier)
        return Result(job, self._explainer.amend(ran), machine)

    def _placed(self, job: Job) -> Job:
        return replace(job, device=self._device) if self._device else job
