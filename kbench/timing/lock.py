"""One timing at a time on a device, among all the kbench processes of a machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import torch
from filelock import BaseFileLock, FileLock, Timeout

from ..model.timer import Thunk, Turns
from .rounds import ALONE, no_turns

_FOLDER = "/tmp"  # not TMPDIR, which differs from job to job
_POLL_S = 0.005  # a busy neighbour lets go only for as long as it checks a case


@contextmanager
def exclusive_use(device: torch.device, take_turn: Thunk, say_waiting: Callable[[bool], None]) -> Iterator[Turns]:
    """Yields turns that let go of the device while another worker has its turn."""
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
    """By UUID, since each process may number the GPUs in its own way. Any user may take it."""
    name = torch.cuda.get_device_properties(device).uuid if device.type == "cuda" else "cpu"
    return FileLock(f"{_FOLDER}/kbench-timing-{name}.lock", mode=0o666)
