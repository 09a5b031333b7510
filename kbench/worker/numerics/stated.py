"""Whether a result meets the tolerance that its workload states, by SOL-ExecBench's rules."""

import torch

from ...model.sweeps import Tolerance
from . import elements


def meets(tolerance: Tolerance, got: torch.Tensor, expected: torch.Tensor) -> bool:
    outside = 0
    for window in elements.windows(expected.shape):
        ours, theirs = got[window].double(), expected[window].double()
        if tolerance.allows_negative_infinity:
            both = ours.isneginf() & theirs.isneginf()
            ours, theirs = ours.masked_fill(both, 0), theirs.masked_fill(both, 0)
        error = (ours - theirs).abs()
        if not (error < tolerance.largest_error).all():  # nor is a NaN or an infinity
            return False
        outside += elements.how_many(error > tolerance.atol + tolerance.rtol * theirs.abs())
    return expected.numel() - outside >= tolerance.share * expected.numel()
