"""Whether every element of a bool tensor is true."""

from collections.abc import Callable
from functools import lru_cache, partial

import torch

from .._shared.backends import Backends
from .._shared.loop import Loop, collapse
from .._shared.operands import as_tensor
from .._shared.shortcuts import Shortcut, Shortcuts, like
from .._shared.strides import Dims
from .._shared.torch_internals import allocator

_SHORTCUTS = Shortcuts()


def is_all_true(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    """`torch._is_all_true`: a 0-dim bool tensor on the input's device, without waiting for that device."""
    for shortcut in _SHORTCUTS.find(input, backend):
        if (result := shortcut(input)) is not None:
            return result

    mask = as_tensor(input, "input")
    if mask.dtype is not torch.bool:
        raise RuntimeError(f"is_all_true takes a bool tensor, not {mask.dtype}")
    module = BACKENDS.choose(backend, mask.device)
    if mask.numel() == 0:
        return torch.ones((), dtype=torch.bool, device=mask.device)
    result = torch.empty((), dtype=torch.bool, device=mask.device)
    again = module.all_nonzero(result, mask, _loop(mask.shape, mask.stride()))
    if again:
        _SHORTCUTS.keep(backend, [input], partial(_make_shortcut, input, again))
    return result


def _make_shortcut(model: torch.Tensor, again: Callable[..., object]) -> Shortcut:
    is_like, allocate = like(model), allocator((), (), torch.bool, model.device)

    def shortcut(mask: torch.Tensor) -> torch.Tensor | None:
        if not is_like(mask):
            return None
        again(result := allocate(), mask)
        return result

    return shortcut


@lru_cache(maxsize=4096)
def _loop(shape: Dims, strides: Dims) -> Loop:
    """Order and repetition do not matter, so the bytes are read in memory order, each once."""
    return collapse(tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True)), [strides])


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    mask = torch.ones(2**24 if device.type == "cuda" else 64, dtype=torch.bool, device=device)
    for view in (mask, mask[:64], mask[:64:2]):
        is_all_true(view)


BACKENDS = Backends(__name__, ["triton", "cpu", "interpret"], _warm)
