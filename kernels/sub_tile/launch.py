"""From a call of sub_tile on real memory to a launch of sub's kernels."""

from pathlib import Path
from typing import Any

import torch

from .._shared import scalars
from .._shared.backends import warmers
from .._shared.elementwise import prepare
from .._shared.fast_path import FastPath
from .._shared.operands import require_memory
from .._shared.outputs import write_through_copy
from ..sub.launch import BACKENDS, warmed_sides
from . import rules


def run(src: Any, scalar: Any, *, valid: Any = None, out: Any = None, backend: str | None = None) -> torch.Tensor:
    result = FAST_PATH.call(src, scalar, valid, out, backend, True)
    return subtract(src, scalar, valid, out, backend) if result is None else result


def subtract(src: torch.Tensor, scalar: Any, valid: Any, out: torch.Tensor | None, backend: str | None) -> torch.Tensor:
    require_memory(src=src, out=out)
    source, target, number, form = rules.check(src, scalar, valid=valid, out=out)
    if out is not None and target is not None and out.is_neg():
        write_through_copy(target, lambda plain: subtract(source, scalar, None, plain, backend))
        return out
    planner, call = FAST_PATH.planner(backend, form.device), prepare(form, (source, number), target)
    call.launch(planner, scalars.cast(-1, form.dtype), form.dtype)
    return call.result if out is None else out


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    for side in warmed_sides(device):
        run(torch.zeros(side, side + 16, dtype=dtype, device=device), 1, valid=(side, side))


FAST_PATH = FastPath(Path(__file__).parent, BACKENDS)
warmers.append(_warm)
