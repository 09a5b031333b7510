"""The `cuda` backend: cuda.cu, built once for each constant."""

from functools import cache, lru_cache
from pathlib import Path

import torch
import tvm_ffi

from .._shared import native
from .._shared.loop import Loop


@cache
def build(constant: int, capability: tuple[int, int]) -> tvm_ffi.Function:
    return native.load_cuda(Path(__file__).with_suffix(".cu"), capability, CONSTANT=f"{constant & 0xFFFFFFFF}u")


def add_constant(out: torch.Tensor, src: torch.Tensor, constant: int, loop: Loop, fresh: bool) -> None:
    with torch.cuda.device(out.device):
        build(constant, _capability(out.device))(out, src, _pack(loop), torch.cuda.current_stream().cuda_stream)


_capability = cache(torch.cuda.get_device_capability)


@lru_cache(maxsize=4096)
def _pack(loop: Loop) -> tvm_ffi.Shape:
    """As loop.h reads it, with two dimensions at least. The grid does the tiling here."""
    padding = [1] * (len(loop.sizes) == 1)
    return tvm_ffi.Shape((1, 1, *(n for row in (loop.sizes, *loop.strides[:2]) for n in (*row, *padding))))
