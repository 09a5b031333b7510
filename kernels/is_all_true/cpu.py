"""The `cpu` backend: hands a loop to cpu.cpp."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import tvm_ffi

from .._shared import native
from .._shared.loop import Loop
from .._shared.native_loop import pack, threads_for

ONE_THREAD_UP_TO = 2**18


@cache
def library() -> tvm_ffi.Function:
    return native.load_cpp(Path(__file__).with_suffix(".cpp"))


def all_nonzero(result: torch.Tensor, mask: torch.Tensor, loop: Loop) -> Callable[..., None]:
    function, packed, threads = library(), pack(loop), threads_for(loop.numel, ONE_THREAD_UP_TO)

    def run(result: torch.Tensor, mask: torch.Tensor) -> None:
        function(result, mask, packed, threads())

    run(result, mask)
    return run
