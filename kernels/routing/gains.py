"""The calls on which our kernels beat torch's by more than the detour costs. docs/kernels.md lists them."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._shared.loop import MIN_TILE_SIDE, Path, Traversal, collapse
from .._shared.sizes import as_sizes
from .._shared.strides import Dims, Geometry, broadcast_shape, broadcast_strides, result_strides
from ..is_all_true.host import is_contiguous, plan_loop
from ..searchsorted.host import BACKENDS as SEARCHES


class MinElements(NamedTuple):
    """The smallest number of elements at which our kernel can be faster than torch's, on each type of device."""

    on_cpu: int
    on_gpu: int

    def on(self, device_type: str) -> int:
        return self.on_cpu if device_type == "cpu" else self.on_gpu

    def is_reached_by(self, operand: Any) -> bool:
        return isinstance(operand, Tensor) and operand.numel() >= self.on(operand.device.type)


# Each threshold is where ours measured faster than torch's, with the detour through Python counted.
MIN_SUB_ELEMENTS = MinElements(2**17, 2**22)
MIN_SEARCH_VALUES = MinElements(2**12, 2**22)
MIN_MASK_ELEMENTS = MinElements(2**15, 2**26)
_MIN_SEQUENCE_KEYS = MinElements(8, 128)
_MIN_GPU_VALUES_PER_ROW = 2048
_MAX_GPU_BATCHED_KEYS = 8192
# By the element's size in bytes. With 8 bytes, torch's kernel already saturates the memory.
_MIN_GPU_ROWS_ELEMENTS = {1: 2**23, 2: 2**23, 4: 2**24}

_Layout = tuple[Dims, Dims]  # shape and strides


def of_sub(input: Any, other: Any, *, alpha: Any = 1, out: Tensor | None = None) -> bool:
    """Whether our sub is faster than torch's for this call."""
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)) or input.is_complex() or other.is_complex():
        return False
    if not (MIN_SUB_ELEMENTS.is_reached_by(input) or MIN_SUB_ELEMENTS.is_reached_by(other)):
        return False
    path, row = _path_of(*(None if each is None else (each.shape, each.stride()) for each in (input, other, out)))
    if path is not Path.ROWS:
        return path is Path.TILED
    if input.is_cuda or other.is_cuda:
        minimum = _MIN_GPU_ROWS_ELEMENTS.get(max(input.itemsize, other.itemsize), math.inf)
        return max(input.numel(), other.numel()) >= minimum
    return row < MIN_TILE_SIDE or input.dtype is other.dtype is torch.bfloat16


@lru_cache(maxsize=1024)
def _path_of(input: _Layout, other: _Layout, out: _Layout | None) -> tuple[Path, int]:
    """Returns the traversal that sub would take for these layouts, and the length of a row."""
    inputs, shape = [Geometry(*input), Geometry(*other)], broadcast_shape(input[0], other[0])
    strides = out[1] if out and out[0] == shape else result_strides(shape, inputs)
    loop = collapse(shape, [strides, *(broadcast_strides(each, shape) for each in inputs)])
    return Traversal.of(as_sizes(loop.as_sizes()), 3).path, loop.sizes[0]


def of_searchsorted(sequence: Tensor, values: Any, **_: Any) -> bool:
    """Whether our searchsorted is faster than torch's for this call."""
    if not MIN_SEARCH_VALUES.is_reached_by(values) or sequence.shape[-1] < _MIN_SEQUENCE_KEYS.on(values.device.type):
        return False
    if values.is_cpu:
        return True
    length = sequence.shape[-1]
    rows = sequence.numel() // length
    is_indexed = values.numel() // rows >= _MIN_GPU_VALUES_PER_ROW and (rows == 1 or length <= _MAX_GPU_BATCHED_KEYS)
    return is_indexed and SEARCHES.name_of(None, values.device) == "cuda"


def of_is_all_true(mask: Tensor) -> bool:
    """Whether our is_all_true is faster than torch's for this mask."""
    return MIN_MASK_ELEMENTS.is_reached_by(mask) and is_contiguous(plan_loop(mask.shape, mask.stride()))
