"""Whether every element of a bool tensor is true."""

import torch
from torch.compiler import is_dynamo_compiling

from .._compat.dispatcher import needs_dispatcher
from . import operators
from .host import BACKENDS, FAST_PATH, scan

__all__ = ["BACKENDS", "FAST_PATH", "is_all_true"]


def is_all_true(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    """Returns `torch._is_all_true(input)`: a 0-dim bool tensor on the input's device, with no synchronisation."""
    if is_dynamo_compiling():
        return operators.is_all_true(input, backend)
    if (result := FAST_PATH.call(input, backend, False)) is not None:
        return result
    return operators.is_all_true(input, backend) if needs_dispatcher(input) else scan(input, backend)
