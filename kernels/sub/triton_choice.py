"""Which Triton kernel suits a loop, in what shape, and with what arguments. The shapes were chosen on Hopper."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from .._shared.loop import Loop, Path
from .._shared.strides import Dims
from .._shared.triton_host import VECTOR_BYTES, cdiv, hide, hide_divisor, triton_dtype
from . import triton_device as kernels
from . import triton_device_words as word_kernels
from .access import ACROSS, ALONG, DENSE, NUMBER, SINGLE, STRIDED

ONE_PROGRAM_UP_TO = 8192  # the block of a flat launch, short of a large one
LARGE_FROM = 2**22  # elements. Such a call is bound by the memory, and worth a kernel of its own.
LONG_ROW = 1024  # elements
WIDE_SIDE = 128  # a narrower matrix would leave most of a large tile masked off
_WORDS, _WORD_THREADS = 512, 128

# Rows, columns and threads. In a large call, by the element's size and whether it moves in vectors.
_TILE, _HALF_TILE = (64, 64, 128), (32, 64, 128)  # narrow accesses take more registers
_LARGE_TILES = {
    (1, True): (256, 128, 512),
    (2, True): (128, 128, 512),
    (2, False): (32, 128, 256),
    (4, False): (64, 128, 128),
    (8, False): (64, 64, 512),
}


class Memory(NamedTuple):
    """What a launch needs to know about a tensor beside its strides."""

    dtype: torch.dtype
    aligned: bool


class Launch(NamedTuple):
    kernel: Any
    programs: int
    threads: int
    arguments: tuple[Any, ...]


class _Call(NamedTuple):
    loop: Loop
    access: tuple[int, ...]
    dtype: torch.dtype
    itemsize: int  # of the widest tensor
    vector: int
    is_large: bool
    has_one_dtype: bool

    @property
    def constants(self) -> tuple[Any, ...]:
        return self.access, triton_dtype(self.dtype), self.vector

    @property
    def strides(self) -> tuple[Dims, ...]:
        """Those of an operand that moves in vectors are counted in vectors; a unit stride stays 1."""
        units = (self.vector if kind in (ALONG, ACROSS) else 1 for kind in self.access)
        return tuple(
            tuple(hide(cdiv(each, unit)) for each in row) for row, unit in zip(self.loop.strides, units, strict=True)
        )


@lru_cache(maxsize=4096)
def choose(loop: Loop, memories: tuple[Memory | None, ...], dtype: torch.dtype) -> Launch:
    """`memories` describes out, a and b, with None for a number."""
    access = tuple(
        _access(loop, strides) if memory else NUMBER for memory, strides in zip(memories, loop.strides, strict=True)
    )
    dtypes = {memory.dtype for memory in memories if memory}
    itemsize = max(each.itemsize for each in dtypes)
    vector = VECTOR_BYTES // itemsize if _vectorises(loop, access, memories, VECTOR_BYTES // itemsize) else 1
    call = _Call(loop, access, dtype, itemsize, vector, loop.numel >= LARGE_FROM, dtypes == {dtype})
    if loop.path is Path.TILED:
        return _tiled(call)
    if _gains_from_words(call):
        return _realigned(call)
    return _flat(call) if loop.path is Path.FLAT else _indexed(call)


def _flat(call: _Call) -> Launch:
    if call.is_large:
        block, threads = 256 * (call.vector if call.vector > 1 else min(VECTOR_BYTES // call.itemsize, 4)), 256
    else:
        block, threads = ONE_PROGRAM_UP_TO, 512 if call.vector >= 8 else 1024
    length = call.loop.numel
    return Launch(kernels.flat, cdiv(length, block), threads, (hide(length), *call.constants, block))


def _indexed(call: _Call) -> Launch:
    loop, threads = call.loop, 128
    block = threads * max(VECTOR_BYTES // call.itemsize, 4)
    if call.is_large and call.vector > 1:
        block = threads * call.vector
    sizes = tuple(map(hide_divisor, (loop.sizes[0] // call.vector, *loop.sizes[1:])))
    arguments = (hide(loop.numel // call.vector), sizes, call.strides, *call.constants, block)
    return Launch(kernels.indexed, cdiv(loop.numel, block), threads, arguments)


def _tiled(call: _Call) -> Launch:
    sizes, is_wide = call.loop.sizes, call.is_large and min(call.loop.sizes[:2]) >= WIDE_SIDE
    usual = _TILE if call.vector >= 4 else _HALF_TILE
    turns_bytes = is_wide and call.vector == VECTOR_BYTES and call.has_one_dtype and STRIDED not in call.access
    is_tuned = is_wide and (call.itemsize > 1 or turns_bytes)
    rows, columns, threads = _LARGE_TILES.get((call.itemsize, call.vector > 1), usual) if is_tuned else usual
    counts = (cdiv(sizes[0], columns), cdiv(sizes[1], rows), *sizes[2:])
    extent = (hide(sizes[0] // call.vector), hide(sizes[1] // call.vector))
    kernel, constants = (word_kernels.tiled_bytes, (call.access,)) if turns_bytes else (kernels.tiled, call.constants)
    arguments = (extent, tuple(map(hide_divisor, counts)), call.strides, *constants, rows, columns)
    return Launch(kernel, math.prod(counts), threads, arguments)


def _gains_from_words(call: _Call) -> bool:
    loop = call.loop
    if not (call.is_large and call.has_one_dtype and loop.path is not Path.GENERAL and loop.sizes[0] >= LONG_ROW):
        return False
    if call.vector == 1:
        return call.itemsize <= (4 if loop.path is Path.FLAT else 2)
    # A row that comes from the cache leaves little time for each byte, and words take fewer instructions.
    return call.itemsize == 1 and any(strides[:2] == (1, 0) for strides in loop.strides)


def _realigned(call: _Call) -> Launch:
    length, *outer = call.loop.sizes
    counts = (cdiv(length * call.itemsize // 8, _WORDS), *outer)
    access = tuple(ALONG if kind == DENSE else kind for kind in call.access)
    sizes, strides = tuple(map(hide_divisor, counts)), call._replace(vector=1).strides
    arguments = (hide(length), sizes, strides, access, triton_dtype(call.dtype), _WORDS)
    return Launch(word_kernels.realigned, math.prod(counts), _WORD_THREADS, arguments)


def _access(loop: Loop, strides: Dims) -> int:
    if not any(strides):
        return SINGLE
    if loop.path is Path.TILED:
        return ALONG if strides[0] == 1 else ACROSS if strides[1] == 1 else STRIDED
    if all(stride == math.prod(loop.sizes[:dim]) for dim, stride in enumerate(strides)):
        return DENSE
    return ALONG if strides[0] == 1 else STRIDED


def _vectorises(loop: Loop, access: Sequence[int], memories: Sequence[Memory | None], vector: int) -> bool:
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
