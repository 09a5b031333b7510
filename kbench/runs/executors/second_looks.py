"""Has the sanitizer look at a job that was too large to run, or that went wrong on a GPU with no line to show."""

from contextlib import ExitStack, closing
from dataclasses import replace
from threading import Event

from ...formats.implementations import UserKernel
from ...model.job import Job
from ...model.outcome import Outcome
from .fork_server import ForkServers
from .supervisor import Supervisor


class SecondLooks:
    """Its workers use no GPU, and start when they are first needed."""

    def __init__(self, servers: ForkServers, cancel: Event) -> None:
        self._servers, self._cancel, self._stack = servers, cancel, ExitStack()
        self._supervisors: dict[object, Supervisor] = {}
        self.close = self._stack.close

    def amended(self, job: Job, outcome: Outcome) -> Outcome:
        if not (outcome.wants_second_look and isinstance(job.implementation, UserKernel)):
            return outcome
        job = replace(job, device="cpu", settings=job.settings._replace(timed=False, second_look=True))
        if job.implementation not in self._supervisors:
            started = Supervisor(self._servers, [job], self._cancel)
            self._supervisors[job.implementation] = self._stack.enter_context(closing(started))
        seen = self._supervisors[job.implementation].run(job)
        if job.implementation.is_one_of_many:
            self._supervisors[job.implementation].close()
        if seen.fault:
            return replace(seen, findings=(f"on the GPU: {outcome.message[:80]}",) * (outcome.status == "error"))
        is_a_skip = outcome.status == seen.status == "skip"
        return replace(outcome, findings=(*outcome.findings, *seen.findings)) if is_a_skip else outcome
