"""From rounds to a mean and its uncertainty, for many rows at once. Everything is in logarithms."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..results.schema import Rounds

Floats = NDArray[np.float64]

FEWEST_ROUNDS = 3
# A lone round further than this from the median was disturbed. A nearer one may be the kernel's other mode.
_DISTURBED = 0.12


class Means(NamedTuple):
    """Where a row has too few rounds, `variance` is NaN."""

    mean: Floats
    variance: Floats  # of the mean
    freedom: Floats  # the variance's degrees of freedom


def log_means(numerators: Sequence[Rounds], denominators: Sequence[Rounds] | None = None) -> Means:
    """Of each row's rounds, or of their ratios by position. A denominator has as many rounds, or a single one."""
    denominators = denominators or [(1.0,)] * len(numerators)
    by_length: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, lengths in enumerate(zip(map(len, numerators), map(len, denominators), strict=True)):
        by_length[lengths].append(index)

    means = Means(*np.full((3, len(numerators)), np.nan))
    for (length, _), indices in by_length.items():
        logs = np.log(np.array([numerators[each] for each in indices]) / [denominators[each] for each in indices])
        if length >= FEWEST_ROUNDS:
            logs = _tame_the_wildest(logs)
            means.variance[indices] = logs.var(axis=1, ddof=1) / length
            means.freedom[indices] = length - 1
        means.mean[indices] = logs.mean(axis=1)
    return means


def _tame_the_wildest(logs: Floats) -> Floats:
    middle = np.median(logs, axis=1, keepdims=True)
    reach = np.maximum(np.sort(np.abs(logs - middle), axis=1)[:, -2:-1], _DISTURBED)
    return np.asarray(np.clip(logs, middle - reach, middle + reach))


def difference(new: Means, base: Means) -> Means:
    """Of independent means, by Welch's approximation."""
    variance = new.variance + base.variance
    weight = new.variance**2 / new.freedom + base.variance**2 / base.freedom
    freedom = np.divide(variance**2, weight, out=new.freedom + base.freedom, where=weight > 0)
    return Means(new.mean - base.mean, variance, freedom)
