"""Gives each row its verdict."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from ..results.arrays import Floats, Integers, split_by
from ..results.reader import Results
from ..results.schema import Row
from .compiled import judge_kernels
from .criteria import Criteria
from .estimates import Estimates, estimate
from .matching import Matched, match, require_common_rows, require_same_hardware, require_same_kind
from .memory import memory_growth
from .metrics import HOST, METRICS
from .notes import explain
from .sensitivity import sensitivity
from .significance import Judged, judge
from .verdicts import Change, Comparison, Entry, Mean, Verdict

_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
_NO_NEWS = 3
_WIDEST = 20.0  # the logarithm at which an interval is cut, so that it stays a finite number


def compare(base: Results, new: Results, criteria: Criteria) -> Comparison:
    matched = match(base, new)
    if not matched.pairs:
        require_common_rows(base, new.name, [row.key for row in new.rows])
    require_same_kind(base, new, matched.pairs)
    require_same_hardware(matched.pairs, criteria)
    return conclude(matched, [estimate(matched.pairs, metric, interleaved=False) for metric in METRICS], criteria)


def conclude(matched: Matched, estimates: Sequence[Estimates], criteria: Criteria, repeats: int = 0) -> Comparison:
    """`estimates` are of the matched pairs. `repeats` are the independent ones that a gate would give a suspect."""
    changes: list[tuple[Change, ...]] = [()] * len(matched.pairs)
    leading = np.full(len(matched.pairs), _NO_NEWS)
    for each, judged in zip(estimates, judge(estimates, criteria.threshold), strict=True):
        ranks = _precedence(judged)
        leads = (ranks < leading[each.places]).tolist()
        leading[each.places] = np.minimum(ranks, leading[each.places])
        for place, change, first in zip(each.places, _changes(each, judged), leads, strict=True):
            changes[place] = (change, *changes[place]) if first else (*changes[place], change)

    may_vanish = criteria.allow_missing or not matched.selection_known
    entries = [
        *(_judge_row(base, new, own, criteria) for (base, new), own in zip(matched.pairs, changes, strict=True)),
        *(_judge_row(None, new, (), criteria) for new in matched.added),
        *(
            Entry(*row.key, Verdict.MISSING, not may_vanish and row.status != "skip", "not in the new run")
            for row in matched.vanished
        ),
    ]
    entries.sort(key=_worst_first)
    names = matched.base.name, matched.new.name
    means, target = geometric_means(estimates), matched.new.rows[0].target if matched.new.rows else ""
    notes, least = explain(matched, estimates, entries), sensitivity(estimates, criteria.threshold, repeats)
    return Comparison(*names, criteria.threshold, entries, means, notes, target, least)


def _changes(estimates: Estimates, judged: Judged) -> Iterator[Change]:
    lows, highs = np.expm1([judged.low, np.minimum(judged.high, estimates.change + _WIDEST)]).tolist()
    intervals = [None if math.isnan(low) else (low, high) for low, high in zip(lows, highs, strict=True)]
    before = judged.verdicts, estimates.base_us, estimates.new_us, np.expm1(estimates.change)
    after = estimates.basis, judged.with_group, estimates.repeats
    columns = [*(each.tolist() for each in before), intervals, *(each.tolist() for each in after)]
    return map(Change._make, zip(repeat(estimates.metric.name), *columns, strict=False))


def _precedence(judged: Judged) -> Integers:
    """Which metric speaks for a row. Host cost is nearly always too noisy to call the same, so it must have news."""
    news = [judged.verdicts == Verdict.REGRESSED, judged.leans_slower, judged.verdicts == Verdict.IMPROVED]
    return np.select(news, [0, 1, 2], default=_NO_NEWS)


def _judge_row(base: Row | None, new: Row, changes: tuple[Change, ...], criteria: Criteria) -> Entry:
    if base and changes and new.status == base.status == "pass":
        if base.disturbed or new.disturbed:
            doubted = (_doubting_a_disturbed_time(base, new, each, criteria) for each in changes)
            changes = tuple(sorted(doubted, key=lambda each: each.verdict is not Verdict.REGRESSED))
        growth = memory_growth(base, new, criteria.threshold)
        verdict = Verdict.REGRESSED if growth else changes[0].verdict
        return Entry(new.op, new.case, new.backend, verdict, verdict is Verdict.REGRESSED, growth, changes)
    if new.is_broken:
        what = new.detail or ("a wrong result" if new.status == "fail" else "an error")
        return Entry(*new.key, Verdict.BROKEN, True, what + (" (in the baseline too)" * bool(base and base.is_broken)))
    if new.status == "skip":
        skipped = f"skipped: {new.detail}" if new.detail else "skipped"
        if base and base.status != "skip":
            return Entry(*new.key, Verdict.MISSING, not criteria.allow_missing, skipped)
        return Entry(*new.key, Verdict.SAME if base else Verdict.ADDED, False, skipped)
    if base is None or base.status == "skip":
        return Entry(*new.key, Verdict.ADDED, False, "skipped in the baseline" if base else "")
    if base.could_not_run:
        return Entry(*new.key, Verdict.ADDED, False, f"could not run in the baseline: {base.detail}")
    if base.is_broken:
        return Entry(*new.key, Verdict.FIXED, False, f"was: {base.detail or base.status}")
    if new.target:
        verdict, reason = judge_kernels(base.kernels, new.kernels)
        return Entry(*new.key, verdict, verdict is Verdict.REGRESSED, reason)
    if base.time_us or new.time_us:
        side = "new run" if base.time_us else "baseline"
        return Entry(*new.key, Verdict.INCONCLUSIVE, False, f"not timed in the {side}")
    return Entry(*new.key, Verdict.SAME, False, "passes, not timed")


def _doubting_a_disturbed_time(base: Row, new: Row, change: Change, criteria: Criteria) -> Change:
    """Only if the slower row is marked and torch suffered there too. An idle neighbour must not hide a regression."""
    slow, fast = (new, base) if change.change > 0 else (base, new)
    is_news = change.metric != HOST.name and change.verdict in (Verdict.REGRESSED, Verdict.IMPROVED)
    torch_was_spared = slow.ref_us and fast.ref_us and slow.ref_us <= fast.ref_us * (1 + criteria.threshold)
    if is_news and slow.disturbed and not (torch_was_spared or change.repeats):
        return change._replace(verdict=Verdict.INCONCLUSIVE)
    return change


def _worst_first(entry: Entry) -> tuple[int, bool, float]:
    change = entry.changes[0].change if entry.changes else -math.inf
    return _RANKS[entry.verdict], not entry.fails, change if entry.verdict is Verdict.IMPROVED else -change


def geometric_means(estimates: Sequence[Estimates]) -> list[Mean]:
    """Of kernel times for the pairs that have them, and of times for the others."""
    times: dict[tuple[str, str], list[Floats]] = defaultdict(list)
    hosts: dict[tuple[str, str], float] = {}
    for each in estimates:
        for rows in split_by(each.kernels):
            row = each.pairs[rows[0]][0]
            if each.metric is HOST:
                hosts[row.op, row.backend] = math.expm1(each.change[rows].mean())
            elif (rows := rows[~each.is_secondary[rows]]).size:
                raw = np.log(each.new_us[rows] / each.base_us[rows])
                times[row.op, row.backend].append(np.column_stack([each.change[rows], raw]))
    changes = {kernel: np.concatenate(parts) for kernel, parts in times.items()}
    means = []
    for kernel, both in changes.items():
        change, raw_change = np.expm1(both.mean(axis=0)).tolist()
        means.append(Mean(*kernel, len(both), change, raw_change, hosts.get(kernel)))
    return sorted(means, key=lambda mean: -mean.change)
