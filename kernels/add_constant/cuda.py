"""The `cuda` backend: chooses among the kernels of cuda.cu, which is built once for each constant."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import torch

from .._shared import cuda_driver
from .._shared.elementwise_shortcut import Repeat
from .._shared.loop import Loop

SOURCE = Path(__file__).with_suffix(".cu")
VECTORS_FROM = 2**20  # elements

_THREADS, _PER_THREAD, _MAX_RANK = 256, 4, 40  # as in cuda.cu


def kernel_names(constant: int) -> tuple[str, ...]:
    word = f"{constant & 0xFFFFFFFF}u"
    names = f"vectors<{word}>", f"scalars<{word}>", *(f"strided<{word}, unsigned{width}>" for width in ("", " long"))
    return tuple(f"kbench::add_{each}" for each in names)


def add_constant(out: torch.Tensor, src: torch.Tensor, constant: int, loop: Loop, fresh: bool) -> Repeat:
    is_aligned = (out.data_ptr() | src.data_ptr()) % 16 == 0
    launcher_for = lru_cache(maxsize=64)(partial(_launcher, loop, is_aligned, out.device.index))

    def run(out_at: int, src_at: int, constant: int, factor: object) -> None:
        launcher_for(constant)(out_at, src_at)

    run(out.data_ptr(), src.data_ptr(), constant, 1)
    return Repeat(run, takes_addresses=True)


@lru_cache(maxsize=4096)
def _launcher(loop: Loop, is_aligned: bool, gpu: int, constant: int) -> Callable[..., None]:
    vectors, scalars, strided, widely_strided = cuda_driver.load(SOURCE, kernel_names(constant), gpu)
    count, rank, table = loop.numel, len(loop.sizes), (loop.sizes, *loop.strides[:2])
    grid = cuda_driver.Grid(-(-count // (_THREADS * _PER_THREAD)), _THREADS)
    if loop.strides[:2] == ((1,), (1,)):
        return cuda_driver.launcher(vectors if is_aligned and count >= VECTORS_FROM else scalars, grid, 2, [count])
    padded = [each for row in table for each in (*row, *[0] * (_MAX_RANK - rank))]
    return cuda_driver.launcher(strided if count < 2**32 else widely_strided, grid, 2, [count, rank, *padded])
