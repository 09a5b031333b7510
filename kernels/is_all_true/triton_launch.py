"""The `triton` and `interpret` backends."""

from functools import cache

import torch
import triton

from .._shared import triton_host
from .._shared.loop import Loop, Path
from .._shared.triton_host import VECTOR_BYTES, advance, hide, hide_count, hide_divisor
from . import triton_device as kernels

_THREADS = 256
_BLOCK_BYTES = 16384
_STRIDED_BLOCK = 4096
_PROGRAMS_PER_MULTIPROCESSOR = 8
_BLOCKS_ALONE = 2  # up to here, one program beats a launch that sets the result first


def all_nonzero(data: torch.Tensor, loop: Loop) -> torch.Tensor:
    block = _BLOCK_BYTES if loop.path is Path.FLAT else _STRIDED_BLOCK
    pieces = triton_host.pieces(loop)
    alone = loop.numel <= _BLOCKS_ALONE * block and len(pieces) == 1
    result = data.new_empty(()) if alone else data.new_ones(())
    programs = 1 if alone else min(triton.cdiv(loop.numel, block), _resident_programs(data.device))

    if loop.path is Path.FLAT and loop.numel >= VECTOR_BYTES:
        head = -data.data_ptr() % VECTOR_BYTES
        vectors, tail = divmod(loop.numel - head, VECTOR_BYTES)
        arguments: tuple[object, ...] = (
            advance(data, head),
            hide(head),
            hide_count(vectors),
            hide(tail),
            hide(alone),
            block // 4,
        )
        triton_host.launch(kernels.contiguous, programs, data.device, result, *arguments, threads=_THREADS)
        return result
    for (start,), piece in pieces:
        sizes, strides = tuple(map(hide_divisor, piece.sizes)), tuple(map(hide, piece.strides[0]))
        arguments = (advance(data, start), hide(piece.numel), sizes, strides, hide(alone), _STRIDED_BLOCK)
        triton_host.launch(kernels.strided, programs, data.device, result, *arguments, threads=_THREADS)
    return result


@cache
def _resident_programs(device: torch.device) -> int:
    """As many as run at once. Any more would still have to start after the answer is known."""
    if device.type != "cuda":
        return 3
    return int(torch.cuda.get_device_properties(device).multi_processor_count) * _PROGRAMS_PER_MULTIPROCESSOR
