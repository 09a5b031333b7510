"""Power analysis: how large a slowdown a comparison could have missed."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.special import stdtrit

from ..model.job import Key
from ..results.arrays import Floats
from .criteria import HOST
from .estimates import Estimates
from .significance import DRIFT_MARGIN, FALSE_ALARM_RATE, GROUP_DOF, group
from .verdicts import Sensitivity

_POWER_Z = 1.28  # the 90% quantile of the normal distribution, for a power of 90%
_MAX_LOG_SLOWDOWN = 7.0  # about 1,000x; it keeps the figure of a very noisy case finite


def sensitivity(metrics: Sequence[Estimates], threshold: float, repeats: int) -> Sensitivity | None:
    """Returns the least slowdown that would have been called a regression nine times in ten.

    `repeats` is how many independent measurements a gate would make of a suspect.
    """
    log_threshold, groups = math.log1p(threshold), list(map(group, metrics))
    row_tests, group_tests = sum(len(each.pairs) for each in metrics), sum(len(each.members) for each in groups)
    alone, together = [], []
    for each, grouped in zip(metrics, groups, strict=True):
        if each.metric is HOST or not each.pairs:
            continue
        least = np.maximum(log_threshold, np.log1p(each.metric.floor_us / each.base_us))
        samples = np.where(each.repeats > 0, 1, max(repeats, 1))
        rows = _detectable(least, each.variance, each.cancelled, each.dof, row_tests, samples)
        alone += rows[~each.is_secondary].tolist()
        if grouped.members:
            found = _detectable(log_threshold, grouped.variance, grouped.cancelled, GROUP_DOF, group_tests, 1)
            together += [
                max(slowdown, math.expm1(least[members].min()))
                for members, slowdown in zip(grouped.members, found.tolist(), strict=True)
                if not each.is_secondary[members].any()
            ]
    if not alone:
        return None
    return Sensitivity(float(np.median(alone)), max(alone), float(np.median(together)) if together else None)


def not_ruled_out(metrics: Sequence[Estimates], slowdown: float) -> set[Key]:
    """Returns the rows whose time may have grown by `slowdown`, by a one-sided 99% confidence bound."""
    found = set()
    for each in metrics:
        if each.metric is HOST or not each.pairs:
            continue
        highest = each.change + stdtrit(each.dof, 1 - FALSE_ALARM_RATE) * np.sqrt(each.variance)
        # A slowdown below the metric's floor would not count.
        least = np.log1p(np.maximum(slowdown, each.metric.floor_us / each.base_us))
        found |= {row.key for _, row in compress(each.pairs, (highest >= least) & ~each.is_secondary)}
    return found


def _detectable(
    least: Floats | float, variance: Floats, cancelled: Floats, dof: Floats | int, tests: int, repeats: Floats | int
) -> Floats:
    """Returns the least slowdown that looks large enough in the first pass and is significant after the repeats.

    A row with no rounds needs only the first of these.
    """
    error = np.nan_to_num(np.sqrt(variance))
    errors_needed = _POWER_Z - stdtrit(np.nan_to_num(dof, nan=1), FALSE_ALARM_RATE / tests)
    size = np.maximum(least + _POWER_Z * error, errors_needed * error / np.sqrt(repeats))
    size += DRIFT_MARGIN * np.abs(cancelled)
    return np.asarray(np.expm1(np.minimum(size, _MAX_LOG_SLOWDOWN)))
