"""Lets the parent say why a worker is stuck."""

import os
import signal
import traceback
from collections.abc import Callable
from types import FrameType

from ..._compat.runtime import on_build_lock_wait
from ...loading import importing, tracebacks
from ...model.outcome import Stage
from .messages import ASK_LOCATION, AwaitsLock, Importing, StuckAt


def report_to(send: Callable[[object], None]) -> None:
    def say_where(number: int, frame: FrameType | None) -> None:
        send(StuckAt(tracebacks.locate_in(traceback.extract_stack(frame))))

    signal.signal(ASK_LOCATION, say_where)
    on_build_lock_wait(lambda path: send(AwaitsLock(path)))  # the lock of a build that was killed is never released
    importing.listeners.append(lambda what: send(Importing(what, os.getpid()) if what else Stage.STARTING))
