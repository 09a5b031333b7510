"""The size of a kernel's errors on a call that passed, by which later calls are judged if a tolerance is costly.

Only a pass can come of this. A call whose errors are larger gets a tolerance of its own.
"""

import math
from typing import NamedTuple

import torch

from ..calls.inputs import is_inexact
from ..calls.outputs import Outputs
from . import elements
from .estimates import median_size

_MAX_GROWTH = 3.0  # a right kernel's largest error typically uses a fifth to a third of the limit for one element


class _Level(NamedTuple):
    """Two norms of |g - r| / hypot(r, median |r|), for a kernel's output g and the reference's r."""

    largest: float
    rms: float


class ErrorLevels:
    """Remembers how far each output of a right call was from the reference's."""

    def __init__(self, got: Outputs, expected: Outputs, margin: float) -> None:
        """Takes a call that used the share `margin` of its tolerance. No later RMS error may use more than all."""
        levels = {name: _level(got[name], each) for name, each in expected.items()}
        rms_growth = min(_MAX_GROWTH, 1 / margin)
        self._limits = {name: _Level(x.largest * _MAX_GROWTH, x.rms * rms_growth) for name, x in levels.items()}

    def cover(self, got: Outputs, expected: Outputs) -> bool:
        """Whether another call's errors are no larger, but for chance."""
        return expected.keys() == self._limits.keys() and all(
            now <= limit < math.inf
            for name, each in expected.items()
            for now, limit in zip(_level(got[name], each), self._limits[name], strict=True)
        )


def _level(got: torch.Tensor, expected: torch.Tensor) -> _Level:
    """Returns an output's error level. It is infinite for an integer, a NaN or an infinity that differs."""
    if (differs := elements.differing(got, expected)) is None:
        return _Level(0.0, 0.0)
    if not is_inexact(expected):
        return _Level(math.inf, math.inf)
    usual = expected.new_tensor(median_size(expected), dtype=torch.float64)
    largest = squares = 0.0
    for window in elements.windows(expected.shape):
        actual, wanted = got[window].double(), expected[window].double()
        errors = ((actual - wanted).abs_() / wanted.hypot(usual)).nan_to_num_(math.inf, math.inf)
        errors.masked_fill_(~differs[window] | (actual == wanted), 0)
        largest, squares = max(largest, float(errors.max())), squares + float(errors.square_().sum())
    return _Level(largest, math.sqrt(squares / expected.numel()))
