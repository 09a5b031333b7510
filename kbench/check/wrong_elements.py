"""Follows the wrong elements of an output through further calls, to tell an effect from run-to-run variation."""

import math
from collections.abc import Callable, Sequence

import torch

from ..calls.inputs import is_inexact
from ..numerics import elements
from .trials import TRIALS

_MAX_SAMPLED_IN_WINDOW = 4096  # wrong elements
_MIN_CHANGE_OVER_ERROR = 1 / 16  # a smaller change does not explain the error
_MIN_CHANGE_OVER_VARIATION = 4  # where variation is the largest difference between two calls under one condition
_MIN_FOLLOWING = 1 / 2  # of the wrong elements, for a cause to be that of the failure
_MIN_HEALED = 1 / 4  # of the wrong elements, in each repeat of a kernel whose faults come and go


class WrongSample:
    """An evenly spaced sample of an output's wrong elements. Its methods take whole outputs."""

    def __init__(self, mask: torch.Tensor, got: torch.Tensor, expected: torch.Tensor) -> None:
        self._places = [(window, _spaced(mask[window])) for window in elements.windows(mask.shape)]
        self._expected = self._take(expected)
        self._error = _distance(self._take(got), self._expected)

    def follows(self, changed: Callable[[], torch.Tensor], unchanged: Callable[[], torch.Tensor]) -> bool:
        """Whether most wrong elements follow a condition. The two functions call the kernel with it and without it.

        An element follows if every call with the condition differs from every call without it, by a good part of the
        element's error and by several times as much as any two calls on one side differ.
        """
        seen: dict[bool, list[torch.Tensor]] = {True: [], False: []}
        effect, variation = torch.full_like(self._error, math.inf), torch.zeros_like(self._error)
        for has_condition in TRIALS:
            new = self._take(changed() if has_condition else unchanged())
            for old in seen[has_condition]:
                variation = variation.maximum(_distance(new, old))
            for old in seen[not has_condition]:
                effect = effect.minimum(_distance(new, old))
            seen[has_condition].append(new)
            is_clear = effect > _MIN_CHANGE_OVER_VARIATION * variation
            if _share(is_clear & (effect >= _MIN_CHANGE_OVER_ERROR * self._error)) < _MIN_FOLLOWING:
                return False
        return True

    def comes_and_goes(self, repeats: Sequence[torch.Tensor]) -> bool:
        """Whether other elements are wrong in each repeat of one call, as in a race, and unlike in a reordered sum."""
        taken = [self._take(each) for each in repeats]
        healed = [_distance(each, self._expected) < _MIN_CHANGE_OVER_ERROR * self._error for each in taken]
        if min(map(_share, healed)) < _MIN_HEALED:
            return False
        first, *others = repeats
        least_change = _MIN_CHANGE_OVER_ERROR * float(self._error.median())
        windows = [window for window, _ in self._places]
        return any(_differs_by(first[window], each[window], least_change) for each in others for window in windows)

    def _take(self, output: torch.Tensor) -> torch.Tensor:
        parts = (elements.bits(output[window]).reshape(-1)[places] for window, places in self._places)
        return torch.cat(list(parts)).view(output.dtype)


def _spaced(mask: torch.Tensor) -> torch.Tensor:
    """Returns the flat indices of some of a mask's true elements."""
    places = mask.reshape(-1).nonzero().flatten()
    return places[:: len(places) // _MAX_SAMPLED_IN_WINDOW + 1].clone()


def _distance(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Returns |left - right|. Between unequal integers, or a NaN and a number, that is infinite."""
    is_same = elements.bits(left) == elements.bits(right)
    if not is_inexact(left):
        return torch.where(is_same, 0.0, math.inf).double()
    gap = (left.double() - right.double()).abs().nan_to_num(math.inf, math.inf)
    return gap.masked_fill(is_same | (left.isnan() & right.isnan()), 0)


def _differs_by(left: torch.Tensor, right: torch.Tensor, least: float) -> bool:
    largest = float(_distance(left, right).max())
    return largest > 0 and largest >= least


def _share(mask: torch.Tensor) -> float:
    return int(mask.sum()) / len(mask)
