"""Compiles a plan's GPU kernels in parallel, with no GPU: for an inspection, or ahead of a run."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from ...formats.peers import Peer
from ...model.job import Job, Machine
from ...model.progress import Progress
from ...results.rows import Result
from ...system import limits, machine
from ..plan.plan import Plan
from ..worker.messages import Start
from .distribute import distribute
from .fork_server import ForkServers, is_cpu
from .local import LocalExecutor
from .process import call_in_worker
from .supervisor import by_worker

_JOBS_PER_PROCESS = 24  # fewer compile in the time that it takes one to get going
_MAX_PROCESSES = 16  # by default, so that a large shared machine is not taken over
_BYTES_PER_PROCESS = 2**30  # a generous estimate for torch with Triton's compiler


class Compiler:
    """An executor that only compiles. It keeps one worker at a time, since a run has a `Compiler` for each core."""

    def __init__(self, servers: ForkServers, jobs: Sequence[Job]) -> None:
        self._servers, self._groups = servers, by_worker(jobs)
        self._current: tuple[object, LocalExecutor] | None = None

    def wait_until_free(self) -> None:
        """Returns at once, since a local worker is always available."""

    def run(self, job: Job) -> Result:
        return self._executor_for(job).run(job)

    def machine_for(self, job: Job) -> Machine:
        return self._executor_for(job).machine_for(job)

    def cancel(self) -> None:
        if current := self._current:
            current[1].cancel()

    def close(self) -> None:
        current, self._current = self._current, None
        if current:
            current[1].close()

    def _executor_for(self, job: Job) -> LocalExecutor:
        key = job.implementation.worker_key
        if not self._current or self._current[0] != key:
            self.close()
            self._current = key, LocalExecutor(self._servers, self._groups[key], Progress())
        return self._current[1]


def make_compilers(servers: ForkServers, jobs: Sequence[Job]) -> list[Compiler]:
    """Returns as many compilers as the cores, the memory and the number of jobs justify."""
    room = limits.free_host_memory() // _BYTES_PER_PROCESS
    most = jobs[0].settings.compilers or max(min(limits.cpu_cores(), _MAX_PROCESSES, room), 1)
    return [Compiler(servers, jobs) for _ in range(min(most, 1 + len(jobs) // _JOBS_PER_PROCESS))]


def compile_ahead(servers: ForkServers, plan: Plan, progress: Progress) -> None:
    """Compiles a plan's GPU kernels into Triton's cache, before anything is timed.

    Errors are ignored here, since the run itself reports them.
    """
    jobs = [job for job in plan.jobs if not (is_cpu(job.device) or isinstance(job.implementation, Peer))]
    jobs = [job for job in jobs if not job.implementation.is_isolated]  # each would be built twice
    if plan.settings.target or len(jobs) < 2 * _JOBS_PER_PROCESS or len(make_compilers(servers, jobs)) < 2:
        return
    progress.doing("compiling ahead")
    target = call_in_worker(servers, Start(jobs[0].device), partial(machine.target_of, jobs[0].device))
    jobs = [replace(job, settings=job.settings._replace(target=target)) for job in jobs]
    with ExitStack() as stack:
        compilers = [stack.enter_context(closing(each)) for each in make_compilers(servers, jobs)]
        for done, _ in enumerate(stack.enter_context(closing(distribute(compilers, jobs))), 1):
            progress.doing(f"compiling ahead: {done:,} of {len(jobs):,} cases")
