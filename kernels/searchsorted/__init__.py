"""`torch.searchsorted`: the indices at which values would be inserted into sorted sequences.

A search costs what its scattered loads cost, so a call with many values first builds an index, anew each time. For
`cuda` and `triton` that is a table of buckets, or for a long sequence cells of fingerprints. For `cpu` it is a tree
whose nodes are cache lines. Other calls run a binary search.
"""

import torch
from torch.compiler import is_dynamo_compiling

from .._compat.dispatcher import needs_dispatcher
from .._compat.torch_internals import increment_versions
from . import operators
from .host import BACKENDS, FAST_PATH, search

__all__ = ["BACKENDS", "FAST_PATH", "searchsorted"]


def searchsorted(
    sorted_sequence: torch.Tensor,
    input: torch.Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """Returns what `torch.searchsorted` does. As in torch, checking the range of `sorter` waits for the device."""
    if is_dynamo_compiling():
        return operators.searchsorted(sorted_sequence, input, sorter, out, right, out_int32, side, backend)
    result = FAST_PATH.call(sorted_sequence, input, sorter, out, right, out_int32, side, backend, False)
    if result is not None:
        return result
    if needs_dispatcher(sorted_sequence, input, sorter, out):
        return operators.searchsorted(sorted_sequence, input, sorter, out, right, out_int32, side, backend)
    result = search(sorted_sequence, input, sorter, out, right, out_int32, side, backend)
    if out is not None:
        increment_versions((out,))
    return result
