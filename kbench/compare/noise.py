"""How much times differ between two runs of the same code, which the rounds of one run do not show.

torch is the same code in both runs, so the moves of its times are a sample of just that noise.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..results.schema import GRAPH_TIMER, PLAIN_TIMER, Row
from .metrics import HOST, Metric
from .rounds import Floats

_SHORT_KERNEL_US = 10
_TYPICAL_COUNTS_AS_CASES = 1
_BULK = 0.8  # the share of the moves that a spread is read from
_OUTLIER_SPREADS = 6
_ALWAYS_PLAUSIBLE = math.log(1.05)


class NoiseClass(Enum):
    """Times that are noisy in the same way."""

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

    __hash__ = object.__hash__  # Enum's own is slow, and there is a lookup for each row


class Noise(NamedTuple):
    drift: float  # the control's median move
    spread: float  # of a raw time's move, as a standard deviation
    adjusted_spread: float  # of the move of a time relative to its control
    most_drift: float

    def is_plausible(self, move: float) -> bool:
        """Whether a control that moved so can be said to have moved with the machine."""
        in_step = abs(move - self.drift) <= max(_OUTLIER_SPREADS * self.spread, _ALWAYS_PLAUSIBLE)
        return in_step and abs(self.drift) <= self.most_drift


def classify(row: Row, metric: Metric) -> NoiseClass:
    if metric is HOST:
        return NoiseClass.HOST
    if row.timer == GRAPH_TIMER:
        return NoiseClass.SHORT_KERNEL if (row.time_us or 0) < _SHORT_KERNEL_US else NoiseClass.LONG_KERNEL
    if row.timer == PLAIN_TIMER:
        return NoiseClass.UNCAPTURED
    return NoiseClass.CPU if row.timer else NoiseClass.UNKNOWN


def measure_noise(classes: Sequence[NoiseClass], moves: Floats, changes: Floats) -> dict[NoiseClass, Noise]:
    """`moves` are the controls', NaN where there is none, and `changes` the kernels' relative to them."""
    members: dict[NoiseClass, list[int]] = defaultdict(list)
    for index, kind in enumerate(classes):
        members[kind].append(index)
    noise = {}
    for kind, indices in members.items():
        known = np.array(indices)[~np.isnan(moves[indices])]
        spread = _spread(moves[known], kind)
        # Real changes widen the kernels' own spread, so it may only lower the estimate.
        adjusted_spread = min(spread, _spread(changes[known], kind))
        noise[kind] = Noise(
            float(np.median(moves[known])) if len(known) else 0, spread, adjusted_spread, kind.most_drift
        )
    return noise


def _spread(moves: Floats, kind: NoiseClass) -> float:
    if len(moves) < 2:
        return kind.typical_spread
    seen = np.quantile(np.abs(moves - np.median(moves)), _BULK, method="lower") / ndtri((1 + _BULK) / 2)
    weights = [len(moves) - 1, _TYPICAL_COUNTS_AS_CASES]
    return math.sqrt(np.average([seen**2, kind.typical_spread**2], weights=weights))
