"""The `triton` and `interpret` backends: which kernel suits a loop, and in what shape. Those were chosen on Hopper."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._shared.plans import VECTOR_BYTES, Divisor, Given, Launch, Memory, Plan, Signature
from .._shared.sizes import Size
from .._shared.traversal import Path, Traversal
from .._shared.triton_device import INTERPRETED
from .._shared.triton_host import TritonKernel, triton_dtype
from . import triton_device as kernels
from .access import ACROSS, ALONG, DENSE, NUMBER, SINGLE, STRIDED
from .triton_device_complex import complex_indexed
from .triton_device_tiles import tiled_bytes, tiled_realigned
from .triton_device_words import realigned

LARGE_FROM = 2**22  # elements. Such a call is bound by the memory, and worth a kernel of its own.
LONG_ROW = 1024  # elements
WIDE_SIDE = 128  # a narrower matrix would leave most of a large tile masked off
SMALL_UP_TO = 2**17  # elements. Such a call waits for the memory but once, and is spread thinly over the chip.
_WORDS = 512
_COMPLEX_THREADS, _COMPLEX_BYTES = 256, 8192  # of a program
_INTERPRETED_BLOCK = 8192  # the interpreter's cost is per program
_THREADS = 128

# Rows, columns and threads. In a large call, by the element's size and whether it moves in vectors.
_SMALL_TILE, _TILE, _HALF_TILE = (8, 32, 256), (64, 64, 128), (32, 64, 128)  # narrow accesses take more registers
_LARGE_TILES = {
    (1, True): (256, 128, 512),
    (2, True): (128, 64, 512),
    (1, False): (128, 64, 256),
    (2, False): (64, 128, 512),
    (4, False): (64, 128, 128),
    (8, False): (32, 64, 512),
}
_REALIGNED_FLOAT_TILE = (64, 128, 256)  # integers would take too many registers

_OPERANDS = tuple(map(Given, range(4)))  # out, a, b and the factor


class _Call(NamedTuple):
    loop: Traversal
    access: tuple[int, ...]
    dtype: torch.dtype
    itemsize: int  # of the widest tensor
    vector: int
    has_one_dtype: bool

    @property
    def is_large(self) -> bool:
        return self.loop.numel >= LARGE_FROM

    @property
    def is_small(self) -> bool:
        return not (INTERPRETED or self.is_large) and self.loop.numel <= SMALL_UP_TO

    @property
    def vectors_per_thread(self) -> int:
        """With one, programs that read from the cache would end faster than the GPU can start them."""
        inputs = zip(self.access[1:], self.loop.strides[1:], strict=True)
        varying = [strides for kind, strides in inputs if kind not in (NUMBER, SINGLE)]
        return 2 if self.is_large and not (varying and all(map(all, varying))) else 1

    @property
    def constants(self) -> tuple[Any, ...]:
        return self.access, triton_dtype(self.dtype), self.vector

    @property
    def strides(self) -> tuple[tuple[Size, ...], ...]:
        """Those of an operand that moves in vectors are counted in vectors; a unit stride stays 1."""
        units = (self.vector if kind in (ALONG, ACROSS) else 1 for kind in self.access)
        return tuple(tuple(each.per(unit) for each in row) for row, unit in zip(self.loop.strides, units, strict=True))


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    """`out = a + factor * b`"""
    loop, memories, dtype = Traversal.of(sizes[1:], 3), signature.memories[:3], signature.dtype
    if dtype.is_complex:
        return _complex(loop, memories, dtype)
    access = tuple(_access(loop, operand) if memory else NUMBER for operand, memory in enumerate(memories))
    dtypes = {memory.dtype for memory in memories if memory}
    itemsize = max(each.itemsize for each in dtypes)
    vector = VECTOR_BYTES // itemsize if _vectorises(loop, access, memories, VECTOR_BYTES // itemsize) else 1
    call = _Call(loop, access, dtype, itemsize, vector, dtypes == {dtype})
    if loop.path is Path.TILED:
        return _tiled(call)
    if _gains_from_words(call):
        return _realigned(call)
    return _flat(call) if loop.path is Path.FLAT else _indexed(call)


def _launch(kernel: Any, threads: int, blocks: Sequence[Size], *arguments: Any) -> Plan:
    return Plan([Launch(TritonKernel(kernel, threads), (*_OPERANDS, *arguments), blocks)])


def _flat(call: _Call) -> Plan:
    each = call.vector * call.vectors_per_thread if call.vector > 1 else min(VECTOR_BYTES // call.itemsize, 4)
    block = _THREADS * each
    if INTERPRETED and not call.is_large:
        block = _INTERPRETED_BLOCK
    length = call.loop.numel
    return _launch(kernels.flat, _THREADS, [length.per(block)], length, *call.constants, block)


def _indexed(call: _Call) -> Plan:
    loop, threads = call.loop, _THREADS
    block = threads * max(VECTOR_BYTES // call.itemsize, 4)
    if call.is_small or (call.is_large and call.vector > 1):
        block = threads * call.vector * call.vectors_per_thread
    sizes = tuple(map(Divisor, (loop.sizes[0].per(call.vector), *loop.sizes[1:])))
    arguments = (loop.numel.per(call.vector), sizes, call.strides, *call.constants, block)
    return _launch(kernels.indexed, threads, [loop.numel.per(block)], *arguments)


def _tiled(call: _Call) -> Plan:
    sizes, is_aligned = call.loop.sizes, call.vector > 1
    is_wide = call.is_large and all(each >= WIDE_SIDE for each in sizes[:2])
    kernel, constants = kernels.tiled, call.constants
    if is_wide and call.has_one_dtype and STRIDED not in call.access:
        if call.vector == VECTOR_BYTES:
            kernel, constants = tiled_bytes, (call.access,)
        elif not is_aligned and call.itemsize <= 2:
            kernel, constants = tiled_realigned, constants[:2]
    tile = _SMALL_TILE if call.is_small else _TILE if call.vector >= 4 else _HALF_TILE
    if kernel is tiled_realigned and call.dtype.is_floating_point:
        tile = _REALIGNED_FLOAT_TILE
    elif is_wide and (call.itemsize > 1 or kernel is not kernels.tiled):
        tile = _LARGE_TILES.get((call.itemsize, is_aligned), tile)
    rows, columns, threads = tile
    counts = (sizes[0].per(columns), sizes[1].per(rows), *sizes[2:])
    extent = (sizes[0].per(call.vector), sizes[1].per(call.vector))
    return _launch(
        kernel, threads, counts, extent, tuple(map(Divisor, counts)), call.strides, *constants, rows, columns
    )


def _gains_from_words(call: _Call) -> bool:
    loop = call.loop
    if not (call.is_large and call.has_one_dtype and loop.path is not Path.GENERAL and loop.sizes[0] >= LONG_ROW):
        return False
    if call.vector == 1:
        return call.itemsize <= (4 if loop.path is Path.FLAT else 2)
    # A row that comes from the cache leaves little time for each byte, and words take fewer instructions.
    return call.itemsize == 1 and loop.path is Path.ROWS and any(each[0] and not each[1] for each in loop.strides)


def _realigned(call: _Call) -> Plan:
    length, *outer = call.loop.sizes
    counts = (length.per(8 * _WORDS // call.itemsize), *outer)
    access = tuple(ALONG if kind == DENSE else kind for kind in call.access)
    arguments = (length, tuple(map(Divisor, counts)), call.loop.strides, access, triton_dtype(call.dtype), _WORDS)
    return _launch(realigned, _THREADS, counts, *arguments)


def _complex(loop: Traversal, memories: Sequence[Memory | None], dtype: torch.dtype) -> Plan:
    """Every tensor has the one complex dtype."""
    is_small = not INTERPRETED and loop.numel <= SMALL_UP_TO
    block, threads = (128, 128) if is_small else (_COMPLEX_BYTES // dtype.itemsize, _COMPLEX_THREADS)
    constants = (not memories[1], not memories[2], triton_dtype(dtype.to_real()), block)
    arguments = (loop.numel, tuple(map(Divisor, loop.sizes)), loop.strides, *constants)
    return _launch(complex_indexed, threads, [loop.numel.per(block)], *arguments)


def _access(loop: Traversal, operand: int) -> int:
    strides = loop.strides[operand]
    if not any(strides):
        return SINGLE
    if loop.path is Path.TILED:
        return ALONG if strides[0] == 1 else ACROSS if strides[1] == 1 else STRIDED
    return DENSE if loop.is_dense[operand] else ALONG if strides[0] == 1 else STRIDED


def _vectorises(loop: Traversal, access: Sequence[int], memories: Sequence[Memory | None], vector: int) -> bool:
    """Whether the loop falls into whole, aligned runs of `vector` elements."""
    cut = {Path.FLAT: 0, Path.ROWS: 1, Path.TILED: 2}.get(loop.path)
    if cut is None or not all(size.is_multiple_of(vector) for size in loop.sizes[:cut]):
        return False
    for kind, memory, strides in zip(access, memories, loop.strides, strict=True):
        if memory and kind in (DENSE, ALONG, ACROSS):
            others = (stride for dim, stride in enumerate(strides) if dim != (1 if kind == ACROSS else 0))
            if not (memory.aligned and all(each.is_multiple_of(vector) for each in others)):
                return False
    return True
