"""Estimates the change in each time between two runs, and its variance. A change is ln(new / baseline)."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..results.arrays import Flags, Floats, Integers, lengths, medians, ranked, rounds_matrix
from ..results.schema import ROUNDS_OF, Row
from .criteria import KERNEL, Metric
from .matching import Pair
from .noise import Noise, NoiseClass, classify, measure_noise
from .verdicts import Basis

_MIN_ROUNDS = 3  # the fewest in which an outlier can be told from the rest
_MIN_OUTLIER_DISTANCE = 0.12  # of a log time from the median; a nearer round may be the kernel's second mode
# Other work on the machine can stall several rounds of either side, so this share of paired differences may be clipped.
# Unpaired rounds have only one clipped, since several slow ones may be the kernel's second mode.
_MAX_PAIRED_OUTLIER_SHARE = 0.25
_MAX_DOF = 12  # the noise between runs has heavy tails, which more rounds do not reveal; a judgement


@dataclass(frozen=True)
class Estimates:
    """The changes in one metric, as arrays with an element for each pair of rows."""

    metric: Metric
    pairs: Sequence[Pair]  # those that have the metric on both sides
    indices: list[int]  # where they are among all the pairs
    kernel_ids: Integers  # the same number for rows of one operator and backend
    classes: NDArray[np.object_]  # of NoiseClass
    noise: dict[NoiseClass, Noise]
    basis: NDArray[np.object_]  # of Basis
    base_us: Floats
    new_us: Floats
    change: Floats
    cancelled: Floats  # the control's move, which was taken out of `change`
    variance: Floats  # of `change`; NaN where a side has too few rounds
    dof: Floats  # the degrees of freedom of `variance`
    burst_variance: Floats  # the part of `variance` from a burst of noise, which many cases may share
    repeats: Integers  # the fresh processes in which a gate measured the row again
    is_secondary: Flags  # the pair has a kernel time, and this is another metric


class Means(NamedTuple):
    """The mean log time of each row, with its uncertainty."""

    mean: Floats
    variance: Floats  # of the mean; NaN where a row has too few rounds
    dof: Floats


def estimate(
    pairs: Sequence[Pair], metric: Metric, *, interleaved: bool, noise: dict[NoiseClass, Noise] | None = None
) -> Estimates:
    """Returns the change in one metric, and its variance, for each pair of rows that has the metric.

    `interleaved` says that the two sides took their rounds in turn, so that drift cancels without the control.
    `noise` replaces the estimate of the noise between runs, for when these pairs are too few to give one.
    """
    time = attrgetter(metric.column)
    indices = [index for index, (base_row, new_row) in enumerate(pairs) if time(base_row) and time(new_row)]
    pairs = [pairs[index] for index in indices]
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    (base_us, new_us), (base, new) = _times_and_log_rounds(sides, metric.column)
    controls_us, control_rounds = _times_and_log_rounds(sides, metric.control_column, base.shape[1])
    base_control, new_control = map(_align_control, (base, new), control_rounds, controls_us)
    classes = classify(np.array([row.timer for row in sides[0]], dtype=object), base_us, metric, interleaved)
    is_secondary = np.array([metric is not KERNEL and bool(a.kernel_us and b.kernel_us) for a, b in pairs], dtype=bool)

    if interleaved:
        basis = np.full(len(pairs), Basis.INTERLEAVED, dtype=object)
        raw = adjusted = means(new - base, _MAX_PAIRED_OUTLIER_SHARE)
        move = means(new_control - base_control, _MAX_PAIRED_OUTLIER_SHARE).mean
    else:
        basis = _choose_basis(sides, controls_us)
        raw = difference(means(new), means(base))
        adjusted = difference(means(new - new_control), means(base - base_control))
        move = np.where(basis == Basis.CONTROL, raw.mean - adjusted.mean, np.nan)

    noise = {**measure_noise(classes, move, adjusted.mean, raw.mean), **(noise or {})}
    spread, burst = np.zeros((2, len(pairs)))
    is_cancelled = np.zeros(len(pairs), dtype=bool)
    for kind, level in noise.items():
        alike = classes == kind
        implausible = alike & (basis == Basis.CONTROL) & ~level.is_plausible(move, kind)
        basis[implausible] = Basis.CONTROL_MOVED
        # Whatever moved the control so far may have moved the kernel as far.
        in_burst = implausible & (is_secondary | kind.comes_in_bursts)
        burst[in_burst] = move[in_burst]

        has_control = alike & (basis == Basis.CONTROL)
        is_cancelled |= has_control & level.is_worth_cancelling(move) if metric is KERNEL else has_control
        measured = np.where(has_control[alike], level.adjusted_spread, level.spread)
        spread[alike] = np.maximum(measured, kind.min_spread(base_us[alike]))
        if kind is NoiseClass.CPU:
            spread[alike] = np.maximum(spread[alike], level.cpu_process_offset)

    chosen = Means(*np.where(is_cancelled, adjusted, raw))
    variance = chosen.variance + spread**2 + burst**2
    # Welch-Satterthwaite, with the noise between runs taken as known; but no more than the rounds could give.
    dof = chosen.dof * (variance / np.maximum(chosen.variance, 1e-12)) ** 2
    dof = np.minimum(dof, np.minimum(lengths(base) + lengths(new) - 2, _MAX_DOF))
    return Estimates(
        metric=metric,
        pairs=pairs,
        indices=indices,
        kernel_ids=_number_kernels(sides[1]),
        classes=classes,
        noise=noise,
        basis=basis,
        base_us=base_us,
        new_us=new_us,
        change=chosen.mean,
        cancelled=np.where(is_cancelled, move, 0.0),
        variance=variance,
        dof=dof,
        burst_variance=burst**2,
        repeats=np.zeros(len(pairs), dtype=np.int64),
        is_secondary=is_secondary,
    )


def means(logs: Floats, outlier_share: float = 0) -> Means:
    """Returns the winsorised mean of each row of a NaN-padded matrix of log times, with its variance.

    At most `outlier_share` of a row's rounds are clipped as outliers, or one round if that is more.
    """
    sizes = lengths(logs)
    enough = np.where(sizes >= _MIN_ROUNDS, sizes, np.nan)
    winsorised = _winsorise(logs, np.maximum(outlier_share * sizes, 1).astype(np.int64))
    mean = np.nansum(winsorised, axis=1) / np.where(sizes, sizes, np.nan)
    squares = np.nansum((winsorised - mean[:, None]) ** 2, axis=1)
    # After two or more rounds are clipped, the sample variance understates the variance of the mean.
    unclipped = (np.abs(winsorised - logs) < 1e-12).sum(axis=1)
    correction = np.maximum((enough - 1) / unclipped, 1) ** 2
    return Means(mean, correction * squares / (enough - 1) / enough, enough - 1)


def difference(new: Means, base: Means) -> Means:
    """Returns the difference of two independent means, with Welch's degrees of freedom."""
    variance = new.variance + base.variance
    weight = new.variance**2 / new.dof + base.variance**2 / base.dof
    dof = np.divide(variance**2, weight, out=new.dof + base.dof, where=weight > 0)
    return Means(new.mean - base.mean, variance, dof)


def _winsorise(logs: Floats, outliers: Integers) -> Floats:
    """Clips each row's outliers to the distance of the next furthest value from the median, or to 12% if that is more.

    Row i has `outliers[i]` of them.
    """
    middle = medians(logs)[:, None]
    reach = np.maximum(ranked(np.abs(logs - middle), lengths(logs) - 1 - outliers).T, _MIN_OUTLIER_DISTANCE)
    return np.asarray(np.clip(logs, middle - reach, middle + reach))


def _choose_basis(sides: Sequence[Sequence[Row]], controls_us: Floats) -> NDArray[np.object_]:
    """Returns `Basis.CONTROL` for each pair whose two controls are comparable, and otherwise the reason why not."""
    basis = np.full(len(sides[0]), Basis.CONTROL, dtype=object)
    basis[_differs(sides, "timer")] = Basis.OTHER_TIMER
    basis[_differs(sides, "torch")] = Basis.OTHER_TORCH
    basis[np.isnan(controls_us).any(axis=0)] = Basis.NO_CONTROL
    return basis


def _number_kernels(rows: Sequence[Row]) -> Integers:
    numbers: dict[tuple[str, str], int] = {}
    return np.array([numbers.setdefault((row.op, row.backend), len(numbers)) for row in rows], dtype=np.int64)


def _differs(sides: Sequence[Sequence[Row]], column: str) -> Flags:
    """Whether each pair has a value in `column` on both sides, and the two differ."""
    base, new = (np.array(list(map(attrgetter(column), rows)), dtype=object) for rows in sides)
    return np.asarray((base != new) & (base != "") & (new != ""))


def _times_and_log_rounds(sides: Sequence[Sequence[Row]], column: str, width: int = 1) -> tuple[Floats, Floats]:
    """Returns a column's times as [side, row], and the logarithms of its rounds as [side, row, round].

    Where either side has no rounds, both get their stated time as their only round.
    """
    rows = [*sides[0], *sides[1]]
    times = np.array(list(map(attrgetter(column), rows)), dtype=float).reshape(2, -1)
    matrix = rounds_matrix(list(map(attrgetter(ROUNDS_OF[column]), rows)), width)
    rounds = matrix.reshape(2, -1, matrix.shape[1])
    lacking = np.isnan(rounds[:, :, 0]).any(axis=0)
    rounds[:, lacking] = np.nan
    rounds[:, lacking, 0] = times[:, lacking]
    return times, np.log(rounds)


def _align_control(kernel: Floats, control: Floats, stated_us: Floats) -> Floats:
    """Returns the control's log time for each round of the kernel, or its stated time if their rounds do not pair."""
    paired = lengths(kernel) == lengths(control)
    return np.where(paired[:, None], control[:, : kernel.shape[1]], np.log(stated_us)[:, None])
