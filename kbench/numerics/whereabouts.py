"""Where the wrong elements of a tensor lie."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from ..calls.fp4 import PACKED, unpacked
from ..model.outcome import Region, WrongElements
from .elements import bits, how_many

_BY_CHANCE = 1e-3  # that scattered faults would all lie in a region that is named
_MIN_COVERED = 0.75  # of a region's indices, that have a wrong element
_MAX_REGIONS = 3


def summarise(mask: torch.Tensor, got: torch.Tensor, expected: torch.Tensor, output: str = "") -> WrongElements:
    if got.dtype is PACKED:  # an input's bytes; outputs are unpacked already
        got, expected = unpacked(got), unpacked(expected)
        mask = torch.stack([mask, mask], -1).reshape(got.shape) & (bits(got) != bits(expected))
    first = tuple(map(int, np.unravel_index(int(mask.reshape(-1).view(torch.uint8).argmax()), mask.shape)))
    if got.dtype is torch.bool and int(got.view(torch.uint8)[first]) > 1:  # it would be shown as True
        got, expected = got.view(torch.uint8), expected.view(torch.uint8)
    number, values = how_many(mask), (got[first].item(), expected[first].item())
    regions = tuple(_regions(mask, number))[:_MAX_REGIONS]
    return WrongElements(number, mask.numel(), first, *values, output, shape=tuple(mask.shape), regions=regions)


def _regions(mask: torch.Tensor, number: int) -> Iterator[Region]:
    for dim, size in enumerate(mask.shape):
        others = [each for each in range(mask.dim()) if each != dim]
        if size > 1 and (indices := _pattern(mask.any(others) if others else mask)):
            places = 1 if indices[-1] == size - 1 or indices[0] == 0 else size  # where else it might have lain
            is_an_edge = number > 1 and mask.dim() == 1 and places == 1
            if len(indices) < size and (is_an_edge or places * (len(indices) / size) ** number < _BY_CHANCE):
                yield Region(dim, indices)


def _pattern(touched: torch.Tensor) -> range | None:
    """The least range that holds every index, if they fill most of it."""
    count, marks = how_many(touched), touched.view(torch.uint8)
    first, last = int(marks.argmax()), len(marks) - 1 - int(marks.flip(0).argmax())
    step = 1
    if 2 < count <= (last - first) // 2 + 1 and len(touched) < 2**24:
        step = math.gcd(*(touched.nonzero().flatten() - first).diff().unique().tolist())
    indices = range(first, last + 1, step)
    is_periodic = step == 1 or last + step >= len(touched)
    return indices if is_periodic and count >= _MIN_COVERED * len(indices) else None
