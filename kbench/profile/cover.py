"""Picks the fewest configurations among which every case has one that is nearly its best."""

from collections.abc import Sequence
from itertools import combinations

from ..model.profile import COMPILER_OPTIONS, Configuration, Tuning, Verdict

WITHIN = 0.03
_MAX_EXACT_SIZE = 3  # a larger set is chosen greedily


def smallest_cover(tunings: Sequence[Tuning]) -> list[Configuration]:
    """Returns the configurations for one kernel, from its `Tuning` on each case.

    One that is wrong or was not tried on any case is left out, since an autotuner could choose it there. One that only
    does not fit some case may stay, since an autotuner skips it. A case that none of the others is timed on gives none.
    """
    harmless = (Verdict.RIGHT, Verdict.UNFIT)
    safe = set.intersection(*({x.configuration for x in each.tried if x.verdict in harmless} for each in tunings))
    serves: dict[Configuration, dict[int, float]] = {}  # its time over the best, on each case where that is within 3%
    for case, tuning in enumerate(tunings):
        times = {each.configuration: each.us for each in tuning.tried if each.us and each.configuration in safe}
        if not times:
            return []
        for configuration, us in times.items():
            if (ratio := us / min(times.values())) <= 1 + WITHIN:
                serves.setdefault(configuration, {})[case] = ratio
    left = {case for each in serves.values() for case in each}

    def total(chosen: Sequence[Configuration]) -> float:
        return sum(min(serves[x].get(case, float("inf")) for x in chosen) for case in left)

    for size in range(1, min(_MAX_EXACT_SIZE, len(serves)) + 1):
        if total(best := min(combinations(serves, size), key=total)) < float("inf"):
            return list(best)
    chosen = []
    while left:
        chosen.append(max(serves, key=lambda each: len(left & serves[each].keys())))
        left -= serves[chosen[-1]].keys()
    return chosen


def as_source(configuration: Configuration) -> str:
    """Returns a configuration as Python, such as `triton.Config({'BLOCK': 64}, num_warps=4)`."""
    constexprs = {name: value for name, value in configuration if name not in COMPILER_OPTIONS}
    options = [f"{name}={value!r}" for name, value in configuration if name in COMPILER_OPTIONS]
    return f"triton.Config({', '.join([repr(constexprs), *options])})"
