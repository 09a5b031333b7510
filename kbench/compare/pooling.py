"""Folds measurements from fresh processes into a first estimate. The process is then the statistical unit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .estimates import Estimates
from .rounds import winsorise

# A few processes say little about their own variance, so the one that the rounds predict counts as this many more.
_PREDICTION_COUNTS_AS = 6
_FEWEST_TO_OUTVOTE_ONE = 4
_POOLED = ("base_us", "new_us", "change", "cancelled", "variance")


def pool(first: Estimates, repeats: Sequence[Estimates], *, one_baseline: bool) -> Estimates:
    """A row that was repeated drops its first measurement, which was picked for looking bad.

    With `one_baseline`, every repeat was held against the same saved row, whose luck no repeat can average out.
    """
    samples = defaultdict(list)
    for repeat in repeats:
        for index, (row, _) in enumerate(repeat.pairs):
            samples[row.key].append([getattr(repeat, name)[index] for name in _POOLED])

    pooled = replace(
        first, **{name: getattr(first, name).copy() for name in (*_POOLED, "freedom", "shared_variance", "repeats")}
    )
    for index, (row, _) in enumerate(first.pairs):
        if row.key not in samples:
            continue
        base_us, new_us, changes, cancelled, variances = np.array(samples[row.key]).T
        count = len(changes)
        if count >= _FEWEST_TO_OUTVOTE_ONE:
            changes = winsorise(changes[None])[0]
        predicted = variances.mean() / (2 if one_baseline else 1)
        freedom = _PREDICTION_COUNTS_AS + count - 1
        per_process = (_PREDICTION_COUNTS_AS * predicted + count * changes.var()) / freedom
        pooled.variance[index] = per_process / count + (np.maximum(predicted, per_process) if one_baseline else 0)
        pooled.base_us[index], pooled.new_us[index] = np.exp(np.log([base_us, new_us]).mean(axis=1))
        pooled.change[index], pooled.cancelled[index] = changes.mean(), cancelled.mean()
        pooled.shared_variance[index] *= (1 + 1 / count) / 2
        pooled.freedom[index], pooled.repeats[index] = freedom, count
    return pooled
