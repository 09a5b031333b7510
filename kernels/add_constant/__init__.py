"""`src + constant` for int32, wrapping."""

import torch
from torch.compiler import is_dynamo_compiling

from .._shared.dispatcher import needs_dispatcher
from .._shared.torch_internals import increment_versions
from . import operators
from .launch import BACKENDS, SHORTCUTS, add

__all__ = ["BACKENDS", "add_constant"]


def add_constant(
    src: torch.Tensor, constant: int, *, out: torch.Tensor | None = None, backend: str | None = None
) -> torch.Tensor:
    """`torch.add(src, constant)` for int32. The "cuda" backend builds once for each constant."""
    if is_dynamo_compiling():
        return operators.add_constant(src, constant, out, backend)
    for shortcut in SHORTCUTS.find(src, backend):
        if (result := shortcut(src, constant, out, 1)) is not None:
            break
    else:
        if needs_dispatcher(src, out):
            return operators.add_constant(src, constant, out, backend)
        result = add(src, constant, out, backend)
    if out is not None:
        increment_versions((out,))
    return result
