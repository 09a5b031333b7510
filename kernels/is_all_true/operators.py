"""`torch.ops.kbench.is_all_true`."""

from typing import Any

import torch

from .._shared.operands import require_tensor
from .._shared.operators import call, define
from .._shared.strides import is_empty
from . import launch, rules


def is_all_true(input: Any, backend: str | None) -> torch.Tensor:
    return call("is_all_true", "", (require_tensor(input, "input"),), None, backend=backend)


def _vmap(info: Any, dims: Any, input: torch.Tensor, *, backend: str | None = None) -> tuple[torch.Tensor, int]:
    """The kernels reduce a whole tensor, so the answer for each example comes from its least byte."""
    rules.check(input)
    masks = input.movedim(dims[0], 0).unsqueeze(1)
    if is_empty(masks.shape):
        return masks.new_ones(info.batch_size), 0
    return masks.to(torch.uint8).amin(tuple(range(1, masks.dim()))) != 0, 0


define("is_all_true(Tensor input, *, str? backend=None)", launch.run, rules.check, _vmap)
