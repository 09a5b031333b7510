"""Whether every element of a bool tensor is true."""

import torch
from torch.compiler import is_dynamo_compiling

from .._shared.dispatcher import needs_dispatcher
from . import operators
from .launch import BACKENDS, SHORTCUTS, scan

__all__ = ["BACKENDS", "is_all_true"]


def is_all_true(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    """`torch._is_all_true`: a 0-dim bool tensor on the input's device, without waiting for that device."""
    if is_dynamo_compiling():
        return operators.is_all_true(input, backend)
    for shortcut in SHORTCUTS.find(input, backend):
        if (result := shortcut(input)) is not None:
            return result
    return operators.is_all_true(input, backend) if needs_dispatcher(input) else scan(input, backend)
