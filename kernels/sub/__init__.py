"""`input - alpha * other`, with torch's semantics on the tensors' device."""

import torch
from torch.compiler import is_dynamo_compiling

from .._compat.dispatcher import needs_dispatcher
from .._compat.torch_internals import increment_versions
from .._shared.operands import require_tensor
from . import operators
from .host import BACKENDS, FAST_PATH, subtract

__all__ = ["BACKENDS", "FAST_PATH", "sub", "sub_"]


def sub(
    input: torch.Tensor | complex,
    other: torch.Tensor | complex,
    *,
    alpha: complex = 1,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """Returns what `torch.sub` does.

    `backend` is "triton", "cpu" or "interpret"; None picks the best for the device.
    """
    if is_dynamo_compiling():
        return operators.sub(input, other, alpha, out, backend)
    if (result := FAST_PATH.call(input, other, alpha, out, False, backend, False)) is not None:
        return result
    if needs_dispatcher(input, other, out):
        return operators.sub(input, other, alpha, out, backend)
    result = subtract(input, other, alpha, out, backend)
    if out is not None:
        increment_versions((out,))
    return result


def sub_(
    input: torch.Tensor, other: torch.Tensor | complex, *, alpha: complex = 1, backend: str | None = None
) -> torch.Tensor:
    """Subtracts in place and returns `input`, as `Tensor.sub_` does."""
    if is_dynamo_compiling():
        return operators.sub_(input, other, alpha, backend)
    if FAST_PATH.call(input, other, alpha, input, True, backend, False) is not None:
        return input
    if needs_dispatcher(input, other):
        return operators.sub_(input, other, alpha, backend)
    subtract(input, other, alpha, require_tensor(input, "input"), backend)
    increment_versions((input,))
    return input
