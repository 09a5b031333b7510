"""Tells a case that does not fit the device (a skip) from a kernel that runs out of memory (an error)."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..model.outcome import Cause
from ..model.stops import Skipped
from ..system.limits import free_host_memory

_ALWAYS_FITS_BYTES = 2**26  # asking for the free memory takes longer than a case of this size
# From torch's CPU allocator, from a GPU's runtime through torch or Triton, and from cuBLAS and cuDNN.
_OUT_OF_MEMORY = re.compile(
    r"can't allocate memory|(?:(?:CUDA|HIP) error|\[CUDA\]): out of memory|_ALLOC(?:ATION)?_FAILED"
)


class TooLarge(Skipped):
    """The skip for a case that the harness itself has no memory for."""

    def __init__(self, device: torch.device, evidence: str) -> None:
        super().__init__(Cause.TOO_LARGE, f"too large for {device}: {evidence}", wants_second_look=True)


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return free_host_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def require_room(needed: int, device: torch.device) -> None:
    """Raises TooLarge unless `needed` bytes are free.

    It must be asked before allocating: on a CPU a huge allocation succeeds, and the process is killed later.
    """
    if needed > _ALWAYS_FITS_BYTES and needed > (free := free_memory(device)):
        raise TooLarge(device, f"needs about {_gigabytes(needed)}, and {_gigabytes(free)} is free")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def skip_if_out_of_memory(device: torch.device) -> Iterator[None]:
    """Turns running out of memory inside the block into TooLarge. Use it around code that is not the kernel's."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise TooLarge(device, "out of memory outside the kernel") from None
        raise


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB"
