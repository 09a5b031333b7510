"""A loop as include/loop.h reads it, and the threads that it deserves."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import torch
import tvm_ffi

from .loop import MIN_TILE_SIDE, Loop, Path

_TILE_ELEMENTS = 16384
_TRANSPOSE_TILE = (128, 128)


@lru_cache(maxsize=4096)
def pack(loop: Loop) -> tvm_ffi.Shape:
    """Tile columns and rows, then sizes, then each operand's strides."""
    table = [loop.sizes, *loop.strides]
    if len(loop.sizes) == 1:
        table = [(*loop.sizes, 1), *((*strides, 0) for strides in loop.strides)]
    columns, rows = table[0][:2]
    if loop.path is Path.TILED:
        tile = _TRANSPOSE_TILE
    elif columns < min(MIN_TILE_SIDE, rows):
        # Rows this short are all overhead: run down the columns of a tile that stays in cache.
        table = [(row[1], row[0], *row[2:]) for row in table]
        tile = (_TILE_ELEMENTS // MIN_TILE_SIDE, MIN_TILE_SIDE)
    else:
        width = min(columns, _TILE_ELEMENTS)
        tile = (width, _TILE_ELEMENTS // width)
    return tvm_ffi.Shape((*tile, *chain.from_iterable(table)))


def bind(function: Callable[..., object], work: int, one_thread_up_to: int, *fixed: Any) -> Callable[..., object]:
    """Calls `function(threads, *fixed, *operands)`. Waking a second thread costs more than a small call does."""
    if work <= one_thread_up_to:
        return partial(function, 1, *fixed)
    return lambda *operands: function(torch.get_num_threads(), *fixed, *operands)
