"""The `triton` and `interpret` backends."""

from collections.abc import Callable

import torch
import triton

from .._shared import triton_host
from .._shared.triton_device import INTERPRETED
from .._shared.triton_host import hide, hide_count, hide_divisor
from . import triton_device as kernels

_THREADS = 256
_BLOCK = 4096 if INTERPRETED else 512  # the interpreter's cost is per program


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
    programs, tensors = triton.cdiv(count, _BLOCK), (out, sequence, values, sorter)
    return triton_host.launch(kernels.search, programs, out.device, tensors, fixed, threads=_THREADS).run
