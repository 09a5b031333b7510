"""The `cpu` backend: hands a loop and its tile size to cpu.cpp."""

from functools import cache, lru_cache
from itertools import chain
from pathlib import Path as FilePath

import torch
import tvm_ffi

from .._shared import native
from .._shared.loop import MIN_TILE_SIDE, Loop, Path
from .._shared.operands import Operand
from .._shared.scalars import Number

ONE_THREAD_UP_TO = 32768  # waking a second thread costs more than this many elements do
_TILE_ELEMENTS = 16384
_TRANSPOSE_TILE = (128, 128)


@cache
def library() -> tvm_ffi.Function:
    return native.load("sub", FilePath(__file__).with_suffix(".cpp")).get_function("add_scaled")


def add_scaled(
    out: torch.Tensor, a: Operand, b: Operand, factor: Number, dtype: torch.dtype, loop: Loop, fresh: bool
) -> None:
    """`out = a + factor * b` in `dtype`. `fresh` says that `out` was just allocated."""
    packed, threaded = _pack(loop)
    library()(out, a, b, factor, dtype, packed, torch.get_num_threads() if threaded else 1, fresh)


@lru_cache(maxsize=4096)
def _pack(loop: Loop) -> tuple[tvm_ffi.Shape, bool]:
    """The loop as loop.h reads it: tile columns and rows, sizes, then each operand's strides."""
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
    return tvm_ffi.Shape((*tile, *chain.from_iterable(table))), loop.numel > ONE_THREAD_UP_TO
