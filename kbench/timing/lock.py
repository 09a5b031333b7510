"""File locks that give one kbench process on a machine a device to itself, while it times a kernel.

A process holds the lock `timing` exclusively while it times, and shared while it checks a solution. A second lock,
`queue`, lets timings go first: each holds it shared from the start of its wait, and a check needs it exclusively for a
moment. So the timings that are due run back to back, and wait only once for the checks that are under way.
"""

import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import torch

from ..model.timer import Thunk, Turns
from .rounds import ALONE, no_turns

SayWaiting = Callable[[bool], None]  # is told when a wait begins and ends

_LOCK_FOLDER = "/tmp"  # not TMPDIR, which differs from job to job
_LOOK_S = 0.05

_shared: set[torch.device] = set()  # those of which this process holds a share


@contextmanager
def exclusive_use(device: torch.device, take_turn: Thunk, say_waiting: SayWaiting) -> Iterator[Turns]:
    """Holds the device's lock inside the block. Its `Turns` releases the lock while another worker takes a round."""

    def hand_over() -> None:
        _release(device)
        take_turn()
        _take_alone(device, say_waiting)

    had_share = device in _shared
    _take_alone(device, say_waiting)
    try:
        yield ALONE if take_turn is no_turns else Turns(hand_over, are_shared=True)
    finally:
        _release(device)
        if had_share:
            take_share(device, say_waiting)


@contextmanager
def shared_use(device: torch.device, say_waiting: SayWaiting) -> Iterator[None]:
    """Keeps other processes from timing on a device inside the block. Any number may be in such a block at once."""
    take_share(device, say_waiting)
    try:
        yield
    finally:
        _release(device)


@contextmanager
def preemptible(device: torch.device, give_way: Thunk) -> Iterator[None]:
    """Interrupts the block to call `give_way` whenever this process's share of a device holds up a timing.

    Most of a check is work on the host. Without this, every process would wait for the longest check under way.
    """

    def look(*_: object) -> None:
        if is_holding_up_a_timing(device):
            give_way()
        signal.setitimer(signal.ITIMER_REAL, _LOOK_S)  # only now, so that the handler never interrupts itself

    previous = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_S)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def take_share(device: torch.device, say_waiting: SayWaiting) -> None:
    """Gives up any share of a device that this process has, lets the waiting timings run, and takes a share."""
    _release(device)
    DeviceLock(device, "queue").take(fcntl.LOCK_EX, say_waiting)
    DeviceLock(device, "timing").take(fcntl.LOCK_SH, say_waiting)
    DeviceLock(device, "queue").release()
    _shared.add(device)


def is_holding_up_a_timing(device: torch.device) -> bool:
    """Whether this process has a share of the device, and another waits to time."""
    if device not in _shared:
        return False
    is_free = (queue := DeviceLock(device, "queue")).try_to_take(fcntl.LOCK_EX)
    queue.release()
    return not is_free


class DeviceLock:
    """One of the machine-wide `flock` locks of a device. Any user may take it."""

    def __init__(self, device: torch.device, name: str) -> None:
        # By UUID, since each process may number the GPUs in its own way.
        owner = torch.cuda.get_device_properties(device).uuid if device.type == "cuda" else "cpu"
        self._path = f"{_LOCK_FOLDER}/kbench-{name}-{owner}.lock"

    def try_to_take(self, mode: int) -> bool:
        try:
            self._flock(mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def take(self, mode: int, say_waiting: SayWaiting) -> None:
        if not self.try_to_take(mode):
            say_waiting(True)
            self._flock(mode)
            say_waiting(False)

    def release(self) -> None:
        self._flock(fcntl.LOCK_UN)

    def _flock(self, operation: int) -> None:
        try:
            fcntl.flock(_opened(self._path), operation)
        except BlockingIOError:
            raise
        except OSError:  # a folder that cannot be locked must not stop a run
            pass


@cache
def _opened(path: str) -> int:
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        os.chmod(path, 0o666)  # noqa: PTH101
    return os.open(path, os.O_RDONLY)  # in /tmp, Linux refuses O_CREAT for the file of another user


def _take_alone(device: torch.device, say_waiting: SayWaiting) -> None:
    _release(device)
    DeviceLock(device, "queue").take(fcntl.LOCK_SH, say_waiting)
    DeviceLock(device, "timing").take(fcntl.LOCK_EX, say_waiting)


def _release(device: torch.device) -> None:
    _shared.discard(device)
    for name in ("timing", "queue"):
        DeviceLock(device, name).release()
