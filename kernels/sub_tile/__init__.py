"""A scalar subtracted from the valid region of a tile, as the PTO instruction TSUBS does. Runs sub's kernels."""

from collections.abc import Sequence

import torch
from torch.compiler import is_dynamo_compiling

from .._compat.dispatcher import needs_dispatcher
from .._compat.torch_internals import increment_versions
from ..sub import BACKENDS
from . import operators
from .host import FAST_PATH, read_valid, subtract

__all__ = ["BACKENDS", "FAST_PATH", "sub_tile"]


def sub_tile(
    src: torch.Tensor,
    scalar: float,
    *,
    valid: Sequence[int] | None = None,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """Computes `out[:r, :c] = src[:r, :c] - scalar` for `valid=(r, c)`, by default all of `src`.

    The scalar is first cast to the element type. Returns all of `out`, or without it a new r by c tensor.
    """
    if not is_dynamo_compiling() and (result := FAST_PATH.call(src, scalar, valid, out, backend, False)) is not None:
        return result
    extent = None if valid is None else read_valid(valid)
    if is_dynamo_compiling() or needs_dispatcher(src, out):
        return operators.sub_tile(src, scalar, extent, out, backend)
    result = subtract(src, scalar, extent, out, backend)
    if out is not None:
        increment_versions((out,))
    return result
