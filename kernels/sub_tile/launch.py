"""From a call of sub_tile on real memory to a launch of sub's kernels."""

from functools import partial
from typing import Any

import torch

from .._shared import scalars
from .._shared.elementwise import plan_launch
from .._shared.elementwise_shortcut import NO_LAUNCH, make_shortcut
from .._shared.operands import require_memory
from .._shared.outputs import write_through_copy
from .._shared.shortcuts import Shortcuts
from ..sub.launch import BACKENDS
from . import rules

SHORTCUTS = Shortcuts()


def run(src: Any, scalar: Any, *, valid: Any = None, out: Any = None, backend: str | None = None) -> torch.Tensor:
    extent = None if valid is None else rules.read_valid(valid)
    result = SHORTCUTS.take(src, (backend, extent), src, scalar, out, 1)
    return subtract(src, scalar, extent, out, backend) if result is None else result


def subtract(
    src: torch.Tensor, scalar: Any, valid: rules.Extent | None, out: torch.Tensor | None, backend: str | None
) -> torch.Tensor:
    require_memory(src=src, out=out)
    source, target, number, form = rules.check(src, scalar, valid=valid, out=out)
    if out is not None and target is not None and out.is_neg():
        write_through_copy(target, lambda plain: subtract(source, scalar, None, plain, backend))
        return out
    module = BACKENDS.choose(backend, form.device)

    written, inputs, loop = plan_launch(form, (source, number), target)
    result = written if out is None else out
    minus_one, repeat = scalars.cast(-1, form.dtype), NO_LAUNCH
    if 0 not in form.shape:
        repeat = module.add_scaled(written, *inputs, minus_one, form.dtype, loop, out is None)
    if repeat and inputs[0] is source and not isinstance(scalar, torch.Tensor):
        # A region starts where its tile does, so the backend may be given the whole tiles.
        to_number = partial(rules.as_element, form.dtype)
        make = partial(make_shortcut, (src, scalar, out, 1), result, repeat, to_number, lambda _: minus_one)
        SHORTCUTS.keep((backend, valid), (src, out), make)
    return result
