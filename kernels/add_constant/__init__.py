"""`src + constant` for int32, wrapping."""

import torch
from torch.compiler import is_dynamo_compiling

from .._compat.dispatcher import needs_dispatcher
from .._compat.torch_internals import increment_versions
from . import operators
from .host import BACKENDS, FAST_PATH, add

__all__ = ["BACKENDS", "FAST_PATH", "add_constant"]


def add_constant(
    src: torch.Tensor, constant: int, *, out: torch.Tensor | None = None, backend: str | None = None
) -> torch.Tensor:
    """Returns `torch.add(src, constant)` for int32. The "cuda" backend builds once for each constant."""
    if is_dynamo_compiling():
        return operators.add_constant(src, constant, out, backend)
    if (result := FAST_PATH.call(src, constant, out, backend, False)) is not None:
        return result
    if needs_dispatcher(src, out):
        return operators.add_constant(src, constant, out, backend)
    result = add(src, constant, out, backend)
    if out is not None:
        increment_versions((out,))
    return result
