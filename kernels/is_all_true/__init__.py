"""Whether every element of a bool tensor is true."""

from functools import lru_cache

import torch

from .._shared.backends import Backends
from .._shared.loop import Loop, collapse
from .._shared.operands import as_tensor
from .._shared.strides import Dims


def is_all_true(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    """`torch._is_all_true`: a 0-dim bool tensor on the input's device, without waiting for that device."""
    mask = as_tensor(input, "input")
    if mask.dtype is not torch.bool:
        raise RuntimeError(f"is_all_true takes a bool tensor, not {mask.dtype}")
    module = BACKENDS.choose(backend, mask.device)
    if mask.numel() == 0:
        return torch.ones((), dtype=torch.bool, device=mask.device)
    result: torch.Tensor = module.all_nonzero(mask.view(torch.uint8), _loop(mask.shape, mask.stride()))
    return result.view(torch.bool)


@lru_cache(maxsize=4096)
def _loop(shape: Dims, strides: Dims) -> Loop:
    """Order and repetition do not matter, so the bytes are read in memory order, each once."""
    return collapse(tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True)), [strides])


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    mask = torch.ones(64, dtype=torch.bool, device=device)
    is_all_true(mask)
    is_all_true(mask[::2])


BACKENDS = Backends(__name__, ["triton", "cpu", "interpret"], _warm)
