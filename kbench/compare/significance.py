"""Which changes are real: large enough, and unlikely to be noise given how many cases were looked at."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit
from scipy.stats import false_discovery_control

from ..results.arrays import Flags, Floats, Integers, split_by
from .estimates import Estimates
from .metrics import SECONDARY_FLOOR_US, SECONDARY_THRESHOLD
from .verdicts import Verdict

FALSE_ALARM_RATE = 0.01
CONFIDENCE = 0.95
OVERSHOOT = 0.5  # a kernel may feel a change in the machine this much more than its control does
_SAME_EXCLUDES = 2  # thresholds
_SMALLEST_GROUP = 8
# The cases of one process share its luck, so a group counts as only a few, and as more over several processes.
_GROUP_COUNTS_AS, _REPEATED_GROUP_COUNTS_AS = 4, 10
GROUP_FREEDOM = 30


class Judged(NamedTuple):
    verdicts: NDArray[np.object_]
    low: Floats
    high: Floats
    looks_slower: Flags  # past the threshold and the floor, significant or not
    leans_slower: Flags  # and its whole interval lies above no change
    with_group: Flags  # significant only together with the operator's other cases


class Groups(NamedTuple):
    members: list[Integers]
    change: Floats
    cancelled: Floats
    variance: Floats


def judge(metrics: Sequence[Estimates], threshold: float) -> list[Judged]:
    limit = math.log1p(threshold)
    groups = [group(each) for each in metrics]
    slower, faster = (_confirm(metrics, groups, limit, sign) for sign in (1, -1))

    judged = []
    for each, (up, up_alone), (down, down_alone) in zip(metrics, slower, faster, strict=True):
        margin = stdtrit(each.freedom, (1 + CONFIDENCE) / 2) * np.sqrt(each.variance)
        looks_slower = _is_large(each, each.change, limit, 1)
        small = ~looks_slower & ~_is_large(each, -each.change, limit, -1)
        may_be_large = _is_large(each, (np.abs(each.change) + margin) / _SAME_EXCLUDES, limit, 1)
        unmoved = (each.change == 0) & (each.cancelled == 0)  # one measurement, met twice
        verdicts = np.full(len(each.pairs), Verdict.INCONCLUSIVE, dtype=object)
        verdicts[(small & ~may_be_large) | unmoved] = Verdict.SAME
        verdicts[up], verdicts[down] = Verdict.REGRESSED, Verdict.IMPROVED
        with_group = (up & ~up_alone) | (down & ~down_alone)
        low, high = each.change - margin, each.change + margin
        judged.append(Judged(verdicts, low, high, looks_slower, looks_slower & ~(low <= 0), with_group))
    return judged


def _confirm(
    metrics: Sequence[Estimates], groups: Sequence[Groups], limit: float, sign: int
) -> list[tuple[Flags, Flags]]:
    """For each metric: the rows that changed in the direction of `sign`, and those that show it by themselves."""
    assured = [_assured(each.change, each.cancelled, sign) for each in metrics]
    group_assured = [_assured(each.change, each.cancelled, sign) for each in groups]
    rows_significant = _discoveries(
        [_p_value(size, each.variance, each.freedom) for size, each in zip(assured, metrics, strict=True)]
    )
    groups_significant = _discoveries(
        [_p_value(size, each.variance, GROUP_FREEDOM) for size, each in zip(group_assured, groups, strict=True)]
    )

    confirmed = []
    for index, each in enumerate(metrics):
        large = _is_large(each, assured[index], limit, sign)
        alone = large & (rows_significant[index] | np.isnan(each.variance))
        in_moved_group = np.zeros_like(large)
        for moved in np.flatnonzero(groups_significant[index] & (group_assured[index] > limit)):
            in_moved_group[groups[index].members[moved]] = True
        confirmed.append((alone | (large & in_moved_group), alone))
    return confirmed


def _assured(change: Floats, cancelled: Floats, sign: int) -> Floats:
    """The least that the change in one direction can be, whether the control's move applies not at all or amply."""
    return sign * change - np.maximum(-sign * cancelled, OVERSHOOT * sign * cancelled)


def _is_large(estimates: Estimates, size: Floats, limit: float, sign: int) -> Flags:
    microseconds = sign * estimates.base_us * np.expm1(sign * size)
    limits, floors_us = bars(estimates, limit)
    return (size > limits + 1e-9) & (microseconds >= floors_us)


def bars(estimates: Estimates, limit: float) -> tuple[Floats, Floats]:
    """The threshold and the floor of each row."""
    limits = np.where(estimates.is_secondary, max(limit, math.log1p(SECONDARY_THRESHOLD)), limit)
    return limits, np.where(estimates.is_secondary, SECONDARY_FLOOR_US, estimates.metric.floor_us)


def _p_value(size: Floats, variance: Floats, freedom: Floats | float) -> Floats:
    return np.asarray(stdtr(freedom, -size / np.sqrt(variance)))


def _discoveries(families: Sequence[Floats]) -> list[Flags]:
    """Benjamini and Hochberg's procedure, over all the p-values that are not NaN."""
    p_values = np.concatenate(families)
    known, found = ~np.isnan(p_values), np.zeros(len(p_values), dtype=bool)
    found[known] = false_discovery_control(p_values[known]) <= FALSE_ALARM_RATE
    return np.split(found, np.cumsum([len(family) for family in families[:-1]]))


def group(estimates: Estimates) -> Groups:
    """An operator's like cases. A change in the code that they share shows in their median long before in any one."""
    members = []
    for kind in estimates.noise:
        alike = np.flatnonzero((estimates.classes == kind) & ~np.isnan(estimates.variance))
        members += [alike[each] for each in split_by(estimates.kernels[alike]) if len(each) >= _SMALLEST_GROUP]

    def medians(values: Floats | Integers) -> Floats:
        return np.array([np.median(values[indices]) for indices in members])

    cases = np.where(medians(estimates.repeats) > 1, _REPEATED_GROUP_COUNTS_AS, _GROUP_COUNTS_AS)
    own = estimates.variance * estimates.own_share
    variance = medians(estimates.variance - own) / cases + medians(own) / np.array(list(map(len, members)))
    variance = np.maximum(variance, medians(estimates.shared_variance))
    return Groups(members, medians(estimates.change), medians(estimates.cancelled), variance)
