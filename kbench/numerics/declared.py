"""The allowance of an operator whose table declares its intermediates."""

from collections.abc import Callable

import torch

from ..calls.inputs import Arguments
from ..model.op import Inexact
from .allowance import Allowance


def declared_allowance(
    expected: torch.Tensor,
    inexact: Inexact,
    inputs: Arguments,
    working: torch.dtype,
    reference: Callable[[Arguments], torch.Tensor],
) -> Allowance:
    """One rounding in `working` of every intermediate and of the result, plus the error that torch made there.

    A large value elsewhere excuses nothing.
    """
    wide = inputs.changed(lambda tensor: tensor.to(torch.float64, copy=True))
    allowance = torch.zeros(expected.shape, dtype=torch.float64, device=expected.device)
    overflows_midway = torch.zeros_like(allowance, dtype=torch.bool)
    for each in wide.apply(inexact.intermediates):
        size = torch.as_tensor(each, dtype=torch.float64, device=expected.device).abs()
        allowance += _one_rounding(size, working)
        overflows_midway |= size.isfinite() & (size > torch.finfo(working).max)

    exact = reference(wide).double()  # last, as it may write to its arguments
    for dtype in {working, expected.dtype}:
        allowance += _one_rounding(exact.abs(), dtype)
    allowance += (expected.double() - exact).abs().nan_to_num(0, 0)
    largest = min(torch.finfo(working).max, torch.finfo(expected.dtype).max)
    return Allowance(exact, allowance, 1, torch.inf, largest, overflows_midway)


def _one_rounding(size: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    info = torch.finfo(dtype)
    return size * (info.eps / 2) + info.tiny * info.eps
