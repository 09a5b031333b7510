"""The host side of is_all_true: checks a call's arguments, works out its result's form, and launches a backend."""

from pathlib import Path
from typing import Any

import torch

from .._shared import plans
from .._shared.backends import Backends, warmers
from .._shared.fast_path import FastPath
from .._shared.form import Form
from .._shared.loop import Loop, collapse, pieces
from .._shared.operands import as_tensor, require_dense, require_memory
from .._shared.strides import Dims


def check(input: object) -> Form:
    """Returns the form of is_all_true's result, or raises if the input is not a dense bool tensor."""
    mask = require_dense(input, "input")
    if mask.dtype is not torch.bool:
        raise RuntimeError(f"is_all_true takes a bool tensor, not {mask.dtype}")
    return Form((), (), torch.bool, mask.device)


def run(input: torch.Tensor, *, backend: str | None = None) -> torch.Tensor:
    """Runs is_all_true below the dispatcher: by the fast path if that takes the call, or else in Python."""
    result = FAST_PATH.call(input, backend, True)
    return scan(input, backend) if result is None else result


def scan(input: torch.Tensor, backend: str | None = None) -> torch.Tensor:
    """Checks, plans and launches is_all_true in Python."""
    require_memory(input=input)
    form, mask = check(input), as_tensor(input, "input")
    planner, result = FAST_PATH.planner(backend, form.device), form.empty()
    if not mask.numel():
        return result.fill_(True)
    loop = plan_loop(mask.shape, mask.stride())
    launches: list[Any] = [([mask], loop)] if is_contiguous(loop) else list(pieces(loop, [mask]))
    for index, (operands, piece) in enumerate(launches):
        is_first = index == 0  # the first launch sets the result, and later ones can only clear it
        plans.run(planner, (result, *operands), torch.bool, (is_first, *piece.as_sizes()))
    return result


def plan_loop(shape: Dims, strides: Dims) -> Loop:
    """Returns a loop that reads a mask in memory order, and each broadcast element only once."""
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
