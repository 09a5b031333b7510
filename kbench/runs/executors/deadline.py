"""Decides when a worker counts as hung. The kernel is charged only for the stages that are its own."""

import math
import time
from collections.abc import Callable

from ...model.outcome import Stage

START_TIMEOUT_S = 900  # for kbench's own imports and builds, which may be cold on a slow machine
_OWN_WORK_TIMEOUT_S = 900  # with no sign of progress; judging gigabytes in float64 takes a CPU minutes
_OWN_LIMITS_S = {
    Stage.WAITING: math.inf,
    Stage.STARTING: START_TIMEOUT_S,
    Stage.CEILING: _OWN_WORK_TIMEOUT_S,
    Stage.COMPARING: _OWN_WORK_TIMEOUT_S,
}
_OF_THE_TABLE = (Stage.INPUTS, Stage.REFERENCE)
_MIN_LEFT_S = 0.5  # after a pause, so that the worker can at least say where it is


class Deadline:
    """The time that a worker has left for one request.

    The kernel's stages share `timeout_s`. Each run of the table's code gets as much by itself, so that a verdict does
    not depend on whether the reference's result was cached. kbench's own work may go on while it reports progress.
    """

    def __init__(self, timeout_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._timeout_s, self._clock = timeout_s, clock
        self._paused_with_s = 0.0  # what the kernel has left, while the time is not its own
        self._paused_limit_s = timeout_s
        self.restart(timeout_s)

    @property
    def left_s(self) -> float:
        return self._end - self._clock()

    def restart(self, limit_s: float) -> None:
        self.limit_s, self._end = limit_s, self._clock() + limit_s

    def extend_to(self, left_s: float) -> None:
        self._end = self._clock() + left_s

    def enter(self, stage: Stage) -> None:
        if stage in _OWN_LIMITS_S:
            self._pause(max(_OWN_LIMITS_S[stage], self._timeout_s))
        elif stage in _OF_THE_TABLE:
            self._pause(self._timeout_s)
        elif self._paused_with_s:
            self.extend_to(self._paused_with_s)
            self.limit_s, self._paused_with_s = self._paused_limit_s, 0.0

    def note_progress(self) -> None:
        """Notes that kbench has begun another step of its own work, which lasts until the next stage is entered."""
        self.enter(Stage.COMPARING)

    def _pause(self, limit_s: float) -> None:
        if not self._paused_with_s:
            self._paused_with_s, self._paused_limit_s = max(self.left_s, _MIN_LEFT_S), self.limit_s
        self.restart(limit_s)
