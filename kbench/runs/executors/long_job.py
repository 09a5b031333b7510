"""Tells the user what a job is doing, once it has taken a while."""

import time
from collections.abc import Callable

from ...model.detail import STAGES
from ...model.job import Job
from ...model.outcome import Stage
from ...model.progress import Progress

_QUIET_S = 2.0  # a shorter job is over before a word about it could be read
_INTERVAL_S = 1.0
_MEASURING = (Stage.TIMING, Stage.OVERHEAD, Stage.CEILING)  # which each redrawing of a display would disturb


class LongJob:
    """A `Watch` that passes a worker's stage or activity on to a `Progress`, at most once a second."""

    def __init__(self, job: Job, progress: Progress, clock: Callable[[], float] = time.monotonic) -> None:
        self._job, self._progress, self._clock = job, progress, clock
        self._began, self._due_s = clock(), _QUIET_S
        self._shown: Stage | None = None

    def __call__(self, stage: Stage, activity: str) -> None:
        seconds = self._clock() - self._began
        if seconds >= self._due_s and not (stage is self._shown and stage in _MEASURING):
            self._due_s, self._shown = seconds + _INTERVAL_S, stage
            self._progress.lingering(str(self._job), activity or STAGES[stage], seconds)
