"""The `cpu` backend: sub's C++ with a factor of one."""

import torch

from .._shared.elementwise_shortcut import Repeat
from .._shared.loop import Loop
from ..sub.cpu import add_scaled, library

__all__ = ["add_constant", "library"]


def add_constant(out: torch.Tensor, src: torch.Tensor, constant: int, loop: Loop, fresh: bool) -> Repeat | None:
    return add_scaled(out, src, constant, 1, torch.int32, loop, fresh)
