"""How large a slowdown a comparison could have missed."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.special import stdtrit

from ..model.job import Key
from ..results.arrays import Floats
from .estimates import Estimates
from .metrics import HOST
from .significance import FALSE_ALARM_RATE, GROUP_FREEDOM, OVERSHOOT, bars, group
from .verdicts import Sensitivity

_POWER = 1.28  # standard errors, for nine times in ten
_FAR = 7.0  # the logarithm of a slowdown that nobody needs a test for


def sensitivity(metrics: Sequence[Estimates], threshold: float, repeats: int) -> Sensitivity | None:
    """Returns the least slowdown that would have been called a regression nine times in ten.

    `repeats` is how many independent measurements a gate would make of a suspect.
    """
    limit, groups = math.log1p(threshold), list(map(group, metrics))
    row_tests, group_tests = sum(len(each.pairs) for each in metrics), sum(len(each.members) for each in groups)
    alone, together = [], []
    for each, like in zip(metrics, groups, strict=True):
        if each.metric is HOST or not each.pairs:
            continue
        limits, floors_us = bars(each, limit)
        least = np.maximum(limits, np.log1p(floors_us / each.base_us))
        more = np.where(each.repeats > 0, 1, max(repeats, 1))
        rows = _detectable(least, each.variance, each.cancelled, each.freedom, row_tests, more)
        alone += rows[~each.is_secondary].tolist()
        if like.members:
            found = _detectable(limit, like.variance, like.cancelled, GROUP_FREEDOM, group_tests, 1)
            together += [
                max(slowdown, math.expm1(least[members].min()))
                for members, slowdown in zip(like.members, found.tolist(), strict=True)
                if not each.is_secondary[members].any()
            ]
    if not alone:
        return None
    return Sensitivity(float(np.median(alone)), max(alone), float(np.median(together)) if together else None)


def not_ruled_out(metrics: Sequence[Estimates], slowdown: float) -> set[Key]:
    """Returns the rows whose time may have grown by `slowdown`, by a one-sided 99% confidence bound."""
    found = set()
    for each in (each for each in metrics if each.metric is not HOST and each.pairs):
        highest = each.change + stdtrit(each.freedom, 1 - FALSE_ALARM_RATE) * np.sqrt(each.variance)
        # A slowdown below the metric's floor would not count.
        least = np.log1p(np.maximum(slowdown, each.metric.floor_us / each.base_us))
        found |= {row.key for _, row in compress(each.pairs, (highest >= least) & ~each.is_secondary)}
    return found


def _detectable(
    least: Floats | float, variance: Floats, cancelled: Floats, freedom: Floats | int, tests: int, repeats: Floats | int
) -> Floats:
    """Returns the least slowdown that looks large enough in the first pass and is significant after the repeats.

    A row with no rounds needs only the first of these.
    """
    error = np.nan_to_num(np.sqrt(variance))
    errors_needed = _POWER - stdtrit(np.nan_to_num(freedom, nan=1), FALSE_ALARM_RATE / tests)
    size = np.maximum(least + _POWER * error, errors_needed * error / np.sqrt(repeats)) + OVERSHOOT * np.abs(cancelled)
    return np.asarray(np.expm1(np.minimum(size, _FAR)))
