"""The `triton` and `interpret` backends."""

from collections.abc import Callable
from functools import cache

import torch

from .._shared import triton_host
from .._shared.loop import Loop, Path
from .._shared.triton_host import VECTOR_BYTES, advance, hide, hide_count, hide_divisor
from . import triton_device as kernels

# Shapes of a launch, chosen on an H200.
_THREADS = 256
_BLOCK_BYTES = 8192
_STRIDED_BLOCK = 4096
_PROGRAMS_PER_MULTIPROCESSOR = 8
_BLOCKS_ALONE = 2  # up to here, one program beats a launch that sets the result first
# Making room in the cache costs a mask of about its size as much as a sixth of its time, so its lines are
# marked to go first. A much longer one would lose more, by lines that go before they are read.
_PASSING_THROUGH = range(2**24, 2**27 + 1)


def all_nonzero(result: torch.Tensor, mask: torch.Tensor, loop: Loop) -> Callable[..., object] | None:
    """Returns a function that does the same for another result and mask."""
    is_flat = loop.path is Path.FLAT and loop.numel >= VECTOR_BYTES
    pieces = [((0,), loop)] if is_flat else triton_host.pieces(loop)
    block = _BLOCK_BYTES if is_flat else _STRIDED_BLOCK
    alone = loop.numel <= _BLOCKS_ALONE * block and len(pieces) == 1
    if not alone:
        set_true = triton_host.launch(kernels.set_true, 1, mask.device, [result], (), threads=_THREADS).run

    for (start,), piece in pieces:
        fixed: tuple[object, ...]
        if is_flat:
            head = -mask.data_ptr() % VECTOR_BYTES
            vectors, tail = divmod(piece.numel - head, VECTOR_BYTES)
            eviction = "evict_first" if piece.numel in _PASSING_THROUGH else ""
            fixed = (hide(head), hide_count(vectors), hide(tail), hide(alone), block // 4, eviction)
        else:
            sizes, strides = tuple(map(hide_divisor, piece.sizes)), tuple(map(hide, piece.strides[0]))
            fixed = (hide(piece.numel), sizes, strides, hide(alone), block)
        kernel = kernels.contiguous if is_flat else kernels.strided
        programs, tensors = 1 if alone else _programs(mask.device, piece.numel, block), (result, advance(mask, start))
        scan = triton_host.launch(kernel, programs, mask.device, tensors, fixed, threads=_THREADS).run

    if len(pieces) > 1:
        return None
    return scan if alone else lambda result, mask: (set_true(result), scan(result, mask))


def _programs(device: torch.device, length: int, block: int) -> int:
    """No more than run at once, as the rest would still have to start after the answer is known.

    All get about as many blocks, so that none works on alone.
    """
    blocks = -(-length // block)
    turns = -(-blocks // _resident_programs(device))
    return -(-blocks // turns)


@cache
def _resident_programs(device: torch.device) -> int:
    if device.type != "cuda":
        return 3
    return int(torch.cuda.get_device_properties(device).multi_processor_count) * _PROGRAMS_PER_MULTIPROCESSOR
