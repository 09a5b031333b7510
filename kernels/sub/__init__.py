"""`input - alpha * other`, with torch's semantics on the tensors' device."""

from functools import partial
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .._shared.dispatcher import needs_dispatcher
from .._shared.operands import as_scalar, require_tensor
from .._shared.torch_internals import increment_versions
from . import operators
from .derivatives import Subtraction
from .launch import BACKENDS, SHORTCUTS, run, subtract

__all__ = ["BACKENDS", "sub", "sub_"]


def sub(
    input: torch.Tensor | complex,
    other: torch.Tensor | complex,
    *,
    alpha: complex = 1,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """`torch.sub`. `backend` is "triton", "cpu" or "interpret"; None picks the best for the device."""
    if is_dynamo_compiling():
        return operators.sub(input, other, alpha, out, backend)
    for shortcut in SHORTCUTS.find(input if isinstance(input, torch.Tensor) else other, backend):
        if (result := shortcut(input, other, out, alpha)) is not None:
            break
    else:
        if needs_dispatcher(input, other, out):
            if out is None and not needs_dispatcher(input, other, for_autograd=False):
                return _with_derivatives(input, other, alpha=as_scalar(alpha, "alpha"), backend=backend)
            return operators.sub(input, other, alpha, out, backend)
        result = subtract(input, other, alpha, out, backend)
    if out is not None:
        increment_versions((out,))
    return result


def sub_(
    input: torch.Tensor, other: torch.Tensor | complex, *, alpha: complex = 1, backend: str | None = None
) -> torch.Tensor:
    """`Tensor.sub_`: subtract in place and return `input`."""
    if is_dynamo_compiling():
        return operators.sub_(input, other, alpha, backend)
    for shortcut in SHORTCUTS.find(input, backend):
        if shortcut(input, other, input, alpha) is not None:
            break
    else:
        if needs_dispatcher(input, other):
            return operators.sub_(input, other, alpha, backend)
        subtract(input, other, alpha, require_tensor(input, "input"), backend)
    increment_versions((input,))
    return input


def _with_derivatives(input: Any, other: Any, **options: Any) -> torch.Tensor:
    """Autograd alone needs no dispatcher, which would double the host's time."""
    compute, again = partial(run, input, other, **options), partial(sub, **options)
    return Subtraction.apply(compute, input, other, options["alpha"], again)
