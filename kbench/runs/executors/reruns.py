"""The workers in which `kbench.explain` reruns failures."""

from collections.abc import Sequence
from contextlib import closing
from threading import Event
from typing import TypeVar

from ...explain.explanation import Task
from ...model.job import Job
from ...model.outcome import Outcome
from ...results.rows import Result
from .fork_server import ForkServers
from .supervisor import Supervisor

T = TypeVar("T")


class LocalReruns:
    """Implements `Reruns` on this machine. No worker starts before it is needed."""

    def __init__(self, servers: ForkServers, cancel: Event | None = None) -> None:
        self._servers, self._cancel = servers, cancel
        self._current: tuple[object, Supervisor] | None = None

    def restart(self, job: Job) -> None:
        self.close()
        self._supervisor_of(job).wait_until_ready()

    def run(self, job: Job) -> Result:
        supervisor = self._supervisor_of(job)
        return Result(job, supervisor.run(job), supervisor.machine)

    def run_afresh(self, jobs: Sequence[Job]) -> Outcome:
        with closing(Supervisor(self._servers, jobs, self._cancel)) as supervisor:
            return [supervisor.run(job) for job in jobs][-1]

    def perform(self, job: Job, task: Task[T], timeout_s: float) -> list[T]:
        return self._supervisor_of(job).perform(job, task, timeout_s)

    def close(self) -> None:
        current, self._current = self._current, None
        if current:
            current[1].close()

    def _supervisor_of(self, job: Job) -> Supervisor:
        key = job.implementation, job.device
        if not self._current or self._current[0] != key:
            self.close()
            self._current = key, Supervisor(self._servers, [job], self._cancel)
        return self._current[1]
