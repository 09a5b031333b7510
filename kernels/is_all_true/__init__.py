"""Whether every element of a bool tensor is true."""

import torch
from torch.compiler import is_dynamo_compiling

from .._shared.dispatcher import needs_dispatcher
from . import operators
from .launch import BACKENDS, FAST_PATH, scan

__all__ = ["BACKENDS", "FAST_PATH", "is_all_true"]


def is_all_true(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    """`torch._is_all_true`: a 0-dim bool tensor on the input's device, without waiting for that device."""
    if is_dynamo_compiling():
        return operators.is_all_true(input, backend)
    if (result := FAST_PATH.call(input, backend, False)) is not None:
        return result
    return operators.is_all_true(input, backend) if needs_dispatcher(input) else scan(input, backend)
