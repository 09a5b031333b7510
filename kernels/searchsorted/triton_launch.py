"""The `triton` and `interpret` backends."""

from collections.abc import Callable

import torch

from .._shared import triton_host
from .._shared.torch_internals import allocator
from .._shared.triton_device import INTERPRETED
from .._shared.triton_host import hide, hide_count, hide_divisor
from . import triton_device as kernels
from .rules import SCREENED_UP_TO, Screen

_THREADS = 256
_BLOCK = 4096 if INTERPRETED else 512  # the interpreter's cost is per program
_SCREEN_BLOCK, _SCREEN_THREADS = 4096, 512


def search(
    out: torch.Tensor,
    sequence: torch.Tensor,
    values: torch.Tensor,
    sorter: torch.Tensor | None,
    right: bool,
    fresh: bool,
) -> Callable[..., object]:
    count, length = values.numel(), sequence.shape[-1]
    per_row = count // (sequence.numel() // length)
    wide = max(count, sequence.numel()) > triton_host.INDEX_LIMIT
    sizes = (hide_count(count), hide_count(length), hide_count(per_row) if wide else hide_divisor(per_row))
    fixed = (*sizes, hide(length.bit_length()), right, wide, _BLOCK)
    programs, tensors = triton_host.cdiv(count, _BLOCK), (out, sequence, values, sorter)
    return triton_host.launch(kernels.search, programs, out.device, tensors, fixed, threads=_THREADS).run


def sorter_screen(model: torch.Tensor) -> Screen | None:
    if model.numel() > SCREENED_UP_TO or not model.is_contiguous():
        return None
    fixed = (hide(model.numel()), hide(model.shape[-1]), _SCREEN_BLOCK)
    allocate, again = allocator((), (), torch.int32, model.device), None

    def screen(sorter: torch.Tensor) -> bool:
        nonlocal again
        result = allocate()
        if again:
            again(result, sorter)
        else:
            tensors = (result, sorter)
            again = triton_host.launch(
                kernels.any_outside, 1, sorter.device, tensors, fixed, threads=_SCREEN_THREADS
            ).run
        return bool(result.item())

    return screen
