"""Keeps a worker going. Whatever happens to the process, a job gets an outcome."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from threading import Event
from typing import TypeVar

from ...formats.implementations import UserKernel
from ...formats.tables import BuiltInTable, OpInfoTable
from ...model.detail import describe
from ...model.errors import UsageError
from ...model.implementation import Implementation
from ...model.job import Job
from ...model.machine import Machine
from ...model.outcome import Cause, Outcome
from ..worker.messages import Done, Prepare, Ready, Reproducer, Run, Shrink, Start, Turn
from .fork_server import ForkServers, is_cpu
from .process import START_TIMEOUT_S, WorkerLost, WorkerProcess
from .turns import take_turns

T = TypeVar("T")

_MOST_LOSSES = 10  # a kernel of the user's may hang on every case


class Supervisor:
    """Starts its worker at once, so that imports and builds overlap other work, and again after each loss."""

    def __init__(
        self, servers: ForkServers, jobs: Sequence[Job], cancel: Event | None = None, spare: WorkerProcess | None = None
    ) -> None:
        """`jobs` have one worker key. `spare` is an idle worker, which is used if it suits them and closed if not."""
        self._servers, self._cancel = servers, cancel
        self._samples = list({job.implementation: job for job in jobs}.values())
        self._losses: Counter[Implementation] = Counter()
        self._uncapturable: set[Implementation] = set()
        self.history: list[Job] = []  # what the present worker has run
        self._ready, self.is_ready = Ready(Machine(jobs[0].device), {}), False
        self._process: WorkerProcess | None = self._start(spare)

    @property
    def machine(self) -> Machine:
        return self._ready.machine

    def start(self) -> None:
        """Again, after `close`."""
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

    def steps(self, job: Job, takes_turns: bool) -> Generator[None, None, Outcome]:
        """Yields whenever a job that takes turns waits for its next."""
        implementation, target = job.implementation, job.settings.target
        if not implementation.rules.strict:
            if self._losses[implementation] >= (1 if target and target.is_installed else _MOST_LOSSES):
                message = f"not run: the kernel had already brought down its worker {_MOST_LOSSES} times"
                return Outcome(Cause.TOO_MANY_CRASHES, message)
            job = _without_capture(job) if implementation in self._uncapturable else job
        if not (process := self._process_for(job)):
            return self._ready.broken[implementation]
        process.send(Run(job, takes_turns))
        self.history.append(job)
        try:
            while isinstance(answer := process.receive(job.settings.timeout_s, self._cancel), Turn):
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
            return (yield from self.steps(_without_capture(job), takes_turns))
        self._losses[implementation] += not done.is_reusable
        return done.outcome

    def run(self, job: Job) -> Outcome:
        return take_turns([self.steps(job, takes_turns=False)])[0]

    def ask(self, job: Job, question: Callable[[], T]) -> T:
        """Calls a function in the worker of `job`. Raises UsageError."""
        if not (process := self._process_for(job)):
            raise UsageError(describe(self._ready.broken[job.implementation]))
        return process.call(question)

    def shrink(self, request: Shrink, timeout_s: float) -> Reproducer | None:
        """The best that was found before the budget ran out or the process was lost."""
        if not (process := self._process_for(request.job)):
            return None
        process.send(request)
        best, deadline = None, time.monotonic() + request.budget_s + timeout_s
        try:
            while isinstance(answer := process.receive(deadline - time.monotonic()), Reproducer):
                best = answer
            if not answer.is_reusable:
                self.close()
        except WorkerLost:
            self.close()
        return best

    def close(self) -> None:
        process, self._process, self.is_ready, self.history = self._process, None, False, []
        if process:
            process.close()

    def _process_for(self, job: Job) -> WorkerProcess | None:
        """None if its implementation did not load."""
        if job.implementation not in self._ready.broken:
            self.wait_until_ready()
        return None if job.implementation in self._ready.broken else self._process

    def _start(self, spare: WorkerProcess | None = None) -> WorkerProcess:
        start = start_for_jobs(self._samples)
        if spare and spare.start != start:
            spare.close()
        process = spare if spare and spare.start == start else WorkerProcess(self._servers, start)
        process.send(Prepare(self._samples, process.server.ceilings))
        return process


@contextmanager
def supervising(servers: ForkServers, jobs: Sequence[Job]) -> Iterator[Callable[[Job], Supervisor]]:
    """Starts fresh workers for `jobs`, and yields what gives the supervisor of each."""
    with ExitStack() as stack:
        started = {key: stack.enter_context(closing(Supervisor(servers, own))) for key, own in by_worker(jobs).items()}
        yield lambda job: started[job.implementation.worker_key]


def start_for_jobs(jobs: Sequence[Job]) -> Start:
    """Of the worker that is to run them."""
    job, tables = jobs[0], {each.implementation.table for each in jobs}
    needs_opinfo = any(isinstance(each, OpInfoTable) for each in tables)
    is_ours = not isinstance(job.implementation, UserKernel) and all(isinstance(x, BuiltInTable) for x in tables)
    return Start(job.device, job.checkout, job.settings.target, needs_opinfo, has_user_code=not is_ours)


def by_worker(jobs: Sequence[Job]) -> dict[object, list[Job]]:
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.implementation.worker_key, []).append(job)
    return groups


def _without_capture(job: Job) -> Job:
    return replace(job, settings=job.settings._replace(may_capture=False))
