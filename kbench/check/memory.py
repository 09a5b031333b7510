"""Telling a case that does not fit the device from a kernel that wastes memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .. import dtypes, machine
from ..faults import NoVerdict
from ..spec import Case

_ALWAYS_FITS = 2**26
_RESULTS_ALIVE = 5  # torch's, the kernel's last two, and two more while comparing or timing


class TooLarge(NoVerdict):
    """The harness itself has no room for a case."""


def require_room(needed: int, device: torch.device) -> None:
    """Ask first: on the CPU an allocation that is too large succeeds, and the process is killed later."""
    if needed > _ALWAYS_FITS and needed > (free := machine.free_memory(device)):
        raise TooLarge(f"too large for {device}: needs about {_gigabytes(needed)}, and {_gigabytes(free)} is free")


def bytes_to_check(case: Case) -> int:
    tensors = case.call.tensors
    widest = max((dtypes.itemsize(tensor.dtype) for tensor in tensors), default=0)
    return 3 * sum(tensor.buffer_bytes for tensor in tensors) + _RESULTS_ALIVE * case.elements * widest


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


@contextmanager
def on_our_account(device: torch.device) -> Iterator[None]:
    """Running out of memory in here is not the kernel's fault."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise TooLarge(f"too large for {device}: out of memory outside the kernel") from None
        raise


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
