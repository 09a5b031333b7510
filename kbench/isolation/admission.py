"""Limits how many cases are checked on a GPU at once, so that their tensors fit in its memory together.

The memory counts as eight slots, each with a machine-wide lock. A case takes at least one, since the size of its result
is not known beforehand. One that still runs out of memory beside others is judged again alone, which costs a new build.
"""

import fcntl
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..timing.lock import DeviceLock, SayWaiting

_SLOTS = 8
_PEAK_PER_INPUT_BYTE = 12  # the judge and the solution hold about six copies of the inputs, and as many of a result
_POLL_S = 0.02


def slots_for(input_bytes: int, device_bytes: int) -> int:
    return min(max(math.ceil(_SLOTS * _PEAK_PER_INPUT_BYTE * input_bytes / device_bytes), 1), _SLOTS)


@contextmanager
def admitted(device: torch.device, slots: int, say_waiting: SayWaiting) -> Iterator[None]:
    """Waits until so many slots are free, and holds them inside the block."""
    door, others = DeviceLock(device, "admission"), [DeviceLock(device, f"slot{each}") for each in range(_SLOTS)]
    held: list[DeviceLock] = []

    def has_enough() -> bool:
        for each in others:
            if len(held) < slots and each not in held and each.try_to_take(fcntl.LOCK_EX):
                held.append(each)
        return len(held) == slots

    door.take(fcntl.LOCK_EX, say_waiting)  # one case collects slots at a time, or two could deadlock
    if not has_enough():
        say_waiting(True)
        while not has_enough():
            time.sleep(_POLL_S)
        say_waiting(False)
    door.release()
    try:
        yield
    finally:
        for each in held:
            each.release()
