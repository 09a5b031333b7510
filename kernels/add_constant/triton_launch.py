"""The `triton` and `interpret` backends: sub's kernels with a factor of one."""

import torch

from .._shared.elementwise_shortcut import Repeat
from .._shared.loop import Loop
from ..sub.triton_launch import add_scaled


def add_constant(out: torch.Tensor, src: torch.Tensor, constant: int, loop: Loop, fresh: bool) -> Repeat | None:
    return add_scaled(out, src, constant, 1, torch.int32, loop, fresh)
