"""Launching Triton kernels: arguments that cause no recompilation, and the right device."""

import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl

from .loop import Loop, split
from .strides import Dims
from .torch_internals import current_gpu
from .triton_device import INTERPRETED
from .triton_internals import relauncher

INDEX_LIMIT = 2**30  # kernels index in 32 bits, with room for a last block to overhang
VECTOR_BYTES = 16
_WARP = 64 if torch.version.hip else 32

_interpreter = threading.Lock()  # it patches triton.language while a kernel runs


class Again(NamedTuple):
    """Repeats a launch with other leading arguments, of the same types and alignment."""

    run: Callable[..., object]
    takes_addresses: bool  # in the place of tensors, which is faster


def cdiv(count: int, size: int) -> int:
    """Triton's own takes microseconds on the host."""
    return -(-count // size)


@cache
def triton_dtype(dtype: torch.dtype) -> Any:
    return getattr(tl, str(dtype).removeprefix("torch."))


def hide(word: int) -> int:
    """A 32-bit word as an argument that Triton cannot specialise on.

    Triton compiles anew for an integer that is 1, a multiple of 16 or of another width, and inside a
    tuple `do_not_specialize` does not stop it. This is always odd and always 64 bits wide.
    """
    # A shift of 1 would make `reveal_number` shift by 31, which the ptxas of CUDA 12.8 can miscompile.
    return 1 << 48 | (word & 0xFFFFFFFF) << 8 | 1


def hide_count(count: int) -> int:
    """Like `hide`, for a length that may not fit in 32 bits."""
    return 1 << 62 | count << 8 | 1


def hide_number(value: Any, dtype: torch.dtype) -> tuple[int, int]:
    """A number's bits. Passed as a float it would be cut to fp32."""
    if dtype.is_floating_point:
        bits = int.from_bytes(struct.pack("<d" if dtype is torch.float64 else "<f", value), "little")
    else:
        bits = int(value)
    return hide(bits), hide(bits >> 32)


def hide_divisor(divisor: int) -> tuple[int, int, int]:
    """A divisor with the multiplier and shift that stand in for dividing (Granlund and Montgomery)."""
    shift = (divisor - 1).bit_length()
    multiplier = (((1 << shift) - divisor) << 32) // divisor + 1
    return hide(divisor), hide(multiplier), hide(shift)


def pieces(loop: Loop) -> tuple[tuple[Dims, Loop], ...]:
    """`loop` as launches that each index in 32 bits."""
    return _pieces(loop, INDEX_LIMIT)


@lru_cache(maxsize=4096)
def _pieces(loop: Loop, limit: int) -> tuple[tuple[Dims, Loop], ...]:
    return tuple(split(loop, limit))


def advance(tensor: torch.Tensor, elements: int) -> torch.Tensor:
    """A kernel argument that points this far into `tensor`, and reaches as far as that does."""
    if not elements:
        return tensor
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((last + 1 - elements,), (1,), tensor.storage_offset() + elements)


def launch(
    kernel: Any, programs: int, device: torch.device, leading: Sequence[Any], fixed: tuple[Any, ...], *, threads: int
) -> Again:
    """Run on `device` and its current stream. Only what the source writes as an fma is fused."""

    def public(*leading: Any) -> Any:
        if INTERPRETED:
            with _interpreter, np.errstate(all="ignore"):
                return kernel[(programs,)](*leading, *fixed)
        with nullcontext() if device.index == current_gpu() else torch.cuda.device(device):
            return kernel[(programs,)](*leading, *fixed, num_warps=threads // _WARP, enable_fp_fusion=False)

    compiled = public(*leading)
    direct = None if INTERPRETED else relauncher(compiled, programs, device.index, fixed)
    return Again(direct or public, takes_addresses=direct is not None)
