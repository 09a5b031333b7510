"""Lets the parent say why a worker is stuck."""

import os
import signal
import traceback
from collections.abc import Callable
from types import FrameType

from torch.utils.file_baton import FileBaton

from ...loading import importing, tracebacks
from ...model.outcome import Stage
from .messages import ASK_LOCATION, AwaitsLock, Importing, StuckAt


def report_to(send: Callable[[object], None]) -> None:
    def say_where(number: int, frame: FrameType | None) -> None:
        send(StuckAt(tracebacks.locate_in(traceback.extract_stack(frame))))

    def wait_for_build(baton: FileBaton) -> None:
        """cpp_extension waits for ever on the lock file of a build that was killed."""
        send(AwaitsLock(str(baton.lock_file_path)))
        wait(baton)
        send(AwaitsLock(""))

    signal.signal(ASK_LOCATION, say_where)
    wait, FileBaton.wait = FileBaton.wait, wait_for_build  # type: ignore[method-assign, assignment]
    importing.listeners.append(lambda what: send(Importing(what, os.getpid()) if what else Stage.STARTING))
