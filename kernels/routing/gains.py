"""The calls on which our kernels beat torch's by more than the detour costs. docs/kernels.md lists them."""

from typing import Any

import torch
from torch import Tensor

from .._shared.elementwise import plan_loop
from .._shared.form import elementwise_form
from .._shared.loop import MIN_TILE_SIDE, Path
from ..is_all_true.launch import plan_loop as plan_scan
from ..searchsorted.launch import BACKENDS as SEARCHES
from ..sub.rules import promote

# The least elements, on a CPU and on a GPU.
_SUB_FROM, _SUB_ON_GPU_FROM = 2**17, 2**22
_SEARCH_FROM, _SEARCH_ON_GPU_FROM = 2**11, 2**20
_SCAN_FROM, _SCAN_ON_GPU_FROM = 2**16, 2**25


def of_sub(input: Any, other: Any, *, alpha: Any = 1, out: Tensor | None = None) -> bool:
    larger = input if isinstance(input, Tensor) else other
    if not isinstance(larger, Tensor):
        return False
    if isinstance(other, Tensor) and other.numel() > larger.numel():
        larger = other
    if larger.numel() < (_SUB_FROM if larger.is_cpu else _SUB_ON_GPU_FROM):
        return False
    form = elementwise_form((input, other), out, promote(input, other))
    loop = plan_loop(form, (input, other))
    if form.dtype.is_complex or loop.path in (Path.FLAT, Path.GENERAL):
        return False
    return loop.path is Path.TILED or not larger.is_cpu or loop.sizes[0] < MIN_TILE_SIDE


def of_searchsorted(sequence: Tensor, values: Any, **_: Any) -> bool:
    if not isinstance(values, Tensor) or values.numel() < (_SEARCH_FROM if values.is_cpu else _SEARCH_ON_GPU_FROM):
        return False
    if values.is_cpu or not sequence.numel():
        return values.is_cpu
    from ..searchsorted import cuda

    backend, length = SEARCHES.choose(None, values.device), sequence.shape[-1]
    rows, dtype = sequence.numel() // length, torch.result_type(sequence, values)
    return backend is cuda and bool(cuda.tree_for(rows, length, values.numel() // rows, dtype, values.device))


def of_is_all_true(mask: Tensor) -> bool:
    if mask.numel() < (_SCAN_FROM if mask.is_cpu else _SCAN_ON_GPU_FROM):
        return False
    return plan_scan(mask.shape, mask.stride()).path is Path.FLAT
