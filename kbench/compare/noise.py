"""Estimates how much times differ between two runs of the same code, which the rounds of one run do not show.

The control is the same torch code in both runs, so the changes in its times ("moves") are a sample of that noise.
Moves and spreads are natural logarithms of ratios, so 0.01 is about 1%.
"""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ..model.timer import EVENT_TIMER, GRAPH_TIMER, ISOLATED_TIMERS, TEST_TIMERS
from ..results.arrays import Flags, Floats
from .criteria import HOST, KERNEL, Metric

# These are judgements from runs on an H200 and on shared CPUs. docs/performance.md says what each rule buys.
_MAX_SHORT_KERNEL_US = 10  # below this, a fixed jitter outweighs the noise that grows with the time
_SPREAD_QUANTILE = 0.8  # noise has heavy tails, so its spread is read well past the median
_MAX_SPREAD_OVER_TYPICAL = 4  # a wider scatter is taken for real changes in many cases
_MAX_HOST_SPREAD_OVER_CONTROL = 2  # a kernel's launch code varies up to about twice as much as torch's
_MAX_KERNEL_JITTER_FRACTION = 0.02  # jitter peaks at a kernel time of about 3 µs, and shrinks with the time below that
_CPU_OFFSET_IN_SPREADS = 3  # a CPU kernel varies more between processes than steady controls suggest,
_MAX_CPU_OFFSET = 0.05  # but controls that are noisier than this show that variation themselves
_MIN_GPU_DRIFT = 0.01  # a fifth of the default threshold
_MIN_GPU_MOVE_IN_SPREADS = 3  # the usual bound for chance
_MAX_PLAUSIBLE_MOVE_IN_SPREADS = 6  # twice that, for the heavy tails
_ALWAYS_PLAUSIBLE_MOVE = math.log(1.05)  # the default threshold


class NoiseClass(Enum):
    """A kind of time whose noise is estimated apart from the others, such as short kernel times or host costs."""

    # label, typical spread, jitter in µs, largest factor of drift
    LONG_TRACE = "long kernel times", 0.003, 0.06, 1.4
    SHORT_TRACE = "short kernel times", 0.008, 0.06, 1.4
    LONG_KERNEL = "long GPU times", 0.005, 0.3, 1.4
    SHORT_KERNEL = "short GPU times", 0.08, 0.15, 1.4
    UNCAPTURED = "uncaptured GPU times", 0.5, 0.3, 1.8
    CPU = "CPU times", 0.1, 0.15, 1.8
    INTERLEAVED_CPU = "interleaved CPU times", 0.03, 0.15, 1.8  # drift cancels, which leaves each process's offset
    HOST = "host costs", 0.1, 0.3, 1.8
    UNKNOWN = "times", 0.01, 0.15, 1.4

    def __init__(self, label: str, typical_spread: float, jitter_us: float, max_drift_factor: float) -> None:
        self.label = label
        self.typical_spread = typical_spread  # assumed until enough cases show their own
        self.jitter_us = jitter_us  # the least noise between runs, however steady the controls were
        self.max_drift = math.log(max_drift_factor)  # a larger move of all the controls is not taken for drift

    def min_spread(self, times_us: Floats) -> Floats:
        """Returns the timer's jitter as a fraction of each time, which is a lower bound on the noise between runs."""
        jitter = self.jitter_us / times_us
        if self is NoiseClass.SHORT_TRACE:
            return np.minimum(jitter, _MAX_KERNEL_JITTER_FRACTION)
        return jitter

    @property
    def comes_in_bursts(self) -> bool:
        """Whether a busy host can slow every round of such a time, together with its control."""
        return self in (NoiseClass.SHORT_KERNEL, NoiseClass.UNCAPTURED, NoiseClass.CPU, NoiseClass.HOST)


class Noise(NamedTuple):
    """The drift and the noise between two runs, for one class of times."""

    drift: float  # the median move of the controls
    spread: float  # the standard deviation of a raw time's move
    adjusted_spread: float  # the same for a time relative to its control

    def is_worth_cancelling(self, moves: Floats) -> Flags:
        """Whether each control's kernel time moved enough to correct for. Cancelling less would only add its noise."""
        moved_alone = np.abs(moves) > max(_MIN_GPU_DRIFT, _MIN_GPU_MOVE_IN_SPREADS * self.spread)
        return moved_alone | (abs(self.drift) >= _MIN_GPU_DRIFT)

    def is_plausible(self, moves: Floats, kind: NoiseClass) -> Flags:
        """Whether each control's move can be put down to the machine: near the others' median, which is not extreme."""
        max_distance = max(_MAX_PLAUSIBLE_MOVE_IN_SPREADS * self.spread, _ALWAYS_PLAUSIBLE_MOVE)
        return (np.abs(moves - self.drift) <= max_distance) & (abs(self.drift) <= kind.max_drift)

    @property
    def cpu_process_offset(self) -> float:
        """The standard deviation of the offset that caches and cores give a CPU kernel's time for a whole process."""
        return min(_CPU_OFFSET_IN_SPREADS * self.spread, _MAX_CPU_OFFSET)


def classify(timers: NDArray[np.object_], times_us: Floats, metric: Metric, interleaved: bool) -> NDArray[np.object_]:
    """Returns the `NoiseClass` of each time."""
    of_cpu = NoiseClass.INTERLEAVED_CPU if interleaved else NoiseClass.CPU
    classes = np.full(len(timers), NoiseClass.HOST if metric is HOST else of_cpu, dtype=object)
    is_short = times_us < _MAX_SHORT_KERNEL_US
    if metric is KERNEL:
        classes[:] = NoiseClass.LONG_TRACE
        classes[is_short] = NoiseClass.SHORT_TRACE
    elif metric is not HOST:
        classes[timers == ""] = NoiseClass.UNKNOWN
        classes[(timers == EVENT_TIMER) | (timers == ISOLATED_TIMERS["cuda"])] = NoiseClass.UNCAPTURED
        classes[timers == GRAPH_TIMER] = NoiseClass.LONG_KERNEL
        classes[(timers == GRAPH_TIMER) & is_short] = NoiseClass.SHORT_KERNEL
        classes[timers == TEST_TIMERS["cuda"]] = NoiseClass.LONG_TRACE
        classes[(timers == TEST_TIMERS["cuda"]) & is_short] = NoiseClass.SHORT_TRACE
    return classes


def measure_noise(
    classes: NDArray[np.object_], moves: Floats, adjusted: Floats, raw: Floats
) -> dict[NoiseClass, Noise]:
    """Returns the drift and the spread between two runs, for each class of times that occurs.

    `moves` are those of the controls, and NaN where there is none. `adjusted` and `raw` are the kernels' changes with
    and without the control's move cancelled.
    """
    noise = {}
    for kind in NoiseClass:
        alike = classes == kind
        known = alike & ~np.isnan(moves)
        if known.any():
            drift, spread = float(np.median(moves[known])), _spread(moves[known], kind)
            # Real changes widen the kernels' own spread, so it is capped by the spread of the controls.
            bound = spread * (_MAX_HOST_SPREAD_OVER_CONTROL if kind is NoiseClass.HOST else 1)
            noise[kind] = Noise(drift, spread, min(bound, _spread(adjusted[known], kind)))
        elif alike.any():
            spread = _spread(raw[alike], kind)
            noise[kind] = Noise(0, spread, spread)
    return noise


def _spread(moves: Floats, kind: NoiseClass) -> float:
    """Returns a robust standard deviation of the moves. The class's typical spread counts as one more case."""
    deviation = np.quantile(np.abs(moves - np.median(moves)), _SPREAD_QUANTILE, method="lower")
    seen = min(deviation / ndtri((1 + _SPREAD_QUANTILE) / 2), _MAX_SPREAD_OVER_TYPICAL * kind.typical_spread)
    return math.sqrt(((len(moves) - 1) * seen**2 + kind.typical_spread**2) / len(moves))
