"""How much times differ between two runs of the same code, which the rounds of one run do not show.

torch is the same code in both runs, so the moves of its times are a sample of just that noise.
"""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ..model.timer import EVENT_TIMER, GRAPH_TIMER
from ..results.arrays import Flags, Floats
from .metrics import HOST, KERNEL, Metric

_SHORT_KERNEL_US = 10
_TYPICAL_COUNTS_AS_CASES = 1
_BULK = 0.8  # the share of the moves that a spread is read from
_WIDEST = 4  # times the typical spread, and times that of the calmer half
_OUTLIER_SPREADS = 6
_OWN_LUCK, _MOST_OWN_LUCK = 3, 0.05  # times the spread, and as a share
_UNLIKE, _UNLIKE_LUCK = 4, 3  # a speedup, and times that luck
_STEADY, _LUCKY_SPREADS = 0.01, 3
_ALWAYS_PLAUSIBLE = math.log(1.05)


class NoiseClass(Enum):
    """Times that are noisy in the same way."""

    LONG_TRACE = "long kernel times", 0.003, 0.06, 1.4
    SHORT_TRACE = "short kernel times", 0.008, 0.06, 1.4
    LONG_KERNEL = "long GPU times", 0.005, 0.3, 1.4
    SHORT_KERNEL = "short GPU times", 0.08, 0.15, 1.4
    UNCAPTURED = "uncaptured GPU times", 0.5, 0.3, 1.8
    CPU = "CPU times", 0.1, 0.15, 1.8
    HOST = "host costs", 0.1, 0.3, 1.8
    UNKNOWN = "times", 0.01, 0.15, 1.4

    def __init__(self, label: str, typical_spread: float, jitter_us: float, most_drift: float) -> None:
        self.label = label
        self.typical_spread = typical_spread  # assumed until enough cases show their own
        self.jitter_us = jitter_us  # the least spread, however steady the controls were
        self.most_drift = math.log(most_drift)  # beyond this, the machine is not the same machine

    def least_spread(self, times_us: Floats) -> Floats:
        """The jitter of a kernel time is greatest at about 3 µs, and shrinks with the time below that."""
        return np.minimum(self.jitter_us / times_us, 0.02 if self is NoiseClass.SHORT_TRACE else math.inf)

    @property
    def comes_in_bursts(self) -> bool:
        """A busy host can double every round of one case, and those of its control."""
        return self in (NoiseClass.SHORT_KERNEL, NoiseClass.UNCAPTURED, NoiseClass.CPU, NoiseClass.HOST)


class Noise(NamedTuple):
    drift: float  # the control's median move
    spread: float  # of a raw time's move, as a standard deviation
    adjusted_spread: float  # of the move of a time relative to its control

    def is_news(self, moves: Floats) -> Flags:
        """For kernel times. On a steady machine, cancelling a small move would only add the control's luck."""
        return (np.abs(moves) > max(_STEADY, _LUCKY_SPREADS * self.spread)) | (abs(self.drift) >= _STEADY)

    def own_luck(self, speedups: Floats) -> Floats:
        """A CPU case can keep its luck with caches and cores for a whole run, where its control does not share it.

        That is the more likely if the control takes a very different time, and so is bound by something else.
        """
        is_unlike = np.abs(np.log(speedups)) > math.log(_UNLIKE)
        return np.where(is_unlike, _UNLIKE_LUCK, 1) * min(_OWN_LUCK * self.spread, _MOST_OWN_LUCK)

    def is_plausible(self, moves: Floats, kind: NoiseClass) -> Flags:
        """Whether a control that moved so can be said to have moved with the machine."""
        in_step = np.abs(moves - self.drift) <= max(_OUTLIER_SPREADS * self.spread, _ALWAYS_PLAUSIBLE)
        return in_step & (abs(self.drift) <= kind.most_drift)


def classify(timers: NDArray[np.object_], times_us: Floats, metric: Metric) -> NDArray[np.object_]:
    classes = np.full(len(timers), NoiseClass.HOST if metric is HOST else NoiseClass.CPU, dtype=object)
    if metric is KERNEL:
        classes[:] = NoiseClass.LONG_TRACE
        classes[times_us < _SHORT_KERNEL_US] = NoiseClass.SHORT_TRACE
    elif metric is not HOST:
        classes[timers == ""] = NoiseClass.UNKNOWN
        classes[timers == EVENT_TIMER] = NoiseClass.UNCAPTURED
        classes[timers == GRAPH_TIMER] = NoiseClass.LONG_KERNEL
        classes[(timers == GRAPH_TIMER) & (times_us < _SHORT_KERNEL_US)] = NoiseClass.SHORT_KERNEL
    return classes


def measure_noise(
    classes: NDArray[np.object_], moves: Floats, adjusted: Floats, raw: Floats
) -> dict[NoiseClass, Noise]:
    """`moves` are the controls', NaN where there is none; the kernels' changes come with and without them."""
    noise = {}
    for kind in filter(classes.__contains__, NoiseClass):
        alike = classes == kind
        known = alike & ~np.isnan(moves)
        if known.any():
            drift, spread = float(np.median(moves[known])), _spread(moves[known], kind)
            # Real changes widen the kernels' own spread, so it may only lower the estimate.
            noise[kind] = Noise(drift, spread, min(spread, _spread(adjusted[known], kind)))
        else:
            spread = _spread(raw[alike], kind)
            noise[kind] = Noise(0, spread, spread)
    return noise


def _spread(moves: Floats, kind: NoiseClass) -> float:
    """Noise has heavy tails, so this looks well past the median; but a block of real changes is not noise."""
    if len(moves) < 2:
        return kind.typical_spread
    shares = np.array([_BULK, 0.5])
    bulk, core = np.quantile(np.abs(moves - np.median(moves)), shares, method="lower") / ndtri((1 + shares) / 2)
    seen = min(bulk, _WIDEST * core, _WIDEST * kind.typical_spread)
    weights = [len(moves) - 1, _TYPICAL_COUNTS_AS_CASES]
    return math.sqrt(np.average([seen**2, kind.typical_spread**2], weights=weights))
