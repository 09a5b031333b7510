"""Keeps a kernel's worker going, so that a job gets an outcome whatever happens to the process."""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import TypeVar

from ...explain.explanation import Task
from ...formats.implementations import UserKernel
from ...formats.tables import BuiltInTable, OpInfoTable
from ...model.implementation import Implementation
from ...model.job import Job, Machine
from ...model.outcome import Cause, Outcome
from ..worker.messages import Done, Perform, Prepare, Ready, Run, Start, Turn, Yielded
from .deadline import START_TIMEOUT_S
from .distribute import take_turns
from .fork_server import ForkServers, is_cpu
from .process import Watch, WorkerLost, WorkerProcess

T = TypeVar("T")

_MAX_LOST_WORKERS = 10  # for one kernel, which may hang on every case and cost a timeout each time


class Supervisor:
    """Owns the worker of one kernel, and replaces it after each crash or hang.

    The worker starts at once, so that its imports and builds overlap other work.
    """

    def __init__(
        self, servers: ForkServers, jobs: Sequence[Job], cancel: Event | None = None, spare: WorkerProcess | None = None
    ) -> None:
        """Starts a worker for `jobs`, which share a worker key. It reuses `spare` if that suits them, or closes it."""
        self._servers, self._cancel = servers, cancel
        self._samples = list({job.implementation: job for job in jobs}.values())
        self._losses: Counter[Implementation] = Counter()
        self._uncapturable: set[Implementation] = set()
        self.history: list[Job] = []  # what the present worker has run
        self._ready, self.is_ready = Ready(Machine(jobs[0].device), {}), False
        self._scratch: TemporaryDirectory[str] | None = None
        self._process: WorkerProcess | None = self._start(spare)

    @property
    def machine(self) -> Machine:
        return self._ready.machine

    def start(self) -> None:
        """Starts a new worker if there is none, unless all of its kernels failed to load."""
        if not self._process and len(self._ready.broken) < len(self._samples):
            self._process = self._start()

    def wait_until_ready(self) -> None:
        if self.is_ready or len(self._ready.broken) == len(self._samples):
            return
        self.start()
        assert self._process
        try:
            ready = self._process.receive(START_TIMEOUT_S, self._cancel, self._samples[0].settings.timeout_s)
            self._ready, self.is_ready = ready, True
        except WorkerLost as loss:  # it would only fail again for each case
            self._ready = self._ready._replace(broken={job.implementation: loss.outcome for job in self._samples})
            self.close()

    def steps(
        self, job: Job, takes_turns: bool, watch: Watch = lambda stage, activity: None
    ) -> Generator[None, None, Outcome]:
        """Runs a job as a generator. If it `takes_turns`, that yields whenever the worker waits for its turn."""
        implementation, target = job.implementation, job.settings.target
        if not implementation.rules.strict:
            if self._losses[implementation] >= (1 if target and target.is_installed else _MAX_LOST_WORKERS):
                message = f"not run: the kernel had already brought down its worker {_MAX_LOST_WORKERS} times"
                return Outcome(Cause.TOO_MANY_CRASHES, message)
            job = _without_capture(job) if implementation in self._uncapturable else job
        if not (process := self._process_for(job)):
            return self._ready.broken[implementation]
        process.send(Run(job, takes_turns))
        self.history.append(job)
        try:
            while isinstance(answer := process.receive(job.settings.timeout_s, self._cancel, watch=watch), Turn):
                # Idle OpenMP threads spin for milliseconds, on the very cores that the other side is bound to.
                process.set_frozen(is_cpu(job.device))
                yield
                process.set_frozen(False)
                process.send(answer)
            done: Done = answer
        except WorkerLost as loss:
            done = Done(loss.outcome, False, {})
        process.server.ceilings.update(done.ceilings)
        if not done.is_reusable:
            self.close()
        if done.outcome is None:
            self._uncapturable.add(implementation)
            return (yield from self.steps(_without_capture(job), takes_turns, watch))
        self._losses[implementation] += not done.is_reusable
        return done.outcome

    def run(self, job: Job) -> Outcome:
        return take_turns([self.steps(job, takes_turns=False)])[0]

    def perform(self, job: Job, task: Task[T], timeout_s: float) -> list[T]:
        """Returns what a task yields in the worker of `job`, up to any crash. Each value has `timeout_s` to come."""
        values: list[T] = []
        if self._losses[job.implementation] >= _MAX_LOST_WORKERS or not (process := self._process_for(job)):
            return values
        process.send(Perform(job, task))
        try:
            while isinstance(answer := process.receive(timeout_s, self._cancel), Yielded):
                values.append(answer.value)
            is_reusable = answer.is_reusable
        except WorkerLost:
            is_reusable = False
        if not is_reusable:
            self._losses[job.implementation] += 1
            self.close()
        return values

    def close(self) -> None:
        process, self._process, self.is_ready, self.history = self._process, None, False, []
        if process:
            process.close()
        if self._scratch:
            self._scratch.cleanup()

    def _process_for(self, job: Job) -> WorkerProcess | None:
        """Returns a worker that is ready for the job, or None if its implementation did not load."""
        if job.implementation not in self._ready.broken:
            self.wait_until_ready()
        return None if job.implementation in self._ready.broken else self._process

    def _start(self, spare: WorkerProcess | None = None) -> WorkerProcess:
        start = start_for_jobs(self._samples)
        if self._samples[0].implementation.is_isolated and self._samples[0].settings.isolates and not start.target:
            self._scratch = TemporaryDirectory(prefix="kbench-solution-", ignore_cleanup_errors=True)
        if spare and (spare.start != start or self._scratch):  # a worker that has run anything cannot fork
            spare.close()
            spare = None
        process = spare or WorkerProcess(self._servers, start)
        process.send(
            Prepare(self._samples, process.server.ceilings, Path(self._scratch.name) if self._scratch else None)
        )
        return process


def start_for_jobs(jobs: Sequence[Job]) -> Start:
    """Returns the `Start` message for a worker that is to run these jobs."""
    job, tables = jobs[0], {each.implementation.table for each in jobs}
    needs_opinfo = any(isinstance(each, OpInfoTable) for each in tables)
    is_ours = not isinstance(job.implementation, UserKernel) and all(isinstance(x, BuiltInTable) for x in tables)
    return Start(job.device, job.checkout, job.settings.target, needs_opinfo, has_user_code=not is_ours)


def by_worker(jobs: Sequence[Job]) -> dict[object, list[Job]]:
    """Groups jobs by the worker that runs them."""
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.implementation.worker_key, []).append(job)
    return groups


def _without_capture(job: Job) -> Job:
    return replace(job, settings=job.settings._replace(may_capture=False))
