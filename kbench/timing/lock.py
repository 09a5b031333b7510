"""A file lock that lets only one kbench process on a machine time kernels on a device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import torch
from filelock import BaseFileLock, FileLock, Timeout

from ..model.timer import Thunk, Turns
from .rounds import ALONE, no_turns

_LOCK_FOLDER = "/tmp"  # not TMPDIR, which differs from job to job
_POLL_S = 0.005  # a busy process releases the lock only while it checks a case


@contextmanager
def exclusive_use(device: torch.device, take_turn: Thunk, say_waiting: Callable[[bool], None]) -> Iterator[Turns]:
    """Holds the device's lock inside the block. The `Turns` that it yields release it during another worker's round."""
    lock = device_lock(device)

    def acquire() -> None:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say_waiting(True)
            lock.acquire(poll_interval=_POLL_S)
            say_waiting(False)

    def try_to_acquire() -> None:
        with suppress(OSError, NotImplementedError):  # a folder that cannot be locked must not stop a run
            acquire()

    def hand_over() -> None:
        lock.release()
        take_turn()
        try_to_acquire()

    try_to_acquire()
    try:
        yield ALONE if take_turn is no_turns else Turns(hand_over, are_shared=True)
    finally:
        lock.release()


@cache
def device_lock(device: torch.device) -> BaseFileLock:
    """Returns the machine-wide lock of a device, which any user may take."""
    # By UUID, since each process may number the GPUs in its own way.
    name = torch.cuda.get_device_properties(device).uuid if device.type == "cuda" else "cpu"
    return FileLock(f"{_LOCK_FOLDER}/kbench-timing-{name}.lock", mode=0o666)
