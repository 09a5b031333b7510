"""Which of a device's workers are alive. A set of problems may have hundreds of solutions, each with a worker."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from threading import Event

from ...model.job import Job
from ...system import limits
from .fork_server import ForkServers
from .process import WorkerProcess
from .supervisor import Supervisor, by_worker

_MOST_AT_ONCE = 8
_BYTES_PER_BUILD = 2**32


class Workers:
    """Those of solutions start a few at a time, so that their builds overlap, and end when the next one is due."""

    def __init__(self, servers: ForkServers, jobs: Iterable[Job], cancel: Event) -> None:
        self._servers, self._groups, self._cancel = servers, by_worker(list(jobs)), cancel
        self._passing = [key for key, own in self._groups.items() if own[0].implementation.is_one_of_many]
        self._supervisors: dict[object, Supervisor] = {}
        self._started: dict[object, Supervisor] = {}
        self._latest: object = None  # of the passing ones
        self._stack = ExitStack()
        self.close = self._stack.close

    @property
    def started(self) -> list[Supervisor]:
        return list(self._started.values())

    def start(self, spare: WorkerProcess | None) -> None:
        """`spare` is offered to the first."""
        for place, key in enumerate(self._groups):
            if not place or key not in self._passing:
                self._start(key, None if place else spare)

    def supervisor_of(self, job: Job) -> Supervisor:
        key = job.implementation.worker_key
        if job.implementation.is_one_of_many and key != self._latest:
            is_new_batch = key not in self._started or self._latest is None
            batch = self._passing[self._passing.index(key) :][: _batch_size()] if is_new_batch else []
            for each in set(self._passing) - set(batch) if is_new_batch else [self._latest]:
                if each in self._started:
                    self._started.pop(each).close()
            for each in batch:
                self._start(each)
            self._latest = key
        return self._started[key]

    def _start(self, key: object, spare: WorkerProcess | None = None) -> None:
        if key not in self._supervisors:
            supervisor = Supervisor(self._servers, self._groups[key], self._cancel, spare)
            self._supervisors[key] = self._stack.enter_context(closing(supervisor))
        self._started[key] = self._supervisors[key]
        self._started[key].start()


def _batch_size() -> int:
    return max(min(limits.cpu_cores(), limits.free_host_memory() // _BYTES_PER_BUILD, _MOST_AT_ONCE), 1)
