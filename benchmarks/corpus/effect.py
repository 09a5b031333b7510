"""Decides whether a mutant changes a result by more than rounding. No tolerance of kbench's has a say in it.

It does if, for some result or gradient, its error against float64 is at least twice the unmodified kernel's on the same
inputs, in RMS or in the largest element. The unmodified kernel's error counts as no less than that of one rounding to
the tensor's dtype, or a scalar that happened to be exact would make a fault of its next ULP.
"""

import math

import torch

from .criteria import largest, rms

MIN_ERROR_RATIO = 2


def error_ratio(mutant: torch.Tensor, unmodified: torch.Tensor, exact: torch.Tensor) -> float:
    """Returns a mutant's error over the unmodified kernel's: the larger of the ratios in RMS and at the maximum."""
    error, before = mutant.double() - exact, unmodified.double() - exact
    if not error.isfinite().all():
        return math.inf
    limits = torch.finfo(unmodified.dtype)
    ulp = limits.eps * exact.abs().clamp_min(limits.smallest_normal).log2().floor().exp2()
    # One rounding is uniform within half a ULP either way, so its RMS is ULP / sqrt(12).
    in_rms = rms(error) / max(rms(before), rms(ulp) / math.sqrt(12))
    return max(in_rms, largest(error) / max(largest(before), largest(ulp) / 2))
