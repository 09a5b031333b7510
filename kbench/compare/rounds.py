"""From rounds to a mean and its uncertainty, for many rows at once. Everything is in logarithms."""

from typing import NamedTuple

import numpy as np

from ..results.arrays import Floats, lengths, medians, ranked

_FEWEST_ROUNDS = 3
# A lone round further than this from the median was disturbed. A nearer one may be the kernel's other mode.
_DISTURBED = 0.12


class Means(NamedTuple):
    """Where a row has too few rounds, `variance` is NaN."""

    mean: Floats
    variance: Floats  # of the mean
    freedom: Floats  # the variance's degrees of freedom


def means(logs: Floats) -> Means:
    """Of each row of a matrix that is padded with NaN."""
    sizes = lengths(logs)
    enough = np.where(sizes >= _FEWEST_ROUNDS, sizes, np.nan)
    winsorised = winsorise(logs)
    mean = np.nansum(winsorised, axis=1) / np.where(sizes, sizes, np.nan)
    squares = np.nansum((winsorised - mean[:, None]) ** 2, axis=1)
    return Means(mean, squares / (enough - 1) / enough, enough - 1)


def winsorise(logs: Floats) -> Floats:
    """Pulls in each row's wildest value, if it stands alone."""
    middle = medians(logs)[:, None]
    reach = np.maximum(ranked(np.abs(logs - middle), lengths(logs) - 2).T, _DISTURBED)
    return np.asarray(np.clip(logs, middle - reach, middle + reach))


def difference(new: Means, base: Means) -> Means:
    """Of independent means, by Welch's approximation."""
    variance = new.variance + base.variance
    weight = new.variance**2 / new.freedom + base.variance**2 / base.freedom
    freedom = np.divide(variance**2, weight, out=new.freedom + base.freedom, where=weight > 0)
    return Means(new.mean - base.mean, variance, freedom)
