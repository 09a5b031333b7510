"""The `triton` and `interpret` backends: picks the kernel for a loop, with launch configurations tuned on Hopper.

The loop's path chooses among `flat`, `indexed` and `tiled`, each with a variant for 16-byte-aligned operands. Large
calls on narrow elements have three more kernels, which move several elements in a word:

    kernel           takes                                 the cases of cases/sub.py that show its gain
    realigned        long rows that start anywhere         large-misaligned, large-odd-per-row
    tiled_bytes      aligned, transposed bytes             large-transposed in int8
    tiled_realigned  unaligned, transposed 1 or 2 bytes    large-odd-transposed

`in_strips` takes a large call whose inner loop is under 16 long, as in the cases all-pairs, or whose second loop has
a few channels that an input keeps together, as in channels-last images.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._shared.loop import Path, Traversal
from .._shared.plans import VECTOR_BYTES, Divisor, Given, Launch, Memory, Plan, Signature
from .._shared.sizes import Size
from .._shared.triton_device import INTERPRETED
from .._shared.triton_host import TritonKernel, triton_dtype
from . import triton_device as kernels
from .triton_device_complex import complex_indexed
from .triton_device_tiles import tiled_bytes, tiled_realigned
from .triton_device_words import realigned

# The kinds of access, as plain integers.
NUMBER, SINGLE, DENSE = (int(each.value) for each in (kernels.NUMBER, kernels.SINGLE, kernels.DENSE))
ALONG, ACROSS, STRIDED = (int(each.value) for each in (kernels.ALONG, kernels.ACROSS, kernels.STRIDED))
SHARED_ROW = int(kernels.SHARED_ROW.value)

MIN_LARGE_ELEMENTS = 2**22  # such a call is bound by memory bandwidth, and worth a specialised kernel
MIN_LONG_ROW_ELEMENTS = 1024  # the shortest row that `realigned` takes
MIN_WIDE_SIDE_ELEMENTS = 128  # a narrower matrix would leave most of a large tile masked off
MAX_SMALL_ELEMENTS = 2**17  # such a call is bound by latency, so it gets small blocks on many multiprocessors
_MAX_TINY_ELEMENTS = 2**15
_WORDS_PER_PROGRAM = 512
_COMPLEX_THREADS, _COMPLEX_BYTES = 256, 8192  # of a program
_INTERPRETED_BLOCK_ELEMENTS = 8192  # the interpreter's cost is per program
_THREADS = 128

# Each tile is (rows, columns, threads). A large call's depends on the element's size and on whether it is vectorised.
_SMALL_TILE, _TILE, _HALF_TILE = (8, 32, 256), (64, 64, 128), (32, 64, 128)  # narrow accesses take more registers
_LARGE_TILES = {
    (1, True): (256, 128, 512),
    (2, True): (128, 64, 512),
    (1, False): (128, 64, 256),
    (2, False): (64, 128, 512),
    (4, False): (64, 128, 128),
    (8, False): (32, 64, 512),
}
_STRIP, _STRIP_VECTOR, _MAX_SHORT_LOOP = (4, 512, 128), 8, 15
_REALIGNED_FLOAT_TILE = (64, 128, 256)  # integers would take too many registers

_OPERANDS = tuple(map(Given, range(4)))  # out, a, b and the factor


class _Call(NamedTuple):
    """The facts about a call that choose its kernel and launch configuration."""

    loop: Traversal
    access: tuple[int, ...]
    dtype: torch.dtype
    itemsize: int  # of the widest tensor
    vector: int
    has_one_dtype: bool

    @property
    def is_large(self) -> bool:
        return self.loop.numel >= MIN_LARGE_ELEMENTS

    @property
    def is_small(self) -> bool:
        return not (INTERPRETED or self.is_large) and self.loop.numel <= MAX_SMALL_ELEMENTS

    @property
    def vectors_per_thread(self) -> int:
        """2 for a large call whose inputs come from the cache, or programs would end faster than they start; else 1."""
        inputs = zip(self.access[1:], self.loop.strides[1:], strict=True)
        varying = [strides for kind, strides in inputs if kind not in (NUMBER, SINGLE)]
        return 2 if self.is_large and not (varying and all(map(all, varying))) else 1

    @property
    def constants(self) -> tuple[Any, ...]:
        return self.access, triton_dtype(self.dtype), self.vector

    @property
    def strides(self) -> tuple[tuple[Size, ...], ...]:
        """Each operand's strides, counted in vectors if it moves in vectors. A unit stride stays 1."""
        units = (self.vector if kind in (ALONG, ACROSS) else 1 for kind in self.access)
        return tuple(tuple(each.per(unit) for each in row) for row, unit in zip(self.loop.strides, units, strict=True))


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    """Plans `out = a + factor * b` with the Triton kernel that suits the loop."""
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
    if inner := _loops_in_a_strip(call):
        return _in_strips(call, inner, all(each.aligned for each in memories if each))
    return _flat(call) if loop.path is Path.FLAT else _indexed(call)


def _launch(kernel: Any, threads: int, blocks: Sequence[Size], *arguments: Any) -> Plan:
    return Plan([Launch(TritonKernel(kernel, threads), (*_OPERANDS, *arguments), blocks)])


def _flat(call: _Call) -> Plan:
    if call.vector == VECTOR_BYTES and call.loop.numel <= _MAX_TINY_ELEMENTS:
        call = call._replace(vector=4)  # unpacking 16 bytes is a long program, which a cold cache must fetch
    vectors = 2 if call.itemsize == 8 and not (call.is_small or call.is_large) else call.vectors_per_thread
    each = call.vector * vectors if call.vector > 1 else min(VECTOR_BYTES // call.itemsize, 4)
    block = _THREADS * each
    if INTERPRETED and not call.is_large:
        block = _INTERPRETED_BLOCK_ELEMENTS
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


def _loops_in_a_strip(call: _Call) -> int | None:
    """Returns how many inner loops make a row of `in_strips`, or None if that kernel does not suit the call."""
    sizes, widths = call.loop.sizes, call.loop.strides[0]
    if not (call.is_large and call.vector == 1 and call.access[0] == DENSE and len(sizes) > 1):
        return None
    if len(sizes) > 2 and sizes[0] <= _MAX_SHORT_LOOP and widths[2] >= MIN_LONG_ROW_ELEMENTS and sizes[2] >= _STRIP[0]:
        return 2
    has_few_channels = call.loop.path is Path.GENERAL and 1 < sizes[1] <= _STRIP[0]
    return 1 if has_few_channels and sizes[0] >= MIN_LONG_ROW_ELEMENTS else None


def _in_strips(call: _Call, inner: int, is_aligned: bool) -> Plan:
    (rows, columns, threads), sizes, width = _STRIP, call.loop.sizes, call.loop.strides[0][inner]
    vector = min(VECTOR_BYTES // call.itemsize, _STRIP_VECTOR)
    threads = threads if inner == 1 else columns // vector  # so that each thread keeps to its own columns
    vector = vector if is_aligned and width.is_multiple_of(vector) else 1
    units = (vector if kind == DENSE else 1 for kind in call.access)
    strides = tuple(tuple(x.per(unit) for x in row) for row, unit in zip(call.loop.strides, units, strict=True))
    counts = (width.per(columns), sizes[inner].per(rows), *sizes[inner + 1 :])
    arguments = ((width.per(vector), sizes[inner]), tuple(map(Divisor, (*sizes[: inner - 1], *counts))), strides)
    kinds = zip(call.access, call.loop.strides, strict=True)
    access = tuple(SHARED_ROW if kind in (ALONG, STRIDED) and not each[inner] else kind for kind, each in kinds)
    constants = (access, triton_dtype(call.dtype), vector, inner, rows, columns)
    return _launch(kernels.in_strips, threads, counts, *arguments, *constants)


def _tiled(call: _Call) -> Plan:
    sizes, is_aligned = call.loop.sizes, call.vector > 1
    is_wide = call.is_large and all(each >= MIN_WIDE_SIDE_ELEMENTS for each in sizes[:2])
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
    """Whether the `realigned` kernel, which packs narrow elements into words, is faster for this call."""
    loop = call.loop
    if not (
        call.is_large
        and call.has_one_dtype
        and loop.path is not Path.GENERAL
        and loop.sizes[0] >= MIN_LONG_ROW_ELEMENTS
    ):
        return False
    if call.vector == 1:
        return call.itemsize <= (4 if loop.path is Path.FLAT else 2)
    # A row that comes from the cache leaves little time for each byte, and words take fewer instructions.
    return call.itemsize == 1 and loop.path is Path.ROWS and any(each[0] and not each[1] for each in loop.strides)


def _realigned(call: _Call) -> Plan:
    length, *outer = call.loop.sizes
    counts = (length.per(8 * _WORDS_PER_PROGRAM // call.itemsize), *outer)
    access = tuple(ALONG if kind == DENSE else kind for kind in call.access)
    arguments = (length, tuple(map(Divisor, counts)), call.loop.strides, access, triton_dtype(call.dtype))
    return _launch(realigned, _THREADS, counts, *arguments, _WORDS_PER_PROGRAM)


def _complex(loop: Traversal, memories: Sequence[Memory | None], dtype: torch.dtype) -> Plan:
    """Plans a call whose result has the complex `dtype`."""
    is_small = not INTERPRETED and loop.numel <= MAX_SMALL_ELEMENTS
    block, threads = (128, 128) if is_small else (_COMPLEX_BYTES // dtype.itemsize, _COMPLEX_THREADS)
    parts = tuple(1 + each.dtype.is_complex if each else 0 for each in memories[1:])
    constants = (parts, triton_dtype(dtype.to_real()), block)
    arguments = (loop.numel, tuple(map(Divisor, loop.sizes)), loop.strides, *constants)
    return _launch(complex_indexed, threads, [loop.numel.per(block)], *arguments)


def _access(loop: Traversal, operand: int) -> int:
    """Returns how a kernel reaches a tensor operand, such as DENSE or ALONG."""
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
