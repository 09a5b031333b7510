"""The `triton` and `interpret` backends: picks a kernel for a loop and works out its arguments."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import triton

from .._shared import triton_host
from .._shared.loop import Loop, Path
from .._shared.operands import Operand
from .._shared.scalars import Number
from .._shared.strides import Dims
from .._shared.triton_host import VECTOR_BYTES, hide, hide_divisor, hide_number, triton_dtype
from . import triton_device as kernels
from .access import ACROSS, ALONG, DENSE, NUMBER, SINGLE, STRIDED

# Shapes of a program, chosen on an H200.
ONE_PROGRAM_UP_TO = 8192  # the block of every flat launch, so that no length needs a kernel of its own
_INDEXED_THREADS = 128
_TILED_THREADS = 128
_TILE, _HALF_TILE = (64, 64), (32, 64)


class _Memory(NamedTuple):
    """What a launch needs to know about a tensor beside its strides."""

    itemsize: int
    aligned: bool


class _Launch(NamedTuple):
    kernel: Any
    programs: int
    threads: int
    arguments: tuple[Any, ...]


def add_scaled(
    out: torch.Tensor, a: Operand, b: Operand, factor: Number, dtype: torch.dtype, loop: Loop, fresh: bool
) -> None:
    """`out = a + factor * b` in `dtype`."""
    for offsets, piece in triton_host.pieces(loop):
        arguments: list[Any] = []
        memories: list[_Memory | None] = []
        for operand, offset in zip((out, a, b), offsets, strict=True):
            if isinstance(operand, torch.Tensor):
                start = triton_host.advance(operand, offset)
                arguments.append(start)
                memories.append(_Memory(start.itemsize, start.data_ptr() % VECTOR_BYTES == 0))
            else:
                arguments.append(hide_number(operand, dtype))
                memories.append(None)
        kernel, programs, threads, rest = _configure(piece, tuple(memories), dtype)
        triton_host.launch(kernel, programs, out.device, *arguments, hide_number(factor, dtype), *rest, threads=threads)


@lru_cache(maxsize=4096)
def _configure(loop: Loop, memories: tuple[_Memory | None, ...], dtype: torch.dtype) -> _Launch:
    access = tuple(
        _access(loop, strides) if memory else NUMBER for memory, strides in zip(memories, loop.strides, strict=True)
    )
    itemsize = max(memory.itemsize for memory in memories if memory)
    vector = VECTOR_BYTES // itemsize
    if not _vectorises(loop, access, memories, vector):
        vector = 1
    constants = (access, triton_dtype(dtype), vector)

    if loop.path is Path.FLAT:
        block, threads = ONE_PROGRAM_UP_TO, 512 if vector >= 8 else 1024
        return _Launch(kernels.flat, triton.cdiv(loop.numel, block), threads, (hide(loop.numel), *constants, block))

    strides = tuple(_hide_strides(*each, vector) for each in zip(loop.strides, access, strict=True))
    if loop.path is Path.TILED:
        rows, columns = _TILE if vector >= 4 else _HALF_TILE  # narrow accesses take more registers
        counts = (triton.cdiv(loop.sizes[0], columns), triton.cdiv(loop.sizes[1], rows), *loop.sizes[2:])
        extent = (hide(loop.sizes[0] // vector), hide(loop.sizes[1] // vector))
        arguments = (extent, tuple(map(hide_divisor, counts)), strides, *constants, rows, columns)
        return _Launch(kernels.tiled, math.prod(counts), _TILED_THREADS, arguments)

    block = _INDEXED_THREADS * max(VECTOR_BYTES // itemsize, 4)
    sizes = tuple(map(hide_divisor, (loop.sizes[0] // vector, *loop.sizes[1:])))
    return _Launch(
        kernels.indexed,
        triton.cdiv(loop.numel, block),
        _INDEXED_THREADS,
        (hide(loop.numel // vector), sizes, strides, *constants, block),
    )


def _access(loop: Loop, strides: Dims) -> int:
    if not any(strides):
        return SINGLE
    if loop.path is Path.TILED:
        return ALONG if strides[0] == 1 else ACROSS if strides[1] == 1 else STRIDED
    if all(stride == math.prod(loop.sizes[:dim]) for dim, stride in enumerate(strides)):
        return DENSE
    return ALONG if strides[0] == 1 else STRIDED


def _vectorises(loop: Loop, access: Sequence[int], memories: Sequence[_Memory | None], vector: int) -> bool:
    """Whether the loop falls into whole, aligned runs of `vector` elements."""
    cut = {Path.FLAT: 0, Path.ROWS: 1, Path.TILED: 2}.get(loop.path)
    if cut is None or any(size % vector for size in loop.sizes[:cut]):
        return False
    for kind, memory, strides in zip(access, memories, loop.strides, strict=True):
        if memory and kind in (DENSE, ALONG, ACROSS):
            fast = 1 if kind == ACROSS else 0
            if not memory.aligned or any(stride % vector for dim, stride in enumerate(strides) if dim != fast):
                return False
    return True


def _hide_strides(strides: Dims, kind: int, vector: int) -> Dims:
    """Strides of an operand that moves in vectors are counted in vectors; a unit stride stays 1."""
    unit = vector if kind in (ALONG, ACROSS) else 1
    return tuple(hide(-(-stride // unit)) for stride in strides)
