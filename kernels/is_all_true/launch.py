"""From a call of is_all_true on real memory to a backend's launch."""

from collections.abc import Callable
from functools import lru_cache, partial

import torch

from .._shared.backends import Backends
from .._shared.loop import Loop, collapse
from .._shared.operands import as_tensor, require_memory
from .._shared.shortcuts import Shortcut, Shortcuts, like
from .._shared.strides import Dims
from .._shared.torch_internals import allocator
from . import rules

SHORTCUTS = Shortcuts()


def run(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    result = SHORTCUTS.take(input, backend, input)
    return scan(input, backend) if result is None else result


def scan(input: torch.Tensor, backend: str | None = None) -> torch.Tensor:
    require_memory(input=input)
    form, mask = rules.check(input), as_tensor(input, "input")
    module, result = BACKENDS.choose(backend, form.device), form.empty()
    if mask.numel():
        again = module.all_nonzero(result, mask, plan_loop(mask.shape, mask.stride()))
    else:
        (again := _of_nothing)(result, mask)
    if again:
        SHORTCUTS.keep(backend, [input], partial(_make_shortcut, input, again))
    return result


def _of_nothing(result: torch.Tensor, mask: torch.Tensor) -> None:
    result.fill_(True)


def _make_shortcut(model: torch.Tensor, again: Callable[..., object]) -> Shortcut:
    is_like, allocate = like(model), allocator((), (), torch.bool, model.device)

    def shortcut(mask: torch.Tensor) -> torch.Tensor | None:
        if not is_like(mask):
            return None
        again(result := allocate(), mask)
        return result

    return shortcut


@lru_cache(maxsize=4096)
def plan_loop(shape: Dims, strides: Dims) -> Loop:
    """Order and repetition do not matter, so the bytes are read in memory order, each once."""
    return collapse(tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True)), [strides])


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    mask = torch.ones(2**24 if device.type == "cuda" else 64, dtype=torch.bool, device=device)
    for view in (mask, mask[:64], mask[:64:2]):
        scan(view)


BACKENDS = Backends(__package__, ["triton", "cpu", "interpret"], _warm)
