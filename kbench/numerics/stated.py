"""Whether a result meets the tolerance that its workload states, by SOL-ExecBench's rules."""

import torch

from ..model.sweeps import Tolerance
from . import elements


def meets(tolerance: Tolerance, got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether `got` passes, in fp32. NaNs and infinities fail, and so do all zeros where `expected` is not that."""
    outside = compared = 0
    is_zero = should_be_zero = True
    for window in elements.windows(expected.shape):
        ours, theirs = got[window].float(), expected[window].float()
        is_zero, should_be_zero = is_zero and not ours.any(), should_be_zero and not theirs.any()
        if tolerance.allows_negative_infinity:
            kept = ~(ours.isneginf() & theirs.isneginf())
            ours, theirs = ours[kept], theirs[kept]
        error = (ours - theirs).abs()
        if not (error.isfinite() & (error <= tolerance.largest_error)).all():
            return False
        outside += elements.how_many(error > tolerance.atol + tolerance.rtol * theirs.abs())
        compared += error.numel()
    return (should_be_zero or not is_zero) and 1 - outside / max(compared, 1) >= tolerance.share
