"""The `cpu` backend: hands a loop to cpu.cpp."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import tvm_ffi

from .._shared import native
from .._shared.loop import Loop
from .._shared.native_loop import bind, pack

ONE_THREAD_UP_TO = 2**18


@cache
def library() -> tvm_ffi.Function:
    return native.load_cpp(Path(__file__).with_suffix(".cpp"))


def all_nonzero(result: torch.Tensor, mask: torch.Tensor, loop: Loop) -> Callable[..., object]:
    run = bind(library(), loop.numel, ONE_THREAD_UP_TO, pack(loop))
    run(result, mask)
    return run
