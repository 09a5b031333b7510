"""One timing at a time on a device, among all the kbench processes of a machine."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import torch

from .rounds import Thunk, unpaced

_FOLDER = "/tmp"  # not TMPDIR, which differs from job to job


@contextmanager
def alone_on(device: torch.device, pace: Thunk, say_waiting: Callable[[bool], None]) -> Iterator[Thunk]:
    """Yields a `pace` that lets go of the device while another process takes its turn."""
    if (lock := _lock_of(device)) is None:
        yield pace
        return

    def take() -> None:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say_waiting(True)
            fcntl.flock(lock, fcntl.LOCK_EX)
            say_waiting(False)

    def hand_over() -> None:
        fcntl.flock(lock, fcntl.LOCK_UN)
        pace()
        take()

    take()
    try:
        yield pace if pace is unpaced else hand_over
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)


@cache
def _lock_of(device: torch.device) -> int | None:
    """By UUID, since each process may number the GPUs in its own way."""
    name = torch.cuda.get_device_properties(device).uuid if device.type == "cuda" else "cpu"
    # Linux refuses O_CREAT on another user's file there, and a mere reader may lock.
    for creating in (0, os.O_CREAT):
        with suppress(OSError):
            lock = os.open(f"{_FOLDER}/kbench-timing-{name}.lock", os.O_NOFOLLOW | os.O_NONBLOCK | creating, 0o444)
            fcntl.flock(lock, fcntl.LOCK_UN)  # raises where there are no locks
            return lock
    return None
