"""The `triton` and `interpret` backends."""

from collections.abc import Sequence
from functools import cache

import torch

from .._shared.loop import Path, Traversal
from .._shared.plans import Divisor, Given, Launch, Plan, Signature
from .._shared.sizes import Size
from .._shared.triton_host import TritonKernel
from . import triton_device as kernels

# Launch configurations, tuned on an H200.
_THREADS = 256
_BLOCK_BYTES = 8192
_STRIDED_BLOCK_ELEMENTS = 8192
_TINY_BLOCK_ELEMENTS = 32  # one warp, with a byte for each thread
_PROGRAMS_PER_MULTIPROCESSOR = 8
_MAX_BLOCKS_FOR_ONE_PROGRAM = 2  # up to here, one program beats a launch that sets the result first

_RESULT, _MASK = Given(0), Given(1)


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    is_first, loop = sizes[0], Traversal.of(sizes[1:], 1)
    length, arguments = loop.numel, tuple[object, ...]()
    if is_first and length == 1:
        return Plan([Launch(TritonKernel(kernels.single, _TINY_BLOCK_ELEMENTS), (_RESULT, _MASK))])
    if loop.path is Path.FLAT and length > _TINY_BLOCK_ELEMENTS:
        kernel, block = TritonKernel(kernels.contiguous, _THREADS), _BLOCK_BYTES
    else:
        if length <= _TINY_BLOCK_ELEMENTS:
            block, threads = _TINY_BLOCK_ELEMENTS, _TINY_BLOCK_ELEMENTS
        else:
            block, threads = _STRIDED_BLOCK_ELEMENTS, _THREADS
        kernel, arguments = TritonKernel(kernels.strided, threads), (tuple(map(Divisor, loop.sizes)), loop.strides[0])
    is_alone = bool(is_first) and length <= _MAX_BLOCKS_FOR_ONE_PROGRAM * block
    programs = 1 if is_alone else _resident_programs(signature.device)
    scan = Launch(kernel, (_RESULT, _MASK, length, *arguments, is_alone, block), [length.per(block)], programs)
    if is_alone or not is_first:
        return Plan([scan])
    return Plan([Launch(TritonKernel(kernels.set_true, 64), [_RESULT]), scan])


@cache
def _resident_programs(device: torch.device) -> int:
    """Returns how many programs fit on the GPU at once. More would still have to start after an early exit."""
    if device.type != "cuda":
        return 3
    return int(torch.cuda.get_device_properties(device).multi_processor_count) * _PROGRAMS_PER_MULTIPROCESSOR
