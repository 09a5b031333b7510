"""From a call of add_constant on real memory to a backend's launch."""

from functools import partial
from typing import Any

import torch

from .._shared.backends import Backends
from .._shared.elementwise import plan_launch
from .._shared.elementwise_shortcut import NO_LAUNCH, make_shortcut
from .._shared.operands import require_memory
from .._shared.outputs import write_through_copy
from .._shared.shortcuts import Shortcuts
from . import rules

SHORTCUTS = Shortcuts()


def run(src: Any, constant: Any, *, out: Any = None, backend: str | None = None) -> torch.Tensor:
    result = SHORTCUTS.take(src, backend, src, constant, out, 1)
    return add(src, constant, out, backend) if result is None else result


def add(src: torch.Tensor, constant: int, out: torch.Tensor | None = None, backend: str | None = None) -> torch.Tensor:
    require_memory(src=src, out=out)
    source, number, form = rules.check(src, constant, out=out)
    if out is not None and out.is_neg():
        return write_through_copy(out, lambda plain: add(source, number, plain, backend))
    module = BACKENDS.choose(backend, form.device)

    result, (read, _), loop = plan_launch(form, (source, number), out)
    repeat = NO_LAUNCH if 0 in form.shape else module.add_constant(result, read, number, loop, out is None)
    if repeat and read is src and not isinstance(constant, torch.Tensor):
        make = partial(make_shortcut, (src, constant, out, 1), result, repeat, rules.wrapped, int)
        SHORTCUTS.keep(backend, (src, out), make)
    return result


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    if dtype is torch.int32:
        add(torch.zeros(16, dtype=dtype, device=device), 1)  # its larger kernel is sub's


BACKENDS = Backends(__package__, ["triton", "cuda", "cpu", "interpret"], _warm)
