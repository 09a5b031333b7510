"""The `cuda` backend: cuda.cu, built once for each constant."""

from functools import cache, lru_cache
from pathlib import Path

import torch
import tvm_ffi

from .._shared import native, native_cuda
from .._shared.elementwise_shortcut import Repeat
from .._shared.loop import Loop
from .._shared.shortcuts import reusing_last


@cache
def build(constant: int, capability: tuple[int, int]) -> tvm_ffi.Function:
    return native.load_cuda(Path(__file__).with_suffix(".cu"), capability, CONSTANT=f"{constant & 0xFFFFFFFF}u")


def add_constant(out: torch.Tensor, src: torch.Tensor, constant: int, loop: Loop, fresh: bool) -> Repeat:
    device, packed = out.device, _pack(loop)
    bound = reusing_last(lambda each: native_cuda.bind(build(each, native_cuda.capability(device)), device, packed))

    def run(out: torch.Tensor, src: torch.Tensor, constant: int, factor: object) -> None:
        bound(constant)(out, src)

    run(out, src, constant, 1)
    return Repeat(run)


@lru_cache(maxsize=4096)
def _pack(loop: Loop) -> tvm_ffi.Shape:
    """As loop.h reads it, with two dimensions at least. The grid does the tiling here."""
    padding = [1] * (len(loop.sizes) == 1)
    return tvm_ffi.Shape((1, 1, *(n for row in (loop.sizes, *loop.strides[:2]) for n in (*row, *padding))))
