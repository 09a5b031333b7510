"""`torch.ops.kbench.is_all_true`."""

from typing import Any

import torch

from .._shared.operands import require_tensor
from .._shared.operators import call, define
from .._shared.strides import is_empty
from . import host


def is_all_true(input: Any, backend: str | None) -> torch.Tensor:
    return call("is_all_true", "", (require_tensor(input, "input"),), None, backend=backend)


def _vmap(info: Any, dims: Any, input: torch.Tensor, *, backend: str | None = None) -> tuple[torch.Tensor, int]:
    """Returns one answer for each example of a vmap batch, by `amin`, since the kernels reduce only whole tensors."""
    host.check(input)
    masks = input.movedim(dims[0], 0).unsqueeze(1)
    if is_empty(masks.shape):
        return masks.new_ones(info.batch_size), 0
    return masks.to(torch.uint8).amin(tuple(range(1, masks.dim()))) != 0, 0


define("is_all_true(Tensor input, *, str? backend=None)", host.run, host.check, _vmap)
