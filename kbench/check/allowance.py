"""Judging a result that has several right values, against float64."""

from typing import Any

import torch

from ..inputs import Inputs
from ..spec import Op

BYTES_PER_ELEMENT = 96  # the float64 tensors that are alive at once


def within_allowance(
    got: torch.Tensor, expected: torch.Tensor, op: Op, untouched: Inputs, working: torch.dtype
) -> torch.Tensor:
    """Where `got` is as near the float64 answer as rounding in `working` can explain.

    Each element has an allowance of its own: one rounding of every intermediate and of the result,
    plus the error that torch made there. A large value elsewhere excuses nothing.
    """
    assert op.inexact
    args = [_in_float64(each) for each in untouched.args]
    kwargs = {name: _in_float64(each) for name, each in untouched.kwargs.items()}

    allowance = torch.zeros(got.shape, dtype=torch.float64, device=got.device)
    overflows_midway = torch.zeros_like(allowance, dtype=torch.bool)
    for each in op.inexact.intermediates(*args, **kwargs):
        size = torch.as_tensor(each, dtype=torch.float64, device=got.device).abs()
        allowance += _one_rounding(size, working)
        overflows_midway |= size.isfinite() & (size > torch.finfo(working).max)

    exact = op.reference(*args, **kwargs).double()  # last, as it may write to its arguments
    for dtype in {working, got.dtype}:
        allowance += _one_rounding(exact.abs(), dtype)
    allowance += (expected.double() - exact).abs().nan_to_num(0, 0)

    largest = min(torch.finfo(working).max, torch.finfo(got.dtype).max)
    near = allowance.isfinite() & ((got.double() - exact).abs() <= allowance)
    overflows = got.isinf() & (got.sign() == exact.sign()) & (exact.abs() + allowance > largest)
    both_nan = got.isnan() & exact.isnan()
    accepted: torch.Tensor = near | overflows | both_nan | (overflows_midway & ~got.isfinite())
    return accepted


def _one_rounding(size: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    info = torch.finfo(dtype)
    return size * (info.eps / 2) + info.tiny * info.eps


def _in_float64(argument: Any) -> Any:
    return argument.to(torch.float64, copy=True) if isinstance(argument, torch.Tensor) else argument
