"""The calls on which our kernels beat torch's by more than the detour costs. docs/kernels.md lists them."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._shared.loop import MIN_TILE_SIDE, Path, collapse
from .._shared.strides import Dims, Geometry, broadcast_shape, broadcast_strides, result_strides
from ..is_all_true.launch import plan_loop as plan_scan
from ..searchsorted.launch import BACKENDS as SEARCHES


class Least(NamedTuple):
    """The fewest elements with which a call may gain."""

    on_cpu: int
    on_gpu: int

    def on(self, device_type: str) -> int:
        return self.on_cpu if device_type == "cpu" else self.on_gpu

    def is_reached_by(self, operand: Any) -> bool:
        return isinstance(operand, Tensor) and operand.numel() >= (self.on_cpu if operand.is_cpu else self.on_gpu)


SUB, SEARCH, SCAN = Least(2**17, 2**23), Least(2**12, 2**21), Least(2**15, 2**26)

_Layout = tuple[Dims, Dims]  # shape and strides


def of_sub(input: Any, other: Any, *, alpha: Any = 1, out: Tensor | None = None) -> bool:
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)) or input.is_complex() or other.is_complex():
        return False
    if not (SUB.is_reached_by(input) or SUB.is_reached_by(other)):
        return False
    layouts = (None if each is None else (each.shape, each.stride()) for each in (input, other, out))
    return _suits(*layouts, input.is_cuda or input.dtype is other.dtype is torch.bfloat16)


@lru_cache(maxsize=1024)
def _suits(input: _Layout, other: _Layout, out: _Layout | None, gains_on_long_rows: bool) -> bool:
    inputs, shape = [Geometry(*input), Geometry(*other)], broadcast_shape(input[0], other[0])
    strides = out[1] if out and out[0] == shape else result_strides(shape, inputs)
    loop = collapse(shape, [strides, *(broadcast_strides(each, shape) for each in inputs)])
    return loop.path is Path.TILED or (loop.path is Path.ROWS and (gains_on_long_rows or loop.sizes[0] < MIN_TILE_SIDE))


def of_searchsorted(sequence: Tensor, values: Any, **_: Any) -> bool:
    if not SEARCH.is_reached_by(values):
        return False
    if values.is_cpu or not sequence.numel():
        return bool(values.is_cpu)
    from ..searchsorted import cuda

    backend, length = SEARCHES.choose(None, values.device), sequence.shape[-1]
    rows, dtype = sequence.numel() // length, torch.result_type(sequence, values)
    return backend is cuda and bool(cuda.tree_for(rows, length, values.numel() // rows, dtype, values.device))


def of_is_all_true(mask: Tensor) -> bool:
    return SCAN.is_reached_by(mask) and plan_scan(mask.shape, mask.stride()).path is Path.FLAT
