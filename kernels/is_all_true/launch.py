"""From a call of is_all_true on real memory to a backend's launch."""

from pathlib import Path
from typing import Any

import torch

from .._shared import plans
from .._shared.backends import Backends, warmers
from .._shared.fast_path import FastPath
from .._shared.loop import Loop, collapse, pieces
from .._shared.operands import as_tensor, require_memory
from .._shared.strides import Dims
from . import rules


def run(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    result = FAST_PATH.call(input, backend, True)
    return scan(input, backend) if result is None else result


def scan(input: torch.Tensor, backend: str | None = None) -> torch.Tensor:
    require_memory(input=input)
    form, mask = rules.check(input), as_tensor(input, "input")
    planner, result = FAST_PATH.planner(backend, form.device), form.empty()
    if not mask.numel():
        return result.fill_(True)
    loop = plan_loop(mask.shape, mask.stride())
    launches: list[Any] = [([mask], loop)] if is_contiguous(loop) else list(pieces(loop, [mask]))
    for index, (operands, piece) in enumerate(launches):
        plans.run(
            planner, (result, *operands), torch.bool, (index == 0, *piece.as_sizes())
        )  # the first sets the result
    return result


def plan_loop(shape: Dims, strides: Dims) -> Loop:
    """Order and repetition do not matter, so the bytes are read in memory order, each once."""
    return collapse(tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True)), [strides])


def is_contiguous(loop: Loop) -> bool:
    return loop.strides == ((1,),)


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    mask = torch.ones(2**24 if device.type == "cuda" else 64, dtype=torch.bool, device=device)
    for view in (mask, mask[::2], *(mask[:length] for length in (1, 16, 64)), mask[:32:2], mask[:128:2]):
        scan(view)


BACKENDS = Backends(__package__, ["triton", "cpu", "interpret"])
FAST_PATH = FastPath(Path(__file__).parent, BACKENDS)
warmers.append(_warm)
