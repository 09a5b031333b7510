"""The `cuda` backend: chooses among the kernels of cuda.cu, which are built once for each constant."""

from collections.abc import Sequence
from pathlib import Path

from .._shared.cuda_driver import CudaKernel
from .._shared.plans import Divisor, Given, Launch, Plan, Signature
from .._shared.sizes import Size
from .._shared.traversal import Traversal

SOURCE = Path(__file__).with_suffix(".cu")
VECTORS_FROM = 2**20  # elements
_SMALL_UP_TO = 2**17  # elements. With one for each thread, such a call is spread over the chip.
_THREADS, _LANES = 256, 4  # as in cuda.cu


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    constant, loop = f"{int(sizes[0]) & 0xFFFFFFFF}u", Traversal.of(sizes[2:], 3)
    count, strides = loop.numel, loop.strides[:2]
    has_vectors = count >= VECTORS_FROM and all(each.aligned for each in signature.memories if each)
    if has_vectors and all(loop.is_dense[:2]):
        name, arguments, per_thread = f"add_vectors<{constant}>", [count], _LANES
    else:
        has_vectors = has_vectors and loop.sizes[0].is_multiple_of(_LANES) and all(map(_falls_into_vectors, strides))
        width, turns = (_LANES, 1) if has_vectors else (1, 1 if count <= _SMALL_UP_TO else _LANES)
        name = f"add_strided<{constant}, {'uint4' if has_vectors else 'unsigned'}, {turns}, {len(loop.sizes)}>"
        divisors = map(Divisor, (loop.sizes[0].per(width), *loop.sizes[1:]))
        arguments = [count.per(width), *divisors, *(stride.per(width) for each in strides for stride in each)]  # type: ignore[list-item]
        per_thread = width * turns
    kernel = CudaKernel(SOURCE, f"kbench::{name}", _THREADS)
    return Plan([Launch(kernel, (Given(0), Given(1), *arguments), [count.per(_THREADS * per_thread)])])


def _falls_into_vectors(strides: Sequence[Size]) -> bool:
    return strides[0] == 1 and all(each.is_multiple_of(_LANES) for each in strides[1:])
