"""How much each time changed, and how far that figure can be trusted. Changes are logarithms of new over base."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from ..results.arrays import Flags, Floats, Integers, lengths, rounds_matrix
from ..results.schema import ROUNDS_OF, Row
from .matching import Pair
from .metrics import KERNEL, Metric
from .noise import Noise, NoiseClass, classify, measure_noise
from .rounds import Means, difference, means
from .verdicts import Basis

# Of the controls' spread. On a noisy host, every time of a run can be off by 10% relative to torch.
_SHARED_LUCK = 0.25
_MOST_FREEDOM = 12  # more rounds say no more about the luck of a whole run


@dataclass(frozen=True)
class Estimates:
    """One metric of many pairs of rows. Where a side has no rounds, `variance` is NaN."""

    metric: Metric
    pairs: Sequence[Pair]  # those that have the metric on both sides
    places: list[int]  # where they are among all the pairs
    kernels: Integers  # the same number for rows of one operator and backend
    classes: NDArray[np.object_]
    noise: dict[NoiseClass, Noise]
    basis: NDArray[np.object_]
    base_us: Floats
    new_us: Floats
    change: Floats
    cancelled: Floats  # the control's move, which was taken out of `change`
    variance: Floats
    freedom: Floats
    shared_variance: Floats  # of the luck that all the cases of a run have alike
    repeats: Integers
    is_secondary: Flags  # the pair has a kernel time, and this is not it
    own_share: Floats  # of `variance`: the luck that a case has apart from all the others


def estimate(
    pairs: Sequence[Pair], metric: Metric, *, interleaved: bool, noise: dict[NoiseClass, Noise] | None = None
) -> Estimates:
    """`interleaved` says that the two sides took their rounds in turn. `noise` comes from a larger, earlier run."""
    time = attrgetter(metric.column)
    places = [place for place, (base_row, new_row) in enumerate(pairs) if time(base_row) and time(new_row)]
    pairs = [pairs[place] for place in places]
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    (base_us, new_us), (base, new) = _times_and_log_rounds(sides, metric.column)
    stated_controls, control_rounds = _times_and_log_rounds(sides, metric.control_column, base.shape[1])
    base_control, new_control = map(_beside, (base, new), control_rounds, stated_controls)
    classes = classify(np.array([row.timer for row in sides[0]], dtype=object), base_us, metric)
    basis = np.full(len(pairs), Basis.CONTROL, dtype=object)
    basis[_differs(sides, "timer")] = Basis.OTHER_TIMER
    basis[_differs(sides, "torch")] = Basis.OTHER_TORCH
    basis[np.isnan(stated_controls).any(axis=0)] = Basis.NO_CONTROL

    if interleaved:
        raw = adjusted = means(new - base)
        move = means(new_control - base_control).mean
    else:
        raw = difference(means(new), means(base))
        adjusted = difference(means(new - new_control), means(base - base_control))
        move = np.where(basis == Basis.CONTROL, raw.mean - adjusted.mean, np.nan)

    is_secondary = np.array([metric is not KERNEL and bool(a.kernel_us and b.kernel_us) for a, b in pairs], dtype=bool)
    noise = {**measure_noise(classes, move, adjusted.mean, raw.mean), **(noise or {})}
    spread, own, shared, burst = np.zeros((4, len(pairs)))
    controlled = np.zeros(len(pairs), dtype=bool)
    for kind, level in noise.items():
        alike = classes == kind
        spread[alike] = np.maximum(level.spread if interleaved else 0, kind.least_spread(base_us[alike]))
        if interleaved:
            basis[alike] = Basis.INTERLEAVED
            continue
        basis[moved := alike & (basis == Basis.CONTROL) & ~level.is_plausible(move, kind)] = Basis.CONTROL_MOVED
        has_control = alike & (basis == Basis.CONTROL)
        controlled |= has_control & (level.is_news(move) if metric is KERNEL else True)
        spread[alike] = np.maximum(spread[alike], np.where(has_control[alike], level.adjusted_spread, level.spread))
        shared[alike] = _SHARED_LUCK * level.spread
        if kind is NoiseClass.CPU:
            own[alike] = level.own_luck(stated_controls[0, alike] / base_us[alike])
        # Whatever moved the control so far may have moved the kernel as far.
        in_burst = moved & (is_secondary | kind.comes_in_bursts)
        burst[in_burst] = move[in_burst]

    chosen = Means(*np.where(controlled, adjusted, raw))
    common = chosen.variance + spread**2 + burst**2
    variance = common + np.maximum(own**2 - spread**2, 0)
    # The part between runs is known from many cases, but its tails are heavy: claim no more than the rounds could.
    freedom = chosen.freedom * (variance / np.maximum(chosen.variance, 1e-12)) ** 2
    freedom = np.minimum(freedom, np.minimum(lengths(base) + lengths(new) - 2, _MOST_FREEDOM))
    figures = base_us, new_us, chosen.mean, np.where(controlled, move, 0.0), variance, freedom, shared**2
    repeats = np.zeros(len(pairs), dtype=np.int64)
    kernels = _number_kernels(sides[1])
    return Estimates(
        metric, pairs, places, kernels, classes, noise, basis, *figures, repeats, is_secondary, 1 - common / variance
    )


def _number_kernels(rows: Sequence[Row]) -> Integers:
    numbers: dict[tuple[str, str], int] = {}
    return np.array([numbers.setdefault((row.op, row.backend), len(numbers)) for row in rows], dtype=np.int64)


def _differs(sides: Sequence[Sequence[Row]], column: str) -> Flags:
    base, new = (np.array(list(map(attrgetter(column), rows)), dtype=object) for rows in sides)
    return np.asarray((base != new) & (base != "") & (new != ""))


def _times_and_log_rounds(sides: Sequence[Sequence[Row]], column: str, width: int = 1) -> tuple[Floats, Floats]:
    """For base and new. Where either has no rounds, both have their stated time as their only one."""
    rows = [*sides[0], *sides[1]]
    times = np.array(list(map(attrgetter(column), rows)), dtype=float).reshape(2, -1)
    matrix = rounds_matrix(list(map(attrgetter(ROUNDS_OF[column]), rows)), width)
    rounds = matrix.reshape(2, -1, matrix.shape[1])
    lacking = np.isnan(rounds[:, :, 0]).any(axis=0)
    rounds[:, lacking] = np.nan
    rounds[:, lacking, 0] = times[:, lacking]
    return times, np.log(rounds)


def _beside(kernel: Floats, control: Floats, stated: Floats) -> Floats:
    """The control's round for each of the kernel's. Rounds that do not pair up give way to the stated time."""
    paired = lengths(kernel) == lengths(control)
    return np.where(paired[:, None], control[:, : kernel.shape[1]], np.log(stated)[:, None])
