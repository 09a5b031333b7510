"""Runs jobs on one device of this machine, with a worker for each implementation."""

import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Event

from ...explain import Explainer
from ...explain.explanation import Budget, Ran
from ...formats.implementations import InterpretedKernel
from ...formats.problems import Problem, Solution
from ...formats.user_files import problem_digest
from ...isolation.confinement import can_confine
from ...model.detail import describe
from ...model.errors import ProblemChanged, RunAborted, mentions_full_disk
from ...model.job import Job, Machine
from ...model.op import Table
from ...model.progress import Progress
from ...results.rows import Result
from ...system import limits
from ...system.disks import is_a_disk_full
from .distribute import take_turns
from .fork_server import ForkServers
from .long_job import LongJob
from .process import WorkerProcess
from .reruns import LocalReruns
from .supervisor import Supervisor, by_worker

_MAX_BATCH = 8  # solutions that are loaded together; each holds two CUDA contexts
_BYTES_PER_BUILD = 2**32  # a generous estimate for nvcc on a file that includes torch's headers
_UNCONFINED = "solutions can write to your files, since this system lacks the Landlock of Linux 6.2"


class LocalExecutor:
    """Runs jobs one at a time on one device, and has their failures explained."""

    def __init__(
        self,
        servers: ForkServers,
        jobs: Sequence[Job],
        progress: Progress,
        device: str | None = None,
        spare: WorkerProcess | None = None,
        budget: Budget | None = None,
        cancel: Event | None = None,
    ) -> None:
        """Starts the workers for `jobs`. `device` replaces theirs, and `spare` is offered to the first.

        Setting `cancel` has the effect of calling the method of that name.
        """
        self._progress, self._device, self._cancel = progress, device, cancel or Event()
        self._digests = {} if can_confine() else {each: problem_digest(each) for each in _problems_solved_in(jobs)}
        if self._digests:
            progress.note(_UNCONFINED)
        with ExitStack() as stack:
            reruns = stack.enter_context(closing(LocalReruns(servers, self._cancel)))
            self._explainer = Explainer(reruns, budget or Budget())
            self._workers = stack.enter_context(closing(_Workers(servers, map(self._placed, jobs), self._cancel)))
            self._workers.start(spare)
            self.close = stack.pop_all().close

    def wait_until_free(self) -> None:
        """Returns at once, since a device of this machine is always available."""

    def cancel(self) -> None:
        self._cancel.set()

    def machine_for(self, job: Job) -> Machine:
        """Returns the machine that a job runs on. It first waits for every build, which would disturb a timing."""
        own = self._workers.supervisor_of(job)
        for each in [own] if isinstance(job.implementation, InterpretedKernel) else self._workers.started:
            if not each.is_ready:
                self._progress.doing("loading and building the kernels")
                each.wait_until_ready()
        return own.machine

    def run(self, job: Job) -> Result:
        return take_turns([self.steps(job, takes_turns=False)])[0]

    def steps(self, job: Job, takes_turns: bool) -> Generator[None, None, Result]:
        """Runs a job as a generator. If it `takes_turns`, that yields between the rounds of its timing."""
        machine = self.machine_for(job)
        self._progress.doing(str(job))
        supervisor = self._workers.supervisor_of(job)
        history, known = supervisor.history, len(supervisor.history)  # a worker that is lost leaves its list behind
        began = time.monotonic()
        outcome = yield from supervisor.steps(self._placed(job), takes_turns, LongJob(job, self._progress))
        self._require_same_problem(job.implementation.table)
        blames_disk = outcome.status == "error" and mentions_full_disk(outcome.message)
        if blames_disk and (not job.implementation.is_isolated or is_a_disk_full()):  # no fault of the kernel's
            raise RunAborted(f"a disk is full, at {job.key[0]} {job.case.id}: {describe(outcome)}")
        earlier = () if takes_turns else history[:known]  # a gate has its own way to confirm a failure
        ran = Ran(self._placed(job), outcome, time.monotonic() - began, earlier)
        return Result(job, self._explainer.amend(ran), machine)

    def _require_same_problem(self, table: Table) -> None:
        if isinstance(table, Problem) and table in self._digests and problem_digest(table) != self._digests[table]:
            raise ProblemChanged(f"{table.path} has changed during the run, which a solution may have done; restore it")

    def _placed(self, job: Job) -> Job:
        return replace(job, device=self._device) if self._device else job


def builds_that_fit() -> int:
    """Returns how many solutions this machine has the cores and the memory to build at once, which may be 0."""
    return min(limits.cpu_cores(), limits.free_host_memory() // _BYTES_PER_BUILD)


def _problems_solved_in(jobs: Sequence[Job]) -> set[Problem]:
    return {each.table for job in jobs if isinstance(each := job.implementation, Solution)}


class _Workers:
    """Decides which of a device's workers are alive.

    An ordinary kernel's worker lives for the whole run. A run may have hundreds of solutions, so theirs start in
    batches, whose builds overlap, and each ends when the next one is due.
    """

    def __init__(self, servers: ForkServers, jobs: Iterable[Job], cancel: Event) -> None:
        self._servers, self._groups, self._cancel = servers, by_worker(list(jobs)), cancel
        self._solutions = [key for key, own in self._groups.items() if own[0].implementation.is_isolated]
        self._supervisors: dict[object, Supervisor] = {}
        self._started: dict[object, Supervisor] = {}
        self._latest_solution: object = None
        self._stack = ExitStack()
        self.close = self._stack.close

    @property
    def started(self) -> list[Supervisor]:
        return list(self._started.values())

    def start(self, spare: WorkerProcess | None) -> None:
        """Starts the first worker, which may reuse `spare`, and those of all ordinary kernels."""
        for place, key in enumerate(self._groups):
            if not place or key not in self._solutions:
                self._start(key, None if place else spare)

    def supervisor_of(self, job: Job) -> Supervisor:
        key = job.implementation.worker_key
        if job.implementation.is_isolated and key != self._latest_solution:
            if key in self._started and self._latest_solution is not None:
                self._stop(self._latest_solution)
            else:
                self._start_batch(key)
            self._latest_solution = key
        return self._started[key]

    def _start_batch(self, first: object) -> None:
        size = max(min(builds_that_fit(), _MAX_BATCH), 1)
        batch = self._solutions[self._solutions.index(first) :][:size]
        for key in set(self._solutions) - set(batch):
            self._stop(key)
        for key in batch:
            self._start(key)

    def _start(self, key: object, spare: WorkerProcess | None = None) -> None:
        if key not in self._supervisors:
            supervisor = Supervisor(self._servers, self._groups[key], self._cancel, spare)
            self._supervisors[key] = self._stack.enter_context(closing(supervisor))
        self._started[key] = self._supervisors[key]
        self._started[key].start()

    def _stop(self, key: object) -> None:
        if key in self._started:
            self._started.pop(key).close()
