"""The `triton` and `interpret` backends."""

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
) -> None:
    count, length = values.numel(), sequence.shape[-1]
    per_row = count // (sequence.numel() // length)
    wide = max(count, sequence.numel()) > triton_host.INDEX_LIMIT
    triton_host.launch(
        kernels.search,
        triton.cdiv(count, _BLOCK),
        out.device,
        *(out, sequence, values, sorter),
        *(hide_count(count), hide_count(length), hide_count(per_row) if wide else hide_divisor(per_row)),
        *(hide(length.bit_length()), right, wide, _BLOCK),
        threads=_THREADS,
    )
