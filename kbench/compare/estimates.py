"""How much each time changed, and how far that figure can be trusted. Changes are logarithms of new over base."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from ..results.schema import ROUNDS_OF, Rounds, Row
from .matching import Pair
from .metrics import Metric
from .noise import Noise, NoiseClass, classify, measure_noise
from .rounds import Floats, Means, difference, log_means
from .verdicts import Basis


@dataclass(frozen=True)
class Estimates:
    """One metric of many pairs of rows. Where a side has no rounds, `variance` is NaN."""

    metric: Metric
    pairs: Sequence[Pair]
    classes: Sequence[NoiseClass]
    noise: dict[NoiseClass, Noise]
    basis: NDArray[np.object_]
    base_us: Floats
    new_us: Floats
    change: Floats
    cancelled: Floats  # the control's move, which was taken out of `change`
    variance: Floats
    freedom: Floats
    repeats: NDArray[np.int64]


def estimate(
    pairs: Sequence[Pair], metric: Metric, *, interleaved: bool, noise: dict[NoiseClass, Noise] | None = None
) -> Estimates:
    """`interleaved` says that the two sides took their rounds in turn. `noise` comes from a larger, earlier run."""
    time, control = attrgetter(metric.column), attrgetter(metric.control_column)
    pairs = [pair for pair in pairs if time(pair[0]) and time(pair[1])]
    base, new = ([pair[side] for pair in pairs] for side in (0, 1))
    base_us, new_us = (np.array([time(row) for row in rows], dtype=float) for rows in (base, new))
    classes = [classify(row, metric) for row in base]
    basis = np.array([_basis(*pair, bool(control(pair[0]) and control(pair[1]))) for pair in pairs], dtype=object)

    base_rounds, new_rounds = _comparable_rounds(base, new, metric.column)
    base_control, new_control = _control_rounds(base, base_rounds, metric), _control_rounds(new, new_rounds, metric)
    if interleaved:
        raw = adjusted = log_means(new_rounds, base_rounds)
        move = log_means(new_control, base_control).mean
    else:
        raw = difference(log_means(new_rounds), log_means(base_rounds))
        adjusted = difference(log_means(new_rounds, new_control), log_means(base_rounds, base_control))
        move = np.where(basis == Basis.NO_CONTROL, np.nan, raw.mean - adjusted.mean)

    noise = {**measure_noise(classes, move, adjusted.mean), **(noise or {})}
    if interleaved:
        basis[:] = Basis.INTERLEAVED
    else:
        plausible = [noise[kind].is_plausible(each) for kind, each in zip(classes, move.tolist(), strict=True)]
        basis[(basis == Basis.CONTROL) & ~np.array(plausible, dtype=bool)] = Basis.CONTROL_MOVED

    controlled = basis == Basis.CONTROL
    chosen = Means(*np.where(controlled, adjusted, raw))
    spreads = np.array([(noise[kind].adjusted_spread, noise[kind].spread) for kind in classes]).reshape(-1, 2)
    jitter = np.array([kind.jitter_us for kind in classes]) / base_us
    between_runs = np.maximum(np.where(controlled, *spreads.T), jitter) ** 2
    variance = chosen.variance + between_runs
    # The part between runs is known from many cases, but its tails are heavy: claim no more than the rounds could.
    rounds = np.array([len(one) + len(other) for one, other in zip(base_rounds, new_rounds, strict=True)])
    freedom = np.minimum(chosen.freedom * (variance / np.maximum(chosen.variance, 1e-12)) ** 2, rounds - 2)
    cancelled = np.where(controlled, move, 0.0)
    figures = base_us, new_us, chosen.mean, cancelled, variance, freedom
    return Estimates(metric, pairs, classes, noise, basis, *figures, repeats=np.zeros(len(pairs), dtype=np.int64))


def _basis(base: Row, new: Row, has_control: bool) -> Basis:
    if not has_control:
        return Basis.NO_CONTROL
    if base.torch and new.torch and base.torch != new.torch:
        return Basis.OTHER_TORCH
    if base.timer and new.timer and base.timer != new.timer:
        return Basis.OTHER_TIMER
    return Basis.CONTROL


def _comparable_rounds(base: Sequence[Row], new: Sequence[Row], column: str) -> tuple[list[Rounds], list[Rounds]]:
    """Where either side has no rounds, both are represented by their stated time."""
    time, rounds = attrgetter(column), attrgetter(ROUNDS_OF[column])
    both = [bool(rounds(one) and rounds(other)) for one, other in zip(base, new, strict=True)]

    def side(rows: Sequence[Row]) -> list[Rounds]:
        return [rounds(row) if usable else (time(row),) for row, usable in zip(rows, both, strict=True)]

    return side(base), side(new)


def _control_rounds(rows: Sequence[Row], kernel_rounds: Sequence[Rounds], metric: Metric) -> list[Rounds]:
    time, rounds = attrgetter(metric.control_column), attrgetter(ROUNDS_OF[metric.control_column])
    return [
        rounds(row) if len(rounds(row)) == len(kernel) else (time(row) or math.nan,)
        for row, kernel in zip(rows, kernel_rounds, strict=True)
    ]
