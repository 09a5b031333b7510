"""The `cpu` backend: hands contiguous tensors to cpu.cpp."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import tvm_ffi

from .._shared import native
from .._shared.native_loop import threads_for

ONE_THREAD_UP_TO = 2048


@cache
def library() -> tvm_ffi.Function:
    return native.load_cpp(Path(__file__).with_suffix(".cpp"))


def search(
    out: torch.Tensor,
    sequence: torch.Tensor,
    values: torch.Tensor,
    sorter: torch.Tensor | None,
    right: bool,
    fresh: bool,
) -> Callable[..., None]:
    function, length, threads = library(), sequence.shape[-1], threads_for(values.numel(), ONE_THREAD_UP_TO)

    def run(*tensors: torch.Tensor | None) -> None:
        function(*tensors, length, right, threads(), fresh)

    run(out, sequence, values, sorter)
    return run
