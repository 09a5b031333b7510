"""From a call of add_constant on real memory to a backend's launch."""

from pathlib import Path
from typing import Any

import torch

from .._shared.backends import Backends, warmers
from .._shared.elementwise import prepare
from .._shared.fast_path import FastPath
from .._shared.operands import require_memory
from .._shared.outputs import write_through_copy
from . import rules


def run(src: Any, constant: Any, *, out: Any = None, backend: str | None = None) -> torch.Tensor:
    result = FAST_PATH.call(src, constant, out, backend, True)
    return add(src, constant, out, backend) if result is None else result


def add(src: torch.Tensor, constant: int, out: torch.Tensor | None = None, backend: str | None = None) -> torch.Tensor:
    require_memory(src=src, out=out)
    source, number, form = rules.check(src, constant, out=out)
    if out is not None and out.is_neg():
        return write_through_copy(out, lambda plain: add(source, number, plain, backend))
    planner, call = FAST_PATH.planner(backend, form.device), prepare(form, (source, number), out)
    call.launch(planner, 1, torch.int32, number)  # as a size too, since a plan may depend on it
    return call.result


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    if dtype is torch.int32:
        add(torch.zeros(16, dtype=dtype, device=device), 1)  # its larger kernels are sub's


BACKENDS = Backends(__package__, ["triton", "cuda", "cpu", "interpret"])
FAST_PATH = FastPath(Path(__file__).parent, BACKENDS)
warmers.append(_warm)
