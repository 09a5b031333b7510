"""Tests which changes in time are real: past the threshold, and significant after correction for multiple tests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit
from scipy.stats import false_discovery_control

from ..results.arrays import Flags, Floats, Integers, split_by
from .estimates import Estimates
from .verdicts import Verdict

FALSE_ALARM_RATE = 0.01  # of a whole comparison of unchanged code; a CI job that fails more often gets ignored
CONFIDENCE = 0.95  # of the reported intervals
DRIFT_MARGIN = 0.5  # of the control's move; a kernel's Python feels a busy host more than torch's C++ does
GROUP_DOF = 30  # a group's variance rests on many cases, so its t distribution is close to normal
_MIN_GROUP_CASES = 8  # with fewer, a median is little surer than one case
_MAX_SAME_IN_THRESHOLDS = 2  # "same" needs the whole interval within this; one threshold would leave most inconclusive


class Judged(NamedTuple):
    """The verdict and the confidence interval of each change in one metric."""

    verdicts: NDArray[np.object_]
    low: Floats
    high: Floats
    looks_slower: Flags  # past the threshold and the floor, significant or not
    leans_slower: Flags  # and its whole interval lies above no change
    with_group: Flags  # significant only together with the operator's other cases


class Groups(NamedTuple):
    """The median change of each group of cases that share an operator, a backend and a class of noise."""

    members: list[Integers]
    change: Floats
    cancelled: Floats
    variance: Floats


def judge(metrics: Sequence[Estimates], threshold: float) -> list[Judged]:
    """Returns the verdicts for each metric. All their tests share one false discovery rate."""
    log_threshold = math.log1p(threshold)
    groups = [group(each) for each in metrics]
    slower, faster = (_confirm(metrics, groups, log_threshold, sign) for sign in (1, -1))

    judged = []
    for each, (up, up_alone), (down, down_alone) in zip(metrics, slower, faster, strict=True):
        margin = stdtrit(each.dof, (1 + CONFIDENCE) / 2) * np.sqrt(each.variance)
        looks_slower = _is_large(each, each.change, log_threshold, 1)
        small = ~looks_slower & ~_is_large(each, -each.change, log_threshold, -1)
        may_be_large = _is_large(each, (np.abs(each.change) + margin) / _MAX_SAME_IN_THRESHOLDS, log_threshold, 1)
        identical = (each.change == 0) & (each.cancelled == 0)  # both files hold the same measurement
        verdicts = np.full(len(each.pairs), Verdict.INCONCLUSIVE, dtype=object)
        verdicts[(small & ~may_be_large) | identical] = Verdict.SAME
        verdicts[up], verdicts[down] = Verdict.REGRESSED, Verdict.IMPROVED
        with_group = (up & ~up_alone) | (down & ~down_alone)
        low, high = each.change - margin, each.change + margin
        judged.append(Judged(verdicts, low, high, looks_slower, looks_slower & ~(low <= 0), with_group))
    return judged


def group(estimates: Estimates) -> Groups:
    """Groups an operator's like cases, since a change in their shared code shows in their median before in any one."""
    members = []
    for kind in estimates.noise:
        alike = np.flatnonzero((estimates.classes == kind) & ~np.isnan(estimates.variance))
        members += [alike[each] for each in split_by(estimates.kernel_ids[alike]) if len(each) >= _MIN_GROUP_CASES]

    def medians(values: Floats) -> Floats:
        return np.array([np.median(values[indices]) for indices in members])

    sizes = np.array([len(each) for each in members])
    # A burst that hit most of the cases does not average out.
    variance = np.maximum(medians(estimates.variance) / sizes, medians(estimates.burst_variance))
    return Groups(members, medians(estimates.change), medians(estimates.cancelled), variance)


def _confirm(
    metrics: Sequence[Estimates], groups: Sequence[Groups], log_threshold: float, sign: int
) -> list[tuple[Flags, Flags]]:
    """Finds the rows that got slower (`sign` 1) or faster (-1).

    Returns two masks for each metric: all such rows, and those that are significant without their group.
    """
    sizes = [_conservative_size(each.change, each.cancelled, sign) for each in metrics]
    group_sizes = [_conservative_size(each.change, each.cancelled, sign) for each in groups]
    rows_significant = _discoveries(
        [_p_value(size, each.variance, each.dof) for size, each in zip(sizes, metrics, strict=True)]
    )
    groups_significant = _discoveries(
        [_p_value(size, each.variance, GROUP_DOF) for size, each in zip(group_sizes, groups, strict=True)]
    )

    confirmed = []
    for index, each in enumerate(metrics):
        large = _is_large(each, sizes[index], log_threshold, sign)
        alone = large & (rows_significant[index] | np.isnan(each.variance))
        in_moved_group = np.zeros_like(large)
        for moved in np.flatnonzero(groups_significant[index] & (group_sizes[index] > log_threshold)):
            in_moved_group[groups[index].members[moved]] = True
        confirmed.append((alone | (large & in_moved_group), alone))
    return confirmed


def _conservative_size(change: Floats, cancelled: Floats, sign: int) -> Floats:
    """Returns the change towards `sign`: the lesser of the raw change, and the change less 1.5 times the drift.

    `change` has had the drift, `cancelled`, taken out once already.
    """
    return sign * change - np.maximum(-sign * cancelled, DRIFT_MARGIN * sign * cancelled)


def _is_large(estimates: Estimates, size: Floats, log_threshold: float, sign: int) -> Flags:
    """Whether each change of `size`, in the direction of `sign`, passes both the threshold and the metric's floor."""
    microseconds = sign * estimates.base_us * np.expm1(sign * size)
    return (size > log_threshold + 1e-9) & (microseconds >= estimates.metric.floor_us)


def _p_value(size: Floats, variance: Floats, dof: Floats | float) -> Floats:
    """Returns the p-value of a one-sided t-test that `size` is above zero."""
    return np.asarray(stdtr(dof, -size / np.sqrt(variance)))


def _discoveries(families: Sequence[Floats]) -> list[Flags]:
    """Whether each p-value is significant by the Benjamini-Hochberg procedure, run over all the families together."""
    p_values = np.concatenate(families)
    known, found = ~np.isnan(p_values), np.zeros(len(p_values), dtype=bool)
    found[known] = false_discovery_control(p_values[known]) <= FALSE_ALARM_RATE
    return np.split(found, np.cumsum([len(family) for family in families[:-1]]))
