"""Comparing two tensors of one shape and dtype, element by element."""

import numpy as np
import torch

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 2**22


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_neg().view(_WORDS[tensor.itemsize])


def differing(got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor | None:
    """Where the bits differ, or None. Every NaN equals every other; -0 does not equal 0."""
    if torch.equal(bits(got), bits(expected)):
        return None
    mask = bits(got) != bits(expected)
    if got.is_floating_point():
        mask &= ~(got.isnan() & expected.isnan())
    return mask if mask.any() else None


def describe(mask: torch.Tensor, got: torch.Tensor, expected: torch.Tensor) -> str:
    flat = mask.reshape(-1)
    count = sum(int(chunk.count_nonzero()) for chunk in flat.split(_CHUNK))
    index = tuple(map(int, np.unravel_index(int(flat.view(torch.uint8).argmax()), mask.shape)))
    return (
        f"{count:,} of {flat.numel():,} elements {'differs' if count == 1 else 'differ'}; "
        f"first at {list(index)}: got {got[index].item()!r}, expected {expected[index].item()!r}"
    )


def largest_difference(got: torch.Tensor, expected: torch.Tensor) -> float:
    """Over the elements at which both are finite."""
    chunks = zip(got.reshape(-1).split(_CHUNK), expected.reshape(-1).split(_CHUNK), strict=True)
    return max(float((a.double() - b.double()).abs().nan_to_num(0, 0).max()) for a, b in chunks)
