"""The `cpu` backend: hands contiguous tensors to cpu.cpp."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import tvm_ffi

from .._shared import native
from .._shared.native_loop import bind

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
) -> Callable[..., object]:
    run = bind(library(), values.numel(), ONE_THREAD_UP_TO, sequence.shape[-1], right, fresh)
    run(out, sequence, values, sorter)
    return run
