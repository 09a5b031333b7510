"""Combines a gate's repeated measurements of a row. Each comes from a fresh process, and counts as one sample."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .estimates import Estimates

# A few processes say little about their own variance, so the one that the rounds predict serves as a prior. Its weight
# is a judgement: it outweighs the five repeats of a suspect, but not the twenty of a noisy case.
_PRIOR_DOF = 6
_SAMPLED_FIELDS = ("base_us", "new_us", "change", "cancelled", "variance", "burst_variance")


def pool(first: Estimates, repeats: Sequence[Estimates], *, one_baseline: bool) -> Estimates:
    """Returns `first`, with the estimate of each repeated row replaced by the mean of its repeats.

    The first measurement is left out, since it was selected for looking changed. With `one_baseline`, every repeat was
    compared with the same saved row, whose own error no repeat can average out.
    """
    samples = defaultdict(list)
    for repeat in repeats:
        for index, (row, _) in enumerate(repeat.pairs):
            samples[row.key].append([getattr(repeat, name)[index] for name in _SAMPLED_FIELDS])

    pooled = replace(first, **{name: getattr(first, name).copy() for name in (*_SAMPLED_FIELDS, "dof", "repeats")})
    for index, (row, _) in enumerate(first.pairs):
        if row.key not in samples:
            continue
        base_us, new_us, changes, cancelled, variances, burst_variances = np.array(samples[row.key]).T
        count = len(changes)
        # Half of a predicted variance is the baseline's, which does not vary if it is one saved row.
        predicted = variances.mean() / (2 if one_baseline else 1)
        dof = _PRIOR_DOF + count - 1
        per_process = (_PRIOR_DOF * predicted + count * changes.var()) / dof
        baseline_variance = np.maximum(predicted, per_process) if one_baseline else 0

        pooled.base_us[index], pooled.new_us[index] = np.exp(np.log([base_us, new_us]).mean(axis=1))
        pooled.change[index] = changes.mean()
        pooled.cancelled[index] = cancelled.mean()
        pooled.variance[index] = per_process / count + baseline_variance
        pooled.burst_variance[index] = burst_variances.mean()
        pooled.dof[index] = dof
        pooled.repeats[index] = count
    return pooled
