"""The `cuda` backend: chooses among the kernels of cuda.cu, which are built once for each constant."""

from collections.abc import Sequence
from pathlib import Path

from .._shared.cuda_driver import CudaKernel
from .._shared.loop import Traversal
from .._shared.plans import Divisor, Given, Launch, Plan, Signature
from .._shared.sizes import Size

SOURCE = Path(__file__).with_suffix(".cu")
MIN_VECTORISED_ELEMENTS = 2**20  # part of the operator's definition; see docs/kernels.md
_MAX_SMALL_ELEMENTS = 2**17  # such a call gets one element per thread, to occupy more multiprocessors
_THREADS, _LANES = 256, 4  # as in cuda.cu


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    constant, loop = f"{int(sizes[0]) & 0xFFFFFFFF}u", Traversal.of(sizes[2:], 3)
    count, strides = loop.numel, loop.strides[:2]
    has_vectors = count >= MIN_VECTORISED_ELEMENTS and all(each.aligned for each in signature.memories if each)
    if has_vectors and all(loop.is_dense[:2]):
        name, arguments, per_thread = f"add_vectors<{constant}>", [count], _LANES
    else:
        has_vectors = has_vectors and loop.sizes[0].is_multiple_of(_LANES) and all(map(_falls_into_vectors, strides))
        width, turns = (_LANES, 1) if has_vectors else (1, 1 if count <= _MAX_SMALL_ELEMENTS else _LANES)
        name = f"add_strided<{constant}, {'uint4' if has_vectors else 'unsigned'}, {turns}, {len(loop.sizes)}>"
        divisors = map(Divisor, (loop.sizes[0].per(width), *loop.sizes[1:]))
        arguments = [count.per(width), *divisors, *(stride.per(width) for each in strides for stride in each)]  # type: ignore[list-item]
        per_thread = width * turns
    kernel = CudaKernel(SOURCE, f"kbench::{name}", _THREADS)
    return Plan([Launch(kernel, (Given(0), Given(1), *arguments), [count.per(_THREADS * per_thread)])])


def _falls_into_vectors(strides: Sequence[Size]) -> bool:
    """Whether rows with these strides are contiguous and all start on a vector boundary."""
    return strides[0] == 1 and all(each.is_multiple_of(_LANES) for each in strides[1:])
